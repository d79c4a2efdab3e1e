"""The part of sealrun's pytest plugin that reads what each test checks from its source.

It is loaded only under `verify --base`, and needs Python 3.9.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import os
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    import pytest

# Helpers are followed this many calls deep.
DEEPEST = 3
# The most that is kept of one constant or one assertion.
LONGEST = 120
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
# Calls whose arguments say what is expected. Those of any other call are the test's input.
EXPECTING = re.compile(r"approx$|allclose$|isclose$")
# For each keyword, whether a higher value lets more through.
TOLERANCES = {"abs": 1, "rel": 1, "atol": 1, "rtol": 1, "delta": 1, "abs_tol": 1, "rel_tol": 1}
TOLERANCES.update(places=-1, decimal=-1)
NOTHING = object()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _short(text: str) -> str:
    return text if len(text) <= LONGEST else _digest(text)


def _is_plain(value: object, depth: int = 0) -> bool:
    """Whether this has the same `repr` in every process."""
    if type(value) in (list, tuple, dict):
        items: Any = value.items() if isinstance(value, dict) else value
        return depth < 8 and all(_is_plain(item, depth + 1) for item in items)
    return value is None or type(value) in (bool, int, float, str, bytes)


def _called(node: ast.Call) -> str:
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


class Source:
    """One function's code."""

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
        self.assigned += 2 * [
            arg.arg for arg in ast.walk(definition.args) if isinstance(arg, ast.arg)
        ]
        self.values = {
            node.targets[0].id: node.value
            for node in self.nodes
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }

    def constant(self, node: ast.AST) -> object:
        """The value of a literal, or of a name that can only stand for one."""
        if isinstance(node, ast.Name):
            if node.id not in self.assigned:
                value = self.globals.get(node.id, NOTHING)
                return value if node.id.isupper() and _is_plain(value) else NOTHING
            if self.assigned.count(node.id) > 1 or node.id not in self.values:
                return NOTHING
            node = self.values[node.id]
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return NOTHING

    def form(self, node: ast.AST, bounds: list[float], sign: int = 0) -> str:
        """`sign` is that of a bound in this place, or 0 where there can be none."""
        value = self.constant(node)
        if sign and isinstance(value, (int, float)) and abs(value) < 1e300:
            bounds.append(sign * value)
            return "#"
        if value is not NOTHING:
            return _short(repr(sorted(map(repr, value)) if isinstance(value, set) else value))
        if isinstance(node, ast.Compare):
            signs = {ast.Lt: 1, ast.LtE: 1, ast.Gt: -1, ast.GtE: -1}
            first = -signs.get(type(node.ops[0]), 0)
            parts = [self.form(node.left, bounds, first)]
            for operator, right in zip(node.ops, node.comparators):
                parts += [
                    type(operator).__name__,
                    self.form(right, bounds, signs.get(type(operator), 0)),
                ]
            return " ".join(sorted(parts) if parts[1:-1] in (["Eq"], ["NotEq"]) else parts)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return "not " + self.form(node.operand, [])
        if isinstance(node, (ast.BoolOp, ast.Tuple, ast.List)):
            inner = node.values if isinstance(node, ast.BoolOp) else node.elts
            joint = type(node.op).__name__ if isinstance(node, ast.BoolOp) else ","
            return "(" + joint.join(self.form(part, bounds) for part in inner) + ")"
        if isinstance(node, ast.Call) and EXPECTING.search(_called(node)):
            return self.call(node, bounds)
        return "_"

    def call(self, node: ast.Call, bounds: list[float]) -> str:
        parts = [self.form(argument, bounds) for argument in node.args]
        for keyword in sorted(node.keywords, key=lambda keyword: keyword.arg or ""):
            if keyword.arg not in ("msg", "err_msg", "reason"):
                sign = TOLERANCES.get(keyword.arg or "", 0)
                parts.append(f"{keyword.arg}={self.form(keyword.value, bounds, sign)}")
        return _called(node).replace("assertRaises", "raises") + "(" + ",".join(parts) + ")"

    def checks(self, is_helper: Callable[[ast.Call], bool]) -> Iterator[dict[str, object]]:
        for node in self.nodes:
            bounds: list[float] = []
            if isinstance(node, ast.Assert):
                if self.constant(node.test) is not NOTHING and self.constant(node.test):
                    continue
                form, text = self.form(node.test, bounds), ast.unparse(node.test)
            elif (
                isinstance(node, ast.Call) and CHECKING.match(_called(node)) and not is_helper(node)
            ):
                text, template = ast.unparse(node), UNITTEST.get(_called(node), "{}" * 99)
                arguments = [f"({ast.unparse(argument)})" for argument in node.args]
                if template.count("{}") <= len(arguments) and "(*" not in "".join(
                    a[:2] for a in arguments
                ):
                    form = self.form(
                        ast.parse(template.format(*arguments), mode="eval").body, bounds
                    )
                else:
                    form = self.call(node, bounds)
            else:
                continue
            names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
            for name in names if bounds else []:
                if isinstance(self.constant(name), (int, float)):
                    text = re.sub(rf"\b{name.id}\b", repr(self.constant(name)), text)
            yield {"form": form, "bounds": bounds, "text": text[:LONGEST]}

    def words(self) -> Iterator[str]:
        for node in self.nodes:
            if isinstance(node, ast.Attribute) and not CHECKING.match(node.attr):
                yield node.attr
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                yield node.func.id
            elif isinstance(node, ast.Constant):
                yield _short(repr(node.value))


def _helper(source: Source, owner: type | None, call: ast.Call) -> Callable[..., object] | None:
    """The function of the test side that `call` calls, if it calls one."""
    target, found = call.func, None
    if isinstance(target, ast.Name):
        found = source.globals.get(target.id)
    elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
        holder = (
            owner if target.value.id in ("self", "cls") else source.globals.get(target.value.id)
        )
        if isinstance(holder, (type, type(os))):
            found = inspect.getattr_static(holder, target.attr, None)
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

    def take_in(function: Callable[..., object], depth: int) -> None:
        source = Source(inspect.unwrap(function))
        calls = [node for node in source.nodes if isinstance(node, ast.Call)]
        helpers = {id(call): _helper(source, owner, call) for call in calls if depth < DEEPEST}
        checks.extend(source.checks(lambda call: bool(helpers.get(id(call)))))
        words.update(source.words())
        code.extend(ast.unparse(statement) for statement in source.body)
        nameless.extend(
            node.value if isinstance(node, ast.Constant) else type(node) for node in source.nodes
        )
        for helper in dict.fromkeys(filter(None, helpers.values())):
            take_in(helper, depth + 1)

    take_in(function, 0)
    digests = {"code": _digest(repr((code, checks))), "nameless": _digest(repr(nameless))}
    return {**digests, "checks": checks, "words": words}


def _values(value: object) -> Iterator[str]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield _short(repr(value))


class Outliner:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        known: dict[object, dict[str, Any]] = {}
        for item in session.items:
            try:
                function, owner = getattr(item, "function"), getattr(item, "cls", None)  # noqa: B009
                if (function, owner) not in known:
                    known[function, owner] = _outline(function, owner)
            except Exception:
                # This is a doctest, or has no source. sealrun then knows the test by its id alone.
                continue
            outline = known[function, owner]
            named = getattr(getattr(item, "callspec", None), "params", {})
            values = list(named.values())
            is_known = bool(values) and _is_plain(values)
            words = outline["words"].union(_values(values) if is_known else [])
            name = item.nodeid[: len(item.nodeid) - len(item.name)] + item.name.partition("[")[0]
            parameters = _digest(repr(values)) if is_known else None
            details = {"function": name, "parameters": parameters, "words": sorted(words)}
            details["values"] = [_digest(repr(pair)) for pair in named.items() if is_known]
            self.note(event="outline", id=item.nodeid, outline={**outline, **details})
