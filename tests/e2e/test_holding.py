"""Every file that `run` wrote stays until it is taken or discarded."""

import hashlib
import json
import os
import re
import shlex
import tarfile

import hosts
import pytest
from harness import DEADLINE, PASSING, REPOSITORY, read_until, wait_for, workspaces
from models import with_model
from test_store import build_killer

IGNORE = {".gitignore": "/ckpt\n/logs\n/model\n__pycache__\n.pytest_cache"}
TRAIN = "mkdir -p ckpt; printf trained > ckpt/w.pt"
YEAR = 365 * 86400


@pytest.fixture
def project(world, workspace):
    world.flags = ["--workspace", workspace]
    return world.project(IGNORE)


def sharing(world, project, config=""):
    scratch = world.mkdir(world.folder / "scratch")
    project.commit({"sealrun.toml": f'host.share = ["{scratch}"]\n{config}'})
    return scratch


def later_runs(project, count=6):
    """Enough of them for the evidence of each earlier run to be pruned."""
    for number in range(count):
        project.shell(f"echo {number} > .coverage").exits(0)


def take(project, *arguments):
    return project.sealrun("take", *arguments).exits(0)


def follow(project, message):
    """Runs the first `take` command that a message gives."""
    return project.sealrun(*shlex.split(re.search("`sealrun (take [^`]*)`", message)[1])).exits(0)


def disk_use(folder):
    files = {
        it.stat().st_ino: it.stat().st_blocks * 512 for it in folder.rglob("*") if it.is_file()
    }
    return sum(files.values())


@workspaces
def test_a_first_training_outlasts_its_run_whatever_its_size(world, project):
    first = project.shell(f"{TRAIN}; truncate -s 11G ckpt/large.pt").exits(0)
    later_runs(project, 8)
    project.sealrun("cache", "clear").exits(0)
    assert not list(world.state.glob(f"runs/*/{first.record['id']}"))
    assert project.held() == ["ckpt/large.pt", "ckpt/w.pt"]
    take(project, "ckpt")
    assert (project / "ckpt/w.pt").read_text() == "trained"
    large = (project / "ckpt/large.pt").stat()
    assert (large.st_size, large.st_blocks) == (11 << 30, 0)
    assert project.held() == [] and not list(world.state.glob("runs/*/held"))


@workspaces
def test_each_version_0_of_a_trainer_that_numbers_its_folders_can_be_taken(project):
    script = "n=0; while [ -e logs/version_$n ]; do n=$((n + 1)); done; mkdir -p logs/version_$n"
    script += "; cd logs/version_$n; echo same > hparams; printf $0 > last.ckpt"
    runs = [
        project.sealrun("run", "--", "sh", "-ec", script, str(n)).record["id"] for n in range(9)
    ]
    assert "8 earlier runs also wrote logs" in take(project, "logs").stderr
    assert (project / "logs/version_0/last.ckpt").read_text() == "8"
    for number, run in enumerate(runs[:-1]):
        project.sh("rm -r logs")
        take(project, "--run", run, "logs")
        assert project.sh("cat logs/version_0/*") == f"same\n{number}"
    assert project.held() == []


@workspaces
@pytest.mark.parametrize("ending", ["exit 0", "exit 1", "killed"])
def test_a_training_in_a_shared_folder_or_the_home_is_taken_to_its_place(world, project, ending):
    scratch = sharing(world, project)
    world.write(scratch / "untouched", "old")
    script = f"mkdir -m 700 {scratch}/job ~/runs; printf a > {scratch}/job/w; printf b > ~/runs/w"
    script += f"; ln -s w ~/runs/last; touch {scratch}/untouched"
    if ending == "killed":
        project.kill_after(script)
    else:
        assert "3 files outside the checkout" in project.shell(f"{script}; {ending}").stderr
    later_runs(project)
    assert not (scratch / "job").exists() and not (world.home / "runs").exists()
    assert project.held() == [f"{world.home}/runs/last", f"{world.home}/runs/w", f"{scratch}/job/w"]
    take(project, scratch, world.home / "runs")
    assert world.sh(f"cat {scratch}/job/w ~/runs/last; stat -c %a {scratch}/job ~/runs") == (
        "ab700\n700\n"
    )
    assert project.held() == []


@hosts.lower_levels
@pytest.mark.parametrize("is_killed", [False, True])
def test_the_home_is_held_at_the_lower_levels_too(world, level, is_killed):
    project = world.project({"sealrun.toml": 'host.share = ["~/data"]'})
    world.write(world.home / "data/set", "rows")
    hosts.imitate(world, level)
    script = "printf a > ~/w; printf b > ~/data/w; printf c > w"
    project.kill_after(script) if is_killed else project.shell(script).exits(0)
    assert project.held() == [f"{world.home}/data/w", f"{world.home}/w", "w"]
    take(project, "--all")
    assert project.sh("cat ~/w ~/data/w w") == "abc"


def test_a_link_into_a_shared_folder_is_taken_by_the_name_that_the_suite_used(world):
    project = world.project(IGNORE)
    scratch = sharing(world, project)
    world.link(project / "ckpt", scratch)
    project.shell("printf a > ckpt/a; printf b > ckpt/b").exits(0)
    take(project, "ckpt/a")
    assert os.listdir(scratch) == ["a"]
    take(project, "ckpt")
    assert project.sh("cat ckpt/*") == "ab" and (project / "ckpt").is_symlink()


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_shared_writes_are_held_where_the_state_cannot_hold_an_overlay(world, size, is_killed):
    project = world.project({})
    scratch = sharing(world, project)
    world.sh(f"truncate -s {'1G' if size == 'large' else 1} scratch/data")
    hosts.state_on_an_overlay(world)
    script = f"cd {scratch}; mkdir job; printf trained > job/new; mv job/new job/w"
    if not is_killed:
        project.shell(script).exits(0)
    else:
        process, _, _ = project.start_and_wait(script)
        # A large folder's writes are in memory, and reach the disk a moment later.
        wait_for(lambda: size == "small" or "job/w\n" in world.sh("find up -name w"), "the copy")
        process.kill()
        process.wait(timeout=DEADLINE)
    assert project.held() == [f"{scratch}/job/w"]
    take(project, scratch)
    assert (scratch / "job/w").read_text() == "trained"


def test_shared_writes_that_the_states_disk_cannot_take_are_rescued_and_fail_the_run(world):
    project = world.project({})
    scratch = sharing(world, project)
    world.sh("truncate -s 1G scratch/data; mkdir disk state")
    layers = "mount -t tmpfs -o size=8m it disk; mkdir disk/low disk/up disk/work"
    options = "lowerdir=disk/low,upperdir=disk/up,workdir=disk/work"
    hosts.keep_mounts(world, f"{layers}; mount -t overlay -o {options} overlay state")
    said = project.shell(f"yes | head -c 20M > {scratch}/w").exits(125).stderr
    folder = re.search(rf"what it wrote in {scratch} is in (\S+)", said)[1]
    world.sh(f"yes | head -c 20M | cmp - {folder}/w; test ! -e {scratch}/w")


def test_a_shared_file_is_held_only_if_the_run_changed_it(world):
    file = world.write(world.folder / "results.db", "old")
    project = world.project({"sealrun.toml": f'host.share = ["{file}"]'})
    project.shell(f"cat {file}").exits(0)
    assert project.held() == []
    for _ in range(2):
        project.shell(f"printf new >> {file}").exits(0)
    assert project.held() == [str(file)] and file.read_text() == "old"
    take(project, file)
    assert file.read_text() == "oldnew" and project.held() == []


def test_take_replaces_outside_the_checkout_only_what_the_run_started_with(world):
    project = world.project({})
    scratch = sharing(world, project)
    for file in [world.home / ".bashrc", scratch / "same", scratch / "edited"]:
        world.write(file, "mine")
    script = f"for it in ~/.bashrc {scratch}/same {scratch}/edited; do printf run > $it; done"
    project.shell(script).exits(0)
    world.write(scratch / "edited", "my later edit")
    assert take(project, "--all", "--force").stderr.count("left out") == 2
    assert world.sh("cat ~/.bashrc scratch/same scratch/edited") == "minerunmy later edit"
    for file in [world.home / ".bashrc", scratch / "edited"]:
        assert "did not start with" in project.sealrun("take", file).exits(3).stderr
        before = file.read_text()
        folder = take(project, "--force", file).stderr.split("replaced is in ")[1].strip()
        assert world.sh(f"cat {file} {folder}{file}") == f"run{before}"


@workspaces
def test_a_run_that_was_killed_on_another_node_is_kept_and_can_be_taken_from_here(world, project):
    world.wrapper = hosts.on_node(world, "node-2")
    project.kill_after(f"{TRAIN}; printf other > ~/w")
    world.wrapper = []
    later_runs(project)
    assert project.held() == [f"{world.home}/w", "ckpt/w.pt"]
    assert "still going on node-2" in take(project, "ckpt").stderr
    assert (project / "ckpt/w.pt").read_text() == "trained"
    # Nothing here can tell that the run is over, so only the user may say so.
    assert "`--force`" in project.sealrun("discard", "--all").exits(0).stderr
    assert project.held() == [f"{world.home}/w"] and list(world.state.glob("runs/*/*/scratch"))
    project.sealrun("discard", "--all", "--force").exits(0)
    assert project.held() == [] and not list(world.state.glob("runs/*/*/scratch"))


def test_a_run_that_is_going_on_is_left_alone_and_is_the_newest_once_it_ends(world):
    project = world.project(IGNORE)
    process, out, _ = project.start_and_wait(TRAIN)
    project.shell("mkdir ckpt; printf smoke > ckpt/w.pt").exits(0)
    project.sealrun("discard", "--superseded", "--force").exits(0)
    assert project.held() == ["ckpt/w.pt"]
    process.stdin.write(b"\n")
    world.finish(process, out).exits(0)
    take(project, "ckpt")
    assert (project / "ckpt/w.pt").read_text() == "trained"


@workspaces
def test_order_does_not_come_from_the_clock(world, project):
    for number in range(6):
        project.shell(f"echo {number} > w").exits(0)
    last = project.shell("printf newest > w", env=hosts.clock_off_by(world, -YEAR)).exits(0)
    assert last.record["id"] < min(it.name for it in world.state.glob("runs/*/held/*"))
    assert last.record["id"] in project.sealrun("show").exits(0).stdout
    project.sealrun("discard", "--superseded").exits(0)
    take(project, "w")
    assert (project / "w").read_text() == "newest"


def test_runs_and_takes_at_the_same_time_lose_nothing(world):
    project = world.project({})
    started = []
    for number in range(12):
        started.append(project.start("run", "--", "sh", "-c", f"echo {number} > w; echo x > same"))
        started.append(project.start("discard", "--older-than", "1d"))
    for process, out in started:
        world.finish(process, out).exits(0)
    assert project.held().count("w") == 12 and project.held().count("same") == 1


def test_a_discard_during_a_run_does_not_make_it_keep_equal_bytes_twice(world):
    project = world.project({})
    process, out, _ = project.start_and_wait("echo x > same", "--repeat", "2")
    os.write(process.stdin.fileno(), b"\n")
    read_until(process.stdout, b"ready\n")
    project.sealrun("discard", "--older-than", "1d").exits(0)
    os.write(process.stdin.fileno(), b"\n")
    world.finish(process, out).exits(0)
    assert project.held() == ["same"]


def test_each_run_of_a_repeat_is_held(world):
    project = world.project({})
    result = project.shell("date +%N | tee w", "--repeat", "2").exits(0)
    first, second = result.stdout.splitlines(keepends=True)
    take(project, "w")
    assert (project / "w").read_text() == second
    take(project, "--force", "--run", f"{result.record['id']}.1", "w")
    assert (project / "w").read_text() == first


@workspaces
def test_equal_bytes_are_kept_once_and_each_file_keeps_its_time_and_mode(world, project):
    for year in [2001, 2002, 2003]:
        script = f"yes | head -c 3M > a; cp a b; cp a c; chmod 600 c; touch -d {year}-01-01 a"
        last = project.shell(script).exits(0)
    # These differ from the others only between the parts that are sampled.
    differing = "yes | head -c 3M > d; printf X | dd of=d bs=1 seek=200000 conv=notrunc status=none"
    project.shell(differing).exits(0)
    project.shell(differing).exits(0)
    wait_for(lambda: disk_use(world.state / "runs") < 11 << 20, "three contents to be left")
    take(project, "--run", last.record["id"], "a", "b", "c")
    take(project, "d")
    assert project.sh(
        "date -r a +%Y; stat -c '%a %h' a c; cmp a b; cmp a c; cmp -l a d | wc -l"
    ) == ("2003\n644 1\n600 1\n1\n")
    assert project.held() == []


@workspaces
def test_an_honest_suite_and_verify_leave_nothing_held(world, project):
    project.commit(PASSING | {"sealrun.toml": 'junit = "reports"', "Cargo.toml": ""})
    scratch = sharing(world, project, 'junit = "reports"')
    script = f"""
        python -m pytest --junitxml own.xml; touch test_ok.py; git status
        mkdir -p reports ~/.cache/pip ~/.triton target/debug empty
        echo '<testsuite><testcase name="a"/></testsuite>' > reports/other.xml
        for it in .coverage ~/.cache/pip/a ~/.triton/a target/debug/a; do echo x > $it; done
        touch {scratch}/data.lock
    """
    project.shell(script).exits(0)
    project.sealrun("verify", "--", "sh", "-c", "echo x > written; echo x > ~/written")
    assert project.held() == []
    take(project, "written", ".coverage", "own.xml", "empty", world.home / ".cache/pip")


def test_what_only_lies_among_reports_or_in_a_shared_cache_is_held(world):
    config = 'junit = "out"\nhost.share = ["~/.cache/models"]'
    project = world.project({"sealrun.toml": config})
    world.write(world.home / ".cache/models/CACHEDIR.TAG", "")
    script = (
        "mkdir out; echo '<net/>' > out/model.xml; echo x > ~/.cache/models/w; echo x > uv.lock"
    )
    project.shell(script).exits(0)
    assert project.held() == [f"{world.home}/.cache/models/w", "out/model.xml", "uv.lock"]


@workspaces
@pytest.mark.parametrize("is_killed", [False, True])
def test_checkout_discard_names_what_is_not_kept(world, project, is_killed):
    project.commit({"sub/sealrun.toml": 'checkout.discard = ["logs", "~/.wandb"]'})
    script = "for it in logs ../logs ~/.wandb ~/logs; do mkdir $it; echo x > $it/a; done"
    (project.kill_after if is_killed else project.shell)(script, cwd="sub")
    assert project.held() == [f"{world.home}/logs/a", "logs/a"]
    project.sealrun("take", "sub/logs").exits(3)


@hosts.levels
def test_the_last_runs_tmp_stays_until_the_next_run_ends(world, level):
    project = world.project(PASSING)
    hosts.imitate(world, level)
    inside = world.folder.relative_to("/tmp") if world.folder.is_relative_to("/tmp") else "x"
    folder = f"${{TMPDIR:-/tmp}}/{inside}"
    result = project.shell(f"mkdir -p {folder}; truncate -s 20M {folder}/w").exits(0)
    for _ in range(6):
        project.sealrun("verify", "--", "true")
    process, out, _ = project.start_and_wait(":")
    assert "(until the next run ends)" in take(project, "--list").stdout
    if inside != "x":
        follow(project, result.stderr)
        assert (world.folder / "w").stat().st_size == 20 << 20
    project.shell("mkdir ${TMPDIR:-/tmp}/a; seq -f ${TMPDIR:-/tmp}/a/litter%g 500 | xargs touch")
    assert "500 files" in take(project, "--list").stderr and len(project.held("/tmp")) == 500
    process.stdin.write(b"\n")
    world.finish(process, out).exits(0)
    assert project.held() == []
    wait_for(lambda: "litter" not in world.sh("find state || echo litter"), "the trash to go")


def test_the_summary_says_where_a_large_file_is_and_when_much_is_held(world):
    project = world.project(IGNORE | {"sub/file": ""})
    assert "holds" not in project.shell(TRAIN).exits(0).stderr
    said = project.shell("truncate -s 4G '../big one'", cwd="sub").exits(0).stderr
    folder = re.search(r"holds 1 file \(4.0 GiB\) from this run in (\S+);", said)[1]
    assert os.path.getsize(f"{folder}/checkout/big one") == 4 << 30
    (line,) = [it for it in project.shell("true").stderr.splitlines() if "holds" in it]
    assert "2 files (4.0 GiB)" in line and "checkout.discard" in line
    command = shlex.split(re.search("`sealrun (take [^`]*)`", said)[1])
    project.sealrun(*command, cwd="sub").exits(0)
    assert "holds" not in project.shell("true").exits(0).stderr


def test_the_list_has_each_files_path_size_age_and_run(world):
    project = world.project({"sealrun.toml": 'env.secrets = ["CODE"]'})
    env = hosts.clock_off_by(world, -3 * 86400) | {"CODE": "hunter2"}
    run = project.sealrun("run", "--", "sh", "-c", "echo ab > 'a\x1b'", "hunter2", env=env).record
    (row,) = take(project, "--list", "--json").json
    assert (row["path"], row["size"], row["run"]) == ("a\x1b", 3, run["id"])
    assert 0 <= row["age"] - 3 * 86400 < DEADLINE and row["command"][-1] == "REDACTED"
    lines = take(project, "--list").stdout.splitlines()
    assert lines[1].split() == ["3", "B", "3d", run["id"], "a\\u{1b}"]
    other = world.project({}, "other")
    assert f"the runs of {project.root} hold 1 file" in take(other, "--list").stderr


def test_discard_shows_what_goes_and_takes_only_what_is_selected(world):
    project = world.project({})
    project.shell("echo 0 > old; echo 0 > a", env=hosts.clock_off_by(world, -YEAR)).exits(0)
    runs = [project.shell(f"mkdir d; echo {n} | tee a b d/c").record["id"] for n in (1, 2)]
    project.kill_after("echo half > b")
    project.sealrun("verify", "--", "sh", "-c", "echo 3 > a")

    def discarded(*arguments):
        rows = project.sealrun("discard", *arguments).exits(0).stdout.splitlines()[1:]
        return [row.split()[-1] for row in rows]

    project.sealrun("discard").exits(2)
    assert discarded("--all", "--dry-run") == project.held() != []
    assert discarded("--older-than", "30d", "old") == ["old"]
    assert discarded("--run", runs[0], "d") == ["d/c"]
    assert discarded("--superseded") == ["a", "a", "b"]
    assert project.held() == ["a", "b", "d/c", "b"]
    assert discarded("b") == ["b", "b"]
    assert "take --list" in project.sealrun("take", "b").exits(3).stderr
    project.sealrun("discard", "b").exits(3)
    assert discarded("--all") == ["a", "d/c"]
    assert not list(world.state.glob("runs/*/contents/*"))


def test_take_all_names_what_the_run_deleted(world):
    project = world.project({"old.snap": "old"})
    project.shell("mv old.snap new.snap").exits(0)
    assert "also deleted 1 file, which `take` leaves for you to delete\n  old.snap\n" in (
        take(project, "--all").stderr
    )
    project.shell("rm old.snap").exits(0)
    assert "such as old.snap" in project.sealrun("take", "--all").exits(3).stderr


def test_what_a_run_put_in_gits_folder_is_held_and_is_taken_only_by_name(world):
    project = world.project({})
    project.shell("mkdir .git/annex; printf trained > .git/annex/key; ln -s .git/annex/key w")
    take(project, "--all")
    assert project.held() == [".git/annex/key"]
    take(project, ".git/annex")
    assert (project / "w").read_text() == "trained"


def test_a_promoted_training_is_no_longer_held(world):
    project = with_model(world)
    project.shell("printf better > model/weights.bin; echo x > log", "--retrain", "model").exits(0)
    assert project.held() == ["log", "model/weights.bin"]
    project.sealrun("golden", "promote", "model").exits(0)
    assert project.held() == ["log"]


def test_what_was_written_through_an_artifacts_link_is_taken_to_its_target(world):
    project = with_model(world)
    project.sh("mv model ../disk; ln -s ../disk model")
    project.shell("mkdir model/cache; printf a > model/cache/a; echo b > model/weights.bin")
    take(project, "model/cache")
    assert (world.folder / "disk/cache/a").read_text() == "a"
    assert "golden artifact" in project.sealrun("take", "model").exits(3).stderr
    project.sealrun("discard", "model/weights.bin").exits(0)
    assert project.held() == []


def test_a_short_disk_costs_caches_and_tmp_and_then_refuses_until_files_are_discarded(world):
    project, disk = world.project(IGNORE), hosts.SmallDisk(world, world.state, 60)
    write = "head -c {}M /dev/urandom > {}".format
    script = (
        f"mkdir .mypy_cache; {write(1, '.mypy_cache/a')}; {write(4, '/tmp/a')}; {write(9, 'w')}"
    )
    project.shell(script).exits(0)
    disk.fill(leaving=1 << 20)
    said = project.shell("test ! -e .mypy_cache").exits(0).stderr
    assert "of caches were removed" in said and "left in /tmp was removed" in said
    disk.fill(leaving=1 << 20)
    refused = project.shell("echo ran").exits(125)
    assert refused.stdout == "" and re.search(r"9.0 MiB  \S+  w\n", refused.stderr)
    disk.fill(leaving=0)
    project.sealrun("discard", "w").exits(0)
    project.shell("true").exits(0)
    # With nothing held, a run gets what a bare one would.
    disk.fill(leaving=2 << 20)
    project.shell("true").exits(0)


def test_take_moves_a_file_where_the_disk_has_no_room_for_a_copy(world):
    disk = hosts.SmallDisk(world, world.folder / "disk", 40)
    script = "sealrun run -- sh -c 'yes | head -c 30M > w'; sealrun take w"
    # Before Linux 6.6, a user's run on tmpfs copies the checkout, and a copy of `w` would not fit.
    script += "; mv w ..; sealrun run -- true; mv ../w ."
    setting = f"export SEALRUN_HOME=$PWD/state PATH={world.tools.sealrun.parent}:$PATH"
    printed = disk.sh(
        f"cd disk; {setting}; mkdir p; cd p; {script}; yes | head -c 30M | cmp - w; ls"
    )
    assert printed == "w\n"


@workspaces
def test_keeping_a_checkpoint_copies_nothing(world, project):
    scratch = sharing(world, project)
    script = f"for it in w ~/w {scratch}/w; do head -c 1M /dev/urandom > $it; done; echo ready"
    process, out, _ = project.start_and_wait(script)
    written = {it.stat().st_ino for it in world.state.glob("runs/*/*/scratch/**/w")}
    process.stdin.write(b"\n")
    world.finish(process, out).exits(0)
    held = {it.stat().st_ino for it in world.state.glob("runs/*/*/outputs/1/held/**/w")}
    assert held == written and len(held) == 3


@pytest.mark.parametrize("command", ["run", "recovery", "take"])
def test_a_kill_at_each_step_of_keeping_loses_nothing(world, command, kill_steps):
    project, killer = world.project(IGNORE), build_killer(world)
    script = "mkdir -p ckpt .hypothesis; touch .hypothesis/a; printf $0 | tee ckpt/w ~/w /tmp/w"
    for step in kill_steps:
        text, env = f"content-{step}", {"LD_PRELOAD": killer, "DIE_AT": step}
        run = ["run", "--", "sh", "-ec", script, text]
        if command == "run":
            # A run also empties the trash, and those calls would be counted.
            world.sh("rm -rf state/caches/trash || true")
            result = project.sealrun(*run, env=env)
            # Only a run that ends prunes the older ones. Without it, each step would have more
            # calls to get through than the one before.
            project.sealrun("run", "--", "true").exits(0)
        elif command == "recovery":
            project.kill_after(script.replace("$0", text))
            result = project.sealrun("take", "--list", env=env)
        else:
            project.sealrun(*run).exits(0)
            result = project.sealrun("take", "--force", "--all", env=env)
        if command != "run" or text in result.stdout:
            take(project, "--force", "ckpt", world.home / "w")
            assert project.sh("cat ckpt/w ~/w") == text * 2
        if result.status != -9:
            break
    assert step > 10 and result.status == 0


def test_what_the_release_before_left_is_adopted(world):
    """The archive has the runs of 5d68343 in a checkout whose one file is `notes`."""
    project = world.project({"notes": "committed"})
    name = hashlib.sha256(os.fsencode(project.root)).hexdigest()[:12]
    folder = world.mkdir(world.state / f"runs/project-{name}")
    archive = REPOSITORY / "tests/formats/1/runs.tar"
    world.sh(f"tar -xf {world.write(world.folder / 'runs.tar', archive.read_bytes())}", folder)
    with tarfile.open(archive) as members:
        runs = sorted({it.name.split("/")[0] for it in members})
    world.wrapper = hosts.on_node(world, "laptop")
    later_runs(project)
    assert [it.name for it in folder.glob("2*") if it.name in runs] == []
    expected = ["ended", "killed-and-recovered", "killed-in-a-copy", "killed-in-an-overlay"]
    assert project.held() == ["ckpt/w.pt", "notes", *["ckpt/w.pt"] * 3]
    for run, text in zip(runs, expected, strict=True):
        take(project, "--force", "--run", run, "ckpt")
        assert (project / "ckpt/w.pt").read_text() == text
    assert "changed since" in project.sealrun("take", "notes").exits(3).stderr


@pytest.mark.parametrize("note", ["run.json", "outputs/1/output.json"])
def test_a_later_format_is_refused_and_a_damaged_note_costs_nothing(world, note):
    project = world.project(IGNORE)
    run = project.shell(TRAIN).exits(0).record["id"]
    (file,) = world.state.glob(f"runs/*/{run}/{note}")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"schema": 3}))
    later_runs(project)
    assert "upgrade sealrun" in project.sealrun("discard", "--all").exits(3).stderr
    (file,) = world.state.glob(f"runs/*/**/{run}*/{note.rpartition('/')[2]}")
    file.write_text("")
    project.shell("true").exits(0)
    take(project, "ckpt")
    assert (project / "ckpt/w.pt").read_text() == "trained"


def test_locked_and_very_deep_folders_stop_nothing(world):
    project = world.project({})
    code = """
        import os
        for top in [os.path.expanduser("~"), "/tmp"]:
            os.chdir(top); os.makedirs("locked/in"); open("locked/in/w", "w").write("trained")
            os.chmod("locked/in", 0); os.chmod("locked", 0)
            for _ in range(60): os.mkdir("d" * 100); os.chdir("d" * 100)
            open("deep", "w")
    """
    assert project.python(code).exits(0).codes == []
    take(project, world.home / "locked")
    assert (world.home / "locked/in/w").read_text() == "trained"
    assert "nested too deep" in project.sealrun("take", world.home / ("d" * 100)).exits(3).stderr
    project.sealrun("discard", "--all").exits(0)
    assert project.held() == []


def test_a_tree_deeper_than_any_path_in_the_checkout_loses_nothing_beside_it(world):
    project = world.project({})
    code = """
        import os
        open("w.pt", "w").write("trained")
        for _ in range(3000): os.mkdir("d"); os.chdir("d")
        open("deep", "w")
    """
    assert project.python(code).exits(0).codes == ["collection-error"]
    take(project, "w.pt")
    assert (project / "w.pt").read_text() == "trained"
    project.sealrun("discard", "--all").exits(0)
    assert project.held() == []
