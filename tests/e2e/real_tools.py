"""Honest set-ups, made by the real tools. `just test-tools` installs those, and runs this file.

Setting up needs the package indexes and Hugging Face. The sealed runs have no network.
"""

import os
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


def test_nodes_own_runner_can_be_pinned(world, online):
    command = '["node", "--test", "--test-reporter=junit", "--test-reporter-destination=r.xml"]'
    project = world.project(
        {"a.test.js": NODE, "sealrun.toml": f'command = {command}\njunit = "r.xml"'}
    )
    project.sealrun("init", "--pin").exits(0)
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


def test_git_annex_content_is_checked(world, online):
    project = world.project(suite("assert open('data').read()")).write({"data": "large"})
    project.sh("git annex init -q; git annex add -q data")
    project.commit().sealrun("verify").is_complete()
    project.sh("echo edited > data")
    project.sealrun("verify").is_refused("dirty")
