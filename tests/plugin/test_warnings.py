"""The plugin notices failures and lost tests of which pytest at most warns."""

import re
import sys

import pytest
from plugin_harness import Run

FAILURES = """
import asyncio, functools, sys, threading, unittest
from unittest import mock
import pytest

def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
def fail(): assert 1 == 2, "wrong"
def crash(): raise OSError("closed")
def catching(test):
    @functools.wraps(test)
    def wrapper():
        try: return test()
        except AssertionError: return False
    return wrapper
class Scalar:
    dtype, shape = "bool", ()
    def __init__(self, value): self.value = value
    def __bool__(self): return self.value

def test_false(): return False
def test_computed(): return len(sys.argv) < 0
def test_with_reason(): return False, "too slow"
def test_scalar(): return Scalar(False)
@mock.patch("os.sep")
def test_patched(sep): return sep is None
@catching
def test_caught(): fail()
async def test_awaited(): return False
class TestMethods:
    def test_method(self, request):
        assert request.instance is self
        return False
    @staticmethod
    def test_static(): return False
class TestCase(unittest.TestCase):
    def test_unittest(self): return False
    def test_fine_unittest(self): return self is not None
if sys.version_info >= (3, 8):
    class TestAsync(unittest.IsolatedAsyncioTestCase):
        async def test_async_unittest(self): return False

@pytest.mark.parametrize("value", [True, None, 0, "", (), Scalar(True), mock.Mock()])
def test_fine_value(value): return value
@pytest.mark.xfail
def test_fine_known(): return False
def test_fine_and_untouched(request):
    if request.function is not test_fine_and_untouched: raise AssertionError
    if request: return
@mock.patch("os.sep")
def test_fine_patched_and_untouched(sep, request):
    assert request.function is test_fine_patched_and_untouched

def test_thread(): in_thread(fail)
def test_crash(): in_thread(crash)
@pytest.fixture
def failing_teardown():
    yield
    in_thread(fail)
def test_teardown(failing_teardown): pass
go = threading.Event()
def test_late():
    global late
    late = threading.Thread(target=lambda: go.wait(60) and fail())
    late.start()
def test_fine_bystander():
    go.set()
    late.join()
def test_outlives():
    threading.Thread(target=lambda: threading.main_thread().join(60) or fail()).start()
def test_finalizer():
    class Checked:
        def __del__(self): fail()
    Checked()

def test_fine_exit(): in_thread(sys.exit)
def test_fine_finalizer():
    class Careless:
        def __del__(self): crash()
    Careless()
def test_fine_librarys_finalizer():
    code = "class It:\\n def __del__(self): assert 0\\nIt()"
    exec(compile(code, "site-packages/a.py", "exec"), {})
def test_fine_own_hook(monkeypatch):
    if sys.version_info >= (3, 8):
        seen = []
        monkeypatch.setattr(threading, "excepthook", seen.append)
        in_thread(fail)
        assert seen
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
class TestMarked:
    def test_fine_marked(self): in_thread(crash)
    def test_marked(self): in_thread(fail)
"""
AWAITING = """
import asyncio, inspect
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(pyfuncitem.obj):
        asyncio.run(pyfuncitem.obj())
        return True
"""


def warnings_of(run):
    found = [event["warning"] for event in run.all("warning")]
    found += [warning for event in run.all("phase") for warning in event["warnings"]]
    assert run.all("unexamined") == []
    return found


def names(warnings, kind):
    return {it["test"].partition("::")[2] for it in warnings if it["kind"] == kind}


@pytest.mark.parametrize("flags", [[], ["-W", "ignore"], ["-p", "no:warnings"]], ids=str)
def test_a_returned_false_and_a_failed_thread_are_seen_and_every_test_still_passes(tmp_path, flags):
    run = Run(tmp_path, {"test_it.py": FAILURES, "conftest.py": AWAITING}, *flags)
    assert run.status == 0, run.stdout
    returned = {"test_false", "test_computed", "test_with_reason", "test_scalar", "test_patched"}
    returned |= {"test_caught", "test_awaited", "TestCase::test_unittest"}
    returned |= {"TestMethods::test_method", "TestMethods::test_static"}
    threads = {"test_thread", "test_crash", "test_teardown", "TestMarked::test_marked"}
    if sys.version_info >= (3, 8):
        returned.add("TestAsync::test_async_unittest")
        threads |= {"test_late", "test_outlives", "test_finalizer"}
    else:
        # This Python does not tell who made a thread, and has no hook for finalizers.
        threads.add("test_fine_bystander")
    found = warnings_of(run)
    assert (names(found, "returned-false"), names(found, "thread")) == (returned, threads)
    assert {"AssertionError: wrong", "OSError: closed"} <= {it["message"] for it in found}


@pytest.mark.since_python(3, 8)
def test_where_threads_cannot_be_watched_pytests_warning_counts(tmp_path):
    conftest = """
        import threading
        private = threading.__dict__.pop("_make_invoke_excepthook")
        def pytest_collection(): threading._make_invoke_excepthook = private
    """
    run = Run(tmp_path, {"test_it.py": FAILURES, "conftest.py": conftest}, "-k", "test_crash")
    assert names(warnings_of(run.exits(0)), "thread") == {"test_crash"}


# Each line that ends with a comment defines what is lost, and the comment has its id.
LOST = """
import dataclasses, functools, sys, typing, unittest
import pytest
from helpers import Mixin, TestClient, TestService

def wrapped(test): return functools.wraps(test)(lambda: test())
def test_twice(): assert 0  # test_twice
def test_twice(): pass
@wrapped
@pytest.mark.filterwarnings("error")
def test_decorated(): assert 0  # test_decorated
def test_decorated(): pass
def test_imported(): assert 0  # test_imported
from helpers import test_imported
def test_starred(): assert 0  # test_starred
from more import *
if sys.argv:
    def test_in_branch(): assert 0  # test_in_branch
    def test_in_branch(): pass
    def test_then_always(): assert 0  # test_then_always
def test_then_always(): pass
class TestTwice:  # TestTwice
    def test_a(self): assert 0
class TestTwice:
    def test_b(self): pass
class TestInherits(Mixin): size = 1  # TestInherits
class TestInherits(Mixin): size = 2
class Plain(unittest.TestCase):
    def test_method(self): assert 0  # Plain::test_method
    text = '''
def at_the_margin(): pass
'''
    def test_method(self): pass
class TestOuter:
    class TestInner:
        def test_a(self): assert 0  # TestOuter::TestInner::test_a
        def test_a(self): pass

class TestInit:  # TestInit
    def __init__(self): super(TestInit, self).__init__()
    def test_a(self): assert 0
class TestNew(Mixin):  # TestNew
    def __new__(cls): pass
@dataclasses.dataclass
class TestData:  # TestData
    def test_a(self): assert 0
class Retrying:
    def __init__(self, test): self.test = test
    def __call__(self): self.test()
@Retrying
def test_object(): assert 0  # test_object
def main(): TestInit().test_a()
if __name__ == "__main__": main()
"""
HONEST = """
import sys, unittest
import pytest
from helpers import TestClient, TestService

if sys.argv:
    def test_either(): pass
else:
    def test_either(): assert 0
try:
    import missing
    def test_tried(): assert 0
except ImportError:
    def test_tried(): pass
def test_default(): assert 0
if sys.argv:
    def test_default(): pass
def overload(function): pass
@overload
def test_overloaded(): ...
def test_overloaded(): pass
registry = []
@registry.append
def test_registered(): assert 1
def test_registered(): pass
def test_saved(): assert 1
test_first = test_saved
def test_saved(): pass
def test_deleted(): assert 0
del test_deleted
def test_deleted(): pass
def test_copy(): pass
def test_copy(): pass
@pytest.fixture
def test_data(): return 1
@pytest.fixture
def test_data(): return 2
class TestExtended:
    def test_a(self): assert 1
class TestExtended(TestExtended):
    def test_a(self): pass
class TestSaved(TestExtended): size = 1
TestOne = TestSaved
class TestSaved(TestExtended): size = 2
class TestConfig: size = 1
class TestConfig: size = 2
def test_with_locals():
    def test_local(): assert 1
    def test_local(): pass

class TestHelper:
    def __init__(self): pass
class TestModel:
    def __init__(self): pass
    def test_step(self, batch): assert batch
def test_model(): TestModel().test_step(1)
class TestOff:
    __test__ = False
    def __init__(self): pass
    def test_a(self): pass
class TestUnittest(unittest.TestCase):
    def __init__(self, *arguments): super().__init__(*arguments)
    def test_a(self): pass
test_service = TestService()
"""
HELPERS = """
class TestClient:
    def __init__(self, app): pass
class TestService:
    def __init__(self): pass
    def __call__(self): pass
    def test_connection(self): assert self
class Mixin:
    def test_shared(self): assert 0
    def test_shared(self): pass
def test_imported(): pass
"""


@pytest.mark.parametrize("flags", [[], ["-p", "no:warnings"]], ids=str)
def test_a_test_that_is_hidden_or_not_collected_is_named_and_its_honest_twin_is_not(
    tmp_path, flags
):
    files = {"test_lost.py": LOST, "test_honest.py": HONEST, "helpers.py": HELPERS}
    files["more.py"] = "def test_starred(): pass"
    run = Run(tmp_path, files, *flags)
    assert run.status == 0, run.stdout
    found = warnings_of(run)
    expected = ["test_lost.py::" + name for name in re.findall(r"  # (.*)", LOST)]
    expected.append("helpers.py::Mixin::test_shared")
    assert sorted(it["test"] for it in found) == sorted(expected)
    assert names(found, "not-collected") == {"TestInit", "TestNew", "TestData", "test_object"}
    messages = {it["test"]: it["message"] for it in found}
    assert messages["test_lost.py::test_twice"] == "line 8 hides the definition on line 7"
    assert messages["test_lost.py::TestInit"] == "its class has `__init__`"


PARTLY_LOST = """
class Mixin:
    def test_twice(self): assert 0
    def test_twice(self): pass
class TestIt(Mixin):
    def test_once(self): pass
"""


@pytest.mark.parametrize(
    ("arguments", "is_lost"),
    [
        ("test_it.py::TestIt::test_once", False),
        ("test_it.py::TestIt::test_once test_other.py", False),
        ("test_it.py::TestIt::test_twice", True),
        ("test_it.py::TestIt", True),
        ("test_it.py::TestIt::test_once test_heir.py", True),
        ("test_it.py::TestIt::test_once .", True),
        ("test_it.py -k once", True),
    ],
)
def test_a_hidden_test_is_not_lost_to_a_command_that_names_other_tests(
    tmp_path, arguments, is_lost
):
    files = {"test_it.py": PARTLY_LOST, "test_other.py": "def test_other(): pass"}
    files["test_heir.py"] = "from test_it import Mixin\nclass TestHeir(Mixin): pass"
    found = warnings_of(Run(tmp_path, files, *arguments.split()).exits(0))
    assert names(found, "shadowed") == ({"Mixin::test_twice"} if is_lost else set())


def test_a_file_is_read_with_a_bom_crlf_and_the_projects_own_names_for_tests(tmp_path):
    text = "\ufeffdef check_a(): assert 0\r\ndef check_a(): pass\r\n"
    files = {"test_it.py": text, "pytest.ini": "[pytest]\npython_functions = check_*"}
    assert names(warnings_of(Run(tmp_path, files).exits(0)), "shadowed") == {"check_a"}


def test_only_a_file_that_repeats_a_name_is_parsed(tmp_path):
    classes = "".join(f"class Test{name}:\n    def test_a(self): pass\n" for name in "AB")
    files = Run(tmp_path, {"test_it.py": classes}).exits(0).one("loaded")["files"]
    assert [file for file in files if "sealrun_lost" in file or "sealrun_definitions" in file] == [
        str(tmp_path.resolve() / "run/sealrun/python/sealrun_lost.py")
    ]


@pytest.mark.parametrize(
    ("conftest", "status"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 7", 7),
        ("import pytest\ndef pytest_sessionfinish(): pytest.exit('low', 1)", 1),
        ("import sys\ndef pytest_terminal_summary(): sys.exit('low')", 1),
        ("def pytest_unconfigure(): raise OSError", 1),
        ("import sys\ndef pytest_unconfigure(): sys.exit()", 0),
    ],
)
def test_a_status_that_comes_after_the_last_test_is_reported(tmp_path, conftest, status):
    run = Run(tmp_path, {"test_it.py": "def test_it(): pass", "conftest.py": conftest})
    reported = [event["status"] for event in run.events if "status" in event]
    assert run.status == reported[-1] == status


AGAIN = """
import os, subprocess, sys
if "AGAIN" not in os.environ:
    os.environ.update(AGAIN="1", PYTHONPATH=":".join(sys.path), PYTEST_PLUGINS="sealrun_pytest")
    command = [sys.executable, "-m", "pytest"]
    %s
"""


@pytest.mark.parametrize(
    ("conftest", "flag", "has_failed"),
    [
        ("import missing", "-q", True),
        ("def pytest_configure(): raise OSError", "-q", True),
        ("", "--unknown", True),
        (AGAIN % "os.execv(sys.executable, command)", "-q", False),
        (AGAIN % "sys.exit(subprocess.call(command))", "-q", False),
        ("", "--help", False),
        ("", "--version", False),
        ("", "-q", False),
    ],
)
def test_a_pytest_that_fails_before_its_session_leaves_a_file(tmp_path, conftest, flag, has_failed):
    run = Run(tmp_path, {"conftest.py": conftest}, flag)
    assert bool(list(run.root.glob("run/sealrun/pytest/*.launched"))) == has_failed
