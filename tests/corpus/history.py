"""Prints the findings of `verify --base` between consecutive releases of real packages.

Usage: history.py [NAME...]. Whether a finding is right is for its reader to judge.
"""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from compare import SEALRUN, execute
from prepare import call, commit, corpus_folder, download, prepare
from suites import SUITES

RELEASES = {
    "click": ["8.0.4 8.1.0", "8.1.3 8.1.4", "8.1.7 8.1.8", "8.1.8 8.2.0", "8.2.0 8.2.1"],
    "filelock": ["3.12.4 3.13.0", "3.13.4 3.14.0", "3.16.1 3.17.0", "3.17.0 3.18.0"],
    "joblib": ["1.3.2 1.4.0", "1.4.2 1.5.0"],
    "pexpect": ["4.8.0 4.9.0"],
}


def findings(suite, old: str, new: str, scratch: Path) -> dict:
    """Returns the record of the newer release, held against the older one."""
    rules = f"command = {json.dumps(suite.command)}\nexpect.skips = ['*']\n"
    rules += "checkout.keep = ['version.py', '*.egg-info']\npython.lock = false\n"
    folder = corpus_folder() / "history"
    folder.mkdir(exist_ok=True)
    project = prepare(dataclasses.replace(suite, version=new, configuration=rules), folder)
    earlier = download(dataclasses.replace(suite, version=old), scratch)
    for name in ["sealrun.toml", ".gitignore"]:
        (earlier / name).write_bytes((project / name).read_bytes())
    call(earlier, "git", "init", "--quiet")
    commit(earlier, old)
    call(project, "git", "fetch", "--quiet", earlier, "+HEAD:refs/heads/base")
    call(project, "git", "reset", "--quiet", "--soft", "base")
    commit(project, new)
    out = scratch / "out"
    verify = [SEALRUN, "verify", "--base", "base", "--out", out]
    execute(verify, project, SEALRUN_HOME=str(scratch / "state"))
    return json.loads((out / "record.json").read_text())


def main() -> None:
    for suite in (suite for suite in SUITES if suite.name in (sys.argv[1:] or RELEASES)):
        for old, new in map(str.split, RELEASES[suite.name]):
            with tempfile.TemporaryDirectory() as scratch:
                record = findings(suite, old, new, Path(scratch))
            tests = sum(len(run["tests"]) for run in record["runs"])
            codes = [problem["code"] for problem in record["problems"]]
            print(f"{suite.name} {old} to {new}: {tests} tests, {record['base']}, {codes}")
            for finding in record["weakened"]:
                print(f"  {finding['kind']}: {finding['message']}", flush=True)


if __name__ == "__main__":
    main()
