"""How a step talks to GitHub's runner: its log, its outputs and its summary."""

from __future__ import annotations

import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# GitHub drops the whole summary of a step if it is longer than 1 MiB.
SUMMARY_BYTES = 1_000_000

_summary: list[str] = []


class Failure(Exception):
    """Ends the step. The message says what happened, and what to do."""


def log(text: str) -> None:
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def commands_stopped() -> Iterator[None]:
    """Keeps the runner from obeying lines such as `::add-mask::`, whoever prints them."""
    word = secrets.token_hex(16)
    # The runner reads the two streams apart, so only lines of one stream keep their order.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    log(f"::stop-commands::{word}")
    try:
        yield
    finally:
        log(f"\n::{word}::")


def run(*command: str | Path, cwd: str | Path | None = None) -> int:
    """Runs a program with its output in the log, and returns its exit status."""
    return subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, check=False).returncode


def capture(*command: str | Path, cwd: str | Path | None = None) -> tuple[int, str]:
    """Runs a program, and returns its exit status and both of its streams as one text."""
    result = subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    return result.returncode, result.stdout.decode(errors="replace").strip()


def append_line(variable: str, line: str) -> None:
    if "\n" in line or "\r" in line:
        raise Failure(f"{line!r} must be one line")
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(f"{line}\n")


def set_output(name: str, value: str) -> None:
    append_line("GITHUB_OUTPUT", f"{name}={value}")


def quoted(text: str) -> str:
    """A block of Markdown in which nothing is read as markup."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def summarise(*blocks: str) -> None:
    """Puts Markdown before what the summary has so far, so that the last word is read first."""
    _summary[:0] = blocks


def write_summary() -> None:
    content = "".join(f"{block}\n\n" for block in _summary).encode(errors="replace")
    if len(content) > SUMMARY_BYTES:
        content = content[:SUMMARY_BYTES].rpartition(b"\n")[0]
        content += b"\n\nThe rest is left out. `sealrun show` prints it from the evidence.\n"
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as file:
        file.write(content)
