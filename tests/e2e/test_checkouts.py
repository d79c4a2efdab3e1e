"""Honest checkouts are clean."""

import hashlib

import pytest
from harness import PASSING, Project, snapshot
from hosts import imitate


def test_git_works_in_a_linked_worktree_without_writing_to_the_host(world):
    main = world.project(PASSING)
    main.sh("git worktree add --quiet ../linked")
    linked = Project(world, world.folder / "linked")
    before = snapshot(main.root)
    commit = "git -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m in"
    result = linked.shell(f"{commit}; git log --format=%s; ls -A {main.root}").exits(0)
    assert result.stdout.split() == ["in", "change", ".git"]
    assert linked.verify().is_complete().record["commit"] == main.sh("git rev-parse HEAD").strip()
    assert snapshot(main.root) == before


def test_submodules_are_held_to_the_same_rules(world):
    world.project({"lib.py": "", ".gitignore": "*.so"}, name="library")
    project = world.project(PASSING)
    project.sh("git submodule --quiet add ../library vendor/lib")
    project.commit().write({"vendor/lib/built.so": ""})
    assert project.verify().is_complete().record["checkout"]["hidden"] == ["vendor/lib/built.so"]
    assert project.shell("git log --format=%s", cwd="vendor/lib").exits(0).stdout == "change\n"

    project.write({"vendor/lib/lib.py": "edited", "vendor/lib/conftest.py": ""})
    project.sh("git config submodule.vendor/lib.ignore all")
    result = project.verify().is_refused("dirty", "untracked")
    assert result.problem("dirty")["paths"] == ["vendor/lib/lib.py"]
    assert result.problem("untracked")["paths"] == ["vendor/lib/conftest.py"]
    project.sh("cd vendor/lib; git add --all; git commit -qm moved")
    assert project.verify().is_refused("dirty").problem("dirty")["paths"] == ["vendor/lib"]
    project.sh("git submodule --quiet deinit --force --all")
    assert "vendor/lib is not checked out" in project.verify().is_complete().stderr


@pytest.mark.parametrize(
    ("clone", "attributes"),
    [
        ("--config core.autocrlf=true", "*.bin binary\n"),
        ("", "* text eol=crlf\n"),
        ("", "*.py text eol=crlf ident\n"),
    ],
)
def test_converted_line_endings_are_clean_and_edits_among_them_are_not(world, clone, attributes):
    odd = 'a "quoted"\nname.py'
    world.project(PASSING | {".gitattributes": attributes, odd: "# $Id$\n"}, name="origin")
    world.sh(f"git clone --quiet {clone} origin project")
    project = Project(world, world.folder / "project")
    assert b"\r\n" in (project / "test_ok.py").read_bytes()
    project.verify().is_complete()
    result = project.write({odd: b"# edited\r\n"}).verify().is_refused("dirty")
    assert result.problem("dirty")["paths"] == [odd]


def test_line_endings_that_nothing_asked_for_are_an_edit(world):
    project = world.project(PASSING | {"data.txt": "a\n"})
    project.write({"data.txt": b"a\r\n"}).verify().is_refused("dirty")


def test_lfs_content_is_clean_only_if_it_matches_its_pointer(world):
    content = b"weights" * 1000
    pointer = f"""\
        version https://git-lfs.github.com/spec/v1
        oid sha256:{hashlib.sha256(content).hexdigest()}
        size {len(content)}
    """
    project = world.project(PASSING | {".gitattributes": "*.bin filter=lfs", "w.bin": pointer})
    project.verify().is_complete()
    project.write({"w.bin": content}).verify().is_complete()
    project.write({"w.bin": content[::-1]}).verify().is_refused("dirty")


@pytest.mark.parametrize("options", ["--depth 1 file://$PWD/origin", "--shared origin"])
def test_shallow_and_borrowing_clones_are_clean(world, options):
    world.project(PASSING, name="origin").commit({"more": ""})
    world.sh(f"git clone --quiet {options} project")
    project = Project(world, world.folder / "project")
    project.verify().is_complete()
    assert project.shell("git show HEAD:test_ok.py").exits(0).stdout == PASSING["test_ok.py"]


@pytest.mark.parametrize("level", ["full", "guarded"])
def test_git_inside_follows_a_chain_of_borrowed_objects(world, level):
    imitate(world, level)
    world.project({"first": "1"}, name="é first")
    world.project({"lib.py": "2"}, name="library")
    world.sh("""
        git clone -q --shared "é first" deep/second; ln -s deep/second link
        git clone -q --shared deep/second project; git clone -q --bare --shared library cache
        printf '# old\\n"../../../../\\\\303\\\\251 first/.git/objects"\\n' \\
            > deep/second/.git/objects/info/alternates
        echo ../../../link/.git/objects > project/.git/objects/info/alternates
        cd project; git submodule --quiet add --reference ../cache "file://$PWD/../cache" vendor/lib
    """)
    project = Project(world, world.folder / "project").commit()
    script = "git show HEAD:first; git -C vendor/lib show HEAD:lib.py"
    assert project.shell(script).exits(0).stdout == project.sh(script) == "12"


def test_a_sha256_repository_with_links_is_clean(world):
    world.env["GIT_DEFAULT_HASH"] = "sha256"
    project = world.project(PASSING)
    world.link(project / "link", "test_ok.py")
    assert len(project.commit().verify().is_complete().record["commit"]) == 64
    project.sh("ln -sfn elsewhere link")
    project.verify().is_refused("dirty")


def test_the_nearest_configuration_of_a_monorepo_is_used(world):
    files = {
        "sealrun.toml": 'command = ["false"]',
        "api/sealrun.toml": 'command = ["pytest"]',
        "api/tests/test_ok.py": PASSING["test_ok.py"],
        "api/src/app.py": "",
    }
    result = world.project(files).sealrun("verify", cwd="api/src").is_complete()
    assert result.record["cwd"] == "api"


@pytest.mark.parametrize(
    "script",
    [
        "git checkout --quiet --detach",
        "git checkout --quiet -b a/b; git pack-refs --all",
        "git symbolic-ref refs/heads/alias refs/heads/main; git symbolic-ref HEAD refs/heads/alias",
        "git pack-refs --all; git commit --quiet --allow-empty --message later",
    ],
)
def test_the_commit_is_the_one_that_git_names_however_head_is_kept(world, script):
    project = world.project({})
    project.sh(script)
    assert (
        project.shell("true").exits(0).record["commit"] == project.sh("git rev-parse HEAD").strip()
    )
