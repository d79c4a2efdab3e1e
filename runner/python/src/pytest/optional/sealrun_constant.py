"""Tells which assertions cannot fail, from their source and from the values that they compare."""

from __future__ import annotations

import ast
import builtins
import functools
import re
import sys
from inspect import getattr_static
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from sealrun_checks import PURE, Check, Function, last_name

# What an assertion comes to, if it compares something with itself.
ALWAYS_TRUE, DOUBTFUL, TESTS_EQUALITY = "always true", "doubtful", "tests equality"
# These calls pass if their first two arguments are the same.
ASSERTS_SAME = re.compile(
    r"assert((Almost|Count|Dict|List|Set|Tuple|Sequence|MultiLine|Less|Greater)?Equals?|Is)$"
    r"|assert_((array_)?(almost_)?equal|allclose|close|(frame|series|index)_equal)$"
)
IS_SAME = {"allclose", "array_equal", "equal", "isclose"}
OPPOSITES = [{ast.Eq, ast.NotEq}, {ast.Is, ast.IsNot}, {ast.In, ast.NotIn}]
OPPOSITES += [{ast.Lt, ast.GtE}, {ast.Gt, ast.LtE}]
NUMERIC_LIBRARIES = ("numpy", "pandas", "torch")
COMPARING_LIBRARIES = ("math", "unittest", *NUMERIC_LIBRARIES)
# A larger value is not looked into.
MOST_PARTS = 10_000
UNKNOWN = object()


class Comparison(NamedTuple):
    """What an assertion that compares something with itself came to, with the values it had."""

    check: Check
    result: str


def is_comparison(node: Any, *operators: type) -> bool:
    is_single = isinstance(node, ast.Compare) and len(node.ops) == 1
    return is_single and (not operators or isinstance(node.ops[0], operators))


def is_negation(node: Any) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


def is_call_of(node: Any, name: str, arguments: int) -> bool:
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return is_call and node.func.id == name and len(node.args) == arguments


def original(function: Function, node: Any) -> Any:
    """Returns `a` for `b`, if the function says `b = a` and never changes either."""
    value = function.only_value(node.id) if isinstance(node, ast.Name) else None
    is_alias = isinstance(value, ast.Name) and function.is_set_once(value.id)
    return value if is_alias else node


def are_same(function: Function, left: Any, right: Any) -> bool:
    def text(node: Any) -> str:
        is_approximation = isinstance(node, ast.Call) and last_name(node) == "approx" and node.args
        return ast.dump(original(function, node.args[0] if is_approximation else node))

    return text(left) == text(right)


def are_opposites(one: Any, other: Any) -> bool:
    """Whether one of the two must be true, as for `a == 1` and `a != 1`."""
    if any(isinstance(node, ast.Call) for node in ast.walk(one)):
        return False
    if is_negation(other):
        return ast.dump(one) == ast.dump(other.operand)
    if not (is_comparison(one) and is_comparison(other)):
        return False
    # Between two objects, this may be a test that their operators agree.
    has_constant = isinstance(one.comparators[0], ast.Constant)
    sides = [[ast.dump(it.left), ast.dump(it.comparators[0])] for it in (one, other)]
    operators = {type(one.ops[0]), type(other.ops[0])}
    return has_constant and sides[0] == sides[1] and operators in OPPOSITES


def is_always_true(function: Function, node: Any) -> bool:
    if isinstance(node, ast.BoolOp):
        parts = [is_always_true(function, value) for value in node.values]
        if isinstance(node.op, ast.And):
            return all(parts)
        return any(parts) or any(are_opposites(a, b) for a in node.values for b in node.values)
    if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
        return any(not isinstance(part, ast.Starred) for part in node.elts)
    if isinstance(node, ast.JoinedStr):
        return any(is_always_true(function, part) for part in node.values)
    if is_call_of(node, "isinstance", 2):
        value, kind = node.args
        is_own_type = is_call_of(kind, "type", 1) and are_same(function, value, kind.args[0])
        return getattr(kind, "id", "") == "object" or (is_own_type and isinstance(value, ast.Name))
    if is_comparison(node, ast.GtE) and is_call_of(node.left, "len", 1):
        return isinstance(node.comparators[0], ast.Constant) and node.comparators[0].value == 0
    if is_comparison(node, ast.Is, ast.In) and isinstance(node.left, ast.Name):
        right = node.comparators[0]
        others = [right] if isinstance(node.ops[0], ast.Is) else getattr(right, "elts", [])
        return any(are_same(function, node.left, other) for other in others)
    is_object = isinstance(node, (ast.Lambda, ast.GeneratorExp))
    return is_object or (isinstance(node, ast.Constant) and bool(node.value))


def condition(check: Check) -> Any:
    """Returns what an `assert` or an `assertTrue` requires to be true, or None."""
    if isinstance(check.node, ast.Assert):
        return check.node.test
    is_truth = last_name(check.node) in ("assertTrue", "assert_")
    return check.node.args[0] if is_truth and getattr(check.node, "args", None) else None


@functools.lru_cache(maxsize=None)
def is_constant(function: Function, check: Check) -> bool:
    """Whether the source shows that the assertion passes whatever the code under test does."""

    def is_literal(node: Any) -> bool:
        if isinstance(node, ast.Name):
            values = function.assignments.get(node.id, [])
            return len(values) == 1 and isinstance(values[0], ast.Constant)
        if isinstance(node, (ast.Call, ast.Attribute, ast.Await, ast.Lambda)):
            return False
        return all(map(is_literal, ast.iter_child_nodes(node)))

    if check.kind != "assertion":
        return False
    required = condition(check)
    if required:
        return is_literal(required) or is_always_true(function, required)
    # Any other call, such as `mock.assert_called_with(1)`, has a subject of its own.
    operands = function.operands(check)
    is_unittest = re.match(r"assert(?!Raises|Warns|Logs|NoLogs)[A-Z]", last_name(check.node))
    compares = re.search(r"Equal$|True$|False$|Is|In$|Less|Greater", last_name(check.node))
    return bool(is_unittest and compares and operands) and all(map(is_literal, operands))


@functools.lru_cache(maxsize=None)
def self_comparison(function: Function, check: Check) -> tuple[Any, Any] | None:
    """Returns what the assertion compares with itself, and the comparison or call that does so."""
    node = condition(check)
    if node is None:
        node = check.node
        if not (isinstance(node, ast.Call) and ASSERTS_SAME.match(last_name(node))):
            return None
        sides = node.args[:2]
    else:
        # An array's comparison is followed by `.all()`, or is passed to `all`.
        if isinstance(node, ast.Call) and last_name(node) == "all":
            node = node.args[0] if node.args else getattr(node.func, "value", None)
        if is_negation(node) and is_comparison(node.operand, ast.NotEq, ast.IsNot, ast.Lt, ast.Gt):
            node = node.operand
        elif isinstance(node, ast.Call) and last_name(node) in IS_SAME:
            pass
        elif not is_comparison(node, ast.Eq, ast.Is, ast.LtE, ast.GtE):
            return None
        sides = node.args[:2] if isinstance(node, ast.Call) else [node.left, *node.comparators]
    if len(sides) != 2 or not are_same(function, *sides):
        return None
    subject = min(sides, key=lambda side: last_name(side) == "approx")
    # To get the same object or hash twice is what a test of a cache or of hashing asks for.
    is_identity = is_comparison(node, ast.Is) or last_name(node) == "assertIs"
    is_computed = not isinstance(subject, ast.Name)
    if is_computed and (is_identity or last_name(subject) in ("id", "hash")):
        return None
    return subject, node


def is_plain(value: Any) -> bool:
    """Whether the value is made only of Python's own numbers, strings and containers."""
    parts = [value]
    for part in parts:
        kind = type(part)
        if any(kind is it for it in (list, tuple, set, frozenset, dict)):
            if len(parts) + len(part) > MOST_PARTS:
                return False
            parts += [*part, *part.values()] if kind is dict else part
        elif not any(kind is it for it in (int, float, bool, str, bytes, type(None))):
            return False
    return True


def is_numeric(value: Any) -> bool:
    kind = type(value)
    return kind is float or kind.__module__.partition(".")[0] in NUMERIC_LIBRARIES


class Values:
    """Looks up values in a frame that is ending, and runs none of the suite's code to do so.

    The frame's variables are not read earlier, since the copy that Python then makes of them would
    keep alive an object that the test goes on to delete.
    """

    def __init__(self, function: Function, frame: FrameType, paths: dict[str, Any]) -> None:
        self.function, self.frame, self.paths = function, frame, paths

    def of(self, node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            if node.id not in self.function.bindings:
                return self.frame.f_globals.get(node.id, vars(builtins).get(node.id, UNKNOWN))
            is_known = self.function.is_set_once(node.id)
            return self.frame.f_locals.get(node.id, UNKNOWN) if is_known else UNKNOWN
        if isinstance(node, ast.Attribute):
            return getattr_static(self.of(node.value), node.attr, UNKNOWN)
        return UNKNOWN

    def is_fixed(self, node: Any) -> bool:
        """Whether the expression has a plain value, which is the same each time."""
        if isinstance(node, (ast.Name, ast.Attribute)):
            return is_plain(self.of(node))
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", "")
            is_pure = name in PURE and self.of(node.func) is vars(builtins)[name]
            return is_pure and all(map(self.is_fixed, [*node.args, *node.keywords]))
        is_opaque = isinstance(node, (ast.Await, ast.Yield, ast.YieldFrom, ast.Lambda))
        return not is_opaque and all(map(self.is_fixed, ast.iter_child_nodes(node)))

    def judge(self, subject: Any, comparison: Any) -> str:
        """Returns what the result of `self_comparison` comes to."""
        is_call = isinstance(comparison, ast.Call)
        if is_call:
            callee = self.of(comparison.func)
            if type(callee) not in (FunctionType, BuiltinFunctionType):
                return DOUBTFUL
            if self.is_written_here(callee):
                return TESTS_EQUALITY
            if str(callee.__module__).partition(".")[0] not in COMPARING_LIBRARIES:
                return DOUBTFUL
        value = self.of(subject)
        if is_numeric(value):
            # `a == a` is a way to say that `a` is not NaN. The other comparisons are not.
            is_approximate = not is_call and last_name(comparison.comparators[0]) == "approx"
            name = last_name(comparison)
            is_array_assertion = name.startswith("assert_") and not self.has_the_projects_type(
                value
            )
            return ALWAYS_TRUE if is_approximate or is_array_assertion else DOUBTFUL
        if self.is_fixed(subject):
            return ALWAYS_TRUE
        if isinstance(subject, ast.Call):
            makes_objects = issubclass(type(self.of(subject.func)), type)
            return TESTS_EQUALITY if makes_objects and last_name(subject) not in PURE else DOUBTFUL
        equality = getattr_static(type(value), "__eq__", None)
        return TESTS_EQUALITY if self.is_written_here(equality) else DOUBTFUL

    def is_written_here(self, function: Any) -> bool:
        return type(function) is FunctionType and bool(self.paths[function.__code__.co_filename])

    def has_the_projects_type(self, value: Any) -> bool:
        module = sys.modules.get(type(value).__module__)
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        return bool(file and self.paths[file])
