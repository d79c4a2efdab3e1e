"""Tells whether a helper whose name starts with `assert` can fail a test at all."""

from __future__ import annotations

import ast
import functools
import re
from typing import Any

from sealrun_checks import ASSERTING, PERHAPS_CHECKING, PURE, last_name, statements

# What a helper does. One that only calls something may be there to show that it does not raise.
CHECKS, ONLY_CALLS, DROPS_A_COMPARISON, NOTHING = "checks", "only calls", "drops", "nothing"
PRINTING = re.compile(r"p?print$|debug$|info$|warn(ing)?$|error$")
COMPARING = re.compile(r"(is|all)close$|(array_)?equals?$|isinstance$|all$|any$|(start|end)swith$")
MAY_FAIL = (ASSERTING, PERHAPS_CHECKING, re.compile(r".*(assert|fail)"))
# With any other statement, such as `with`, `try` or `import`, a helper may fail in its own way.
SIMPLE = (ast.Pass, ast.Expr, ast.Return, ast.Assign, ast.AnnAssign, ast.If, ast.For)


def is_comparison(node: Any) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(is_comparison, node.values))
    if isinstance(node, ast.Tuple):
        # This is what remains of `assert a == b, "message"` without its first word.
        return bool(node.elts) and is_comparison(node.elts[0])
    if isinstance(node, ast.Call):
        return bool(COMPARING.match(last_name(node)))
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.Compare)


def is_printing(node: Any) -> bool:
    return isinstance(node, ast.Call) and bool(PRINTING.match(last_name(node)))


@functools.lru_cache(maxsize=None)
def effect(helper: Any) -> str:
    """Returns what the function with this definition does, if its result is not used."""
    nodes = [node for statement in statements(helper) for node in ast.walk(statement)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    names = [last_name(call) for call in calls]
    decorators = {last_name(node) for node in helper.decorator_list}
    if (
        decorators - {"staticmethod", "classmethod"}
        or any(pattern.match(name) for name in names for pattern in MAY_FAIL)
        or any(isinstance(node, ast.stmt) and not isinstance(node, SIMPLE) for node in nodes)
    ):
        return CHECKS
    dropped = [node.value for node in nodes if isinstance(node, (ast.Expr, ast.Return))]
    dropped = [node for node in dropped if node and not isinstance(node, ast.Constant)]
    # What it stores outside itself may be checked later.
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    if any(isinstance(node, (ast.Attribute, ast.Subscript)) for node in stored):
        return CHECKS
    if not all(is_comparison(node) or is_printing(node) for node in dropped):
        return ONLY_CALLS
    conditions = [node.test for node in nodes if isinstance(node, ast.If)]
    only_prints = any(map(is_printing, dropped)) and any(map(is_comparison, conditions))
    if only_prints or any(map(is_comparison, dropped)):
        return DROPS_A_COMPARISON
    assigned = [node.value for node in nodes if isinstance(node, (ast.Assign, ast.AnnAssign))]
    if assigned and all(map(is_comparison, assigned)):
        return DROPS_A_COMPARISON
    may_raise = assigned or not all(is_printing(it) or last_name(it) in PURE for it in calls)
    return ONLY_CALLS if may_raise else NOTHING
