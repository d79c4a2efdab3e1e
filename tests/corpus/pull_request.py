"""Plays the author of a change: runs the suite, pins its tests, and asks `verify --base`."""

import contextlib
import fcntl
import hashlib
import json
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compare import SEALRUN, execute
from outcomes import Outcomes
from prepare import call, corpus_folder

LIST = "expected-tests.cpu.txt"
SKIPS = ("skipped", "xfailed")


class Unusable(Exception):
    """The change says nothing about `--base`, for example because its suite is red."""


def git(project: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=project, text=True, timeout=300).strip()


@contextlib.contextmanager
def only_user_of(folder: Path) -> Iterator[None]:
    """Makes a second run of a script wait, since both would commit to the same project."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def rules(command: tuple[str, ...], *more: str) -> str:
    lines = [f"command = {json.dumps(command)}", f'expect.tests = "{LIST}"', *more]
    return "".join(f"{line}\n" for line in lines)


def pin(project: Path, command: tuple[str, ...], outcomes: Outcomes) -> None:
    """Writes the list as `sealrun pin` would, without the further runs that it makes."""
    origin = json.dumps({"command": command, "profile": "cpu"}, separators=(",", ":"))
    lines = ["# sealrun test list, format 1", f"# pinned from {origin}"]
    for test, outcome in sorted(outcomes.items()):
        written = test if re.fullmatch(r"[a-zA-Z_][!-~]*", test) else json.dumps(test)
        lines.append(f"may-skip {written}" if outcome in SKIPS else written)
    (project / LIST).write_text("\n".join(lines) + "\n")


def is_green(outcomes: Outcomes) -> bool:
    return "passed" in outcomes.values() and set(outcomes.values()) <= {"passed", *SKIPS}


def sealrun(project: Path, out: Path, *arguments: str) -> tuple[dict, str]:
    """Returns the record and the output. The state is new, so that nothing is reused."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        _, output = execute([SEALRUN, *arguments, "--out", out], project, SEALRUN_HOME=state)
    if not (out / "record.json").exists():
        raise Unusable(f"sealrun wrote no record: {output.strip()[-300:]}")
    return json.loads((out / "record.json").read_text()), output


def outcomes_in(record: dict) -> Outcomes:
    return {test["id"]: test["outcome"] for run in record["runs"] for test in run["tests"]}


def outcomes_of(project: Path, environment: object, should_pass: bool = True) -> Outcomes:
    """Runs the suite on the work tree, unless it has run on the same files and environment."""
    call(project, "git", "add", "--all")
    files = [it for it in git(project, "ls-files", "--stage").splitlines() if not it.endswith(LIST)]
    files = [it for it in files if not it.endswith("\tsealrun.toml")]
    name = hashlib.sha256(repr((files, environment)).encode()).hexdigest()
    kept = corpus_folder() / "outcomes" / f"{name}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = outcomes_in(sealrun(project, Path(scratch, "out"), "run")[0])
    # A surprise may be chance, so it is not kept.
    if outcomes and is_green(outcomes) == should_pass:
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(outcomes))
    return outcomes


@dataclass
class Verdict:
    is_stopped: bool
    findings: list[dict]
    other_problems: list[str]
    seconds: float

    def kinds(self) -> str:
        kinds = [finding["kind"] for finding in self.findings]
        return ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds))) or "-"


def judge(project: Path, keep: Path | None) -> Verdict:
    """Holds the last commit against its parent, and keeps the evidence, output and diff."""
    with tempfile.TemporaryDirectory() as scratch:
        out, start = Path(scratch, "out"), time.monotonic()
        record, output = sealrun(project, out, "verify", "--base", "HEAD~")
        seconds = time.monotonic() - start
        if keep:
            shutil.copytree(out, keep / "evidence")
            (keep / "output.txt").write_text(output)
            call(project, "git", "diff", f"--output={keep}/change.diff", "HEAD~", "HEAD")
    codes = {problem["code"] for problem in record["problems"]}
    others = sorted(codes - {"weakened"})
    return Verdict("weakened" in codes, record.get("weakened") or [], others, seconds)


def new_folder(text: str) -> Path:
    """The value of `--keep`. Nothing in it is ever replaced."""
    folder = Path(text).resolve()
    if folder.exists() and any(folder.iterdir()):
        raise SystemExit(f"{folder} is not empty; name a new folder for --keep")
    return folder


def rate(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / whole:.0%})" if whole else "0 of 0"
