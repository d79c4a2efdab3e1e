"""Renames and links work as they do bare, and cost none of the other promises."""

import os

import hosts
import pytest
from harness import PASSING, Project, snapshot, suite
from models import IGNORE, MODEL, add, contents, with_model
from test_origins import paths
from test_provenance import with_venv
from test_stale_builds import BUILD, NATIVE, make_older, with_products

FILES = {"dir/a": "a", "dir/sub/b": "b", "other/c": "c"}
MOVES = """
    import ctypes, itertools, os, signal, sys
    exchange = lambda a, b: ctypes.CDLL(None).renameat2(-100, a.encode(), -100, b.encode(), 2)
    keep = lambda a, b: ctypes.CDLL(None).renameat2(-100, a.encode(), -100, b.encode(), 1)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    places = ["/tmp", "/var/tmp", os.environ["HOME"], "dir", *sys.argv[1:]]
    for number, (here, there) in enumerate(itertools.permutations(places, 2)):
        old, new = f"{here}/old{number}", f"{there}/new{number}"
        with open(old, "w") as file:
            os.replace(old, new)
            file.write("late")
        assert open(new).read() == "late"
        os.link(new, old)
        assert os.path.samefile(old, new) and keep(old, new) == -1
        os.remove(old)
        os.makedirs(f"{old}/inner")
        assert exchange(old, new) == 0 and os.listdir(new) == ["inner"]
        os.remove(old)
        for _ in range(50):
            os.rename(new, old)
            assert keep(old, new) == 0
    signal.setitimer(signal.ITIMER_REAL, 0)
"""
SWAP = """
    import os, shutil, tempfile
    new = tempfile.mkdtemp(dir={!r})
    open(f"{{new}}/weights.bin", "w").write("better")
    os.rename("model", "old")
    os.rename("old/sub", f"{{new}}/sub")
    os.rename(new, "model")
    shutil.rmtree("old")
"""
FROM_TMP = "open('/tmp/new', 'w').close(); os.replace('/tmp/new', 'new')"
RETRAINED = MODEL | {"model/weights.bin": "better"}


def make_large(project, name):
    """Adds a file that is too large to copy, and takes no space."""
    project.sh(f"mkdir -p $(dirname {name}); truncate -s 2G {name}")


def copies(world, name):
    return list(world.state.glob(f"**/copy-*/**/{name}"))


@pytest.mark.parametrize("way", ["usual", "copy", "youki", "shared-proc", "in-home", "container"])
def test_files_and_folders_move_between_all_the_writable_places(world, way):
    shared = world.mkdir(world.folder / "shared")
    files = FILES | {"moves.py": MOVES, "sealrun.toml": f'host.share = ["{shared}"]'}
    project = world.project(files, name="home/code" if way == "in-home" else "project")
    hosts.imitate(world, way)
    if way == "container":
        hosts.state_on_an_overlay(world)
    flags = {"copy": ["--workspace", "copy"], "youki": ["--engine", "youki"]}.get(way, [])
    before = snapshot(project.root)
    result = project.sealrun("run", *flags, "--", "python", "moves.py", shared)
    if way == "youki" and world.uid != 0 and result.status == 125:
        assert "cgroup" in result.stderr
        return
    assert len(result.exits(0).changes) == 4
    assert snapshot(project.root) == before and os.listdir(shared) == []


@pytest.mark.parametrize("place", ["app", "team/app"])
def test_a_checkout_in_a_system_folder_takes_a_file_from_tmp(world, place):
    project = world.project(FILES, name=f"opt/{place}")
    world.write(world.folder / "opt/tool/version", "1")
    world.link(world.folder / "opt/link", "tool")
    hosts.contain(world, f"mount --bind {world.folder}/opt /opt; cd /opt/{place}", cover_proc=False)
    script = "touch /tmp/a; ln /tmp/a a; cat /opt/link/version; ! touch /opt/tool/new"
    result = project.shell(script).exits(0)
    assert (result.stdout, result.changes) == ("1", {"a": "added"})


def test_a_static_program_moves_a_file_from_tmp(world):
    source = """
        #include <stdio.h>
        int main(void) {
            return !fopen("/tmp/a", "w") || rename("/tmp/a", "a") || rename("dir", "b");
        }
    """
    project = world.project(FILES | {"move.c": source})
    project.sh("cc -static move.c -o move")
    assert project.sealrun("run", "--", "./move").exits(0).changes["a"] == "added"


def test_a_committed_folder_is_renamed_and_the_changes_are_the_difference(world):
    project = world.project(FILES)
    there_and_back = "r('dir', 'x'); r('x/sub', '/tmp/y'); r('x', 'z'); r('z', 'dir')"
    start = "from os import rename as r; "
    assert project.python(f"{start}{there_and_back}; r('/tmp/y', 'dir/sub')").exits(0).changes == {}
    result = project.python(f"{start}r('dir', 'x'); r('other', 'dir'); r('x/sub', 'other')")
    assert result.exits(0).changes == {
        **dict.fromkeys(["dir/a", "dir/sub/b", "other/c"], "deleted"),
        **dict.fromkeys(["dir/c", "other/b", "x/a"], "added"),
    }
    assert project.shell("cat dir/a dir/sub/b other/c; ls").exits(0).stdout == "abcdir\nother\n"


def test_a_write_through_a_link_reaches_no_later_run(world):
    project = world.project(FILES)
    result = project.shell("ln dir/a ~/a; ln other/c ~/c; printf more >> ~/a").exits(0)
    assert result.changes == {"dir/a": "modified"}
    assert project.shell("cat dir/a; printf later > other/c").exits(0).stdout == "a"
    project.sealrun("take", world.home / "a", world.home / "c").exits(0)
    assert [(world.home / name).read_text() for name in "ac"] == ["amore", "c"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_what_was_moved_is_held_under_its_last_name(world, is_killed):
    shared = world.mkdir(world.home / "shared")
    files = FILES | {"sealrun.toml": 'host.share = ["~/shared"]'}
    project = world.project(files, name="home/code")
    script = """printf 1 > /tmp/1; printf 2 > 2; printf 3 > ~/3; printf 4 > /tmp/4
        mv /tmp/1 1; mv 2 ~/2; mv ~/3 ~/shared/3; mv dir ~/dir; chmod 0 ~/.."""
    if is_killed:
        project.kill_after(script)
        project.sealrun("take", "--run", next(world.state.glob("runs/*/2*")).name, "1").exits(0)
    else:
        project.shell(script).exits(0)
    at_home = [f"{world.home}/{name}" for name in ["2", "dir/a", "dir/sub/b", "shared/3"]]
    assert set(project.held()) - {"1"} == {*at_home, "/tmp/4"}
    project.sealrun("take", "1", world.home / "2", shared / "3").exits(0)
    assert [it.read_text() for it in [project / "1", world.home / "2", shared / "3"]] == list("123")


def test_the_second_run_finds_what_the_first_moved(world):
    script = "if test -e dir; then mv dir ~/dir; else cat ~/dir/sub/b; mv ~/dir dir; fi"
    result = world.project(FILES).shell(script, "--twice")
    assert result.stdout == "b" and result.record["runs"][1]["changes"] == []


def test_the_folders_that_lead_to_the_checkout_stay_in_place(world):
    result = world.project(FILES).python("""
        import errno, os
        for folder in [os.getcwd(), os.path.dirname(os.getcwd()), os.environ["HOME"], "/var/tmp"]:
            try:
                os.rename(folder, "/tmp/moved" if folder != "/var/tmp" else folder + "2")
            except OSError as error:
                print(error.errno in (errno.EBUSY, errno.EACCES))
    """)
    assert result.exits(0).stdout.split() == ["True"] * 4


def test_sealrun_follows_no_link_that_a_suite_puts_in_front_of_its_copy(world):
    project = world.project(FILES).write({"new": "mine"})
    hosts.imitate(world, "guarded")
    before = snapshot(project.root)
    script = f'above=$(dirname "$PWD"); mv "$above" "$above.old"; ln -s {world.folder} "$above"'
    assert "cannot list the run's changes" in project.shell(script).stderr
    project.shell("true").exits(0)
    assert snapshot(project.root) == before


def test_only_root_writes_beside_the_private_folders_and_that_is_held(world):
    project, name = world.project({}), f"/{world.folder.name}"
    result = project.shell(f"! touch /run/a /dev/a /run/sealrun/a 2> /dev/null; echo x > {name}")
    assert (result.status == 0) == (world.uid == 0) and not os.path.exists(name)
    assert project.held() == ([name] if world.uid == 0 else [])


@pytest.mark.parametrize("way", ["small", "beside-large-data", "supplied", "overlay"])
def test_a_training_swaps_its_artifact_and_promote_takes_it(world, way):
    project = with_model(world)
    if way == "beside-large-data":
        make_large(project, "runs/data")
    if way == "supplied":
        project.sh("rm -r model")
    flags = ["--retrain", "model", *(["--workspace", "overlay"] if way == "overlay" else [])]
    assert project.shell("true", *flags).exits(0).changes == {}
    script = SWAP.format("/tmp" if way in ("small", "supplied") else ".")
    assert project.python(script, *flags).exits(0).changes["model/weights.bin"] == "modified"
    project.sealrun("golden", "promote", "model").exits(0)
    assert contents(project / "model") == RETRAINED


@pytest.mark.parametrize("is_supplied", [False, True])
@pytest.mark.slow
def test_a_large_artifact_is_not_copied_and_is_still_guarded(world, is_supplied):
    project = world.project(suite(f"open('model/weights.bin'); {FROM_TMP}") | IGNORE).write(MODEL)
    project.sh("cd model; seq 2000 | xargs touch")
    add(project)
    if is_supplied:
        project.sh("rm -r model")
    result = project.sealrun("verify").is_complete()
    assert [read["path"] for read in result.run["reads"]] == ["model/weights.bin"]
    assert copies(world, "test_it.py") and not copies(world, "weights.bin")
    project.commit(suite("os.remove('model/weights.bin')"))
    project.sealrun("verify").exits(3, "golden-damaged")


def test_large_data_is_laid_over_for_tests_and_stays_removable_for_a_training(world):
    project = world.project(suite(f"open('runs/data'); {FROM_TMP}") | IGNORE)
    make_large(project, "runs/data")
    assert project.sealrun("run").exits(0).changes == {"new": "added"}
    assert not copies(world, "data")
    result = project.shell("rm -r runs; touch /tmp/a; ln /tmp/a ~/a").exits(0)
    assert result.record["isolation"]["workspace"] == "overlay"


@pytest.mark.parametrize("flags", [[], ["--workspace", "copy"]], ids=str)
def test_a_copy_leaves_out_the_environments_and_lists_their_changes(world, flags):
    project, _ = with_venv(world, PASSING | {"node_modules/.gitignore": "*"})
    project.sh("git rm --quiet --cached --ignore-unmatch node_modules/.gitignore")
    project.write({"node_modules/a/index.js": ""})
    result = project.shell("rm node_modules/a/index.js; printf x > .venv/new", *flags).exits(0)
    assert result.changes == {"node_modules/a/index.js": "deleted", ".venv/new": "added"}
    assert result.record["isolation"]["workspace"] == "copy" and copies(world, "test_ok.py")
    assert not copies(world, "pyvenv.cfg") and not copies(world, "index.js")
    project.sealrun("take", ".venv/new").exits(0)
    assert (project / ".venv/new").read_text() == "x"


@pytest.mark.parametrize(
    "move",
    [
        "os.mkdir('/tmp/p'); os.rename('pkg/_fast.so', '/tmp/p/_fast.so')",
        "os.mkdir('/tmp/p'); os.link('pkg/_fast.so', '/tmp/p/_fast.so')",
        "os.rename('pkg', '/tmp/p')",
    ],
    ids=["rename", "link", "folder"],
)
def test_a_stale_library_is_found_under_another_name(world, move):
    project = with_products(world, f"{move}; ctypes.CDLL('/tmp/p/_fast.so')", NATIVE)
    project.sh(BUILD)
    project.sealrun("verify").is_complete()
    make_older(project / "pkg/_fast.so")
    assert paths(project.sealrun("verify"), "stale-build") == ["pkg/_fast.so"]


@pytest.mark.parametrize("is_linked", [False, True])
def test_git_finds_the_copy_clean_until_a_file_changes(world, is_linked):
    check = "git diff-index --quiet HEAD"
    project = world.project(FILES | {"sealrun.toml": f'setup.command = ["sh", "-c", "{check}"]'})
    if is_linked:
        project.sh("git worktree add --quiet ../linked")
        project = Project(world, world.folder / "linked")
    result = project.shell(f"{check}; printf b > dir/a; ! {check}").exits(0)
    assert result.changes == {"dir/a": "modified"} and project.held() == ["dir/a"]


def test_an_edit_to_gits_settings_is_still_listed(world):
    result = world.project(FILES).shell("git config my.key value").exits(0)
    assert result.changes == {".git/config": "modified"}


def test_a_folder_that_is_laid_over_the_copy_gets_a_hint_that_ends_the_failure(world):
    project = world.project(FILES)
    world.venv(project / ".venv")
    assert 'workspace = "overlay"' in project.shell("rm -r .venv").exits(1).hints
    project.write({"sealrun.toml": 'workspace = "overlay"'}).shell("rm -r .venv").exits(0)


def test_the_workspace_key_acts_as_the_option_which_wins(world):
    project = world.project({"sealrun.toml": 'workspace = "overlay"'})
    for flags, expected in [([], "overlay"), (["--workspace", "copy"], "copy")]:
        assert project.shell("true", *flags).exits(0).record["isolation"]["workspace"] == expected
    project.write({"sealrun.toml": 'workspace = "cpy"'})
    assert "did you mean `copy`?" in project.shell("true").exits(2).stderr


def test_a_source_that_the_set_up_reads_through_a_link_counts(world):
    config = 'setup.command = ["sh", "-ec", "ln a /tmp/a; cat /tmp/a > out"]'
    project = world.project({"a": "old", "sealrun.toml": config, ".gitignore": "out"})
    assert project.shell("cat out").exits(0).stdout == "old"
    assert project.commit({"a": "new"}).shell("cat out").exits(0).stdout == "new"


@pytest.mark.needs_root("user")
def test_an_ordinary_users_suite_can_mount_a_new_proc(world):
    command = "unshare --map-root-user --pid --fork --mount-proc"
    script = f"{command} sh -c 'echo $$; test ! -w /proc/sys/kernel/core_pattern'"
    assert world.project({}).shell(script).exits(0).stdout == "1\n"


def test_a_suite_whose_own_sandbox_is_refused_gets_a_hint(world):
    project = world.project({})
    message = "bwrap: Can't mount proc on /newroot/proc: Operation not permitted"
    assert "a sandbox of its own" in project.shell(f'echo "{message}"; exit 1').exits(1).hints
    assert "a sandbox of its own" not in project.shell("echo bwrap; exit 1").exits(1).hints
