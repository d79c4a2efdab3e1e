"""Runs collected tests again and again within one pytest session, without reporting them.

Each time has a forked process, so that it starts on the same memory. CUDA does not survive a fork,
so the tests can also run in the session's own process.
"""

from __future__ import annotations

import contextlib
import gc
import marshal
import os
import pathlib
import select
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from posix import _exit, write
from time import monotonic, process_time
from types import FrameType
from typing import Any, NamedTuple

import pytest
from _pytest.assertion import util as assertion_reports
from _pytest.runner import runtestprotocol
from sealrun_subtle import nudges
from sealrun_trace import Trace, TracingPlugin, merged_lines


class Result(NamedTuple):
    # This is "passed", "skipped", "asserted" if an assertion failed, "raised", "died" or "hung".
    outcome: str
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    # What `ReachTracer` saw, if the test was traced.
    reach: Any = None


class Limits(NamedTuple):
    seconds: float
    # A loop without end uses this up long before the clock does, also on a busy machine.
    cpu_seconds: float = 0.0


class ReachTracer(TracingPlugin):
    """Notes the lines that a test runs, how deep in the code's calls, and what they return."""

    def __init__(self, roots: list[str], files: set[str], wants_calls: bool) -> None:
        super().__init__(roots, lambda **event: None)
        self.files, self.wants_calls = files, wants_calls
        self.seen: Any = None
        self.depths: dict[tuple[str, int], int] = {}
        self.returned: dict[tuple[str, int], list[str]] = {}

    def wants_lines(self, name: str) -> bool:
        return name in self.files

    def note_return(self, frame: FrameType, event: str, value: object) -> None:
        name = self.paths[frame.f_code.co_filename] if event == "return" else None
        if name not in self.files:
            return
        if (name, frame.f_code.co_firstlineno) not in self.depths:
            depth, caller = 0, frame.f_back
            while caller:
                depth += self.paths[caller.f_code.co_filename] in self.files
                caller = caller.f_back
            self.depths[name, frame.f_code.co_firstlineno] = depth
        if value is not None and (name, frame.f_lineno) not in self.returned:
            with contextlib.suppress(Exception):
                self.returned[name, frame.f_lineno] = nudges(value)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Iterator[None]:
        self.seen, self.depths, self.returned = None, {}, {}
        for set_profile in (sys.setprofile, threading.setprofile) if self.wants_calls else ():
            set_profile(self.note_return)
        yield
        for set_profile in (sys.setprofile, threading.setprofile) if self.wants_calls else ():
            set_profile(None)

    def report_test(self, item: pytest.Item, traces: list[Trace]) -> None:
        self.seen = {
            "lines": merged_lines(traces),
            "has_gaps": any(it.started_processes() or not it.is_complete for it in traces),
            "depths": dict(self.depths),
            "returned": dict(self.returned),
        }


class OutcomeListener:
    def __init__(self) -> None:
        self.outcome = "passed"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
        # To describe a failure takes longer than most tests do.
        assertion_reports._reprcompare = None
        item.repr_failure = item._repr_failure_py = lambda *arguments, **options: "failed"
        self.outcome = "passed"
        runtestprotocol(item, log=False, nextitem=nextitem)
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Iterator[None]:
        made: Any = yield
        report = made.get_result()
        if report.failed and self.outcome in ("passed", "skipped"):
            kinds = (AssertionError, pytest.fail.Exception)
            is_assertion = call.excinfo and isinstance(call.excinfo.value, kinds)
            self.outcome = "asserted" if is_assertion else "raised"
        elif report.skipped and self.outcome == "passed":
            self.outcome = "skipped"


class Rerunner:
    def __init__(self, session: Any) -> None:
        self.session, self.forks = session, True
        self.listener = OutcomeListener()
        session.config.pluginmanager.register(self.listener)
        # pytest empties a folder that it is given. Otherwise each fork would leave a new one.
        factory = getattr(session.config, "_tmp_path_factory", None)
        if factory and not factory._given_basetemp:
            factory._given_basetemp = pathlib.Path(tempfile.mkdtemp(), "pytest")
        gc.freeze()

    def each(self, items: list[Any], stops: bool, tracer: Any) -> Iterator[Result]:
        plugins = self.session.config.pluginmanager
        tracer = tracer and tracer()
        if tracer:
            plugins.register(tracer)
        try:
            for item, following in zip(items, [*items[1:], None]):
                start, cpu_start = monotonic(), process_time()
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                outcome = self.listener.outcome
                is_last = stops and outcome not in ("passed", "skipped")
                if is_last:
                    self.tear_down()
                seconds, cpu_seconds = monotonic() - start, process_time() - cpu_start
                yield Result(outcome, seconds, cpu_seconds, tracer and tracer.seen)
                if is_last:
                    return
        finally:
            if tracer:
                tracer.pytest_unconfigure()
                plugins.unregister(tracer)

    def tear_down(self) -> None:
        state = self.session._setupstate
        with contextlib.suppress(Exception, pytest.fail.Exception):
            state.teardown_all() if hasattr(state, "teardown_all") else state.teardown_exact(None)

    def run(
        self,
        items: list[Any],
        limits: Limits,
        stops: bool = False,
        tracer: Callable[[], ReachTracer] | None = None,
    ) -> list[Result]:
        """Returns a result for each test that began. With `stops`, a failure is the last."""
        if not items:
            return []
        results = self.each(items, stops, tracer)
        if not self.forks:
            return self.run_here(results, limits)
        with tempfile.TemporaryFile() as stream:
            ending = self.run_forked(results, limits, stream.fileno())
            stream.seek(0)
            found = []
            with contextlib.suppress(EOFError, ValueError, TypeError):
                while True:
                    found.append(Result(*marshal.load(stream)))
        return [*found, Result(ending)] if ending and len(found) < len(items) else found

    def run_forked(self, results: Iterator[Result], limits: Limits, descriptor: int) -> str | None:
        """Returns "hung" or "died" if the process did not come to its end."""
        waiting, ended = os.pipe()
        child = os.fork()
        if not child:
            try:
                os.setpgid(0, 0)
                signal.setitimer(signal.ITIMER_PROF, limits.cpu_seconds)
                for result in results:
                    write(descriptor, marshal.dumps(tuple(result)))
                write(ended, b".")
            finally:
                _exit(0)
        os.close(ended)
        poll = select.poll()
        poll.register(waiting, select.POLLIN)
        is_ready = bool(poll.poll(max(limits.seconds, 0) * 1000))
        has_ended = is_ready and bool(os.read(waiting, 1))
        os.close(waiting)
        # This also ends whatever the tests have started.
        for target in (-child, child):
            with contextlib.suppress(OSError):
                os.kill(target, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        if has_ended:
            return None
        return "hung" if not is_ready or os.WTERMSIG(status) == signal.SIGPROF else "died"

    def run_here(self, results: Iterator[Result], limits: Limits) -> list[Result]:
        def give_up(*_: object) -> None:
            raise KeyboardInterrupt

        found: list[Result] = []
        handler = signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, max(limits.seconds, 0.001))
        try:
            for result in results:
                found.append(result)
        except (KeyboardInterrupt, pytest.exit.Exception):
            found.append(Result("hung"))
            self.tear_down()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
        return found
