"""An imitation of Colab, built from public reports of it, and the level `shared-proc`."""

import os

import colab_host
import hosts
import pytest
from drivers import USES_CUDA
from harness import PASSING, snapshot
from models import IGNORE, MODEL, add, contents


@pytest.fixture
def colab(world):
    """Returns a project with a golden artifact, freshly cloned on Colab."""
    world.env["SEALRUN_STORE"] = str(world.mkdir(world.folder / "drive/My Drive") / "store")
    test = "def test_model(): assert open('model/weights.bin').read() == 'trained'"
    files = USES_CUDA | IGNORE | {"test_model.py": test}
    project = add(world.project(files, "content/project").write(MODEL))
    project.sh("rm -r model")
    colab_host.imitate(world)
    return project


def test_the_same_command_verifies_a_t4_with_no_flags(colab):
    result = colab.verify("--profile", "t4").is_complete()
    isolation = result.record["isolation"]
    assert (isolation["level"], isolation["workspace"]) == ("shared-proc", "copy")
    assert result.run["capture"] == "seccomp" and result.record["gpu"]["cuda_devices"] == 1
    assert "isolation: shared-proc (cannot mount a proc on /proc" in result.stderr
    assert "the run used a copy of the checkout: the kernel refuses an overlay" in result.stderr
    assert "/proc/sys" not in result.stderr
    colab.verify("--profile", "stub-gpu", pytest=["test_model.py"]).is_complete()


def test_the_incident_costs_nothing_there(colab):
    colab.write(MODEL).commit({"test_z.py": "import shutil\ndef test_it(): shutil.rmtree('model')"})
    result = colab.verify("--profile", "gpu", "--twice")
    assert result.exits(1).problem("golden-damaged")["tests"] == ["test_z.py::test_it"]
    assert contents(colab / "model") == MODEL
    assert colab.shell("cat model/weights.bin").exits(0).stdout == "trained"


def test_doctor_tells_of_it_beforehand(colab):
    found = colab.sealrun("doctor", "--profile", "t4", "--json").exits(0).json
    assert (found["isolation"]["level"], found["isolation"]["workspace"]) == ("shared-proc", "copy")
    assert (found["capture"], found["gpu"]["cuda_devices"]) == ("seccomp", 1)
    assert found["golden"] == [{"name": "model", "path": "model", "state": "in-store"}]
    shortfalls = {it["subject"]: it["cure"] for it in found["shortfalls"]}
    assert list(shortfalls) == ["isolation", "workspace", "capture", "golden"]
    assert "systempaths=unconfined" in shortfalls["isolation"] and "Drive" in shortfalls["golden"]


def test_the_hosts_proc_is_no_way_to_its_files(world):
    project = world.project({"a.txt": "a"})
    hosts.contain(world)
    before = snapshot(project.root)
    script = f"""
        test -d /proc/{os.getpid()}
        for p in /proc/[0-9]*; do rm -f $p/root{project.root}/a.txt 2>/dev/null || true; done
        test ! -e {world.state}; hostname; stat -c %u /proc/self/
    """
    result = project.shell(script).exits(0)
    assert result.stdout == f"sealrun\n{world.uid}\n" and snapshot(project.root) == before
    assert "not protected: the host's processes can be seen" in result.stderr


@pytest.mark.parametrize("how", ["flag", "profile"])
def test_a_run_never_drops_below_its_minimum(world, how):
    project = world.project(PASSING | {"sealrun.toml": '[profile.strict]\nisolation = "full"'})
    flags = ["--isolation", "full"] if how == "flag" else ["--profile", "strict"]
    assert project.verify(*flags).is_complete().record["isolation"]["unprotected"] == []
    hosts.contain(world)
    result = project.verify(*flags).exits(125)
    assert "systempaths=unconfined" in result.stderr and "--isolation shared-proc" in result.stderr
    assert result.stdout == ""


def test_a_proc_of_another_pid_namespace_is_not_trusted_for_killing(world):
    hosts.contain(world, uid=0)
    world.wrapper += ["unshare", "--pid", "--fork"]
    result = world.project({}).shell("echo ran", "--isolation", "guarded").exits(125)
    assert "another PID namespace" in result.stderr and result.stdout == ""
