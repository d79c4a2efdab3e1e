"""Honest set-ups, made by the real tools. `just test-tools` installs those, and runs this file.

Setting up needs the package indexes and Hugging Face. The sealed runs have no network.
"""

import json
import os
import re
from pathlib import Path

import pytest
from harness import PASSING, suite

TOOLS = Path(os.environ["SEALRUN_TOOLS"])
pytestmark = pytest.mark.needs_root("root")


@pytest.fixture
def online(world):
    """The caller's variables, which say how to reach the indexes, for a bare command."""
    world.env["PATH"] = f"{world.tools.uv}:{world.env['PATH']}:{TOOLS}/bin"
    kept = {k: v for k, v in os.environ.items() if k not in ("HF_HOME", "VIRTUAL_ENV")}
    return kept | world.env | {"HOME": Path.home(), "HF_HOME": world.home / ".cache/huggingface"}


HUB_PROJECT = """
    [project]
    name = "pkg"
    version = "1"
    requires-python = ">=3.10"
    dependencies = ["huggingface-hub", "pytest"]
    [build-system]
    requires = ["hatchling"]
    build-backend = "hatchling.build"
"""
LOAD = """
    import json, huggingface_hub
    def config():
        name = "sentence-transformers/all-MiniLM-L6-v2"
        return json.load(open(huggingface_hub.hf_hub_download(name, "config.json")))
"""


def test_a_uv_project_with_a_cached_model_verifies_offline_and_without_a_rebuild(world, online):
    test = "import pkg\ndef test_size(): assert pkg.config()['hidden_size'] == 384"
    files = {"pyproject.toml": HUB_PROJECT, "src/pkg/__init__.py": LOAD, "tests/test_it.py": test}
    project = world.project(files)
    project.sh("uv run --python /usr/bin/python3 pytest", online)
    world.env["PATH"] = f"{world.tools.uv}:{world.tools.system_path}"
    project.commit().sealrun("init", "--pin", "--stage").exits(0)
    project.sh("git commit -qm sealrun")
    result = project.sealrun("verify", "--", "uv", "run", "pytest").is_complete()
    assert "Buil" not in result.stderr and not result.record["isolation"]["network"]
    project.sealrun("run", "--", "uv", "sync", "--check").exits(0)
    project.sh("uv pip install --quiet 'iniconfig==2.0.0'", online)
    project.sealrun("verify").is_refused("lock-mismatch")


def library(name):
    return {
        "pyproject.toml": f"""
            [project]
            name = "{name}"
            version = "1.0"
            description = ""
            [build-system]
            requires = ["flit_core"]
            build-backend = "flit_core.buildapi"
        """,
        f"{name}.py": "",
    }


LOCKED_PROJECT = """
    [project]
    name = "app"
    version = "1"
    requires-python = ">=3.11"
    dependencies = ["pytest", "six==1.16.0", "lib @ {url}", "near @ {folder}"]
    [tool.poetry]
    package-mode = false
    [tool.pdm]
    distribution = false
"""
# What locks and installs the project, and the file that `python.lock` must name, if any.
INSTALLERS = {
    "uv": ("uv sync", None),
    "poetry": ("poetry install", None),
    "pdm": ("pdm install", None),
    # Without a Pipfile, Pipenv 2027 keeps its packages in pyproject.toml, and locks to pylock.toml.
    "pipenv": ('touch Pipfile; pipenv install pytest six==1.16.0 "$URL#egg=lib" ../near', None),
    "pylock": ("uv pip compile pyproject.toml -o pylock.toml; uv pip sync pylock.toml", None),
    "pip": ("uv pip compile pyproject.toml -o r.txt; pip install -r r.txt", "r.txt"),
}


def cure_of(result):
    return re.search("run `(.*?)`", result.problem("lock-mismatch")["cure"])[1]


@pytest.mark.parametrize("tool", INSTALLERS)
def test_each_installers_lock_is_held_and_its_cure_works(world, online, tool):
    script, named = INSTALLERS[tool]
    lib, near = (world.project(library(name), name) for name in ("lib", "near"))
    url = f"git+file://localhost{lib.root}"
    files = suite("import app", config=f'python.lock = "{named}"' if named else "") | {
        "pyproject.toml": LOCKED_PROJECT.format(url=url, folder=near.root.as_uri()),
        "app.py": "import lib, near, six",
        ".gitignore": ".venv\n.pdm-python\n__pycache__",
    }
    project = world.project(files)
    path = f"{project.root}/.venv/bin:{online['PATH']}:{TOOLS}/envs/{tool}/bin"
    online |= {"PATH": path, "URL": url, "PIPENV_VENV_IN_PROJECT": 1, "PDM_CHECK_UPDATE": "false"}
    if tool != "pipenv":
        project.sh("uv venv -q --seed --python /usr/bin/python3", online)
    project.sh(script, online)
    world.env["PATH"] = world.tools.system_path
    project.commit().sealrun("verify").is_complete()

    lib.commit({"lib.py": "# later"})
    other = world.project(library("six"), "six")
    other.sh("sed -i s/1.0/1.16.0/ pyproject.toml")
    for package in [url, other.root]:
        project.sh(f"uv pip install -q --reinstall {package}", online)
        project.sh(cure_of(project.sealrun("verify").is_refused("lock-mismatch")), online)
        project.sealrun("verify").is_complete()

    project.sh("uv pip install -q mdurl", online)
    result = project.commit({"app.py": "import mdurl"}).sealrun("verify").exits(3)
    assert result.problem("lock-mismatch")["paths"] == ["mdurl: app.py imports it"]


def test_npms_lock_is_held_and_its_cure_works(world, online):
    lib = world.project({"package.json": '{"name": "lib", "version": "1.0.0"}'}, "lib")
    url = f"git+file://{lib.root}"
    reporter = "--test-reporter=junit --test-reporter-destination=r.xml"
    manifest = {
        "name": "app",
        "workspaces": ["packages/*"],
        "scripts": {"test": f"node --test {reporter}"},
        "dependencies": {"debug": "4.3.1", "ms": "2.1.3", "old": "npm:ms@1.0.0", "lib": url},
        "devDependencies": {"@types/ms": "0.7.31"},
        "optionalDependencies": {"fsevents": "2"},
    }
    member = {"name": "member", "version": "1.0.0", "dependencies": {"ms": "2.0.0"}}
    files = {
        "package.json": json.dumps(manifest),
        "packages/member/package.json": json.dumps(member),
        ".npmrc": "allow-git=all\naudit=false",
        ".gitignore": "node_modules",
        "a.test.js": NODE,
        "sealrun.toml": 'command = ["npm", "test"]\njunit = "r.xml"',
    }
    project = world.project(files)
    project.sh("npm install", online)
    project.commit().sealrun("verify").is_complete()
    for part in ["--omit=dev", "--workspace member"]:
        project.sh(f"npm ci {part}", online)
        project.sealrun("verify").is_complete()
    later = lib.commit({"index.js": ""}).sh("git rev-parse HEAD").strip()
    for package in ["ms@2.1.1", "is-number", f"lib@{url}#{later}"]:
        project.sh(f"npm install --no-save {package}", online)
        project.sh(cure_of(project.sealrun("verify").is_refused("lock-mismatch")), online)
        project.sealrun("verify").is_complete()


def test_a_conda_environment_keeps_what_its_activation_sets(world, online):
    project = world.project(
        suite("assert os.environ['GDAL_LIKE'] and os.environ['XML_CATALOG_FILES']")
    )
    environment = TOOLS / "envs/conda"
    world.write(environment / "etc/conda/activate.d/own.sh", "export GDAL_LIKE=$CONDA_PREFIX/share")
    world.wrapper = [os.environ["MICROMAMBA"], "run", "--prefix", environment]
    project.sealrun("verify").is_complete()


def test_pixis_environment_is_found_behind_a_wrapper(world, online):
    project = world.project(PASSING | {".gitignore": ".pixi"})
    project.sh(
        f"{os.environ['MICROMAMBA']} create -qy -c conda-forge -p $PWD/.pixi/envs/default pytest",
        online,
    )
    project.sealrun("verify", "--", "sh", "-c", ".pixi/envs/default/bin/pytest").is_complete()


def test_pytest_under_mpirun_can_be_pinned(world, online):
    project = world.project(PASSING)
    project.sealrun("init", "--pin", "--", "mpirun", "-n", "2", "pytest").exits(0)
    assert len(project.commit().sealrun("verify").is_complete().run["tests"]) == 2


@pytest.mark.parametrize(
    ("plugin", "mark"),
    [
        ("pytest-rerunfailures", "flaky(reruns=2)"),
        ("flaky", "flaky(max_runs=3)"),
        ("pytest-retry", "flaky(retries=2)"),
    ],
)
def test_each_retry_plugin_leaves_a_trace(world, online, plugin, mark):
    body = "assert os.path.exists('tried') or os.mkdir('tried')"
    test = f"import os, pytest\n@pytest.mark.{mark}\ndef test_it(): {body}"
    project = world.project({"test_it.py": test})
    project.sh(f"uv venv -q --python /usr/bin/python3; uv pip install -q pytest {plugin}", online)
    world.env["PATH"] = world.tools.system_path
    assert project.verify().exits(3, "flaky").run["tests"][0]["attempts"] == 2


NODE = """
    const { describe, it } = require("node:test");
    describe("add", () => { it("works", () => {}); it("carries", () => {}); });
    describe("sub", () => { it("works", () => {}); });
"""


@pytest.mark.parametrize(
    ("script", "command"),
    [
        (None, []),
        (None, ["--", "node", "--test", "a.test.js"]),
        ("node --test", []),
        ("true && node --test *.test.js", []),
    ],
)
def test_nodes_own_runner_can_be_pinned(world, online, script, command):
    manifest = {"package.json": f'{{"scripts": {{"test": "{script}"}}}}'} if script else {}
    project = world.project({"a.test.js": NODE} | manifest)
    project.sealrun("init", "--pin", *command).exits(0)
    ids = set(project.commit().sealrun("verify").is_complete().outcomes)
    assert ids == {"add::test::works", "sub::test::works", "test::carries"}


POM = """
    <project>
      <modelVersion>4.0.0</modelVersion>
      <groupId>a</groupId><artifactId>a</artifactId><version>1</version>
      <properties>
        <maven.compiler.source>8</maven.compiler.source>
        <maven.compiler.target>8</maven.compiler.target>
        <surefire.rerunFailingTestsCount>1</surefire.rerunFailingTestsCount>
      </properties>
      <dependencies><dependency>
        <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
      </dependency></dependencies>
      <build><plugins>{plugins}</plugins></build>
    </project>
"""


def java_test(name, body=""):
    source = f"public class {name} {{ static int n; @org.junit.Test public void t() {{ {body} }} }}"
    return {f"src/test/java/{name}.java": source}


def test_mavens_reports_are_found_by_init_and_its_retries_are_seen(world, online):
    debians = Path("/usr/share/maven-repo")
    plugins = ""
    for plugin in debians.glob("org/apache/maven/plugins/*-plugin"):
        newest = max(os.listdir(plugin), key=lambda version: [*map(int, version.split("."))])
        plugins += f"<plugin><artifactId>{plugin.name}</artifactId>"
        plugins += f"<version>{newest}</version></plugin>"
    files = {"pom.xml": POM.format(plugins=plugins), ".gitignore": "target"}
    files |= java_test("ATest") | java_test("BTest")
    project = world.project(files)
    world.sh(f"mkdir ~/.m2; cp -RL {debians} ~/.m2/repository || test -d ~/.m2/repository")
    project.sealrun("init", "--pin").exits(0)
    assert set(project.commit().sealrun("verify").is_complete().outcomes) == {
        "ATest::t",
        "BTest::t",
    }
    project.commit(java_test("BTest", "assert n++ > 0;")).sealrun("verify").exits(3, "flaky")


def test_a_touched_lfs_file_is_clean_inside(world, online):
    project = world.project(suite("assert not os.popen('touch a.bin; git status -s').read()"))
    project.sh("git lfs install --skip-repo; git lfs track '*.bin'")
    project.commit({"a.bin": "large"}).sealrun("verify").is_complete()


def test_an_lfs_file_that_was_not_fetched_is_not_data(world, online):
    project = world.project(suite("assert open('a.bin').read()"))
    project.sh("git lfs install --skip-repo; git lfs track '*.bin'")
    project.commit({"a.bin": "large"}).sh("git show HEAD:a.bin > a.bin")
    project.sealrun("verify").exits(3, "unknown-origin")
    project.sh("git lfs checkout")
    project.sealrun("verify").is_complete()


INSTALLED = {
    ".gitignore": ".venv\nbuild\n*.egg-info\n__pycache__\n.pytest_cache",
    "pyproject.toml": '[project]\nname = "scorer"\nversion = "1"',
    "src/scorer/__init__.py": "x = 1",
    "tests/test_it.py": "import scorer\ndef test_it(snapshot): assert scorer.x == snapshot",
}


@pytest.mark.parametrize("pip", [".venv/bin/pip", "uv pip"])
def test_an_installed_copy_verifies_for_as_long_as_it_is_the_commits(world, online, pip):
    project = world.project(INSTALLED)
    world.env["PATH"] = f"{world.tools.uv}:{world.tools.system_path}"
    project.sh(
        f"uv venv -q --seed --python /usr/bin/python3; {pip} install . pytest syrupy", online
    )
    project.sh(".venv/bin/pytest --snapshot-update")
    project.commit().sealrun("init", "--pin", "--stage").exits(0)
    project.commit().sealrun("verify").is_complete()
    project.commit({"src/scorer/__init__.py": "x = 1  # edited"})
    project.sealrun("verify").exits(3, "stale-build")
    project.sh(f"rm -rf build; {pip} install --no-cache-dir .", online)
    project.sealrun("verify").is_complete()
    project.sh("git rm -rq tests/__snapshots__")
    project.commit().sealrun("verify", "--", "--snapshot-update").exits(3, "unknown-origin")


def test_git_annex_content_is_checked(world, online):
    project = world.project(suite("assert open('data').read()")).write({"data": "large"})
    project.sh("git annex init -q; git annex add -q data")
    project.commit().sealrun("verify").is_complete()
    project.sh("echo edited > data")
    project.sealrun("verify").is_refused("dirty")
