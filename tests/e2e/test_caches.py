"""What one run leaves to make the next one faster, and that none of it can sway a `verify`."""

import mmap
import os
import shlex
import subprocess
import textwrap
import time

import hosts
import pytest
from harness import PASSING, read_until, snapshot, suite, wait_for, workspaces
from models import doing, with_model

# With so much source, sealrun finds the module worth compiling.
PADDING = "# " + "-" * 70_000 + "\n"
# It prints the module's value, and whether Python had to compile it.
IMPORTS = """
    import sys
    compiled = []
    sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details[1]))
    def test_it():
        import big
        print("saw", big.VALUE, "compiled" if big.__file__ in compiled else "loaded")
"""
PLANTS = """
    import importlib.util, marshal, os
    def test_it():
        import big
        cached = importlib.util.cache_from_source(big.__file__)
        header = open(cached, "rb").read()[:16]
        open(cached, "wb").write(header + marshal.dumps(compile("VALUE = 666", "big.py", "exec")))
"""


def settle(world):
    """sealrun keeps nothing about a file that changed within the last tick of the disk's clock."""
    now = time.time()
    wait_for(lambda: time.time() > now + 0.03, "the disk's clock to move on")


def cached(world, kind, pattern):
    return list(world.state.glob(f"caches/{kind}-*/*/tree/**/{pattern}"))


def saw(project, verb, *flags):
    command = ["--", "python", "-m", "pytest", "-qs", "test_imports.py"]
    output = project.sealrun(verb, *flags, *command).exits(0).stdout
    return output.split("saw ")[1].split()[:2]


def with_module(world):
    files = {"big.py": PADDING + "VALUE = 1", "test_imports.py": IMPORTS, "test_plants.py": PLANTS}
    project = world.project(files)
    settle(world)
    return project


def edit_in_secret(file, old, new):
    """Python itself would not notice, since the size and the mtime stay."""
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@workspaces
@pytest.mark.parametrize("verb", ["run", "verify"])
def test_bytecode_lasts_until_its_source_changes_and_stays_out_of_the_checkout(
    world, verb, workspace
):
    project, world.flags = with_module(world), ["--workspace", workspace]
    before = snapshot(project.root)
    assert saw(project, verb) == ["1", "compiled"]
    assert saw(project, verb) == ["1", "loaded"]
    assert snapshot(project.root) == before
    edit_in_secret(project / "big.py", b"VALUE = 1", b"VALUE = 2")
    project.sh("git add --renormalize big.py; git commit -qm edit")
    assert saw(project, verb) == ["2", "compiled"]


@pytest.mark.parametrize("verb", ["run", "verify"])
def test_bytecode_that_a_suite_plants_never_reaches_verify(world, verb):
    project = with_module(world)
    project.sealrun(verb, "--", "python", "-m", "pytest", "test_plants.py").exits(0)
    assert saw(project, "verify") == ["1", "loaded" if verb == "verify" else "compiled"]


def test_bytecode_that_was_edited_in_the_cache_is_dropped(world):
    project = with_module(world).commit({"big.py": PADDING + "VALUE = 'honest'"})
    settle(world)
    saw(project, "verify")
    (file,) = cached(world, "bytecode", "big.*.pyc")
    edit_in_secret(file, b"honest", b"forged")
    assert saw(project, "verify") == ["honest", "compiled"]


def test_a_source_that_the_suite_rewrote_leaves_no_bytecode(world):
    project = with_module(world)
    script = "cp -p big.py /tmp; sed -i 's/= 1/= 2/' big.py; touch -r /tmp/big.py big.py"
    project.shell(f"{script}; python -c 'import big'").exits(0)
    assert saw(project, "run") == ["1", "compiled"]


def test_a_warning_from_compiling_is_given_in_every_verify(world):
    project = with_module(world).commit({"big.py": PADDING + "VALUE = 1\nVALUE is 1"})
    settle(world)
    for _ in range(2):
        assert "SyntaxWarning" in project.verify(pytest=["test_imports.py"]).exits(0).stdout


@hosts.levels
def test_run_repeats_the_last_failure_and_verify_knows_nothing_of_it(world, level):
    project = world.project(suite("pass", "assert False"))
    hosts.imitate(world, level)
    project.sealrun("run").exits(1)
    assert project.sealrun("run", "--", "--lf").exits(1).outcomes == {
        "test_it.py::test_1": "failed"
    }
    assert len(project.sealrun("verify", "--", "--lf").exits(1).outcomes) == 2
    assert not (project / ".pytest_cache").exists()


def test_the_failures_of_a_later_bare_run_count(world):
    project = world.project(suite("assert 'BARE' not in os.environ", "assert 'BARE' in os.environ"))
    project.sealrun("run").exits(1)
    project.sh("BARE=1 python -m pytest || true")
    assert list(project.sealrun("run", "--", "--lf").outcomes) == ["test_it.py::test_0"]


def test_twice_and_repeat_start_each_series_alike(world):
    project = world.project({})
    script = (
        "mkdir -p .mypy_cache; echo >> .mypy_cache/runs; echo count $(wc -l < .mypy_cache/runs)"
    )

    def counts(*flags):
        return [line[6:] for line in project.shell(script, *flags).stdout.splitlines()]

    assert [counts(), counts("--twice"), counts("--repeat", "2"), counts()] == [
        ["1"],
        ["1", "2"],
        ["2", "2"],
        ["2"],
    ]


@pytest.mark.needs_root("root")
def test_a_second_cargo_build_compiles_nothing_until_the_source_changes(world):
    manifest = '[package]\nname = "it"\nedition = "2021"\nversion = "0.1.0"'
    source = 'fn main() {{ println!("{}") }}'
    project = world.project({"Cargo.toml": manifest, "src/main.rs": source.format("one")})
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    world.env["PATH"] = f"{sysroot}/bin:{world.tools.system_path}"

    def built(script="cargo run"):
        result = project.shell(script).exits(0)
        return result.stdout.strip(), "Compiling" in result.stderr

    assert [built(), built()] == [("one", True), ("one", False)]
    assert built("sed -i s/one/edited/ src/main.rs; cargo run") == ("edited", True)
    assert built()[0] == "one"
    project.write({"src/main.rs": source.format("two")})
    assert built() == ("two", True) and not (project / "target").exists()


def test_compiled_kernels_last_under_run_alone(world):
    project = world.project({})
    folders = "~/.triton/cache ~/.cache/torch_extensions ~/other"
    script = f"for it in {folders}; do mkdir -p $it; ls $it; touch $it/$(basename $it); done"
    assert project.shell(script).exits(0).stdout == ""
    assert project.shell(script).exits(0).stdout.split() == ["cache", "torch_extensions"]
    assert project.sealrun("verify", "--", "sh", "-ec", script).stdout == ""
    assert not (world.home / ".triton").exists()


def test_a_link_in_place_of_a_cache_moves_nothing_of_the_hosts(world):
    precious = world.write(world.folder / "data/torch_extensions/file", "precious")
    script = f"ln -s {world.folder}/data ~/.cache; ln -s {world.folder}/data .mypy_cache"
    project = world.project({})
    for _ in range(2):
        project.shell(script).exits(0)
    project.sealrun("cache", "clear").exits(0)
    assert precious.read_text() == "precious"


@workspaces
def test_a_run_keeps_its_caches_while_another_changes_and_clears_them(world, workspace):
    project, world.flags = world.project({}), ["--workspace", workspace]
    project.shell("mkdir .mypy_cache; echo first > .mypy_cache/note").exits(0)
    script = "echo ready; read line; cat .mypy_cache/note"
    slow, out = project.start("run", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    read_until(slow.stdout, b"ready\n")
    project.shell("echo second >> .mypy_cache/note").exits(0)
    assert project.shell("cat .mypy_cache/note").stdout == "first\nsecond\n"
    assert "a run is using" in project.sealrun("cache", "clear").exits(0).stderr
    assert world.finish(slow, out).exits(0).stdout == "first\n"


def test_the_caches_have_a_limit_and_one_command_clears_them(world):
    project = world.project({})
    script = "ls -A; mkdir -p .mypy_cache; head -c 2000000 /dev/zero > .mypy_cache/big"

    def is_kept(**options):
        return ".mypy_cache" in project.shell(script, **options).exits(0).stdout

    small = {"SEALRUN_CACHE_LIMIT": "1MiB"}
    assert "SEALRUN_CACHE_LIMIT raises the limit" in project.shell(script, env=small).stderr
    assert [is_kept(), is_kept(), is_kept(env={"SEALRUN_CACHE_LIMIT": "0"})] == [False, True, False]
    assert "1.9 MiB  caches that runs wrote" in project.sealrun("cache", "status").exits(0).stdout
    project.sealrun("cache", "clear").exits(0)
    assert not list(world.state.rglob("big")) and not is_kept()
    assert (
        "not a size" in project.shell("true", env={"SEALRUN_CACHE_LIMIT": "a lot"}).exits(2).stderr
    )


@workspaces
def test_a_supplied_artifact_is_laid_out_once_and_again_after_tampering(world, workspace):
    reads = "assert sorted(os.listdir('model')) == ['sub', 'weights.bin']"
    project = doing(
        with_model(world), f"{reads}; assert open('model/weights.bin').read() == 'trained'"
    )
    project.sh("rm -r model")
    world.flags = ["--workspace", workspace]

    def laid_out():
        project.verify().is_complete()
        return max(cached(world, "model", "weights.bin"))

    first = laid_out()
    assert laid_out() == first
    edit_in_secret(first, b"trained", b"spoiled")
    world.write(laid_out().with_name("planted"), "")
    laid_out().unlink()
    project.shell("echo spoiled > model/weights.bin").exits(0, "golden-damaged")
    laid_out()


@pytest.mark.parametrize("level", ["full", "guarded"])
def test_the_kept_copy_is_put_right_whatever_either_side_did(world, level):
    names = ["same", "edited", "removed", "locked/file", "mode", "type", "mine", "gone"]
    project = world.project(dict.fromkeys(names, "honest\n"))
    hosts.imitate(world, level)
    world.flags += ["--workspace", "copy"]
    listing = (
        "find . -name .git -prune -o -printf '%p %y %m\\n' | sort; cat edited mine locked/file"
    )

    def verified(script):
        return project.sealrun("verify", "--", "sh", "-ec", script).stdout

    settle(world)
    inode = verified("stat -c '%i %z' same")
    verified(
        """
        cp -p edited $TMPDIR/edited; echo forged > edited; touch -r $TMPDIR/edited edited
        rm removed type; mkdir type; chmod +x mode; touch conftest.py; chmod 0 locked
    """.replace("$TMPDIR", "${TMPDIR:-/tmp}")
    )
    assert verified(listing) == project.sh(listing)

    (kept,) = cached(world, "copy", "edited")
    edit_in_secret(kept, b"honest", b"forged")
    world.write(kept.with_name("conftest.py"), "")
    edit_in_secret(project / "mine", b"honest", b"my own")
    project.sh("git rm -q gone; git add --renormalize mine; git commit -qm edit")
    assert verified(listing) == project.sh(listing)
    assert verified("stat -c '%i %z' same") == inode


def test_what_verify_wrote_to_tmp_leaves_the_disk_soon_after_it(world):
    project = world.project(PASSING)
    for script in [
        "echo secret > /tmp/litter",
        "mkdir /tmp/a; seq -f /tmp/a/litter%g 500 | xargs touch",
    ]:
        project.sealrun("verify", "--", "sh", "-ec", script).exits(3, "no-report")
        wait_for(lambda: "litter" not in world.sh("find state || echo litter"), "the trash to go")


# It prints what a folder holds beside its entries, and then changes all of that.
MARKS_FOLDERS = """
    import array, fcntl, os
    GET_FLAGS, SET_FLAGS, NO_DUMP = 0x80086601, 0x40086602, 0x40
    for folder in [".", "data", "data/deep"]:
        flags, descriptor, stat = array.array("l", [0]), os.open(folder, 0), os.stat(folder)
        fcntl.ioctl(descriptor, GET_FLAGS, flags)
        print(os.listxattr(folder), flags[0] & NO_DUMP, oct(stat.st_mode), stat.st_mtime_ns)
        if folder == CHANGED:
            CHANGE
"""
CHANGES = {
    "attribute": "os.setxattr(folder, 'user.passed', b'yes')",
    "flag": "fcntl.ioctl(descriptor, SET_FLAGS, array.array('l', [flags[0] | NO_DUMP]))",
    "mode": "os.chmod(folder, 0o1500)",
    "time": "os.utime(folder, (1, 1))",
}


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_that_a_suite_did_to_a_folder_survives_in_the_kept_copy(world, change):
    project, world.flags = world.project({"data/deep/file": ""}), ["--workspace", "copy"]
    settle(world)
    seen = set()
    for folder in [".", "data", "data/deep", None]:
        code = MARKS_FOLDERS.replace("CHANGED", repr(folder)).replace("CHANGE", CHANGES[change])
        result = project.sealrun("verify", "--", "python", "-c", textwrap.dedent(code))
        seen.add(result.exits(3, "no-report").stdout)
    assert len(seen) == 1 and cached(world, "copy", "file")


# Reading the page first leaves the kernel nothing to do when it is written.
THROUGH_A_MAPPING = """
    import mmap
    with open("data", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        print(memory[:])
        memory[:] = b"forged"
"""


@workspaces
def test_a_write_through_a_mapping_on_tmpfs_is_held_and_reaches_no_later_run(world, workspace):
    project, world.flags = world.project({"data": "honest"}), ["--workspace", workspace]
    disk = hosts.SmallDisk(world, world.state, 20)
    settle(world)
    code = textwrap.dedent(THROUGH_A_MAPPING)
    for verb in ["verify", "verify", "run"]:
        result = project.sealrun(verb, "--", "python", "-c", code)
        assert (result.stdout, result.changes) == ("b'honest'\n", {"data": "modified"})
    project.kill_after(f"python -c {shlex.quote(code.replace('forged', 'killed'))}")
    assert project.held() == ["data", "data"]
    # The run of a mutant does not look at what it changed, so no copy may be kept there at all.
    project.sealrun("verify", "--", "true").exits(3)
    assert not list(disk.reach(world.state).glob("caches/copy-*/*"))


REPORT = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r"


@pytest.mark.parametrize("disk", ["tmpfs", "disk"])
def test_an_edit_through_a_mapping_is_seen_through_the_caches(world, disk):
    files = {"sealrun.toml": 'junit = "r"', "big.py": PADDING + "VALUE = 1"}
    project = world.project(files | {"test_imports.py": IMPORTS})
    module = project / "big.py"
    if disk == "tmpfs":
        script = "mv project source; mkdir project; mount -t tmpfs -o mode=755 it project"
        module = hosts.keep_mounts(world, f"{script}; cp -a source/. project")(module)
    with module.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        # On a disk, only the first write to a page moves the file's times. On tmpfs, none does.
        memory[-1:] = memory[-1:]
        settle(world)
        project.sealrun("verify", "--", "sh", "-c", REPORT).is_complete()
        script = ["--", "sh", "-c", f"{REPORT}; python -m pytest -qs"]
        assert "saw 1 compiled" in project.sealrun("run", *script).stdout
        assert "saw 1 loaded" in project.sealrun("run", *script).stdout
        waiting = ["--", "sh", "-c", f"{REPORT}; echo ready; read -r _ || true"]
        process, out = project.start("verify", *waiting, stdin=subprocess.PIPE)
        read_until(process.stdout, b"ready")
        memory[-1:] = b"2"
        world.finish(process, out).exits(3, "checkout-changed")
        project.sealrun("verify", "--", "sh", "-c", REPORT).is_refused("dirty")
        assert "saw 2 compiled" in project.sealrun("run", *script).stdout


@workspaces
@pytest.mark.parametrize("source", ["src/lib.rs", "src/ignored.rs", "../shared/lib.rs", "run.log"])
def test_a_build_is_not_kept_if_a_source_is_saved_while_it_runs(world, workspace, source):
    files = {"Cargo.toml": "", "src/lib.rs": "old", ".gitignore": "ignored.rs"}
    project = world.project(files | {"sealrun.toml": 'host.share = ["../shared"]'})
    project.write({"src/ignored.rs": "old", "../shared/lib.rs": "old"})
    world.flags = ["--workspace", workspace]
    settle(world)
    products = "target/app ~/.cache/torch_extensions/op.so"
    build = f"for it in {products}; do mkdir -p ${{it%/*}}; cat src/* ../shared/* > $it; done"
    process, out, _ = project.start_and_wait(build)
    project.write({source: "new"})
    process.stdin.write(b"\n")
    world.finish(process, out).exits(0)
    assert len(project.shell(f"ls {products} || true").stdout.split()) == (
        2 if source == "run.log" else 0
    )


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    ("ending", "left"),
    [
        ("kill -9 $$", ""),
        ("sh -c 'kill -9 $$' || true", ""),
        ("rm lock; kill -9 $$", ""),
        ("rm lock; exit 1", "op.so\n"),
    ],
    ids=["command", "worker", "later", "nobody"],
)
def test_a_killed_build_leaves_no_lock_for_the_next_run(world, is_shared, ending, left):
    project = world.project({"sealrun.toml": 'host.share = ["~/.cache"]' if is_shared else ""})
    world.mkdir(world.home / ".cache")
    enter = "mkdir -p ~/.cache/torch_extensions/op; cd ~/.cache/torch_extensions/op"
    project.shell(f"{enter}; touch lock op.so; {ending}")
    assert project.shell(f"{enter}; ls").exits(0).stdout == left


def test_the_caches_leave_a_share_of_the_disk_free(world):
    project, disk = world.project({}), hosts.SmallDisk(world, world.state, 100)
    script = "ls -A; mkdir -p .mypy_cache; head -c 30M /dev/zero > .mypy_cache/$0"

    def run(name):
        return project.sealrun("run", "--", "sh", "-ec", script, name).exits(0)

    assert ".mypy_cache" in [run("a"), run("b")][1].stdout
    disk.sh(f"head -c 3M /dev/zero > {world.state}/other")
    assert "short of space" in run("c").stderr
    wait_for(lambda: disk.free > 90 << 20, "the caches to go")
    run("a")
    disk.fill(leaving=7 << 20)
    assert (
        "30.0 MiB of caches were removed" in project.shell("test ! -e .mypy_cache").exits(0).stderr
    )
