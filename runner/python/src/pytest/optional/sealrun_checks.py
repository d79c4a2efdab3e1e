"""Finds the assertions in the source of a test file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.util import decode_source
from typing import Any

# These calls of pytest, unittest, mock, NumPy and similar libraries can fail a test by themselves.
ASSERTING = re.compile(
    r"_*assert|(raises|warns|deprecated_call|RaisesGroup|gradcheck|gradgradcheck)$"
    r"|(no_)?(fnmatch|re_match)_line"
)
EXPECTING_FAILURE = re.compile(r"raises|assert_?raises|subtest|test$", re.IGNORECASE)
# Such a call may be a check, or may be the code under test.
PERHAPS_CHECKING = re.compile(r"_*(check|verify|expect|validate|ensure|compare)")
MOCKING = re.compile(r"(Magic|Async|NonCallable)?Mock$|patch$|create_autospec$")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# What is inside one of these may run more than once.
REPEATING = (ast.Lambda, *FUNCTIONS, *LOOPS, *COMPREHENSIONS)
# These built-in functions change nothing, and give the same result for the same plain values.
PURE = {"abs", "all", "any", "bool", "dict", "divmod", "enumerate", "float", "frozenset", "int"}
PURE |= {"isinstance", "len", "list", "max", "min", "pow", "range", "repr", "reversed", "round"}
PURE |= {"set", "sorted", "str", "sum", "tuple", "type", "zip"}
# What follows one of these on its line may not run when the line does.
BRANCHING = (ast.If, ast.IfExp, ast.Lambda, ast.ExceptHandler, ast.ListComp, *LOOPS)


def last_name(node: Any) -> str:
    """Returns `c` for `a.b.c` and for `a.b.c()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def is_false(node: Any) -> bool:
    return isinstance(node, ast.Constant) and not node.value


def covers(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def first_of_type(nodes: Iterable[Any], *types: type) -> Any:
    return next((node for node in nodes if isinstance(node, types)), None)


def names_bound_by(node: Any) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.arg):
        return [node.arg]
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, (ast.Global, ast.Nonlocal)):
        return list(node.names)
    # This is the name of a function, a class, a caught exception or a pattern.
    name = None if isinstance(node, ast.alias) else getattr(node, "name", None)
    return [name] if isinstance(name, str) else []


def is_inside(ancestors: list[Any], statements: list[Any]) -> bool:
    return any(node in ancestors for node in statements)


class Check:
    """One place at which a test can fail.

    `kind` is "assertion"; "guard" for a line such as `pytest.fail()` that is meant never to run;
    "helper" for a call of a function in the same file that has checks of its own; or "generated"
    for a call, such as `exec`, of code that has assertions and no source file.
    """

    def __init__(self, node: Any, kind: str, ancestors: list[Any]) -> None:
        self.node, self.kind, self.ancestors = node, kind, ancestors
        # The check has been made once `trigger` has run. For a guard, that is its condition.
        self.trigger = node
        if kind == "guard":
            block = first_of_type(ancestors, ast.If, ast.Try, *LOOPS) or ancestors[-1]
            condition = getattr(block, "test", None) or getattr(block, "iter", None)
            self.trigger = condition or statements(block)[0]
        self.is_nested = bool(first_of_type(ancestors[:-1], ast.Lambda, *FUNCTIONS))
        self.is_conditional = bool(first_of_type(ancestors, ast.If, ast.ExceptHandler))
        self.is_switched_off = any(map(is_never_entered, ancestors, [node, *ancestors]))


def is_never_entered(block: Any, part: Any) -> bool:
    """Whether `part` is in the branch of an `if False:` or `if True:` that is not taken."""
    is_switch = isinstance(block, ast.If) and isinstance(block.test, ast.Constant)
    return is_switch and (part in block.body) != bool(block.test.value)


def statements(block: Any) -> list[Any]:
    """Returns the body, without a docstring."""
    has_docstring = isinstance(block, FUNCTIONS) and ast.get_docstring(block) is not None
    return list(block.body[has_docstring:] or block.body)


def walk(node: Any, ancestors: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yields each node below `node` with its ancestors, the innermost first."""
    ancestors = [node, *ancestors]
    for child in ast.iter_child_nodes(node):
        yield child, ancestors
        yield from walk(child, ancestors)


class Function:
    """A function or method that is not inside another."""

    def __init__(self, node: Any) -> None:
        self.node, self.name = node, node.name
        self.first_line = min([node.lineno] + [call.lineno for call in node.decorator_list])
        self.body_lines = range(node.body[0].lineno, node.end_lineno + 1)
        self.nodes = [pair for pair in walk(node, []) if self.is_in_body(pair[0])]
        self.checks: list[Check] = []
        options = [word for call in node.decorator_list for word in getattr(call, "keywords", ())]
        self.is_autouse = any(option.arg == "autouse" for option in options)

    def is_in_body(self, node: Any) -> bool:
        start = self.node.body[0].lineno, self.node.body[0].col_offset
        # A decorator of the first statement comes before that statement's own line.
        return hasattr(node, "lineno") and (node.lineno, node.col_offset) >= start

    @cached_property
    def assignments(self) -> dict[str, list[Any]]:
        """Returns the values that are assigned to each name. None stands for an unknown one."""
        nodes = [*ast.walk(self.node.args), *(node for node, _ in self.nodes)]
        parameters = [node.arg for node in nodes if isinstance(node, ast.arg)]
        found: dict[str, list[Any]] = {name: [None] for name in parameters}
        for node, (parent, *_) in self.nodes:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                value = parent.value if isinstance(parent, ast.Assign) else None
                found.setdefault(node.id, []).append(getattr(parent, "context_expr", value))
        return found

    @cached_property
    def bindings(self) -> dict[str, list[tuple[Any, list[Any]]]]:
        """Returns the nodes that give each name a value, with their ancestors."""
        found: dict[str, list[tuple[Any, list[Any]]]] = {}
        for node, ancestors in [*walk(self.node.args, [self.node]), *self.nodes]:
            for name in names_bound_by(node):
                found.setdefault(name, []).append((node, ancestors))
        return found

    def is_set_once(self, name: str) -> bool:
        """Whether the name is local, and has the same value wherever it can be read."""
        bindings = self.bindings.get(name, [])
        return len(bindings) == 1 and not first_of_type(bindings[0][1][:-1], *REPEATING)

    def only_value(self, name: str) -> Any:
        """Returns what the function's one `name = ...` assigns, or None."""
        if not self.is_set_once(name):
            return None
        parent = self.bindings[name][0][1][0]
        return parent.value if isinstance(parent, (ast.Assign, ast.AnnAssign)) else None

    def operands(self, check: Check) -> list[Any]:
        if isinstance(check.node, ast.Assert):
            return [check.node.test]
        # A last argument may be a message.
        return list(check.node.args[:2]) if check.kind == "assertion" else []

    def is_about_mocks(self, check: Check) -> bool:
        """Whether the assertion reads only values that the test gave to its own mocks."""
        assigned = self.assignments

        def is_mocked(node: Any, depth: int = 0) -> bool:
            if isinstance(node, ast.Name):
                values = assigned.get(node.id, [None])
                return depth < 4 and all(value and is_mocked(value, depth + 1) for value in values)
            if isinstance(node, ast.Call):
                return bool(MOCKING.match(last_name(node))) or is_mocked(node.func, depth)
            if isinstance(node, ast.Attribute):
                is_call_history = re.match(r"call|await|mock_calls|method_calls", node.attr)
                return not is_call_history and is_mocked(node.value, depth)
            return False

        parts = [
            part
            for operand in self.operands(check)
            for part in [getattr(operand, "left", operand), *getattr(operand, "comparators", ())]
            if any(isinstance(inner, ast.Name) for inner in ast.walk(part))
        ]
        # The code under test can set a mock's attribute, but not the result of calling it.
        has_call = any(isinstance(inner, ast.Call) for part in parts for inner in ast.walk(part))
        is_plain = all(isinstance(part, ast.Name) for part in parts)
        return bool(parts) and (has_call or is_plain) and all(map(is_mocked, parts))


class Source:
    def __init__(self, content: bytes) -> None:
        self.lines = decode_source(content).split("\n")
        self.functions: list[Function] = []
        self.aliases: dict[str, str] = {}
        self.tree = ast.parse(content)
        self.find_functions(self.tree)
        # Every test is judged through these, so that its cost does not grow with its file.
        self.by_name: dict[str, list[Function]] = {}
        self.by_line: dict[int, Function] = {}
        for function in self.functions:
            self.by_name.setdefault(function.name, []).append(function)
            lines = range(function.first_line, function.node.end_lineno + 1)
            self.by_line.update(dict.fromkeys(lines, function))
        self.async_names = {
            it.name for it in self.functions if type(it.node) is ast.AsyncFunctionDef
        }
        nodes = [(function, *pair) for function in self.functions for pair in function.nodes]
        for _, node, _ in nodes:
            self.record_alias(node)
        for function, node, ancestors in nodes:
            kind = self.kind(node, ancestors)
            if kind:
                function.checks.append(Check(node, kind, ancestors))
        helpers = {function.name for function in self.functions if function.checks}
        for function, node, ancestors in nodes:
            name = last_name(node) if isinstance(node, ast.Call) else None
            if name in helpers and name != function.name and not self.kind(node, ancestors):
                function.checks.append(Check(node, "helper", ancestors))

    def find_functions(self, block: Any) -> None:
        for node in ast.iter_child_nodes(block):
            self.record_alias(node)
            if isinstance(node, FUNCTIONS):
                self.functions.append(Function(node))
            elif not isinstance(node, ast.expr):
                self.find_functions(node)

    def record_alias(self, node: Any) -> None:
        if isinstance(node, ast.ImportFrom):
            self.aliases.update({name.asname: name.name for name in node.names if name.asname})
        elif isinstance(node, ast.Assign) and isinstance(node.value, (ast.Attribute, ast.Name)):
            self.aliases[last_name(node.targets[0])] = last_name(node.value)

    def kind(self, node: Any, ancestors: list[Any]) -> str:
        if isinstance(node, ast.Assert):
            return "guard" if is_false(node.test) else "assertion"
        if isinstance(node, ast.Raise):
            is_failure = last_name(node.exc) in ("AssertionError", "failureException")
            is_own = not first_of_type(ancestors[:-1], *FUNCTIONS)
            is_after_success = isinstance(ancestors[0], ast.Try) and node in ancestors[0].orelse
            is_branch = isinstance(ancestors[0], ast.If) or is_after_success
            return "guard" if is_failure or (is_own and is_branch) else ""
        if not isinstance(node, ast.Call):
            return ""
        names = (last_name(node), self.aliases.get(last_name(node), ""))
        owner = last_name(getattr(node.func, "value", None))
        if names[0] == "fail" and owner in ("pytest", "self", ""):
            return "guard"
        if names[0] in ("assert_", "assertTrue") and node.args and is_false(node.args[0]):
            return "guard"
        return "assertion" if any(map(ASSERTING.match, names)) else ""

    def branching_lines(self) -> set[int]:
        """Returns the lines that can run without the assertion on them running."""
        lines = set()
        for function in self.functions:
            for check in function.checks:
                line = check.node.lineno
                branches = [node.lineno for node in check.ancestors if isinstance(node, BRANCHING)]
                if line in branches or ";" in self.lines[line - 1][: check.node.col_offset]:
                    lines.add(line)
        return lines

    @cached_property
    def first_mentions(self) -> dict[str, int]:
        numbered = reversed(list(enumerate(self.lines, 1)))
        return {word: number for number, line in numbered for word in re.findall(r"\w+", line)}

    def function_at(self, line: int) -> Function | None:
        return self.by_line.get(line)

    def entered(self, lines: set[int]) -> list[Function]:
        """Returns the functions that have one of these lines in their bodies, in their order."""
        found = {}
        # An instruction may have no line.
        for line in sorted(filter(None, lines)):
            function = self.by_line.get(line)
            if function and line in function.body_lines:
                found[function] = True
        return list(found)
