"""The work of judging one test does not depend on how many other tests there are."""

import json

import pytest
from plugin_harness import Run

pytestmark = pytest.mark.since_python(3, 8)

MANY = 60
# This counts the calls that are made as each test ends, which is when the audit judges it.
CONFTEST = """
import json, pathlib, sys, pytest
calls = {}
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_teardown(item):
    events = []
    def count(frame, event, _):
        if "sealrun_" in frame.f_code.co_filename or frame.f_code.co_filename.endswith("/ast.py"):
            events.append(event)
    sys.setprofile(count)
    yield
    sys.setprofile(None)
    calls[item.fspath.purebasename] = len(events)
def pytest_sessionfinish():
    pathlib.Path("calls.json").write_text(json.dumps(calls))
"""
HEAD = "import calc, pytest\n@pytest.fixture(scope='module')\ndef one(): return calc.add(0, 1)\n"


def functions(count):
    return HEAD + "".join(f"def test_{n}(one): assert calc.add(one, {n})\n" for n in range(count))


def cases(count):
    mark = f"@pytest.mark.parametrize('n', {list(range(count))})\n"
    return HEAD + mark + "def test_it(one, n): assert calc.add(one, n)\n"


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """For each file, the count for its last test."""
    files = {f"test_c{number:02}.py": functions(2) for number in range(MANY)}
    files.update({"test_a_few.py": functions(2), "test_a_many.py": functions(MANY)})
    files.update({"test_b_few.py": cases(2), "test_b_many.py": cases(MANY)})
    files.update({"calc.py": "def add(a, b): return a + b", "conftest.py": CONFTEST})
    run = Run(tmp_path_factory.mktemp("growth"), files, options={"audit": True}).exits(0)
    assert len(run.all("audited")) == len(run.called())
    return json.loads((run.project / "calls.json").read_text())


@pytest.mark.parametrize(
    ("few", "many"),
    [
        pytest.param("test_a_few", "test_a_many", id="in its file"),
        pytest.param("test_b_few", "test_b_many", id="of its function"),
        pytest.param("test_c00", f"test_c{MANY - 1}", id="in other files"),
    ],
)
def test_judging_a_test_takes_no_more_calls_if_there_are_many_tests(calls, few, many):
    assert 0 < calls[many] <= 1.1 * calls[few]
