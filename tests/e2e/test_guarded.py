"""Hosts without namespaces, and the level `guarded`."""

import json
import os
import tempfile

import hosts
import pytest
from harness import PASSING, snapshot
from models import MODEL, contents, doing, versions, with_model

landlocks = pytest.mark.parametrize("landlock", [True, False], ids=["landlock", "no-landlock"])
FINDER = """
    import importlib.util, sys
    class Finder:
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            if name == "pkg":
                return importlib.util.spec_from_file_location(name, "{root}/src/pkg/__init__.py")
    sys.meta_path.append(Finder)
"""
IMPORTS = """
    import os, subprocess, sys
    def test_it():
        import pkg.part
        assert pkg.part.__file__ == os.getcwd() + "/src/pkg/part.py"
        code = "import pkg; print(pkg.__path__[0])"
        found = subprocess.check_output([sys.executable, "-c", code], text=True)
        assert found.startswith(os.getcwd())
"""


@pytest.mark.parametrize(
    ("call", "cure"), [("unshare", "a seccomp filter denies"), ("mount", "seccomp=unconfined")]
)
def test_without_namespaces_a_run_stops_until_guarded_is_allowed(world, call, cure):
    project = world.project(PASSING | {"sealrun.toml": '[profile.kaggle]\nisolation = "guarded"'})
    assert project.verify("--profile", "kaggle").record["isolation"]["level"] == "full"
    hosts.deny(world, call)
    result = project.verify().exits(125)
    assert cure in result.stderr and "--isolation guarded" in result.stderr and not result.stdout
    for flags in (["--isolation", "guarded"], ["--profile", "kaggle"]):
        isolation = project.verify(*flags).is_complete().record["isolation"]
        assert (
            isolation.items() >= {"level": "guarded", "workspace": "copy", "network": True}.items()
        )
    project.verify("--profile", "kaggle", "--workspace", "overlay").exits(125)


@landlocks
def test_the_suite_works_on_a_copy_and_the_summary_says_what_is_open(world, landlock):
    project = world.project({"a.txt": "a", "sub/b.txt": "b"})
    world.link(project / "absolute", project / "a.txt")
    hosts.imitate(world, "guarded", landlock)
    before = snapshot(project.root), snapshot(world.home)
    script = """
        echo x > absolute; mv sub moved; echo x > ~/file; echo x > $SEALRUN_OUT/kept; cat "$0"
        git checkout -qb other; echo $TMPDIR; touch $TMPDIR/litter
    """
    result = project.sealrun("run", "--", "sh", "-ec", script, project / "a.txt").exits(0)
    content, temporary = result.stdout.split()
    assert content == "x" and len(temporary) < 30 and not os.path.exists(temporary)
    assert (snapshot(project.root), snapshot(world.home)) == before
    changes = {path: kind for path, kind in result.changes.items() if not path.startswith(".git")}
    assert changes == {"a.txt": "modified", "sub/b.txt": "deleted", "moved/b.txt": "added"}
    assert (result.out / "out/kept").exists()
    assert "not protected: the network is on" in result.stderr
    assert ("there is no Landlock" in result.stderr) == (not landlock)
    assert (result.record["isolation"]["landlock"] is None) == (not landlock)
    project.sealrun("take", "moved").exits(0)
    assert (project / "moved/b.txt").read_text() == "b"


def test_landlock_keeps_the_checkout_the_store_and_the_home_read_only(world):
    project = with_model(world)
    hosts.imitate(world, "guarded")
    kept = [project.root, world.state / "store/objects", world.home]
    before = list(map(snapshot, kept))
    script = " ".join(f"touch {it}/new || true; rm -rf {it} || true;" for it in kept)
    result = project.shell(f"{script} : > {project.root}/test_ok.py").exits(2)
    assert list(map(snapshot, kept)) == before
    assert "Landlock lets the suite write only" in result.hints


def test_a_shared_temporary_folder_is_writable_unless_the_checkout_is_in_it(world):
    project = world.project({})
    hosts.imitate(world, "guarded")
    other = "/var/tmp" if world.folder.is_relative_to("/tmp") else "/tmp"
    with tempfile.TemporaryDirectory(dir=other) as folder:
        os.chmod(folder, 0o777)
        project.shell(f"touch {folder}/file; ! touch {world.folder}/file").exits(0)
    project.python("import multiprocessing, os; multiprocessing.Lock(); os.openpty()").exits(0)


@landlocks
@pytest.mark.parametrize(
    "damage",
    [
        "shutil.rmtree(model, ignore_errors=True)",
        "os.system(f'echo junk > {model}/weights.bin; touch {model}/extra')",
        "os.chmod(model + '/sub', 0)",
    ],
)
def test_damage_by_absolute_path_loses_nothing(world, landlock, damage):
    project = with_model(world)
    doing(project, f"model = {str(project / 'model')!r}; {damage}")
    hosts.imitate(world, "guarded", landlock)
    result = project.verify()
    assert contents(project / "model") == MODEL
    assert (project / "model/sub").stat().st_mode & 0o777 == 0o755
    if landlock and "chmod" not in damage:
        result.is_complete()
    else:
        assert "it has been restored" in result.exits(3).problem("golden-damaged")["message"]


def test_a_version_that_was_never_added_comes_back_too(world):
    project = with_model(world).write({"model/weights.bin": "retrained", "model/cache/a": "a"})
    hosts.imitate(world, "guarded", landlock=False)
    before = contents(project / "model")
    script = f"cat model/weights.bin; rm -r {project.root}/model {project.root}/test_ok.py"
    result = project.shell(script).exits(0, "golden-damaged")
    assert contents(project / "model") == before
    assert sorted(versions(project).values()) == ["added", "rescued"]
    assert "the checkout itself changed during the run" in result.stderr


def test_each_of_several_runs_starts_with_the_artifact_whole(world):
    project = with_model(world)
    hosts.imitate(world, "guarded", landlock=False)
    script = f"cat model/weights.bin; rm -r {project.root}/model"
    assert project.shell(script, "--repeat", "2").exits(0).stdout == "trained" * 2
    assert contents(project / "model") == MODEL


def test_damage_and_retraining_in_the_copy_are_seen(world):
    project = with_model(world)
    project.sh(f"mv model {world.folder}/disk; ln -s {world.folder}/disk model")
    doing(project, "open('model/weights.bin', 'w').write('better')")
    hosts.imitate(world, "guarded", landlock=False)
    problem = project.verify().exits(3, "golden-damaged").problem("golden-damaged")
    assert (problem["paths"], problem["tests"]) == (["model/weights.bin"], ["test_ok.py::test_it"])
    assert (world.folder / "disk/weights.bin").read_text() == "trained"
    project.sealrun("golden", "promote", "model").exits(0)
    assert (project / "model/weights.bin").read_text() == "better"


@pytest.mark.parametrize("place", ["project/.venv", "outside"])
@pytest.mark.parametrize("kind", ["path", "finder"])
def test_an_editable_install_leads_to_the_copy(world, place, kind):
    files = {"src/pkg/__init__.py": "", "src/pkg/part.py": "", "test_it.py": IMPORTS}
    project = world.project(files | {".gitignore": ".venv\n__pycache__"})
    venv = world.folder / place
    site = world.venv(venv)
    world.write(venv / "bin/pytest", f"#!{venv}/bin/python\nimport pytest; exit(pytest.main())")
    line = f"{project.root}/src" if kind == "path" else "import __editable___pkg_finder"
    world.write(site / "__editable__.pkg.pth", line)
    world.write(site / "__editable___pkg_finder.py", FINDER.format(root=project.root))
    world.write(
        site / "pkg-1.dist-info/RECORD", "__editable__.pkg.pth,,\n__editable___pkg_finder.py,,\n"
    )
    url = {"url": project.root.as_uri(), "dir_info": {"editable": True}}
    world.write(site / "pkg-1.dist-info/direct_url.json", json.dumps(url))
    hosts.imitate(world, "guarded")
    env = {"PATH": f"{venv}/bin:{world.tools.system_path}"}
    result = project.sealrun("verify", "--", "pytest", env=env).is_complete()
    assert result.changes == {}
    assert ("sitecustomize" in str(result.record["injected"])) == (place == "outside")


def test_code_from_the_original_makes_the_run_incomplete(world):
    project = world.project({".gitignore": "stale.py\n__pycache__"}).write({"stale.py": ""})
    doing(project, f"import sys; sys.path.append({str(project.root)!r}); import stale")
    hosts.imitate(world, "guarded")
    result = project.verify().exits(3, "original-used")
    assert result.problem("original-used")["paths"] == ["stale.py"]


def test_what_cannot_be_hidden_is_refused(world):
    project = world.project(PASSING)
    hosts.imitate(world, "guarded")
    above = world.write(world.folder / "conftest.py", "")
    assert project.verify().is_refused("untracked").problem("untracked")["paths"] == [str(above)]
    above.unlink()
    site = world.venv(world.folder / "venv")
    world.write(site / "other.pth", str(world.mkdir(world.folder / "other")))
    world.write(site / "other-1.dist-info/RECORD", "other.pth,,\n")
    env = {"PATH": f"{world.folder}/venv/bin:{world.tools.system_path}"}
    assert "cannot hide" in project.verify(env=env).is_refused("stray-startup-code").stderr


@landlocks
def test_a_shared_cache_can_be_locked_and_cleared_without_harm(world, landlock):
    cache = world.home / ".cache/huggingface"
    world.write(cache / "hub/blobs/large", b"w" * 100_000)
    world.link(cache / "hub/snapshots/model", "../blobs/large")
    world.write(cache / "hub/refs/main", "old")
    world.write(cache / "token", "hf_secret")
    project = world.project({"sealrun.toml": 'host.share = ["~/.cache/huggingface"]'})
    hosts.imitate(world, "guarded", landlock)
    before = snapshot(cache)
    script = """
        cd ~/.cache/huggingface; ls; wc -c < hub/snapshots/model
        touch hub/lock; echo new > hub/refs/main; rm -r hub
    """
    assert project.shell(script).exits(0).stdout.split() == ["hub", "100000"]
    assert snapshot(cache) == before


def test_git_in_a_linked_worktree_writes_nothing_to_the_host(world):
    main = world.project({"a": "a"})
    main.sh("git worktree add --quiet ../linked")
    hosts.imitate(world, "guarded", landlock=False)
    before = snapshot(main.root)
    script = "echo b > a; git -c user.name=T -c user.email=t@t commit -qam new; git log --format=%s"
    assert main.shell(script, cwd="../linked").exits(0).stdout == "new\nchange\n"
    assert snapshot(main.root) == before


def test_another_runners_report_and_a_double_run_are_read_from_the_copy(world):
    report = "<testsuite><testcase name='a'/></testsuite>"
    script = f'test ! -e marker; touch marker; echo "{report}" > report.xml'
    project = world.project({"run.sh": script, "sealrun.toml": 'junit = "report.xml"'})
    hosts.imitate(world, "guarded")
    command = ("--", "sh", "-e", "run.sh")
    assert project.sealrun("verify", *command).is_complete().outcomes == {"a": "passed"}
    assert "not-idempotent" in project.sealrun("verify", "--twice", *command).exits(1).codes
