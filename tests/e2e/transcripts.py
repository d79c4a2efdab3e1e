"""Writes down what sealrun printed, and compares it with a file in tests/snapshots."""

import difflib
import os
import re
import shlex

import pytest
from harness import REPOSITORY

SNAPSHOTS = REPOSITORY / "tests/snapshots"
UPDATE = "SEALRUN_UPDATE_SNAPSHOTS"

# What differs from one run, user or machine to the next, and what stands in its place.
VARYING = [
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "[DATE]"),
    (r"\b\d+\.\d+ s\b", "[TIME] s"),
    # This line of progress comes only on a slow machine.
    (r"sealrun: \d+ of \d+ mutants, about .* left\n", ""),
    (r"about \w[\w ]* left", "about [TIME] left"),
    (r"\b\d+ librar(y|ies)\b", "[N] libraries"),
    (r"libraries \((perf|seccomp|sample, which may miss some)\)", "libraries ([CAPTURE])"),
    (r"(toolchains</th><td><code>)\d+ files?", r"\1[N] files"),
    (r"seen by (perf|seccomp|sample)", "seen by [CAPTURE]"),
    (r"(/runs/project-)[0-9a-f]+", r"\1[HASH]"),
    (re.escape(f"{os.uname().release} {os.uname().machine}"), "[KERNEL]"),
    (r"(<th>(USER|LOGNAME)</th><td><code>)[^<]*", r"\1[USER]"),
    (r"\buid \d+", "uid [UID]"),
    (r"\b3\.\d+\.\d+\S* at ", "[VERSION] at "),
    (r"(by sealrun )\d[\w.+-]*", r"\1[VERSION]"),
    (r"/python3\.\d+t?/", "/python[VERSION]/"),
    # These are said only where /tmp does not last, or the machine's own Python has stray files.
    (r"warning: the store \S+ is (in memory|on a container's own disk).*\n.*\n", ""),
    (r"note: hid /\S+, start-up code that no package owns.*\n", ""),
]


def file_of(test_name):
    return SNAPSHOTS / (test_name.removeprefix("test_") + ".txt")


class Transcript:
    """The commands of one test, each with its exit status and both of its streams."""

    def __init__(self, world, file):
        self.world, self.file = world, file
        self.parts, self.commits = [], []

    def sealrun(self, project, *arguments, env=None, tidy=str):
        """Runs sealrun and writes the result down. `tidy` takes what else varies out of stdout."""
        result = project.sealrun(*arguments, env=env)
        history = project.sh("git rev-list --reverse HEAD").split()
        self.commits += [commit for commit in history if commit not in self.commits]
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        command = shlex.join([*variables, "sealrun", *map(str, arguments)])
        self.parts.append(
            f"$ {command}\nexit status: {result.status}\n"
            f"----- stdout -----\n{tidy(result.stdout)}----- stderr -----\n{result.stderr}"
        )
        return result

    def add_file(self, name, text):
        self.parts.append(f"----- {name} -----\n{text}")

    def text(self):
        text = "\n".join(self.parts)
        text = text.replace(self.world.tools.system_path, "[SYSTEM PATH]")
        text = text.replace(str(self.world.folder), "[TMP]")
        text = text.replace(str(self.world.tools.sealrun.parent), "[TOOLS]")
        # Commits and runs are numbered, so that a message that names the wrong one still differs.
        for number, commit in enumerate(self.commits, 1):
            text = text.replace(commit, f"[COMMIT {number}]")
            text = text.replace(commit[:12], f"[SHORT COMMIT {number}]")
        for number, run in enumerate(sorted(set(re.findall(r"\d{8}-\d{6}-\d{6}", text))), 1):
            text = text.replace(run, f"[RUN {number}]")
        for finding in re.findall(r"--accept ([0-9a-f]{12})", text):
            text = text.replace(finding, "[FINDING]")
        for pattern, replacement in VARYING:
            text = re.sub(pattern, replacement, text)
        return text

    def check(self):
        """Fails unless all that was written down is what the snapshot has."""
        __tracebackhide__ = True
        assert self.parts, "the test wrote nothing down"
        actual = self.text()
        if os.environ.get(UPDATE) == "1":
            self.file.write_text(actual, encoding="utf-8")
        expected = self.file.read_text(encoding="utf-8") if self.file.exists() else ""
        if actual != expected:
            name = str(self.file.relative_to(REPOSITORY))
            lines = (it.splitlines(keepends=True) for it in (expected, actual))
            diff = "".join(difflib.unified_diff(*lines, name, "this run"))
            advice = f"If the change is meant, run this test with {UPDATE}=1 and commit the file."
            pytest.fail(f"The output differs from {name}:\n{diff}\n{advice}", pytrace=False)
