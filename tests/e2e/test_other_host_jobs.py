"""A job on another machine outlives its connection and its client, and may have a launcher."""

import json
import os
import random
import shutil
import signal

import pytest
from harness import DEADLINE, processes_named, read_until, suite, wait_for
from models import contents, with_model
from second_host import ON, SecondHost, users

pytestmark = users
IMPATIENT = {"SEALRUN_RECONNECT_TIMEOUT": "0s"}
TRAINING = "printf retrained >model/weights.bin; echo log >made"


@pytest.fixture
def lab(world):
    return SecondHost(world)


def leave(project, script, *flags, number=signal.SIGHUP):
    """Starts a job that waits for its input after `script`, and ends the client."""

    # Under `nohup`, the tests' own processes would ignore SIGHUP.
    def heed_hangups():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    process, out, _ = project.start_and_wait(script, *ON, *flags, preexec_fn=heed_hangups)
    process.send_signal(number)
    process.wait(DEADLINE)
    project.world.finish(process)
    return out


def answered(project, *arguments, **options):
    """Runs a command whose input lets the waiting job go on."""
    with project.world.write(project.world.folder / "line", "\n").open() as stdin:
        return project.sealrun(*arguments, stdin=stdin, **options)


def test_the_client_attaches_again_by_itself_and_shows_nothing_twice(world, lab):
    project = world.project({})
    process, _, printed = project.start_and_wait("echo once; echo x >made", *ON)
    lab.go_down()
    read_until(process.stderr, b"the job goes on there")
    lab.come_up()
    process.stdin.write(b"\n")
    assert printed + world.finish(process).exits(0).stdout == "once\nready\n"
    assert project.held() == ["made"]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL], ids=["HUP", "KILL"])
def test_a_job_outlives_its_client_and_attach_brings_it_home(world, lab, number):
    project = with_model(world)
    out = leave(project, TRAINING, "--retrain", "model", number=number)
    assert "`sealrun attach" in project.sealrun("golden", "promote", "model").exits(3).stderr
    assert answered(project, "attach").exits(0).stdout == "ready\n"
    assert json.loads((out / "record.json").read_text())["runs"][0]["interrupted_by"] is None
    project.sealrun("golden", "promote", "model").exits(0)
    assert project.held() == ["made"] and lab.held() == lab.jobs() == []


def test_the_same_command_returns_to_its_job_and_another_runs_beside_it(world, lab):
    project = world.project({"file": "first\n"})
    command = ["run", *ON, "--", "sh", "-ec", "cat file; echo ready; read -r _; cat file"]
    process, _ = project.start(*command, stdin=-1)
    read_until(process.stdout, b"ready")
    process.kill()
    process.wait(DEADLINE)
    result = project.write({"file": "second\n"}).shell("cat file", *ON).exits(0)
    assert result.stdout == "second\n" and "are not here" in result.stderr
    project.sh("git checkout file")
    result = answered(project, *command).exits(0)
    assert result.stdout == "first\nready\nfirst\n" and "returning to job" in result.stderr
    assert len(lab.checkouts()) == 2 and lab.jobs() == []


def test_the_host_keeps_its_copy_until_the_results_are_home(world, lab):
    project = world.project({})
    lab.cut_after("down 3000000")
    result = project.shell("head -c 5000000 /dev/urandom >made", *ON, env=IMPATIENT).exits(125)
    assert "`sealrun attach" in result.stderr and lab.held() == ["made"] and project.held() == []
    lab.traffic()
    project.sealrun("attach").exits(0)
    assert lab.traffic()[1] < 3_500_000 and lab.held() == []
    project.sealrun("take", "made").exits(0)
    assert (project / "made").stat().st_size == 5_000_000


def test_a_job_that_is_killed_there_still_gives_up_its_training(world, lab):
    project = with_model(world)
    leave(project, TRAINING, "--retrain", "model")
    [job] = lab.jobs()
    markers = [f"__ssh-supervise\0{job}", f"__ssh-task\0{job}", f"{job}/tasks/1/evidence"]
    pids = [pid for marker in markers for pid in processes_named(marker)]
    # As with the whole machine, none may outlive another and still act on that.
    for number in [signal.SIGSTOP, signal.SIGKILL]:
        for pid in reversed(pids):
            os.kill(pid, number)
    wait_for(lambda: not processes_named(f"{job}/tasks/1/evidence"), "the end of sealrun")
    result = project.sealrun("attach").exits(125)
    assert "the job was killed" in result.stderr and "perhaps unfinished" in result.stderr
    project.sealrun("golden", "promote", "model").exits(0)
    assert contents(project / "model")["model/weights.bin"] == "retrained"
    assert project.held() == ["made"]


@pytest.mark.parametrize("change", ["commit", "log"])
def test_evidence_that_is_not_of_this_commit_or_not_intact_is_not_accepted(world, lab, change):
    project = world.project(suite("pass"))
    # The launcher makes the change before the client asks for the results.
    git = "git -C ../tree/project -c user.name=a -c user.email=a@b"
    scripts = {
        "commit": f"{git} commit -qm x --allow-empty; $1",
        "log": "$1; echo more >>tasks/1/evidence/output.log",
    }
    launcher = lab.write("launcher", f"#!/bin/sh\n{scripts[change]}\n", 0o755)
    result = project.sealrun("verify", *ON, "--via", str(launcher)).exits(3)
    assert ("another commit" if change == "commit" else "not intact") in result.stderr
    assert list(result.out.iterdir()) == [] and len(lab.jobs()) == 1
    project.sealrun("gate").exits(3)
    project.sealrun("attach", "--forget").exits(0)
    project.sealrun("verify", *ON).is_complete()


@pytest.mark.slow
def test_files_can_be_left_there_and_a_job_that_is_gone_is_not_run_again(world, lab):
    project = with_model(world)
    script = "head -c 5000000 /dev/urandom >model/weights.bin; echo log >made"
    world.write(leave(project, script, "--retrain", "model") / "notes", "mine")
    lab.cut_after("down 3000000")
    answered(project, "attach", "--leave-files", env=IMPATIENT).exits(125)
    result = project.sealrun("attach").exits(0)
    [left] = lab.home.glob(".local/state/sealrun/left/*/*/made")
    assert str(left.parents[1]) in result.stderr and "for `--out`" in result.stderr
    project.sealrun("golden", "promote", "model").exits(0)
    project.commit().shell("echo x >other", *ON).exits(0)
    assert project.held() == ["other"] and left.read_text() == "log\n"

    lab.cut_after("down 3000000")
    command = ["head -c 5000000 /dev/urandom >large", *ON]
    project.shell(*command, env=IMPATIENT).exits(125)
    shutil.rmtree(lab.data / "checkouts")
    assert "does not have job" in project.shell(*command).exits(125).stderr
    project.sealrun("attach", "--forget").exits(0)
    project.shell(*command).exits(0)


@pytest.mark.slow
def test_commands_that_start_at_once_under_two_names_each_get_a_copy(world, lab):
    project = world.project({"large": random.Random(0).randbytes(1 << 20)})
    started = [project.start("run", "--on", name, "--", "true") for name in ["lab", "ada@lab"] * 2]
    for process, _ in started:
        world.finish(process).exits(0)


def cut_at_random(world, lab, rounds):
    """Each round must run once, print all its output once, and bring all that it wrote home."""
    seed = int(os.environ.get("SEALRUN_SEED", random.getrandbits(32)))
    print(f"SEALRUN_SEED={seed}")
    chance, project = random.Random(seed), with_model(world)
    script = "seq 20000; cat >typed; cp new model/weights.bin; rev new >made; date +%s%N >stamp"
    for _ in range(rounds):
        text = chance.randbytes(chance.choice([10, 700_000])).hex() + "\n"
        project.write({"new": text})
        # The sizes of all kinds of message are equally likely. The first connection must be made.
        sizes = [int(2 ** chance.uniform(13 if not n else 6, 22)) for n in range(12)]
        lab.cut_after(*(f"{chance.choice(['up', 'down'])} {size}" for size in sizes))
        with (project / "new").open() as stdin:
            result = project.shell(script, *ON, "--retrain", "model", stdin=stdin).exits(0)
        assert result.stdout == "".join(f"{number}\n" for number in range(1, 20001))
        assert project.held().count("stamp") == 1 and lab.jobs() == lab.held() == []
        project.sealrun("golden", "promote", "model").exits(0)
        project.sealrun("take", "--all").exits(0)
        assert (
            (project / "typed").read_text() == (project / "model/weights.bin").read_text() == text
        )
        assert (project / "made").read_text() == text[-2::-1] + "\n"
        project.sh("rm typed made stamp; git add golden; git commit -qm promote")


def test_nothing_is_lost_where_the_line_is_cut_at_random(world, lab):
    cut_at_random(world, lab, 1)


@pytest.mark.slow
def test_nothing_is_lost_in_many_such_rounds(world, lab):
    cut_at_random(world, lab, int(os.environ.get("SEALRUN_ROUNDS", "15")))


def test_shards_are_launched_one_by_one_and_come_back_merged(world, lab):
    project = world.project(suite(*["assert 1"] * 7, config='env.secrets = ["TOKEN"]'))
    launcher = lab.write("my launcher", '#!/bin/sh\necho queued $1; exec "$2"\n', 0o755)
    via = f"'{launcher}' --gres=gpu:1"
    flags = [*ON, "--via", via, "--shards", "7"]
    result = project.sealrun("verify", *flags, env={"TOKEN": "secret"}).is_complete()
    assert len(result.outcomes) == len(result.record["merged"]) == 7
    assert result.stderr.count("queued --gres=gpu:1") == 7 and result.record["host"]["via"] == via
    project.sealrun("gate").exits(0)


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "status"), [("0 1", 0), ("0", 3)])
def test_an_array_of_the_schedulers_is_merged_and_must_be_whole(world, lab, tasks, status):
    array = "SLURM_ARRAY_TASK_MIN=0 SLURM_ARRAY_TASK_MAX=1 SLURM_ARRAY_TASK_COUNT=2"
    array += " SLURM_ARRAY_TASK_STEP=1"
    script = f"#!/bin/sh\nfor n in {tasks}; do {array} SLURM_ARRAY_TASK_ID=$n $1; done\n"
    flags = ["--via", str(lab.write("array", script, 0o755)), "--shard", "auto"]
    result = world.project(suite("assert 1", "assert 2")).sealrun("verify", *ON, *flags)
    assert result.exits(status).record["complete"] == (status == 0)


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [
        ("true", "did not wait for sealrun"),
        ("no-such-launcher", "ended with status 127"),
        ("env -u SEALRUN_JOB_VARIABLES", "--export=ALL"),
        ("env XDG_STATE_HOME=/tmp/elsewhere", "change neither HOME"),
    ],
)
def test_a_launcher_that_does_not_run_sealrun_properly_is_never_a_success(
    world, lab, launcher, cause
):
    project = world.project({})
    assert cause in project.shell("true", *ON, "--via", launcher).exits(125).stderr
    assert lab.jobs() == []


@pytest.mark.slow
def test_a_task_that_leaves_the_queue_too_late_does_not_run_the_next_job(world, lab):
    project, script = world.project({}), lab.home / "queued"
    project.shell("true", *ON, "--via", f"sh -c 'cp $0 {script}'").exits(125)
    result = project.shell("echo once", *ON, "--via", f"{script}; exec").exits(0)
    assert result.stdout == "once\n" and "there is no job" in result.stderr


@pytest.mark.slow
def test_a_task_on_another_node_is_waited_for_where_its_lock_does_not_show(world, lab):
    # The launcher returns once the task runs, and takes away the file that the task has locked.
    script = """\
        #!/bin/sh
        unshare --map-root-user --uts sh -c 'hostname node; exec "$0"' "$1" &
        until grep -qs ready tasks/1/stdout; do :; done
        rm lock; echo returned
    """
    project, launcher = world.project({}), lab.write("launcher", script, 0o755)
    process, out, _ = project.start_and_wait("echo x >made", *ON, "--via", str(launcher))
    lab.wait_until_idle()
    process.stdin.write(b"\n")
    assert world.finish(process, out).exits(0).record["host"]["node"] == "node"
    assert project.held() == ["made"]


def test_ctrl_c_takes_a_job_out_of_the_queue(world, lab):
    launcher = lab.write("queue", "#!/bin/sh\necho queued; exec tail -f /dev/null\n", 0o755)
    process, _ = world.project({}).start("run", *ON, "--via", str(launcher), "--", "true")
    read_until(process.stderr, b"queued")
    process.send_signal(signal.SIGINT)
    world.finish(process).exits(130)
    assert lab.jobs() == []
