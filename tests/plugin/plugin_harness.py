"""Installs the plugin in a temporary folder as sealrun does, runs pytest, and reads the events."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

PLUGIN = Path(__file__).resolve().parents[2] / "runner/python/src/pytest"
MODULES = sorted(PLUGIN.rglob("sealrun_*.py"))
DEADLINE = 60


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(content), encoding="utf-8")


def install(root, project, options, shard, golden):
    """Writes the files that sealrun mounts at /run/sealrun, but below `root`."""
    files = {}
    for module in MODULES:
        source = module.read_text(encoding="utf-8").replace('ROOT = ""', f"ROOT = {str(root)!r}", 1)
        folder = "pytest" if module.parent.name == "optional" else "python"
        files[f"{folder}/{module.name}"] = source
    if options:
        files["pytest/options.json"] = json.dumps({**options, "roots": [str(project)]})
    if shard:
        files["shard.json"] = json.dumps(shard)
    if golden:
        files["golden.json"] = json.dumps([str(project / path) for path in golden])
    write(root / "run/sealrun", files)


class Run:
    """One finished pytest process, in a project of these `files` below the empty folder `root`."""

    def __init__(self, root, files, *arguments, options=None, shard=None, golden=None, start=None):
        self.root = root = root.resolve()
        self.project = root / "project"
        write(self.project, {"pytest.ini": "[pytest]", **files})
        install(root, self.project, options, shard, golden)
        for name in ("home", "tmp"):
            (root / name).mkdir()
        process = subprocess.run(
            [sys.executable, *(start or ["-m", "pytest"]), *arguments],
            cwd=self.project,
            env={
                "HOME": str(root / "home"),
                "TMPDIR": str(root / "tmp"),
                "LANG": "C.UTF-8",
                "PYTHONPATH": f"{self.project}:{root}/run/sealrun/python",
                "PYTEST_PLUGINS": "sealrun_pytest",
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        self.status, self.stdout, self.stderr = process.returncode, process.stdout, process.stderr
        self.streams = sorted(root.glob("run/sealrun/pytest/*.jsonl"))
        lines = [line for stream in self.streams for line in stream.read_text().splitlines()]
        self.events = [json.loads(line) for line in lines]

    def exits(self, status):
        """Checks the exit status, and that nothing was written to stderr."""
        assert (self.status, self.stderr) == (status, ""), self.stdout + self.stderr
        return self

    def all(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def one(self, kind):
        (event,) = self.all(kind)
        return event

    def by_test(self, kind):
        """The last event of this kind for each test, by the test's name."""
        return {short_name(event["id"]): event for event in self.all(kind) if event["id"]}

    def phases(self, test):
        return [event for event in self.all("phase") if short_name(event["id"]) == test]

    def called(self):
        """The ids of the tests whose bodies ran, in order."""
        return [event["id"] for event in self.all("phase") if event["when"] == "call"]


def short_name(test_id):
    return test_id.rpartition("::")[2]
