"""Lock files: sources, markers, imports, npm's and DVC's. `just test-tools` has the real tools."""

import json

import hosts
import pytest
from harness import suite
from test_provenance import install, with_venv

SUITE = suite("pass")
OLD, NEW = "1" * 40, "2" * 40
UV_LOCK = 'version = 1\nrevision = 3\nrequires-python = ">=3.10"\n'


def locked(name, version="1.2", more='source = { registry = "https://pypi.org/simple" }'):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\n{more}\n'


def from_git(commit):
    info = {"vcs": "git", "commit_id": commit, "requested_revision": "main"}
    return json.dumps({"url": "https://example.invalid/lib", "vcs_info": info})


def mismatches(result):
    return result.problem("lock-mismatch")["paths"]


def test_another_commit_of_the_same_version_is_refused_by_verify_and_doctor(world):
    source = f'source = {{ git = "https://example.invalid/lib?rev=main#{NEW}" }}'
    project, site = with_venv(world, SUITE | {"uv.lock": UV_LOCK + locked("lib", more=source)})
    direct_url = install(world, site, "lib", {}).with_name("direct_url.json")
    world.write(direct_url, from_git(OLD))
    assert mismatches(project.sealrun("verify").is_refused("lock-mismatch")) == [
        f"lib: 1.2 from example.invalid/lib@{OLD} is installed, "
        f"and 1.2 from example.invalid/lib@{NEW} is locked"
    ]
    assert "uv sync" in project.sealrun("doctor").exits(3).stdout
    project.commit({"sealrun.toml": 'command = ["sh", "-c", "pytest"]'})
    assert "unless the command installs" in project.sealrun("doctor").exits(0).stdout
    project.sealrun("verify").exits(3, "lock-mismatch")
    world.write(direct_url, from_git(NEW))
    project.sealrun("verify").is_complete()


def test_an_editable_clone_is_held_to_its_commit_and_condas_build_folder_is_no_source(world):
    pins = f"-e git+https://example.invalid/lib@{NEW}#egg=lib\nbuilt==1.2"
    project, site = with_venv(
        world, suite("pass", config='python.lock = "r.txt"') | {"r.txt": pins}
    )
    clone = project / ".venv/src/lib"
    world.write(clone / ".git/config", '[remote "origin"]\n\turl = https://example.invalid/lib\n')
    world.write(clone / ".git/HEAD", OLD)
    for name, folder, installer in [("lib", clone, "pip"), ("built", "/conda-bld/work", "conda")]:
        metadata = install(world, site, name, {}).parent
        world.write(metadata / "direct_url.json", f'{{"url": "file://{folder}", "dir_info": {{}}}}')
        world.write(metadata / "INSTALLER", installer)
    (line,) = mismatches(project.sealrun("verify").is_refused("lock-mismatch"))
    assert OLD in line
    world.write(clone / ".git/HEAD", NEW)
    project.sealrun("verify").is_complete()


def test_the_version_that_is_locked_for_another_platform_is_refused(world):
    def lock(here, there):
        forks = {here: "sys_platform == 'linux'", there: "sys_platform != 'linux'"}
        entries = [locked("lib", it, f'resolution-markers = ["{forks[it]}"]') for it in forks]
        return {"uv.lock": UV_LOCK + "".join(entries)}

    project, site = with_venv(world, SUITE | lock("2.0", "1.2"))
    install(world, site, "lib", {})
    assert mismatches(project.sealrun("verify").is_refused("lock-mismatch")) == [
        "lib: 1.2 is installed, and 2.0 is locked for this platform and Python"
    ]
    project.commit(lock("1.2", "2.0")).sealrun("verify").is_complete()


def pipfile_lock(version):
    default = {"lib": {"hashes": [], "index": "pypi", "version": f"=={version}"}}
    return json.dumps({"_meta": {"pipfile-spec": 6}, "default": default, "develop": {}}, indent=4)


@pytest.mark.parametrize(
    ("name", "text"),
    [("Pipfile.lock", pipfile_lock), ("r.txt", lambda it: f"lib=={it}\r\n".encode("utf-16"))],
    ids=["pipenv", "utf-16"],
)
def test_a_named_lock_is_understood(world, name, text):
    config = f'python.lock = "{name}"'
    project, site = with_venv(world, suite("pass", config=config) | {name: text("2.0")})
    install(world, site, "lib", {})
    result = project.sealrun("verify").is_refused("lock-mismatch")
    assert mismatches(result) == ["lib: 1.2 is installed, and 2.0 is locked"]
    project.commit({name: text("1.2")}).sealrun("verify").is_complete()


def test_an_empty_or_newer_lock_is_an_error_and_one_without_dependencies_is_not(world):
    project, _ = with_venv(world, SUITE)
    for text, cause in [("", "is empty"), ("version = 2\n" + locked("lib"), "version 2")]:
        result = project.commit({"uv.lock": text}).sealrun("verify")
        assert cause in result.is_refused("collection-error").stderr
    lock = UV_LOCK + locked("app", more='source = { virtual = "." }')
    project.commit({"uv.lock": lock}).sealrun("verify").is_complete()


NEEDS = {
    "app/__init__.py": "import listed, space.listed\nfrom . import core",
    "app/core.py": "from space import unlisted\nimport top\ndef f():\n    import lazy\nf()",
}
DOES_WITHOUT = {
    "app/__init__.py": """
        import importlib.util, typing
        import listed, space.listed
        from . import core
        try:
            from . import backend
        except ImportError:
            backend = None
        if typing.TYPE_CHECKING:
            import top
        def plot():
            if importlib.util.find_spec("lazy") is None:
                return
            import lazy
    """,
    "app/core.py": "try:\n    import top\nexcept ImportError:\n    pass",
    "app/backend.py": "from app import core, kernels",
    "app/kernels.py": "import space.unlisted",
    "setup.py": "import top",
    "docs/conf.py": "import top",
}


def with_libraries(world, files):
    tests = {
        "check_it.py": "import app, fixtures, lazy, top, unit_tests.helpers\ndef test_it(): pass",
        "fixtures.py": "import pytest, top",
        "unit_tests/helpers.py": "import top",
        "pytest.ini": "[pytest]\npython_files = check_*.py",
        "uv.lock": UV_LOCK + locked("listed") + locked("space-listed"),
    }
    project, site = with_venv(world, SUITE | tests | files)
    for name in ["listed", "top", "lazy", "space-listed", "space-unlisted"]:
        install(world, site, name, {name.replace("-", "/") + ".py": ""})
    # Two distributions have this module, and the lock has one of them.
    install(world, site, "listed-headless", {"listed.py": ""})
    return project, site


@hosts.levels
def test_the_lock_must_have_what_the_projects_code_imports(world, level):
    project, _ = with_libraries(world, NEEDS)
    assert mismatches(project.sealrun("verify").exits(3, "lock-mismatch")) == [
        f"{name}: app/core.py imports it" for name in ["lazy", "space-unlisted", "top"]
    ]
    more = "".join(map(locked, ["lazy", "space-unlisted", "top"]))
    project.commit({"uv.lock": (project / "uv.lock").read_text() + more})
    project.sealrun("verify").is_complete()


def test_it_need_not_have_what_the_code_can_do_without_or_what_only_tests_import(world):
    project, _ = with_libraries(world, DOES_WITHOUT)
    assert "uv.lock" not in project.sealrun("verify").is_complete().stderr


def test_an_installed_copy_of_the_project_is_its_code_and_need_not_be_locked(world):
    sources = {"src/app.py": "import tool\nimport top", "tool.py": "import app"}
    project, site = with_libraries(world, sources)
    metadata = install(world, site, "app", {"app.py": sources["src/app.py"]}).parent
    world.write(metadata / "direct_url.json", json.dumps({"url": project.root.as_uri()}))
    assert mismatches(project.sealrun("verify").exits(3)) == ["top: app.py imports it"]


@hosts.levels
def test_an_environment_that_only_the_sandbox_has_is_checked(world, level):
    project, site = with_venv(world, SUITE | {"uv.lock": UV_LOCK + locked("lib", "2.0")})
    install(world, site, "lib", {})
    project.sh("mv .venv .template; echo .template >> .git/info/exclude")
    command = ["--", "sh", "-c", "cp -a .template .venv; .venv/bin/pytest"]
    result = project.sealrun("verify", *command).exits(3, "lock-mismatch")
    assert mismatches(result) == ["lib: 1.2 is installed, and 2.0 is locked"]
    project.commit({"uv.lock": UV_LOCK + locked("lib")}).sealrun("verify", *command).is_complete()


def test_with_a_build_step_the_hosts_packages_refuse_nothing(world):
    project = with_node(world, {"node_modules/a": "9.0.0"}, config='setup.command = ["true"]')
    project.commit({"uv.lock": UV_LOCK + locked("lib", "2.0")})
    install(world, world.venv(project / ".venv"), "lib", {})
    world.env["PATH"] = f"{project.root}/.venv/bin:{world.env['PATH']}"
    for command in [["pytest"], ["node", "suite.sh"]]:
        result = project.sealrun("verify", "--", *command).exits(3)
        assert result.run["tests"] and "setup.command" in result.problem("lock-mismatch")["cure"]


PACKAGES = {
    "": {"name": "app", "workspaces": ["packages/*"]},
    "node_modules/@scope/b": {"version": "1.0.0"},
    "node_modules/a": {"version": "2.0.0"},
    "node_modules/a/node_modules/c": {"version": "1.0.0"},
    "node_modules/fsevents": {"version": "2.3.3", "optional": True},
    "node_modules/linter": {"version": "1.0.0", "dev": True},
    "node_modules/member": {"resolved": "packages/member", "link": True},
    "packages/member": {"version": "1.0.0"},
    "packages/member/node_modules/a": {"version": "1.0.0"},
}
AS_LOCKED = {
    folder: package["version"]
    for folder, package in PACKAGES.items()
    if "node_modules" in folder and list(package) == ["version"]
}


def package_lock(packages):
    return json.dumps({"name": "app", "lockfileVersion": 3, "packages": packages}, indent=2)


def modules(versions):
    return {f"{it}/package.json": json.dumps({"version": versions[it]}) for it in versions}


def with_node(world, versions, config=""):
    """The shell stands in for Node, under its name."""
    files = SUITE | {
        ".gitignore": "node_modules\n.venv\n__pycache__\n.pytest_cache",
        "package-lock.json": package_lock(PACKAGES),
        "packages/member/package.json": '{"version": "1.0.0"}',
        "suite.sh": "pytest",
        "sealrun.toml": f'command = ["node", "suite.sh"]\n{config}',
    }
    project = world.project(files).write(modules(AS_LOCKED | versions))
    project.write({"node_modules/.package-lock.json": package_lock({}), "node_modules/.bin/x": ""})
    world.link(project / "node_modules/member", "../packages/member")
    world.sh("mkdir -p node/bin; cp /bin/sh node/bin/node")
    world.env["PATH"] = f"{world.folder}/node/bin:{world.env['PATH']}"
    return project


@hosts.levels
def test_node_modules_must_agree_with_npms_lock_file(world, level):
    stale = dict.fromkeys(AS_LOCKED, "0.1.0") | {"node_modules/unsaved": "3.0.0"}
    project = with_node(world, stale)
    result = project.sealrun("verify").is_refused("lock-mismatch")
    assert [line.partition(":")[0] for line in mismatches(result)] == sorted(stale)
    assert "node_modules/a: 0.1.0 is installed, and 2.0.0 is locked" in mismatches(result)
    assert "npm ci" in project.sealrun("doctor").exits(3).stdout
    wrapped = ["--", "sh", "-c", "node suite.sh"]
    assert mismatches(project.sealrun("verify", *wrapped).exits(3)) == mismatches(result)
    project.write(modules(AS_LOCKED)).sh("rm -r node_modules/unsaved")
    project.sealrun("verify", *wrapped).is_complete()


def test_stale_node_modules_do_not_count_if_they_are_replaced_or_node_does_not_run(world):
    project = with_node(world, {"node_modules/a": "0.1.0"})
    project.sealrun("verify", "--", "pytest").is_complete()
    script = "sed -i s/0.1.0/2.0.0/ node_modules/a/package.json; node suite.sh"
    project.sealrun("verify", "--", "sh", "-c", script).is_complete()


def test_npms_git_commit_counts_and_its_lock_must_be_understood(world):
    def at(commit):
        entry = {"version": "2.0.0", "resolved": f"git+ssh://git@example.invalid/a.git#{commit}"}
        return package_lock(PACKAGES | {"node_modules/a": entry})

    project = with_node(world, {}).write({"node_modules/.package-lock.json": at(OLD)})
    result = project.commit({"package-lock.json": at(NEW)}).sealrun("verify")
    assert f"at commit {OLD} is installed" in result.is_refused("lock-mismatch").stderr
    project.commit({"package-lock.json": ""}).sealrun("verify").is_refused("collection-error")
    project.commit({"package-lock.json": at(OLD)}).sealrun("verify").is_complete()


def test_what_another_package_manager_installed_gets_a_notice(world):
    project = with_node(world, {"node_modules/a": "0.1.0"}).commit({"yarn.lock": ""})
    project.sealrun("verify").is_refused("lock-mismatch")
    project.write({"node_modules/.yarn-integrity": "{}"})
    assert "sealrun cannot read yarn.lock" in project.sealrun("verify").is_complete().stderr


BROKEN_FOR_DVC = [
    ("data.dvc", "outs:\n<<<<<<< HEAD\n- md5: 1\n  path: data\n=======\n"),
    ("data.dvc", ""),
    ("data.dvc", "outs: data"),
    ("data.dvc", "outs:\n- md5: abc"),
    ("data.dvc", "outs:\n- path: data\n  hash: sha256\n  sha256: abc"),
    ("dvc.lock", ""),
    ("dvc.lock", "schema: '3.0'\nstages: {}"),
]
WHOLE_FOR_DVC = {
    "data.dvc": "outs:\n- hash: md5\n  path: data",
    "dvc.lock": "schema: '2.0'\nstages: {}",
}


def test_a_file_of_dvcs_that_is_not_understood_is_refused(world):
    project = world.project(SUITE)
    for name, text in BROKEN_FOR_DVC:
        result = project.commit(WHOLE_FOR_DVC | {name: text}).sealrun("verify")
        assert name in result.is_refused("collection-error").stderr
    assert "dvc.lock" in project.shell("true").exits(0).stderr
    project.commit(WHOLE_FOR_DVC | {"fixtures/bad.dvc": "[", ".dvcignore": "fixtures/"})
    project.sealrun("verify").is_complete()
