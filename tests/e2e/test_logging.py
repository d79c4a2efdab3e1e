"""`-v` and SEALRUN_LOG."""

from harness import PASSING


def test_one_session_makes_every_attempt_of_a_series(world):
    result = world.project(PASSING).verify("-v", "--repeat", "3").is_complete()
    assert result.stderr.count("the session is prepared") == 1
    assert result.stderr.count("audited the work tree") == result.stderr.count("made the plan") == 1
    assert result.stderr.count("started the sandbox") == len(result.record["runs"]) == 3


def test_the_log_holds_no_value_of_a_variable_and_no_argument(world):
    project = world.project({"sealrun.toml": 'env.pass = ["PLAIN"]\nenv.secrets = ["CODE"]'})
    env = {"PLAIN": "plain-value", "CODE": "hunter2-hunter2", "SEALRUN_LOG": "trace"}
    log = project.sealrun("run", "--", "true", "an-argument", env=env).exits(0).stderr
    assert "reached the verdict" in log
    assert not [text for text in ["plain-value", "hunter2", "an-argument"] if text in log]


def test_a_filter_chooses_the_modules_and_a_useless_one_is_refused(world):
    project = world.project({})
    assert "DEBUG" not in project.shell("true").exits(0).stderr
    log = project.shell("true", env={"SEALRUN_LOG": "sealrun::session::planning=debug"}).stderr
    assert "made the plan" in log and "reached the verdict" not in log
    assert "selects nothing" in project.shell("true", env={"SEALRUN_LOG": "yes"}).exits(2).stderr
