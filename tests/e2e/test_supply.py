"""What a run takes from the store, and what it leaves there for `promote`."""

import shutil

import pytest
from harness import PASSING, Project, snapshot, workspaces
from models import IGNORE, MODEL, add, contents, doing, stored, versions, with_model

READS = "assert open('model/weights.bin').read() == 'trained'"


@pytest.fixture
def project(world):
    return with_model(world)


@workspaces
@pytest.mark.parametrize("copy", ["git clone -q . ../other", "git worktree add -q ../other"])
def test_an_artifact_that_the_work_tree_lacks_is_supplied(world, project, workspace, copy):
    doing(project, READS).sh(copy)
    other = Project(world, world.folder / "other")
    result = other.verify("--workspace", workspace).is_complete()
    assert result.record["golden"][0]["supplied"] and result.changes == {}
    stat = "stat -c '%a %Y' model model/*"
    assert other.shell(stat, "--workspace", workspace).exits(0).stdout == project.sh(stat)
    assert not (other / "model").exists()

    result = other.shell("echo x >> model/weights.bin; rm -r model/sub", "--workspace", workspace)
    assert result.exits(0, "golden-damaged").problem("golden-damaged")["paths"] == sorted(MODEL)
    assert stored(world, "trained").read_text() == "trained"


@workspaces
def test_a_supplied_artifact_may_lie_in_an_ignored_folder_or_beside_a_committed_file(
    world, workspace
):
    project = world.project({".gitignore": "/runs\n/model/*\n!.gitkeep", "model/.gitkeep": ""})
    project.write(MODEL | {"runs/best/w": "best", "runs/log": "hidden"})
    project.sealrun("golden", "add", "runs/best").exits(0)
    add(project).sh("rm -r runs/best model/*")
    script = "find model runs -type f"
    result = project.sealrun("verify", "--workspace", workspace, "--", "sh", "-c", script)
    assert sorted(result.stdout.split()) == sorted([*MODEL, "model/.gitkeep", "runs/best/w"])


def test_a_link_to_a_disk_that_is_gone_is_supplied_too(world):
    project = world.project(PASSING | IGNORE)
    world.write(world.folder / "disk/weights.bin", "trained")
    world.link(project / "model", world.folder / "disk")
    doing(add(project), READS)
    shutil.rmtree(world.folder / "disk")
    project.verify().is_complete()


def test_an_emptied_folder_is_a_mismatch_and_is_not_papered_over(project):
    project.sh("rm -r model/*")
    project.verify().is_refused("golden-mismatch")


def test_an_artifact_that_is_nowhere_says_how_to_get_it(world, project):
    shutil.rmtree(world.state / "store")
    shutil.rmtree(project / "model")
    assert "golden import" in project.verify().is_refused("golden-mismatch").stderr
    assert "golden import" in project.shell("true").exits(0).stderr


def test_a_corrupt_object_is_never_supplied(world, project):
    shutil.rmtree(project / "model")
    stored(world, "trained").chmod(0o644)
    stored(world, "trained").write_text("garbage")
    assert "corrupt" in project.verify().is_refused("golden-mismatch").stderr


@workspaces
def test_under_verify_mutable_files_start_as_the_manifest_has_them(project, workspace):
    add(project.write({"model/cache/index": "saved", "model/cache/gone": "saved"}))
    project.write({"model/cache/index": "stale", "model/cache/new": "stale"})
    project.sh("rm model/cache/gone")
    before, script = snapshot(project / "model"), "cd model/cache; grep -r . | sort"
    result = project.sealrun("verify", "--workspace", workspace, "--", "sh", "-c", script)
    assert result.stdout == "gone:saved\nindex:saved\n" and result.changes == {}
    assert project.shell(script).exits(0).stdout == "index:stale\nnew:stale\n"
    assert snapshot(project / "model") == before


def test_bytecode_in_an_artifact_is_neither_saved_nor_shown_by_verify(project):
    add(project.write({"model/__pycache__/code.pyc": "stale"}))
    assert "pycache" not in (project / "golden/model.json").read_text()
    doing(project, "assert not os.path.exists('model/__pycache__')").verify().is_complete()


@workspaces
def test_promote_adopts_a_rewrite_even_after_its_run_is_pruned(project, workspace):
    script = "echo -n older > model/weights.bin"
    first = project.shell(script, "--workspace", workspace).exits(0).record["id"]
    script = "rm -r model/sub; echo -n better > /tmp/w; ln -sf /tmp/w model/weights.bin"
    second = project.shell(script, "--workspace", workspace)
    assert "golden promote model" in second.stderr
    for _ in range(6):
        project.shell("rm -r model").exits(0)
    project.shell(": > model/weights.bin").exits(0)
    assert contents(project / "model") == MODEL

    project.sealrun("golden", "promote", "model", "--run", second.record["id"]).exits(0)
    assert contents(project / "model") == {"model/weights.bin": "better"}
    project.sealrun("golden", "status").exits(0)
    assert project.sh("git status --porcelain") == " M golden/model.json\n"
    assert sorted(versions(project).values()) == ["added", "promoted", "rewritten"]
    project.sealrun("golden", "promote", "model", "--run", first).exits(0)
    assert contents(project / "model") == MODEL | {"model/weights.bin": "older"}


@pytest.mark.parametrize(
    "script",
    [
        "rm -r model",
        "rm -r model/*",
        ": > model/weights.bin",
        ": > model/weights.bin; echo new > model/sub/vocab.txt",
        "rm model/weights.bin",
        "rm -r model/*; mkdir model/cache; echo x > model/cache/x",
    ],
)
def test_a_deleted_or_emptied_artifact_is_never_promoted(project, script):
    run = project.shell(script).exits(0, "golden-damaged").record["id"]
    project.sealrun("golden", "promote", "model").exits(3)
    project.sealrun("golden", "promote", "model", "--run", run).exits(3)
    assert contents(project / "model") == MODEL and project.sh("git status --porcelain") == ""


def test_a_rewrite_is_saved_when_the_run_fails_and_promote_rescues_local_edits(project):
    project.shell("echo -n better > model/weights.bin; exit 9").exits(9)
    project.write({"model/weights.bin": "by hand"})
    assert "status 9" in project.sealrun("golden", "promote", "model").exits(0).stderr
    assert sorted(versions(project).values()) == ["added", "promoted", "rescued"]


def test_promote_does_not_take_another_clones_run_unasked(world, project):
    project.shell("echo -n better > model/weights.bin").exits(0)
    world.sh("git clone --quiet project clone")
    Project(world, world.folder / "clone").sealrun("golden", "promote", "model").exits(3)
