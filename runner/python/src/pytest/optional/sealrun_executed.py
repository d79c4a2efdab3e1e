"""Works out which assertions ran in a test, from its traces and from the source."""

from __future__ import annotations

import ast
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sealrun_checks import FUNCTIONS, Check, Function, covers, last_name
from sealrun_constant import ALWAYS_TRUE, DOUBTFUL, Comparison, is_constant, self_comparison
from sealrun_generated import GeneratedCode
from sealrun_helpers import CHECKS, DROPS_A_COMPARISON, NOTHING, ONLY_CALLS, effect
from sealrun_trace import Trace, merged_lines

if TYPE_CHECKING:
    from sealrun_audit import Auditor


class ExecutedChecks:
    """The assertions that ran in some traces, and those in the same functions that did not."""

    def __init__(self, auditor: Auditor, traces: list[Trace]) -> None:
        self.auditor, self.traces = auditor, traces
        self.lines = merged_lines(traces)
        for trace in traces:
            for _, ((name, line), *_) in list(trace.exceptions):
                self.lines.setdefault(name, set()).add(line)
        self.instructions: list[Any] = [it for trace in traces for it in list(trace.instructions)]
        self.notes = {note for trace in traces for note in list(trace.notes)}
        self.entered = {
            function: name
            for name, lines in self.lines.items()
            for function in auditor.source(name).entered(lines)
        }
        self.ran: list[tuple[Function, Check]] = []
        self.missed: list[tuple[Function, Check]] = []
        # These are the calls of helpers that are named like assertions, and have none.
        self.helper_effects: dict[Check, str] = {}
        self.empty: list[tuple[Function, Check]] = []
        helpers = {function.name for function in self.entered if function.checks}
        for function, name in self.entered.items():
            for check in function.checks:
                # A helper that was entered is judged by its own assertions.
                if isinstance(check.node, ast.Call) and last_name(check.node) in helpers:
                    continue
                if check.kind != "helper" and self.has_run(name, check):
                    self.helper_effects[check] = found = self.helper_effect(function, check)
                    is_empty = found in (DROPS_A_COMPARISON, NOTHING)
                    (self.empty if is_empty else self.ran).append((function, check))
                elif check.kind == "assertion" or not self.may_call_something_else(name, check):
                    self.missed.append((function, check))
        self.generated: dict[Function, list[Check]] = {}
        self.has_generated_assertion = False
        for trace in traces:
            for code in sorted(it for it in list(trace.notes) if isinstance(it, GeneratedCode)):
                self.add_generated(code, trace.generated_lines[code.key])

    def add_generated(self, code: GeneratedCode, lines: set[int]) -> None:
        """The call that ran such code stands for the assertions in it."""
        has_run = not code.assertion_lines.isdisjoint(lines)
        self.has_generated_assertion |= has_run
        function = self.auditor.source(code.file).function_at(code.line) if code.file else None
        if function not in self.entered or not (has_run or code.is_whole):
            return
        for node, ancestors in function.nodes:
            if isinstance(node, ast.Call) and covers(node, code.line):
                check = Check(node, "generated", ancestors)
                self.generated.setdefault(function, []).append(check)
                (self.ran if has_run else self.missed).append((function, check))
                return

    def checks_of(self, function: Function) -> list[Check]:
        return function.checks + self.generated.get(function, [])

    @cached_property
    def helpers(self) -> list[dict[str, list[Any]]]:
        files = {file for trace in self.traces for file in list(trace)}
        return list(filter(None, map(self.auditor.helpers_in, files)))

    def helper_effect(self, function: Function, check: Check) -> str:
        """Returns what a call does, if it is of one of the project's own `assert_` functions."""
        name = last_name(check.node)
        statement = next(node for node in check.ancestors if not isinstance(node, ast.Await))
        if not name.lstrip("_").startswith("assert") or not isinstance(statement, ast.Expr):
            return CHECKS
        inner = [node for node, _ in function.bindings.get(name, ()) if isinstance(node, FUNCTIONS)]
        entered = [other.node for other in self.entered if other.name == name]
        namesakes = [node for helpers in self.helpers for node in helpers.get(name, ())]
        effects = set(map(effect, inner or entered or namesakes))
        # One platform or subclass may rightly have nothing to check, where another has.
        if effects == {NOTHING} and not inner and any(effect(it) != NOTHING for it in namesakes):
            return ONLY_CALLS
        kinds = (CHECKS, ONLY_CALLS, NOTHING, DROPS_A_COMPARISON)
        return next((kind for kind in kinds if kind in effects), CHECKS)

    def comparison(self, function: Function, check: Check) -> str:
        """Returns what an assertion comes to if it compares something with itself, or else ""."""
        if not self_comparison(function, check):
            return ""
        notes = [note for note in self.notes if isinstance(note, Comparison)]
        results = {note.result for note in notes if note.check is check}
        return results.pop() if len(results) == 1 else DOUBTFUL

    def is_constant(self, function: Function, check: Check) -> bool:
        return is_constant(function, check) or self.comparison(function, check) == ALWAYS_TRUE

    def may_call_something_else(self, name: str, check: Check) -> bool:
        """Whether a call that ran, and entered no helper, was of something else with that name."""
        is_async = last_name(check.node) in self.auditor.source(name).async_names
        return check.kind == "helper" and self.has_run(name, check) and not is_async

    def has_run(self, name: str, check: Check) -> bool:
        trigger = check.trigger
        # Before Python 3.10, a function's last instruction can have the line of such a check.
        if check.is_switched_off and check.kind != "guard":
            return False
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
