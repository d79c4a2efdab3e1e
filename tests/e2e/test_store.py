"""Export, import and gc, and the store under faults."""

import hashlib
import io
import json
import os
import shutil
import tarfile

import pytest
from harness import read_until, snapshot, wait_for
from models import MODEL, add, contents, stored, versions, with_model

LARGE = 80 << 20


@pytest.fixture
def project(world):
    return with_model(world)


@pytest.fixture
def archive(world, project):
    """An export, and a machine that has nothing else."""
    file = world.folder / "golden.tar"
    project.sealrun("golden", "export", file).exits(0)
    shutil.rmtree(world.state)
    shutil.rmtree(project / "model")
    return file


def golden(project, *arguments, **options):
    return project.sealrun("golden", *arguments, **options)


def test_an_export_carries_everything_to_another_store(world, project):
    project.sh("cd model; mkdir empty; ln -s weights.bin link; chmod 700 weights.bin")
    before = snapshot(add(project) / "model")
    golden(project, "export", "../golden.tar").exits(0)
    first = (world.folder / "golden.tar").read_bytes()
    golden(project, "export", "../golden.tar").exits(0)
    assert (world.folder / "golden.tar").read_bytes() == first
    shutil.rmtree(project / "model")
    world.env |= {"SEALRUN_STORE": world.folder / "My Drive/store", "SEALRUN_HOME": None}
    golden(project, "import", "../golden.tar", cwd="../home").exits(0)
    project.verify().is_complete()
    golden(project, "restore").exits(0)
    assert snapshot(project / "model") == before


def test_export_overwrites_nothing_else_and_passes_on_no_corrupt_object(world, project):
    golden(project, "export", "test_ok.py").exits(2)
    golden(project, "export", "model/export.tar").exits(2)
    stored(world, "trained").chmod(0o644)
    stored(world, "trained").write_text("garbage")
    assert "weights.bin" in golden(project, "export", "out.tar").exits(3).stderr
    assert project.sh("git status --porcelain") == ""


def rewrite(archive, change):
    with tarfile.open(archive) as source:
        members = [[member, source.extractfile(member).read()] for member in source]
    change(members)
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as target:
        for member, content in members:
            member.size = len(content)
            target.addfile(member, io.BytesIO(content))


def member(name, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, link
    return [info, b"x" if kind == tarfile.REGTYPE else b""]


def in_index(old, new):
    """Edits the index and keeps its hash right, as no accident would."""

    def change(members):
        assert old.encode() in members[0][1]
        index = json.loads(members[0][1].replace(old.encode(), new.encode()))
        compact = json.dumps(index["versions"], separators=(",", ":")).encode()
        members[0][1] = json.dumps(index | {"sha256": hashlib.sha256(compact).hexdigest()}).encode()

    return change


def flip(number, old, new):
    def change(members):
        members[number][1] = members[number][1].replace(old, new)

    return change


BAD_ARCHIVES = {
    "parent": lambda members: members.insert(1, member("../../escaped")),
    "long-name": lambda members: members.insert(1, member("../" * 60 + "tmp/escaped")),
    "symlink": lambda members: members.insert(1, member("objects", tarfile.SYMTYPE, "../..")),
    "hard-link": lambda members: members.insert(1, member(members[1][0].name, tarfile.LNKTYPE)),
    "missing-object": lambda members: members.pop(),
    "no-index": lambda members: members.pop(0),
    "changed-object": lambda members: [flip(n, b"trained", b"TRAINED")(members) for n in (1, 2)],
    "changed-index": flip(0, b"vocab.txt", b"vocab.txx"),
    "name-in-index": in_index('"model":', '"../../../escaped":'),
    "entry-in-index": in_index('"weights.bin"', '"../escaped"'),
    "setuid-in-index": in_index('"mode": 420', '"mode": 2541'),
}


@pytest.mark.parametrize("change", BAD_ARCHIVES.values(), ids=BAD_ARCHIVES)
def test_a_bad_archive_imports_nothing(world, project, archive, change):
    rewrite(archive, change)
    assert "not a whole export" in golden(project, "import", archive).exits(3).stderr
    assert not list(world.folder.rglob("escaped*")) and not list(world.state.rglob("versions/*"))


def test_a_repacked_archive_imports_and_a_newer_or_cut_one_does_not(world, project, archive):
    whole = archive.read_bytes()
    for length in (0, 100, 700, whole.index(b"trained") + 3):
        archive.write_bytes(whole[:length])
        golden(project, "import", archive).exits(3)
    archive.write_bytes(whole)
    rewrite(archive, in_index("vocab.txt", "vocab.txt"))
    golden(project, "import", archive).exits(0)
    rewrite(archive, flip(0, b'"schema": 1', b'"schema": 9'))
    assert "upgrade sealrun" in golden(project, "import", archive).exits(2).stderr


def test_gc_keeps_what_was_added_promoted_or_rescued_whatever_its_age(world, project):
    def retrain(text):
        project.shell(f"echo -n {text} > model/weights.bin").exits(0)

    retrain("promoted")
    golden(project, "promote", "model").exits(0)
    golden(project.write({"model/weights.bin": "rescued"}), "restore").exits(0)
    retrain("superseded")
    world.write(stored(world, "orphan"), "orphan")
    world.write(world.state / "store/objects/notes.txt", "not sealrun's")
    before = snapshot(world.state / "store/objects")
    assert (
        "would remove model@"
        in golden(project, "gc", "--older-than", "0s", "--dry-run").exits(0).stdout
    )
    assert snapshot(world.state / "store/objects") == before

    golden(project, "gc", "--older-than", "0s").exits(0)
    assert sorted(versions(project).values()) == ["added", "promoted", "rescued"]
    texts = ["trained", "words", "promoted", "rescued", "superseded", "orphan"]
    assert [text for text in texts if stored(world, text).exists()] == texts[:4]
    assert (world.state / "store/objects/notes.txt").exists()

    by_reason = {reason: digest for digest, reason in versions(project).items()}
    golden(project, "gc", by_reason["promoted"], by_reason["added"]).exits(3)
    golden(project, "gc", "").exits(2)
    assert stored(world, "trained").exists()
    golden(project, "gc", f"model@{by_reason['added']}").exits(0)
    assert not stored(world, "trained").exists() and stored(world, "words").exists()


def test_gc_stops_at_a_version_that_it_cannot_read(world, project):
    add(project.write({"model/weights.bin": "newer"}))
    for version in world.state.glob("store/versions/model/*.json"):
        version.write_text("{")
    assert "corrupt" in golden(project, "gc").exits(3).stderr
    assert stored(world, "trained").exists()


def test_equal_files_are_stored_once(world, project):
    add(project.write({"model/twin.bin": "trained"}))
    assert len(list(world.state.glob("store/objects/*/*"))) == 2


def test_add_warns_of_a_store_that_will_vanish(world, project):
    assert "vanishes" in golden(project, "add", "model", env={"COLAB_RELEASE_TAG": "x"}).stderr
    mount = f'mount -t tmpfs tmpfs {world.state}; exec "$@"'
    world.with_own_mounts(mount)
    assert "is in memory" in golden(project, "add", "model").exits(0).stderr


def test_a_large_file_gets_a_progress_bar_on_a_terminal_only(world, project):
    project.write({"model/weights.bin": bytes(LARGE)})
    master, slave = os.openpty()
    process, _ = project.start("golden", "add", "model", stderr=slave, env={"TERM": "xterm"})
    assert b"/80.00 MiB" in read_until(master, b"commit it")
    world.finish(process).exits(0)
    os.close(master)
    os.close(slave)
    assert "80.00 MiB" not in golden(project, "add", "model").exits(0).stderr


def build_killer(world):
    """Builds a library that kills its process at the Nth call that changes a file."""
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdlib.h>
        int raise(int);
        typedef long (*Call)(long, long, long, long, long);
        static int calls;
        #define TRAP(name) long name(long a, long b, long c, long d, long e) { \\
            if (++calls == atoi(getenv("DIE_AT"))) raise(9); \\
            return ((Call)dlsym(RTLD_NEXT, #name))(a, b, c, d, e); }
        TRAP(write) TRAP(rename) TRAP(fsync) TRAP(unlink) TRAP(unlinkat) TRAP(mkdir) TRAP(chmod)
    """
    world.write(world.folder / "die.c", source)
    world.sh("cc -w -shared -fPIC die.c -o die.so -ldl")
    return world.folder / "die.so"


@pytest.mark.parametrize("verb", ["add", "restore", "promote", "import", "gc"])
def test_kill_9_at_each_step_loses_nothing(world, project, verb, kill_steps):
    killer = build_killer(world)
    golden(project, "export", "../golden.tar").exits(0)
    for text in ("superseded", "retrained"):
        run = project.shell(f"echo -n {text} > model/weights.bin").exits(0).record
    project.write({"model/weights.bin": "by hand", "model/notes": "mine"})
    superseded = set(versions(project)) - {
        run["golden"][0][k][:12] for k in ["digest", "rewritten"]
    }
    arguments = {
        "add": ["model"],
        "promote": ["model", "--run", run["id"]],
        "import": ["../golden.tar"],
        "gc": list(superseded),
    }.get(verb, [])
    world.sh("mkdir pristine; cp -a project state pristine")

    for step in kill_steps:
        world.sh("rm -rf project state; cp -a pristine/* .")
        result = golden(project, verb, *arguments, env={"LD_PRELOAD": killer, "DIE_AT": step})
        if result.status == 0:
            break
        result.exits(-9)
        for file in world.state.glob("store/objects/*/[0-9a-f]*"):
            assert file == stored(world, file.read_text())
        if verb != "gc":
            golden(project, verb, *arguments).exits(0)
        golden(project, "gc").exits(0)
        held = {
            text for text in ("trained", "retrained", "by hand", "mine") if is_kept(project, text)
        }
        assert len(held) == 4, f"killed at step {step}, only {held} are left"
        golden(project, "restore").exits(0)
        golden(project, "status").exits(0)
        assert not list(project.root.glob(".sealrun-*"))
    assert step > 2 and result.status == 0


def is_kept(project, text):
    return stored(project.world, text).exists() or text in contents(project / "model").values()


@pytest.mark.parametrize("verb", ["add", "restore"])
def test_a_full_disk_loses_nothing(world, project, verb):
    project.write({"model/weights.bin": bytes(4 << 20)})
    before = snapshot(project / "model"), (project / "golden/model.json").read_text()
    script = f"""
        cp -a {world.state}/store {world.folder}/copy
        mount -t tmpfs -o size=1m tmpfs {world.state}/store
        cp -a {world.folder}/copy/* {world.state}/store
        "$@" || echo status $?
        find {world.state}/store -name '.sealrun-*'
        "$1" golden log
    """
    world.with_own_mounts(script)
    result = golden(project, verb, "model").exits(0)
    assert result.stdout.startswith("status 125\nmodel: 1 version\n")
    assert "No space left" in result.stderr and "free some space" in result.stderr
    assert (snapshot(project / "model"), (project / "golden/model.json").read_text()) == before


def test_commands_at_once_lose_nothing(world, project):
    names = [f"runs/{number}" for number in range(4)]
    project.write({f"{name}/own": name for name in names})
    project.write({f"{name}/shared": "same" * 100_000 for name in names})
    project.write({"model/weights.bin": "by hand"})
    commands = [("add", name) for name in names] + [("restore", "model"), ("gc",)] * 3
    for process in [project.start("golden", *command)[0] for command in commands]:
        world.finish(process).exits(0)
    assert golden(project, "status").exits(0).stdout.count(": ok, in the store") == 5
    assert contents(project / "model") == MODEL and stored(world, "by hand").exists()


def test_gc_waits_for_a_command_that_has_objects_and_no_version_yet(world, project, archive):
    """An import from a pipe stands still between its last object and its version."""
    os.mkfifo(world.folder / "pipe")
    importing, _ = project.start("golden", "import", world.folder / "pipe")
    project.sh("git rm -rq golden")
    whole = archive.read_bytes()
    end = max(whole.rindex(b"trained"), whole.rindex(b"words")) + 512
    with open(os.open(world.folder / "pipe", os.O_RDWR), "wb", buffering=0) as pipe:
        pipe.write(whole[:end])
        wait_for(lambda: len(list(world.state.glob("store/objects/*/[0-9a-f]*"))) == 2, "objects")
        collecting, _ = project.start("golden", "gc")

        def is_waiting():
            with open("/proc/locks") as locks:
                return any("->" in line and f" {collecting.pid} " in line for line in locks)

        wait_for(lambda: is_waiting() or collecting.poll() is not None, "gc to wait or end")
        pipe.write(whole[end:])
    world.finish(importing).exits(0)
    world.finish(collecting).exits(0)
    assert stored(world, "trained").exists()
