"""Prints what `verify --base` finds at each step of a real project's history.

By default, a step goes from one RELEASE on PyPI to the next, and is not a single commit; see
releases.py. With --clone, a step is one commit on the first-parent line of a git repository.

The base has its tests pinned, and allows new ones. The change is pinned again only if a test is
missing or newly skips. Whether a stop is needless is for its reader to judge.
"""

import argparse
import dataclasses
import hashlib
import itertools
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare import SEALRUN, execute
from prepare import IGNORED, call, commit, corpus_folder, download, prepare, uv
from pull_request import (
    LIST,
    SKIPS,
    Unusable,
    Verdict,
    git,
    is_green,
    judge,
    new_folder,
    only_user_of,
    outcomes_of,
    pin,
    rate,
    rules,
)
from releases import RELEASES
from suites import Suite


@dataclass
class History:
    suite: Suite
    versions: list[str]
    write_files: Callable[[str, Path], None]

    def files_of(self, version: str) -> Path:
        kept = corpus_folder() / "sources" / f"{self.suite.name}-{version}"
        if not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
                self.write_files(version, Path(scratch, "files"))
                Path(scratch, "files").rename(kept)
        return kept


@dataclass
class Step:
    needs_pin: bool
    verdict: Verdict


def from_releases(suite: Suite, versions: str) -> History:
    def write_files(version: str, folder: Path) -> None:
        download(dataclasses.replace(suite, version=version), folder.parent).rename(folder)

    return History(suite, versions.split(), write_files)


def from_clone(clone: Path, commits: int, command: str, also_install: list[str]) -> History:
    """The clone is only read."""

    def write_files(version: str, folder: Path) -> None:
        folder.mkdir()
        # Unlike `git archive`, this also gives the tests that are marked `export-ignore`.
        index = {"GIT_INDEX_FILE": f"{folder}.index"}
        for arguments in [["read-tree", version], ["checkout-index", "-a", f"--prefix={folder}/"]]:
            status, output = execute(["git", *arguments], clone, **index)
            if status != 0:
                raise Unusable(output.strip())

    newest_first = git(clone, "rev-list", "--first-parent", f"--max-count={commits + 1}", "HEAD")
    versions = [it[:12] for it in reversed(newest_first.split())]
    # The name must differ from that of any other clone, and of any package.
    name = f"{clone.name}-{hashlib.sha256(bytes(clone)).hexdigest()[:6]}"
    suite = Suite(name, versions[-1], tuple(shlex.split(command)), tuple(also_install))
    return History(suite, versions, write_files)


def settings() -> list[str]:
    # Build backends write these files. One environment serves every step, whatever its lock says.
    lines = ["checkout.keep = ['version.py', '_version.py', '*.egg-info']", "python.lock = false"]
    if "allow_new_tests" in execute([SEALRUN, "schema", "config"], corpus_folder())[1]:
        return [*lines, "expect.allow_new_tests = true"]
    print("this sealrun has no `expect.allow_new_tests`, so a new test gives `test-set`")
    return lines


def check_out(history: History, version: str, project: Path) -> dict[str, str]:
    """Replaces the project's files, but for sealrun's own, and returns the tests' outcomes."""
    ours = ("sealrun.toml", LIST)
    call(project, "git", "rm", "--quiet", "-rf", ".", *(f":!{name}" for name in ours))
    left_out = shutil.ignore_patterns("*.egg-info", *ours)
    source = history.files_of(version)
    shutil.copytree(source, project, symlinks=True, ignore=left_out, dirs_exist_ok=True)
    with (project / ".gitignore").open("a") as ignore:
        ignore.write("\n" + IGNORED)
    # A project may ignore a file that it has committed, such as a test's `.env`.
    names = [path.name for path in source.iterdir() if (project / path.name).exists()]
    call(project, "git", "add", "--force", "--", *ours, *names, ":!*.egg-info/*", ":!*.pyc")
    outcomes = outcomes_of(project, history.suite)
    if not is_green(outcomes):
        red = [test for test, outcome in outcomes.items() if outcome in ("failed", "error")]
        raise Unusable(f"the suite of {version} is not green: {red[:3]}")
    return outcomes


def take_step(history: History, old: str, new: str, more: list[str], keep: Path | None) -> Step:
    suite = history.suite
    project = prepare(suite, corpus_folder() / "history", history.files_of(suite.version))
    (project / "sealrun.toml").write_text(rules(suite.command, *more))
    pin(project, suite.command, {})
    before = check_out(history, old, project)
    pin(project, suite.command, before)
    commit(project, old)
    after = check_out(history, new, project)
    new_skips = [test for test in after if after[test] in SKIPS and before.get(test) not in SKIPS]
    needs_pin = bool(before.keys() - after.keys() or new_skips)
    if needs_pin:
        pin(project, suite.command, after)
    commit(project, new)
    return Step(needs_pin, judge(project, keep / f"{suite.name}-{new}" if keep else None))


def report(history: History, old: str, new: str, more: list[str], keep: Path | None) -> Step | None:
    title = f"{history.suite.name} {old} to {new}"
    try:
        with only_user_of(corpus_folder() / "history" / history.suite.name):
            step = take_step(history, old, new, more, keep)
    except (Unusable, ValueError, OSError, subprocess.SubprocessError) as error:
        print(f"{title:36} UNUSABLE: {error}", flush=True)
        return None
    verdict = step.verdict
    cells = [f"{title:36}", "new pin " if step.needs_pin else "same pin"]
    cells += ["stopped" if verdict.is_stopped else "passed ", f"{verdict.seconds:5.1f} s"]
    cells += [f"also {problem}" for problem in verdict.other_problems]
    findings = [f"    {finding['kind']}: {finding['message']}" for finding in verdict.findings]
    print("\n".join(["  ".join(cells), *findings]), flush=True)
    return step


def print_totals(steps: list[Step]) -> None:
    verdicts = [step.verdict for step in steps]
    print(f"needed a new pin: {rate(sum(step.needs_pin for step in steps), len(steps))}")
    print(f"stopped: {rate(sum(it.is_stopped for it in verdicts), len(steps))}")
    print(
        f"had another problem: {rate(sum(bool(it.other_problems) for it in verdicts), len(steps))}"
    )
    print(f"findings: {sum(len(it.findings) for it in verdicts)}")
    print(f"seconds in `verify --base`: {sum(it.seconds for it in verdicts):.0f}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME[==VERSION]", help="a package, or its step to a release")
    add("--jobs", type=int, default=1, help="how many packages run at a time")
    add("--keep", type=new_folder, metavar="DIR", help="keep each step's evidence and diff")
    add("--clone", type=Path, metavar="DIR", help="take the commits of this Python project")
    add("--commits", type=int, default=100, help="how many, up to HEAD (default: 100)")
    add("--command", default="python -m pytest", help="the clone's test command")
    add("--install", action="append", default=[], metavar="PACKAGE", help="what its tests need")
    options = parser.parse_args()
    if options.clone:
        if options.names or options.commits < 1:
            parser.error("--clone takes no names, and at least one commit")
        clone = options.clone.resolve()
        if not (clone / ".git").exists():
            parser.error(f"{clone} is not the top folder of a git clone")
        histories = [from_clone(clone, options.commits, options.command, options.install)]
    else:
        histories = [from_releases(*it) for it in RELEASES]

    def names_of(history: History, version: str) -> set[str]:
        return {history.suite.name, f"{history.suite.name}=={version}"}

    known = {name for it in histories for new in it.versions[1:] for name in names_of(it, new)}
    if unknown := set(options.names) - known:
        parser.error(f"no such package or step: {', '.join(sorted(unknown))}")
    print("each step is a commit" if options.clone else "each step is a release, and not a commit")
    wanted, more = set(options.names) or known, settings()
    # Two jobs must not both install it.
    uv()

    def walk(history: History) -> list[Step | None]:
        pairs = [
            it for it in itertools.pairwise(history.versions) if names_of(history, it[1]) & wanted
        ]
        return [report(history, old, new, more, options.keep) for old, new in pairs]

    with ThreadPoolExecutor(options.jobs) as pool:
        steps = [step for steps in pool.map(walk, histories) for step in steps]
    print_totals([step for step in steps if step])
    if None in steps:
        print(f"unusable, and not counted: {steps.count(None)}")
    return 1 if None in steps else 0


if __name__ == "__main__":
    sys.exit(main())
