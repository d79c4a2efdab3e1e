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
from collections.abc import Callable, Iterator
from posix import O_RDONLY
from resource import RUSAGE_CHILDREN, getrusage
from types import CodeType, FrameType
from typing import Any

import pytest

_open, _read, _close, _readlink = posix.open, posix.read, posix.close, posix.readlink
_gettrace, _settrace = sys.gettrace, sys.settrace
# A Python that was built against an old glibc, as some of conda's are, lacks this constant.
O_PATH = getattr(posix, "O_PATH", 0o10000000)
MONITORING: Any = getattr(sys, "monitoring", None)
# `settrace` doubles the time of a stress test, which runs in threads. After this many calls in
# threads, the plugin is asked whether they still need to be traced.
CALLS_IN_THREADS = 20_000
PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
# Through these modules, a test can give work to a process that is not its own child.
PROCESS_MODULES = ("/subprocess.py", "/multiprocessing/", "/concurrent/futures/process.py")


def read(file: str) -> bytes:
    descriptor = _open(file, O_RDONLY)
    try:
        return b"".join(iter(lambda: _read(descriptor, 1 << 20), b""))
    finally:
        _close(descriptor)


class ProjectPaths(dict):  # type: ignore[type-arg]
    """Maps each of the project's files to its path in the checkout, and other files to None."""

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
            if real.startswith(root) and not any(part in "/" + name for part in PACKAGE_FOLDERS):
                self[file] = name
                return name
        return None


class Trace(dict):  # type: ignore[type-arg]
    """Holds what ran in one phase. It maps each file that was entered to its tracing function."""

    def __init__(self, plugin: TracingPlugin, phase: str) -> None:
        self.plugin, self.phase = plugin, phase
        self.lines: dict[str, set[int]] = {}
        # Instructions are recorded only for code that has a branch inside one line.
        self.instructions: set[tuple[str, CodeType, int]] = set()
        # Each exception has the names of its classes, and the file and line of each frame.
        self.exceptions: set[tuple[tuple[str, ...], tuple[tuple[str, int], ...]]] = set()
        self.had_children = False
        # A trace is incomplete if the test removed the tracer.
        self.is_complete = True

    def __missing__(self, file: str) -> Callable[..., object] | None:
        name = self.plugin.paths[file]
        if name is None or not self.plugin.wants_lines(name):
            self[file] = None
            return None
        add = self.lines.setdefault(name, set()).add
        branching_lines = self.plugin.branching_lines.get(name, ())

        def local(frame: FrameType, event: str, detail: Any) -> object:
            if event == "line":
                add(frame.f_lineno)
                if branching_lines:
                    frame.f_trace_opcodes = frame.f_lineno in branching_lines
            elif event == "opcode":
                self.instructions.add((name, frame.f_code, frame.f_lasti))
            elif event == "exception":
                self.record_exception(frame, detail[0])
            return local

        self[file] = local
        return local

    def record_exception(self, frame: FrameType | None, kind: type) -> None:
        if not self.plugin.wants_exceptions or kind in (StopIteration, StopAsyncIteration):
            return
        stack = []
        while frame:
            name = self.plugin.paths[frame.f_code.co_filename]
            if name and self.plugin.wants_lines(name):
                stack.append((name, frame.f_lineno))
            frame = frame.f_back
        self.exceptions.add((tuple(base.__name__ for base in kind.__mro__), tuple(stack)))
        # If the line is in the set again at the end, it has since run without an exception.
        self.lines.get(stack[0][0], set()).discard(stack[0][1])

    def started_processes(self) -> bool:
        return self.had_children or any(part in file for file in self for part in PROCESS_MODULES)


def merged_lines(traces: list[Trace]) -> dict[str, set[int]]:
    lines: dict[str, set[int]] = {}
    for trace in traces:
        for name, numbers in list(trace.lines.items()):
            lines.setdefault(name, set()).update(numbers)
    return lines


class SetTraceTracer:
    def __init__(self, plugin: TracingPlugin) -> None:
        self.plugin = plugin

    def chained_to(self, other: Any) -> Any:
        """Returns a tracing function for one thread, which passes each event on to `other`."""
        plugin = self.plugin

        def unchained(frame: FrameType, _event: str, _detail: Any) -> object:
            return plugin.trace[frame.f_code.co_filename]

        def chained(frame: FrameType, event: str, detail: Any) -> Any:
            nonlocal other
            theirs = other(frame, event, detail)
            # coverage.py's tracer installs itself whenever it is called.
            if _gettrace() is not chained:
                other = _gettrace() or other
                _settrace(chained)
            ours = plugin.trace[frame.f_code.co_filename]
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

        return chained if other else unchained

    def start(self) -> None:
        self.previous: Any = _gettrace()
        self.thread_hook = thread_hook = getattr(threading, "_trace_hook", None)
        self.ours: Any = self.chained_to(self.previous)

        plugin, calls = self.plugin, itertools.count(1)
        has_enough = False

        def until_enough(frame: FrameType, _event: str, _detail: Any) -> object:
            nonlocal has_enough
            if next(calls) % CALLS_IN_THREADS == 0:
                has_enough = plugin.has_seen_enough()
            if has_enough:
                _settrace(None)
            return plugin.trace[frame.f_code.co_filename]

        def in_new_thread(*event: Any) -> Any:
            function: Any = self.chained_to(thread_hook) if thread_hook else until_enough
            _settrace(function)
            return function(*event)

        threading.settrace(in_new_thread)
        _settrace(self.ours)

    def restart(self) -> None:
        pass

    def stop(self) -> bool:
        is_ours = _gettrace() is self.ours
        if is_ours:
            _settrace(self.previous)
        threading.settrace(self.thread_hook)
        return bool(is_ours)


class MonitoringTracer:
    """Turns each event off after its first occurrence, until the next trace starts."""

    EVENT_NAMES = ("PY_START", "LINE", "INSTRUCTION", "RAISE")

    def __init__(self, plugin: TracingPlugin) -> None:
        self.plugin, events = plugin, MONITORING.events
        # The ids 0, 1, 2 and 5 are meant for debuggers, coverage, profilers and optimisers.
        self.tool = 4 if MONITORING.get_tool(4) is None else 3
        MONITORING.use_tool_id(self.tool, "sealrun")
        self.events = events.PY_START | (events.RAISE if plugin.wants_exceptions else 0)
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
        if self.plugin.trace[code.co_filename]:
            branching_lines = self.plugin.branching_lines.get(self.plugin.paths[code.co_filename])
            events = MONITORING.events.LINE
            if branching_lines and any(line in branching_lines for _, _, line in code.co_lines()):
                events |= MONITORING.events.INSTRUCTION
            MONITORING.set_local_events(self.tool, code, events)
        return MONITORING.DISABLE

    def on_line(self, code: CodeType, line: int) -> object:
        name = self.plugin.paths[code.co_filename]
        self.plugin.trace.lines.setdefault(name, set()).add(line)
        return MONITORING.DISABLE

    def on_instruction(self, code: CodeType, offset: int) -> object:
        self.plugin.trace.instructions.add((self.plugin.paths[code.co_filename], code, offset))
        return MONITORING.DISABLE

    def on_raise(self, code: CodeType, _offset: int, error: BaseException) -> None:
        if self.plugin.trace[code.co_filename] and not isinstance(error, StopIteration):
            self.plugin.trace.record_exception(sys._getframe(1), type(error))
            self.restart()

    def start(self) -> None:
        MONITORING.set_events(self.tool, self.events)

    def restart(self) -> None:
        MONITORING.restart_events()

    def stop(self) -> bool:
        return bool(MONITORING.get_events(self.tool) == self.events)


class TracingPlugin:
    """A pytest plugin that traces each test, and passes the traces to `report_test`."""

    wants_exceptions = False

    def __init__(self, roots: list[str], emit: Callable[..., None]) -> None:
        self.paths, self.emit = ProjectPaths(roots), emit
        # For each file, these are the lines that can run without their assertion running.
        self.branching_lines: dict[str, set[int]] = {}
        self.trace = Trace(self, "")
        self.traces: list[Trace] = []
        # These are the traces of the set-up of each fixture that several tests share.
        self.fixture_traces: dict[str, list[Trace]] = {}
        self.tracer = MonitoringTracer(self) if MONITORING else SetTraceTracer(self)

    def wants_lines(self, name: str) -> bool:
        return True

    def has_seen_enough(self) -> bool:
        return False

    def report_test(self, item: pytest.Item, traces: list[Trace]) -> None:
        raise NotImplementedError

    def start_trace(self, phase: str) -> None:
        self.trace = Trace(self, phase)
        self.traces.append(self.trace)
        self.tracer.restart()

    def trace_phase(self, phase: str) -> Iterator[None]:
        # The count of the children's page faults rises whenever a child process is reaped.
        faults = getrusage(RUSAGE_CHILDREN).ru_minflt
        self.start_trace(phase)
        self.tracer.start()
        yield
        self.trace.is_complete = self.tracer.stop()
        self.trace.had_children = getrusage(RUSAGE_CHILDREN).ru_minflt != faults
        self.trace = Trace(self, "")

    def pytest_unconfigure(self) -> None:
        if isinstance(self.tracer, MonitoringTracer):
            self.tracer.close()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        if fixturedef.scope == "function" or not self.trace.phase:
            yield
            return
        first, phase = len(self.traces), self.trace.phase
        faults = getrusage(RUSAGE_CHILDREN).ru_minflt
        self.start_trace("setup")
        yield
        self.trace.had_children = getrusage(RUSAGE_CHILDREN).ru_minflt != faults
        self.fixture_traces.setdefault(fixturedef.argname, []).extend(self.traces[first:])
        self.start_trace(phase)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Iterator[None]:
        self.traces = []
        yield from self.trace_phase("setup")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        yield from self.trace_phase("call")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Iterator[None]:
        yield from self.trace_phase("teardown")
        fixtures = getattr(item, "fixturenames", ())
        fixture_traces = [trace for name in fixtures for trace in self.fixture_traces.get(name, ())]
        # If this fails, the suite goes on, and sealrun reports that the test was not traced.
        try:
            self.report_test(item, self.traces + fixture_traces)
        except Exception:
            return
