"""The list of what a run changed, and `take`."""

import os

import pytest
from harness import workspaces

FILES = {"a.txt": "a", "same.txt": "same", "dir/b.txt": "b", "dir/deep/c.txt": "c"}


@workspaces
@pytest.mark.parametrize(
    ("script", "added", "modified", "deleted"),
    [
        ("echo x > a.txt; touch new; mkdir empty", "new empty", "a.txt", ""),
        (": >> same.txt; touch a.txt; printf b > dir/b.txt; mkdir t; rmdir t", "", "", ""),
        ("chmod +x a.txt; chmod 0 dir", "", "a.txt dir", ""),
        ("rm -r dir", "", "", "dir/b.txt dir/deep/c.txt"),
        ("rm -r dir; mkdir dir; printf b > dir/b.txt", "", "", "dir/deep/c.txt"),
        ("rm -r dir; ln -s a.txt dir", "", "dir", "dir/b.txt dir/deep/c.txt"),
        ("rm a.txt; mkdir a.txt; touch a.txt/in", "a.txt/in", "a.txt", ""),
        ("mv dir to; rm to/b.txt", "to/deep/c.txt", "", "dir/b.txt dir/deep/c.txt"),
        ("mv dir/deep up; mv dir up/in", "up/c.txt up/in/b.txt", "", "dir/b.txt dir/deep/c.txt"),
        ("mv dir away; mv away dir", "", "", ""),
        ("mkdir -p l/m; mkfifo l/m/fifo; chmod 0 l/m l", "l/m/fifo", "", ""),
    ],
)
def test_changes_are_listed_by_file(world, workspace, script, added, modified, deleted):
    result = world.project(FILES).shell(script, "--workspace", workspace).exits(0)
    kinds = {"added": added, "modified": modified, "deleted": deleted}
    assert result.changes == {path: kind for kind in kinds for path in kinds[kind].split()}
    assert all(path in result.stderr for path in result.changes)


def test_caches_are_left_out(world):
    result = world.project(FILES).shell("""
        mkdir -p dir/__pycache__ .pytest_cache/v target/debug
        touch dir/__pycache__/b.pyc .pytest_cache/v/x target/CACHEDIR.TAG target/debug/x .coverage
        touch a.txt; git status > /dev/null
    """)
    assert result.exits(0).changes == {".coverage": "added"}
    assert "pycache" not in result.stderr


def test_a_file_name_cannot_drive_the_terminal(world):
    result = world.project({}).python("open(b'a\\x1b[2J\\nsealrun: complete\\xff', 'w')")
    assert result.exits(0).changes == {"a\x1b[2J\nsealrun: complete\\xff": "added"}
    assert "\x1b" not in result.stderr and "\nsealrun: complete" not in result.stderr


def test_renaming_a_folder_of_an_overlay_works_or_the_summary_names_the_copy_workspace(world):
    project, code = world.project(FILES), "import os; os.rename('dir', 'moved')"
    result = project.python(code, "--workspace", "overlay")
    if world.uid == 0:
        result.exits(0)
    else:
        assert "`--workspace copy`" in result.exits(1).hints
    project.python(code, "--workspace", "copy").exits(0)


@workspaces
def test_take_copies_only_what_is_asked_for(world, workspace):
    project = world.project(FILES)
    script = "mkdir -p model/sub; echo w > model/sub/w; chmod 700 model/sub/w; ln -s sub model/l"
    project.shell(f"{script}; echo x > a.txt; rm dir/b.txt", "--workspace", workspace).exits(0)
    project.sealrun("take", "../model", cwd="dir").exits(0)
    assert (project / "model/sub/w").read_text() == "w\n"
    assert (project / "model/sub/w").stat().st_mode & 0o777 == 0o700
    assert os.readlink(project / "model/l") == "sub"
    assert project.sh("git status --porcelain") == "?? model/\n"
    project.sealrun("take", "dir/b.txt").exits(3)
    assert (project / "dir/b.txt").exists()


def test_take_finds_the_latest_run_that_wrote_the_path(world):
    project = world.project({})
    first = project.shell("echo 1 > .coverage").exits(0).record["id"]
    project.shell("echo 2 > .coverage").exits(0)
    for _ in range(6):
        project.shell("true").exits(0)
    project.sealrun("take", ".coverage").exits(0)
    assert (project / ".coverage").read_text() == "2\n"
    project.sealrun("take", "--force", "--run", first, ".coverage").exits(0)
    assert (project / ".coverage").read_text() == "1\n"
    assert first in project.sealrun("take", "--run", "../x", ".coverage").exits(2).stderr


def test_old_runs_are_pruned(world):
    project = world.project({})
    ids = [project.shell(f"echo {number} > file").record["id"] for number in range(7)]
    assert sorted(path.name for path in world.state.glob("runs/*/2*")) == ids[2:]
    assert not list(world.state.glob("runs/*/*/scratch"))


def test_take_does_not_overwrite_a_later_edit_and_sets_aside_what_it_replaces(world):
    project = world.project(FILES)
    project.shell("echo run > a.txt; touch new").exits(0)
    project.write({"a.txt": "my later edit"})
    assert "changed since run" in project.sealrun("take", ".").exits(3).stderr
    assert (project / "a.txt").read_text() == "my later edit" and not (project / "new").exists()
    project.sealrun("take", "--force", ".").exits(0)
    assert (project / "a.txt").read_text() == "run\n"
    assert [it.read_text() for it in world.state.glob("replaced/*/a.txt")] == ["my later edit"]


def test_take_follows_no_link_out_of_the_run_or_the_checkout(world):
    project = world.project({})
    world.write(world.folder / "outside/file", "host")
    project.shell(f"ln -s {world.folder}/outside link; mkdir dir; echo run > dir/file").exits(0)
    project.sealrun("take", "link/file").exits(3)
    assert not (project / "link").exists()
    project.sealrun("take", "../outside/file").exits(2)
    world.link(project / "dir", world.folder / "outside")
    project.sealrun("take", "--force", ".").exits(3)
    assert (world.folder / "outside/file").read_text() == "host"


def test_take_all_copies_what_the_last_run_wrote_apart_from_caches(world):
    project = world.project({"old": "old", "doomed": ""})
    project.shell("touch earlier").exits(0)
    script = "echo new > old; mkdir -p a/b __pycache__; touch a/b/c __pycache__/x.pyc; rm doomed"
    project.shell(script).exits(0)
    project.sealrun("take", "--all").exits(0)
    assert project.sh("git status --short --ignored -uall") == " M old\n?? a/b/c\n"
    project.sealrun("take", "--all", "old").exits(2)
