"""The part of sealrun's pytest plugin that finds tests which pass without checking anything."""

from __future__ import annotations

import ast
import inspect
from typing import TYPE_CHECKING, Any

import pytest
from sealrun_checks import PERHAPS_CHECKING, Function, Site, Source, holds, last_name
from sealrun_swallowed import Failure
from sealrun_trace import Follower, Trace, read

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

TEST_FOLDERS = {"tests", "test", "testing", "spec"}
# A test can be handed `pytest.raises` as a parameter, so that its source does not show it.
EXPECTING_MODULES = ("/_pytest/python_api.py", "/_pytest/raises.py", "/_pytest/recwarn.py")
# How many lines are kept on each side of a finding.
CONTEXT = 3


class Checks:
    """The assertions that ran in some traces, and those in the same functions that did not."""

    def __init__(self, auditor: Auditor, traces: list[Trace]) -> None:
        self.auditor = auditor
        self.lines: dict[str, set[int]] = {}
        for trace in traces:
            for name, lines in list(trace.lines.items()):
                self.lines.setdefault(name, set()).update(lines)
            for _, ((name, line), *_) in list(trace.exceptions):
                self.lines.setdefault(name, set()).add(line)
        steps = [step for trace in traces for step in list(trace.steps)]
        self.steps = [step for step in steps if hasattr(step[1], "co_positions")]
        self.entered = {
            function: name
            for name, lines in self.lines.items()
            for function in auditor.source(name).functions
            if not lines.isdisjoint(function.body_lines)
        }
        helpers = {function.name for function in self.entered if function.sites}
        self.ran: list[tuple[Function, Site]] = []
        self.missed: list[tuple[Function, Site]] = []
        for function, name in self.entered.items():
            for site in function.sites:
                # A helper that was entered is judged by its own assertions.
                if isinstance(site.node, ast.Call) and last_name(site.node) in helpers:
                    continue
                if site.kind != "helper" and self.has_run(name, site):
                    self.ran.append((function, site))
                elif site.kind == "assertion" or not self.may_be_another(name, site):
                    self.missed.append((function, site))

    def may_be_another(self, name: str, site: Site) -> bool:
        """Whether a call that ran, and entered no helper, was of something else with that name."""
        functions = self.auditor.source(name).functions
        named = (one.node for one in functions if one.name == last_name(site.node))
        is_async = any(isinstance(node, ast.AsyncFunctionDef) for node in named)
        return site.kind == "helper" and self.has_run(name, site) and not is_async

    def has_run(self, name: str, site: Site) -> bool:
        span = site.span
        if self.lines[name].isdisjoint(range(span.lineno, span.end_lineno + 1)):
            return False
        if not self.steps or span.lineno not in self.auditor.crowded.get(name, ()):
            return True
        start, end = (span.lineno, span.col_offset), (span.end_lineno, span.end_col_offset)
        for file, code, offset in self.steps:
            line, last, column, last_column = list(getattr(code, "co_positions")())[offset // 2]  # noqa: B009
            if column is None:
                continue
            if file == name and start <= (line, column) and (last, last_column) <= end:
                return True
        return False


class Auditor(Follower):
    wants_exceptions = True

    def __init__(self, roots: list[str], note: Callable[..., None]) -> None:
        super().__init__(roots, note)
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
        """The file and the source of the test's function. It raises if there is none."""
        function = item.function
        function = getattr(getattr(function, "hypothesis", None), "inner_test", function)
        code = inspect.unwrap(function).__code__
        name, own = self.names[code.co_filename], self.names[str(item.fspath)]
        found = name and self.source(name).function_at(code.co_firstlineno)
        # A decorator without `functools.wraps` hides the function that it was given.
        if not found or found.name != item.name.partition("[")[0]:
            for other in self.source(own).functions:
                if other.name == item.name.partition("[")[0]:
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
            self.crowded[name] = self.source(name).crowded_lines()

    def has_seen_enough(self) -> bool:
        # This is called in a test's own thread, where an exception would fail the test.
        try:
            ran = Checks(self, [self.trace]).ran
            return not all(function.is_constant(site) for function, site in ran)
        except Exception:
            return False

    def finished(self, item: pytest.Item, traces: list[Trace]) -> None:
        # A doctest, or another plugin's own kind of test, compares its output itself.
        kind, name, line = self.judge(item, traces) if hasattr(item, "function") else ("", "", 0)
        finding = None
        if kind:
            first = max(line - CONTEXT, 1)
            lines = [text[:200] for text in self.source(name).lines[first - 1 : line + CONTEXT]]
            place = {"file": name, "line": line, "first_line": first, "lines": lines}
            finding = {"kind": kind, "place": place}
        self.note(event="audited", id=item.nodeid, audit={"finding": finding})

    def swallowed(self, traces: list[Trace], checks: Checks) -> Iterator[tuple[str, int]]:
        for trace in traces:
            for classes, frames in sorted(trace.exceptions):
                found = [(self.source(name).function_at(line), line) for name, line in frames]
                (function, line), name = found[0], frames[0][0]
                sites = [site for site in getattr(function, "sites", ()) if holds(site.node, line)]
                sites = [site for site in sites if site.kind != "helper"]
                if not sites:
                    continue
                stack = [(function, line) for function, line in found if function]
                failure = Failure(sites[0], classes, line in trace.lines.get(name, ()))
                others_ran = any(site is not sites[0] for _, site in checks.ran)
                verdict = failure.is_swallowed(stack, others_ran)
                if verdict is None and failure.is_assertion and not failure.passed_later:
                    # Other code caught it, as a thread does. The test may have meant it to.
                    nodes = (pair for one in checks.entered for pair in one.nodes)
                    verdict = not any(
                        last_name(node) == "AssertionError" and node.lineno != line
                        for node, _ in nodes
                    )
                if verdict:
                    yield name, sites[0].node.lineno

    def judge(self, item: pytest.Item, traces: list[Trace]) -> tuple[str, str, int]:
        """The kind of the finding, or "" if there is none, with its file and line."""
        name, test = self.definition(item)
        own = [trace for trace in traces if trace.phase == "call"]
        checks = Checks(self, own)
        fixtures = Checks(self, [trace for trace in traces if trace.phase != "call"])
        for file, line in self.swallowed(own, checks):
            return "swallowed-failure", file, line
        has_processes = any(trace.started_processes() for trace in traces)
        # An automatic fixture serves every test, so it cannot be what this one relies on.
        ran = checks.ran + [pair for pair in fixtures.ran if not pair[0].is_automatic]
        expects = any(file.endswith(EXPECTING_MODULES) for trace in own for file in list(trace))
        is_hollow = not expects and all(function.is_constant(site) for function, site in ran)
        here = name, test.node.lineno

        if is_hollow and not all(trace.is_whole for trace in own):
            return ("unobserved", *here)
        if is_hollow and test not in checks.entered:
            if has_processes:
                return ("unobserved", *here)
            if isinstance(test.node, ast.AsyncFunctionDef):
                return ("never-awaited", *here)
            if test.sites:
                return "no-assertion-ran", name, test.sites[0].node.lineno
        for function, site in sorted(checks.missed, key=lambda pair: pair[0] is not test):
            # A helper's optional check is not the point of the test.
            is_meant = function is test or not site.is_conditional or "assert" in function.name
            if is_hollow and is_meant and not (site.is_nested and has_processes):
                return "no-assertion-ran", checks.entered[function], site.node.lineno
        if is_hollow and checks.ran and not checks.missed:
            function, site = checks.ran[0]
            return "constant-assertions", checks.entered[function], site.node.lineno

        calls = [node.value for node, _ in test.nodes if isinstance(node, ast.Expr)]
        may_check = any(PERHAPS_CHECKING.match(last_name(call)) for call in calls)
        if not (ran or fixtures.ran or test.sites or expects or may_check):
            return ("no-assertion", *here)
        files = [file for trace in traces for file in list(trace)]
        names = filter(None, map(self.names.__getitem__, files))
        ran_project = has_processes or not all(map(self.is_test_module, names))
        if ran and all(function.is_about_mocks(site) for function, site in ran):
            return ("only-mocks", *here)
        if not ran_project:
            has_mocks = any(file.endswith("/mock.py") for trace in own for file in list(trace))
            return ("only-mocks" if has_mocks and ran else "no-project-code", *here)
        return "", "", 0
