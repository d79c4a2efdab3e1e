"""Assertions that only seem to check something, each beside honest tests that look like them."""

import re

import pytest
from plugin_harness import Run

pytestmark = pytest.mark.since_python(3, 8)

CALC = """
def add(a, b):
    '''
    >>> add(1, 2)
    3
    '''
    return a + b
def rows(): return []
def fill(numbers): numbers.append(1)
def call(function): return function()
def double(names, name): names[name] = lambda old=names[name]: 2 * old()
def equal(a, b): return a == b
def refuse(): raise ValueError
class Point:
    def __init__(self): self.x = 1
    def __eq__(self, other): return self.x == other.x
    @property
    def cached(self): return self.x
"""
HELPERS = """
def assert_elsewhere(a, b): a == b
def assert_for_real(a, b):
    assert a == b
"""
HEAD = """
import contextlib, gc, sys, unittest, weakref
import calc, pytest
from helpers import assert_elsewhere, assert_for_real
def assert_nothing(a, b):
    "Checks that they are the same."
def assert_returned(a, b): return a == b
def assert_through(a, b): assert_returned(a, b)
def assert_adds(a, b): calc.add(a, b)
if sys.platform == "none":
    def assert_on_platform(a): assert a
else:
    def assert_on_platform(a): pass
def copy_of_add(a, b): return a + b
def wrapped(): return 1
def reference(a, b): return a + b
exec("def check_three(a):\\n  assert a == 3")
"""
# Each test's name says what it should be found to be. The line that is meant ends in `#`.
CASES = """
def test_constant_assertions__itself():
    x = calc.add(1, 2)
    assert x == x  #
def test_constant_assertions__alias():
    numbers = calc.rows()
    before = numbers
    calc.fill(numbers)
    assert numbers == before  #
def test_constant_assertions__part():
    point = calc.Point()
    assert abs(point.x) >= abs(point.x)  #
def test_constant_assertions__approximately():
    x = calc.add(0.1, 0.2)
    assert x == pytest.approx(x)  #
@pytest.mark.parametrize("x", ["a", [1.0, {2: None}]])
def test_constant_assertions__parameter(x):
    assert not x != x  #
def test_self_comparison__calls():
    assert calc.add(1, 2) == calc.add(1, 2)  #
def test_self_comparison__is_not_nan():
    x = calc.add(0.1, 0.2)
    assert x == x  #
def test_honest__property_is_cached():
    point = calc.Point()
    assert point.cached is point.cached
def test_self_comparison__equality_of_a_library():
    x = calc.call(weakref.WeakSet)
    assert x == x  #
def test_self_comparison__several_values():
    for x in [calc.Point(), 1]:
        assert x == x  #
def test_self_comparison__beside_another():
    x = calc.add(1, 2)
    assert x > 0
    assert x == x  #
def test_honest__equality_is_reflexive():
    point = calc.Point()
    assert point == point
def test_honest__two_equal_objects():
    assert calc.Point() == calc.Point()
def test_honest__project_compares():
    x = 1
    assert calc.equal(x, x)
def test_honest__snapshot():
    point = calc.Point()
    before = point.x
    calc.rows()
    assert point.x == before
def test_honest__object_is_freed():
    point = calc.Point()
    ref = weakref.ref(point)
    assert point == point
    del point
    gc.collect()
    assert ref() is None
def test_empty_helper__docstring():
    assert_nothing(calc.add(1, 2), 4)  #
def test_empty_helper__result_is_dropped():
    assert calc.add(1, 2) == 3
    assert_returned(calc.add(1, 2), 4)  #
def test_empty_helper__through_another():
    assert_through(calc.add(1, 2), 4)
def test_empty_helper__outside_the_tests():
    assert_elsewhere(calc.add(1, 2), 4)  #
def test_empty_helper__nested():
    def assert_inner(a): pass
    assert_inner(calc.add(1, 2))  #
def test_no_assertion__helper_only_calls():
    assert_adds(1, 2)
def test_no_assertion__helper_of_this_platform():
    assert_on_platform(calc.add(1, 2))
def test_honest__result_is_used():
    assert assert_returned(calc.add(1, 2), 3)
def test_honest__helper_outside_the_tests():
    assert_for_real(calc.add(1, 2), 3)
class TestPlain(unittest.TestCase):
    def assert_more(self): pass
    def test_honest__method_to_override(self):
        self.assertEqual(calc.add(1, 2), 3)
        self.assert_more()
    def test_constant_assertions__same_arguments(self):
        x = calc.add(1, 2)
        self.assertEqual(x, x)  #
    def test_only_own_code__method(self):
        double = lambda a: 2 * a  #
        self.assertEqual(double(1), 2)
def test_dead_assertion__after_the_exception():
    with pytest.raises(ValueError) as error:
        calc.refuse()
        assert "bad" in str(error.value)  #
def test_dead_assertion__after_return():
    assert calc.add(1, 2) == 3
    return
    assert calc.add(1, 2) == 4  #
def test_dead_assertion__switched_off():
    assert calc.add(1, 2) == 3
    if False:
        assert calc.add(1, 2) == 4  #
def test_assertion_not_run__on_what_was_refused():
    with pytest.raises(ValueError):
        result = calc.refuse()
        assert result  #
def test_assertion_not_run__empty_loop():
    assert calc.add(1, 2) == 3
    for row in calc.rows():
        assert row  #
def test_assertion_not_run__condition():
    assert calc.add(1, 2) == 3
    if calc.rows():
        assert calc.add(1, 2) == 4  #
def test_assertion_not_run__early_return():
    assert calc.add(1, 2) == 3
    rows = calc.rows()
    if not rows:
        return
    assert rows[0]  #
def test_assertion_not_run__no_exception():
    assert calc.add(1, 2) == 3
    try:
        calc.rows()
    except ValueError as error:
        assert "bad" in str(error)  #
def test_assertion_not_run__never_called():
    def check():
        assert calc.add(1, 2) == 4  #
    assert calc.add(1, 2) == 3
def test_honest__other_branch():
    if calc.add(1, 2) == 3:
        assert calc.add(1, 1) == 2
    else:
        assert calc.add(1, 1) == 3
def test_honest__platform():
    assert calc.add(1, 2) == 3
    if sys.platform.startswith("none") or not hasattr(sys, "path"):
        assert calc.add(1, 2) == 4
    if sys.version_info > (3,):
        return
    assert calc.add(1, 2) == 5
def test_honest__guard_after_the_exception():
    with pytest.raises(ValueError):
        calc.refuse()
        pytest.fail("it did not raise")
        assert 1 == 0
@pytest.mark.parametrize("expectation", [pytest.raises(ValueError)])
def test_honest__exception_is_a_parameter(expectation):
    with expectation:
        calc.refuse()
        assert calc.rows()
def test_only_own_code__nested():
    calc.rows()
    def add(a, b):  #
        return sum([a, b])
    total = add(1, 2)
    assert total == 3
@pytest.mark.parametrize("a, total", [(1, 3)])
def test_only_own_code__beside_the_test(a, total):
    assert copy_of_add(a, 2) == total
def test_no_project_code__tests_a_helper_of_others():
    assert reference(1, 2) == 3
def test_honest__reference():
    assert calc.add(1, 2) == reference(1, 2)
def test_honest__own_function_uses_the_project():
    def double(a): return calc.add(a, a)
    assert double(1) == 2
def test_honest__project_changes_the_argument():
    def size(numbers): return len(numbers)
    numbers = []
    calc.fill(numbers)
    assert size(numbers) == 1
def test_honest__project_calls_the_function():
    calls = []
    def count():
        calls.append(1)
        return len(calls)
    calc.call(count)
    assert count() == 2
def test_honest__project_decorates_the_function():
    @calc.call
    def three(): return 3
    assert three == 3
def test_honest__project_wraps_the_function():
    calc.double(globals(), "wrapped")
    assert wrapped() == 2
def test_honest__exec():
    exec("assert calc.add(1, 2) == 3")
def test_honest__exec_under_another_name():
    example = "x = calc.add(1, 2)\\nassert (x == 3 or\\n  x == 4)"
    exec(compile(example, "README.md", "exec"), {"calc": calc})
def test_honest__helper_made_by_exec():
    check_three(calc.add(1, 2))
def test_honest__exec_is_expected_to_fail():
    with pytest.raises(AssertionError):
        exec("assert calc.add(1, 2) == 4")
def test_no_assertion_ran__in_exec():
    exec("for row in calc.rows():\\n  assert row")  #
def test_swallowed_failure__from_exec():
    with contextlib.suppress(AssertionError):
        exec("assert calc.add(1, 2) == 4")  #
def test_no_assertion__in_exec():
    exec("calc.add(1, 2)")
"""
TESTS = HEAD + CASES
WITHOUT_SOURCE = """
import calc, doctest
from doctest import testmod
from library import test_of_a_library, test_of_a_library_that_is_hollow
exec("def test_made(): assert calc.add(1, 2) == 3")
exec("def test_made_hollow():\\n  for row in calc.rows():\\n    assert row")
def test_calls_testmod():
    assert doctest.testmod(calc) == (0, 1)
"""
LIBRARY = """
import calc
def test_of_a_library():
    assert calc.add(1, 2) == 3
def test_of_a_library_that_is_hollow():
    for row in calc.rows():
        assert row
"""


def marked_lines():
    """The number of each test's line that ends in `#`, or None."""
    lines, test = {}, None
    for number, line in enumerate(TESTS.splitlines(), 1):
        for test in re.findall(r"def (test_\w+)", line):
            lines[test] = None
        if line.endswith("#"):
            lines[test] = number
    return lines


def kind_and_line(audit):
    """Those of the surest finding of one case, as sealrun would choose it."""
    for finding in filter(None, [audit["finding"], *audit.get("unrun", ())]):
        return finding["kind"], finding["place"]["line"]
    return "honest", None


def audits_of(run):
    return {test: event["audit"] for test, event in run.exits(0).by_test("audited").items()}


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    files = {"calc.py": CALC, "helpers.py": HELPERS, "test_it.py": TESTS}
    files.update({"test_without_source.py": WITHOUT_SOURCE, "site-packages/library.py": LIBRARY})
    files["conftest.py"] = "import os, sys\nsys.path.append(os.path.abspath('site-packages'))"
    return audits_of(Run(tmp_path_factory.mktemp("audit"), files, options={"audit": True}))


@pytest.mark.parametrize("test", marked_lines())
def test_each_kind_is_found_at_its_line_and_no_honest_test_is(audits, test):
    found = {kind_and_line(audits[case]) for case in audits if case.partition("[")[0] == test}
    ((kind, line),) = found
    assert kind == test[len("test_") :].partition("__")[0].replace("_", "-")
    assert line == (marked_lines()[test] or line)


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("testmod", ("no-project-code", 3)),
        ("test_of_a_library", ("honest", None)),
        ("test_of_a_library_that_is_hollow", ("no-assertion-ran", 4)),
        ("test_made", ("honest", None)),
        ("test_made_hollow", ("no-assertion-ran", 6)),
        ("test_calls_testmod", ("honest", None)),
    ],
)
def test_a_test_with_no_source_in_the_checkout_is_judged_where_it_is_named(audits, test, expected):
    assert kind_and_line(audits[test]) == expected


# This does what pytest-forked does.
FORKING = """
import os, pathlib, pickle
from _pytest import runner
def pytest_runtest_protocol(item):
    file = pathlib.Path("reports")
    if os.fork() == 0:
        try:
            reports = runner.runtestprotocol(item, log=False)
            file.write_bytes(pickle.dumps(reports))
        finally:
            os._exit(0)
    os.wait()
    for report in pickle.loads(file.read_bytes()):
        item.ihook.pytest_runtest_logreport(report=report)
    return True
"""


def test_a_test_that_a_plugin_runs_in_a_forked_process_is_judged(tmp_path):
    tests = """
        import calc
        def test_honest(): assert calc.add(1, 2) == 3
        def test_hollow(): assert calc.add(1, 2) == 4 or True
    """
    files = {"calc.py": CALC, "conftest.py": FORKING, "test_it.py": tests}
    audits = audits_of(Run(tmp_path, files, options={"audit": True}))
    assert {test: kind_and_line(audit) for test, audit in audits.items()} == {
        "test_honest": ("honest", None),
        "test_hollow": ("constant-assertions", 4),
    }


def test_a_fixture_of_the_same_name_in_another_module_excuses_nothing(tmp_path):
    module = """
        import calc, pytest
        @pytest.fixture(scope="module")
        def shared(): {}
        def test_{}(shared): assert calc.rows() or True
    """
    files = {
        "calc.py": CALC,
        "test_a.py": module.format("assert calc.add(1, 2) == 3", "checked"),
        "test_b.py": module.format("pass", "unchecked"),
    }
    audits = audits_of(Run(tmp_path, files, options={"audit": True}))
    assert kind_and_line(audits["test_checked"])[0] == "honest"
    assert kind_and_line(audits["test_unchecked"])[0] == "constant-assertions"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("pass", "nothing"),
        ("return True", "nothing"),
        ("print(len(a))", "nothing"),
        ("a == b, 'they differ'", "drops"),
        ("np.allclose(a, b)", "drops"),
        ("is_same = f(a) == b", "drops"),
        ("c = f(a); return c == b", "drops"),
        ("if a != b: log.warning('they differ')", "drops"),
        ("a[b]", "only calls"),
        ("c = f(a)", "only calls"),
        ("return a", "only calls"),
        ("if a != b: stop()", "only calls"),
        ("if a != b: a.fail()", "checks"),
        ("if a != b: raise ValueError", "checks"),
        ("np_assert_equal(a, b)", "checks"),
        ("a.last = a == b", "checks"),
        ("with a: b == 1", "checks"),
        ("return check(a) == b", "checks"),
    ],
)
def test_a_helper_is_empty_only_if_it_has_no_way_to_fail(body, expected):
    # Python 3.7 collects this file too, and cannot import the audit.
    from sealrun_checks import Source
    from sealrun_helpers import effect

    (helper,) = Source(f"def assert_it(a, b):\n {body}".encode()).functions
    assert effect(helper.node) == expected
