"""Starts a script of the corpus again as an ordinary user, who cannot enter root's folders."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NoReturn

ID = 54321
PYTHON = "/usr/bin/python3"
# What downloading needs.
PASSED = re.compile(r"SSL_CERT_.*|.*_CA_BUNDLE|.*_PROXY|PIP_.*|UV_.*", re.IGNORECASE)


def lend_rust(folder: Path) -> None:
    if folder.exists():
        return
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True, timeout=60)
    partial = folder.with_suffix(".partial")
    for part in ["bin", "lib"]:
        shutil.copytree(Path(toolchain.strip(), part), partial / part, dirs_exist_ok=True)
    shutil.copy(shutil.which("cargo-nextest") or "cargo-nextest", partial / "bin")
    partial.rename(folder)


def start_again(script: Path, binary: Path, arguments: list[str]) -> NoReturn:
    top = Path(os.environ.get("SEALRUN_CORPUS") or "/var/tmp/sealrun-corpus")
    top.mkdir(parents=True, exist_ok=True)
    if top.lstat().st_uid != 0:
        raise SystemExit(f"{top} belongs to another user; set SEALRUN_CORPUS")
    # Root writes only beside the user's folder, and never in it.
    projects = top / "projects"
    projects.mkdir(mode=0o700, exist_ok=True)
    os.chown(projects, ID, ID)
    lend_rust(top / "rust")
    shutil.copytree(script.parent, top / "scripts", dirs_exist_ok=True)
    (top / "bin").mkdir(exist_ok=True)
    Path(shutil.copy(binary, top / "bin/new")).rename(top / "bin/sealrun")
    variables = {name: value for name, value in os.environ.items() if PASSED.fullmatch(name)}
    variables |= {
        "PATH": f"{top}/rust/bin:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(projects / "home"),
        "USER": "corpus",
        "LOGNAME": "corpus",
        "LANG": "C.UTF-8",
        "SEALRUN_CORPUS": str(projects),
        "SEALRUN_BINARY": str(top / "bin/sealrun"),
    }
    user = ["setpriv", f"--reuid={ID}", f"--regid={ID}", "--clear-groups"]
    os.chdir(projects)
    os.execvpe(user[0], [*user, PYTHON, top / "scripts" / script.name, *arguments], variables)
