"""The part of sealrun's pytest plugin that notices which test changes a golden artifact.

It scans the artifacts between tests, and reports what changed. sealrun finds the damage by itself,
from outside the sandbox, and needs this module only for the names of the tests.
"""

import os
import posix
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

# Above this many entries, some scans are skipped, so that they take at most a tenth of the time.
MANY_ENTRIES = 1000
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# These audit events change files. Each number says how many of the arguments are changed paths.
WRITE_EVENTS = {
    "os.chmod": 1,
    "os.link": 2,
    "os.mkdir": 1,
    "os.remove": 1,
    "os.rename": 2,
    "os.rmdir": 1,
    "os.symlink": 2,
    "os.truncate": 1,
    "shutil.rmtree": 1,
}
SPAWN_EVENTS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn"}


class ArtifactWatcher:
    """Watches the artifacts at `roots` for one pytest process."""

    def __init__(self, roots: "list[str]", emit: "Callable[..., None]", parallel: bool) -> None:
        self.roots, self.emit, self.parallel = roots, emit, parallel
        # Tests patch `os` and `time`, and pyfakefs replaces them in every module.
        self.stat, self.listdir, self.getcwd = posix.stat, posix.listdir, posix.getcwd
        self.clock = time.perf_counter
        self.tests: list[str] = []
        self.current_test = ""
        self.written: set[str] = set()
        self.spawned = False
        self.next_scan = 0.0
        self.state = self.scan()
        # Without xdist, the time of a change shows which test made it, so the hook is not needed.
        if parallel and hasattr(sys, "addaudithook"):
            sys.addaudithook(self.audit_hook)

    def scan(self) -> "dict[str, tuple[int, ...]]":
        started = self.clock()
        state: dict[str, tuple[int, ...]] = {}
        pending = list(self.roots)
        visited = set()
        while pending:
            path = pending.pop()
            try:
                found = self.stat(path)
                if not stat.S_ISDIR(found.st_mode):
                    state[path] = (found.st_mode, found.st_size, found.st_mtime_ns)
                    continue
                state[path] = (found.st_mode,)
                if (found.st_dev, found.st_ino) not in visited:
                    visited.add((found.st_dev, found.st_ino))
                    pending.extend(path + "/" + name for name in self.listdir(path))
            except OSError:
                pass
        if len(state) > MANY_ENTRIES:
            self.next_scan = started + 10 * (self.clock() - started)
        return state

    def audit_hook(self, event: str, arguments: "tuple[Any, ...]") -> None:
        # An exception here would fail the test's own call.
        try:
            if event in SPAWN_EVENTS:
                self.spawned = True
            elif event in WRITE_EVENTS or (event == "open" and arguments[2] & WRITE_FLAGS):
                for path in arguments[: WRITE_EVENTS.get(event, 1)]:
                    self.written.add(os.path.join(self.getcwd(), os.fsdecode(path)))
        except Exception:
            pass

    def own_writes(self, changed: "list[str]") -> "list[str]":
        """Returns the paths in `changed` that this process's own calls account for."""
        written = tuple(os.path.realpath(path) + "/" for path in list(self.written))
        return [path for path in changed if (os.path.realpath(path) + "/").startswith(written)]

    def report_changes(self, test: str, force: bool = False) -> None:
        """Reports what has changed since the last scan. `test` is "" if no test has run."""
        if test and test not in self.tests:
            self.tests.append(test)
        if not force and self.clock() < self.next_scan:
            return
        before, self.state = self.state, self.scan()
        if self.tests and before != self.state:
            paths = before.keys() | self.state.keys()
            changed = [path for path in paths if before.get(path) != self.state.get(path)]
            self.emit(
                event="artifact-changed",
                tests=self.tests,
                changed=changed,
                written=self.own_writes(changed),
                spawned=self.spawned,
                parallel=self.parallel,
            )
        self.tests, self.written, self.spawned = [], set(), False

    def pytest_collectreport(self, report: "pytest.CollectReport") -> None:
        # A module can do damage as it is imported.
        if report.nodeid.endswith(".py"):
            self.report_changes(report.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: "pytest.Item") -> "Iterator[None]":
        if self.parallel or not self.current_test:
            self.report_changes("")
        self.current_test = item.nodeid
        yield
        self.report_changes(item.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: "pytest.FixtureRequest") -> "Iterator[None]":
        if request.scope == "function":
            yield
            return
        # A fixture of wider scope is torn down during a later test, which may never have used it.
        # Finalizers run last-in, first-out, so these two enclose the fixture's own.
        owner = self.current_test
        request.addfinalizer(lambda: self.report_changes(owner))
        yield
        request.addfinalizer(lambda: self.report_changes(self.current_test))

    def pytest_sessionfinish(self) -> None:
        self.report_changes("", force=True)
