"""What every host rig runs inside its host: the reference suite, and a test that wipes the model.

    scenario.py RIG SEALRUN VERSION

RIG names a row of the table in docs/hosts.md, and the runs must have the isolation level, the
workspace and the capture source that it states. VERSION is the engine's or the kernel's. The
Python that runs this must have pytest.
"""

import _ctypes
import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
WIPES = """
import shutil
from circle import FOLDER

def test_cleans_up():
    shutil.rmtree(FOLDER)
"""


def stated(rig):
    """The version, level, workspace and capture source that the docs give for this rig."""
    for line in (REPOSITORY / "docs/hosts.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[-1] == f"`{rig}`":
            return [cell.strip("`") for cell in cells[1:5]]
    sys.exit(f"docs/hosts.md has no row for the rig {rig}")


class Project:
    """A committed copy of the reference suite, with its model trained."""

    def __init__(self, folder, sealrun):
        self.folder, self.root, self.sealrun, self.runs = folder, folder / "project", sealrun, 0
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
        }
        if "SEALRUN_HOME" in os.environ:
            self.env["SEALRUN_HOME"] = os.environ["SEALRUN_HOME"]
        (folder / "home").mkdir()
        litter = shutil.ignore_patterns("model", "__pycache__")
        for part in ["tests/reference", "golden"]:
            shutil.copytree(REPOSITORY / part, self.root / part, ignore=litter)
        for part in ["sealrun.toml", ".gitignore"]:
            shutil.copy(REPOSITORY / part, self.root)
        self.call(sys.executable, "tests/reference/train.py")
        self.call("git", "-c", "init.defaultBranch=main", "init", "--quiet")
        self.commit()

    def call(self, *command):
        subprocess.run(command, cwd=self.root, env=self.env, check=True, timeout=600)

    def commit(self):
        self.call("git", "add", "--all")
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        self.call("git", *author, "commit", "--quiet", "--message", "Change the suite")

    def attempt(self, status, verb, *flags):
        """Runs sealrun, which must exit with `status`. Returns its record and its output."""
        self.runs += 1
        out = self.folder / f"out-{self.runs}"
        command = [self.sealrun, verb, "--out", out, *flags]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=self.root, env=self.env, timeout=900, **options)
        assert done.returncode == status, f"{verb} {flags} gave {done.returncode}:\n{done.stdout}"
        return json.loads((out / "record.json").read_text()), done.stdout

    def model(self):
        return {file.name: file.read_bytes() for file in self.root.glob("tests/reference/model/*")}


def check_a_patched_library(project, flags):
    """A library of a package in the checkout must be hashed, and held against its RECORD."""
    site = project.root / ".venv/lib/python3/site-packages"
    (site / "native-1.dist-info").mkdir(parents=True)
    (project.root / ".venv/bin").mkdir()
    (project.root / ".venv/pyvenv.cfg").touch()
    (site / "native-1.dist-info/METADATA").write_text("Name: native\nVersion: 1\n")
    content = Path(_ctypes.__file__).read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    (site / "native-1.dist-info/RECORD").write_text(f"native.so,sha256={digest},{len(content)}\n")
    library = str(site.relative_to(project.root) / "native.so")
    # It is unloaded at once, so that sealrun must find it by its name and inode.
    test = f"import _ctypes\ndef test_loads(): _ctypes.dlclose(_ctypes.dlopen({library!r}))\n"
    (project.root / "tests/reference/test_loads.py").write_text(test)
    project.commit()

    (site / "native.so").write_bytes(content)
    project.attempt(0, "verify", *flags)
    (site / "native.so").write_bytes(content + b"patched")
    record, printed = project.attempt(3, "verify", *flags)
    assert [problem["code"] for problem in record["problems"]] == ["modified-package"], printed
    (site / "native.so").write_bytes(content)


def check(project, level, workspace, capture):
    flags = []
    if level == "guarded":
        _, printed = project.attempt(125, "verify")
        assert "--isolation guarded" in printed, printed
        print(printed, end="")
        flags = ["--isolation", "guarded"]

    # Without the option, a checkout as small as this one is copied.
    asked = ["--workspace", workspace] if workspace == "overlay" else []
    record, printed = project.attempt(0, "verify", "--twice", *asked, *flags)
    print(printed[printed.rindex("\n\n") :].strip())
    isolation, run = record["isolation"], record["runs"][0]
    found = (isolation["level"], isolation["workspace"], run["capture"])
    assert record["complete"] and found == (level, workspace, capture), found
    assert all(gap in printed for gap in isolation["unprotected"])
    assert run["libraries"] and all(library["sha256"] for library in run["libraries"])

    record, printed = project.attempt(0, "verify", "--profile", "stub-gpu", *flags)
    assert record["complete"] and "complete on a stub GPU" in printed, printed
    # Sampling may miss the stub, but it never sees the stub without its mark.
    stubs = [it for it in record["runs"][0]["libraries"] if "libnvidia-ml" in it["path"]]
    assert (stubs or capture == "sample") and all(it.get("stub") for it in stubs), stubs

    # Sampling cannot promise to see a library.
    if capture != "sample":
        check_a_patched_library(project, flags)

    before = project.model()
    (project.root / "tests/reference/test_wipes.py").write_text(WIPES)
    project.commit()
    record, printed = project.attempt(3, "verify", *flags)
    assert [problem["code"] for problem in record["problems"]] == ["golden-damaged"], printed
    assert re.search(r"by tests/reference/test_wipes.py::test_cleans_up", printed), printed
    project.attempt(0, "run", *flags, "--", "rm", "-rf", project.root / "tests/reference/model")
    assert len(before) == 2 and project.model() == before


def main(rig, sealrun, version):
    documented, *backend = stated(rig)
    with tempfile.TemporaryDirectory() as folder:
        check(Project(Path(folder), sealrun), *backend)
    if documented not in version:
        print(f"docs/hosts.md gives {documented} for {rig}; update it")
    print(f"{rig} passes as uid {os.geteuid()} on {version}: {', '.join(backend)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
