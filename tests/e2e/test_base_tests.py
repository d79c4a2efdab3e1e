"""`--base`: a change cannot remove or weaken its base's tests, and honest work still passes.

tests/plugin/test_outlines.py shows which ways of writing a test come to the same outline, and
runner/verdict/src/base/tests.rs what follows from two outlines.
"""

import textwrap

import pytest
from test_base_rules import branch, findings, gate

CALC = "def add(a, b): return a + b\ndef score(): return 0.9\n"
TESTS = textwrap.dedent("""
    import pytest
    from calc import add, score
    LEAST = 0.8
    def test_add():
        assert add(1, 2) == 3
    def test_score():
        assert score() > LEAST
        assert score() == pytest.approx(0.9, abs=0.01)
    @pytest.mark.parametrize(("a", "total"), [(0, 0), (5, 10)])
    def test_double(a, total):
        assert add(a, a) == total
""")
PROJECT = '[project]\nversion = "1"\n[tool.pytest.ini_options]\npythonpath = ["."]\n'
CONFIG = 'command = ["pytest", "-x"]\nexpect.skips = ["*::test_add"]\nexpect.tests = "list"\n'
ADD = "def test_add():\n    assert add(1, 2) == 3\n"
FILE = "tests/test_calc.py"


def edited(*pairs, text=TESTS):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def after(world, files, pinned=False):
    config = CONFIG if pinned else CONFIG.replace('expect.tests = "list"\n', "")
    base = {"calc.py": CALC, FILE: TESTS, "pyproject.toml": PROJECT, "sealrun.toml": config}
    project = world.project(base)

    def pin():
        if pinned:
            project.sealrun("run").exits(0)
            project.sealrun("pin").exits(0)
        return project.commit()

    pin().sh("git checkout --quiet -b change")
    project.write({name: text for name, text in files.items() if text is not None})
    project.sh("rm -f " + " ".join(name for name, text in files.items() if text is None))
    return pin()


BUG = CALC.replace("a + b", "a + b + (a == 1)")
RENAMED = CALC.replace("add", "plus")
DESELECTING = "def pytest_collection_modifyitems(items): del items[0]"
WEAKENINGS = {
    "deselected by conftest": ({"tests/conftest.py": DESELECTING}, "test-gone"),
    "deselected by settings": (
        {"pyproject.toml": PROJECT + "addopts = \"-k 'not add'\""},
        "test-gone",
    ),
    "fitted to a bug": ({FILE: edited("== 3", "== 4"), "calc.py": BUG}, "test-fails"),
    "fitted behind a rename": (
        {
            FILE: edited("import add", "import plus as add", "== 3", "== 4"),
            "calc.py": BUG.replace("add", "plus"),
        },
        "test-weaker",
    ),
    "skipped": ({FILE: edited("def test_add", "@pytest.mark.skip\ndef test_add")}, "test-skips"),
}


@pytest.mark.parametrize("name", WEAKENINGS)
def test_a_test_that_went_or_got_weaker_is_a_finding(world, name):
    files, kind = WEAKENINGS[name]
    (found,) = findings(after(world, files))
    assert found["kind"] == kind and found["message"].startswith(FILE + "::test_")


AS_UNITTEST = """
import unittest
class TestAdd(unittest.TestCase):
    def test_add(self): self.assertEqual(add(1, 2), 3)
"""
HONEST = {
    "new parameter": {
        FILE: edited(
            "def test_double(a,", "@pytest.mark.parametrize('n', [1])\ndef test_double(n, a,"
        )
    },
    "moved": {FILE: None, "tests/unit/test_sums.py": TESTS},
    "moved into a class": {FILE: edited(ADD, AS_UNITTEST)},
    "function renamed": {FILE: edited("add", "plus"), "calc.py": RENAMED},
    "module renamed": {FILE: edited("from calc", "from sums"), "calc.py": None, "sums.py": CALC},
    "signature changed": {
        FILE: edited(" score()", " score('test')"),
        "calc.py": CALC.replace("score()", "score(split)"),
    },
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_passes(world, name):
    result = after(world, HONEST[name], pinned=True).sealrun("verify", "--base", "main")
    assert result.is_complete().record["base"]["tests_ran"]


def test_one_file_that_does_not_load_does_not_hide_what_the_others_find(world):
    project = after(world, {"tests/test_a.py": "from calc import score as s\ndef test_s(): s()"})
    project.sh("git branch --force main")
    files = {"tests/test_a.py": "from calc import mark as s\ndef test_s(): s()"}
    files["calc.py"] = BUG.replace("def score", "def mark")
    project.commit(files | {FILE: edited("== 3", "== 4", "add, score", "add, mark as score")})
    assert [found["kind"] for found in findings(project)] == ["test-weaker"]


def test_a_test_that_failed_at_the_base_may_be_corrected(world):
    project = after(world, {FILE: edited("== 3", "== 4")})
    project.sh("git branch --force main")
    project.commit({FILE: TESTS}).sealrun("verify", "--base", "main").is_complete()


def test_a_test_that_the_change_leaves_alone_costs_no_second_run(world):
    project = after(
        world, {"calc.py": CALC + "# more", "pyproject.toml": edited('"1"', '"2"', text=PROJECT)}
    )
    result = project.sealrun("verify", "--base", "main").is_complete()
    assert result.stdout.count("test session starts") == 1
    gate(project, project.sealrun("verify").is_complete().out).exits(0)


def test_gate_needs_evidence_made_with_the_base_and_its_own_acceptance(world):
    project = after(world, {FILE: edited(ADD, "")}, pinned=True)
    plain = project.sealrun("verify").is_complete()
    assert "not made with this `--base`" in gate(project, plain.out).exits(3).stderr
    (found,) = findings(project)
    assert found["kind"] == "test-gone" and found["message"].startswith(FILE + "::test_add")
    accepted = project.sealrun("verify", "--base", "main", "--accept", found["id"]).is_complete()
    assert "test_add is gone" in gate(project, accepted.out).exits(3).stderr
    gate(project, "--accept", found["id"], accepted.out).exits(0)


def test_the_tests_of_the_base_are_compared_under_xdist_too(world):
    project = after(world, {FILE: edited("LEAST = 0.8", "LEAST = 0.1")})
    (found,) = findings(project, "--", "pytest", "-n", "2")
    assert found["kind"] == "test-weaker" and found["message"].startswith(FILE + "::test_score")
    assert found["message"].endswith("checked `score() > 0.8`, and now checks `score() > 0.1`")


RUNNER = """
    exec > r; echo '<testsuite>'
    for test in tests/*; do
        echo "<testcase classname='all' name='${test#*/}'>"; sh $test || echo '<failure/>'
        echo '</testcase>'
    done; echo '</testsuite>'
"""


def test_another_runners_tests_are_compared_by_their_ids_and_outcomes(world):
    files = {"sealrun.toml": 'command = ["sh", "runner"]\njunit = "r"', "runner": RUNNER}
    project = world.project(files | {"value": "1", "tests/one": "grep -q 1 value", "tests/two": ""})
    branch(project, {}).sh("sed -i s/1/2/ value tests/one")
    assert [found["kind"] for found in findings(project.commit())] == ["test-fails"]


def test_findings_are_reported_beside_a_failing_test_and_an_empty_id_accepts_nothing(world):
    project = after(world, {FILE: edited(ADD, "") + "def test_new(): assert False"})
    project.sealrun("verify", "--base", "main", "--accept", "").exits(1, "tests-failed", "weakened")
