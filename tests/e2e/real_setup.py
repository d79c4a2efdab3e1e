"""`setup.command` with real build tools. `just test-setup` runs this file.

Making each project's environment needs the package indexes, and so does the set-up that runs
`uv sync`. The other builds, and all the suites, have no network.
"""

import json
import os
from pathlib import Path

import pytest
from harness import snapshot
from hosts import imitate

pytestmark = pytest.mark.needs_root("root")

# These say how to reach the indexes.
INDEXES = ["PIP_*", "UV_*INDEX*", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"]
IGNORED = ".venv\n__pycache__\nbuild\ntarget\n*.so\n*.egg-info\n*_pb2.py\n_generated.c\n"
TEST = "import fast\ndef test_add(): assert fast.add(2, 3) == 5\n"


@pytest.fixture
def online(world):
    """The variables for a bare command that may download. Its caches stay in the world's home."""
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    rustup = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
    world.env["PATH"] = f"{world.tools.uv}:{cargo}/bin:{world.tools.system_path}"
    world.env |= {"CARGO_HOME": str(cargo), "RUSTUP_HOME": str(rustup)}
    return {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"} | world.env


def pyproject(backend, *requires, more=""):
    return f"""
        [project]
        name = "fast"
        version = "1"
        requires-python = ">=3.10"
        [build-system]
        requires = {json.dumps(requires)}
        build-backend = "{backend}"
        {more}
    """


def developed(world, online, files, packages, build):
    """A project as its developer has it: with an environment, and built once by hand."""
    project = world.project(
        {".gitignore": IGNORED, "NOTES.md": "", "tests/test_it.py": TEST} | files
    )
    project.sh("uv venv --quiet --python /usr/bin/python3", online)
    if "pip" in packages.split():
        project.sh("sed -i '/^uv = /d' .venv/pyvenv.cfg")
    project.sh(f". .venv/bin/activate; uv pip install --quiet pytest {packages}; {build}", online)
    return project.commit()


def initialised(project, *words):
    project.sealrun("init", "--pin", "--stage").exits(0)
    config = (project / "sealrun.toml").read_text()
    assert "\nsetup.command = " in config and all(f'"{word}"' in config for word in words), config
    project.sh("git commit --quiet --message sealrun")
    return project


def follows_its_sources(project, source, right, wrong):
    first = project.sealrun("verify").is_complete()
    assert first.record["setup"]["reused_from"] is None
    second = project.commit({"NOTES.md": "edited"}).sealrun("verify").is_complete()
    assert second.record["setup"]["reused_from"] == first.record["id"], second.stderr
    # An editable meson-python project writes a log whenever it is imported.
    assert [path for path in first.changes | second.changes if "meson-logs" not in path] == []

    text = (project / source).read_text()
    assert right in text
    project.write({source: text.replace(right, wrong)}).sealrun("run").exits(1, "tests-failed")
    project.commit().sealrun("verify").exits(1, "tests-failed")
    result = project.commit({source: text + "\n(((\n"}).sealrun("verify")
    assert result.status != 0 and result.codes in (["setup-failed"], ["tests-failed"])
    assert project.sh("git status --short") == ""


@pytest.mark.parametrize("level", ["full", "guarded"])
def test_a_cython_extension(world, online, level):
    script = """
        from Cython.Build import cythonize
        from setuptools import Extension, setup
        extension = Extension("fast._core", ["fast/_core.pyx"], include_dirs=["fast"])
        setup(packages=["fast"], ext_modules=cythonize([extension], build_dir="build"))
    """
    files = {
        "pyproject.toml": pyproject("setuptools.build_meta", "setuptools", "Cython"),
        "setup.py": script,
        "fast/__init__.py": "from ._core import add",
        "fast/_core.pyx": 'cdef extern from "sum.h":\n  int SUM(int, int)\n'
        "def add(a, b): return SUM(a, b)",
        "fast/sum.h": "#define SUM(a, b) ((a) + (b))\n",
    }
    build = "python setup.py --quiet build_ext --inplace"
    project = initialised(developed(world, online, files, "setuptools Cython", build), "build_ext")
    assert "checkout.keep" not in (project / "sealrun.toml").read_text()
    imitate(world, level)
    follows_its_sources(project, "fast/sum.h", "+", "-")


def test_a_maturin_project(world, online):
    manifest = """
        [package]
        name = "fast"
        version = "1.0.0"
        edition = "2021"
        [lib]
        name = "_core"
        crate-type = ["cdylib"]
        [dependencies]
        pyo3-ffi = { version = "0.25", features = ["extension-module"] }
    """
    code = """
        use pyo3_ffi::*;
        #[no_mangle]
        pub unsafe extern "C" fn PyInit__core() -> *mut PyObject {
            let definition = Box::new(PyModuleDef {
                m_base: PyModuleDef_HEAD_INIT,
                m_name: b"_core\\0".as_ptr().cast(),
                ..std::mem::zeroed()
            });
            let module = PyModule_Create(Box::into_raw(definition));
            PyModule_AddIntConstant(module, b"OFFSET\\0".as_ptr().cast(), 0 * 1);
            module
        }
    """
    settings = (
        '[tool.maturin]\n        python-source = "python"\n        module-name = "fast._core"'
    )
    files = {
        "pyproject.toml": pyproject("maturin", "maturin", more=settings),
        "Cargo.toml": manifest,
        "src/lib.rs": code,
        "python/fast/__init__.py": "from ._core import OFFSET\nadd = lambda a, b: a + b + OFFSET",
    }
    project = developed(world, online, files, "maturin", "maturin develop --quiet --uv")
    follows_its_sources(initialised(project, "uv", "-e"), "src/lib.rs", "0 * 1", "0 + 1")


MODULE = """
    #include <Python.h>
    static PyObject *add(PyObject *self, PyObject *args) {
        int a, b;
        return PyArg_ParseTuple(args, "ii", &a, &b) ? PyLong_FromLong(a + b) : NULL;
    }
    static PyMethodDef methods[] = {{"add", add, METH_VARARGS}, {NULL}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, methods};
    PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""


@pytest.mark.parametrize("target", ["-e .", "."])
def test_a_meson_python_project(world, online, target):
    """An editable one runs ninja in its ignored `build` folder whenever it is imported."""
    files = {
        "pyproject.toml": pyproject("mesonpy", "meson-python"),
        "meson.build": "project('fast', 'c')\n"
        "py = import('python').find_installation(pure: false)\n"
        "py.extension_module('fast', 'fast.c', install: true)",
        "fast.c": MODULE,
    }
    build = f"python -m pip install --quiet --no-build-isolation {target}"
    project = developed(world, online, files, "pip meson-python ninja", build)
    follows_its_sources(initialised(project, "pip", *target.split()), "fast.c", "a + b", "a - b")


def test_an_install_into_an_environment_outside_the_checkout(world, online):
    config = """
        command = ["pytest"]
        setup.command = ["python", "-m", "pip", "install", "--no-build-isolation", "."]
    """
    files = {"pyproject.toml": pyproject("setuptools.build_meta", "setuptools")}
    files |= {"src/fast/__init__.py": "def add(a, b): return a + b\n", "tests/test_it.py": TEST}
    project = world.project(files | {"sealrun.toml": config, ".gitignore": IGNORED, "NOTES.md": ""})
    outside = world.folder / "outside"
    project.sh(
        f"""uv venv --quiet --python /usr/bin/python3 {outside}; . {outside}/bin/activate
        uv pip install --quiet pytest pip setuptools; pip install --quiet --no-build-isolation .""",
        online,
    )
    world.env["PATH"] = f"{outside}/bin:{world.env['PATH']}"
    before = snapshot(outside)
    follows_its_sources(project, "src/fast/__init__.py", "+", "-")
    assert snapshot(outside) == before


def test_generated_protobuf_modules(world, online):
    files = {
        "Makefile": "%_pb2.py: %.proto\n\tpython -m grpc_tools.protoc -I. --python_out=. $<\n",
        "fast/__init__.py": "from .sum_pb2 import Sum\ndef add(a, b): return a + b + Sum().offset",
        "fast/sum.proto": 'syntax = "proto2";\n'
        "message Sum { optional int32 offset = 1 [default = 0]; }",
    }
    project = developed(world, online, files, "grpcio-tools", "make fast/sum_pb2.py")
    follows_its_sources(initialised(project, "make"), "fast/sum.proto", "= 0", "= 7")


@pytest.mark.parametrize("command", ["pytest", "uv run pytest"])
def test_uv_sync_into_a_fresh_environment(world, online, command):
    groups = '[dependency-groups]\n        dev = ["pytest"]'
    config = f"""
        command = {json.dumps(command.split())}
        setup.command = ["uv", "sync", "--locked", "--python", "/usr/bin/python3"]
        setup.network = true
        env.pass = {json.dumps(INDEXES)}
    """
    extension = (
        '[tool.setuptools]\n        ext-modules = [{name = "fast", sources = ["src/fast.c"]}]'
    )
    more = f"{groups}\n        {extension}"
    files = {"pyproject.toml": pyproject("setuptools.build_meta", "setuptools", more=more)}
    files |= {"src/fast.c": MODULE, "tests/test_it.py": TEST, "sealrun.toml": config}
    project = world.project(files | {".gitignore": IGNORED, "NOTES.md": ""})
    project.sh("uv lock --quiet --python /usr/bin/python3; rm -rf ~/.cache", online)
    world.env |= {k: v for k, v in online.items() if k.startswith(("UV_", "PIP_", "SSL_"))}
    project.commit()
    follows_its_sources(project, "src/fast.c", "a + b", "a - b")
    assert not (project / ".venv").exists() and not (world.home / ".cache").exists()
