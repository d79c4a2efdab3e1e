"""`--base`: a change cannot loosen the rules that judge it.

runner/verdict/src/base/tests.rs has the table of what loosens each rule.
"""

import json

import pytest
from harness import Project, suite
from models import IGNORE, MODEL, add, with_model


def branch(project, files):
    project.sh("git checkout --quiet -B change")
    return project.commit(files)


def findings(project, *flags):
    result = project.sealrun("verify", "--base", "main", *flags)
    found = result.record["weakened"]
    assert ("weakened" in result.codes) == any(not finding["accepted"] for finding in found)
    return found


def gate(project, *flags):
    return project.sealrun("gate", "--base", "main", *flags)


def changed(world, old, new):
    project = world.project({"sealrun.toml": f'command = ["true"]\n{old}'})
    return branch(project, {"sealrun.toml": f'command = ["true"]\n{new}'})


def bound(rule):
    return f"expect.properties.acc = {rule}"


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        ('expect.tests = ["a", "b"]', 'expect.tests = ["a"]'),
        ('expect.skips = ["*"]\nprofile.cpu.expect.skips = []', 'expect.skips = ["*"]'),
    ],
    ids=["list", "profile"],
)
def test_loosening_a_rule_is_a_finding_and_tightening_it_is_not(world, strict, loose):
    project = changed(world, strict, loose)
    assert "than its base, in 1 way" in gate(project).exits(3).stderr
    project.sh("git branch --force main")
    project.commit({"sealrun.toml": f'command = ["true"]\n{strict}'})
    assert "nothing verifies" in gate(project).exits(3).stderr


def test_rules_that_cannot_be_read_at_the_base_are_a_finding(world):
    assert "than its base, in 1 way" in gate(changed(world, "not toml", "")).exits(3).stderr


def lowered(world, to="0.1"):
    test = "record_property('acc', 0.5)"
    project = world.project(suite(test, config=bound("{ min = 0.8 }")))
    return branch(project, suite(test, config=bound(f"{{ min = {to} }}")))


def test_a_finding_says_old_and_new_and_only_its_id_accepts_it(world):
    project = lowered(world)
    plain = project.sealrun("verify").is_complete()
    result = project.sealrun("verify", "--base", "main").exits(3, "weakened")
    (found,) = result.record["weakened"]
    assert found["message"] == "expect.properties.acc was at least 0.8, and is now at least 0.1"
    assert f"{found['id']}  {found['message']}" in result.stderr
    assert len(result.record["runs"]) == 1 and not (result.out / "base-tests").exists()
    page = project.sealrun("show", "--markdown", result.out).stdout
    assert page.index(found["id"]) < page.index("| commit |")

    accepted = project.sealrun("verify", "--base", "main", "--accept", found["id"]).is_complete()
    assert accepted.record["weakened"] == [found | {"accepted": True}]
    project.sealrun("evidence", "check", accepted.out).exits(0)
    assert found["id"] in gate(project, accepted.out).exits(3).stderr
    gate(project, "--accept", found["id"], plain.out).exits(0)


def test_an_id_outlasts_a_rebase_and_does_not_cover_a_further_loosening(world):
    project = lowered(world)
    (first,) = findings(project)
    project.sh("git checkout --quiet main")
    project.commit({"other": ""}).sh("git checkout --quiet change")
    assert findings(project) == [first]
    project.sh("git rebase --quiet main")
    assert findings(project) == [first]
    project.commit(suite("record_property('acc', 0.5)", config=bound("{ min = 0.0 }")))
    assert [found["accepted"] for found in findings(project, "--accept", first["id"])] == [False]


def test_a_rule_that_main_tightened_later_is_not_held_against_the_change(world):
    project = world.project(suite("pass", config='expect.skips = ["*"]'))
    project.sh("git branch change")
    project.commit(suite("pass")).sh("git checkout --quiet change")
    project.commit({"other": ""}).sealrun("verify", "--base", "main").is_complete()


def test_a_nearer_configuration_does_not_escape_the_comparison(world):
    project = world.project({"sealrun.toml": 'command = ["true"]\n' + bound("1"), "sub/a": ""})
    branch(project, {"sub/sealrun.toml": 'command = ["true"]'})
    assert "properties.acc" in project.sealrun("gate", "--base", "main", cwd="sub").exits(3).stderr


def test_a_pinned_test_that_may_now_skip_is_a_finding_and_a_new_one_is_not(world):
    config = 'command = ["true"]\nexpect.tests = "list"'
    project = world.project({"sealrun.toml": config, "list": "a\nb\n"})
    said = gate(branch(project, {"list": "a\nmay-skip b\nmay-skip c\n"})).exits(3).stderr
    assert "in 1 way" in said and "b had to pass, and may now skip" in said


def test_a_new_model_is_listed_and_a_wider_mutable_or_a_lost_manifest_is_a_finding(world):
    project = with_model(world).commit(suite("pass"))
    add(branch(project, {"model/weights.bin": "better"}))
    result = project.sealrun("verify", "--base", "main").is_complete()
    assert "`model` was version" in result.stderr
    add(project, "--mutable", "*")
    assert [found["kind"] for found in findings(project)] == ["golden.mutable"]
    project.sh("git rm -rq golden")
    assert [found["kind"] for found in findings(project.commit())] == ["golden"]


def test_adopting_sealrun_is_no_finding(world):
    project = world.project(IGNORE | {"test_it.py": suite("pass")["test_it.py"]}).write(MODEL)
    add(branch(project, suite("pass", config='expect.skips = ["a"]')))
    assert "no rules to compare" in project.sealrun("verify", "--base", "main").is_complete().stderr


def test_a_shallow_clone_is_given_the_command_that_fetches_the_base(world):
    lowered(world)
    world.sh(f"git clone --quiet --depth 1 --branch change file://{world.folder}/project clone")
    clone = Project(world, world.folder / "clone")
    said = clone.sealrun("verify", "--base", "origin/main").exits(3).stderr
    clone.sh(said.split("`")[1])
    clone.sealrun("verify", "--base", "origin/main").exits(3, "weakened")
    assert "no commit mian" in clone.sealrun("verify", "--base", "mian").exits(2).stderr
    clone.sealrun("verify", "--base", "origin/main", "--shard", "1/2").exits(2)


def test_diff_shows_the_rules_that_changed(world):
    project = lowered(world, to="0.4")
    after = project.sealrun("verify").out
    project.sh("git checkout --quiet main")
    rows = project.sealrun("diff", "--json", project.sealrun("verify").out, after).json
    (row,) = [row for row in rows if row["section"] == "rules"]
    assert row["name"] == "expect.properties.acc"
    assert [json.loads(row[side]) for side in "ab"] == [{"min": 0.8}, {"min": 0.4}]


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
def test_a_partial_clone_is_given_the_command_that_fetches_the_bases_rules(world, left_out):
    project = changed(world, bound("{ min = 0.8 }"), bound("{ min = 0.1 }"))
    project.sh("git config uploadpack.allowFilter true")
    world.sh(f"git clone --quiet --filter={left_out} --branch change file://{project.root} clone")
    clone = Project(world, world.folder / "clone")
    said = clone.sealrun("gate", "--base", "origin/main").exits(3).stderr
    assert "has not fetched" in said
    clone.sh(said.split("`")[1])
    assert "was at least 0.8" in clone.sealrun("gate", "--base", "origin/main").exits(3).stderr


def test_the_bases_rules_are_read_through_a_link_unless_it_leaves_the_checkout(world):
    project = world.project({"rules/all.toml": 'command = ["true"]\n' + bound("1")})
    project.sh("ln -s rules folder; ln -s ./folder/all.toml sealrun.toml")
    branch(project.commit(), {"rules/all.toml": 'command = ["true"]'})
    assert "properties.acc was 1" in gate(project).exits(3).stderr
    project.sh("ln -sf ../elsewhere sealrun.toml; git commit -qam out; git branch --force main")
    project.sh("git checkout --quiet HEAD~ sealrun.toml")
    assert "leads out of the checkout" in gate(project.commit()).exits(3).stderr
