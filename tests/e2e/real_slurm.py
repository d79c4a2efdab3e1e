"""`--via` on a real Slurm, through the real ssh. `tests/rigs/slurm` starts Slurm and runs this."""

import os
import signal
import subprocess

import pytest
from harness import DEADLINE, read_until, suite, wait_for
from models import with_model
from second_host import ON, SecondHost, users

pytestmark = users
TESTS = suite(*["assert os.environ['SLURM_CPUS_PER_TASK'] == '1'"] * 7)
SRUN = "srun --cpus-per-task=1"


@pytest.fixture
def lab(world):
    lab = SecondHost(world)
    lab.configure(SLURM_CONF=os.environ["SLURM_CONF"])
    yield lab
    wait_for(lambda: not slurm("squeue", "--noheader"), "an empty queue")


def slurm(*command):
    return subprocess.check_output(command, text=True, timeout=DEADLINE).split()


@pytest.mark.parametrize(
    "flags",
    [
        ["--via", SRUN, "--shards", "5"],
        ["--via", "sbatch --wait --cpus-per-task=1 --array=0-4", "--shard", "auto"],
    ],
    ids=["srun", "array"],
)
def test_more_shards_than_cpus_wait_their_turn_and_come_back_merged(world, lab, flags):
    project = world.project(TESTS)
    result = project.sealrun("verify", *ON, *flags).is_complete()
    assert len(result.outcomes) == 7 and len(result.record["merged"]) == 5
    project.sealrun("gate").exits(0)


@pytest.mark.parametrize("launcher", [SRUN, "sbatch --wait"])
def test_a_training_outlives_its_client_and_gets_its_secret(world, lab, launcher):
    project = with_model(world).commit({"sealrun.toml": 'env.secrets = ["TOKEN"]'})
    script = 'test "$TOKEN" = "a, b"; printf retrained >model/weights.bin'
    flags = [*ON, "--via", launcher, "--retrain", "model"]
    process, _, _ = project.start_and_wait(script, *flags, env={"TOKEN": "a, b"})
    process.kill()
    process.wait(DEADLINE)
    with world.write(world.folder / "line", "\n").open() as stdin:
        project.sealrun("attach", stdin=stdin).exits(0)
    project.sealrun("golden", "promote", "model").exits(0)


@pytest.mark.parametrize("how", ["Ctrl-C", "scancel"])
def test_a_job_that_is_stopped_brings_home_what_it_wrote(world, lab, how):
    project = world.project({})
    process, _, _ = project.start_and_wait("echo half >made", *ON, "--via", SRUN)
    if how == "scancel":
        slurm("scancel", *slurm("squeue", "--noheader", "--format=%A"))
    else:
        process.send_signal(signal.SIGINT)
    process.wait(DEADLINE)
    assert world.finish(process).status in ([130] if how == "Ctrl-C" else [125, 143])
    assert project.held() == ["made"]


def test_ctrl_c_takes_a_job_out_of_the_queue(world, lab):
    process, _ = world.project({}).start(
        "run", *ON, "--via", "srun --begin=now+1hour", "--", "true"
    )
    read_until(process.stderr, b"queued")
    process.send_signal(signal.SIGINT)
    world.finish(process).exits(130)


def test_a_request_that_slurm_refuses_is_reported_in_its_words(world, lab):
    result = world.project(TESTS).sealrun("verify", *ON, "--via", "srun --gres=gpu:1").exits(125)
    assert "srun: error" in result.stderr and "did not start sealrun" in result.stderr
