"""Signs of failure that the runner gives, and that its exit status or a script may lose."""

import json

import pytest
from harness import PASSING, suite

FLOOR = "def pytest_sessionfinish(session): session.exitstatus = 1"
THREAD = """
    import threading
    def test_it():
        thread = threading.Thread(target=lambda: {}["lost"])
        thread.start()
        thread.join()
"""
UNHEEDED = {
    "test_returns.py": "def test_it(): return 1 + 1 == 3",
    "test_thread.py": THREAD,
    "test_init.py": "class TestIt:\n def __init__(self): pass\n def test_it(self): assert 0",
    "test_twice.py": "def test_it(): assert 0\ndef test_it(): pass",
}
CURED = {
    "test_returns.py": "def test_it(): assert 1 + 1 == 2",
    "test_init.py": "class TestIt:\n def test_it(self): pass",
    "test_twice.py": "def test_it(): pass\ndef test_other(): pass",
    "client.py": "class TestClient:\n def __init__(self, app): pass",
    "test_client.py": "from client import TestClient\ndef test_it(): return True",
}
NAMED = [
    ["test_returns.py::test_it"],
    ["test_thread.py::test_it"],
    ["test_init.py::TestIt"],
    ["test_twice.py::test_it"],
]
CODES = ["tests-failed", "tests-failed", "test-set", "test-set"]


def script(project, text, *flags, verb="verify"):
    return project.sealrun(verb, *flags, "--", "sh", "-c", text)


def named(result):
    return [problem["tests"] for problem in result.record["problems"]]


def test_a_suite_that_is_strict_under_ci_is_strict_in_the_sandbox(world):
    project = world.project(suite("assert 'CI' not in os.environ"))
    project.sealrun("verify").is_complete()
    result = project.sealrun("verify", env={"CI": "true"}).exits(1, "tests-failed")
    assert result.record["environment"]["variables"]["CI"] == "true"


def test_a_status_that_a_script_loses_still_fails_the_run(world):
    project = world.project(PASSING | {"conftest.py": FLOOR})
    result = script(project, "pytest | cat").exits(1, "tests-failed")
    assert result.messages == ["pytest exited with status 1, and the command with 0"]
    script(project, "pytest | cat", verb="run").exits(0)
    assert "it failed" in project.sealrun("pin").exits(3).stderr
    project.commit({"conftest.py": ""})
    script(project, "pytest | cat; pytest -k none || test $? = 5").is_complete()


def test_a_pytest_that_fails_before_its_session_is_not_lost_among_others(world):
    project = world.project(PASSING | {"more/conftest.py": "import missing"})
    result = script(project, "pytest more; pytest test_ok.py").exits(3, "no-report")
    assert result.messages == ["pytest did not get as far as its session"]
    project.commit({"more/conftest.py": ""})
    script(project, "pytest more; pytest test_ok.py").is_complete()


@pytest.mark.parametrize("flags", [["-W", "ignore"], ["-n", "2"]], ids=["ignored", "xdist"])
def test_what_pytest_only_warns_of_is_a_problem_until_it_is_mended(world, flags):
    project = world.project(UNHEEDED)
    result = project.verify(pytest=flags).exits(1, *CODES)
    assert named(result) == NAMED
    assert set(result.outcomes.values()) == {"passed"} and len(result.run["warnings"]) == 4
    assert "test_thread.py::test_it (KeyError: 'lost')" in result.stderr
    assert "test_twice.py::test_it (line 2 hides the definition on line 1)" in result.stderr
    project.commit(CURED | {"sealrun.toml": 'expect.thread_failures = ["test_thread.py::*"]'})
    project.verify(pytest=flags).is_complete()


def test_shards_keep_their_warnings_when_they_are_merged(world):
    project = world.project(UNHEEDED | {"sealrun.toml": 'expect.thread_failures = ["*returns*"]'})
    shards = [project.verify("--shard", f"{index}/2").out for index in (1, 2)]
    assert named(project.sealrun("merge", *shards).exits(3, *CODES, "shard"))[:4] == NAMED


def test_a_secret_in_a_threads_failure_stays_out_of_the_record(world):
    test = THREAD.replace('"lost"', "__import__('os').environ['KEY']")
    project = world.project({"test_it.py": test, "sealrun.toml": 'env.secrets = ["KEY"]'})
    result = project.verify(env={"KEY": "hunter2hunter2"}).exits(1, "tests-failed")
    assert "KeyError" in result.run["warnings"][0]["message"]
    assert "hunter2" not in json.dumps(result.record)


def test_a_file_that_cannot_be_examined_is_not_taken_to_be_whole(world):
    spoil = "open(__file__, 'a').write('(')\n"
    project = world.project({"test_it.py": spoil + UNHEEDED["test_twice.py"]})
    assert "test_it.py" in project.verify().exits(3, "collection-error").messages[0]
    project.commit({"test_it.py": spoil + CURED["test_twice.py"]}).verify().is_complete()


def test_a_session_that_is_gone_is_missed_by_the_list_and_by_the_base(world):
    files = {"sealrun.toml": 'command = ["sh", "all.sh"]', "all.sh": "pytest; python -m pytest"}
    project = world.project(PASSING | files)
    project.sealrun("run").exits(0)
    project.sealrun("pin").exits(0)
    pinned = project / "expected-tests.cpu.txt"
    assert pinned.read_text().splitlines()[::2] == [
        "# sealrun test list, format 2",
        "2x test_ok.py::test_ok",
    ]
    project.commit().sealrun("verify").is_complete()
    project.commit({"all.sh": "pytest; ! command -v python0 || python0 -m pytest"})
    assert "in 1 of 2" in project.sealrun("verify").exits(3, "test-set").messages[0]
    assert "now runs in 1 of its 2 sessions" in project.sealrun("pin").exits(0).stderr
    assert pinned.read_text().startswith("# sealrun test list, format 1\n")
    result = project.commit().sealrun("verify", "--base", "HEAD~2").exits(3, "weakened")
    (finding,) = result.record["weakened"]
    assert "had to run in 2 sessions, and now in 1" in finding["message"]


def test_sessions_are_counted_across_shards_and_a_part_of_them_is_not_pinned(world):
    listed = "# sealrun test list, format 2\n2x test_it.py::test_0\n2x test_it.py::test_1\n"
    project = world.project(
        suite("pass", "pass", config='expect.tests = "list"') | {"list": listed}
    )

    def merged(text):
        shards = [script(project, text, "--shard", f"{index}/2").exits(0).out for index in (1, 2)]
        return project.sealrun("merge", *shards)

    merged("pytest; pytest").is_complete()
    merged("pytest").exits(3, "test-set")
    script(project, "pytest", verb="run").exits(0)
    assert "lacks 2 of the 2 tests" in project.sealrun("pin").exits(3).stderr


def test_a_methods_lines_do_not_raise_the_coverage(world):
    report = """<coverage lines-valid="2"><class filename="a.js">
        <methods><method name="f"><lines><line number="1" hits="1"/></lines></method></methods>
        <lines><line number="2" hits="1"/><line number="3" hits="{}"/></lines></class></coverage>"""
    config = 'expect.coverage = { file = "cov", min = 60 }'
    project = world.project(suite("pass", config=config) | {n: report.format(n) for n in "01"})
    assert "(1 of 2 lines)" in script(project, "pytest; cp 0 cov").exits(3, "coverage").stderr
    script(project, "pytest; cp 1 cov").is_complete()


def test_init_asks_nodes_own_runner_for_a_report(world):
    project = world.project({"package.json": '{"scripts": {"test": "node --test"}}'})
    project.sealrun("init").exits(0)
    written = (project / "sealrun.toml").read_text()
    assert '"--test-reporter=junit", "--test-reporter-destination=junit.xml"]' in written
    assert 'junit = "junit.xml"' in written
