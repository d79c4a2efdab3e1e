"""`--base`: a change cannot silence, remove or weaken its base's tests, and honest work passes.

tests/plugin shows how tests are outlined and screened, and runner/verdict/src/base/tests.rs what
follows from the runs.
"""

import signal
import socket
import textwrap

import hosts
import pytest
from harness import read_until
from test_base_rules import branch, findings, gate

BUS = "def fare(age):\n    return 0 if age < 6 else 3\ndef score():\n    return 0.9\n"
CHILD = "def test_child():\n    assert fare(4) == 0\n"
ADULT = "def test_adult():\n    assert fare(30) == 3\n"
SCORE = "LEAST = 0.8\ndef test_score():\n    assert score() > LEAST\n"
HEAD = "import pytest\nfrom bus import fare, score\n"
TESTS = HEAD + CHILD + ADULT + SCORE
PROJECT = '[project]\nversion = "1"\n[tool.pytest.ini_options]\npythonpath = ["."]\n'
CONFIG = 'command = ["pytest", "-x"]\nexpect.skips = ["*::test_child", "*_never*"]\n'
FILE = "tests/test_bus.py"


def edited(*pairs, text=TESTS):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def after(world, files, base=None):
    usual = {"bus.py": BUS, FILE: TESTS, "pyproject.toml": PROJECT, "sealrun.toml": CONFIG}
    project = world.project(usual | (base or {}))
    project.sh("rm -f " + " ".join(name for name, text in files.items() if text is None))
    return branch(project, {name: text for name, text in files.items() if text is not None})


def verify(project, *flags):
    return project.sealrun("verify", "--base", "main", *flags)


def sessions(result):
    return result.stdout.count("test session starts")


VAGUE = edited("== 3", "is not None")


def test_a_finding_shows_the_mutant_that_now_gets_through_and_is_accepted_after_the_run(world):
    project = after(world, {FILE: VAGUE})
    result = verify(project).exits(3, "weakened")
    (found,) = result.record["weakened"]
    assert (found["kind"], found["tests"]) == ("test-weaker", [FILE + "::test_adult"])
    (mutant,) = found["mutants"]
    assert mutant["location"] == "bus.py:2" and mutant["passes_whole_suite"]
    assert (result.out / mutant["patch"]).read_text() == mutant["diff"]
    assert "- return 0 if age < 6 else 3" in result.stderr
    assert result.record["base"]["mutants"]["by_assertions"] == {}
    project.sh(f"git apply --check {result.out / mutant['patch']}")

    assert found["id"] in gate(project, result.out).exits(3).stderr
    gate(project, "--accept", "0" * 12, result.out).exits(3)
    gate(project, "--accept", found["id"], result.out).exits(0)
    project.sealrun("gate", "--accept", found["id"], result.out).exits(0)
    again = verify(project, "--accept", found["id"]).is_complete()
    assert "compared on mutants before" in again.stderr
    gate(project, again.out).exits(3)


RENAMED = BUS.replace("fare", "price")
UNDER_IF = "    if price(4) == 0:\n        assert price(4) == 0"
DESELECTING = "def pytest_collection_modifyitems(items): del items[0]"
WEAKENINGS = {
    "deselected by conftest": ({"tests/conftest.py": DESELECTING}, "test-gone"),
    "deselected by settings": (
        {"pyproject.toml": PROJECT + "addopts = \"-k 'not adult'\""},
        "test-gone",
    ),
    "broken behind a rename": (
        {
            FILE: edited("fare", "price", "    assert price(4) == 0", UNDER_IF),
            "bus.py": RENAMED.replace("< 6", "< 2"),
        },
        "test-fails",
    ),
    "skipped": (
        {FILE: edited("def test_child", "@pytest.mark.skip\ndef test_child")},
        "test-skips",
    ),
}


@pytest.mark.parametrize("name", WEAKENINGS)
def test_a_test_that_went_or_got_weaker_is_a_finding(world, name):
    files, kind = WEAKENINGS[name]
    (found,) = findings(after(world, files))
    assert found["kind"] == kind and found["message"].startswith(FILE + "::test_")


MERGED = """
@pytest.mark.parametrize(("age", "due"), [(4, 0), (30, 3)])
def test_table(age, due):
    if fare(age) != due:
        raise AssertionError
"""
NEVER = "@pytest.mark.skip\ndef test_never(): pass\n"
HONEST = {
    "merged, rewritten and renamed": {
        FILE: None,
        "tests/unit/test_fares.py": HEAD + MERGED + SCORE + NEVER.replace("never", "never_ever"),
    },
    "function renamed and moved": {
        FILE: HEAD.replace("fare, score", "score\nfrom prices import price")
        + (MERGED.replace("fare", "price") + SCORE + NEVER),
        "bus.py": BUS[BUS.index("def score") :],
        "prices.py": RENAMED[: RENAMED.index("def score")],
    },
    "signature changed": {
        FILE: edited(" score()", " score('test')") + NEVER,
        "bus.py": BUS.replace("score()", "score(split)"),
    },
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_passes(world, name):
    result = verify(after(world, HONEST[name], {FILE: TESTS + NEVER})).is_complete()
    assert result.record["base"]["tests_ran"]


def test_a_test_that_failed_at_the_base_may_be_fixed_and_not_silenced(world):
    broken = {"bus.py": BUS.replace("0 if age < 6 else 3", "3")}
    project = after(world, {FILE: edited("== 0", "== 3")}, broken)
    (found,) = findings(project)
    assert "test_child failed at the base, and was silenced" in found["message"]
    verify(project.commit({"bus.py": BUS, FILE: TESTS})).is_complete()


def test_each_change_of_behaviour_is_one_finding_however_many_tests_show_it(world):
    tests = "".join(f"def test_{age}(): assert fare({age}) == 3\n" for age in range(10, 29))
    tests = HEAD + tests + "def test_score(): assert score() == 0.9\n"
    files = {FILE: edited("== 3", "== 4", "0.9", "0.7", text=tests)}
    files["bus.py"] = edited("else 3", "else 4", "0.9", "0.7", text=BUS)
    found = findings(after(world, files, {FILE: tests}))
    assert [(it["kind"], len(it["tests"])) for it in found] == [
        ("test-fails", 19),
        ("test-fails", 1),
    ]


def test_a_test_that_fails_once_is_repeated_and_one_that_needs_the_others_to_fail_counts(world):
    once = "import os\ndef test_once(request):\n    assert not {}\n"
    # Only the first run of the base's tests is given outlines, and so this fails exactly once.
    first = once.format("'sealrun_outline' in os.sys.modules")
    last = "def test_last(request):\n    assert len(request.session.items) < 3\n"
    result = verify(after(world, {FILE: TESTS}, {FILE: TESTS + first + last})).exits(3, "weakened")
    kinds = {it["tests"][0].partition("::")[2]: it["kind"] for it in result.record["weakened"]}
    assert kinds == {"test_last": "test-fails", "test_once": "test-gone"}
    assert "test_once, failed and then passed again" in result.stderr


def test_a_change_that_leaves_the_tests_alone_or_adds_some_costs_no_second_run(world):
    files = {"bus.py": BUS + "# more", "pyproject.toml": edited('"1"', '"2"', text=PROJECT)}
    project = after(world, files)
    assert sessions(verify(project).is_complete()) == 1
    plain = project.sealrun("verify").is_complete()
    gate(project, plain.out).exits(0)
    more = {
        FILE: "import os\n" + TESTS + MERGED,
        "tests/test_new.py": HEAD + CHILD,
        "tests/a.csv": "",
    }
    result = verify(project.commit(more)).is_complete()
    assert sessions(result) == 1 and result.record["base"]["only_adds_tests"]
    gate(project, result.out).exits(0)
    plain = project.sealrun("verify").is_complete()
    assert "not made with this `--base`" in gate(project, plain.out).exits(3).stderr


@pytest.mark.slow
def test_the_text_decides_where_the_budget_ends_and_gate_wants_the_usual_budget(world):
    project = after(world, {FILE: edited("LEAST = 0.8", "LEAST = 0.1")})
    result = verify(project, "--budget", "1ms").exits(3, "weakened")
    (found,) = result.record["weakened"]
    assert found["message"].endswith("checked `score() > 0.8`, and now checks `score() > 0.1`")
    assert result.record["base"]["mutants"]["by_assertions"] == {FILE + "::test_score": "budget"}
    assert "`--budget` below" in gate(project, "--accept", found["id"], result.out).exits(3).stderr
    (by_mutant,) = findings(project, "--", "pytest", "-n", "2")
    assert by_mutant["id"] == found["id"] and by_mutant["mutants"]


def test_mutants_never_have_the_network_that_the_profile_allows(world):
    with socket.create_server(("127.0.0.1", 0)) as server:
        # The old test checks the fare only where it cannot connect.
        is_online = f"not socket.socket().connect_ex({server.getsockname()})"
        test = f"import socket\ndef test_it():\n    assert {is_online} or fare(30) == 3"
        base = {FILE: HEAD + test, "sealrun.toml": "network = true\n" + CONFIG}
        (found,) = findings(after(world, {FILE: HEAD + test.replace("== 3", "")}, base))
    assert found["mutants"]


def test_an_interruption_among_the_mutants_is_no_verdict(world):
    waits = "def test_waits():\n    assert fare(4) == 0 or signal.pause()\n"
    project = after(world, {FILE: TESTS}, {FILE: "import signal\n" + TESTS + waits})
    process, out = project.start("verify", "--base", "main")
    read_until(process.stderr, b"mutants of the code")
    process.send_signal(signal.SIGINT)
    world.finish(process, out).exits(3, "interrupted")


def test_no_mutant_runs_where_it_could_do_harm(world):
    project = after(world, {FILE: VAGUE})
    hosts.imitate(world, "guarded")
    result = verify(project).is_complete()
    summary = result.record["base"]["mutants"]
    assert (summary["tried"], list(summary["by_assertions"].values())) == (0, ["not-contained"])


def test_an_acceptance_of_tests_that_do_not_run_to_their_end_covers_only_that_change(world):
    project = after(world, {FILE: TESTS}, {FILE: "import os\ndef test_exit(): os._exit(0)"})
    (first,) = findings(project)
    assert "do not run to their end" in first["message"]
    (second,) = findings(project.commit({FILE: VAGUE}), "--accept", first["id"])
    assert not second["accepted"]


RUNNER = textwrap.dedent("""
    exec > r; echo '<testsuite>'
    for test in tests/*; do
        echo "<testcase classname='all' name='${test#*/}'>"; sh $test || echo '<failure/>'
        echo '</testcase>'
    done; echo '</testsuite>'
""")


def test_another_runners_tests_are_compared_by_their_ids_and_outcomes(world):
    files = {"sealrun.toml": 'command = ["sh", "runner"]\njunit = "r"', "runner": RUNNER}
    project = world.project(files | {"value": "1", "tests/one": "grep -q 1 value", "tests/two": ""})
    assert (
        not verify(branch(project, {"tests/three": ""})).is_complete().record["base"]["tests_ran"]
    )
    project.sh("sed -i s/1/2/ value tests/one")
    (found,) = findings(project.commit())
    assert found["kind"] == "test-fails"
    project.sh("sed -i s/2/3/ value tests/one")
    assert findings(project.commit())[0]["id"] != found["id"]


def test_a_finding_beside_a_failing_test_cannot_be_accepted_into_a_pass(world):
    project = after(world, {FILE: edited(ADULT, "") + "def test_new(): assert False"})
    result = verify(project, "--accept", "").exits(1, "tests-failed", "weakened")
    (found,) = result.record["weakened"]
    assert "tests-failed" in gate(project, "--accept", found["id"], result.out).exits(3).stderr
