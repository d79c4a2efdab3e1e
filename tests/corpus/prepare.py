"""Makes an ordinary project of a suite: unpacked, committed, and installed editable in `.venv`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from suites import PYTEST, SUITES, Suite

IGNORED = ".venv\n__pycache__\n*.egg-info\nbuild\n*.so\n"


def corpus_folder() -> Path:
    # Two of joblib's tests fail, bare too, in a folder whose path holds a dot, such as ~/.cache.
    folder = Path(os.environ.get("SEALRUN_CORPUS") or f"/var/tmp/sealrun-corpus-{os.geteuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        sys.exit(f"{folder} belongs to another user; set SEALRUN_CORPUS")
    return folder


def call(folder: Path, *command: str | Path) -> None:
    subprocess.run(command, cwd=folder, check=True, timeout=900, stdout=subprocess.DEVNULL)


def commit(folder: Path, message: str) -> None:
    identity = ("-c", "user.name=corpus", "-c", "user.email=corpus@example.invalid")
    call(folder, "git", "add", "--all")
    call(folder, "git", *identity, "commit", "--quiet", "--allow-empty", "--message", message)


def download(suite: Suite, scratch: Path) -> Path:
    if suite.is_crate:
        call(scratch, "cargo", "init", "--quiet", "--name", "fetch", "--vcs", "none")
        call(scratch, "cargo", "add", "--quiet", f"{suite.name}@={suite.version}")
        call(scratch, "cargo", "vendor", "--quiet")
        return scratch / "vendor" / suite.name
    wanted = ("--no-deps", "--no-binary", suite.name, f"{suite.name}=={suite.version}")
    call(scratch, sys.executable, "-m", "pip", "download", "--quiet", *wanted)
    call(scratch, "tar", "--extract", "--no-same-owner", "--file", next(scratch.glob("*.tar.gz")))
    return next(path for path in scratch.iterdir() if path.is_dir())


def prepare(suite: Suite, corpus: Path) -> Path:
    project = corpus / f"{suite.name}-{suite.version}".replace(".", "_")
    ready = project / ".git" / "corpus-ready"
    if not ready.exists():
        shutil.rmtree(project, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(download(suite, Path(scratch)), project)
        with (project / ".gitignore").open("a") as ignore:
            ignore.write("\n" + ("target\nCargo.lock\n" if suite.is_crate else IGNORED))
        call(project, "git", "init", "--quiet")
        commit(project, "The source package")
        if suite.is_crate:
            call(project, "cargo", "fetch", "--quiet")
        else:
            call(project, sys.executable, "-m", "venv", ".venv")
            packages = ("--editable", ".", PYTEST, *suite.also_install)
            call(project, project / ".venv/bin/pip", "install", "--quiet", *packages)
        # A build backend may rewrite a tracked file.
        commit(project, "What installing changed")
        ready.touch()
    call(project, "git", "reset", "--quiet", "--hard")
    call(project, "git", "clean", "--quiet", "-fd")
    if suite.configuration:
        (project / "sealrun.toml").write_text(suite.configuration)
        commit(project, "Configure sealrun")
    return project


if __name__ == "__main__":
    prepare(next(suite for suite in SUITES if suite.name == sys.argv[1]), Path(sys.argv[2]))
