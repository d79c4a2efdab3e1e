"""`sealrun doctor` says beforehand what a run will find."""

import hosts
import pytest
from drivers import Driver
from harness import PASSING, snapshot
from models import with_model


def blockers(found):
    return {it["subject"]: it for it in found["shortfalls"] if it["blocks"]}


@hosts.levels
def test_it_foretells_the_run_and_leaves_nothing(world, level):
    project = world.project(PASSING | {"sealrun.toml": 'isolation = "guarded"'})
    hosts.imitate(world, level)
    before = snapshot(project.root)
    found = project.sealrun("doctor", "--json").exits(0).json
    assert found["ready"] and found["isolation"]["level"] == level
    assert snapshot(project.root) == before
    assert [*world.state.glob("runs/*/*/"), *world.state.glob("runs/.sealrun-*")] == []
    result = project.verify("--workspace", found["isolation"]["workspace"]).is_complete()
    assert (found["isolation"], found["capture"]) == (
        result.record["isolation"],
        result.run["capture"],
    )
    text = project.sealrun("doctor").exits(0).stdout
    assert text.startswith(f"isolation  {level}\n") and text.endswith("ready for profile cpu\n")


def test_a_host_that_falls_short_gets_each_cure(world):
    project = world.project({})
    Driver(world, nodes="").start()
    hosts.deny(world, "unshare", "perf", "seccomp")
    found = project.sealrun("doctor", "--json", "--profile", "gpu").exits(125).json
    assert not found["ready"] and found["capture"] == "sample"
    assert "--isolation guarded" in blockers(found)["isolation"]["cure"]
    assert "install the driver" in blockers(found)["gpu"]["cure"]
    assert all(it["cure"] for it in found["shortfalls"] if it["subject"] != "workspace")
    assert list(blockers(project.sealrun("doctor", "--json").exits(125).json)) == ["isolation"]


def test_cuda_is_tried_and_the_stub_is_labelled(world):
    project = world.project({})
    assert "stub Tesla T4" in project.sealrun("doctor", "--profile", "stub-gpu").exits(0).stdout
    Driver(world, cuda_status=803).ubuntu().start()
    assert "cuInit gave 803" in project.sealrun("doctor").exits(0).stdout
    assert "cure: reboot" in project.sealrun("doctor", "--profile", "gpu").exits(125).stdout


def test_missing_artifacts_and_secrets_are_named(world):
    project = with_model(world)
    project.write({"sealrun.toml": 'env.secrets = ["API_KEY", "HF_*"]', "model/weights.bin": "x"})
    env = {"HF_TOKEN": "hunter2hunter2"}
    result = project.sealrun("doctor", "--profile", "live", "--json", env=env).exits(3)
    assert "hunter2" not in result.stdout
    assert [it["is_set"] for it in result.json["secrets"]] == [False, True]
    assert blockers(result.json)["secrets"]["cure"] == "export API_KEY"
    assert "golden restore model" in blockers(result.json)["golden"]["cure"]
    project.sh(f"rm -r model sealrun.toml {world.state}/store")
    found = project.sealrun("doctor", "--json").exits(3).json
    assert found["golden"][0]["state"] == "missing"
    assert "golden import" in blockers(found)["golden"]["cure"]


REFUSALS = {
    "lock-mismatch": ({"sealrun.toml": 'python.lock = "r.txt"', "r.txt": "pytest==1.0"}, {}, {}),
    "dirty": ({}, {"sealrun.toml": "# edited"}, {}),
    "untracked": ({}, {"conftest.py": ""}, {}),
    "override": ({}, {}, {"PYTEST_ADDOPTS": "-x"}),
    "collection-error": ({"sealrun.toml": 'python.lock = "absent.txt"'}, {}, {}),
}


@pytest.mark.parametrize("code", REFUSALS)
def test_it_is_not_ready_where_verify_refuses_and_says_the_same(world, code):
    committed, edits, env = REFUSALS[code]
    project = world.project(PASSING | {"sealrun.toml": ""} | committed).write(edits)
    config = project / "sealrun.toml"
    project.write({"sealrun.toml": 'command = ["python", "-m", "pytest"]\n' + config.read_text()})
    if code != "dirty":
        project.sh("git commit -qm command sealrun.toml")
    refused = project.sealrun("verify", env=env).exits(3).record["problems"]
    found = project.sealrun("doctor", "--json", env=env).exits(3).json
    said = [(it["code"], it["message"], it["cure"]) for it in found["shortfalls"] if it["blocks"]]
    assert said == [(it["code"], it["message"], it["cure"]) for it in refused]
    assert code in [it["code"] for it in refused] and not found["ready"]
    project.commit({"sealrun.toml": 'command = ["python", "-m", "pytest"]'})
    assert project.sealrun("doctor", "--json").exits(0).json["ready"]


def test_it_works_outside_a_project(world):
    command = [world.tools.sealrun, "doctor"]
    result = world.finish(world.start(command, world.home, {"SEALRUN_HOME": None})).exits(3)
    assert result.stdout.startswith("isolation  full") and "project's own folder" in result.stdout
