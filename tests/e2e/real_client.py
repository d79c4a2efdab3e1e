"""The code that macOS gets, built for Linux with the feature `as-if-not-linux`.

`tests/rigs/macos` builds it and runs these tests. The ordinary binary stands for the Linux host.
Nothing here runs on a Mac.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import DEADLINE, PASSING, Project, snapshot, suite, wait_for
from models import IGNORE, MODEL, add, contents, with_model
from second_host import ON, SecondHost

RIG = Path(os.environ["SEALRUN_RIG"])
WITHOUT_LINUXS_FILES = 'mount -t tmpfs none /proc; mount -t tmpfs none /sys; exec "$@"'


@pytest.fixture(scope="session")
def client_binary(tools):
    return shutil.copy(RIG / "client", tools.sealrun.with_name("client"))


@pytest.fixture
def client(world, client_binary):
    """Runs the client in a project, with nothing in /proc or /sys."""
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", WITHOUT_LINUXS_FILES, "sh"]

    def run(project, *arguments):
        return world.finish(world.start([*wrapper, client_binary, *arguments], project.root))

    return run


@pytest.fixture
def folding_disk(world):
    """The folder of an exFAT disk, which keeps a name's case and ignores it, as a Mac's does."""
    programs, image = RIG / "exfat", world.folder / "disk.img"
    libraries = ":".join(str(file.parent) for file in programs.rglob("libfuse.so.2"))

    def call(*command):
        return subprocess.check_output(command, text=True, timeout=DEADLINE).strip()

    call("truncate", "--size", "64M", image)
    call(next(programs.rglob("mkfs.exfat")), image)
    folder, device = world.mkdir(world.folder / "disk"), call("losetup", "--find", "--show", image)
    try:
        mount = [next(programs.rglob("mount.exfat-fuse")), "-o", "umask=022", device, folder]
        subprocess.run(mount, env={"LD_LIBRARY_PATH": libraries}, check=True, timeout=DEADLINE)
        wait_for(folder.is_mount, "the mount")
        yield folder
        call("umount", folder)
    finally:
        call("losetup", "--detach", device)


def test_each_command_that_needs_a_sandbox_stops_before_it_writes(world, client):
    project = world.project(PASSING)
    before = snapshot(project.root)
    for command in [
        "run --out out -- true",
        "verify",
        "doctor",
        "doctor --json",
        "prove --auto",
        "prove --against HEAD",
        "audit",
        "bisect test_ok",
        "explain",
        "plan",
        "init --pin",
        "image import test_ok.py",
    ]:
        result = client(project, *command.split()).exits(125)
        assert "the sandbox needs Linux" in result.stderr and "`--on HOST`" in result.stderr
        assert result.stdout == ""
    assert snapshot(project.root) == before and not world.state.exists()
    client(project, "init").exits(0)
    assert (project / "sealrun.toml").exists()


def test_it_judges_a_hosts_evidence(world, client):
    project = world.project(suite("pass", "pass"))
    whole = project.sealrun("verify").is_complete().out
    shards = [project.sealrun("verify", "--shard", f"{n}/2").is_complete().out for n in (1, 2)]
    world.sh("git clone --quiet project clone")
    clone = Project(world, world.folder / "clone")
    archive = world.folder / "evidence.tar"
    client(clone, "gate").exits(3)
    client(clone, "merge", "--out", world.folder / "merged", *shards).exits(0)
    client(clone, "diff", "--exit-code", whole, whole).exits(0)
    client(clone, "evidence", "pack", world.folder / "merged", archive).exits(0)
    client(clone, "evidence", "check", archive).exits(0)
    assert "2 passed" in client(clone, "show", "--markdown", archive).exits(0).stdout
    client(clone, "gate", archive).exits(0)
    clone.sh("touch -r test_it.py ../time; sed -i s/pass/True/ test_it.py")
    clone.sh("touch -r ../time test_it.py")
    assert "not as the commit has it" in client(clone, "gate", archive).exits(3).stderr


def test_it_pins_from_evidence_and_says_what_it_could_not_try(world, client):
    project = world.project(suite("pass", "pytest.skip('no')"))
    pinned = client(project, "pin", project.sealrun("run").exits(0).out).exits(0)
    assert "cannot tell whether the sandbox makes a test skip" in pinned.stderr
    assert "the sandbox needs Linux" in pinned.stderr
    project.commit().sealrun("verify").is_complete()


def test_it_keeps_shares_and_promotes_artifacts(world, client):
    project = world.project(PASSING | IGNORE).write(MODEL)
    client(project, "golden", "add", "model").exits(0)
    remote = world.mkdir(world.folder / "remote")
    client(project.commit(), "golden", "push", "--remote", remote).exits(0)
    world.sh("rm -rf state project/model")
    client(project, "golden", "pull", "--remote", remote).exits(0)
    client(project, "golden", "restore").exits(0)
    assert contents(project / "model") == MODEL
    project.shell("printf better > model/weights.bin", "--retrain", "model").exits(0)
    client(project, "golden", "promote", "model").exits(0)
    assert contents(project / "model") == MODEL | {"model/weights.bin": "better"}
    client(project, "golden", "status").exits(0)
    client(project.commit(), "golden", "gc").exits(0)


def test_it_takes_and_discards_what_a_run_wrote(world, client):
    project = world.project(PASSING)
    project.shell("truncate --size 3M sparse; echo end >> sparse; echo x > other").exits(0)
    client(project, "take", "sparse").exits(0)
    assert (project / "sparse").read_bytes() == bytes(3 << 20) + b"end\n"
    assert project.held() == ["other"]
    client(project, "discard", "--all").exits(0)
    assert project.held() == []


@pytest.mark.needs_root("root")
def test_a_restore_does_not_write_one_name_over_another(world, client, folding_disk):
    project = with_model(world)
    world.sh("git clone --quiet project disk/clone")
    clone = Project(world, folding_disk / "clone")
    client(clone, "golden", "restore").exits(0)
    clone.sh("mv model/weights.bin away; mv away model/Weights.bin")
    assert "model/Weights.bin aside" in client(clone, "golden", "restore").exits(125).stderr
    clone.sh("mv model/Weights.bin away")
    client(clone, "golden", "restore").exits(0)
    assert contents(clone / "model") == MODEL

    twin = {"model/WEIGHTS.bin": "other"}
    add(project.write(twin))
    clone.sh("git pull --quiet")
    assert "case-sensitive disk" in client(clone, "golden", "restore").exits(125).stderr
    assert contents(clone / "model") == MODEL
    world.sh("mv disk/clone moved")
    moved = Project(world, world.folder / "moved")
    client(moved, "golden", "restore").exits(0)
    assert contents(moved / "model") == MODEL | twin


@pytest.mark.needs_root("root")
def test_take_does_not_write_one_name_over_another(world, client, folding_disk):
    project = world.project(PASSING, "disk/project")
    project.shell("printf 1 > best; printf 2 > BEST", "--workspace", "copy").exits(0)
    assert "BEST and best for one name" in client(project, "take", "--all").exits(125).stderr
    client(project, "take", "best").exits(0)
    project.sh("mv best first")
    client(project, "take", "BEST").exits(0)
    assert project.sh("cat first BEST") == "12"


@pytest.mark.needs_root("root")
def test_take_leaves_gits_folder_alone_under_any_spelling(world, client, folding_disk):
    project = world.project(PASSING, "disk/project")
    project.shell("mkdir .GIT; touch .GIT/stray kept", "--workspace", "copy").exits(0)
    client(project, "take", "--all").exits(0)
    assert (project / "kept").exists() and not (project / ".git/stray").exists()


def test_the_cure_of_another_host_ends_the_refusal(world, client_binary):
    SecondHost(world)
    project = with_model(world).commit(suite("pass"))

    # The stand-in for ssh needs /proc, and the client's own program is no use to a host.
    def client(*arguments):
        env = {"SEALRUN_HOST_BINARY": world.tools.sealrun}
        return world.finish(world.start([client_binary, *arguments], project.root, env))

    assert "--on HOST" in client("verify").exits(125).stderr
    for command in [["doctor", *ON], ["verify", *ON], ["gate"]]:
        client(*command).exits(0)
    client("run", *ON, "--", "sh", "-c", "printf new >model/weights.bin; echo x >made").exits(0)
    client("golden", "promote", "model").exits(0)
    client("take", "made").exits(0)
    assert (project / "model/weights.bin").read_text() == "new"
