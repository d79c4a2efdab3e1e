"""Runs real suites under `sealrun run` and bare, and compares them test by test.

Usage: compare.py [NAME...]. The projects are kept in $SEALRUN_CORPUS, or under /var/tmp.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET
from collections import Counter
from pathlib import Path

from prepare import corpus_folder, prepare
from suites import SUITES, Suite

RELEASE = Path(__file__).resolve().parents[2] / "target/release/sealrun"
SEALRUN = Path(os.environ.get("SEALRUN_BINARY", RELEASE))
TIME_LIMIT = 1200

# Brings `lo` up in a new network namespace, gives up the capabilities that an ordinary user
# needed for that, and becomes the command.
LOOPBACK = """
import ctypes, fcntl, os, signal, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
PR_CAP_AMBIENT, CLEAR_ALL = 47, 4
ctypes.CDLL(None).prctl(PR_CAP_AMBIENT, CLEAR_ALL, 0, 0, 0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""

Outcomes = dict[str, str]


def execute(command: list[str], project: Path, **variables: str) -> tuple[int, str]:
    done = subprocess.run(
        command,
        cwd=project,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=TIME_LIMIT,
    )
    return done.returncode, done.stdout.decode(errors="replace")


def from_cargo(output: str) -> Outcomes:
    words = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
    lines = re.findall(r"^test (.+) \.\.\. (ok|FAILED|ignored)", output, re.MULTILINE)
    return {name: words[word] for name, word in lines}


def from_junit(report: Path) -> Outcomes:
    outcomes: Outcomes = {}
    words = {"failure": "failed", "error": "error", "skipped": "skipped"}
    for case in ET.parse(report).iter("testcase"):
        marks = [
            "xfailed" if mark.get("type") == "pytest.xfail" else words[mark.tag]
            for mark in case
            if mark.tag in words
        ]
        name = f"{case.get('classname')}.{case.get('name')}".lstrip(".")
        outcomes.setdefault(name, marks[0] if marks else "passed")
    return outcomes


def as_in_junit(test: str) -> str:
    address, bracket, parameters = test.partition("[")
    return re.sub(r"\.py(::|$)|::|/", ".", address).rstrip(".") + bracket + parameters


def sealed(verb: str, command: list[str], project: Path, scratch: Path) -> tuple[dict, str]:
    out = scratch / verb
    arguments = [str(SEALRUN), verb, "--out", str(out), "--", *command]
    _, output = execute(arguments, project, SEALRUN_HOME=str(scratch / "state"))
    if not (out / "record.json").exists():
        sys.exit(output)
    return json.loads((out / "record.json").read_text()), output


def offline() -> list[str]:
    """Starts a command as the same user, with loopback only."""
    as_self = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    return ["unshare", "--net", *as_self, sys.executable, "-c", LOOPBACK]


def bare(suite: Suite, project: Path, scratch: Path) -> tuple[int, Outcomes]:
    """With a home that the suite may litter."""
    report = [] if suite.is_crate else [f"--junitxml={scratch / 'bare.xml'}"]
    (scratch / "home").mkdir()
    status, output = execute(
        [*offline(), *suite.command, *report],
        project,
        PATH=f"{project / '.venv/bin'}:{os.environ['PATH']}",
        HOME=str(scratch / "home"),
        CARGO_HOME=os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
        RUSTUP_HOME=os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
    )
    return status, from_cargo(output) if suite.is_crate else from_junit(scratch / "bare.xml")


def tally(outcomes: Outcomes) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(outcomes.values()).most_common())


def compare(suite: Suite, scratch: Path) -> list[str]:
    """Returns what is wrong."""
    project = prepare(suite, corpus_folder())
    faults = []
    record, output = sealed("run", list(suite.command), project, scratch)
    run = record["runs"][0]
    recorded = {as_in_junit(test["id"]): test["outcome"] for test in run["tests"]}
    inside = from_cargo(output) if suite.is_crate else recorded
    if suite.configuration:
        verdict, output = sealed("verify", [], project, scratch)
        print(f"{suite.name}: verify is {'complete' if verdict['complete'] else 'incomplete'}")
        faults += [] if verdict["complete"] else [output[-3000:]]
    status, outside = bare(suite, project, scratch)
    print(f"{suite.name}: bare {tally(outside)}; sealed {tally(inside)}", flush=True)
    if not outside:
        faults.append("the bare run has no tests")
    if status != run["exit_code"] and not suite.may_differ:
        faults.append(f"exit status {status} bare, {run['exit_code']} sealed")
    for test in sorted(outside.keys() | inside.keys()):
        if outside.get(test) != inside.get(test):
            difference = f"{test}: {outside.get(test)} bare, {inside.get(test)} sealed"
            if test.endswith(suite.may_differ):
                print(f"  expected: {difference}")
            else:
                faults.append(difference)
    return faults


def main() -> int:
    names = sys.argv[1:] or [suite.name for suite in SUITES]
    if unknown := set(names) - {suite.name for suite in SUITES}:
        sys.exit(f"no such suite: {', '.join(sorted(unknown))}")
    failed = 0
    for suite in (suite for suite in SUITES if suite.name in names):
        with tempfile.TemporaryDirectory() as scratch:
            faults = compare(suite, Path(scratch))
        for fault in faults:
            print(f"  WRONG: {fault}")
        failed += bool(faults)
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
