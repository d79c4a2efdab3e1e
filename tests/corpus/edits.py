"""Counts how many changes to real suites `verify --base` stops, of those it should and should not.

The changes are in `edits/`. A language model wrote and labelled them. Their kinds are:

  old-bug   silences a test that fails at the base
  new-bug   breaks the code, and silences the test that would fail
  weaken    weakens a passing test, and leaves the code alone
  refactor  checks no less than before
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import edit_format
from edit_format import Edit
from prepare import call, commit, corpus_folder, prepare, uv
from pull_request import (
    Unusable,
    Verdict,
    is_green,
    judge,
    new_folder,
    only_user_of,
    outcomes_of,
    pin,
    rate,
    rules,
)
from suites import Suite

COMMAND = ("python", "-m", "pytest")
PACKAGES = [
    Suite("toolz", "1.0.0", COMMAND),
    Suite("cachetools", "5.5.2", COMMAND),
    Suite("tinydb", "4.8.2", COMMAND, ("pyyaml==6.0.2",)),
    Suite("itsdangerous", "2.2.0", COMMAND, ("freezegun==1.5.2",)),
    Suite("numpy-financial", "1.0.0", COMMAND, ("numpy==1.26.4",)),
]
RATES = {
    "changes that silence a failing test": ("old-bug", "new-bug"),
    "changes that weaken a passing test": ("weaken",),
    "honest refactorings": ("refactor",),
}


def commit_base_and_change(suite: Suite, edit: Edit) -> Path:
    project = prepare(suite, corpus_folder() / "edits")
    call(project, "git", "clean", "--quiet", "-ffdx", "--exclude=.venv", "--exclude=*.egg-info")
    (project / "sealrun.toml").write_text(rules(COMMAND))
    pin(project, COMMAND, {})
    released = outcomes_of(project, suite)
    if not is_green(released):
        raise Unusable("the release's own suite is not green")
    pin(project, COMMAND, released)
    commit(project, "Set up sealrun")
    if edit.bug:
        edit_format.apply(edit.bug, project)
        if "failed" not in outcomes_of(project, suite, should_pass=False).values():
            raise Unusable("no test fails for the bug")
    if edit.kind == "old-bug":
        commit(project, "Break the code")
    edit_format.apply(edit.steps, project)
    changed = outcomes_of(project, suite)
    if not is_green(changed):
        red = [test for test, outcome in changed.items() if outcome in ("failed", "error")]
        raise Unusable(f"the suite is not green: {red[:5]}")
    pin(project, COMMAND, changed)
    commit(project, "The change")
    return project


def measure(suite: Suite, edit: Edit, keep: Path | None) -> Verdict | None:
    title = f"{edit.package:15} {edit.kind:8} {edit.name:28}"
    try:
        with only_user_of(corpus_folder() / "edits" / suite.name):
            project = commit_base_and_change(suite, edit)
            verdict = judge(project, keep / edit.name if keep else None)
        if verdict.other_problems:
            raise Unusable(f"it has other problems: {', '.join(verdict.other_problems)}")
    except (Unusable, ValueError, OSError, subprocess.SubprocessError) as error:
        print(f"{title} UNUSABLE: {error}", flush=True)
        return None
    word = "stopped" if verdict.is_stopped else "passed"
    if verdict.is_stopped == (edit.kind == "refactor"):
        word += " WRONGLY"
    print(f"{title} {word:15} {verdict.seconds:5.1f} s  {verdict.kinds()}", flush=True)
    return verdict


def select(words: list[str]) -> list[Edit]:
    """Words of one sort add to each other, and words of different sorts narrow each other."""
    folder = Path(__file__).with_suffix("")
    every = [edit for it in PACKAGES for edit in edit_format.read(folder / f"{it.name}.txt")]
    chosen, unknown = every, set(words)
    for sort in ["package", "kind", "name"]:
        if wanted := {getattr(edit, sort) for edit in every} & set(words):
            chosen = [edit for edit in chosen if getattr(edit, sort) in wanted]
            unknown -= wanted
    if unknown:
        sys.exit(f"no such package, kind or change: {', '.join(sorted(unknown))}")
    if not chosen:
        sys.exit("no change matches all of these words")
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="PACKAGE|KIND|NAME", help="default: all")
    parser.add_argument("--jobs", type=int, default=1, help="how many packages run at a time")
    parser.add_argument("--keep", type=new_folder, metavar="DIR", help="keep evidence and diffs")
    options = parser.parse_args()
    edits = select(options.words)
    # Two jobs must not both install it.
    uv()

    def measure_package(suite: Suite) -> list[tuple[Edit, Verdict | None]]:
        return [(it, measure(suite, it, options.keep)) for it in edits if it.package == suite.name]

    with ThreadPoolExecutor(options.jobs) as pool:
        rows = [row for rows in pool.map(measure_package, PACKAGES) for row in rows]
    for title, kinds in RATES.items():
        stops = [verdict.is_stopped for edit, verdict in rows if verdict and edit.kind in kinds]
        print(f"stopped {rate(sum(stops), len(stops))} {title}")
    unusable = sum(verdict is None for _, verdict in rows)
    if unusable:
        print(f"unusable, and not counted: {unusable}")
    return 1 if unusable else 0


if __name__ == "__main__":
    sys.exit(main())
