"""The plugin writes down what was selected, how each test ended, and what was loaded."""

import importlib
import platform
import sys

import pytest
from plugin_harness import MODULES, Run, short_name

TESTS = """
import functools, json, os, sys, unittest
import pytest
import removed_later

@pytest.fixture
def broken_setup(): raise OSError("no disk")
@pytest.fixture
def broken_teardown():
    yield
    raise OSError("still busy")
def not_awaited(test):
    @functools.wraps(test)
    def wrapper(): test()
    del wrapper.__wrapped__
    return wrapper

def test_passes(): pass
def test_fails(): raise ValueError("wrong")
def test_fails_at_length(): raise ValueError("x" * 1000)
def test_skips(): pytest.skip("no key")
@pytest.mark.skip(reason="no GPU")
def test_is_marked_skip(): pass
@pytest.mark.xfail(reason="known")
def test_xfails(): assert 0
@pytest.mark.xfail
def test_xpasses(): pass
def test_setup_fails(broken_setup): pass
def test_teardown_fails(broken_teardown): pass
def test_deselected(): pass
def test_records(record_property):
    record_property("accuracy", 0.5)
    record_property("device", "cpu")
def test_sees_variables(record_property):
    for name in ("PYTHONPATH", "PYTEST_PLUGINS"):
        record_property(name, os.environ.get(name))
def test_patches_what_the_plugin_needs(monkeypatch):
    for module, name in [(os, "open"), (os, "write"), (os, "getpid"), (json, "dumps")]:
        monkeypatch.setattr(module, name, None)
def test_changes_modules():
    del sys.modules["removed_later"]
    import imported_late
def test_starts_pytest():
    assert pytest.main(["-p", "sealrun_pytest", "inner/check_inner.py"]) == 0
@not_awaited
async def test_not_awaited(): assert 0
class TestPlain(unittest.TestCase):
    def test_plain_method(self): pass
    async def test_coroutine_method(self): assert 0
class TestOwnRunner(unittest.TestCase):
    def run(self, result=None): return super().run(result)
    async def test_left_to_its_class(self): pass
tries = []
def test_retried_openly():
    tries.append("openly")
    assert tries.count("openly") == 3
def test_retried_silently():
    tries.append("silently")
    assert tries.count("silently") == 3
"""
# Plugins that retry a test either report each failed try as a "rerun", or report only the last try.
RETRYING = """
from _pytest.runner import runtestprotocol
def pytest_runtest_protocol(item, nextitem):
    while "retried" in item.name:
        setup, call, teardown = runtestprotocol(item, log=False, nextitem=nextitem)
        if call.passed:
            for report in (setup, call, teardown):
                item.ihook.pytest_runtest_logreport(report=report)
            return True
        if "openly" in item.name:
            call.outcome = "rerun"
            item.ihook.pytest_runtest_logreport(report=call)
"""
FILES = {
    "test_it.py": TESTS,
    "test_broken.py": "raise ImportError('no torch')",
    "test_skipped.py": "import pytest\npytest.skip('no CUDA', allow_module_level=True)",
    "conftest.py": RETRYING,
    "inner/check_inner.py": "def test_inner(): pass",
    "removed_later.py": "",
    "imported_late.py": "",
    "never_imported.py": "",
    "extra.py": """
        import sys, types
        class Lazy(types.ModuleType):
            def __getattribute__(self, name):
                if name == "__file__" and "sealrun" in sys._getframe(1).f_code.co_filename:
                    import never_imported
                return super().__getattribute__(name)
        sys.modules["lazy"] = Lazy("lazy")
    """,
    "pytest_extra-2.0.dist-info/METADATA": "Name: pytest-extra\nVersion: 2.0",
    "pytest_extra-2.0.dist-info/entry_points.txt": "[pytest11]\nextra = extra",
}
SETUP, CALL, TEARDOWN = (("setup", "passed"), ("call", "passed"), ("teardown", "passed"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = ["-k", "not deselected", "--continue-on-collection-errors", "--junitxml=out.xml"]
    return Run(tmp_path_factory.mktemp("events"), FILES, "--tb=line", *options).exits(1)


def is_loaded_here(module):
    """The other optional modules trace tests or read their source, which Python 3.7 cannot do."""
    always = ("sealrun_choice", "sealrun_clock", "sealrun_marks")
    return sys.version_info >= (3, 8) or module.parent.name != "optional" or module.stem in always


@pytest.mark.parametrize("module", [module.stem for module in MODULES if is_loaded_here(module)])
def test_each_module_can_be_imported(module):
    assert importlib.import_module(module).__doc__


def test_a_session_has_one_stream_from_start_to_finish(run):
    assert [stream.suffixes for stream in run.streams] == [[".session", ".jsonl"]]
    start, finish = run.one("start"), run.one("finish")
    assert run.events[0] == start
    assert (start["python"], start["root"]) == (sys.executable, str(run.project))
    assert (finish["status"], finish["junit"]) == (1, str(run.project / "out.xml"))
    times = [event["time"] for event in run.events]
    assert times == sorted(times)


def test_the_selected_tests_are_those_that_run(run):
    ended = [event["id"] for event in run.all("phase") if event["when"] == "teardown"]
    assert run.one("selected")["ids"] == ended
    assert "test_it.py::test_passes" in ended and "test_it.py::test_deselected" not in ended


@pytest.mark.parametrize(
    ("test", "phases", "message"),
    [
        ("test_passes", [SETUP, CALL, TEARDOWN], None),
        ("test_fails", [SETUP, ("call", "failed"), TEARDOWN], "ValueError: wrong"),
        ("test_skips", [SETUP, ("call", "skipped"), TEARDOWN], "no key"),
        ("test_is_marked_skip", [("setup", "skipped"), TEARDOWN], "no GPU"),
        ("test_xfails", [SETUP, ("call", "xfailed"), TEARDOWN], "known"),
        ("test_xpasses", [SETUP, CALL, TEARDOWN], None),
        ("test_setup_fails", [("setup", "error"), TEARDOWN], "OSError: no disk"),
        ("test_teardown_fails", [SETUP, CALL, ("teardown", "error")], "OSError: still busy"),
        ("test_patches_what_the_plugin_needs", [SETUP, CALL, TEARDOWN], None),
        ("test_retried_openly", [("call", "rerun")] * 2 + [SETUP, CALL, TEARDOWN], None),
        ("test_retried_silently", [SETUP, CALL, TEARDOWN], None),
    ],
)
def test_each_phase_has_its_outcome_and_message(run, test, phases, message):
    events = run.phases(test)
    assert [(event["when"], event["outcome"]) for event in events] == phases
    assert {event["message"] for event in events} == {None, message}
    assert all(event["seconds"] >= 0 for event in events)


def test_a_long_message_is_cut(run):
    assert run.phases("test_fails_at_length")[1]["message"] == "ValueError: ".ljust(500, "x")


def test_a_module_that_skips_or_cannot_be_imported_is_reported(run):
    assert [
        (event["id"], event["outcome"], event["message"]) for event in run.all("collected")
    ] == [
        ("test_broken.py", "error", "E   ImportError: no torch"),
        ("test_skipped.py", "skipped", "no CUDA"),
    ]


def test_properties_are_reported_as_text(run):
    properties = run.by_test("phase")["test_records"]["properties"]
    assert properties == [["accuracy", "0.5"], ["device", "cpu"]]


def test_a_test_does_not_see_the_variables_that_load_the_plugin(run):
    properties = dict(run.by_test("phase")["test_sees_variables"]["properties"])
    assert properties == {"PYTHONPATH": str(run.project), "PYTEST_PLUGINS": "None"}


def test_failed_tries_are_counted_whether_or_not_they_were_reported(run):
    last = run.by_test("phase")
    tests = ["test_passes", "test_retried_openly", "test_retried_silently"]
    assert [last[test]["failures"] for test in tests] == [0, 2, 2]


def test_a_coroutine_whose_body_never_ran_is_reported(run):
    never_ran = {short_name(event["id"]) for event in run.all("phase") if event["never_ran"]}
    assert never_ran == {"test_coroutine_method"}
    assert "test_not_awaited" in run.by_test("never-awaited")


def test_a_pytest_that_a_test_starts_is_not_part_of_the_suite(run):
    assert run.phases("test_starts_pytest")[1]["outcome"] == "passed"
    assert run.phases("test_inner") == []


def test_the_loaded_files_include_late_and_removed_modules_and_no_lazy_module_is_loaded(run):
    files = set(run.one("loaded")["files"])
    names = ["removed_later.py", "imported_late.py", "never_imported.py"]
    assert [str(run.project / name) in files for name in names] == [True, True, False]
    assert pytest.__file__ in files


def test_the_interpreter_and_the_plugins_of_others_are_reported(run):
    loaded = run.one("loaded")
    version = f"{sys.implementation.name} {platform.python_version()}"
    assert loaded["interpreter"] == {"executable": sys.executable, "version": version}
    assert {plugin["name"]: plugin["distribution"] for plugin in loaded["plugins"]} == {
        "extra": {"name": "pytest-extra", "version": "2.0"},
        str(run.project / "conftest.py"): None,
    }


def test_a_process_that_dies_leaves_its_events_so_far_and_a_forked_copy_adds_none(tmp_path):
    tests = """
        import os
        def test_forks():
            if os.fork(): os.wait()
        def test_dies(): os._exit(0)
    """
    run = Run(tmp_path, {"test_it.py": tests}).exits(0)
    events = [event.get("when", event["event"]) for event in run.events]
    assert events == ["start", "selected", "setup", "call", "teardown", "setup"]


def test_each_feature_reports_only_on_a_python_that_supports_it(tmp_path):
    tests = "import pytest\ndef test_it(): pass\ndef test_exits(): pytest.exit('enough')"
    options = {"audit": True, "mutate": ["calc.py"], "outlines": {"modules": {}, "data": {}}}
    run = Run(tmp_path, {"test_it.py": tests, "calc.py": ""}, options=options)
    oldest = {"stopped": (3, 7), "audited": (3, 8), "mutated": (3, 8), "outline": (3, 9)}
    assert run.status == 2
    assert {kind: bool(run.all(kind)) for kind in oldest} == {
        kind: sys.version_info >= version for kind, version in oldest.items()
    }
