"""Signed evidence, held against the real ssh-keygen."""

import shutil

import pytest
from harness import suite

VERIFY = "ssh-keygen -Y verify -f signers -I ada -n sealrun -s e.tar.sig < e.tar"


def key(world, name, kind="ed25519", passphrase=""):
    world.sh(f"ssh-keygen -q -t {kind} -N '{passphrase}' -f {name}")
    return (world.folder / f"{name}.pub").read_text()


def pack(project, *flags, **options):
    out = project.sealrun("verify").is_complete().out
    return project.sealrun("evidence", "pack", out, "../e.tar", *flags, **options)


def gate(project, *flags, signers="../signers"):
    return project.sealrun("gate", "--signers", signers, *flags, "../e.tar")


@pytest.fixture
def project(world):
    # ssh-keygen refuses a user who has no passwd entry, as the tests' ordinary user has not.
    script = f'#!/bin/sh\nexec unshare --map-root-user {shutil.which("ssh-keygen")} "$@"'
    shim = world.write(world.folder / "bin/ssh-keygen", script, 0o755)
    world.env["PATH"] = f"{shim.parent}:{world.env['PATH']}"
    return world.project(suite("pass"))


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "ecdsa -b 384", "rsa -b 2048"])
def test_sealrun_and_ssh_keygen_accept_each_others_signatures(world, project, kind):
    world.write(world.folder / "signers", "ada " + key(world, "ada", kind))
    pack(project, "--sign", "../ada").exits(0)
    world.sh(VERIFY)
    assert "signed by ada" in gate(project).exits(0).stderr
    world.sh("rm e.tar.sig; ssh-keygen -q -Y sign -n sealrun -f ada e.tar")
    gate(project).exits(0)


def test_a_key_with_a_passphrase_is_left_to_ssh_keygen(world, project):
    world.write(world.folder / "signers", "ada " + key(world, "ada", passphrase="sesame"))
    askpass = world.write(world.folder / "askpass", "#!/bin/sh\necho sesame", 0o755)
    env = {"SSH_ASKPASS": askpass, "SSH_ASKPASS_REQUIRE": "force"}
    pack(project, "--sign", "../ada", env=env).exits(0)
    gate(project).exits(0)
    assert "cannot sign" in pack(project, "--sign", "../signers").exits(2).stderr


def test_unsigned_altered_and_wrongly_signed_evidence_is_refused(world, project):
    world.write(world.folder / "signers", "ada " + key(world, "ada"))
    key(world, "eve")
    pack(project).exits(0)
    assert "with a signature beside it" in gate(project).exits(3).stderr
    project.sealrun("gate", "--signers", "../signers").exits(3)
    pack(project, "--sign", "../eve").exits(0)
    assert "does not allow" in gate(project).exits(3).stderr
    world.sh("rm e.tar.sig; ssh-keygen -q -Y sign -n git -f ada e.tar")
    assert "another purpose" in gate(project).exits(3).stderr
    pack(project, "--sign", "../ada").exits(0)
    pack(project).exits(0)
    assert "other content" in gate(project).exits(3).stderr
    world.write(world.folder / "e.tar.sig", "garbage")
    assert "cannot be read" in gate(project).exits(3).stderr


def test_the_options_of_a_signer_count(world, project):
    public = key(world, "ada")
    pack(project, "--sign", "../ada").exits(0)
    lines = {
        '\ufeff# maintainers\r\n\r\n"ada,Ada L" namespaces="git,seal*",valid-after="20200101Z"': 0,
        'ada Valid-Before="29990101"': 0,
        'ada namespaces="git"': 3,
        'ada namespaces="*,!sealrun"': 3,
        'ada valid-before="202001011200"': 3,
        'ada valid-after="29990101"': 3,
        "ada cert-authority": 3,
        "ada unknown-option": 2,
        "": 2,
    }
    for start, status in lines.items():
        world.write(
            world.folder / "signers", f"{start} {public.split(' ', 2)[0]} {public.split()[1]}\r\n"
        )
        gate(project).exits(status)


@pytest.mark.parametrize("typed", ["signers", "./sub/../signers"])
def test_a_change_cannot_add_its_own_signer(world, project, typed):
    ada, eve = key(world, "ada"), key(world, "eve")
    project.commit({"sub/a": ""}).sh("git branch before")
    project.commit({"signers": f"ada {ada}"}).sh("git checkout --quiet -b change")
    pack(project.commit({"signers": f"ada {ada}eve {eve}"}), "--sign", "../eve").exits(0)
    gate(project, signers=typed).exits(0)
    gate(project, "--base", "main", signers=typed).exits(3)
    assert "own signers" in gate(project, "--base", "before", signers=typed).exits(3).stderr
    world.write(world.folder / "elsewhere", f"eve {eve}")
    project.sh("ln -sf ../elsewhere signers")
    pack(project.commit(), "--sign", "../eve").exits(0)
    gate(project, "--base", "main", signers=typed).exits(3)
    pack(project, "--sign", "../ada").exits(0)
    gate(project, "--base", "main", signers=typed).exits(0)


def test_a_signer_who_was_removed_from_the_target_branch_cannot_sign_an_older_branch(
    world, project
):
    ada, eve = key(world, "ada"), key(world, "eve")
    unknown = "bob ssh-future@example.invalid AAAA\n"
    project.commit({"signers": f"{unknown}ada {ada}eve {eve}"}).sh("git branch change")
    project.commit({"signers": f"{unknown}ada {ada}"}).sh("git checkout --quiet change")
    pack(project.commit({"other": ""}), "--sign", "../eve").exits(0)
    assert "does not allow" in gate(project, "--base", "main", signers="signers").exits(3).stderr
    pack(project, "--sign", "../ada").exits(0)
    said = gate(project, "--base", "main", signers="signers").exits(0).stderr
    assert "line 1 of signers is not understood" in said
