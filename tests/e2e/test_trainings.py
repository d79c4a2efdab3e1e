"""What a run wrote into an artifact leaves the store only if the user names it, or its age."""

import os
import re
import signal

import pytest
from harness import PASSING, Project, children, read_until, snapshot, workspaces
from models import IGNORE, MODEL, add, contents, doing, stored, versions, with_model
from test_store import build_killer


@pytest.fixture
def project(world):
    return with_model(world)


def golden(project, *arguments, **options):
    return project.sealrun("golden", *arguments, **options)


def train(project, text, *flags):
    return project.shell(f"printf {text} > model/weights.bin", *flags).exits(0).record["id"]


def weights(project):
    return (project / "model/weights.bin").read_text()


def start_training(project, *flags, script="printf half > model/weights.bin"):
    process, out = project.start(
        "run", *flags, "--", "sh", "-c", f"{script}; echo ready; sleep 600"
    )
    read_until(process.stdout, b"ready")
    return process, out


def kill_a_training(project, *flags, **script):
    process, _ = start_training(project, *flags, **script)
    process.kill()
    project.world.finish(process)


def test_a_later_run_and_gc_do_not_cost_a_training_and_promote_asks_which(world, project):
    first = train(project, "better")
    second = project.shell("echo x > model/stray.log").record["id"]
    assert "kept 2 versions that runs left" in golden(project, "gc").exits(0).stderr
    asked = golden(project, "promote", "model").exits(3).stderr
    assert re.search(f"{first}.* modified weights.bin\n.*{second}.* added stray.log\n", asked)
    assert contents(project / "model") == MODEL
    golden(project, "promote", "model", "--run", first).exits(0)
    assert weights(project) == "better"
    # The other run started from the version that has just been replaced.
    golden(project, "promote", "model").exits(0)
    assert contents(project / "model") == MODEL | {"model/weights.bin": "better"}


def test_the_same_training_twice_is_one_candidate(project):
    train(project, "better")
    train(project, "better")
    golden(project, "promote", "model").exits(0)
    assert weights(project) == "better"


def test_an_age_removes_only_what_runs_left_that_long_ago_and_says_what(world, project):
    for text in ["old", "again"]:
        train(project, text)
    world.write(stored(world, "stray"), "stray")
    for file in (world.state / "store").rglob("*"):
        os.utime(file, (1, 1))
    for text in ["again", "new"]:
        train(project, text)
    add(project.write({"model/weights.bin": "added later"}))
    listed = golden(project, "gc", "--older-than", "30d", "--dry-run").exits(0).stdout
    assert listed.count("would remove") == 2 and stored(world, "old").exists()
    assert golden(project, "gc", "--older-than", "30d").exits(0).stdout.count("removed") == 2
    texts = ["trained", "again", "new", "added later", "old", "stray"]
    assert [text for text in texts if stored(world, text).exists()] == texts[:4]


def test_each_run_of_a_series_keeps_its_own_training(world, project):
    result = project.shell("date +%N > model/weights.bin; cat model/weights.bin", "--repeat", "2")
    first, second = result.exits(0).stdout.splitlines(keepends=True)
    golden(project, "gc").exits(0)
    assert f"{result.record['id']}.1:" in golden(project, "promote", "model").exits(3).stderr
    for suffix, text in [(".1", first), ("", second)]:
        golden(project, "promote", "model", "--run", result.record["id"] + suffix).exits(0)
        assert weights(project) == text


@workspaces
@pytest.mark.parametrize("kind", ["folder", "link outside", "link inside"])
def test_a_killed_training_is_saved_before_anything_is_pruned(world, project, workspace, kind):
    place = {"link outside": world.folder / "disk", "link inside": project / "runs"}.get(kind)
    if place:
        project.sh(f"mv model {place}; ln -s {place} model")
    script = "printf half > /tmp/w; touch -d 2001-01-01 /tmp/w; mv /tmp/w model/weights.bin"
    kill_a_training(project, "--workspace", workspace, script=script)
    assert "perhaps unfinished" in project.shell("echo > a").exits(0).stderr
    for _ in range(5):
        project.shell("echo > a").exits(0)
    assert len(list(world.state.glob("runs/*/2*"))) == 5
    assert "perhaps unfinished" in golden(project, "log").stdout
    assert "perhaps unfinished" in golden(project, "promote", "model").exits(0).stderr
    assert contents(project / "model") == MODEL | {"model/weights.bin": "half"}


def test_promote_finds_a_killed_training_with_no_run_in_between(project):
    kill_a_training(project, script="printf half > model/weights.bin; chmod 0 model/weights.bin")
    golden(project, "promote", "model").exits(0)
    assert weights(project) == "half"


def test_a_killed_run_that_trained_nothing_leaves_no_version(project):
    kill_a_training(project, script="echo x > a; mkdir model/cache; echo x > model/cache/a")
    assert "unfinished" not in project.shell("true").exits(0).stderr
    assert list(versions(project).values()) == ["added"]


def test_a_training_outlasts_the_death_of_its_sandbox(world, project):
    process, out = start_training(project)
    (intermediate,) = children(process.pid)
    os.kill(intermediate, signal.SIGKILL)
    world.finish(process, out).exits(125)
    golden(project, "promote", "model").exits(0)
    assert weights(project) == "half"


def test_a_training_that_the_store_refused_is_kept_until_it_is_saved(world, project):
    blocked = world.write(world.state / "store/versions/model/runs", "not a folder")
    result = project.shell("printf better > model/weights.bin").exits(0)
    assert "could not save `model`" in result.problem("collection-error")["message"]
    for _ in range(6):
        assert result.record["id"] in project.shell("echo > a").exits(0).stderr
    blocked.unlink()
    golden(project, "promote", "model").exits(0)
    assert weights(project) == "better"


def test_gc_in_another_project_keeps_objects_whose_version_file_is_gone(world, project):
    project.sh("rm -r model")
    (version,) = world.state.glob("store/versions/model/*.json")
    version.unlink()
    other = world.project({}, "other")
    assert "2 files that no version names" in golden(other, "gc").exits(0).stderr
    golden(project, "restore").exits(0)
    assert contents(project / "model") == MODEL


@pytest.mark.parametrize("named", [False, True])
def test_promoting_again_does_not_undo_a_bare_training(project, named):
    run = train(project, "better")
    golden(project, "promote", "model").exits(0)
    project.commit().write({"model/weights.bin": "best"})
    flags = ["--run", run] if named else []
    assert "golden add model" in golden(project, "promote", "model", *flags).exits(3).stderr
    add(project)
    assert "golden add model" in golden(project, "promote", "model").exits(3).stderr
    assert weights(project) == "best"


def test_a_training_that_is_meant_is_no_damage(project):
    script = "printf better > model/weights.bin"
    result = project.shell(script, "--retrain", "model").exits(0)
    assert result.codes == [] and "sealrun: done: " in result.stderr
    command = re.search("`sealrun (golden promote .*)` adopts", result.stderr)[1]
    project.sealrun(*command.split()).exits(0)
    assert weights(project) == "better"
    assert "nothing new" in project.shell("rm -r model", "--retrain", "model").exits(0).stderr
    assert "no golden artifact `m`" in project.shell(script, "--retrain", "m").exits(2).stderr
    project.sealrun("verify", "--retrain", "model", "--", "true").exits(2)


def test_retraining_one_artifact_does_not_excuse_damage_to_another(project):
    golden(project.write({"runs/w": "other"}), "add", "runs").exits(0)
    result = project.shell("echo a > model/weights.bin; echo a > runs/w", "--retrain", "model")
    assert result.exits(0, "golden-damaged").problem("golden-damaged")["paths"] == ["runs/w"]


def test_a_test_that_rewrites_the_model_is_not_told_to_promote_it(project):
    doing(project, "open('model/weights.bin', 'w').write('junk')")
    said = project.verify().exits(3, "golden-damaged").stderr
    assert "temporary copy" in said and "promote" not in said


@pytest.fixture
def with_readme(world):
    files = PASSING | {".gitignore": IGNORE[".gitignore"].replace("/model", "/model/*.bin")}
    project = world.project(files | {"model/README": "one", "model/config": "small"})
    add(project.write({"model/weights.bin": "trained"}), "--mutable", "README")
    return project.commit({"model/README": "two", "model/config": "big", "model/new/file": "new"})


def test_restore_leaves_the_files_that_git_tracks(with_readme):
    project = with_readme
    project.write({"model/weights.bin": "junk"}).sh("chmod +x model/config; git commit -qam mode")
    golden(project, "restore").exits(0)
    assert weights(project) == "trained" and project.sh("git status --porcelain") == ""
    golden(project, "status").exits(0)
    doing(project, "assert open('model/README').read() == 'two'").verify().is_complete()


def test_promote_changes_a_tracked_file_only_if_the_run_wrote_it(with_readme):
    project = with_readme
    project.shell("printf better > model/weights.bin; printf huge > model/config").exits(0)
    project.commit({"model/new/file": "newer"})
    golden(project, "promote", "model").exits(0)
    assert project.sh("git status --porcelain") == " M golden/model.json\n M model/config\n"


def test_a_moved_clone_keeps_its_runs_and_trainings_and_a_copy_does_not_take_them(world, project):
    project.shell("printf better > model/weights.bin; echo kept > log").exits(0)
    world.sh("cp -a project copy")
    golden(Project(world, world.folder / "copy"), "promote", "model").exits(3)
    world.sh("mv project moved")
    moved = Project(world, world.folder / "moved")
    moved.sealrun("take", "log").exits(0)
    # This is what `mv` does from one file system to another.
    world.sh("cp -a moved again; rm -rf moved")
    again = Project(world, world.folder / "again")
    golden(again, "promote", "model").exits(0)
    assert weights(again) == "better" and (again / "log").read_text() == "kept\n"


@pytest.mark.parametrize("afterwards", [":", "touch out/other"])
@pytest.mark.parametrize("before", [{}, {"out/f": "first"}], ids=["added", "modified"])
def test_take_does_not_replace_a_file_in_a_folder_that_was_swapped_in(world, before, afterwards):
    project = world.project({}).write(before | {"precious/f": "precious"})
    project.shell("mkdir -p out; echo run > out/f").exits(0)
    project.sh(f"rm -rf out; mv precious out; {afterwards}")
    assert "out/f (changed since" in project.sealrun("take", "out").exits(3).stderr
    assert (project / "out/f").read_text() == "precious"


def test_take_replaces_a_file_whose_folder_only_gained_another(world):
    project = world.project({}).write({"out/f": "first"})
    project.shell("echo run > out/f").exits(0)
    project.write({"out/other": ""}).sealrun("take", "out").exits(0)
    assert (project / "out/f").read_text() == "run\n"


def test_take_copies_a_file_that_nobody_may_read(world):
    project = world.project({})
    project.shell("for name in a b c; do echo $name > $name; done; chmod 0 b").exits(0)
    project.sealrun("take", ".").exits(0)
    assert (project / "b").stat().st_mode & 0o777 == 0
    assert project.sh("chmod 644 b; cat a b c") == "a\nb\nc\n"


@pytest.mark.parametrize(
    "command", ["take log", "golden add model", "golden export model.tar", "golden restore"]
)
def test_the_next_command_clears_what_a_killed_one_left(world, project, command):
    killer = build_killer(world)
    project.shell("echo x > log").exits(0)
    project.write({"model/weights.bin": "by hand", ".sealrun-notes": "the user's own"})
    littered = 0
    for step in range(1, 200):
        result = project.sealrun(*command.split(), env={"LD_PRELOAD": killer, "DIE_AT": step})
        if result.status != -9:
            break
        littered += len(list(project.root.rglob(".sealrun-*"))) > 1
        project.sealrun("show").exits(0)
        assert list(project.root.rglob(".sealrun-*")) == [project / ".sealrun-notes"]
        project.sh("rm -f log model.tar; git checkout -q golden; printf 'by hand' > model/w*")
    assert littered


FILL = "head -c 30M /dev/zero > /tmp/big"


def on_a_small_disk(world, script):
    """Runs a script, in which `sealrun` has its state on a disk of 20 MB."""
    disk = world.mkdir(world.folder / "disk")
    world.env |= {"SEALRUN_STORE": str(world.state / "store"), "SEALRUN_HOME": str(disk)}
    world.with_own_mounts(f"mount -t tmpfs -o size=20m it {disk}; PATH=${{1%/*}}:$PATH; {script}")
    return disk


def test_a_suite_that_fills_the_disk_has_a_record_and_blocks_no_later_run(world, project):
    script = f"sealrun run -- sh -c '{FILL}' || sealrun show; sealrun run -- true"
    disk = on_a_small_disk(world, script)
    shown = project.sealrun("doctor").exits(0).stdout
    assert f"was full; free some space on the disk at {disk}," in shown


def test_a_killed_run_that_filled_the_disk_blocks_no_later_run(world, project):
    suite = f"printf half > model/weights.bin; {FILL}; echo ready; sleep 600"
    script = f"""
        mkfifo ../pipe; sealrun run -- sh -c '{suite}' > ../pipe &
        read line < ../pipe; kill -9 $!; wait; sealrun run -- true; sealrun golden promote model
    """
    on_a_small_disk(world, script)
    project.sealrun("doctor").exits(0)
    assert weights(project) == "half"


def test_a_full_disk_is_named_and_another_disks_variable_is_not(world, project):
    disk = world.mkdir(world.folder / "usb")
    world.with_own_mounts(f'mount -t tmpfs -o size=4k it {disk}; exec "$@"')
    said = golden(project, "export", disk / "model.tar").exits(125).stderr
    assert said.endswith(f"free some space on the disk at {disk}\n")


@pytest.mark.parametrize("command", ["show", "show --markdown", "golden log", "schema record"])
def test_output_that_cannot_be_written_is_an_error(project, command):
    project.shell("true").exits(0)
    with open("/dev/full", "wb") as full:
        assert "standard output" in project.sealrun(*command.split(), stdout=full).exits(125).stderr


def test_doctor_is_not_ready_with_a_corrupt_only_copy_or_a_missing_shared_folder(world, project):
    project.commit({"sealrun.toml": 'host.share = ["~/data"]'}).sh("rm -r model")
    assert "~/data, in `host.share`" in project.sealrun("doctor").exits(3).stdout
    world.mkdir(world.home / "data")
    project.sealrun("doctor").exits(0)
    stored(world, "trained").unlink()
    world.write(stored(world, "trained"), "TRAINED")
    assert "nor intact in the store" in project.sealrun("doctor").exits(3).stdout


@pytest.mark.parametrize(("depth", "status"), [(62, 0), (63, 3)])
def test_pack_refuses_exactly_what_check_would(world, depth, status):
    project, folder = world.project(PASSING), "$SEALRUN_OUT" + "/d" * depth
    script = f"mkdir -p {folder}; touch {folder}/f; python -m pytest"
    result = project.sealrun("verify", "--", "sh", "-c", script).is_complete()
    before = snapshot(result.out)
    project.sealrun("evidence", "pack", result.out, "../e.tar").exits(status)
    assert (world.folder / "e.tar").exists() == (status == 0) and snapshot(result.out) == before
    if status == 0:
        project.sealrun("evidence", "check", "../e.tar").exits(0)
