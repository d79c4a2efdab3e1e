"""The part of sealrun's pytest plugin that finds tests which pass without checking anything."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from sealrun_checks import PERHAPS_CHECKING, Check, Function, Source, covers, last_name
from sealrun_swallowed import Failure
from sealrun_trace import Trace, TracingPlugin, merged_lines, read

TEST_FOLDERS = {"tests", "test", "testing", "spec"}
# A test can be handed `pytest.raises` as a parameter, so that its source does not show it.
EXPECTING_MODULES = ("/_pytest/python_api.py", "/_pytest/raises.py", "/_pytest/recwarn.py")
# This many lines are kept on each side of a finding.
CONTEXT = 3


class ExecutedChecks:
    """The assertions that ran in some traces, and those in the same functions that did not."""

    def __init__(self, auditor: Auditor, traces: list[Trace]) -> None:
        self.auditor = auditor
        self.lines = merged_lines(traces)
        for trace in traces:
            for _, ((name, line), *_) in list(trace.exceptions):
                self.lines.setdefault(name, set()).add(line)
        self.instructions: list[Any] = [it for trace in traces for it in list(trace.instructions)]
        self.entered = {
            function: name
            for name, lines in self.lines.items()
            for function in auditor.source(name).functions
            if not lines.isdisjoint(function.body_lines)
        }
        helpers = {function.name for function in self.entered if function.checks}
        self.ran: list[tuple[Function, Check]] = []
        self.missed: list[tuple[Function, Check]] = []
        for function, name in self.entered.items():
            for check in function.checks:
                # A helper that was entered is judged by its own assertions.
                if isinstance(check.node, ast.Call) and last_name(check.node) in helpers:
                    continue
                if check.kind != "helper" and self.has_run(name, check):
                    self.ran.append((function, check))
                elif check.kind == "assertion" or not self.may_call_something_else(name, check):
                    self.missed.append((function, check))

    def may_call_something_else(self, name: str, check: Check) -> bool:
        """Whether a call that ran, and entered no helper, was of something else with that name."""
        functions = self.auditor.source(name).functions
        named = (function.node for function in functions if function.name == last_name(check.node))
        is_async = any(isinstance(node, ast.AsyncFunctionDef) for node in named)
        return check.kind == "helper" and self.has_run(name, check) and not is_async

    def has_run(self, name: str, check: Check) -> bool:
        trigger = check.trigger
        if self.lines[name].isdisjoint(range(trigger.lineno, trigger.end_lineno + 1)):
            return False
        has_columns = self.instructions and sys.hexversion >= 0x030B0000
        if not has_columns or trigger.lineno not in self.auditor.branching_lines.get(name, ()):
            return True
        start = trigger.lineno, trigger.col_offset
        end = trigger.end_lineno, trigger.end_col_offset
        for file, code, offset in self.instructions:
            line, last, column, last_column = list(code.co_positions())[offset // 2]
            if column is None:
                continue
            if file == name and start <= (line, column) and (last, last_column) <= end:
                return True
        return False


class Auditor(TracingPlugin):
    wants_exceptions = True

    def __init__(self, roots: list[str], emit: Callable[..., None]) -> None:
        super().__init__(roots, emit)
        self.root = roots[0]
        self.modules: set[str] = set()
        self.sources: dict[str, Source] = {}

    def is_test_module(self, name: str) -> bool:
        return name in self.modules or name.rpartition("/")[2] == "conftest.py"

    def wants_lines(self, name: str) -> bool:
        *folders, file = name.split("/")
        is_helper = file.startswith("test_") or not TEST_FOLDERS.isdisjoint(folders)
        return file.endswith(".py") and (is_helper or self.is_test_module(name))

    def source(self, name: str) -> Source:
        if name not in self.sources:
            self.sources[name] = Source(read(self.root + "/" + name))
        return self.sources[name]

    def definition(self, item: Any) -> tuple[str, Function]:
        """Returns the file and the source of the test's function, and raises if there is none."""
        function = item.function
        function = getattr(getattr(function, "hypothesis", None), "inner_test", function)
        code = inspect.unwrap(function).__code__
        name, own = self.paths[code.co_filename], self.paths[str(item.fspath)]
        found = self.source(name).function_at(code.co_firstlineno) if name else None
        test_name = item.name.partition("[")[0]
        # A decorator without `functools.wraps` hides the function that it was given.
        if not found or found.name != test_name:
            for other in self.source(own).functions:
                if other.name == test_name:
                    return own, other
        if not found:
            raise LookupError(item.nodeid)
        return name, found

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        try:
            name, _ = self.definition(item)
        except Exception:
            return
        if name not in self.modules:
            self.modules.add(name)
            self.branching_lines[name] = self.source(name).branching_lines()

    def has_seen_enough(self) -> bool:
        # This is called in a test's own thread, where an exception would fail the test.
        try:
            ran = ExecutedChecks(self, [self.trace]).ran
            return not all(function.is_constant(check) for function, check in ran)
        except Exception:
            return False

    def report_test(self, item: pytest.Item, traces: list[Trace]) -> None:
        # A doctest, or another plugin's own kind of test, compares its output itself.
        kind, name, line = self.judge(item, traces) if hasattr(item, "function") else ("", "", 0)
        finding = None
        if kind:
            first = max(line - CONTEXT, 1)
            lines = [text[:200] for text in self.source(name).lines[first - 1 : line + CONTEXT]]
            place = {"file": name, "line": line, "first_line": first, "lines": lines}
            finding = {"kind": kind, "place": place}
        self.emit(event="audited", id=item.nodeid, audit={"finding": finding})

    def swallowed(self, traces: list[Trace], executed: ExecutedChecks) -> Iterator[tuple[str, int]]:
        for trace in traces:
            for classes, frames in sorted(trace.exceptions):
                found = [(self.source(name).function_at(line), line) for name, line in frames]
                (function, line), name = found[0], frames[0][0]
                checks = function.checks if function else []
                checks = [it for it in checks if it.kind != "helper" and covers(it.node, line)]
                if not checks:
                    continue
                stack = [(function, line) for function, line in found if function]
                failure = Failure(checks[0], classes, line in trace.lines.get(name, ()))
                others_ran = any(check is not checks[0] for _, check in executed.ran)
                is_swallowed = failure.is_swallowed(stack, others_ran)
                if is_swallowed is None and failure.is_assertion and not failure.passed_later:
                    # Other code caught the failure, as a thread does. The test may expect that.
                    nodes = [node for entered in executed.entered for node, _ in entered.nodes]
                    elsewhere = [last_name(node) for node in nodes if node.lineno != line]
                    is_swallowed = "AssertionError" not in elsewhere
                if is_swallowed:
                    yield name, checks[0].node.lineno

    def judge(self, item: pytest.Item, traces: list[Trace]) -> tuple[str, str, int]:
        """Returns the kind of the finding, or "" if there is none, with its file and line."""
        name, test = self.definition(item)
        own = [trace for trace in traces if trace.phase == "call"]
        executed = ExecutedChecks(self, own)
        fixtures = ExecutedChecks(self, [trace for trace in traces if trace.phase != "call"])
        for file, line in self.swallowed(own, executed):
            return "swallowed-failure", file, line
        has_processes = any(trace.started_processes() for trace in traces)
        # An `autouse` fixture serves every test, so its assertions do not count for this one.
        ran = executed.ran + [(owner, it) for owner, it in fixtures.ran if not owner.is_autouse]
        expects = any(file.endswith(EXPECTING_MODULES) for trace in own for file in list(trace))
        checked_nothing = not expects and all(owner.is_constant(check) for owner, check in ran)
        definition_line = name, test.node.lineno

        if checked_nothing and not all(trace.is_complete for trace in own):
            return ("unobserved", *definition_line)
        if checked_nothing and test not in executed.entered:
            if has_processes:
                return ("unobserved", *definition_line)
            if isinstance(test.node, ast.AsyncFunctionDef):
                return ("never-awaited", *definition_line)
            if test.checks:
                return "no-assertion-ran", name, test.checks[0].node.lineno
        for function, check in sorted(executed.missed, key=lambda pair: pair[0] is not test):
            # A helper's optional check is not the point of the test.
            is_required = function is test or not check.is_conditional or "assert" in function.name
            if checked_nothing and is_required and not (check.is_nested and has_processes):
                return "no-assertion-ran", executed.entered[function], check.node.lineno
        if checked_nothing and executed.ran and not executed.missed:
            function, check = executed.ran[0]
            return "constant-assertions", executed.entered[function], check.node.lineno

        calls = [node.value for node, _ in test.nodes if isinstance(node, ast.Expr)]
        may_check = any(PERHAPS_CHECKING.match(last_name(call)) for call in calls)
        if not (ran or fixtures.ran or test.checks or expects or may_check):
            return ("no-assertion", *definition_line)
        files = [file for trace in traces for file in list(trace)]
        names = filter(None, map(self.paths.__getitem__, files))
        ran_project = has_processes or not all(map(self.is_test_module, names))
        if ran and all(function.is_about_mocks(check) for function, check in ran):
            return ("only-mocks", *definition_line)
        if not ran_project:
            has_mocks = any(file.endswith("/mock.py") for trace in own for file in list(trace))
            return ("only-mocks" if has_mocks and ran else "no-project-code", *definition_line)
        return "", "", 0
