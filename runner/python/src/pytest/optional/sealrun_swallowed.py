"""Tells a failed assertion that a test meant to catch from one that it swallowed."""

from __future__ import annotations

import ast
from typing import Any

from sealrun_checks import EXPECTING_FAILURE, FUNCTIONS, LOOPS, Check, Function, covers, last_name

BROAD_EXCEPTIONS = ("Exception", "BaseException")


class Failure:
    """An exception that came out of the assertion `check`, in a test that went on to pass."""

    def __init__(self, check: Check, classes: tuple[str, ...], passed_later: bool) -> None:
        self.check, self.classes, self.passed_later = check, classes, passed_later
        self.is_assertion = "AssertionError" in classes or "Failed" in classes

    def is_caught_by(self, kinds: list[Any]) -> bool:
        names = [last_name(node) for kind in kinds for node in getattr(kind, "elts", [kind])]
        is_alias = self.is_assertion and "failureException" in names
        return is_alias or any(name in self.classes for name in names)

    def is_swallowed(self, stack: list[tuple[Function, int]], others_ran: bool) -> bool | None:
        """Returns None if no frame in `stack`, which is the tests' own code, caught the failure."""
        for depth, (function, line) in enumerate(stack):
            inside = [(node, outer) for node, outer in function.nodes if covers(node, line)]
            calls = [node for node, _ in inside if isinstance(node, ast.Call)]
            if depth and any("raises" in last_name(call).lower() for call in calls):
                return False
            statements = [(node, outer) for node, outer in inside if isinstance(node, ast.stmt)]
            for node, outer in reversed(statements):
                if isinstance(node, FUNCTIONS):
                    break
                for item in getattr(node, "items", ()):
                    name = last_name(item.context_expr)
                    kinds = getattr(item.context_expr, "args", [])
                    if EXPECTING_FAILURE.match(name) and item.context_expr is not self.check.node:
                        return False
                    if name == "suppress" and self.is_caught_by(kinds):
                        return self.is_lost(kinds, outer)
                if isinstance(node, ast.Try) and any(covers(part, line) for part in node.body):
                    for handler in node.handlers:
                        kinds = [handler.type or ast.Name("BaseException")]
                        if self.is_caught_by(kinds):
                            is_handled = self.is_handled(node, handler, function, others_ran)
                            return not is_handled and self.is_lost(kinds, outer)
        return None

    def is_lost(self, kinds: list[Any], outer: list[Any]) -> bool:
        """Returns False for a retry that succeeded, and for an error caught by its own name."""
        loop = next((node for node in outer if isinstance(node, LOOPS)), None)
        exits = (ast.Break, ast.Return, ast.While)
        if self.passed_later and loop and any(isinstance(node, exits) for node in ast.walk(loop)):
            return False
        return self.is_assertion or any(last_name(kind) in BROAD_EXCEPTIONS for kind in kinds)

    def is_handled(self, block: Any, handler: Any, function: Function, others_ran: bool) -> bool:
        """Whether the test goes on to do something about the failure."""
        nodes = list(ast.walk(handler))
        returns = any(isinstance(node, ast.Return) for node in nodes)
        for check in function.checks:
            # `try: check(wrong); except AssertionError: pass; else: fail()` is a test of `check`.
            line = check.node.lineno
            follows = covers(block, line) or (returns and line > block.end_lineno)
            is_other_guard = check.kind == "guard" and check is not self.check
            if covers(handler, line) or (is_other_guard and follows):
                return True
        if any(isinstance(node, ast.Raise) for node in nodes):
            return True
        nodes += [node for part in block.orelse for node in ast.walk(part)]
        is_stored = any(
            isinstance(node, (ast.Assign, ast.AugAssign))
            or last_name(node) in ("append", "add", "put")
            for node in nodes
        )
        return others_ran and (is_stored or (returns and not function.name.startswith("test")))
