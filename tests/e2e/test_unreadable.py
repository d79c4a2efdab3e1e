"""What an ordinary user cannot read is not taken to be absent."""

import pytest
from harness import PASSING
from models import with_model

# Root itself can read everything, so these run only as the ordinary user.
pytestmark = pytest.mark.needs_root("user")

DENIED = "Permission denied"


def test_unreadable_rules_stop_each_command_that_needs_them(world):
    project = with_model(world)
    project.commit({"sealrun.toml": 'expect.tests = "lists/a"', "lists/a": "test_ok.py::test_ok"})
    for name, mode, command in [
        ("golden", 0o444, ["golden", "status"]),
        ("golden", 0o444, ["golden", "gc"]),
        ("lists", 0o444, ["verify", "--", "true"]),
        ("sealrun.toml", 0o200, ["verify", "--", "true"]),
    ]:
        before = (project / name).stat().st_mode
        (project / name).chmod(mode)
        result = project.sealrun(*command)
        assert result.status > 1 and DENIED in result.stderr, (name, result.stderr)
        (project / name).chmod(before)
    project.sealrun("golden", "status").exits(0)


def test_gc_removes_nothing_while_an_artifacts_versions_cannot_be_reached(world):
    project = with_model(world)
    disk = world.mkdir(world.folder / "disk")
    world.sh(f"mv {world.state}/store/versions/model disk; rm project/golden/model.json")
    world.link(world.state / "store/versions/model", disk / "model")
    disk.chmod(0)
    assert DENIED in project.sealrun("golden", "gc", "--older-than", "0s").stderr
    disk.chmod(0o755)
    project.sealrun("golden", "gc", "--older-than", "0s").exits(0)
    assert len(list(world.state.glob("store/objects/*/*"))) == 2


def test_a_run_whose_files_cannot_be_listed_is_not_pruned(world):
    project = world.project({})
    project.shell("echo trained > model.bin").exits(0)
    (outputs,) = world.state.glob("runs/*/*/outputs")
    outputs.chmod(0o300)
    for number in range(5):
        project.shell(f"echo {number} > other").exits(0)
    assert outputs.exists() and DENIED in project.sealrun("take", "--list").stderr
    outputs.chmod(0o700)
    project.sealrun("take", "model.bin").exits(0)
    assert (project / "model.bin").read_text() == "trained\n"


def test_the_sweep_leaves_held_files_that_it_cannot_list(world):
    gone, other = world.project({}, name="gone"), world.project({})
    gone.shell("echo trained > model.bin").exits(0)
    (outputs,) = world.state.glob("runs/*/*/outputs")
    run, held = outputs.parent, outputs.parents[1] / "held"
    # This is what pruning leaves of a run.
    world.sh(f"mkdir {held}; mv {outputs}/1 {held}/{run.name}.1; chmod 300 {held}")
    world.sh(f"rm -rf {run} {gone.root} {world.state}/runs/swept")
    other.shell("true").exits(0)
    held.chmod(0o700)
    assert [file.read_text() for file in held.rglob("model.bin")] == ["trained\n"]


def test_one_unreadable_report_among_several_leaves_a_run_incomplete(world):
    report = '<testsuite><testcase name="{}"/></testsuite>'
    files = {"a": report.format("a"), "b": report.format("b"), "sealrun.toml": 'junit = "r"'}
    project = world.project(files)

    def verify(last):
        script = f"mkdir -p r/more; cp a r/a.xml; cp b r/more/b.xml; {last}"
        return project.sealrun("verify", "--", "sh", "-ec", script)

    for lock in ["chmod 0 r/more/b.xml", "chmod 0 r/more", "chmod 444 r/more"]:
        assert "cannot read r/more" in verify(lock).exits(3, "no-report").stderr
    assert len(verify("touch r/log; chmod 0 r/log").is_complete().outcomes) == 2


def test_a_page_does_not_replace_a_file_that_cannot_be_read(world):
    project = world.project({})
    project.shell("true").exits(0)
    notes = world.write(world.folder / "notes", "mine", 0o200)
    assert DENIED in project.sealrun("show", "--html", notes).stderr
    notes.chmod(0o600)
    assert notes.read_text() == "mine"


def test_an_unreadable_start_up_file_is_not_the_installers(world):
    project = world.project(PASSING | {".gitignore": ".venv"})
    world.write(world.venv(project / ".venv") / "_virtualenv.pth", "import other", 0)
    project.verify().is_refused("stray-startup-code")


def test_attributes_that_a_clone_lacks_excuse_no_other_line_ending(world):
    project = world.project({".gitattributes": "data -text\n", "data": "a\n"})
    blob = project.sh("git rev-parse HEAD:.gitattributes").strip()
    project.sh(f"git config core.autocrlf true; rm -f .git/objects/{blob[:2]}/{blob[2:]}")
    project.write({"data": b"a\r\n"}).sealrun("verify", "--", "true").is_refused("dirty")
