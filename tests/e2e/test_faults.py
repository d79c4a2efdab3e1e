"""Kills, full disks, crowds and unruly suites; pruning; and caches that must stay honest."""

import contextlib
import fcntl
import mmap
import os
import random
import re
import signal
import subprocess
import time
import uuid
from pathlib import Path

import hosts
import pytest
from harness import PASSING, children, processes_named, read_until, snapshot, wait_for, workspaces
from models import MODEL, contents, with_model

REPORT = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r"


def runs(world):
    return sorted(world.state.glob("runs/*/2*"))


@pytest.mark.slow
def test_a_kill_at_any_moment_costs_nothing_and_leaves_nothing(world):
    project, marker = with_model(world), uuid.uuid4().hex
    command = ("run", "--", "sh", "-c", "echo new > model/weights.bin; (sleep 600; :) &", marker)
    project.sealrun(*command).exits(0)
    whole = time.monotonic()
    project.shell("echo new > model/weights.bin").exits(0)
    whole = time.monotonic() - whole
    before, moments = snapshot(project.root), random.Random(7)
    for _ in range(100):
        process, _ = project.start(*command)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(moments.uniform(0, 1.5 * whole))
        process.kill()
        world.finish(process)
    wait_for(lambda: not processes_named(marker), "every process to end")
    assert (
        snapshot(project.root) == before
        and str(world.folder) not in Path("/proc/mounts").read_text()
    )
    project.sealrun("golden", "status").exits(0)
    project.verify().is_complete()
    assert len(runs(world)) <= 11 and not list(world.state.glob("runs/*/*/scratch"))
    project.sh("rm -r model")
    project.sealrun("golden", "restore").exits(0)
    assert contents(project / "model") == MODEL


@workspaces
def test_what_a_killed_run_had_written_can_still_be_taken(world, workspace):
    project = world.project({"a": "a"})
    os.utime(project / "a", (1, 1))
    script = (
        "mkdir new; echo trained > new/w; chmod 0 new; echo x > /tmp/big; echo ready; sleep 600"
    )
    process, _ = project.start("run", "--workspace", workspace, "--", "sh", "-c", script)
    read_until(process.stdout, b"ready")
    process.kill()
    world.finish(process)
    (killed,) = runs(world)
    assert f"take --run {killed.name}" in project.shell("true").exits(0).stderr
    assert not (killed / "scratch").exists() and project.held() == ["new/w"]
    project.sealrun("take", "--run", killed.name, "new").exits(0)
    assert (project / "new/w").read_text() == "trained\n"


def test_runs_are_pruned_by_size_but_never_the_latest_that_wrote(world):
    project = world.project({})
    for number in range(3):
        project.sealrun("verify", "--", "sh", "-c", f"echo {number} > a").exits(3)
    first, second, third = runs(world)
    for run, size in [(first, 1), (second, 6 << 30), (third, 11 << 30)]:
        world.write(run / "size", str(size))
    project.shell("true").exits(0)
    assert runs(world)[:-1] == [third]
    project.sealrun("take", "a").exits(0)


def test_a_daily_sweep_frees_the_scratch_of_a_checkout_that_is_not_run_again(world):
    left, used = world.project({}, "left"), world.project({}, "used")
    script = "echo trained > w; echo x > /tmp/big; echo ready; sleep 600"
    process, _ = left.start("run", "--", "sh", "-c", script)
    read_until(process.stdout, b"ready")
    (killed,) = runs(world)
    used.shell("true").exits(0)
    process.kill()
    world.finish(process)
    used.shell("true").exits(0)
    assert (killed / "scratch").exists()
    os.utime(world.state / "runs/swept", (1, 1))
    assert f"in {left.root}, run {killed.name} was killed" in used.shell("true").exits(0).stderr
    assert not (killed / "scratch").exists()
    left.sealrun("take", "--run", killed.name, "w").exits(0)
    assert (left / "w").read_text() == "trained\n"


def test_only_evidence_goes_with_its_checkout_and_only_when_that_is_long_gone_from_this_host(world):
    names = ["gone", "holding", "lately", "elsewhere", "there", "busy"]
    folders = {}
    for name in names:
        world.project({}, name).shell("echo trained > w" if name == "holding" else ":").exits(0)
        (run,) = world.state.glob(f"runs/{name}-*/2*")
        days = 29 if name == "lately" else 31
        day = time.strftime("%Y%m%d", time.gmtime(time.time() - days * 86400))
        folders[name] = run.rename(run.with_name(day + run.name[8:]))
    world.sh("rm -rf gone holding lately elsewhere busy")
    note = folders["elsewhere"].with_name("checkout")
    world.write(note, b"another-node-" + note.read_bytes())
    os.utime(world.state / "runs/swept", (1, 1))
    with (folders["busy"] / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        world.project({}).shell("true").exits(0)
    assert [name for name in names if folders[name].exists()] == names[2:]
    assert not folders["gone"].parent.exists()
    again = world.project({}, "holding")
    again.sealrun("take", "w").exits(0)
    assert (again / "w").read_text() == "trained\n"


FULL = "No space left on device"
FILL = "cat /dev/zero 2> /dev/null > /tmp/filler"
# This is more than a pipe holds, so sealrun has tried to log some of it by the time it ends.
PRINT = "head -c 2M /dev/zero"


def verify_on_a_small_disk(world, script, size="8m", set_up=":"):
    """Verifies with the runs on a disk of that size, and checks that nothing else has changed."""
    project = with_model(world).commit({"sealrun.toml": 'junit = "r"'})
    disk = world.mkdir(world.folder / "disk")
    world.env |= {"SEALRUN_STORE": str(world.state / "store"), "SEALRUN_HOME": str(disk)}
    world.with_own_mounts(f'mount -t tmpfs -o size={size} it {disk}; {set_up}; exec "$@"')
    before = snapshot(project.root), snapshot(world.state / "store/objects")
    result = project.sealrun("verify", "--", "sh", "-c", script)
    assert (snapshot(project.root), snapshot(world.state / "store/objects")) == before
    return result


def assert_stopped_for_space(result, cause):
    error, cure = result.exits(125).stderr.splitlines()
    assert re.match(f"sealrun: error: {cause}: {FULL}", error)
    disk = result.out.with_name("disk")
    assert (
        cure
        == f"free some space on the disk at {disk}, or point SEALRUN_HOME at a disk that has it"
    )
    assert not (result.out / "record.json").exists()


def test_a_disk_that_is_full_beforehand_starts_nothing(world):
    fill = f"cat /dev/zero 2> /dev/null > {world.folder}/disk/filler || true"
    result = verify_on_a_small_disk(world, "echo ran", set_up=fill)
    assert_stopped_for_space(result, r"cannot make a folder for the run in \S+")
    assert result.stdout == ""


def test_a_disk_that_fills_while_the_sandbox_is_made_starts_nothing(world):
    # A file takes at least a page. The run's folders have four, and its sandbox has several more.
    result = verify_on_a_small_disk(world, "echo ran", size=5 * mmap.PAGESIZE)
    assert_stopped_for_space(result, r"cannot write \S+/scratch/\S+")
    assert result.stdout == ""


def test_a_suite_that_fails_on_a_full_disk_has_failed(world):
    script = f"{REPORT}; {FILL}; status=$?; rm /tmp/filler; exit $status"
    result = verify_on_a_small_disk(world, script).exits(1, "tests-failed")
    assert result.run["exit_code"] == 1 and result.outcomes == {"a": "passed"}


def test_a_report_that_found_no_room_is_no_report(world):
    script = f"{FILL}; exec 2> /dev/null; {REPORT}; rm /tmp/filler"
    result = verify_on_a_small_disk(world, script).exits(3, "no-report")
    assert result.run["exit_code"] == 0 and result.outcomes == {}


def test_a_log_that_found_no_room_makes_the_run_incomplete(world):
    result = verify_on_a_small_disk(world, f"{REPORT}; {FILL}; {PRINT}; rm /tmp/filler")
    (message,) = result.exits(3, "collection-error").messages
    assert message.startswith(f"the output log is not whole: {FULL}")
    assert len(result.stdout) == 2 << 20 and result.outcomes == {"a": "passed"}


def test_a_passing_suite_whose_evidence_finds_no_room_is_incomplete(world):
    script = f'{REPORT}; cat /dev/zero 2> /dev/null > "$SEALRUN_OUT/kept"; {PRINT}'
    result = verify_on_a_small_disk(world, script).exits(3)
    assert set(result.codes) == {"collection-error"}
    assert all(FULL in message for message in result.messages)
    assert len(result.stdout) == 2 << 20


def test_sixteen_runs_at_once_keep_apart(world):
    project = with_model(world).commit({"sealrun.toml": 'junit = "r"'})
    before = snapshot(project.root)
    script = f"{REPORT}; mkdir own /tmp/own; echo $0 > own/$0; cat own/*"
    started = [project.start("verify", "--", "sh", "-ec", script, str(n)) for n in range(16)]
    for number, (process, out) in enumerate(started):
        assert world.finish(process, out).is_complete().stdout == f"{number}\n"
    assert snapshot(project.root) == before


def test_closed_streams_stop_nothing(world):
    project = world.project({"sealrun.toml": 'junit = "r"'})
    world.wrapper = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    result = project.sealrun("verify", "--", "sh", "-c", f"echo said; {REPORT}").is_complete()
    assert (result.out / "output.log").read_text() == "said\n"
    world.wrapper = []
    for arguments in [
        ["show"],
        ["show", "--markdown"],
        ["completions", "zsh"],
        ["plan"],
        ["doctor"],
    ]:
        reader, writer = os.pipe()
        os.close(reader)
        project.sealrun(*arguments, stdout=writer).exits(0)
        os.close(writer)


@hosts.levels
def test_an_unruly_suite_leaves_whole_evidence_and_no_scratch(world, level):
    project = world.project({"sealrun.toml": 'env.secrets = ["CODE"]\njunit = "fifo"'})
    hosts.imitate(world, level)
    script = r"""
        for folder in . "$SEALRUN_OUT" ~ "${TMPDIR:-/tmp}"; do (
            cd "$folder"; mkdir -p locked/in; touch locked/in/a "$(printf 'bad\377\nname')"
            mkfifo fifo; ln -s loop loop; chmod 0 locked/in/a locked/in locked
        ) done
        (trap '' TERM; setsid sleep 600 &)
    """
    for env in [{}, {"CODE": "hunter2"}]:
        result = project.shell(script, env=env).exits(0)
        assert (
            result.codes == []
            and {"bad\\xff\nname", "fifo", "locked/in/a"} <= result.changes.keys()
        )
        assert "intact: " in project.sealrun("evidence", "check", result.out).exits(3).stderr
        assert not list(world.state.glob("runs/*/*/scratch"))


def test_a_report_past_its_limits_is_refused(world):
    project = world.project({"sealrun.toml": 'junit = "r"'})
    for script, words in [
        ("truncate -s 1T r", "over 256 MiB"),
        ("yes '<testsuite>' | head -n 100000 > r", "more than 64 deep"),
    ]:
        assert (
            words
            in project.sealrun("verify", "--", "sh", "-c", script).exits(3, "no-report").stderr
        )


def edit_in_place(file, content):
    before = file.stat()
    with file.open("r+") as stream:
        stream.write(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def test_an_edit_that_keeps_size_and_mtime_is_seen_through_the_caches(world):
    project = with_model(world).commit({"data": "old", "sealrun.toml": 'junit = "r"'})

    def verify():
        return project.sealrun("verify", "--", "sh", "-c", REPORT)

    def is_remembered():
        verify().is_complete()
        tracked = len(project.sh("git ls-files").split())
        sizes = [it.stat().st_size for it in world.state.glob("runs/*/clean-1")]
        return sizes == [16 * tracked + 32]

    wait_for(is_remembered, "every tracked file to be remembered")
    edit_in_place(project / "data", "new")
    edit_in_place(project / "model/weights.bin", "TRAINED")
    verify().is_refused("dirty", "golden-mismatch")
    for cache in [*world.state.glob("runs/*/clean-1"), world.state / "runs/hashes-1"]:
        cache.write_bytes(b"damaged" * 100)
    verify().is_refused("dirty", "golden-mismatch")


def test_a_host_that_gave_full_isolation_once_is_not_trusted_to_again(world):
    project = world.project(PASSING)
    assert project.shell("true").exits(0).record["isolation"]["level"] == "full"
    hosts.contain(world)
    assert project.shell("true").exits(0).record["isolation"]["level"] == "shared-proc"
    world.wrapper = []
    assert project.shell("true").exits(0).record["isolation"]["level"] == "full"
    hosts.deny(world, "unshare")
    assert "--isolation guarded" in project.shell("echo ran").exits(125).stderr


def test_large_files_are_saved_whole_in_one_pass(world):
    project = world.project({".gitignore": "model"})
    files = {f"model/{n}": random.Random(n // 2).randbytes(9 << 20) for n in range(3)}
    project.write(files).sealrun("golden", "add", "model").exits(0)
    project.sh("rm -r model")
    project.sealrun("golden", "restore").exits(0)
    assert all((project / name).read_bytes() == content for name, content in files.items())
    assert len([it for it in world.state.glob("store/objects/*/*")]) == 2


def test_the_golden_commands_see_a_change_that_left_no_stamp(world):
    project = with_model(world)
    with (project / "model/weights.bin").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        # Only the first write to a mapped page moves the file's times.
        memory[:1] = b"t"
        wait_for(lambda: time.time() > os.fstat(file.fileno()).st_ctime + 0.1, "it to settle")
        project.shell("true").exits(0)
        memory[:1] = b"T"
    project.sealrun("golden", "status").exits(3)


def test_what_a_suite_wrote_outlasts_the_death_of_its_sandbox(world):
    project = world.project({})
    process, out = project.start("run", "--", "sh", "-c", "echo trained > w; echo ready; sleep 600")
    read_until(process.stdout, b"ready")
    (intermediate,) = children(process.pid)
    os.kill(intermediate, signal.SIGKILL)
    result = world.finish(process, out).exits(125)
    assert f"sealrun take --run {result.record['id']} " in result.stderr
    for _ in range(6):
        project.shell("true").exits(0)
    project.sealrun("take", "--run", result.record["id"], "w").exits(0)
    assert (project / "w").read_text() == "trained\n"
