"""`worse_by`: under `--base`, a metric may not drift far from the base's value."""

from harness import suite
from models import add, with_model
from test_base_rules import branch, gate
from test_base_tests import sessions, verify

RULE = "expect.properties.wer = { max = 0.12, worse_by = 0.005 }"


def measuring(file):
    return suite(f"record_property('wer', open('{file}').read())", config=RULE)


def test_a_metric_is_held_against_a_run_of_the_base_or_against_its_evidence(world):
    project = world.project(measuring("wer") | {"wer": "0.08"})
    result = verify(branch(project, {"wer": "0.085"})).is_complete()
    assert sessions(result) == 2 and result.record["base"]["properties"] == {"wer": ["0.08"]}
    page = project.sealrun("show", "--markdown", result.out).stdout
    assert (
        "| property | at the base | now |\n|---|---|---|\n| `wer` | `0.08` | `0.085`, must" in page
    )

    project.sh("git checkout --quiet main")
    base = project.sealrun("verify").is_complete()
    project.sh("git checkout --quiet change")
    plain = project.commit({"wer": "0.09"}).sealrun("verify").is_complete()
    assert "has `worse_by`" in gate(project, plain.out).exits(3).stderr
    result = verify(project).exits(3, "weakened")
    assert sessions(result) == 1 and result.record["base"]["evidence"] == base.record["id"]
    (found,) = result.record["weakened"]
    assert "`wer` was 0.08 at the base, and is now 0.09" in found["message"]
    gate(project, result.out).exits(3)
    gate(project, "--accept", found["id"], result.out).exits(0)
    assert "not of the base" in verify(project, "--base-evidence", plain.out).exits(3).stderr


def test_the_base_is_measured_with_its_own_model(world):
    project = with_model(world).write({"model/weights.bin": "0.08"})
    add(project).commit(measuring("model/weights.bin"))
    add(branch(project, {"model/weights.bin": "0.11"}))
    assert "was 0.08 at the base" in verify(project).exits(3, "weakened").stderr
    project.sh("git checkout --quiet main")
    project.sealrun("golden", "restore").exits(0)
    base = project.sealrun("verify").is_complete()
    project.sh("git checkout --quiet change")
    project.sealrun("golden", "restore").exits(0)

    world.env["SEALRUN_HOME"] = str(world.folder / "another-machine")
    assert "the store lacks version" in verify(project).exits(3).stderr
    assert sessions(verify(project, "--base-evidence", base.out).exits(3, "weakened")) == 1
