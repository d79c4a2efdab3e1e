"""Tells why an assertion did not run in a test that passed, and whether that is worth a finding."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from sealrun_checks import (
    FUNCTIONS,
    LOOPS,
    PURE,
    Check,
    Function,
    is_inside,
    last_name,
    names_bound_by,
)
from sealrun_constant import is_constant

DEAD, NOT_RUN = "dead-assertion", "assertion-not-run"
EXPECTING_AN_EXCEPTION = re.compile(r"raises|assert_?raises", re.IGNORECASE)
HOST_MODULES = ("os", "platform", "shutil", "sys", "sysconfig")
ASKS_ABOUT_THE_HOST = re.compile(
    r"^(has|get)attr$|env|version|support|avail|import|find_spec|swith$"
    r"|platform|windows|linux|macos|pypy|cuda|gpu|device",
    re.IGNORECASE,
)
JUMPS = (ast.Return, ast.Break, ast.Continue)


def may_be_under_test(call: ast.Call) -> bool:
    name = last_name(call)
    is_from_the_host = any(getattr(it, "id", "") in HOST_MODULES for it in ast.walk(call.func))
    return not (name in PURE or is_from_the_host or ASKS_ABOUT_THE_HOST.search(name))


def depends_on_results(function: Function, condition: Any) -> bool:
    """Whether a condition may come from the code under test, and not from a setting or platform."""
    sources, seen = [condition], set()
    for source in sources:
        for part in ast.walk(source):
            if isinstance(part, ast.Call) and may_be_under_test(part):
                return True
            if isinstance(part, ast.Name) and part.id not in seen:
                seen.add(part.id)
                for _, ancestors in function.bindings.get(part.id, ()):
                    # A name that is unpacked lies inside a tuple.
                    parent = next(it for it in ancestors if not isinstance(it, ast.Tuple))
                    value = getattr(parent, "value", None) or getattr(parent, "iter", None)
                    if value:
                        sources.append(value)
    return False


def earlier_statements(node: Any, parent: Any) -> Iterator[Any]:
    for field in ("body", "orelse", "finalbody"):
        block = getattr(parent, field, None)
        if isinstance(block, list) and node in block:
            yield from block[: block.index(node)]


def kind_of(function: Function, check: Check, ran: list[Check], lines: set[int]) -> str:
    """Returns the kind of finding for an assertion of the test itself, or "" if there is none.

    `ran` are the test's assertions that did run, and `lines` the lines of its file.
    """

    def has_run(node: Any) -> bool:
        return not lines.isdisjoint(range(node.lineno, node.end_lineno + 1))

    def was_skipped(node: Any) -> bool:
        # The line of an `except` also runs for an exception that it does not catch.
        if isinstance(node, ast.ExceptHandler):
            return not has_run(node.body[0])
        return isinstance(node, ast.stmt) and not has_run(node)

    # Something like `assert 1 == 0` marks a line that is meant not to be reached.
    if check.kind == "guard" or is_constant(function, check):
        return ""
    if check.is_switched_off:
        return DEAD
    path = [*reversed(check.ancestors), check.node]
    # `node` is the outermost statement that did not run, and `parent` is the one around it.
    skipped = [(parent, node) for parent, node in zip(path, path[1:]) if was_skipped(node)]
    if not skipped:
        return ""
    parent, node = skipped[0]
    earlier = list(earlier_statements(node, parent))
    if any(isinstance(statement, JUMPS) and has_run(statement) for statement in earlier):
        return DEAD
    if earlier and has_run(earlier[0]):
        for statement in earlier:
            jumps = [part for part in ast.walk(statement) if isinstance(part, JUMPS)]
            if not isinstance(statement, FUNCTIONS) and any(map(has_run, jumps)):
                is_branch = isinstance(statement, ast.If)
                has_checked = any(statement in other.ancestors for other in ran)
                is_doubtful = is_branch and depends_on_results(function, statement.test)
                return NOT_RUN if is_doubtful and not has_checked else ""
        managers = [last_name(item.context_expr) for item in getattr(parent, "items", ())]
        if not any(map(EXPECTING_AN_EXCEPTION.match, managers)):
            return ""
        # An assertion on the result of the call that raises only says what else could happen.
        results = {name for it in earlier for part in ast.walk(it) for name in names_bound_by(part)}
        reads_result = any(getattr(part, "id", None) in results for part in ast.walk(node))
        return NOT_RUN if reads_result else DEAD
    if isinstance(parent, LOOPS) and node in parent.body:
        return NOT_RUN
    if isinstance(parent, ast.If):
        other_branch = parent.orelse if node in parent.body else parent.body
        if any(is_inside([other.node, *other.ancestors], other_branch) for other in ran):
            return ""
        return NOT_RUN if depends_on_results(function, parent.test) else ""
    if isinstance(node, ast.ExceptHandler):
        return "" if any(parent in other.ancestors for other in ran) else NOT_RUN
    return NOT_RUN if isinstance(parent, FUNCTIONS) and parent is not function.node else ""
