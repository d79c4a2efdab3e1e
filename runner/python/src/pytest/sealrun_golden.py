"""The part of sealrun's pytest plugin that notices which test changes a golden artifact.

It looks at the artifacts between tests, and writes down what changed. sealrun finds the damage by
itself, from outside; this only supplies the names.
"""

import os
import posix
import stat
import sys
import time
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# With more entries than this, looking takes at most a tenth of the time and may span several tests.
MANY_ENTRIES = 1000
WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Audit events, with how many of their arguments are paths that they change.
CHANGING = {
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
SPAWNING = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn"}


class Watcher:
    """Watches the artifacts at `roots` for one pytest process."""

    def __init__(self, roots: "list[str]", note: "Callable[..., None]", parallel: bool) -> None:
        self.roots, self.note, self.parallel = roots, note, parallel
        # Tests patch `os` and `time`, and pyfakefs replaces them in every module.
        self.stat, self.listdir, self.getcwd = posix.stat, posix.listdir, posix.getcwd
        self.clock = time.perf_counter
        self.tests: list[str] = []
        self.current = ""
        self.written: set[str] = set()
        self.spawned = False
        self.next_look = 0.0
        self.state = self.look()
        # Alone, a process needs no more than the timing, and is spared the hook's cost.
        if parallel and hasattr(sys, "addaudithook"):
            sys.addaudithook(self.audit)

    def look(self) -> "dict[str, tuple[int, ...]]":
        started = self.clock()
        state: dict[str, tuple[int, ...]] = {}
        pending = list(self.roots)
        folders = set()
        while pending:
            path = pending.pop()
            try:
                found = self.stat(path)
                if not stat.S_ISDIR(found.st_mode):
                    state[path] = (found.st_mode, found.st_size, found.st_mtime_ns)
                    continue
                state[path] = (found.st_mode,)
                if (found.st_dev, found.st_ino) not in folders:
                    folders.add((found.st_dev, found.st_ino))
                    pending.extend(path + "/" + name for name in self.listdir(path))
            except OSError:
                pass
        if len(state) > MANY_ENTRIES:
            self.next_look = started + 10 * (self.clock() - started)
        return state

    def audit(self, event: str, arguments: "tuple[Any, ...]") -> None:
        # An exception here would fail the test's own call.
        try:
            if event in SPAWNING:
                self.spawned = True
            elif event in CHANGING or (event == "open" and arguments[2] & WRITING):
                for path in arguments[: CHANGING.get(event, 1)]:
                    self.written.add(os.path.join(self.getcwd(), os.fsdecode(path)))
        except Exception:
            pass

    def wrote(self, changed: "list[str]") -> "list[str]":
        """Those of `changed` that this process's own calls account for."""
        written = tuple(os.path.realpath(path) + "/" for path in list(self.written))
        return [path for path in changed if (os.path.realpath(path) + "/").startswith(written)]

    def settle(self, test: str, at_once: bool = False) -> None:
        """Puts what has changed since the last look down to `test`, or to nobody."""
        if test and test not in self.tests:
            self.tests.append(test)
        if not at_once and self.clock() < self.next_look:
            return
        before, self.state = self.state, self.look()
        if self.tests and before != self.state:
            paths = before.keys() | self.state.keys()
            changed = [path for path in paths if before.get(path) != self.state.get(path)]
            self.note(
                event="artifact-changed",
                tests=self.tests,
                changed=changed,
                written=self.wrote(changed),
                spawned=self.spawned,
                parallel=self.parallel,
            )
        self.tests, self.written, self.spawned = [], set(), False

    def pytest_collectreport(self, report: "pytest.CollectReport") -> None:
        # A module can do damage as it is imported.
        if report.nodeid.endswith(".py"):
            self.settle(report.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: "pytest.Item") -> "Iterator[None]":
        if self.parallel or not self.current:
            self.settle("")
        self.current = item.nodeid
        yield
        self.settle(item.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: "pytest.FixtureRequest") -> "Iterator[None]":
        if request.scope == "function":
            yield
            return
        # A wider fixture is torn down during some later test, which may never have used it.
        # Finalizers run last-in, first-out, so these two enclose the fixture's own.
        owner = self.current
        request.addfinalizer(lambda: self.settle(owner))
        yield
        request.addfinalizer(lambda: self.settle(self.current))

    def pytest_sessionfinish(self) -> None:
        self.settle("", at_once=True)
