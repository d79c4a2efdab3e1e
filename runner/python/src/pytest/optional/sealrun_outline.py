"""The part of sealrun's pytest plugin that reads what each test checks from its source.

It is loaded only under `verify --base`, and needs Python 3.9.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Container, Iterator
from types import FunctionType
from typing import Any

import pytest

# Helpers are followed this many calls deep.
MAX_HELPER_DEPTH = 3
# At most this many characters are kept of one constant or one assertion.
MAX_LENGTH = 120
UNITTEST = {
    "assertEqual": "{} == {}",
    "assertNotEqual": "{} != {}",
    "assertTrue": "{}",
    "assertFalse": "not {}",
    "assertIs": "{} is {}",
    "assertIsNot": "{} is not {}",
    "assertIsNone": "{} is None",
    "assertIsNotNone": "{} is not None",
    "assertIn": "{} in {}",
    "assertNotIn": "{} not in {}",
    "assertGreater": "{} > {}",
    "assertGreaterEqual": "{} >= {}",
    "assertLess": "{} < {}",
    "assertLessEqual": "{} <= {}",
}
CHECKING = re.compile(r"_*(assert|check|verify)|raises$|warns$|deprecated_call$|fail$")
# The arguments of these calls say what is expected. Those of other calls are the test's input.
EXPECTING = re.compile(r"approx$|allclose$|isclose$")
# The sign of each keyword is 1 if a higher value lets more through, and -1 if a lower one does.
TOLERANCES = {"abs": 1, "rel": 1, "atol": 1, "rtol": 1, "delta": 1, "abs_tol": 1, "rel_tol": 1}
TOLERANCES.update(places=-1, decimal=-1)
UNKNOWN = object()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _shorten(text: str) -> str:
    return text if len(text) <= MAX_LENGTH else _digest(text)


def _is_plain(value: object, depth: int = 0) -> bool:
    """Whether this has the same `repr` in every process."""
    if type(value) in (list, tuple, dict):
        items: Any = value.items() if isinstance(value, dict) else value
        return depth < 8 and all(_is_plain(item, depth + 1) for item in items)
    return value is None or type(value) in (bool, int, float, str, bytes)


def _call_name(node: ast.Call) -> str:
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


def _as_expression(call: ast.Call) -> ast.expr | None:
    """Turns a call such as `assertEqual(a, b)` into `a == b`."""
    template = UNITTEST.get(_call_name(call))
    has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
    if not template or has_star or len(call.args) < template.count("{}"):
        return None
    arguments = [f"({ast.unparse(argument)})" for argument in call.args]
    return ast.parse(template.format(*arguments), mode="eval").body


class FunctionSource:
    def __init__(self, function: Callable[..., object]) -> None:
        self.globals: dict[str, object] = function.__globals__
        text = inspect.getsource(function)
        # A method is indented, and a string with lines at the margin would defeat `dedent`.
        nested = ast.parse("if True:\n" + text if text[0].isspace() else text)
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
        definition = next(node for node in ast.walk(nested) if isinstance(node, kinds))
        self.body = definition.body[ast.get_docstring(definition) is not None :]
        self.nodes = [node for statement in self.body for node in ast.walk(statement)]
        names = [node for node in self.nodes if isinstance(node, ast.Name)]
        self.assigned = [name.id for name in names if isinstance(name.ctx, ast.Store)]
        # A parameter counts as assigned twice, so that it is never taken for a constant.
        parameters = [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
        self.assigned += 2 * parameters
        self.values = {
            node.targets[0].id: node.value
            for node in self.nodes
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }

    def constant(self, node: ast.AST) -> object:
        """Returns the value of a literal, or of a name that can only stand for one."""
        if isinstance(node, ast.Name):
            if node.id not in self.assigned:
                value = self.globals.get(node.id, UNKNOWN)
                return value if node.id.isupper() and _is_plain(value) else UNKNOWN
            if self.assigned.count(node.id) > 1 or node.id not in self.values:
                return UNKNOWN
            node = self.values[node.id]
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return UNKNOWN

    def form(self, node: ast.AST, bounds: list[float], sign: int = 0) -> str:
        """Writes `node` with `_` for what is computed, and `#` for a bound of the given `sign`."""
        value = self.constant(node)
        if sign and isinstance(value, (int, float)) and abs(value) < 1e300:
            bounds.append(sign * value)
            return "#"
        if value is not UNKNOWN:
            return _shorten(repr(sorted(map(repr, value)) if isinstance(value, set) else value))
        if isinstance(node, ast.Compare):
            signs = {ast.Lt: 1, ast.LtE: 1, ast.Gt: -1, ast.GtE: -1}
            parts = [self.form(node.left, bounds, -signs.get(type(node.ops[0]), 0))]
            for operator, right in zip(node.ops, node.comparators):
                parts.append(type(operator).__name__)
                parts.append(self.form(right, bounds, signs.get(type(operator), 0)))
            return " ".join(sorted(parts) if parts[1:-1] in (["Eq"], ["NotEq"]) else parts)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return "not " + self.form(node.operand, [])
        if isinstance(node, (ast.BoolOp, ast.Tuple, ast.List)):
            inner = node.values if isinstance(node, ast.BoolOp) else node.elts
            separator = type(node.op).__name__ if isinstance(node, ast.BoolOp) else ","
            return "(" + separator.join(self.form(part, bounds) for part in inner) + ")"
        if isinstance(node, ast.Call) and EXPECTING.search(_call_name(node)):
            return self.call(node, bounds)
        return "_"

    def call(self, node: ast.Call, bounds: list[float]) -> str:
        parts = [self.form(argument, bounds) for argument in node.args]
        for keyword in sorted(node.keywords, key=lambda keyword: keyword.arg or ""):
            if keyword.arg not in ("msg", "err_msg", "reason"):
                sign = TOLERANCES.get(keyword.arg or "", 0)
                parts.append(f"{keyword.arg}={self.form(keyword.value, bounds, sign)}")
        return _call_name(node).replace("assertRaises", "raises") + "(" + ",".join(parts) + ")"

    def checks(self, helper_calls: Container[ast.Call]) -> Iterator[dict[str, object]]:
        for node in self.nodes:
            bounds: list[float] = []
            if isinstance(node, ast.Assert):
                if self.constant(node.test) is not UNKNOWN and self.constant(node.test):
                    continue
                form, text = self.form(node.test, bounds), ast.unparse(node.test)
            elif isinstance(node, ast.Call) and CHECKING.match(_call_name(node)):
                if node in helper_calls:
                    continue
                text, test = ast.unparse(node), _as_expression(node)
                form = self.form(test, bounds) if test else self.call(node, bounds)
            else:
                continue
            for name in [part for part in ast.walk(node) if isinstance(part, ast.Name)]:
                if bounds and isinstance(self.constant(name), (int, float)):
                    text = re.sub(rf"\b{name.id}\b", repr(self.constant(name)), text)
            yield {"form": form, "bounds": bounds, "text": text[:MAX_LENGTH]}

    def words(self) -> Iterator[str]:
        for node in self.nodes:
            if isinstance(node, ast.Attribute) and not CHECKING.match(node.attr):
                yield node.attr
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                yield node.func.id
            elif isinstance(node, ast.Constant):
                yield _shorten(repr(node.value))


def _helper(source: FunctionSource, owner: type | None, call: ast.Call) -> FunctionType | None:
    """Returns the function that `call` calls, if that is a part of the tests' own code."""
    target, found = call.func, None
    if isinstance(target, ast.Name):
        found = source.globals.get(target.id)
    elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
        name = target.value.id
        namespace = owner if name in ("self", "cls") else source.globals.get(name)
        if isinstance(namespace, (type, type(os))):
            found = inspect.getattr_static(namespace, target.attr, None)
    if isinstance(found, (staticmethod, classmethod)):
        found = found.__func__
    if not inspect.isfunction(found):
        return None
    file, own = found.__code__.co_filename, str(source.globals.get("__file__"))
    is_beside = "test" in os.path.basename(os.path.dirname(own)) and os.path.dirname(own) in file
    return found if file == own or is_beside or file.endswith("/conftest.py") else None


def _outline(function: Callable[..., object], owner: type | None) -> dict[str, Any]:
    checks: list[dict[str, object]] = []
    words: set[str] = set()
    code: list[str] = []
    nameless: list[object] = []

    def visit(function: Callable[..., object], depth: int) -> None:
        source = FunctionSource(inspect.unwrap(function))
        calls = [node for node in source.nodes if isinstance(node, ast.Call)]
        helpers = {call: _helper(source, owner, call) for call in calls if depth < MAX_HELPER_DEPTH}
        checks.extend(source.checks([call for call, helper in helpers.items() if helper]))
        words.update(source.words())
        code.extend(ast.unparse(statement) for statement in source.body)
        for node in source.nodes:
            nameless.append(node.value if isinstance(node, ast.Constant) else type(node))
        for helper in dict.fromkeys(filter(None, helpers.values())):
            visit(helper, depth + 1)

    visit(function, 0)
    digests = {"code": _digest(repr((code, checks))), "nameless": _digest(repr(nameless))}
    return {**digests, "checks": checks, "words": words}


def _leaf_values(value: object) -> Iterator[str]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaf_values(item)
    else:
        yield _shorten(repr(value))


class Outliner:
    def __init__(self, emit: Callable[..., None]) -> None:
        self.emit = emit

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        cache: dict[object, dict[str, Any]] = {}
        for item in session.items:
            try:
                function, owner = getattr(item, "function"), getattr(item, "cls", None)  # noqa: B009
                if (function, owner) not in cache:
                    cache[function, owner] = _outline(function, owner)
            except Exception:
                # This is a doctest, or has no source. sealrun then knows the test by its id alone.
                continue
            outline = cache[function, owner]
            named = getattr(getattr(item, "callspec", None), "params", {})
            values = list(named.values())
            is_known = bool(values) and _is_plain(values)
            words = outline["words"].union(_leaf_values(values) if is_known else [])
            name = item.nodeid[: len(item.nodeid) - len(item.name)] + item.name.partition("[")[0]
            parameters = _digest(repr(values)) if is_known else None
            details = {"function": name, "parameters": parameters, "words": sorted(words)}
            details["values"] = [_digest(repr(pair)) for pair in named.items() if is_known]
            self.emit(event="outline", id=item.nodeid, outline={**outline, **details})
