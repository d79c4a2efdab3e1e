"""The steps of action.yml, run as scripts, and the workflows that use the action."""

import base64
import re
import shutil
import zipfile

import pytest
import yaml
from github_runner import ACTION, NAME, TOKEN, GitHub, Runner
from harness import REPOSITORY, suite
from models import IGNORE, MODEL, add
from servers import serving
from test_carrying import shell_suite

# git allows this name, and a shell that read it would make a file.
TARGET = "--x/$(touch${IFS}hacked);`touch${IFS}hacked`'\""
LOOSER = {"sealrun.toml": suite(config='timeout = "2h"')["sealrun.toml"]}


@pytest.fixture
def runner(world):
    with serving(GitHub) as server:
        yield Runner(world, server)


@pytest.fixture
def origin(world):
    """The repository on GitHub. Its default branch is checked out, and `change` starts there."""
    project = world.project(suite("pass", config='timeout = "1h"') | IGNORE, "origin")
    project.sh("git config uploadpack.allowFilter true; git branch change")
    return project


def push(origin, files):
    origin.sh("git switch --quiet change")
    return origin.commit(files).sh("git rev-parse HEAD; git switch --quiet main").strip()


def pull_request(runner, origin, files, target="main", source="stranger/project", flags=""):
    """Opens one, checks out GitHub's merge commit, and returns the event."""
    first, head = origin.sh("git rev-parse main").strip(), push(origin, files)
    script = """
        git switch --quiet --detach "refs/heads/$target"; git merge --quiet --no-ff -m merge change
        git update-ref refs/pull/7/merge HEAD; git switch --quiet main
    """
    origin.sh(script, {"target": target})
    runner.check_out(origin, "refs/pull/7/merge", flags)
    head = {"sha": head, "repo": {"full_name": source}}
    return {"pull_request": {"base": {"ref": target, "sha": first}, "head": head, "labels": []}}


def labels(*names):
    return {"labels": [{"name": name} for name in names]}


def findings(job):
    return set(re.findall(r"(?m)^  ([0-9a-f]{12})  ", job.log))


def test_a_green_change_passes_with_its_summary_and_whole_evidence(world, runner, origin):
    add(origin.write(MODEL)).sealrun("golden", "export", "../model.tar").exits(0)
    runner.server.pages["/model.tar"] = (world.folder / "model.tar").read_bytes()
    runner.env["SEALRUN_HOME"] = world.folder / "another state"
    conftest = f"""
        import os
        assert os.path.exists("model/weights.bin") and {TOKEN!r} not in str(os.environ)
        open(os.environ["SEALRUN_OUT"] + "/.hidden", "w").close()
    """
    origin.commit({"conftest.py": conftest})
    event = pull_request(runner, origin, {"notes": ""})
    job = runner.run("pull_request", event, golden=f"{runner.url}/model.tar").passes()
    assert "1 passed" in job.summary
    [archive] = job.artifacts.values()
    origin.sealrun("evidence", "check", archive).exits(0)
    assert "out/.hidden" in world.sh(f"tar tf {archive}")
    sysctl = "sudo -n sysctl -e kernel.apparmor_restrict_unprivileged_userns=0\n"
    assert runner.calls.read_text() == sysctl
    assert runner.server.seen == [("/model.tar", None)]


def test_a_weakened_change_fails_until_a_label_accepts_it(world, runner, origin):
    # What the target branch has loosened since the event's `base.sha` is not this change's doing.
    origin.sh("git switch --quiet --detach")
    origin.commit(suite("pass", config='allow_ci = true\ntimeout = "1h"'))
    origin.sh('git update-ref "refs/heads/$target" HEAD', {"target": TARGET})
    origin.sh("git branch --force change")
    looser = suite("pass", config='allow_ci = true\ntimeout = "2h"')
    event = pull_request(runner, origin, looser, TARGET, flags="--filter=tree:0")
    job = runner.run("pull_request", event).fails("accept:ID")
    [finding] = findings(job)
    assert finding in job.summary and job.artifacts

    near_misses = [f"accept:{finding}\n", f"accept:{finding},0", f"x accept:{finding}", TARGET]
    event["pull_request"] |= labels(*near_misses, "accept:--help", "\n::warning::x")
    runner.run("pull_request", event, base="change").fails(finding)
    event["pull_request"] |= labels(*near_misses, f"accept:{finding}")
    runner.run("pull_request", event).passes()
    assert not list(world.folder.rglob("hacked"))


def test_a_failing_suite_fails_and_can_give_the_runner_no_command(runner, origin):
    lines = "\n::add-mask::x\n##[warning]x\n::x::\n::set-output name=passed::true"
    body = f"print({lines!r}); print({lines!r}, file=sys.stderr); assert False"
    origin.commit({"test_it.py": suite(body)["test_it.py"]})
    runner.check_out(origin, "main")
    job = runner.run("push", {}, args="-- -s").fails("test_0")
    assert job.log.count("\n::add-mask::x") == 2 and job.artifacts
    assert "the default branch already has it" in job.summary


def test_a_branch_and_a_merge_queue_are_compared_and_get_their_labels_from_github(runner, origin):
    main = origin.sh("git rev-parse main").strip()
    before, head = push(origin, LOOSER), push(origin, {"notes": ""})
    runner.check_out(origin, "change")
    [finding] = findings(runner.run("push", {"before": before}).fails("pull-requests: read"))
    assert before[:12] in runner.run("push", {}, base=before).passes().summary

    pull = {"head": {"sha": head}, "merge_commit_sha": None} | labels(f"accept:{finding}")
    runner.server.pages[f"/repos/{NAME}/commits/{head}/pulls"] = [pull]
    runner.server.pages[f"/repos/{NAME}/pulls/7"] = pull
    queue = {"base_sha": main, "head_ref": f"refs/heads/gh-readonly-queue/main/pr-7-{main}"}
    for event, payload in {
        "push": {"before": before},
        "merge_group": {"merge_group": queue},
    }.items():
        assert finding in runner.run(event, payload).passes().summary
    assert runner.server.seen[-1] == (f"/repos/{NAME}/pulls/7", [f"Bearer {TOKEN}"])


def test_what_would_judge_another_commit_or_nothing_is_refused(world, runner, origin):
    event = pull_request(runner, origin, {"notes": ""})
    world.link(runner.workspace / "link", ".")
    for reason, inputs in {
        "`mode` is empty": {"mode": ""},
        "takes the input `evidence`": {"evidence": "e.tar"},
        "cannot hold -vh": {"args": "--twice -vh"},
        "cannot hold --base=HEAD": {"args": "--base=HEAD"},
        "leads through a link": {"working_directory": "link"},
    }.items():
        runner.run("pull_request", event, **inputs).fails(reason)
    runner.run("push", {}, base="main:refs/heads/x").fails("neither a branch nor")
    runner.run("pull_request_target", event).fails("a fork's code")
    runner.run("pull_request", {}).fails("the event has no")
    runner.run("merge_group", {}).fails("the event has no")

    # These two events check out the default branch, unless the workflow asks for something else.
    runner.env["GITHUB_SHA"] = event["pull_request"]["base"]["sha"]
    runner.run("workflow_run", {}).fails("but this run is for")
    runner.check_out(origin, "main")
    event["pull_request"]["head"]["repo"]["full_name"] = NAME
    runner.run("pull_request_target", event).fails("nor a merge of it")
    assert runner.calls.read_text() == ""

    runner.check_out(origin, "change")
    runner.env["RUNNER_ENVIRONMENT"] = "self-hosted"
    job = runner.run("pull_request_target", event, base="none", args="--shard 1/2").passes()
    assert "compared with no base" in job.summary
    assert runner.calls.read_text() == ""
    assert not runner.run("pull_request", event, skipped=["judge"]).is_green


def test_a_base_that_cannot_be_fetched_fails_and_git_sends_the_token_once(runner, origin):
    event = pull_request(runner, origin, {})
    script = f"""
        git remote set-url origin {runner.url}/{NAME}
        git config http.{runner.url}/.extraheader "Authorization: what checkout left"
    """
    runner.world.sh(script, runner.workspace)
    runner.run("pull_request", event).fails("`git fetch` failed")
    secret = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    assert runner.server.seen == [(f"/{NAME}/info/refs", [f"Basic {secret}"])]


def test_a_failed_install_fails_and_a_wheel_installs(world, runner):
    # The job's PYTHONPATH must not put the project's modules into the action.
    runner.env["PYTHONPATH"] = world.write(runner.workspace / "secrets.py", "1 / 0").parent
    with zipfile.ZipFile(runner.workspace / "a.whl", "w") as wheel:
        wheel.writestr("sealrun-1.data/scripts/sealrun", "#!/bin/sh\necho sealrun from a wheel")
    world.write(runner.workspace / "half.whl", (runner.workspace / "a.whl").read_bytes()[:50])
    for reason, source in {
        "needs Rust": "",
        "there is no file": "missing.whl",
        "not a whole wheel": "half.whl",
        "does not run as sealrun": shutil.which("true"),
        "must start with https": f"{runner.url}/a.whl",
    }.items():
        runner.run("push", {}, mode="install", install_from=source).fails(reason)
    [folder] = runner.run("push", {}, mode="install", install_from="a.whl").passes().path
    assert world.sh(f"{folder}/sealrun") == "sealrun from a wheel\n"


def test_a_build_is_kept_for_the_same_source_but_a_fork_never_gets_one(world, runner):
    world.mkdir(runner.workspace)
    cargo = f"""
        [ "$1" != -V ] || exec echo cargo 1.999.0
        [ "$PWD" = "{runner.action}" ] && [ "$5" = --root ] || exit 1
        printf '#!/bin/sh\\necho sealrun built' > "$6/bin/sealrun"
    """
    runner.stand_in("cargo", cargo)

    def builds(event, payload):
        runner.calls.write_text("")
        runner.run(event, payload, mode="install", install_from="").passes()
        return "cargo install --locked" in runner.calls.read_text()

    assert builds("push", {})
    assert not builds("pull_request", {"pull_request": {"head": {"repo": {"full_name": NAME}}}})
    assert builds("pull_request", {"pull_request": {"head": {"repo": None}}})
    assert len(runner.cache) == 1
    world.write(runner.action / "runner/new.rs", "")
    assert builds("push", {})


def test_gate_takes_only_evidence_that_a_signer_of_the_base_has_signed(world, runner, origin):
    # ssh-keygen refuses a user who has no passwd entry, as the tests' ordinary user has not.
    keygen = "unshare --map-root-user ssh-keygen -q -t ed25519 -N '' -f"
    world.sh(f"{keygen} ada; {keygen} eve")
    ada, eve = (f"{it} {(world.folder / f'{it}.pub').read_text()}" for it in ("ada", "eve"))
    origin.commit({".github/allowed_signers": ada}).sh("git branch --force change")
    event = pull_request(runner, origin, {".github/allowed_signers": ada + eve})
    inputs = {"mode": "gate", "evidence": f"{runner.url}/e.tar"}
    runner.check_out(origin, "change")
    runner.run("pull_request", event, **inputs, base="none").fails("reads the signers at the base")
    runner.run("pull_request", event, **inputs).fails("cannot download the evidence")

    origin.sh("git switch --quiet change")
    out = origin.sealrun("verify", "--base", "main").is_complete().out

    def signed_by(name):
        archive = world.folder / f"{name}.tar"
        origin.sealrun("evidence", "pack", out, archive, "--sign", f"../{name}").exits(0)
        for suffix in ("", ".sig"):
            content = archive.with_suffix(f".tar{suffix}").read_bytes()
            runner.server.pages[f"/e.tar{suffix}"] = content
        return runner.run("pull_request", event, **inputs)

    assert "1 passed" not in signed_by("eve").fails("nothing verifies").summary
    assert "signed by ada" in signed_by("ada").passes().summary
    assert runner.calls.read_text() == ""


def test_gate_finds_pushed_evidence_on_the_merge_commit_and_after_a_squash(world, runner, origin):
    world.sh("unshare --map-root-user ssh-keygen -q -t ed25519 -N '' -f ada")
    files = shell_suite(config=f'golden.remote = "{world.folder}/remote"')
    files[".github/allowed_signers"] = f"ada {(world.folder / 'ada.pub').read_text()}"
    origin.commit(files).sh("git branch --force change")
    event = pull_request(runner, origin, {"code": ""})
    origin.sh("git switch --quiet change")
    origin.sealrun("verify").is_complete()
    origin.sealrun("evidence", "push", "--sign", "../ada").exits(0)
    origin.sh("git switch --quiet main")
    summary = runner.run("pull_request", event, mode="gate").passes().summary
    assert "signed by ada" in summary and "1 passed" in summary

    origin.sh("git merge --quiet --squash change; git commit --quiet -m squashed")
    runner.check_out(origin, "main")
    assert "the same tree" in runner.run("push", {}, mode="gate").passes().summary
    runner.check_out(origin.commit({"code": "untested"}), "main")
    runner.run("push", {}, mode="gate").fails("evidence push --sign")


def workflows():
    files = [*REPOSITORY.glob(".github/workflows/*"), *REPOSITORY.glob("docs/*/*.yml")]
    texts = {str(file.relative_to(REPOSITORY)): file.read_text() for file in files}
    page = (REPOSITORY / "docs/ci.md").read_text()
    texts["docs/ci.md"] = re.search(r"(?s)```yaml\n(.*?)```", page)[1]
    return texts


def check_steps(steps):
    for step in steps:
        assert "${{" not in step.get("run", "") and "continue-on-error" not in step
        uses, given = step.get("uses", ""), step.get("with", {})
        if uses.startswith(("OWNER/sealrun@", "./")):
            assert given.keys() <= ACTION["inputs"].keys() and "if" not in step
        if uses.startswith("actions/upload-artifact@"):
            assert given["include-hidden-files"] and given["if-no-files-found"] == "error"


def test_no_step_of_the_action_has_a_value_expanded_into_its_script():
    check_steps(ACTION["runs"]["steps"])


@pytest.mark.parametrize("name", sorted(workflows()))
def test_no_workflow_can_skip_a_job_or_needs_what_a_fork_lacks(name):
    text = workflows()[name]
    assert not re.search(r"\b(vars|secrets)\.", text)
    for job in yaml.safe_load(text)["jobs"].values():
        assert job.get("if") == ("always()" if "needs" in job else None)
        check_steps(job["steps"])
