"""Watches which lines of the checkout each test runs.

It uses `sys.monitoring` from Python 3.12 on. Before that it uses `sys.settrace`, and passes every
event on to a tracer that was there first, such as coverage.py's.

Tests patch `open` and `os`, so nothing here calls those while a test runs.
"""

from __future__ import annotations

import atexit
import itertools
import posix
import sys
import threading
from posix import O_RDONLY
from resource import RUSAGE_CHILDREN, getrusage
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FrameType

_open, _read, _close, _readlink = posix.open, posix.read, posix.close, posix.readlink
_gettrace, _settrace = sys.gettrace, sys.settrace
# A Python that was built against an old glibc, as some of conda's are, lacks this constant.
O_PATH = getattr(posix, "O_PATH", 0o10000000)
MONITORING: Any = getattr(sys, "monitoring", None)
# A stress test spends its time in threads, where `settrace` doubles it. After this many calls in
# them, a follower is asked whether it needs more.
CALLS_IN_THREADS = 20_000
INSTALLED = ("/site-packages/", "/dist-packages/")
# The modules through which a test can have a process work for it that is not its own child.
PROCESS_MODULES = ("/subprocess.py", "/multiprocessing/", "/concurrent/futures/process.py")


def read(file: str) -> bytes:
    descriptor = _open(file, O_RDONLY)
    try:
        return b"".join(iter(lambda: _read(descriptor, 1 << 20), b""))
    finally:
        _close(descriptor)


class Names(dict):  # type: ignore[type-arg]
    """Each file's path from the checkout's root, or None if it is not the project's."""

    def __init__(self, roots: list[str]) -> None:
        self.roots = [root.rstrip("/") + "/" for root in roots]

    def __missing__(self, file: str) -> str | None:
        self[file] = None
        try:
            descriptor = _open(file, O_PATH)
        except (OSError, ValueError):
            return None
        real = _readlink("/proc/self/fd/%d" % descriptor)
        _close(descriptor)
        for root in self.roots:
            name = real[len(root) :]
            if real.startswith(root) and not any(part in "/" + name for part in INSTALLED):
                self[file] = name
                return name
        return None


class Trace(dict):  # type: ignore[type-arg]
    """What ran in one stretch of time. It maps each file that was entered to a tracing function."""

    def __init__(self, follower: Follower, phase: str) -> None:
        self.follower, self.phase = follower, phase
        self.lines: dict[str, set[int]] = {}
        # The instructions that ran, in the code for which lines are not exact enough.
        self.steps: set[tuple[str, CodeType, int]] = set()
        # For each exception: the names of its classes, and the file and line of each frame.
        self.exceptions: set[tuple[tuple[str, ...], tuple[tuple[str, int], ...]]] = set()
        self.had_children = False
        # False if the test took the tracer away.
        self.is_whole = True

    def __missing__(self, file: str) -> Callable[..., object] | None:
        name = self.follower.names[file]
        if name is None or not self.follower.wants_lines(name):
            self[file] = None
            return None
        add = self.lines.setdefault(name, set()).add
        crowded = self.follower.crowded.get(name, ())

        def local(frame: FrameType, event: str, detail: Any) -> object:
            if event == "line":
                add(frame.f_lineno)
                if crowded:
                    frame.f_trace_opcodes = frame.f_lineno in crowded
            elif event == "opcode":
                self.steps.add((name, frame.f_code, frame.f_lasti))
            elif event == "exception":
                self.raised(frame, detail[0])
            return local

        self[file] = local
        return local

    def raised(self, frame: FrameType | None, kind: type) -> None:
        if not self.follower.wants_exceptions or kind in (StopIteration, StopAsyncIteration):
            return
        stack = []
        while frame:
            name = self.follower.names[frame.f_code.co_filename]
            if name and self.follower.wants_lines(name):
                stack.append((name, frame.f_lineno))
            frame = frame.f_back
        self.exceptions.add((tuple(base.__name__ for base in kind.__mro__), tuple(stack)))
        # If the line is in the set again at the end, it has since run without an exception.
        self.lines.get(stack[0][0], set()).discard(stack[0][1])

    def started_processes(self) -> bool:
        return self.had_children or any(part in file for file in self for part in PROCESS_MODULES)


class SetTrace:
    def __init__(self, follower: Follower) -> None:
        self.follower = follower

    def after(self, other: Any) -> Any:
        """A tracing function for one thread, which also serves the `other` one."""
        follower = self.follower

        def alone(frame: FrameType, _event: str, _detail: Any) -> object:
            return follower.trace[frame.f_code.co_filename]

        def both(frame: FrameType, event: str, detail: Any) -> Any:
            nonlocal other
            theirs = other(frame, event, detail)
            # coverage.py's tracer installs itself whenever it is called.
            if _gettrace() is not both:
                other = _gettrace() or other
                _settrace(both)
            ours = follower.trace[frame.f_code.co_filename]
            if ours is None:
                return theirs
            frame.f_trace_lines = True

            def local(frame: FrameType, event: str, detail: Any) -> object:
                nonlocal theirs
                ours(frame, event, detail)
                if theirs and event != "opcode":
                    theirs = theirs(frame, event, detail) or theirs
                return local

            return local

        return both if other else alone

    def start(self) -> None:
        self.before: Any = _gettrace()
        self.for_threads = for_threads = getattr(threading, "_trace_hook", None)
        self.ours: Any = self.after(self.before)

        follower, calls = self.follower, itertools.count(1)
        has_enough = False

        def for_a_while(frame: FrameType, _event: str, _detail: Any) -> object:
            nonlocal has_enough
            if next(calls) % CALLS_IN_THREADS == 0:
                has_enough = follower.has_seen_enough()
            if has_enough:
                _settrace(None)
            return follower.trace[frame.f_code.co_filename]

        def in_new_thread(*event: Any) -> Any:
            function: Any = self.after(for_threads) if for_threads else for_a_while
            _settrace(function)
            return function(*event)

        threading.settrace(in_new_thread)
        _settrace(self.ours)

    def restart(self) -> None:
        pass

    def stop(self) -> bool:
        is_ours = _gettrace() is self.ours
        if is_ours:
            _settrace(self.before)
        threading.settrace(self.for_threads)
        return bool(is_ours)


class Monitoring:
    """Each event is turned off once it has come, until the next stretch of time begins."""

    EVENT_NAMES = ("PY_START", "LINE", "INSTRUCTION", "RAISE")

    def __init__(self, follower: Follower) -> None:
        self.follower, events = follower, MONITORING.events
        # The ids 0, 1, 2 and 5 are meant for debuggers, coverage, profilers and optimisers.
        self.tool = 4 if MONITORING.get_tool(4) is None else 3
        MONITORING.use_tool_id(self.tool, "sealrun")
        self.events = events.PY_START | (events.RAISE if follower.wants_exceptions else 0)
        for event in self.EVENT_NAMES:
            callback = getattr(self, "on_" + event.lower())
            MONITORING.register_callback(self.tool, getattr(events, event), callback)
        # A callback would fail once Python has begun to clear the modules.
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        MONITORING.set_events(self.tool, 0)
        for event in self.EVENT_NAMES:
            MONITORING.register_callback(self.tool, getattr(MONITORING.events, event), None)
        MONITORING.free_tool_id(self.tool)

    def on_py_start(self, code: CodeType, _offset: int) -> object:
        if self.follower.trace[code.co_filename]:
            crowded = self.follower.crowded.get(self.follower.names[code.co_filename])
            events = MONITORING.events.LINE
            if crowded and any(line in crowded for _, _, line in code.co_lines()):
                events |= MONITORING.events.INSTRUCTION
            MONITORING.set_local_events(self.tool, code, events)
        return MONITORING.DISABLE

    def on_line(self, code: CodeType, line: int) -> object:
        name = self.follower.names[code.co_filename]
        self.follower.trace.lines.setdefault(name, set()).add(line)
        return MONITORING.DISABLE

    def on_instruction(self, code: CodeType, offset: int) -> object:
        self.follower.trace.steps.add((self.follower.names[code.co_filename], code, offset))
        return MONITORING.DISABLE

    def on_raise(self, code: CodeType, _offset: int, error: BaseException) -> None:
        if self.follower.trace[code.co_filename] and not isinstance(error, StopIteration):
            self.follower.trace.raised(sys._getframe(1), type(error))
            self.restart()

    def start(self) -> None:
        MONITORING.set_events(self.tool, self.events)

    def restart(self) -> None:
        MONITORING.restart_events()

    def stop(self) -> bool:
        return bool(MONITORING.get_events(self.tool) == self.events)


class Follower:
    """A pytest plugin that traces each test, and hands the traces to `finished`."""

    wants_exceptions = False

    def __init__(self, roots: list[str], note: Callable[..., None]) -> None:
        self.names, self.note = Names(roots), note
        # By file, the lines that hold several steps of which only some may run.
        self.crowded: dict[str, set[int]] = {}
        self.trace = Trace(self, "")
        self.traces: list[Trace] = []
        # What the set-up of each fixture ran, if several tests share it.
        self.shared: dict[str, list[Trace]] = {}
        self.tracer = Monitoring(self) if MONITORING else SetTrace(self)

    def wants_lines(self, name: str) -> bool:
        return True

    def has_seen_enough(self) -> bool:
        return False

    def finished(self, item: pytest.Item, traces: list[Trace]) -> None:
        raise NotImplementedError

    def cut(self, phase: str) -> None:
        """Begins another stretch of time."""
        self.trace = Trace(self, phase)
        self.traces.append(self.trace)
        self.tracer.restart()

    def follow(self, phase: str) -> Iterator[None]:
        faults = getrusage(RUSAGE_CHILDREN).ru_minflt
        self.cut(phase)
        self.tracer.start()
        yield
        self.trace.is_whole = self.tracer.stop()
        self.trace.had_children = getrusage(RUSAGE_CHILDREN).ru_minflt != faults
        self.trace = Trace(self, "")

    def pytest_unconfigure(self) -> None:
        if isinstance(self.tracer, Monitoring):
            self.tracer.close()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        if fixturedef.scope == "function" or not self.trace.phase:
            yield
            return
        first, phase = len(self.traces), self.trace.phase
        faults = getrusage(RUSAGE_CHILDREN).ru_minflt
        self.cut("setup")
        yield
        self.trace.had_children = getrusage(RUSAGE_CHILDREN).ru_minflt != faults
        self.shared.setdefault(fixturedef.argname, []).extend(self.traces[first:])
        self.cut(phase)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Iterator[None]:
        self.traces = []
        yield from self.follow("setup")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        yield from self.follow("call")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Iterator[None]:
        yield from self.follow("teardown")
        fixtures = getattr(item, "fixturenames", ())
        shared = [trace for name in fixtures for trace in self.shared.get(name, ())]
        # If this fails, the suite goes on, and sealrun reports that it has not heard of the test.
        try:
            self.finished(item, self.traces + shared)
        except Exception:
            return
