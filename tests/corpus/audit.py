"""Prints the strong findings of `audit` on the corpus, and its time beside that of a bare run.

Usage: audit.py [NAME...]. Whether a finding is right is for its reader to judge.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from compare import SEALRUN, execute
from prepare import corpus_folder, prepare
from suites import SUITES, Suite

NAMES = ["click", "filelock", "psutil", "joblib", "pexpect"]
ROUNDS = int(os.environ.get("SEALRUN_ROUNDS", "3"))


def seconds(command, suite: Suite, project: Path, scratch: str) -> float:
    start = time.monotonic()
    path = f"{project}/.venv/bin:{os.environ['PATH']}"
    variables = {"SEALRUN_HOME": scratch + "/state", "PATH": path, **suite.variables}
    execute(command, project / suite.folder, **variables)
    return time.monotonic() - start


def main() -> None:
    for suite in (suite for suite in SUITES if suite.name in (sys.argv[1:] or NAMES)):
        project = prepare(suite, corpus_folder())
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "out")
            commands = [suite.command, [SEALRUN, "audit", "--out", out, "--", *suite.command]]
            times = [
                [seconds(one, suite, project, scratch) for one in commands] for _ in range(ROUNDS)
            ]
            record = json.loads((out / "record.json").read_text())
        bare, audited = map(statistics.median, zip(*times, strict=True))
        strong = [found for found in record["hollow"] if found["strength"] == "strong"]
        codes = [problem["code"] for problem in record["problems"]]
        print(f"{suite.name}: {bare:.1f} s bare, {audited / bare:.2f}x audited, {codes}")
        print(f"  {len(strong)} strong and {len(record['hollow']) - len(strong)} advisory findings")
        print(f"  {dict(Counter(found['kind'] for found in record['hollow']))}", flush=True)
        for found in strong:
            print(f"  {found['location']} {found['test']}: {found['message']}", flush=True)


if __name__ == "__main__":
    main()
