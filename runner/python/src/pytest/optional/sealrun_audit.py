"""The part of sealrun's pytest plugin that finds tests which pass without checking anything."""

from __future__ import annotations

import ast
import inspect
import posix
import re
from collections.abc import Callable, Generator, Iterator
from types import CodeType, FrameType
from typing import Any

import pytest
from sealrun_checks import PERHAPS_CHECKING, Function, Source, covers, last_name
from sealrun_constant import ALWAYS_TRUE, DOUBTFUL, Comparison, Values, self_comparison
from sealrun_executed import ExecutedChecks
from sealrun_generated import GeneratedCode, assertion_lines
from sealrun_helpers import DROPS_A_COMPARISON, ONLY_CALLS
from sealrun_own_code import OwnCode
from sealrun_swallowed import Failure
from sealrun_trace import Trace, TracingPlugin, is_generated, read
from sealrun_unrun import kind_of

TEST_FOLDERS = {"tests", "test", "testing", "spec"}
DEFINES_A_HELPER = re.compile(rb"def +_*assert")
# This many lines are kept on each side of a finding.
CONTEXT = 3
# This many of a test's assertions that did not run are reported.
MOST_UNRUN = 10
_getpid = posix.getpid


def code_of(item: Any) -> CodeType:
    function = item.function
    function = getattr(getattr(function, "hypothesis", None), "inner_test", function)
    code: CodeType = inspect.unwrap(function).__code__
    return code


def expects_a_failure(traces: list[Trace]) -> bool:
    """A test can be handed `pytest.raises` as a parameter, so that its source does not show it."""
    modules = {file.rpartition("/_pytest/")[2] for trace in traces for file in list(trace)}
    # Before pytest 8.4, `raises` shares a module with `approx`, and differs in using another.
    has_old_raises = {"python_api.py", "_code/code.py"} <= modules
    return has_old_raises or not modules.isdisjoint(["raises.py", "recwarn.py"])


class Auditor(TracingPlugin):
    wants_exceptions = True
    wants_generated_code = True

    def __init__(self, roots: list[str], emit: Callable[..., None]) -> None:
        super().__init__(roots, emit)
        self.root, self.pid = roots[0], _getpid()
        self.modules: set[str] = set()
        self.sources: dict[str, Source] = {}
        self.own_code: dict[str, OwnCode] = {}
        self.helpers: dict[str, dict[str, list[Any]]] = {}
        # If the current test was imported from a library, this is the library's file.
        self.borrowed: str | None = None
        self.test_code: CodeType | None = None
        # The code is kept until the test ends, so that no other gets its `id`.
        self.generated: dict[int, tuple[CodeType, frozenset[int]]] = {}
        self.unsent: dict[str, object] | None = None

    def is_test_module(self, name: str) -> bool:
        is_conftest = name.rpartition("/")[2] == "conftest.py"
        return name in self.modules or name == self.borrowed or is_conftest

    def wants_lines(self, name: str) -> bool:
        *folders, file = name.split("/")
        is_helper = file.startswith("test_") or not TEST_FOLDERS.isdisjoint(folders)
        return file.endswith(".py") and (is_helper or self.is_test_module(name))

    def source(self, name: str) -> Source:
        if name not in self.sources:
            self.sources[name] = Source(read(name if name[0] == "/" else self.root + "/" + name))
        return self.sources[name]

    def helpers_in(self, file: str) -> dict[str, list[Any]]:
        """Returns the definitions in a file of the project, if one is named like an assertion."""
        if file not in self.helpers:
            self.helpers[file] = {}
            name = self.paths[file]
            if name and name.endswith(".py") and DEFINES_A_HELPER.search(self.content(name)):
                for function in self.source(name).functions:
                    self.helpers[file].setdefault(function.name, []).append(function.node)
        return self.helpers[file]

    def content(self, name: str) -> bytes:
        """A test may have made a module of its own in the checkout, and removed it again."""
        try:
            return read(self.root + "/" + name)
        except OSError:
            return b""

    def definition(self, item: Any) -> tuple[str, Function]:
        """Returns the file and the source of the test's function, and raises if there is none."""
        code = code_of(item)
        name, own = self.paths[code.co_filename], self.paths[str(item.fspath)]
        found = self.source(name).function_at(code.co_firstlineno) if name else None
        test_name = item.name.partition("[")[0]
        # A decorator without `functools.wraps` hides the function that it was given.
        is_hidden = not found or found.name != test_name
        if is_hidden and test_name in self.source(own).by_name:
            return own, self.source(own).by_name[test_name][0]
        if not found:
            raise LookupError(item.nodeid)
        return name, found

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        if self.borrowed:
            self.paths[self.borrowed] = None
        self.borrowed, self.test_code, self.generated = None, None, {}
        try:
            self.test_code = code = code_of(item)
            self.borrow(item, code)
            if self.borrowed or is_generated(code.co_filename):
                self.add_module(self.paths[str(item.fspath)])
            if not self.borrowed:
                self.add_module(self.definition(item)[0])
        except Exception:
            return

    def borrow(self, item: pytest.Item, code: CodeType) -> None:
        """pytest also collects a library's function, as after `from doctest import testmod`."""
        file = code.co_filename
        is_foreign = file.startswith("/") and file.endswith(".py") and not self.paths[file]
        if is_foreign and code.co_name == item.name.partition("[")[0]:
            self.source(file)
            self.paths[file] = self.borrowed = file

    def add_module(self, name: str) -> None:
        if name in self.modules:
            return
        source = self.source(name)
        self.modules.add(name)
        self.branching_lines[name] = source.branching_lines()
        self.inspected_functions[name] = {
            function.first_line
            for function in source.functions
            if any(self_comparison(function, check) for check in function.checks)
        }

    def has_seen_enough(self) -> bool:
        # This is called in a test's own thread, where an exception would fail the test.
        try:
            executed = ExecutedChecks(self, [self.trace])
            return not all(executed.is_constant(*pair) for pair in executed.ran)
        except Exception:
            return False

    def on_return(self, frame: FrameType) -> None:
        # If this fails, the assertion stays in doubt, and the test goes on.
        try:
            code = frame.f_code
            function = self.source(self.paths[code.co_filename]).by_line[code.co_firstlineno]
            if code.co_name != function.name:
                return
            values = Values(function, frame, self.paths)
            for check in function.checks:
                compared = self_comparison(function, check)
                if compared and not check.is_nested:
                    self.trace.notes.add(Comparison(check, values.judge(*compared)))
        except Exception:
            return

    def on_generated_code(self, frame: FrameType) -> set[int] | None:
        """Wants code with assertions that is the test itself, or that the tests' own code runs."""
        code, trace = frame.f_code, self.trace
        if id(code) in trace.generated_lines:
            return trace.generated_lines[id(code)]
        caller: FrameType | None = frame
        while caller and is_generated(caller.f_code.co_filename):
            if caller.f_code is self.test_code:
                break
            caller = caller.f_back
        name = self.paths[caller.f_code.co_filename] if caller else None
        if not caller or not (caller.f_code is self.test_code or name in trace.lines):
            return None
        if id(code) not in self.generated:
            # This is called inside the test, which an exception would fail.
            try:
                self.generated[id(code)] = code, assertion_lines(code)
            except Exception:
                trace.is_complete = False
                return None
        lines = self.generated[id(code)][1]
        if not lines:
            return None
        ran = trace.generated_lines.setdefault(id(code), set())
        file, is_whole = name if name in trace.lines else "", code.co_name == "<module>"
        trace.notes.add(GeneratedCode(file, caller.f_lineno or 0, is_whole, id(code), lines))
        return ran

    def report_test(self, item: pytest.Item, traces: list[Trace]) -> None:
        audit: dict[str, object] = {"finding": None}
        # A doctest, or another plugin's own kind of test, compares its output itself.
        if hasattr(item, "function"):
            audit.update(self.audit(item, traces))
        if _getpid() == self.pid:
            self.emit(event="audited", id=item.nodeid, audit=audit)
        else:
            self.unsent = audit

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        """pytest-forked runs a test in a child, which may not emit events but sends its reports."""
        outcome = yield
        audit, self.unsent = self.unsent, None
        if audit and not outcome.excinfo:
            outcome.get_result().sealrun_audit = audit

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        audit = vars(report).pop("sealrun_audit", None)
        if audit:
            self.emit(event="audited", id=report.nodeid, audit=audit)

    def finding(self, kind: str, name: str, line: int) -> dict[str, object]:
        first = max(line - CONTEXT, 1)
        lines = [text[:200] for text in self.source(name).lines[first - 1 : line + CONTEXT]]
        place = {"file": name, "line": line, "first_line": first, "lines": lines}
        return {"kind": kind, "place": place}

    def finding_at_mention(self, kind: str, item: pytest.Item) -> dict[str, object]:
        """A test with no source in the checkout is shown where its module first names it."""
        name = self.paths[str(item.fspath)]
        line = self.source(name).first_mentions.get(item.name.partition("[")[0], 1)
        return self.finding(kind, name, line)

    def audit(self, item: pytest.Item, traces: list[Trace]) -> dict[str, object]:
        own = [trace for trace in traces if trace.phase == "call"]
        executed = ExecutedChecks(self, own)
        try:
            name, test = self.definition(item)
        except LookupError:
            if not is_generated(code_of(item).co_filename):
                raise
            kind = self.judge_generated(executed)
            return {"finding": self.finding_at_mention(kind, item)} if kind else {}
        kind, file, line = self.judge(name, test, traces, executed)
        if self.borrowed:
            return {"finding": self.finding_at_mention(kind, item)} if kind else {}
        audit: dict[str, object] = {"definition": "%s:%d" % (name, test.node.lineno)}
        if kind:
            audit["finding"] = self.finding(kind, file, line)
        if test in executed.entered and all(trace.is_complete for trace in own):
            audit["unrun"] = list(self.unrun(name, test, executed))[:MOST_UNRUN]
        return audit

    def unrun(self, name: str, test: Function, executed: ExecutedChecks) -> Iterator[object]:
        """Yields a finding for each assertion that did not run. Another case may yet run it."""
        ran = [check for check in test.checks if executed.has_run(name, check)]
        has_processes = any(trace.started_processes() for trace in executed.traces)
        for check in test.checks:
            is_elsewhere = has_processes and (check.is_nested or check.is_conditional)
            if check not in ran and not is_elsewhere:
                kind = kind_of(test, check, ran, executed.lines[name])
                if kind:
                    yield self.finding(kind, name, check.node.lineno)

    def swallowed(self, traces: list[Trace], executed: ExecutedChecks) -> Iterator[tuple[str, int]]:
        for trace in traces:
            for classes, frames in sorted(trace.exceptions):
                found = [(self.source(name).function_at(line), line) for name, line in frames]
                (function, line), name = found[0], frames[0][0]
                checks = executed.checks_of(function) if function else []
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

    def judge_generated(self, executed: ExecutedChecks) -> str:
        """Returns the kind of the finding for a test whose own function was made by `exec`."""
        if executed.has_generated_assertion or executed.ran:
            return ""
        if not all(trace.is_complete for trace in executed.traces):
            return "unobserved"
        has_assertions = self.test_code and assertion_lines(self.test_code)
        return "no-assertion-ran" if has_assertions else "no-assertion"

    def judge(
        self, name: str, test: Function, traces: list[Trace], executed: ExecutedChecks
    ) -> tuple[str, str, int]:
        """Returns the kind of the finding, or "" if there is none, with its file and line."""
        own = executed.traces
        fixtures = ExecutedChecks(self, [trace for trace in traces if trace.phase != "call"])
        for file, line in self.swallowed(own, executed):
            return "swallowed-failure", file, line
        has_processes = any(trace.started_processes() for trace in traces)
        # An `autouse` fixture serves every test, so its assertions do not count for this one.
        in_fixtures = [(owner, check) for owner, check in fixtures.ran if not owner.is_autouse]
        ran = executed.ran + in_fixtures
        expects = expects_a_failure(own)
        has_fixture_check = not all(fixtures.is_constant(*pair) for pair in in_fixtures)
        has_check = not all(executed.is_constant(*pair) for pair in executed.ran)
        checked_nothing = not (expects or has_fixture_check or has_check)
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
        for function, check in executed.empty:
            # An empty method may be there for other classes to override.
            is_method = last_name(getattr(check.node.func, "value", None)) in ("self", "cls")
            drops = executed.helper_effects[check] == DROPS_A_COMPARISON
            if checked_nothing or drops or not is_method:
                return "empty-helper", executed.entered[function], check.node.lineno
        for function, check in sorted(executed.missed, key=lambda pair: pair[0] is not test):
            # A helper's optional check is not the point of the test.
            is_required = function is test or not check.is_conditional or "assert" in function.name
            if checked_nothing and is_required and not (check.is_nested and has_processes):
                return "no-assertion-ran", executed.entered[function], check.node.lineno
        if checked_nothing and executed.ran and not executed.missed:
            function, check = executed.ran[0]
            return "constant-assertions", executed.entered[function], check.node.lineno
        if test.checks and not has_fixture_check and not self.borrowed:
            if name not in self.own_code:
                self.own_code[name] = OwnCode(self.source(name))
            is_all = all(function is test for function, _ in executed.ran)
            copy = self.own_code[name].line_of_copy(test) if is_all else None
            if copy:
                return "only-own-code", name, copy

        comparisons = [executed.comparison(*pair) for pair in executed.ran]
        has_others = expects or has_fixture_check or set(comparisons) != {DOUBTFUL}
        for (function, check), result in zip(executed.ran, comparisons):
            if result == ALWAYS_TRUE or not has_others:
                return "self-comparison", executed.entered[function], check.node.lineno
        calls = [node.value for node, _ in test.nodes if isinstance(node, ast.Expr)]
        may_check = any(PERHAPS_CHECKING.match(last_name(call)) for call in calls)
        effects = {executed.helper_effects.get(check) for _, check in executed.ran}
        has_assertions = effects != {ONLY_CALLS} and (ran or test.checks)
        if not (has_assertions or fixtures.ran or expects or may_check):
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
