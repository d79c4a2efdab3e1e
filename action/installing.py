"""Puts sealrun on the runner, and lets it make a sandbox there."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import zipfile
from pathlib import Path

import workflow
from fetching import fetch
from plan import Plan
from workflow import Failure

SOURCE = Path(__file__).resolve().parents[1]
# These are there only when the action is used from a clone.
NOT_SOURCE = (".git", ".venv", "target")
USE_A_WHEEL = "give the input `install-from` a wheel or a binary of sealrun"


def cache_key() -> str:
    """Names the source by its content, because a tag or a branch of the action can move."""
    digest = hashlib.sha256()
    for entry in sorted(it for it in SOURCE.iterdir() if it.name not in NOT_SOURCE):
        for file in [entry, *sorted(entry.rglob("*"))]:
            if file.is_file():
                digest.update(os.fsencode(file.relative_to(SOURCE)) + b"\0")
                digest.update(hashlib.sha256(file.read_bytes()).digest())
    return "-".join(["sealrun", platform.machine(), *platform.libc_ver(), digest.hexdigest()])


def cached_program() -> Path:
    # GitHub finds a cache only under the path with which it was saved.
    return Path(os.environ["RUNNER_TEMP"], "sealrun-build")


def install(plan: Plan, is_cached: bool) -> None:
    plan.program.parent.mkdir()
    if plan.install_from:
        unpack(plan)
    elif is_cached:
        shutil.copyfile(cached_program(), plan.program)
    else:
        build(plan)
    plan.program.chmod(0o755)
    try:
        status, version = workflow.capture(plan.program, "--version")
    except OSError as error:
        status, version = 1, str(error)
    if status != 0 or not version.startswith("sealrun "):
        raise Failure(f"what was installed does not run as sealrun: {version}\n{USE_A_WHEEL}")
    workflow.log(version)
    if plan.uses_cache and not is_cached:
        shutil.copyfile(plan.program, cached_program())
    workflow.append_line("GITHUB_PATH", str(plan.program.parent))


def unpack(plan: Plan) -> None:
    # Unlike golden artifacts and evidence, this file is checked against nothing.
    if plan.install_from.startswith("http://"):
        raise Failure("the URL in `install-from` must start with https://")
    file = fetch(plan.install_from, Path(plan.folder, "download"), "sealrun")
    content = file.read_bytes()
    if content.startswith(b"PK"):
        try:
            with zipfile.ZipFile(file) as wheel:
                [name] = (it for it in wheel.namelist() if it.endswith(".data/scripts/sealrun"))
                content = wheel.read(name)
        except (zipfile.BadZipFile, ValueError):
            raise Failure(f"that file is not a whole wheel of sealrun\n{USE_A_WHEEL}") from None
    plan.program.write_bytes(content)


def build(plan: Plan) -> None:
    # cargo and rustup read settings from the folder that they start in, so that is not the project.
    command = [*cargo(), "install", "--locked", "--path", ".", "--root", plan.folder]
    target = Path(plan.folder, "target")
    status = workflow.run(*command, "--target-dir", target, cwd=SOURCE)
    shutil.rmtree(target, ignore_errors=True)
    if status != 0:
        raise Failure(
            f"cannot build sealrun, as the log shows\nrun the job again, or {USE_A_WHEEL}"
        )


def cargo() -> list[str]:
    """The command for a cargo that is new enough. The job's default toolchain stays as it is."""
    [needed] = re.findall(r'(?m)^rust-version = "(.*)"', (SOURCE / "Cargo.toml").read_text())
    if shutil.which("cargo"):
        found = re.search(r"(?m)^cargo ([\d.]+)", workflow.capture("cargo", "-V", cwd=SOURCE)[1])
        if found and numbers(found[1]) >= numbers(needed):
            return ["cargo"]
    add = ["rustup", "toolchain", "install", needed, "--profile", "minimal", "--no-self-update"]
    if not shutil.which("rustup") or workflow.run(*add, cwd=SOURCE) != 0:
        raise Failure(f"building sealrun needs Rust {needed}\ninstall that, or {USE_A_WHEEL}")
    return ["rustup", "run", needed, "cargo"]


def numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def allow_namespaces() -> None:
    """Lifts Ubuntu's restriction, but only on a machine that is thrown away after the job."""
    if os.environ.get("RUNNER_ENVIRONMENT") != "github-hosted":
        return
    command = ["sudo", "-n", "sysctl", "-e", "kernel.apparmor_restrict_unprivileged_userns=0"]
    # If the sandbox then cannot start, sealrun fails, and says what this host needs.
    if not shutil.which("sudo") or workflow.run(*command) != 0:
        workflow.log("cannot allow namespaces, so sealrun gets what the host already allows")
