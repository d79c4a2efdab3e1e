"""`stale-build`: products in `checkout.keep`, and installed copies of the project."""

import json
import os
import time

import hosts
import pytest
from harness import suite
from test_origins import entry_in_cure, in_subprocess, paths
from test_provenance import install, with_venv

BUILD = "cc -shared -fPIC pkg/_fast.c -o pkg/_fast.so"
LOAD = "assert ctypes.CDLL('pkg/_fast.so').one() == 1"
NATIVE = {"pkg/_fast.c": "int one(void) { return 1; }", "include/one.h": "", "README.md": ""}


def with_products(world, body, files):
    config = 'checkout.keep = ["*.so", "*_pb2.py"]'
    ignored = {".gitignore": "*.so\n*_pb2.py\n__pycache__\n.pytest_cache"}
    return world.project(suite(body, config=config) | files | ignored)


def make_older(*files):
    """So that the next edit is later, whatever the clock's resolution."""
    for file in files:
        os.utime(file, ns=(0, file.stat().st_mtime_ns - 10**10))


@hosts.levels
def test_a_kept_library_must_not_be_older_than_its_sources(world, level):
    project = with_products(world, LOAD, NATIVE)
    project.sh(f"{BUILD}; cp pkg/_fast.so pkg/unused.so")
    make_older(*(project / name for name in [*NATIVE, "pkg/_fast.so", "pkg/unused.so"]))
    hosts.imitate(world, level)
    project.commit({"README.md": "new", "tests/fixture.c": ""}).sealrun("verify").is_complete()

    result = project.commit({"pkg/_fast.c": "int one(void) { return 2; }"}).sealrun("verify")
    assert paths(result, "stale-build") == ["pkg/_fast.so"] and "pkg/_fast.c" in result.messages[0]
    project.sh(BUILD)
    project.sealrun("verify").exits(1, "tests-failed")


def test_each_cure_ends_the_refusal_even_where_a_source_is_dated_in_the_future(world):
    project = with_products(world, LOAD, NATIVE)
    project.sh(BUILD)
    for cure in ["rebuild", "touch", "command"]:
        os.utime(project / "include/one.h", (0, time.time() + 3600))
        make_older(project / "pkg/_fast.so")
        problem = project.sealrun("verify").exits(3, "stale-build").problem("stale-build")
        if cure == "command":
            project.sealrun("verify", "--", "sh", "-c", f"{BUILD}; pytest").is_complete()
        else:
            project.sh(problem["cure"].split("`")[-2] if cure == "touch" else BUILD)
            project.sealrun("verify").is_complete()


def test_a_stale_library_counts_though_the_suite_cleans_up_after_loading_it(world):
    project = with_products(world, LOAD + "; os.remove('pkg/_fast.so')", NATIVE)
    project.sh(BUILD)
    make_older(project / "pkg/_fast.so")
    project.sealrun("verify", "--capture", "seccomp").exits(3, "stale-build")


def test_a_setup_command_ends_the_refusal(world):
    project = with_products(world, LOAD, NATIVE)
    project.sh(BUILD)
    make_older(project / "pkg/_fast.so")
    project.sealrun("verify").exits(3, "stale-build")
    config = (project / "sealrun.toml").read_text() + f"\nsetup.command = {BUILD.split()}"
    project.commit({"sealrun.toml": config}).sealrun("verify").is_complete()


def test_a_build_tool_that_looks_at_its_products_in_the_run_has_the_last_word(world):
    files = {"one.c": "", ".gitignore": "build\n__pycache__\n.pytest_cache"}
    load, config = "ctypes.CDLL('build/libone.so')", 'checkout.keep = ["build"]'
    project = world.project(suite(load, config=config) | files).write({"build/build.ninja": ""})
    project.sh("cc -shared one.c -o build/libone.so")
    make_older(project / "one.c", project / "build/libone.so")
    project.commit({"two.c": ""}).sealrun("verify").exits(3, "stale-build")
    project.commit(suite(f"open('build/build.ninja'); {load}", config=config))
    project.sealrun("verify").is_complete()


def test_a_generated_module_is_held_against_its_own_input(world):
    files = {"proto/api.proto": "", "proto/other.proto": ""}
    project = with_products(world, "assert os.system('python -c \"import api_pb2\"') == 0", files)
    project.write({"api_pb2.py": ""})
    make_older(project / "proto/api.proto", project / "api_pb2.py")
    project.commit({"proto/other.proto": "new"}).sealrun("verify").is_complete()
    project.commit({"proto/api.proto": "new"})
    assert paths(project.sealrun("verify"), "stale-build") == ["api_pb2.py"]
    project.write({"api_pb2.py": ""}).sealrun("verify").is_complete()


def test_a_shared_library_is_held_only_against_the_source_with_its_name(world):
    shared = world.mkdir(world.folder / "shared")
    body = f"ctypes.CDLL('{shared}/libfast.so'); ctypes.CDLL('{shared}/libvendor.so')"
    project = world.project(suite(body, config=f'host.share = ["{shared}"]') | {"fast.c": ""})
    project.sh(
        f"cc -shared fast.c -o {shared}/libfast.so; cp {shared}/lib*.so {shared}/libvendor.so"
    )
    make_older(*shared.iterdir())
    assert paths(project.sealrun("verify"), "stale-build") == [f"{shared}/libfast.so"]
    project.sh(f"cc -shared fast.c -o {shared}/libfast.so")
    project.sealrun("verify").is_complete()


SOURCES = {"scorer/__init__.py": "x = 1", "scorer/words.txt": "a", "scorer/_version.py": "# git"}
USE = "import scorer, scorer._version; open(scorer.__path__[0] + '/words.txt')"


def install_project(world, project, site, files):
    """Installs a copy, as `pip install .` does."""
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    install(world, site, "scorer", files | {"scorer-1.2.dist-info/direct_url.json": origin})


@pytest.mark.parametrize(
    ("root", "level"), [("src", "full"), ("code/py", "full"), ("src", "guarded")]
)
def test_an_installed_copy_must_be_the_commits_code(world, root, level):
    def in_checkout(files):
        return {f"{root}/{name}": content for name, content in files.items()}

    project, site = with_venv(world, suite(USE) | in_checkout(SOURCES))
    install_project(world, project, site, SOURCES | {"scorer/_version.py": "version = '1.2'"})
    hosts.imitate(world, level)
    project.sealrun("verify").is_complete()

    edits = {"scorer/__init__.py": "x = 2", "scorer/words.txt": "b"}
    result = project.commit(in_checkout(edits)).sealrun("verify")
    assert paths(result, "stale-build") == list(edits)
    assert f"{root}/scorer/__init__.py" in result.messages[0]
    project.commit(suite(USE, config=f'python.allow_modified = ["{entry_in_cure(result)}"]'))
    assert paths(project.sealrun("verify"), "stale-build") == ["scorer/words.txt"]
    install_project(world, project, site, SOURCES | edits)
    project.commit(suite(USE)).sealrun("verify").is_complete()


def test_a_setup_command_may_install_the_commit_and_no_older_copy(world):
    def installing(source):
        script = f"cp {source} .venv/lib/*/site-packages"
        return suite("import scorer", config=f'setup.command = ["sh", "-ec", "{script}"]')

    files = {"src/scorer.py": "new = True", "cache/scorer.py": ""}
    project, site = with_venv(world, installing("cache/scorer.py") | files)
    install(world, site, "scorer", {"scorer.py": "old = True"})
    assert paths(project.sealrun("verify"), "stale-build") == ["scorer.py"]
    project.commit(installing("src/scorer.py")).sealrun("verify").is_complete()


def test_a_release_from_an_index_does_not_stand_for_the_commit(world):
    project, site = with_venv(world, suite(in_subprocess("import scorer")))
    install(world, site, "scorer", {"scorer.py": "old = True"})
    # These have a package's import path only by chance.
    lookalikes = ["tests/stubs/scorer.py", "examples/scorer.py", "src/app/scorer.py"]
    project.commit(dict.fromkeys(lookalikes, "")).sealrun("verify").is_complete()
    project.commit({"src/scorer.py": "old = False"})
    assert paths(project.sealrun("verify"), "stale-build") == ["scorer.py"]


def test_an_egg_does_not_stand_for_the_commit(world):
    body = "sys.path.append(os.environ['EGG']); import scorer"
    project, site = with_venv(world, suite(body) | {"src/scorer.py": ""})
    egg = world.write(site / "scorer-1.egg/scorer.py", "").parent
    project.sealrun("verify", "--env", f"EGG={egg}").is_complete()
    result = project.commit({"src/scorer.py": "new = True"}).sealrun(
        "verify", "--env", f"EGG={egg}"
    )
    assert paths(result, "stale-build") == ["scorer-1.egg/scorer.py"]


def test_an_installed_copy_may_not_keep_a_removed_module_or_an_old_extension(world):
    body = "import scorer.gone, scorer.built; ctypes.CDLL(scorer.__path__[0] + '/_fast.so')"
    files = {"scorer/__init__.py": "", "scorer/gone.py": "", "scorer/_fast.c": ""}
    project, site = with_venv(world, suite(body) | {f"src/{n}": text for n, text in files.items()})
    world.sh("cc -shared project/src/scorer/_fast.c -o a.so")
    built = {"scorer/built.py": "", "scorer/_fast.so": (world.folder / "a.so").read_bytes()}
    install_project(world, project, site, files | built)
    project.sealrun("verify").is_complete()
    make_older(site / "scorer/_fast.so")
    project.sh("git rm -q src/scorer/gone.py")
    result = project.commit().sealrun("verify")
    assert paths(result, "stale-build") == ["scorer/_fast.so", "scorer/gone.py"]
    install_project(world, project, site, {"scorer/__init__.py": ""} | built)
    project.commit(suite(body.replace("scorer.gone, ", ""))).sealrun("verify").is_complete()
