"""The part of sealrun's pytest plugin that reads what each test checks from its source.

It is loaded only under `verify --base`, and needs Python 3.9.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import re
from collections.abc import Callable, Container, Iterator
from types import FunctionType
from typing import Any

import pytest
from sealrun_parts import Dependencies, Part, Sources, added_parts, digest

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


def _shorten(text: str) -> str:
    return text if len(text) <= MAX_LENGTH else digest(text)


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


def _avoidable(body: list[Any]) -> set[ast.AST]:
    """Returns the nodes that may not run, or whose failure may be caught."""
    found: set[ast.AST] = set()
    may_have_returned = False
    for statement in body:
        for node in ast.walk(statement):
            suppresses = "suppress" in "".join(map(ast.unparse, getattr(node, "items", ())))
            if isinstance(node, ast.If) or getattr(node, "handlers", None) or suppresses:
                found.update(ast.walk(node))
        if may_have_returned:
            found.update(ast.walk(statement))
        elif not isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            may_have_returned = any(isinstance(node, ast.Return) for node in ast.walk(statement))
    return found


class FunctionSource:
    def __init__(self, function: Callable[..., object], sources: Sources) -> None:
        self.globals: dict[str, object] = function.__globals__
        code = function.__code__
        definition = sources.file(code.co_filename).functions[code.co_firstlineno]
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

    def call(self, node: Any, bounds: list[float]) -> str:
        parts = [self.form(argument, bounds) for argument in node.args]
        for keyword in sorted(node.keywords, key=lambda keyword: keyword.arg or ""):
            if keyword.arg not in ("msg", "err_msg", "reason"):
                sign = TOLERANCES.get(keyword.arg or "", 0)
                parts.append(f"{keyword.arg}={self.form(keyword.value, bounds, sign)}")
        return _call_name(node).replace("assertRaises", "raises") + "(" + ",".join(parts) + ")"

    def checks(self, helper_calls: Container[ast.Call]) -> Iterator[dict[str, object]]:
        avoidable = _avoidable(self.body)
        asserted = {node.test for node in self.nodes if isinstance(node, ast.Assert)}
        for node in self.nodes:
            bounds: list[float] = []
            if isinstance(node, ast.Assert):
                if self.constant(node.test) is not UNKNOWN and self.constant(node.test):
                    continue
                is_check = isinstance(node.test, ast.Call) and CHECKING.match(_call_name(node.test))
                form = (self.call if is_check else self.form)(node.test, bounds)
                text = ast.unparse(node.test)
            elif isinstance(node, ast.Call) and CHECKING.match(_call_name(node)):
                if node in helper_calls or node in asserted:
                    continue
                text, test = ast.unparse(node), _as_expression(node)
                form = self.form(test, bounds) if test else self.call(node, bounds)
            else:
                continue
            for name in [part for part in ast.walk(node) if isinstance(part, ast.Name)]:
                if bounds and isinstance(self.constant(name), (int, float)):
                    text = re.sub(rf"\b{name.id}\b", repr(self.constant(name)), text)
            form = "perhaps " + form if node in avoidable else form
            subjects = [node] if isinstance(node, ast.Assert) else node.args
            names = {getattr(part, "id", None) for it in subjects for part in ast.walk(it)}
            stands_alone = names.isdisjoint(self.assigned) and "raises" not in form.lower()
            yield {
                "form": form,
                "bounds": bounds,
                "text": text[:MAX_LENGTH],
                "stands_alone": stands_alone,
            }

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


def _outline(
    function: Callable[..., object], owner: type | None, sources: Sources
) -> dict[str, Any]:
    checks: list[dict[str, object]] = []
    words: set[str] = set()
    code: list[str] = []
    nameless: list[object] = []

    def visit(function: Callable[..., object], depth: int) -> None:
        source = FunctionSource(inspect.unwrap(function), sources)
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
    digests = {"code": digest(repr((code, checks))), "nameless": digest(repr(nameless))}
    return {**digests, "checks": checks, "words": words}


def _leaf_values(value: object) -> Iterator[str]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaf_values(item)
    else:
        yield _shorten(repr(value))


class Outliner:
    def __init__(self, root: str, changes: dict[str, Any], emit: Callable[..., None]) -> None:
        self.sources, self.emit = Sources(root), emit
        # The base's text of each module of the tests that has changed. A new one has None.
        self.earlier: dict[str, str | None] = changes["modules"]
        self.data: dict[str, str] = changes["data"]
        self.conftests: list[Any] = []
        self.functions: dict[str, dict[str, Any]] = {}
        self.dependencies: dict[str, Dependencies] = {}

    def of_function(self, name: str, item: Any) -> dict[str, Any]:
        path = os.path.realpath(item.module.__file__)
        above = [it for folder, it in self.conftests if path.startswith(folder)]
        found = Dependencies(self.sources, item, above)
        # A file of snapshots is named after its module.
        stem = os.path.basename(path).partition(".")[0]
        data = {it for name, it in self.data.items() if stem in name or found.mentions(name)}
        outline = _outline(item.function, item.cls, self.sources)
        self.dependencies[name] = found
        return {**outline, "parts": sorted(found.digests() | data)}

    def of_case(self, item: Any) -> dict[str, Any]:
        name = item.nodeid[: len(item.nodeid) - len(item.name)] + item.name.partition("[")[0]
        is_first = name not in self.functions
        if is_first:
            self.functions[name] = self.of_function(name, item)
        outline = self.functions[name]
        named = getattr(getattr(item, "callspec", None), "params", {})
        values = list(named.values())
        is_known = bool(values) and _is_plain(values)
        return {
            **outline,
            "function": name,
            # A long table has a part for each case, so only one of its cases carries them.
            "parts": outline["parts"] if is_first else [],
            "parameters": digest(repr(values)) if is_known else None,
            "values": [digest(repr(pair)) for pair in named.items() if is_known],
            "words": sorted(outline["words"].union(_leaf_values(values) if is_known else [])),
        }

    def only_added(self) -> set[str] | None:
        """Returns the new functions, if each of the base's tests still has the very same parts."""
        added: set[Part] = set()
        for name, earlier in self.earlier.items():
            gained = added_parts(name, earlier, self.sources.file(self.sources.root + name))
            if gained is None:
                return None
            added |= gained
        new = set()
        for name, found in self.dependencies.items():
            if found.own in added and not found.overrides_a_test:
                new.add(name)
            elif not added.isdisjoint(found.parts):
                return None
        return new

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for plugin in session.config.pluginmanager.get_plugins():
            file = vars(plugin).get("__file__") if inspect.ismodule(plugin) else None
            if file and self.sources.name(file).endswith("conftest.py"):
                self.conftests.append((os.path.dirname(os.path.realpath(file)) + "/", plugin))
        for item in session.items:
            # A doctest, or a test without source, is known to sealrun by its id alone.
            with contextlib.suppress(Exception):
                self.emit(event="outline", id=item.nodeid, outline=self.of_case(item))
        new = None
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            new = self.only_added()
        self.emit(event="compared", has_only_added=new is not None, new_functions=sorted(new or ()))

    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> None:
        """Tells a name that the code itself lacks, which is a bug, from one that a test lacks."""
        if not call.excinfo or isinstance(call.excinfo.value, (TypeError, Warning)):
            return
        entry = call.excinfo.tb
        while entry.tb_next:
            entry = entry.tb_next
        code = entry.tb_frame.f_code
        file = code.co_filename
        is_in_code = self.sources.name(file) and not self.sources.is_test_side(file)
        if is_in_code and code.co_name != "__getattr__":
            self.emit(event="raised-in-code", id=item.nodeid)
