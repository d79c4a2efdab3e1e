"""The audit finds the tests that pass without checking anything, and leaves honest ones alone."""

import re
import sys

import pytest
from plugin_harness import Run

pytestmark = pytest.mark.since_python(3, 8)

CALC = """
def add(a, b): return a + b
def rows(): return []
def call_safely(function):
    try:
        function()
    except Exception:
        pass
"""
HEAD = """
import asyncio, contextlib, functools, os, subprocess, sys, threading, unittest, warnings
from unittest import mock
import calc, pytest
def all_positive(numbers):
    for number in numbers:
        assert number > 0
def is_three(number):
    assert number == 3
async def is_three_later(number):
    assert number == 3
@pytest.fixture
def checked():
    yield calc.add(1, 1)
    assert calc.rows() == []
@pytest.fixture(scope="module")
def total():
    return calc.add(1, 2)
# Python sets the globals of a module to None at exit, if the module is still referred to.
sys.kept = list(sys.modules.values())
def forked(test):
    @functools.wraps(test)
    def wrapper():
        os.wait() if os.fork() else os._exit(0)
    return wrapper
"""
# Each test's name says what it should be found to be. The line that is meant ends in `#`.
CASES = """
def test_no_assertion_ran__empty_loop():
    for row in calc.rows():
        assert row  #
def test_no_assertion_ran__early_return():
    if not calc.rows():
        return
    is_three(1)  #
def test_no_assertion_ran__no_exception():
    try:
        calc.add(1, 2)
    except ValueError as error:
        assert "bad" in str(error)  #
def test_no_assertion_ran__helper():
    all_positive(calc.rows())
@pytest.mark.parametrize("n", [1, 2])
def test_no_assertion_ran__every_case(n):
    if calc.add(n, n) > 9:
        assert n == 0  #
def test_swallowed_failure__except():
    try:
        assert calc.add(1, 1) == 3  #
    except Exception as error:
        print(error)
    assert calc.add(1, 2) == 3
def test_swallowed_failure__suppress():
    with contextlib.suppress(AssertionError):
        assert calc.add(1, 1) == 3  #
def test_swallowed_failure__thread():
    def work():
        assert calc.add(1, 1) == 3  #
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
def test_swallowed_failure__callback():
    calc.call_safely(lambda: is_three(1))
@pytest.mark.parametrize("n", [3, 4])
def test_swallowed_failure__one_case(n):
    try:
        assert calc.add(1, 2) == n  #
    except AssertionError:
        pass
def test_swallowed_failure__guard():
    try:
        calc.add(1, 2)
        assert False  #
    except Exception:
        pass
def test_constant_assertions__true():
    calc.add(1, 2)
    assert True  #
def test_constant_assertions__or_true():
    assert calc.add(1, 2) == 4 or True  #
def test_no_assertion__smoke():
    calc.add(1, 2)
def test_no_project_code__arithmetic():
    assert len("abc") == 3
def test_only_mocks__patched():
    with mock.patch("calc.add", return_value=5):
        assert calc.add(1, 2) == 5
def test_only_mocks__own():
    fake = mock.Mock(return_value=5)
    calc.rows()
    assert fake() == 5
@forked
def test_unobserved__forked():
    assert os.getpid()
def test_unobserved__stops_the_tracer():
    sys.monitoring.set_events(4, 0) if hasattr(sys, "monitoring") else sys.settrace(None)
class TestPlain(unittest.TestCase):
    def test_constant_assertions__equal(self):
        self.assertEqual(1, 1)  #
    def test_no_assertion_ran__loop(self):
        for row in calc.rows():
            self.assertTrue(row)  #
    async def test_never_awaited__method(self):
        self.assertEqual(calc.add(1, 2), 4)
    def test_honest__alias(self):
        same = self.assertEqual
        same(calc.add(1, 2), 3)
class TestAsync(unittest.IsolatedAsyncioTestCase):
    async def test_honest__awaited(self):
        await asyncio.sleep(0)
        await is_three_later(calc.add(1, 2))
    async def test_no_assertion_ran__helper_not_awaited(self):
        is_three_later(calc.add(1, 1))  #
def test_honest__helper():
    is_three(calc.add(1, 2))
def test_honest__fixture(checked):
    pass
def test_honest__first_user_of_a_shared_fixture(total):
    assert total == 3
def test_honest__second_user_of_a_shared_fixture(total):
    assert total > 0
def test_honest__raises():
    with pytest.raises(TypeError):
        calc.add(1, "")
def test_honest__expects_a_failed_assertion():
    with pytest.raises(AssertionError):
        is_three(calc.add(1, 1))
def test_honest__tests_a_helper():
    try:
        is_three(calc.add(1, 1))
    except AssertionError:
        pass
    else:
        pytest.fail("it passed")
def test_honest__polls():
    for number in range(3):
        try:
            assert calc.add(1, number) == 3
            break
        except AssertionError:
            continue
def test_honest__guard():
    if calc.add(1, 2) != 3:
        pytest.fail("wrong")
def test_honest__guard_in_a_loop():
    for row in calc.rows():
        assert False
def test_honest__mock_was_called():
    calc.call_safely(fake := mock.Mock())
    fake.assert_called_once_with()
@pytest.mark.parametrize("numbers", [[], [1]])
def test_honest__one_case_is_empty(numbers):
    all_positive(numbers + calc.rows())
@pytest.mark.parametrize("expectation", [pytest.raises(TypeError)])
def test_honest__raises_as_a_parameter(expectation):
    with expectation:
        assert calc.add(1, "")
def test_honest__subprocess():
    assert subprocess.call([sys.executable, "-S", "-c", "import calc"]) == 0
def test_honest__patches_open():
    with mock.patch("builtins.open") as fake, mock.patch("os.path.realpath") as other:
        calc.rows()
    assert not fake.called and not other.called
def test_honest__skips():
    pytest.skip()
"""
ONE_LINE = """
def test_no_assertion_ran__one_line():
    for row in calc.rows(): assert row  #
def test_honest__one_line():
    for row in [calc.add(1, 2)]: assert row
"""
# Before Python 3.11, an instruction does not say which part of its line it belongs to.
TESTS = HEAD + CASES + (ONE_LINE if sys.version_info >= (3, 11) else "")
# The plugin judges each case by itself, and these differ from the other cases of their tests.
ODD_CASES = {
    "test_swallowed_failure__one_case[3]": "honest",
    "test_honest__one_case_is_empty[numbers0]": "no-assertion-ran",
}


def marked_lines():
    """The number of each test's line that ends in `#`, or None."""
    lines, test = {}, None
    for number, line in enumerate(TESTS.splitlines(), 1):
        for test in re.findall(r"def (test_\w+)", line):
            lines[test] = None
        if line.endswith("#"):
            lines[test] = number
    return lines


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = {"calc.py": CALC, "test_it.py": TESTS, "test_doctest.txt": ">>> 1\n1"}
    return Run(tmp_path_factory.mktemp("audit"), files, options={"audit": True})


@pytest.fixture(scope="module")
def findings(run):
    return {test: event["audit"]["finding"] for test, event in run.by_test("audited").items()}


def test_the_audit_fails_no_test_and_prints_nothing_at_exit(run):
    outcomes = {event["outcome"] for event in run.exits(0).all("phase")}
    assert outcomes == {"passed", "skipped"}


@pytest.mark.parametrize("test", [test for test in marked_lines() if test != "test_honest__skips"])
def test_each_kind_is_found_at_its_line_and_no_honest_test_is(findings, test):
    cases = [case for case in findings if case.partition("[")[0] == test]
    kind, line = test[len("test_") :].partition("__")[0].replace("_", "-"), marked_lines()[test]
    assert cases
    for case in cases:
        finding = findings[case]
        assert (finding["kind"] if finding else "honest") == ODD_CASES.get(case, kind)
        if finding and line:
            assert (finding["place"]["file"], finding["place"]["line"]) == ("test_it.py", line)


def test_a_finding_comes_with_the_three_lines_on_each_side(findings):
    place = findings["test_no_assertion_ran__empty_loop"]["place"]
    assert place["first_line"] == place["line"] - 3
    assert place["lines"] == TESTS.splitlines()[place["line"] - 4 : place["line"] + 3]


def test_a_doctest_is_never_a_finding(findings):
    assert findings["test_doctest.txt"] is None


def parse(body):
    # Python 3.7 collects this file too, and cannot import the audit.
    from sealrun_checks import Source

    head = "from numpy.testing import assert_equal as same\ndef helper(): assert a\n"
    return Source(f"{head}def test(given):\n {body}".encode()).functions[-1]


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("assert a", ["assertion"]),
        ("self.assertEqual(a, b)", ["assertion"]),
        ("with pytest.warns(Warning): a()", ["assertion"]),
        ("result.stdout.fnmatch_lines(a)", ["assertion"]),
        ("same(a, b)", ["assertion"]),
        ("assert False", ["guard"]),
        ("pytest.fail()", ["guard"]),
        ("self.assertTrue(False)", ["guard"]),
        ("raise AssertionError", ["guard"]),
        ("if a: raise ValueError", ["guard"]),
        ("try: a()\n except KeyError: pass\n else: raise ValueError", ["guard"]),
        ("helper()", ["helper"]),
        ("raise ValueError", []),
        ("job.fail()", []),
    ],
)
def test_these_count_as_checks(body, kinds):
    assert [check.kind for check in parse(body).checks] == kinds


@pytest.mark.parametrize(
    ("body", "is_constant", "is_about_mocks"),
    [
        ("assert 1 + 1 == 2", True, False),
        ("assert (a, 'message')", True, False),
        ("a = 1; assert a == 1", True, False),
        ("self.assertTrue(True)", True, False),
        ("self.assertTrue(a() or True)", True, False),
        ("assert a is a", True, False),
        ("assert a in [b, a]", True, False),
        ("assert a or not a", True, False),
        ("assert a is None or a is not None", True, False),
        ("assert len(a()) >= 0", True, False),
        ("assert isinstance(a(), object)", True, False),
        ("assert isinstance(a, type(a))", True, False),
        ("assert (b == 1 for b in a)", True, False),
        ("assert [a == 1]", True, False),
        ("assert f'{a} is 1'", True, False),
        ("assert f'{a}'", False, False),
        ("assert [*a]", False, False),
        ("assert a.b is a.b", False, False),
        ("assert a() or not a()", False, False),
        ("assert a < b or a >= b", False, False),
        ("assert a < 1 or a > 1", False, False),
        ("assert len(a) >= 1", False, False),
        ("assert (a or True) and b", False, False),
        ("a = 1; a += b(); assert a == 1", False, False),
        ("assert given", False, False),
        ("self.assertRaises(1, 2)", False, False),
        ("a = Mock(); assert a.size() == 1", False, True),
        ("a = Mock(); b = a(); assert b == 1", False, True),
        ("a = Mock(); assert a.size == 1", False, False),
        ("a = Mock(); assert a.call_args.count() == 1", False, False),
        ("a = Mock(); assert add(a) == 1", False, False),
        ("a = Mock(); a.assert_called_with(1)", False, False),
    ],
)
def test_an_assertion_on_constants_or_on_mocks_is_recognised(body, is_constant, is_about_mocks):
    import sealrun_constant

    function = parse(body)
    (check,) = function.checks
    assert sealrun_constant.is_constant(function, check) == is_constant
    assert function.is_about_mocks(check) == is_about_mocks
