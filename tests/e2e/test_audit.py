"""`audit` finds the tests that pass without checking anything, and leaves honest ones alone."""

import textwrap

import pytest
from harness import snapshot

CALC = """
def add(a, b): return a + b
def rows(): return []
"""
# Here is one test of each kind, and the parametrized tests, whose cases sealrun judges together.
# tests/plugin/test_findings.py has the rest. Each test's name says what it should be found to be.
# The line that is meant ends in `#`.
CASES = """
import unittest
from unittest import mock
import calc, pytest
def test_no_assertion_ran__empty_loop():
    for row in calc.rows():
        assert row  #
@pytest.mark.parametrize("n", [1, 2])
def test_no_assertion_ran__every_case(n):
    if calc.add(n, n) > 9:
        assert n == 0  #
@pytest.mark.parametrize("n", [3, 4])
def test_swallowed_failure__one_case(n):
    try:
        assert calc.add(1, 2) == n  #
    except AssertionError:
        pass
def test_constant_assertions__true():
    calc.add(1, 2)
    assert True  #
def test_no_assertion__smoke():
    calc.add(1, 2)
def test_no_project_code__arithmetic():
    assert len("abc") == 3
def test_only_mocks__patched():
    with mock.patch("calc.add", return_value=5):
        assert calc.add(1, 2) == 5
class TestPlain(unittest.TestCase):
    async def test_never_awaited__method(self):
        self.assertEqual(calc.add(1, 2), 4)
@pytest.mark.parametrize("numbers", [[], [1]])
def test_honest__one_case_is_empty(numbers):
    for number in numbers + calc.rows():
        assert number > 0
def assert_same(a, b): a == b
@pytest.mark.parametrize("n", [1, 2])
def test_empty_helper__one_case(n):
    assert calc.add(1, 2) == 3
    if n == 2:
        assert_same(calc.add(1, 2), 4)  #
def test_only_own_code__copy():
    def add(a, b): return a + b  #
    assert add(1, 2) == 3
def test_self_comparison__calls():
    assert calc.add(1, 2) == calc.add(1, 2)  #
def test_dead_assertion__after_the_exception():
    with pytest.raises(TypeError):
        calc.add(1, "")
        assert calc.rows()  #
@pytest.mark.parametrize("n", [1, 2])
def test_assertion_not_run__every_case(n):
    assert calc.add(n, 0) == n
    if calc.add(n, n) == 2:
        assert n == 1
    if calc.add(n, n) == 4:
        assert n == 2
    if calc.add(n, n) == 6:
        assert n == 3  #
@pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.skip)])
def test_honest__a_skipped_case_would_run_it(n):
    assert calc.add(n, 0) == n
    if calc.add(n, n) == 4:
        assert n == 2
class TestEmpty:
    rows = []
    def test_honest__another_class_runs_it(self):
        assert calc.add(1, 2) == 3
        for row in self.rows:
            assert row
class TestFull(TestEmpty):
    rows = [1]
def test_honest__skips():
    pytest.skip()
"""
# On Python 3.11 alone, these need `sys.settrace` to report single instructions.
ONE_LINE = """
def test_no_assertion_ran__one_line():
    for row in calc.rows(): assert row  #
def test_honest__one_line():
    for row in [calc.add(1, 2)]: assert row
"""
CONFIG = 'command = ["python", "-m", "pytest"]\n'
STRONG = ("no-assertion-ran", "swallowed-failure", "constant-assertions", "never-awaited")
STRONG += ("empty-helper", "only-own-code", "dead-assertion")
HOLLOW = "import calc\ndef test_it():\n    for row in calc.rows():\n        assert row\n"
HONEST = "import calc\ndef test_it():\n    assert calc.add(1, 2) == 3\n"


def project_with(world, tests, config=""):
    return world.project({"calc.py": CALC, "test_it.py": tests, "sealrun.toml": CONFIG + config})


def check_findings(result, text):
    found = {one["test"].rpartition("::")[2]: one for one in result.record["hollow"]}
    expected, lines, name = {}, {}, None
    for number, line in enumerate(text.splitlines(), 1):
        if "def test_" in line:
            name = "test_" + line.partition("def test_")[2].partition("(")[0]
            expected[name] = name[5:].partition("__")[0].replace("_", "-")
        if line.endswith("#"):
            lines[name] = f"test_it.py:{number}"
    kinds = {name: found[name]["kind"] if name in found else "honest" for name in expected}
    assert kinds == expected
    assert {name: found[name]["location"] for name in lines} == lines
    assert all((one["strength"] == "strong") == (one["kind"] in STRONG) for one in found.values())


def every_case(world):
    is_exact = world.sh("python -c 'import sys; print(sys.version_info >= (3, 11))'") == "True\n"
    return CASES + ONE_LINE * is_exact


@pytest.mark.parametrize("flags", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_each_kind_is_found_at_its_line_and_no_honest_test_is(world, flags):
    project = project_with(world, text := every_case(world))
    before = snapshot(project.root)
    result = project.sealrun("audit", "--", "pytest", *flags).exits(3, "hollow-test")
    check_findings(result, text)
    assert set(result.outcomes.values()) == {"passed", "skipped"}
    assert "test_it.py::test_no_assertion_ran__empty_loop: it has assertions" in result.stderr
    assert snapshot(project.root) == before


def test_advisory_findings_alone_are_no_problem(world):
    result = project_with(world, "def test_it(): pass").sealrun("audit").exits(0)
    assert "test_it.py:1  test_it.py::test_it: it has no assertion" in result.stderr
    assert not result.record["complete"]


def test_verify_audits_only_when_asked_and_pin_excuses_what_there_is(world):
    project = project_with(world, HOLLOW)
    assert project.sealrun("verify").is_complete().record["hollow"] == []
    assert "was not audited" in project.sealrun("pin", "--hollow").exits(3).stderr
    project.commit({"sealrun.toml": CONFIG + "expect.hollow = []\n"})
    project.sealrun("verify").exits(3, "hollow-test")
    project.sealrun("pin", "--hollow").exits(0)
    result = project.commit().sealrun("verify").is_complete()
    assert [finding["excused"] for finding in result.record["hollow"]] == [True]
    project.sealrun("evidence", "check", result.out).exits(0)
    project.commit({"test_more.py": HOLLOW}).sealrun("verify").exits(3, "hollow-test")


def test_the_shards_of_a_test_are_judged_together(world):
    tests = textwrap.dedent("""
        import calc, pytest
        @pytest.mark.parametrize("rows", [[], ROWS])
        def test_it(rows):
            for row in rows:
                assert calc.add(row, 0)
    """)
    for rows, status in [("[1]", 0), ("()", 3)]:
        project = world.project({"calc.py": CALC}, name=f"project-{status}")
        config = CONFIG + "expect.hollow = []"
        project.commit({"test_it.py": tests.replace("ROWS", rows), "sealrun.toml": config})
        shards = [project.sealrun("verify", "--shard", f"{n}/2").exits(0).out for n in (1, 2)]
        assert len(project.sealrun("merge", *shards).exits(status).record["hollow"]) == status // 3


def test_a_test_that_could_not_be_watched_is_not_taken_for_sound(world):
    tests = textwrap.dedent("""
        import functools, os
        def forked(test):
            @functools.wraps(test)
            def wrapper():
                os.wait() if os.fork() else os._exit(0)
            return wrapper
        @forked
        def test_it():
            assert os.getpid()
    """)
    project_with(world, tests).sealrun("audit").exits(3, "capture-disturbed")


@pytest.mark.parametrize("verb", [["audit"], ["bisect", "a"], ["prove", "--auto"], ["verify"]])
def test_another_runner_is_not_supported(world, verb):
    report = "<testsuite><testcase name='a'/></testsuite>"
    config = 'command = ["cp", "saved.xml", "out.xml"]\njunit = "out.xml"\nexpect.hollow = []'
    project = world.project({"saved.xml": report, "sealrun.toml": config})
    result = project.sealrun(*verb).exits(3 if verb == ["verify"] else 2, "unsupported")
    assert "not supported" in result.stderr


def test_a_secret_is_hidden_in_an_assertion_that_did_not_run(world):
    tests = HONEST + "    for row in calc.rows():\n        assert row == 'hunter2hunter2'\n"
    project = project_with(world, tests, 'env.secrets = ["KEY"]')
    result = project.sealrun("audit", env={"KEY": "hunter2hunter2"}).exits(0)
    assert [finding["kind"] for finding in result.record["hollow"]] == ["assertion-not-run"]
    assert "hunter2" not in (result.out / "record.json").read_text()


def test_the_page_shows_a_finding_in_its_source_and_hides_a_secret(world):
    tests = HOLLOW.replace("assert row", "assert row == '<b>hunter2hunter2'")
    project = project_with(world, tests, 'env.secrets = ["KEY"]')
    result = project.sealrun("audit", env={"KEY": "hunter2hunter2"}).exits(3)
    project.sealrun("show", result.out, "--html", page := world.folder / "page.html").exits(0)
    html = page.read_text()
    assert '<span class="marked"><small>4</small>        assert row == \'&lt;b&gt;' in html
    assert "<code>sealrun pin --hollow</code>" in html and "hunter2" not in html
