"""The tracer reports the lines that each test runs."""

import importlib
import posix
import sys

import pytest
import sealrun_trace
from plugin_harness import Run, write

pytestmark = pytest.mark.since_python(3, 8)

HAS_MONITORING = sys.version_info >= (3, 12)
CALC = """\
def at_start_up():
    return 2
def at_import():
    return 4
def sign(number):
    if number < 0:
        return -1
    return 1
def shared():
    return 10
def numbers():
    yield 12
    yield 13
"""
TESTS = """
import subprocess, sys, threading
from unittest import mock
import calc, other, pytest
calc.at_import()
@pytest.fixture(scope="session")
def answer(): return calc.shared()
@pytest.fixture
def tidies():
    yield
    calc.sign(-1)
def test_tracer(record_property):
    tools = [sys.monitoring.get_tool(n) for n in range(6)] if hasattr(sys, "monitoring") else []
    record_property("sys.monitoring", "sealrun" in tools)
    record_property("sys.settrace", getattr(sys.gettrace(), "__module__", "") == "sealrun_trace")
def test_positive(): calc.sign(1)
def test_positive_again(): calc.sign(1)
def test_negative(): calc.sign(-1)
def test_another_file(): other.work()
def test_first_user(answer): pass
def test_second_user(answer): pass
def test_teardown(tidies): pass
def test_generator(): next(calc.numbers())
def test_thread():
    thread = threading.Thread(target=calc.sign, args=[1])
    thread.start()
    thread.join()
def test_patches_open():
    with mock.patch("builtins.open", None), mock.patch("os.open", None):
        calc.sign(1)
def test_subprocess(): subprocess.check_call(["/bin/sh", "-c", ":"])
def test_stops_the_tracer():
    sys.monitoring.set_events(4, 0) if hasattr(sys, "monitoring") else sys.settrace(None)
def test_after_the_tracer_was_stopped(): calc.sign(1)
"""
FILES = {
    "calc.py": CALC,
    "other.py": "def work(): pass",
    "broken.py": "def (",
    "conftest.py": "import calc\ncalc.at_start_up()",
    "test_it.py": TESTS,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"mutate": ["calc.py", "broken.py", "test_it.py"]}
    return Run(tmp_path_factory.mktemp("tracer"), FILES, options=options).exits(0)


def test_the_tracer_is_sys_monitoring_from_python_3_12_and_sys_settrace_before(run):
    assert dict(run.by_test("phase")["test_tracer"]["properties"]) == {
        "sys.monitoring": str(HAS_MONITORING),
        "sys.settrace": str(not HAS_MONITORING),
    }


@pytest.mark.parametrize(
    ("test", "lines"),
    [
        ("test_positive", [6, 8]),
        ("test_positive_again", [6, 8]),
        ("test_negative", [6, 7]),
        ("test_another_file", []),
        ("test_first_user", [10]),
        ("test_second_user", [10]),
        ("test_teardown", [6, 7]),
        ("test_generator", [12]),
        ("test_thread", [6, 8]),
        ("test_patches_open", [6, 8]),
        ("test_after_the_tracer_was_stopped", [6, 8]),
    ],
)
def test_a_test_reaches_the_lines_that_it_and_its_fixtures_run(run, test, lines):
    reached = run.by_test("reached")[test]["lines"]
    assert reached.get("calc.py", []) == lines and "other.py" not in reached


def test_lines_that_run_before_the_first_test_belong_to_no_test(run):
    (event,) = [event for event in run.all("reached") if event["id"] is None]
    assert event["lines"]["calc.py"] == [1, 2, 3, 4, 5, 9, 11]


def test_a_test_has_gaps_if_it_starts_a_process_or_stops_the_tracer(run):
    with_gaps = [test for test, event in run.by_test("reached").items() if event["has_gaps"]]
    assert with_gaps == ["test_subprocess", "test_stops_the_tracer"]


def test_mutants_come_for_each_file_that_parses_and_is_not_a_test_module(run):
    mutants = run.one("mutants")
    assert (mutants["file"], mutants["size"]) == ("calc.py", len(CALC))
    assert {mutant["function"] for mutant in mutants["mutants"]} == {1, 3, 5, 9, 11}
    assert run.one("unparsed")["file"] == "broken.py"
    assert run.one("mutated")["time"] >= mutants["time"]


def test_a_tracer_that_was_there_first_still_gets_every_line(tmp_path):
    files = {
        "calc.py": "def rows():\n    return []",
        "test_it.py": "import calc\ndef test_it():\n  for row in calc.rows():\n    assert row",
        "conftest.py": """
            import sys
            seen = set()
            def trace(frame, event, _):
                seen.add((frame.f_code.co_name, frame.f_lineno, event))
                return trace
            def pytest_collection_finish(): sys.settrace(trace)
            def pytest_runtest_logfinish():
                assert sys.gettrace() is trace
                sys.settrace(None)
                assert {("test_it", 3, "line"), ("rows", 2, "line")} <= seen
        """,
    }
    run = Run(tmp_path, files, options={"audit": True}).exits(0)
    assert run.one("audited")["audit"]["finding"]["kind"] == "no-assertion-ran"


def test_one_process_can_run_several_sessions_and_is_not_traced_after_them(tmp_path):
    script = """
        import sys, pytest
        for _ in range(3):
            assert pytest.main(["-p", "sealrun_pytest"]) == 0
        assert sys.gettrace() is None
        if hasattr(sys, "monitoring"):
            assert not any(map(sys.monitoring.get_tool, range(6)))
    """
    files = {"main.py": script, "test_it.py": "def test_it():\n    assert True"}
    run = Run(tmp_path, files, options={"audit": True}, start=["main.py"]).exits(0)
    kinds = [event["audit"]["finding"]["kind"] for event in run.all("audited")]
    assert kinds == ["constant-assertions"] * 3


def test_nothing_is_printed_at_exit_even_if_the_session_never_started(tmp_path):
    # Python sets the globals of a module to None at exit, if the module is still referred to.
    conftest = "import sys\nsys.kept = list(sys.modules.values())"
    files = {"conftest.py": conftest, "calc.py": ""}
    run = Run(tmp_path, files, "--markers", options={"mutate": ["calc.py"]})
    assert (run.status, run.stderr, run.events) == (0, "", [])


def test_the_tracer_works_on_a_python_that_was_built_without_o_path(tmp_path, monkeypatch):
    monkeypatch.delattr(posix, "O_PATH", raising=False)
    paths = importlib.reload(sealrun_trace).ProjectPaths([str(tmp_path.resolve())])
    write(tmp_path, {"calc.py": ""})
    assert paths[str(tmp_path / "calc.py")] == "calc.py"


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("project/calc.py", "calc.py"),
        ("link/calc.py", "calc.py"),
        ("project/.venv/site-packages/six.py", None),
        ("project-two/calc.py", None),
        ("project/<string>", None),
    ],
)
def test_only_the_projects_own_files_have_names(tmp_path, file, name):
    files = ["project/calc.py", "project/.venv/site-packages/six.py", "project-two/calc.py"]
    write(tmp_path, dict.fromkeys(files, ""))
    (tmp_path / "link").symlink_to("project")
    paths = sealrun_trace.ProjectPaths([str(tmp_path.resolve() / "project")])
    assert paths[str(tmp_path / file)] == name
