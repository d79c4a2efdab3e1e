"""`sealrun evidence push`, and a `gate` that looks in the remote."""

import json
from urllib.parse import unquote

import records
from buckets import bucket
from harness import Project
from servers import Web, closed_port, serving
from test_carrying import DOCS, OMIT, said, shell_suite

FOLDER = 'golden.remote = "../remote"\n'


def push(project, *flags):
    return project.sealrun("evidence", "push", *flags)


def clone_of(project):
    project.world.sh(f"rm -rf clone; git clone --quiet --depth 1 file://{project.root} clone")
    return Project(project.world, project.world.folder / "clone")


def test_no_later_push_masks_signed_evidence_in_a_third_clone(world):
    keygen = "unshare --map-root-user ssh-keygen -q -t ed25519 -N '' -f"
    world.sh(f"{keygen} ada; {keygen} eve")
    signers = {"signers": f"ada {(world.folder / 'ada.pub').read_text()}"}
    project = world.project(shell_suite(config=FOLDER + OMIT) | DOCS | signers)
    out = project.sealrun("verify").is_complete().out
    project.sealrun("verify", "--env", "A=1").is_complete()
    assert "passed over the later run" in push(project, "--sign", "../ada").exits(0).stderr
    assert "push 1 " in push(project, "--sign", "../ada").exits(0).stderr

    tie = {"cause": "git-objects", "by": "suite", "detail": "x"}
    tied = records.rewritten(world, out, {"ties": [tie]})
    assert "no other commit" in push(project, tied, "--sign", "../ada").exits(0).stderr
    assert "unsigned" in push(project, out).exits(0).stderr
    project.sealrun("evidence", "pack", out, "../e.tar", "--sign", "../eve").exits(0)
    assert "the signed" in push(project, "../e.tar").exits(0).stderr
    failed = records.rewritten(world, out, {"complete": False})
    assert "not complete" in push(project, failed).exits(3).stderr
    [folder] = world.folder.glob("remote/evidence/1/trees/*")
    first = json.loads((folder / "1.json").read_text())
    for number, changes in enumerate([{"size": 1 << 40}, {"sha256": "../.."}, {"schema": 2}], 5):
        world.write(folder / f"{number}.json", json.dumps(first | changes))

    clone = clone_of(project.commit({"README.md": "typo"}))
    assert "by push 1 in ../remote, signed by ada" in said(clone, 0, "--signers", "signers")
    assert "use `--signers`" in said(clone, 0)
    assert "no evidence of this tree" in said(clone, 3, "--profile", "stub-gpu")

    archive = (
        world.folder / "remote/evidence/1/archives" / first["sha256"][:2] / first["sha256"][2:]
    )
    world.write(archive, archive.read_bytes()[::-1])
    refusal = said(clone, 3, "--signers", "signers")
    for words in ["is corrupt; push", "read git's", "not signed", "over 1 GiB", "a newer sealrun"]:
        assert words in refusal
    push(project).exits(0)
    assert "does not allow" not in said(clone, 0, "--signers", "signers")
    assert "it is of commit" in push(project.commit({"code": ""})).exits(3).stderr


def test_a_bucket_needs_only_get_and_put_and_a_push_that_is_cut_short_is_not_seen(world):
    project = world.project(shell_suite(config='golden.remote = "s3://models/ours"'))
    project.sealrun("verify").is_complete()
    clone = clone_of(project)
    with bucket(world) as server:
        server.allowed = "Get Put"
        said(project, 0)
        assert server.seen == []
        assert "cannot tell whether the remote" in said(clone, 3)

        for step in ["/archives/", "/trees/"]:
            server.before = lambda verb, key, step=step: verb == "PUT" and step in key and 400
            push(project).exits(125)
            assert "has no evidence of this tree" in said(clone, 3)

        def take_the_number_first(verb, key):
            if verb == "PUT" and key.endswith("/1.json"):
                server.files[key] = b"another's"

        server.before = take_the_number_first
        assert "push 2 " in push(project).exits(0).stderr
        assert b"another's" in server.files.values()
        said(clone, 0, "--out", "../accepted")
        clone.sealrun("evidence", "check", "../accepted").exits(0)


class Files(Web):
    def do_GET(self):
        file = self.server.folder / unquote(self.path).lstrip("/")
        self.reply(*((200, file.read_bytes()) if file.exists() else (404,)))


def test_a_web_server_can_only_be_read_and_one_that_is_down_is_not_taken_for_empty(world):
    project = world.project(shell_suite())
    project.sealrun("verify").is_complete()
    assert "this project has no remote" in push(project).exits(2).stderr
    push(project, "--remote", "../remote").exits(0)
    clone = clone_of(project)
    with serving(Files) as server:
        server.folder, address = world.folder, f"http://127.0.0.1:{server.port}"
        said(clone, 0, "--remote", f"{address}/remote")
        assert "its address is wrong" in said(clone, 3, "--remote", f"{address}/other")
        assert "can only be read" in push(project, "--remote", f"{address}/remote").exits(2).stderr
    world.env["SEALRUN_STALL_TIMEOUT"] = "100ms"
    with closed_port() as port:
        refusal = said(clone, 125, "--remote", f"http://127.0.0.1:{port}")
    assert "cannot tell whether" in refusal and "nothing verifies" not in refusal


def test_under_base_a_change_cannot_name_its_own_remote(world):
    project = world.project(shell_suite(config=FOLDER))
    world.mkdir(world.folder / "remote")
    project.commit(shell_suite(config='golden.remote = "../mine"')).sealrun("verify").is_complete()
    push(project).exits(0)
    world.env["SEALRUN_HOME"] = world.folder / "another state"
    said(project, 0)
    assert "`golden.remote` is read from the base" in said(project, 3, "--base", "HEAD^")
    said(project, 0, "--base", "HEAD^", "--remote", "../mine")
