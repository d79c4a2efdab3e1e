"""Watches which lines of the checkout each test runs.

It uses `sys.monitoring` from Python 3.12 on. Before that it uses `sys.settrace`, and passes every
event on to a tracer that was there first, such as coverage.py's.

Tests patch `open` and `os`, so nothing here calls those while a test runs.
"""

from __future__ import annotations

import atexit
import itertools
import opcode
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


def is_generated(file: str) -> bool:
    """Whether code with this file name was compiled from a string, as `exec` does."""
    return not file.endswith(".py") and not file.startswith("<frozen ")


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
        # This is what the plugin notes for itself, in `on_return` and `on_generated_code`.
        self.notes: set[Any] = set()
        # These are the lines that ran of code that has no source file, by the code's `id`.
        self.generated_lines: dict[int, set[int]] = {}
        self.had_children = False
        # A trace is incomplete if the test removed the tracer.
        self.is_complete = True

    def __missing__(self, file: str) -> Callable[..., object] | None:
        name = self.plugin.paths[file]
        if name is None or not self.plugin.wants_lines(name):
            is_wanted = self.plugin.wants_generated_code and is_generated(file)
            self[file] = function = self.enter_generated_code if is_wanted else None
            return function
        add = self.lines.setdefault(name, set()).add
        branching_lines = self.plugin.branching_lines.get(name, ())
        inspected = self.plugin.inspected_functions.get(name, ())

        def local(frame: FrameType, event: str, detail: Any) -> object:
            if event == "line":
                add(frame.f_lineno)
                if branching_lines:
                    frame.f_trace_opcodes = frame.f_lineno in branching_lines
            elif event == "opcode":
                self.instructions.add((name, frame.f_code, frame.f_lasti))
            elif event == "exception":
                self.record_exception(frame, detail[0])
            elif event == "return" and frame.f_code.co_firstlineno in inspected:
                # A generator has this event whenever it pauses, and any function when it raises.
                instruction = opcode.opname[frame.f_code.co_code[frame.f_lasti]]
                if instruction == "RETURN_VALUE":
                    self.plugin.on_return(frame)
            return local

        self[file] = local
        return local

    def enter_generated_code(self, frame: FrameType, event: str, _detail: Any) -> object:
        """Traces a frame from its first event on, if the plugin wants its lines."""
        lines = self.plugin.on_generated_code(frame)

        def local(frame: FrameType, event: str, _detail: Any) -> object:
            if event == "line" and lines is not None:
                lines.add(frame.f_lineno)
            return local

        return local(frame, event, None)

    def add(self, other: Trace) -> None:
        """Takes in what ran in another trace."""
        self.update(dict(other))
        self.lines = merged_lines([self, other])
        self.instructions |= other.instructions
        self.exceptions |= other.exceptions
        self.notes |= other.notes
        self.generated_lines.update(other.generated_lines)
        self.had_children |= other.had_children
        self.is_complete &= other.is_complete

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

    EVENT_NAMES = ("PY_START", "LINE", "INSTRUCTION", "RAISE", "PY_RETURN")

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
        plugin, events = self.plugin, MONITORING.events.LINE
        if not plugin.trace[code.co_filename]:
            return MONITORING.DISABLE
        name = plugin.paths[code.co_filename]
        if name in plugin.trace.lines:
            branching_lines = plugin.branching_lines.get(name)
            if branching_lines and any(line in branching_lines for _, _, line in code.co_lines()):
                events |= MONITORING.events.INSTRUCTION
            if code.co_firstlineno in plugin.inspected_functions.get(name, ()):
                events |= MONITORING.events.PY_RETURN
        elif plugin.on_generated_code(sys._getframe(1)) is None:
            return MONITORING.DISABLE
        MONITORING.set_local_events(self.tool, code, events)
        return MONITORING.DISABLE

    def on_line(self, code: CodeType, line: int) -> object:
        trace, name = self.plugin.trace, self.plugin.paths[code.co_filename]
        if id(code) in trace.generated_lines:
            trace.generated_lines[id(code)].add(line)
        elif name and self.plugin.wants_lines(name):
            trace.lines.setdefault(name, set()).add(line)
        return MONITORING.DISABLE

    def on_py_return(self, _code: CodeType, _offset: int, _value: object) -> None:
        self.plugin.on_return(sys._getframe(1))

    def on_instruction(self, code: CodeType, offset: int) -> object:
        self.plugin.trace.instructions.add((self.plugin.paths[code.co_filename], code, offset))
        return MONITORING.DISABLE

    def on_raise(self, code: CodeType, _offset: int, error: BaseException) -> None:
        trace, file = self.plugin.trace, code.co_filename
        is_traced = trace[file] and self.plugin.paths[file] in trace.lines
        if is_traced and not isinstance(error, StopIteration):
            trace.record_exception(sys._getframe(1), type(error))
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
    wants_generated_code = False

    def __init__(self, roots: list[str], emit: Callable[..., None]) -> None:
        self.paths, self.emit = ProjectPaths(roots), emit
        # For each file, these are the lines that can run without their assertion running.
        self.branching_lines: dict[str, set[int]] = {}
        # For each file, these are the first lines of the functions that `on_return` is called for.
        self.inspected_functions: dict[str, set[int]] = {}
        self.trace = Trace(self, "")
        self.traces: list[Trace] = []
        # For each fixture that several tests share, these hold all that its set-ups have run.
        self.fixture_traces: dict[object, list[Trace]] = {}
        self.tracer = MonitoringTracer(self) if MONITORING else SetTraceTracer(self)

    def wants_lines(self, name: str) -> bool:
        return True

    def has_seen_enough(self) -> bool:
        return False

    def on_return(self, frame: FrameType) -> None:
        pass

    def on_generated_code(self, frame: FrameType) -> set[int] | None:
        """Returns the set in `generated_lines` that takes the frame's lines, if they are wanted."""
        return None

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
        self.trace.is_complete &= self.tracer.stop()
        self.trace.had_children = getrusage(RUSAGE_CHILDREN).ru_minflt != faults
        self.trace = Trace(self, "")

    def shared_traces(self, item: Any) -> list[Trace]:
        """Returns the traces of the test's shared fixtures, and not of others with their names."""
        by_name = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        fixtures = [fixture for namesakes in by_name.values() for fixture in namesakes]
        return [trace for fixture in fixtures for trace in self.fixture_traces.get(fixture, ())]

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
        # The newest traces stay as they are, since a thread of the fixture may still add to them.
        earlier = Trace(self, "setup")
        for trace in self.fixture_traces.get(fixturedef, ()):
            earlier.add(trace)
        self.fixture_traces[fixturedef] = [earlier, *self.traces[first:]]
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
        # If this fails, the suite goes on, and sealrun reports that the test was not traced.
        try:
            self.report_test(item, self.traces + self.shared_traces(item))
        except Exception:
            return
