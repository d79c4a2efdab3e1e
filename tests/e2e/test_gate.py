"""`sealrun gate`."""

import hosts
import records
from harness import Project, suite


def test_it_passes_for_this_commit_in_any_clone(world):
    project = world.project(suite("pass"))
    project.sealrun("gate").exits(3)
    result = project.sealrun("verify").is_complete()
    for _ in range(6):
        project.shell("true").exits(0)
    project.sealrun("gate", "--profile", "cpu", "--max-age", "1h").exits(0)
    world.sh("git clone --quiet project clone")
    clone = Project(world, world.folder / "clone")
    clone.sealrun("gate").exits(3)
    clone.sealrun("evidence", "pack", result.out, "all/a.tar").exits(0)
    clone.sealrun("gate", "all").exits(0)
    clone.write({"test_it.py": ""})
    assert "not as the commit has it" in clone.sealrun("gate", "all").exits(3).stderr
    assert "it is of commit" in clone.commit().sealrun("gate", "all").exits(3).stderr


def test_no_flag_may_depart_from_the_profile(world):
    project = world.project(suite("pass", "pass", config='timeout = "1m"'))
    for flags, words in [
        (["--", "python", "-m", "pytest", "-k", "0"], "another command"),
        (["--env", "A=1"], "--env A"),
        (["--isolation", "guarded"], "--isolation guarded"),
        (["--timeout", "2m"], "--timeout 2m"),
        (["--profile", "stub-gpu"], "of profile stub-gpu"),
    ]:
        out = project.sealrun("verify", *flags).is_complete().out
        assert words in project.sealrun("gate", out).exits(3).stderr
    assert "real GPU" in project.sealrun("gate", "--profile", "gpu", out).exits(3).stderr
    assert "made by `run`" in project.sealrun("gate", project.sealrun("run").out).exits(3).stderr
    stricter = ["--isolation", "full", "--timeout", "50s", "--", "python", "-m", "pytest"]
    project.sealrun("gate", out, project.sealrun("verify", *stricter).out).exits(0)


def test_the_record_itself_is_held_to_the_profile(world):
    project = world.project(suite("pass"))
    out = project.sealrun("verify").is_complete().out
    for changes, words in [
        ({"started": "2020-01-01T00:00:00Z"}, "over 30days ago"),
        ({"started": "2999-01-01T00:00:00Z"}, "a clock is wrong"),
        ({"terms.digest": "0"}, "resolved otherwise"),
        ({"terms.project": "other"}, "project in other"),
        ({"isolation.level": "guarded"}, "isolation was less"),
        ({"complete": False}, "not complete"),
    ]:
        folder = records.rewritten(world, out, changes)
        assert words in project.sealrun("gate", "--max-age", "30d", folder).exits(3).stderr


def test_a_stub_under_the_name_of_a_real_gpu_does_not_pass(world):
    project = world.project(suite("pass"))
    out = project.sealrun("verify", "--profile", "stub-gpu").is_complete().out
    project.sealrun("gate", "--profile", "stub-gpu", out).exits(0)
    renamed = records.rewritten(world, out, {"profile": "gpu"})
    assert "real GPU" in project.sealrun("gate", "--profile", "gpu", renamed).exits(3).stderr


def test_a_profile_may_allow_weak_isolation_itself(world):
    project = world.project(suite("pass", config='isolation = "guarded"'))
    hosts.deny(world, "unshare")
    project.sealrun("gate", project.sealrun("verify").is_complete().out).exits(0)


def test_options_after_the_dashes_are_added_to_the_command_and_make_it_another(world):
    project = world.project(suite("pass", "pass") | {"sub/file": ""})
    result = project.sealrun("verify", "--", "-k", "test_1", cwd="sub").is_complete()
    assert result.record["command"] == ["python", "-m", "pytest", "-k", "test_1"]
    assert list(result.outcomes) == ["test_it.py::test_1"]
    assert "another command" in project.sealrun("gate", result.out).exits(3).stderr
    project.commit({"sealrun.toml": ""})
    assert "there is none" in project.sealrun("run", "--", "-k", "test_1").exits(2).stderr
