"""Makes an ordinary project of a suite: unpacked, committed, and installed editable in `.venv`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from suites import PYTEST, SUITES, Suite

IGNORED = ".venv\n__pycache__\n*.egg-info\nbuild\n*.so\ntarget\n"
UV = "uv==0.14.0"
# uv takes nothing that was published later, which pins every dependency.
NEWEST = "2025-06-01"


def corpus_folder() -> Path:
    # Two of joblib's tests fail, bare too, in a folder whose path holds a dot, such as ~/.cache.
    folder = Path(os.environ.get("SEALRUN_CORPUS") or f"/var/tmp/sealrun-corpus-{os.geteuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        sys.exit(f"{folder} belongs to another user; set SEALRUN_CORPUS")
    return folder


def call(folder: Path, *command: str | Path) -> None:
    subprocess.run(command, cwd=folder, check=True, timeout=900, stdout=subprocess.DEVNULL)


def commit(folder: Path, message: str, everything: bool = True) -> None:
    identity = ("-c", "user.name=corpus", "-c", "user.email=corpus@example.invalid")
    if everything:
        call(folder, "git", "add", "--all")
    call(folder, "git", *identity, "commit", "--quiet", "--allow-empty", "--message", message)


def uv() -> list[str | Path]:
    """The environments are hard links into one cache, so that they share one copy of torch."""
    corpus = corpus_folder()
    if not (corpus / "uv/bin/uv").exists():
        call(corpus, sys.executable, "-m", "pip", "install", "--quiet", "--target", "uv", UV)
    return [corpus / "uv/bin/uv", "--quiet", "--no-config", "--cache-dir", corpus / "uv-cache"]


def download(suite: Suite, scratch: Path) -> Path:
    if suite.is_crate:
        call(scratch, "cargo", "init", "--quiet", "--name", "fetch", "--vcs", "none")
        call(scratch, "cargo", "add", "--quiet", f"{suite.name}@={suite.version}")
        call(scratch, "cargo", "vendor", "--quiet")
        return scratch / "vendor" / suite.name
    # `pip download` would run the package's build backend, and a lock file only names the archive.
    (scratch / "wanted.txt").write_text(f"{suite.name}=={suite.version}\n")
    call(scratch, *uv(), "pip", "compile", "--no-deps", "wanted.txt", "-o", "pylock.toml")
    (url,) = re.findall(r'^sdist = { url = "(.+?)"', (scratch / "pylock.toml").read_text(), re.M)
    with urllib.request.urlopen(url, timeout=300) as response:
        (scratch / "source.tar.gz").write_bytes(response.read())
    call(scratch, "tar", "--extract", "--no-same-owner", "--file", "source.tar.gz")
    return next(path for path in scratch.iterdir() if path.is_dir())


def install(suite: Suite, project: Path) -> None:
    packages = ("--editable", ".", PYTEST, *suite.also_install)
    if suite.is_crate:
        call(project, "cargo", "fetch", "--quiet")
    elif suite.with_pip:
        call(project, sys.executable, "-m", "venv", ".venv")
        call(project, project / ".venv/bin/pip", "install", "--quiet", *packages)
    else:
        call(project, *uv(), "venv", "--python", sys.executable)
        options = ("--python", ".venv", "--link-mode", "hardlink", "--exclude-newer", NEWEST)
        call(project, *uv(), "pip", "install", *options, *packages)


def prepare(suite: Suite, corpus: Path, source: Path | None = None) -> Path:
    """Installs the project once, and after that only puts its commit and work tree back.

    Its files are downloaded, unless `source` is a folder that holds them.
    """
    project = corpus / f"{suite.name}-{suite.version}".replace(".", "_")
    ready, recipe = project / ".git" / "corpus-ready", repr((suite.with_pip, suite.also_install))
    if not ready.exists() or ready.read_text() != recipe:
        shutil.rmtree(project, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(source or download(suite, Path(scratch)), project, symlinks=True)
        with (project / ".gitignore").open("a") as ignore:
            ignore.write("\n" + ("target\nCargo.lock\n" if suite.is_crate else IGNORED))
        call(project, "git", "init", "--quiet", "--initial-branch", "main")
        commit(project, "The source package")
        install(suite, project)
        # A build backend may rewrite a tracked file.
        commit(project, "What installing changed")
        call(project, "git", "branch", "installed")
        ready.write_text(recipe)
    call(project, "git", "reset", "--quiet", "--hard", "installed")
    call(project, "git", "clean", "--quiet", "-ffd")
    if suite.configuration:
        (project / "sealrun.toml").write_text(suite.configuration)
        commit(project, "Configure sealrun")
    return project


if __name__ == "__main__":
    prepare(next(suite for suite in SUITES if suite.name == sys.argv[1]), Path(sys.argv[2]))
