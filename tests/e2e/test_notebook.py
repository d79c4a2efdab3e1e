"""The Colab notebook's own cells, executed on the imitation of Colab, where there is no Rust."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import colab_host
import pytest
from drivers import T4
from harness import REPOSITORY
from test_carrying import shell_suite

FILES = "Justfile .gitignore sealrun.toml golden/* scripts/* tests/reference/*.p*"
# What is written to Drive lasts only once it has been flushed, which here copies it to $CLOUD.
GOOGLE_COLAB = """
    import os, shutil

    class drive:
        def mount(folder):
            shutil.copytree(os.environ["CLOUD"], f"{folder}/MyDrive")

        def flush_and_unmount():
            shutil.copytree("/content/drive/MyDrive", os.environ["CLOUD"], dirs_exist_ok=True)
            shutil.rmtree("/content/drive")

    class files:
        def download(file): shutil.copy(file, os.environ["DOWNLOADS"])
"""


def wheel(folder, name, program):
    """A wheel that installs one program, as maturin lays them out."""
    path, info = folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(program, f"{name}-1.data/scripts/{program.name}")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def cells(**form):
    """The notebook's code, with its form filled in."""
    notebook = json.loads((REPOSITORY / "docs/colab.ipynb").read_text())
    code = "\n".join("".join(c["source"]) for c in notebook["cells"] if c["cell_type"] == "code")
    for name, value in form.items():
        code, count = re.subn(rf"(?m)^{name} = .*# @param", f"{name} = {str(value)!r} #", code)
        assert count == 1, name
    return code


def run_all(world, profile, has_gpu, changes=None):
    """Runs the notebook on this repository. Returns its result, and the records it downloaded."""
    paths = [path for pattern in FILES.split() for path in REPOSITORY.glob(pattern)]
    files = {
        str(path.relative_to(REPOSITORY)): path.read_bytes() for path in paths if path.is_file()
    }
    files = {name: text for name, text in (files | (changes or {})).items() if text is not None}
    origin = world.project(files, "origin")
    origin.sh("chmod +x scripts/*")
    origin.commit()

    site = world.venv(world.folder / "system")
    shutil.copytree(Path(importlib.util.find_spec("pip").origin).parent, site / "pip")
    world.write(site / "google/colab.py", GOOGLE_COLAB)
    wheels, downloads = world.mkdir(world.folder / "wheels"), world.mkdir(world.folder / "got")
    wheel(wheels, "rust_just", Path(sys.prefix) / "bin/just")
    sealrun = wheel(wheels, "sealrun", world.tools.sealrun)

    colab_host.imitate(world, site, (T4,) * has_gpu)
    # The imitation's /usr is read-only, so pip installs elsewhere. Debian's pip adds `local`.
    tools = world.folder / "installed"
    env = {"PIP_PREFIX": tools, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels}
    env |= {"PATH": f"{tools}/bin:{tools}/local/bin:{world.env['PATH']}", "DOWNLOADS": downloads}
    env["CLOUD"] = world.mkdir(world.folder / "cloud")
    code = "import shutil; assert not shutil.which('cargo') and not shutil.which('sealrun')\n"
    code += "import os; os.environ['NOTEBOOK'] = str(os.getpid())\n"
    code += cells(WHEEL=sealrun, REPOSITORY=origin.root, PROFILE=profile, APT_PACKAGES="")
    result = world.finish(world.start([*world.wrapper, "python", "-c", code], world.folder, env))

    records = []
    for archive in downloads.iterdir():
        check = [world.tools.sealrun, "evidence", "check", archive]
        assert world.finish(world.start(check, origin.root)).stderr.startswith("intact: ")
        with tarfile.open(archive) as opened:
            (name,) = [name for name in opened.getnames() if name.endswith("record.json")]
            records.append(json.load(opened.extractfile(name)))
    return result, records


@pytest.mark.parametrize(("profile", "has_gpu"), [("stub-gpu", False), ("t4", True)])
@pytest.mark.slow
def test_the_notebook_verifies_this_repository_and_leaves_packed_evidence(world, profile, has_gpu):
    result, records = run_all(world, profile, has_gpu)
    result.exits(0)
    (record,) = records
    assert record["complete"] and record["profile"] == profile
    assert record["isolation"]["level"] == "shared-proc"
    assert ("complete on a stub GPU" in result.stdout) != has_gpu
    assert "error:" not in result.stdout
    assert record["gpu"]["use"] == ("context" if has_gpu else "none")
    drive = world.folder / "cloud/sealrun"
    assert len(list(drive.glob("evidence/*.tar"))) == 1 and any((drive / "store").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("remote", ["remote", "not/mounted"])
def test_the_notebook_pushes_to_a_remote_and_keeps_the_archive_if_it_cannot(world, remote):
    changes = shell_suite(config=f'golden.remote = "{world.folder / remote}"')
    changes["Justfile"] = "verify-gpu *args:\n    sealrun verify {{args}}\n"
    changes |= {str(file.relative_to(REPOSITORY)): None for file in REPOSITORY.glob("golden/*")}
    result, (record,) = run_all(world, "stub-gpu", has_gpu=False, changes=changes)
    assert record["complete"]
    is_pushed = any(world.folder.glob("remote/evidence/1/trees/*/1.json"))
    assert is_pushed == (remote == "remote") == (result.status == 0), result.stdout
    assert is_pushed or "the evidence was not pushed" in result.stderr


def test_a_runtime_without_a_gpu_fails_the_notebook_and_still_leaves_evidence(world):
    result, records = run_all(world, "gpu", has_gpu=False)
    assert "the run is not complete" in result.exits(1).stderr
    assert [record["complete"] for record in records] == [False]
    assert len(list(world.folder.glob("cloud/sealrun/evidence/*.tar"))) == 1


@pytest.mark.parametrize("ending", ["exit 1", "kill -INT $NOTEBOOK"])
def test_the_store_reaches_drive_when_the_recipe_fails_or_is_interrupted(world, ending):
    recipe = (
        "verify-gpu *args:\n    mkdir trained; echo weights > trained/w\n"
        f"    sealrun golden add trained\n    {ending}\n"
    )
    changes = {"Justfile": recipe, ".gitignore": "trained"}
    result, records = run_all(world, "gpu", has_gpu=False, changes=changes)
    assert result.status != 0 and records == []
    stored = [file for file in world.folder.glob("cloud/sealrun/store/**/*") if file.is_file()]
    assert b"weights\n" in [file.read_bytes() for file in stored]


def test_with_neither_cargo_nor_sealrun_the_script_says_what_to_install(tmp_path):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    script, env = REPOSITORY / "scripts/verify", {"PATH": str(tmp_path)}
    done = subprocess.run([script], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 127 and "pip install sealrun's wheel" in done.stderr
