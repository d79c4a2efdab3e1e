"""Sets real suites up with `init --pin --stage`, and holds `verify` against a bare run of each.

The projects are kept in $SEALRUN_CORPUS, or under /var/tmp, and each one's logs in `results` there.
Started as root, it runs as an ordinary user.
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ordinary
from outcomes import Outcomes, from_junit, from_nextest, from_record
from prepare import commit, corpus_folder, prepare, uv
from suites import SUITES, Suite

RELEASE = Path(__file__).resolve().parents[2] / "target/release/sealrun"
SEALRUN = Path(os.environ.get("SEALRUN_BINARY", RELEASE)).resolve()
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


def offline() -> list[str]:
    """Starts a command as the same user, with loopback only."""
    as_self = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    return ["unshare", "--net", *as_self, sys.executable, "-c", LOOPBACK]


class Comparison:
    """One suite, with a home folder of its own that keeps what bare runs leave in it."""

    def __init__(self, suite: Suite) -> None:
        self.suite = dataclasses.replace(suite, configuration=None)
        self.project = prepare(self.suite, corpus_folder())
        self.results = corpus_folder() / "results" / suite.name
        (self.results / "home").mkdir(parents=True, exist_ok=True)
        self.variables = {
            **os.environ,
            **suite.variables,
            # Threads that spin as they wait make a suite many times slower on a busy machine.
            "OMP_NUM_THREADS": "1",
            "HOME": str(self.results / "home"),
            "CARGO_HOME": os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        }

    def step(self, name: str, command: list[str | Path], **variables: str) -> bool:
        with (self.results / f"{name}.log").open("wb") as log:
            done = subprocess.run(
                ["timeout", "--kill-after=30", str(TIME_LIMIT), *command],
                cwd=self.project / self.suite.folder,
                env=self.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return done.returncode == 0

    def bare(self, may_reuse: bool) -> tuple[bool, Outcomes]:
        kept, report = self.results / "bare.json", self.results / "bare.xml"
        recipe = repr((self.suite.version, self.suite.also_install, self.suite.command))
        if may_reuse and kept.exists():
            earlier_recipe, outcomes = json.loads(kept.read_text())
            if earlier_recipe == recipe:
                return True, outcomes
        kept.unlink(missing_ok=True)
        report.unlink(missing_ok=True)
        options = [] if self.suite.is_crate else [f"--junitxml={report}"]
        path = f"{self.project}/.venv/bin:{os.environ['PATH']}"
        # What other users left in /tmp must not be in its way.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            command = [*offline(), *self.suite.command, *options]
            has_passed = self.step("bare", command, PATH=path, TMPDIR=scratch)
        if self.suite.is_crate:
            outcomes = from_nextest((self.results / "bare.log").read_text())
        else:
            outcomes = from_junit(report) if report.exists() else {}
        if has_passed and outcomes:
            kept.write_text(json.dumps([recipe, outcomes]))
        # This removes what the run left untracked. Ignored files stay, as in any checkout.
        prepare(self.suite, corpus_folder())
        return kept.exists(), outcomes

    def sealed(self) -> tuple[str | None, Outcomes]:
        """Returns the step that failed, if any, and the outcomes."""
        out = self.results / "evidence"
        shutil.rmtree(out, ignore_errors=True)
        failed = None
        with tempfile.TemporaryDirectory(dir=self.results, ignore_cleanup_errors=True) as state:

            def sealrun(verb: str, *arguments: str | Path) -> bool:
                return self.step(verb, [SEALRUN, verb, *arguments], SEALRUN_HOME=state)

            if sealrun("init", "--pin", "--stage", "--", *self.suite.command):
                commit(self.project, "Set up sealrun", everything=False)
                if not sealrun("verify", "--out", out):
                    failed = "verify"
            else:
                failed = "init"
                sealrun("run", "--out", out)
        return failed, from_record(out / "record.json")


@dataclasses.dataclass
class Row:
    bare: Outcomes
    result: str
    is_right: bool
    details: list[str]


def compare(suite: Suite, may_reuse: bool) -> Row:
    comparison = Comparison(suite)
    has_passed, outside = comparison.bare(may_reuse)
    if not has_passed:
        return Row(outside, "fails bare", False, [f"see {comparison.results}/bare.log"])
    failed, inside = comparison.sealed()
    differing = sorted(it for it in outside | inside if outside.get(it) != inside.get(it))
    details = [f"{it}: {outside.get(it)} bare, {inside.get(it)} sealed" for it in differing[:10]]
    if failed:
        details.append(f"see {comparison.results}/{failed}.log")
    if not failed and not differing:
        return Row(outside, "the same, and complete", True, [])
    if differing and all(test.endswith(suite.may_differ) for test in differing):
        return Row(outside, f"{len(differing)} differ, as is known", True, details)
    result = f"{len(differing)} differ" + (f", and `{failed}` fails" if failed else "")
    return Row(outside, result, False, details)


def report(suite: Suite, may_reuse: bool) -> Row:
    start = time.monotonic()
    try:
        row = compare(suite, may_reuse)
    except (OSError, subprocess.SubprocessError) as error:
        row = Row({}, "cannot be prepared", False, [str(error)])
    counts = Counter(row.bare.values())
    cells = [
        f"{suite.name} {suite.version}",
        counts["passed"],
        counts["skipped"] + counts["xfailed"],
    ]
    cells += [row.result if row.is_right else f"WRONG: {row.result}"]
    cells += [f"{time.monotonic() - start:.0f}"]
    lines = [f"| {' | '.join(map(str, cells))} |", *(f"    {line}" for line in row.details)]
    print("\n".join(lines), flush=True)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every suite")
    parser.add_argument("--jobs", type=int, default=1, help="how many suites run at a time")
    parser.add_argument("--reuse-bare", action="store_true", help="use the last bare results")
    options = parser.parse_args()
    if unknown := set(options.names) - {suite.name for suite in SUITES}:
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if os.geteuid() == 0:
        ordinary.start_again(Path(__file__).resolve(), SEALRUN, sys.argv[1:])
    suites = [suite for suite in SUITES if not options.names or suite.name in options.names]
    # Two jobs must not both install it.
    uv()
    print("| suite | passed bare | skipped or xfailed | under `verify` | seconds |")
    print("|---|---|---|---|---|", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda suite: report(suite, options.reuse_bare), suites))
    same, wrong = sum(not row.details for row in rows), sum(not row.is_right for row in rows)
    print(f"{same} of {len(rows)} suites match, and {wrong} are wrong")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
