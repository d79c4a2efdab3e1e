"""Finds the assertions in the source of a test file, and what each of them is worth."""

from __future__ import annotations

import ast
import re
from importlib.util import decode_source
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterator

# The calls that fail a test by themselves: pytest's, unittest's, mock's, NumPy's and their like.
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
# What follows one of these on its line may not run when the line does.
BRANCHING = (ast.If, ast.IfExp, ast.Lambda, ast.ExceptHandler, ast.ListComp, *LOOPS)


def last_name(node: Any) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def holds(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


class Site:
    """One place at which a test can fail.

    `kind` is "assertion"; "guard" for a line such as `pytest.fail()` that is meant never to run; or
    "helper" for a call of a function in the same file that has such places.
    """

    def __init__(self, node: Any, kind: str, around: list[Any]) -> None:
        self.node, self.kind, self.around = node, kind, around
        # What must run for the check to have been made.
        self.span = node
        if kind == "guard":
            outer = next((up for up in around if isinstance(up, (ast.If, ast.Try, *LOOPS))), None)
            outer = outer or around[-1]
            self.span = getattr(outer, "test", None) or getattr(outer, "iter", None)
            self.span = self.span or statements(outer)[0]
        self.is_nested = any(isinstance(up, (ast.Lambda, *FUNCTIONS)) for up in around[:-1])
        self.is_conditional = any(isinstance(up, (ast.If, ast.ExceptHandler)) for up in around)


def statements(block: Any) -> list[Any]:
    """The body, without a docstring."""
    has_docstring = isinstance(block, FUNCTIONS) and ast.get_docstring(block) is not None
    return list(block.body[has_docstring:] or block.body)


def descend(node: Any, around: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each node below `node`, with the nodes around it from the innermost on."""
    around = [node, *around]
    for child in ast.iter_child_nodes(node):
        yield child, around
        yield from descend(child, around)


class Function:
    """A function or method that is not inside another."""

    def __init__(self, node: Any) -> None:
        self.node, self.name = node, node.name
        self.first_line = min([node.lineno] + [line.lineno for line in node.decorator_list])
        self.body_lines = range(node.body[0].lineno, node.end_lineno + 1)
        self.nodes = [pair for pair in descend(node, []) if self.is_in_body(pair[0])]
        self.sites: list[Site] = []
        options = [word for line in node.decorator_list for word in getattr(line, "keywords", ())]
        self.is_automatic = any(option.arg == "autouse" for option in options)

    def is_in_body(self, node: Any) -> bool:
        first = self.node.body[0]
        # A decorator of the first statement comes before that statement's own line.
        return hasattr(node, "lineno") and (
            (node.lineno, node.col_offset) >= (first.lineno, first.col_offset)
        )

    def assignments(self) -> dict[str, list[Any]]:
        """What each name is given. None stands for something that is not known."""
        found: dict[str, list[Any]] = {
            argument.arg: [None]
            for argument in ast.walk(self.node)
            if isinstance(argument, ast.arg)
        }
        for node, (parent, *_) in self.nodes:
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                value = parent.value if isinstance(parent, ast.Assign) else None
                found.setdefault(node.id, []).append(getattr(parent, "context_expr", value))
        return found

    def operands(self, site: Site) -> list[Any]:
        if isinstance(site.node, ast.Assert):
            return [site.node.test]
        # A last argument may be a message.
        return list(site.node.args[:2]) if site.kind == "assertion" else []

    def is_constant(self, site: Site) -> bool:
        """Whether the assertion would pass whatever the code under test did."""
        given = self.assignments()

        def is_fixed(node: Any) -> bool:
            if isinstance(node, ast.Name):
                values = given.get(node.id, [])
                return len(values) == 1 and isinstance(values[0], ast.Constant)
            if isinstance(node, (ast.Call, ast.Attribute, ast.Await, ast.Lambda)):
                return False
            return all(map(is_fixed, ast.iter_child_nodes(node)))

        def is_always_true(node: Any) -> bool:
            if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
                return any(map(is_always_true, node.values))
            is_filled = isinstance(node, ast.Tuple) and bool(node.elts)
            return is_filled or (isinstance(node, ast.Constant) and bool(node.value))

        operands = self.operands(site)
        if isinstance(site.node, ast.Assert):
            return is_fixed(operands[0]) or is_always_true(operands[0])
        # Any other call, such as `mock.assert_called_with(1)`, has a subject of its own.
        is_unittest = re.match(r"assert(?!Raises|Warns|Logs|NoLogs)[A-Z]", last_name(site.node))
        compares = re.search(r"Equal$|True$|False$|Is|In$|Less|Greater", last_name(site.node))
        return bool(is_unittest and compares and operands) and all(map(is_fixed, operands))

    def is_about_mocks(self, site: Site) -> bool:
        """Whether the assertion reads only values that the test gave to its own mocks."""
        given = self.assignments()

        def is_mocked(node: Any, depth: int = 0) -> bool:
            if isinstance(node, ast.Name):
                values = given.get(node.id, [None])
                return depth < 4 and all(value and is_mocked(value, depth + 1) for value in values)
            if isinstance(node, ast.Call):
                return bool(MOCKING.match(last_name(node))) or is_mocked(node.func, depth)
            if isinstance(node, ast.Attribute):
                is_record = re.match(r"call|await|mock_calls|method_calls", node.attr)
                return not is_record and is_mocked(node.value, depth)
            return False

        parts = [
            part
            for operand in self.operands(site)
            for part in [getattr(operand, "left", operand), *getattr(operand, "comparators", ())]
            if any(isinstance(inner, ast.Name) for inner in ast.walk(part))
        ]
        # An attribute of a mock may have been set by the code under test, and a call's result not.
        has_call = any(isinstance(inner, ast.Call) for part in parts for inner in ast.walk(part))
        is_plain = all(isinstance(part, ast.Name) for part in parts)
        return bool(parts) and (has_call or is_plain) and all(map(is_mocked, parts))


class Source:
    def __init__(self, content: bytes) -> None:
        self.lines = decode_source(content).split("\n")
        self.functions: list[Function] = []
        self.aliases: dict[str, str] = {}
        self.take_in(ast.parse(content))
        for function in self.functions:
            for node, _ in function.nodes:
                self.note_alias(node)
        for function in self.functions:
            kinds = ((node, self.kind(node, around), around) for node, around in function.nodes)
            function.sites = [Site(*site) for site in kinds if site[1]]
        helpers = {function.name for function in self.functions if function.sites}
        for function in self.functions:
            for node, around in function.nodes:
                is_helper = isinstance(node, ast.Call) and last_name(node) in helpers
                if is_helper and not self.kind(node, around) and last_name(node) != function.name:
                    function.sites.append(Site(node, "helper", around))

    def take_in(self, block: Any) -> None:
        for node in ast.iter_child_nodes(block):
            self.note_alias(node)
            if isinstance(node, FUNCTIONS):
                self.functions.append(Function(node))
            elif not isinstance(node, ast.expr):
                self.take_in(node)

    def note_alias(self, node: Any) -> None:
        if isinstance(node, ast.ImportFrom):
            self.aliases.update({name.asname: name.name for name in node.names if name.asname})
        elif isinstance(node, ast.Assign) and isinstance(node.value, (ast.Attribute, ast.Name)):
            self.aliases[last_name(node.targets[0])] = last_name(node.value)

    def kind(self, node: Any, around: list[Any]) -> str:
        if isinstance(node, ast.Assert):
            is_false = isinstance(node.test, ast.Constant) and not node.test.value
            return "guard" if is_false else "assertion"
        if isinstance(node, ast.Raise):
            is_failure = last_name(node.exc) in ("AssertionError", "failureException")
            is_own = not any(isinstance(up, FUNCTIONS) for up in around[:-1])
            return "guard" if is_failure or (is_own and isinstance(around[0], ast.If)) else ""
        if not isinstance(node, ast.Call):
            return ""
        names = (last_name(node), self.aliases.get(last_name(node), ""))
        owner = last_name(getattr(node.func, "value", None))
        if names[0] == "fail" and owner in ("pytest", "self", ""):
            return "guard"
        return "assertion" if any(map(ASSERTING.match, names)) else ""

    def crowded_lines(self) -> set[int]:
        """The lines that can run without the assertion on them running."""
        return {
            site.node.lineno
            for function in self.functions
            for site in function.sites
            if ";" in self.lines[site.node.lineno - 1][: site.node.col_offset]
            or any(
                isinstance(up, BRANCHING) and up.lineno == site.node.lineno for up in site.around
            )
        }

    def function_at(self, line: int) -> Function | None:
        found = (one for one in self.functions if one.first_line <= line <= one.node.end_lineno)
        return next(found, None)
