"""A private world for one test: a user, a home, sealrun's state, and git projects."""

import contextlib
import json
import os
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
# An emulated machine needs longer.
DEADLINE = int(os.environ.get("SEALRUN_DEADLINE", "60"))
# An id with no passwd entry, as in many containers.
ORDINARY_ID = 54321
RUNNING = ("run", "verify", "prove", "audit", "bisect", "explain")

workspaces = pytest.mark.parametrize("workspace", ["overlay", "copy"])


def wait_for(condition, what):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def processes_named(marker):
    """The ids of the living processes whose command line holds `marker`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in entry.read_bytes():
                found.append(int(entry.parent.name))
        except OSError:
            pass
    return found


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if stat.read_text().rpartition(")")[2].split()[1] == str(pid):
                found.append(int(stat.parent.name))
    return found


def snapshot(folder):
    """Everything about a tree that a run must leave alone."""
    state = {}
    for path in [folder, *folder.rglob("*")]:
        stat = path.lstat()
        content = path.read_bytes() if path.is_file() and not path.is_symlink() else None
        state[path] = (stat.st_mode, stat.st_uid, stat.st_mtime_ns, content)
    return state


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    out: Path | None

    @property
    def record(self):
        return json.loads((self.out / "record.json").read_text())

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def run(self):
        return self.record["runs"][0]

    @property
    def codes(self):
        return [problem["code"] for problem in self.record["problems"]]

    @property
    def outcomes(self):
        return {test["id"]: test["outcome"] for test in self.run["tests"]}

    @property
    def changes(self):
        return {change["path"]: change["kind"] for change in self.run["changes"]}

    @property
    def hints(self):
        return "\n".join(self.record["hints"])

    @property
    def messages(self):
        return [problem["message"] for problem in self.record["problems"]]

    def problem(self, code):
        return next(problem for problem in self.record["problems"] if problem["code"] == code)

    def exits(self, status, *codes):
        """Checks the exit status and, if any are given, that these are all the problem codes."""
        assert self.status == status, f"exit {self.status}\n{self.stdout}\n{self.stderr}"
        assert not codes or sorted(self.codes) == sorted(codes), self.stderr
        return self

    def is_complete(self):
        self.exits(0)
        assert self.record["complete"] and not self.codes
        return self

    def is_refused(self, *codes):
        self.exits(3, *codes)
        assert self.record["runs"] == [] and not self.record["complete"]
        assert self.stdout == ""
        return self


class World:
    def __init__(self, folder, uid, tools):
        self.folder, self.uid, self.tools = folder, uid, tools
        self.home = folder / "home"
        self.state = folder / "state"
        self.groups = []
        # Commands that sealrun is started under, such as `unshare`.
        self.wrapper = []
        # Given to every `run` and `verify`.
        self.flags = []
        self.started = []
        self.outs = 0
        self.env = {
            "PATH": f"{tools.venv}/bin:{tools.system_path}",
            "HOME": str(self.home),
            "SEALRUN_HOME": str(self.state),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.give(folder)
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        settings = '[protocol "file"]\nallow = always\n[maintenance]\nauto = false\n'
        self.write(self.home / ".gitconfig", identity + settings)

    def give(self, path):
        if os.geteuid() == 0:
            os.chown(path, self.uid, self.uid, follow_symlinks=False)

    def mkdir(self, folder):
        if not folder.exists():
            self.mkdir(folder.parent)
            folder.mkdir()
            self.give(folder)
        return folder

    def write(self, path, content, mode=None):
        self.mkdir(path.parent)
        data = textwrap.dedent(content).encode() if isinstance(content, str) else content
        path.write_bytes(data)
        self.give(path)
        if mode is not None:
            path.chmod(mode)
        return path

    def link(self, path, target):
        self.mkdir(path.parent)
        path.symlink_to(target)
        self.give(path)

    def start(self, command, cwd, env=None, **options):
        if os.geteuid() == 0:
            options |= {"user": self.uid, "group": self.uid, "extra_groups": self.groups}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        variables = {k: str(v) for k, v in (self.env | (env or {})).items() if v is not None}
        process = subprocess.Popen(command, cwd=cwd, env=variables, umask=0o022, **pipes | options)
        self.started.append(process)
        return process

    def finish(self, process, out=None):
        streams = process.communicate(timeout=DEADLINE)
        stdout, stderr = ((stream or b"").decode(errors="replace") for stream in streams)
        assert "panicked" not in stderr, stderr
        return Result(process.returncode, stdout, stderr, out)

    def sh(self, script, cwd=None, env=None):
        """Runs a set-up script, bare, as this world's user."""
        command = ["sh", "-ec", textwrap.dedent(script)]
        return self.finish(self.start(command, cwd or self.folder, env)).exits(0).stdout

    def with_own_mounts(self, script):
        """From now on, sealrun is the `"$@"` of this script, in a private mount namespace."""
        self.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]

    def project(self, files, name="project"):
        project = Project(self, self.mkdir(self.folder / name))
        project.sh("git init --quiet --initial-branch main")
        return project.commit({".gitignore": "__pycache__\n.pytest_cache\n"} | files)

    def venv(self, folder):
        """A virtual environment with pytest in it. Returns its site folder."""
        self.mkdir(folder.parent)
        # The bytecode is valid only with the sources' times.
        self.sh(
            'cp -R --preserve=timestamps "$from" "$to"', env={"from": self.tools.venv, "to": folder}
        )
        script = '#!/bin/sh\nexec "$(dirname "$0")/python" -m pytest "$@"\n'
        self.write(folder / "bin/pytest", script)
        return next(folder.glob("lib/python*/site-packages"))

    def close(self):
        for process in self.started:
            process.kill()
            with process:
                process.wait(timeout=DEADLINE)


class Project:
    def __init__(self, world, root):
        self.world, self.root = world, root

    def __truediv__(self, name):
        return self.root / name

    def write(self, files):
        for name, content in files.items():
            self.world.write(self.root / name, content)
        return self

    def commit(self, files=None):
        self.write(files or {})
        self.sh("git add --all; git commit --quiet --allow-empty --message change")
        return self

    def sh(self, script, env=None):
        return self.world.sh(script, self.root, env)

    def start(self, verb, *arguments, cwd=".", env=None, **options):
        """Starts sealrun. Returns the process, and the folder that will hold its evidence."""
        out = None
        if verb in (*RUNNING, "merge") and "--out" not in arguments:
            self.world.outs += 1
            out = self.world.folder / f"out-{self.world.outs}"
            arguments = ("--out", out, *arguments)
        flags = self.world.flags if verb in RUNNING else []
        command = [*self.world.wrapper, self.world.tools.sealrun, verb, *flags, *arguments]
        return self.world.start(command, self.root / cwd, env, **options), out

    def sealrun(self, *arguments, **options):
        return self.world.finish(*self.start(*arguments, **options))

    def shell(self, script, *flags, **options):
        """`sealrun run` of a shell script."""
        return self.sealrun("run", *flags, "--", "sh", "-ec", textwrap.dedent(script), **options)

    def python(self, code, *flags, **options):
        """`sealrun run` of Python code."""
        return self.sealrun("run", *flags, "--", "python", "-c", textwrap.dedent(code), **options)

    def start_and_wait(self, script, *flags, **options):
        """Starts `sealrun run` of a shell script, and returns once that is done and waits."""
        command = ["sh", "-ec", f"{script}; echo ready; read -r _"]
        process, out = self.start("run", *flags, "--", *command, stdin=subprocess.PIPE, **options)
        return process, out, read_until(process.stdout, b"ready\n").decode()

    def kill_after(self, script, *flags, **options):
        """Kills `sealrun run` once this shell script is done. Returns what the script printed."""
        process, _, printed = self.start_and_wait(script, *flags, **options)
        process.kill()
        process.wait(timeout=DEADLINE)
        self.world.finish(process)
        return printed

    def held(self, *arguments):
        """The path of each file that `take --list` shows, oldest first."""
        rows = self.sealrun("take", "--list", "--json", *arguments).exits(0).json
        return [row["path"] for row in rows]

    def verify(self, *flags, pytest=(), **options):
        return self.sealrun("verify", *flags, "--", "python", "-m", "pytest", *pytest, **options)


def read_until(stream, wanted):
    """Reads from a pipe or terminal until `wanted` has come, and returns all of it."""
    descriptor = stream if isinstance(stream, int) else stream.fileno()
    os.set_blocking(descriptor, False)
    seen = b""

    def has_come():
        nonlocal seen
        try:
            chunk = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return False
        seen += chunk
        assert chunk, f"the stream ended without {wanted!r}: {seen!r}"
        return wanted in seen

    wait_for(has_come, repr(wanted))
    os.set_blocking(descriptor, True)
    return seen


def suite(*bodies, config=""):
    """The files of a project whose tests, `test_0` and up, have these one-line bodies."""
    tests = [f"def test_{n}(record_property): {body}\n" for n, body in enumerate(bodies)]
    return {
        "test_it.py": "import ctypes, os, pytest, sys\n" + "".join(tests),
        "sealrun.toml": 'command = ["python", "-m", "pytest"]\n' + textwrap.dedent(config),
    }


PASSING = {"test_ok.py": "def test_ok():\n    assert 1 + 1 == 2\n"}
