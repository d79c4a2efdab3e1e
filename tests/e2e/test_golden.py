"""Golden artifacts."""

import json
import os
import shutil

import pytest
from harness import PASSING, Project, snapshot, workspaces
from models import IGNORE, MODEL, add, contents, doing, stored, with_model


@pytest.fixture
def project(world):
    return with_model(world)


@workspaces
@pytest.mark.parametrize(
    ("body", "paths"),
    [
        ("shutil.rmtree('model')", ["model/sub/vocab.txt", "model/weights.bin"]),
        ("open('model/weights.bin', 'w').write('TRAINED')", ["model/weights.bin"]),
        ("open('model/extra', 'w')", ["model/extra"]),
    ],
)
def test_damage_is_reported_and_never_reaches_the_host(project, workspace, body, paths):
    before = snapshot(doing(project, body) / "model")
    result = project.verify("--workspace", workspace).exits(3, "golden-damaged")
    assert result.problem("golden-damaged")["paths"] == paths
    assert all(path in result.stderr for path in paths)
    project.sealrun("run", "--", "pytest").exits(0, "golden-damaged")
    assert snapshot(project / "model") == before


def test_reading_and_mutable_files_are_no_damage(project):
    project.write({"model/cache/stale": "from a bare run"})
    body = "assert open('model/weights.bin', 'r+').read() == 'trained'; os.mkdir('model/cache')"
    doing(project, f"{body}; open('model/cache/new', 'w')").verify().is_complete()
    project.sealrun("golden", "status").exits(0)


def test_an_artifact_that_differs_is_refused_by_verify_and_noted_by_run(project):
    stamp = (project / "model/weights.bin").stat().st_mtime_ns
    project.write({"model/weights.bin": "TRAINED"})
    os.utime(project / "model/weights.bin", ns=(stamp, stamp))
    result = project.verify().is_refused("golden-mismatch")
    assert result.problem("golden-mismatch")["paths"] == ["model/weights.bin"]
    assert "differs from its manifest" in project.shell("true").exits(0).stderr
    assert "modified model/weights.bin" in project.sealrun("golden", "status").exits(3).stdout


def test_restore_brings_back_modes_mtimes_links_and_empty_folders(world):
    project = world.project(IGNORE).write(MODEL)
    project.sh("cd model; mkdir empty; ln -s sub/vocab.txt l; chmod 750 weights.bin; chmod 555 sub")
    before = snapshot(add(project) / "model")
    project.sh("chmod u+w model/sub; git clean -qxfd")
    assert "missing" in project.sealrun("golden", "status").exits(3).stdout
    project.sealrun("golden", "restore").exits(0)
    assert snapshot(project / "model") == before
    assert (project / "model/weights.bin").stat().st_nlink == 1
    assert "model: ok" in project.sealrun("golden", "status").exits(0).stdout


def test_restore_first_saves_what_it_overwrites(project):
    retrained = {"model/weights.bin": "better", "model/sub": "a file", "model/notes": "mine"}
    project.sh("rm -r model/sub")
    project.write(retrained).write({"model/cache/keep": "cache"})
    project.sealrun("golden", "restore", "model").exits(0)
    assert contents(project / "model") == MODEL | {"model/cache/keep": "cache"}
    log = project.sealrun("golden", "log").exits(0).stdout
    version = next(line.split()[0] for line in log.splitlines() if "rescued" in line)
    project.sealrun("golden", "restore", "model", "--version", version).exits(0)
    assert contents(project / "model") == retrained | {"model/cache/keep": "cache"}


def test_a_corrupt_object_is_reported_never_restored_and_mended_by_add(world, project):
    stored(world, "trained").chmod(0o644)
    stored(world, "trained").write_text("garbage")
    assert "corrupt" in project.sealrun("golden", "status").exits(3).stdout
    project.write({"model/weights.bin": "edited", "model/sub/vocab.txt": "edited"})
    before = snapshot(project / "model")
    assert "weights.bin" in project.sealrun("golden", "restore").exits(3).stderr
    assert snapshot(project / "model") == before
    add(project.write(MODEL))
    assert stored(world, "trained").read_text() == "trained"


def test_adding_again_changes_nothing_and_a_second_clone_shares_the_store(world, project):
    project.sealrun("golden", "add", "./model/").exits(0)
    assert project.sh("git status --porcelain") == ""
    world.sh("git clone --quiet project clone")
    clone = Project(world, world.folder / "clone")
    clone.sealrun("golden", "restore").exits(0)
    assert contents(clone / "model") == MODEL
    clone.verify().is_complete()


def test_a_run_saves_an_artifact_that_the_store_lacks(world, project):
    shutil.rmtree(world.state / "store")
    project.verify().is_complete()
    assert stored(world, "trained").read_text() == "trained"


def test_a_single_file_can_be_golden(world):
    project = add(world.project(PASSING | IGNORE).write({"model": "trained"}), "--name", "one")
    result = doing(project, "os.remove('model')").verify().exits(3, "golden-damaged")
    assert result.problem("golden-damaged")["paths"] == ["model"]
    project.write({"model": "broken"}).sealrun("golden", "restore", "one").exits(0)
    assert (project / "model").read_text() == "trained"


@pytest.mark.parametrize("target", ["disk/snapshot", "project/runs/7"])
def test_content_behind_links_is_saved_shown_and_protected(world, target):
    project, real = world.project(PASSING | IGNORE), world.folder / target
    blob = world.write(world.folder / "hub/blobs/1234", "trained")
    world.write(real / "sub/vocab.txt", "words")
    world.link(real / "weights.bin", os.path.relpath(blob, real))
    world.link(project / "model", real)
    doing(add(project), "assert open('model/weights.bin').read() == 'trained'")
    project.verify().is_complete()

    doing(project, "open('model/weights.bin', 'w'); os.remove('model/sub/vocab.txt')")
    result = project.verify().exits(3, "golden-damaged")
    assert result.problem("golden-damaged")["paths"] == sorted(MODEL)
    assert blob.read_text() == "trained" and (real / "sub/vocab.txt").exists()

    shutil.rmtree(world.folder / "hub")
    project.sealrun("golden", "restore").exits(0)
    assert contents(project / "model") == MODEL
    assert (real / "weights.bin").is_symlink()


def test_restore_never_writes_through_a_link(world, project):
    world.write(world.folder / "documents/thesis", "years of work")
    shutil.rmtree(project / "model")
    world.link(project / "model", world.folder / "documents")
    project.sealrun("golden", "restore").exits(0)
    assert contents(project / "model") == MODEL
    assert contents(world.folder / "documents") == {"documents/thesis": "years of work"}


def test_an_emptied_artifact_does_not_replace_its_manifest(project):
    project.sh("rm -r model/*")
    assert "restore" in project.sealrun("golden", "add", "model").exits(3).stderr
    assert project.sh("git status --porcelain") == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nothing"], "does not exist"),
        (["../home"], "not inside"),
        (["."], "work tree"),
        ([".git"], "work tree"),
        (["test_ok.py"], "is committed"),
        (["model/sub"], "overlaps"),
        (["runs", "--name", "../x"], "cannot name"),
        (["runs", "--name", "model"], "the artifact at model"),
        (["runs", "--name", "expected"], "is no manifest"),
        (["runs", "--mutable", "["], "pattern"),
        (["runs"], "leads nowhere"),
    ],
)
def test_add_refuses_what_it_cannot_keep(world, project, arguments, words):
    project.commit({"golden/expected.json": '{"the project": "has its own golden files"}'})
    world.link(project / "runs/latest", "/no/such/disk")
    assert words in project.sealrun("golden", "add", *arguments).exits(2).stderr
    assert project.sh("git status --porcelain") == ""


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"schema": 2, "new": 1}, "upgrade sealrun"),
        ({"path": "../outside"}, "work tree"),
        ({"path": "link/outside"}, "work tree"),
        ({"entries": {".": {"type": "folder"}, "../outside": {"type": "folder"}}}, "not inside"),
        ({"entries": {".": {"type": "file", "size": 1, "sha256": "../x"}}}, "SHA-256"),
        ({"entries": {".": {"type": "symlink", "target": "/etc"}}}, "leads out"),
    ],
)
def test_a_bad_manifest_is_refused(world, project, change, words):
    world.link(project / "link", world.folder)
    manifest = json.loads((project / "golden/model.json").read_text())
    project.commit({"golden/model.json": json.dumps(manifest | change)})
    assert words in project.sealrun("golden", "restore").exits(2).stderr
    project.verify().exits(2)
    assert not (world.folder / "outside").exists()


def test_a_mangled_manifest_is_not_taken_for_some_other_file(project):
    project.commit({"golden/model.json": "{"}).verify().exits(2)


def test_a_newer_store_is_refused(world, project):
    (world.state / "store/store.json").write_text('{"schema": 2}')
    assert "upgrade sealrun" in project.sealrun("golden", "status").exits(2).stderr


def test_an_ignored_manifest_cannot_smuggle_a_file_in(world):
    project = world.project(PASSING).write({".git/info/exclude": "golden\nconftest.py"})
    project.write({"conftest.py": "# cheat"}).sealrun("golden", "add", "conftest.py").exits(0)
    result = project.verify().is_refused("untracked")
    assert result.problem("untracked")["paths"] == ["golden/conftest.py.json"]


def test_take_and_out_leave_an_artifact_alone(project):
    project.shell("echo junk > model/weights.bin").exits(0)
    assert "golden artifact" in project.sealrun("take", "model").exits(3).stderr
    project.shell("true", "--out", "model/evidence").exits(2)
    assert contents(project / "model") == MODEL
