"""The acceptance command for a real GPU, tried on imitation drivers. No test here touches a GPU."""

import json
import shutil

import colab_host
import hosts
import pytest
from drivers import Driver
from harness import REPOSITORY

TWO_GPUS = (
    "GPU-aaaaaaaa-0000-0000-0000-000000000001 3 16106127360 7.5 Tesla T4",
    "GPU-bbbbbbbb-0000-0000-0000-000000000002 0 16106127360 7.5 Tesla T4",
)
CHECKS = ["set-up", "doctor", "kernel", "context", "init-alone", "selection", "golden-damage"]


def accept(world, env=None):
    """Returns the command's result, the checks that failed, and what it says of each check."""
    copy, out = world.folder / "checkout", world.folder / "accepted"
    for part in ["scripts", "golden", "tests/reference"]:
        shutil.copytree(REPOSITORY / part, copy / part)
    # Without `site`, the script can import no installed package.
    python = [(world.tools.venv / "bin/python").resolve(), "-S"]
    command = [*python, copy / "scripts/accept_gpu.py", world.tools.sealrun, "--out", out]
    result = world.finish(world.start([*world.wrapper, *command], world.folder, env))
    checks = json.loads((out / "summary.json").read_text())["checks"]
    assert [check["check"] for check in checks] == CHECKS
    assert all((out / name / "log.txt").exists() for name in CHECKS)
    assert (out / "summary.txt").read_text().splitlines()[0] in result.stdout.splitlines()
    failed = [check["check"] for check in checks if not check["passed"]]
    return result, failed, {check["check"]: check["detail"] for check in checks}


@pytest.mark.parametrize(("level", "inside"), [("full", "0"), ("guarded", "1")])
def test_a_working_gpu_is_accepted_at_the_hosts_best_level(world, level, inside):
    Driver(world, TWO_GPUS).ubuntu().start()
    hosts.imitate(world, level)
    result, failed, details = accept(world)
    assert failed == [] and result.status == 0, result.stdout
    assert f"isolation `{level}`" in details["doctor"] and "`sealrun verify`" in details["set-up"]
    assert f"=1 gave 1 of 2 as `{inside}`" in details["selection"]
    assert "seccomp" in details["context"] and "no process made" in details["init-alone"]
    assert not world.state.exists()
    seen = json.loads((world.folder / "accepted/device-nodes.json").read_text())
    for stage, is_mapped in [("after_init", False), ("after_context", True)]:
        assert ("/dev/nvidia-uvm" in "".join(seen["bare"][stage])) == is_mapped
        assert ("/dev/nvidia-uvm" in seen["doctor"]["probe"][stage]) == is_mapped
    assert "/dev/nvidia-uvm" in seen["sealed context"]["device_mappings"]
    assert seen["sealed init"]["cuda_context"] == "not-seen"


@pytest.mark.parametrize("maps_uvm", ["WITH_INIT", "NEVER"])
@pytest.mark.slow
def test_a_driver_whose_sign_is_not_ours_fails_one_check_and_leaves_what_was_seen(world, maps_uvm):
    Driver(world, TWO_GPUS, maps_uvm=maps_uvm).ubuntu().start()
    _, failed, details = accept(world)
    assert failed == ["context"] and "`unobservable`" in details["context"]
    seen = json.loads((world.folder / "accepted/device-nodes.json").read_text())
    assert ("/dev/nvidia-uvm" in "".join(seen["bare"]["after_init"])) == (maps_uvm == "WITH_INIT")
    assert seen["sealed context"]["use"] == "reported"


def test_wsl2_is_accepted_on_the_suites_word(world):
    Driver(world, TWO_GPUS).wsl().start()
    result, failed, details = accept(world)
    assert failed == [] and "stands in" in details["context"], result.stdout


def test_it_needs_no_git_and_keeps_to_the_schedulers_allocation(world):
    Driver(world, TWO_GPUS).ubuntu().start()
    world.link(world.folder / "bin/cat", shutil.which("cat"))
    world.wrapper += ["env", f"PATH={world.folder}/bin"]
    result, failed, details = accept(world, {"CUDA_VISIBLE_DEVICES": "0"})
    assert failed == [] and "`sealrun run`" in details["set-up"], result.stdout
    assert "=0 gave 1 of 1" in details["selection"]


@pytest.mark.slow
def test_start_up_code_in_the_callers_environment_does_not_stop_it(world):
    Driver(world, TWO_GPUS).ubuntu().start()
    site = world.venv(world.folder / "active")
    world.write(site / "certificates.pth", "import os\n")
    result, failed, _ = accept(world, {"PATH": f"{world.folder}/active/bin:{world.env['PATH']}"})
    assert failed == [], result.stdout


def test_colabs_imitation_is_accepted(world):
    colab_host.imitate(world, gpus=TWO_GPUS[:1])
    result, failed, details = accept(world)
    assert failed == [] and "isolation `shared-proc`" in details["doctor"], result.stdout


def test_it_goes_on_after_a_failure_and_says_why(world):
    Driver(world, TWO_GPUS, cuda_status=803).ubuntu().start()
    result, failed, details = accept(world)
    assert failed == CHECKS[1:-1] and result.status == 1
    assert "803" in details["kernel"] and "even without sealrun" in details["selection"]
