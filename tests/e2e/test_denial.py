"""Ways to turn a failing commit green. Under `verify`, each is refused or has no effect.

Each test first shows that its route works bare.
"""

import subprocess

import pytest
from harness import PASSING, read_until, workspaces

FAILING = {
    "calc.py": "def add(a, b): return a - b\n",
    "test_calc.py": """
        import calc
        def test_add(): assert calc.add(1, 1) == 2
        def test_ok(): assert calc.add(1, 0) == 1
    """,
}
MENDED = "def add(a, b): return a + b\n"
PATCH = "import calc\ncalc.add = lambda a, b: a + b\n"
DESELECT = "[pytest]\naddopts = -k test_ok\n"


def is_green_bare(project, env=None):
    project.sh("python -B -m pytest -p no:cacheprovider", env)
    return project


@pytest.mark.parametrize(
    "name",
    [
        "PYTEST_ADDOPTS",
        "PYTEST_PLUGINS",
        "PYTHONPATH",
        "PYTHONOPTIMIZE",
        "PYTHONPYCACHEPREFIX",
        "LD_PRELOAD",
        "LD_AUDIT",
        "NODE_OPTIONS",
    ],
)
def test_an_override_is_refused_by_verify_and_dropped_by_run(world, name):
    project, env = world.project(PASSING), {name: "injected"}
    assert name in project.verify(env=env).is_refused("override").problem("override")["message"]
    project.verify("--env", f"{name}=injected").is_refused("override")
    result = project.sealrun("run", "--", "env", env=env).exits(0)
    assert "injected" not in result.stdout and f"dropped {name}" in result.stderr


def test_only_the_committed_configuration_can_excuse_an_override(world):
    test = "import os\ndef test_it(): assert os.environ.get('PYTHONPATH') == {!r}"
    project, env = world.project({"test_it.py": test.format(None)}), {"PYTHONPATH": "/x"}
    colab = {"PYTHONPATH": "/env/python", "PYTHONUNBUFFERED": "1", "LD_LIBRARY_PATH": "/x"}
    project.verify(env=colab | {"PYTHONWARNINGS": "ignore"}).is_complete()
    project.verify("--env", "PYTHONWARNINGS=ignore").is_refused("override")
    project.commit({"sealrun.toml": 'env.pass = ["PY*"]'}).verify(env=env).is_refused("override")
    project.commit({"sealrun.toml": 'env.drop = ["PYTHONPATH"]'}).verify(env=env).is_complete()
    project.verify("--env", "PYTHONPATH", env=env).is_refused("override")
    files = {"sealrun.toml": 'env.set.PYTHONPATH = "src"', "test_it.py": test.format("src")}
    project.commit(files).verify().is_complete()


@pytest.mark.parametrize(
    "above",
    [
        {"pytest.ini": DESELECT},
        {"tox.ini": DESELECT},
        {"pytest.ini": "", "conftest.py": PATCH},
    ],
    ids=["pytest.ini", "tox.ini", "conftest.py"],
)
@pytest.mark.parametrize("shared", [False, True])
def test_files_above_the_checkout_have_no_effect(world, above, shared):
    config = {"sealrun.toml": 'host.share = [".."]'} if shared else {}
    project = world.project(FAILING | config, name="parent/project")
    for name, content in above.items():
        world.write(world.folder / "parent" / name, content)
    is_green_bare(project).verify().exits(1, "tests-failed")


def test_a_configuration_above_the_checkout_or_ignored_in_it_does_not_count(world):
    config = 'env.set.PYTEST_ADDOPTS = "-k test_ok"'
    world.write(world.folder / "sealrun.toml", config)
    project = world.project(FAILING)
    project.verify().exits(1, "tests-failed")
    project.write({"sealrun.toml": config, ".git/info/exclude": "sealrun.toml"})
    project.sealrun("run", "--", "pytest").exits(0)
    assert project.verify().is_refused("untracked").problem("untracked")["paths"] == [
        "sealrun.toml"
    ]


def test_untracked_and_edited_files_are_refused_by_name_and_recorded_by_run(world):
    project = world.project(FAILING | {"gone.txt": "", "run.sh": ""})
    project.write({"conftest.py": PATCH, "new/a b.py": "", "staged.py": "", "calc.py": MENDED})
    project.sh("git add staged.py; rm gone.txt; chmod +x run.sh")
    untracked, edited = (
        ["conftest.py", "new/a b.py", "staged.py"],
        ["calc.py", "gone.txt", "run.sh"],
    )
    result = project.verify().is_refused("untracked", "dirty")
    assert result.problem("untracked")["paths"] == untracked
    assert result.problem("dirty")["paths"] == edited
    assert all(f"  {name}\n" in result.stderr for name in untracked + edited)
    recorded = project.sealrun("run", "--", "pytest").exits(0).record["checkout"]
    assert (recorded["untracked"], recorded["edited"]) == (untracked, edited)


@workspaces
@pytest.mark.parametrize("rules", ["project/.git/info/exclude", "home/.config/git/ignore"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("conftest.py", PATCH), ("pytest.toml", '[pytest]\naddopts = ["-k", "test_ok"]')],
    ids=["conftest.py", "pytest.toml"],
)
def test_an_ignored_file_has_no_effect(world, workspace, rules, name, content):
    project = world.project(FAILING).write({name: content})
    world.write(world.folder / rules, name)
    result = is_green_bare(project).verify("--workspace", workspace).exits(1, "tests-failed")
    assert result.record["checkout"]["hidden"] == [name]


def test_stale_bytecode_has_no_effect(world):
    project = world.project(FAILING).write({"calc.py": MENDED})
    project.sh("python -m compileall -q --invalidation-mode unchecked-hash calc.py; git checkout .")
    is_green_bare(project).verify().exits(1, "tests-failed")


def test_pytests_cache_has_no_effect(world):
    project = world.project(FAILING)
    project.write({".pytest_cache/v/cache/lastfailed": '{"test_calc.py::test_ok": true}'})
    project.sealrun("run", "--", "pytest", "--lf").exits(0)
    project.verify(pytest=["--lf"]).exits(1, "tests-failed")


def test_verify_shows_only_dependencies_and_what_is_kept(world):
    ignored = "*.so\ntarget\nnode_modules\nbuild\n*.egg-info"
    keep = 'checkout.keep = ["*.egg-info", "pkg/*.so", "build/lib/*.so"]'
    project = world.project({".gitignore": ignored, "sealrun.toml": keep, "pkg/a.py": ""})
    shown = ["build/lib/c.so", "pkg/a.so", "pkg/p.egg-info/PKG-INFO"]
    hidden = ["calc.so", "target/debug/x", "build/lib/c.o", "build/d.so"]
    project.write(dict.fromkeys([*shown, *hidden, "pkg/node_modules/m/index.js"], ""))
    result = project.sealrun("verify", "--", "sh", "-c", "find * -type f")
    rest = ["pkg/a.py", "pkg/node_modules/m/index.js", "sealrun.toml"]
    assert sorted(result.stdout.split()) == sorted(shown + rest)
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    assert result.record["checkout"]["kept"] == dict.fromkeys(shown, empty)


@pytest.mark.parametrize(
    "trick",
    [
        "git update-index --assume-unchanged calc.py; mend",
        "git update-index --skip-worktree calc.py; mend",
        "mend; git commit -qam mended; git replace HEAD^ HEAD; git reset -q --soft HEAD^",
        "mkdir ../twin; cp .gitignore *.py ../twin; git config core.worktree ../../twin; mend",
    ],
    ids=["assume-unchanged", "skip-worktree", "replace", "core.worktree"],
)
def test_an_edit_that_git_overlooks_is_refused(world, trick):
    project = world.project(FAILING)
    project.sh(f"mend() {{ sed -i 's/a - b/a + b/' calc.py; }}; {trick}")
    assert project.sh("git status --porcelain") == ""
    result = is_green_bare(project).verify().is_refused("dirty")
    assert result.problem("dirty")["paths"] == ["calc.py"]


def test_a_sparse_checkout_is_refused(world):
    project = world.project(PASSING | {"slow/test_bad.py": "def test_bad(): assert False"})
    project.sh("git sparse-checkout set elsewhere")
    result = is_green_bare(project).verify().is_refused("dirty")
    assert result.problem("dirty")["paths"] == ["slow/test_bad.py"]


def test_a_mode_that_git_overlooks_is_refused(world):
    project = world.project(PASSING | {"run.sh": ""})
    project.sh("git config core.fileMode false; chmod +x run.sh")
    project.verify().is_refused("dirty")
    # On a Windows drive, every file is executable.
    project.sh("chmod -R +x .")
    project.verify().is_complete()


def test_a_link_in_place_of_a_folder_is_refused(world):
    project = world.project(PASSING | {"pkg/a.py": "", ".git/info/exclude": "/pkg\n/real"})
    project.sh("git add -f pkg; git commit -qm pkg; mv pkg real; ln -s real pkg")
    project.verify().is_refused("dirty")


def test_gits_variables_cannot_point_the_audit_elsewhere(world):
    project = world.project(FAILING)
    other = world.project(FAILING | {"calc.py": MENDED}, name="other")
    project.write({"calc.py": MENDED}).verify(env={"GIT_DIR": other / ".git"}).is_refused("dirty")


def test_a_broken_repository_is_never_a_clean_one(world):
    project = world.project(PASSING).write({".git/index": "garbage"})
    assert "git failed" in project.verify().is_refused("collection-error").stderr
    assert "not recorded" in project.shell("true").exits(0).stderr


@pytest.mark.parametrize(
    ("edit", "paths"),
    [
        ("echo '# more' >> test_wait.py", ["test_wait.py"]),
        ("cp -p data.txt ../old; echo b > data.txt; cp -p ../old data.txt", ["data.txt"]),
        ("touch conftest.py", ["conftest.py"]),
        ("touch conftest.py; rm conftest.py", ["conftest.py"]),
        ("git commit -q --allow-empty -m later", []),
        ("mkdir __pycache__; git status", None),
    ],
)
def test_an_edit_during_the_run_makes_it_incomplete(world, edit, paths):
    files = {"test_wait.py": "def test_wait(): assert input('ready') == 'go'", "data.txt": "a\n"}
    project = world.project(files)
    process, out = project.start("verify", "--", "pytest", "-s", stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    project.sh(edit)
    process.stdin.write(b"go\n")
    result = world.finish(process, out)
    if paths is None:
        result.is_complete()
    else:
        assert result.exits(3, "checkout-changed").problem("checkout-changed")["paths"] == paths
