"""Finds a test that asserts only on a function of its own, such as a copy of the real one."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any

from sealrun_checks import FUNCTIONS, PURE, Function, Source, last_name, names_bound_by, walk

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
# Code that uses no other name from outside cannot reach the project.
HARMLESS = {*PURE, "math", "map", "filter", "ValueError", "TypeError", "KeyError"}
HARMLESS_ATTRIBUTES = {"pytest.approx", "pytest.raises"}
UNITTEST_ASSERTION = re.compile(
    r"assert(Not)?((Almost|List|Dict|Count|Less|Greater)?Equal|True|False|Is(Not)?(None)?|In|Less"
    r"|Greater|IsInstance|Raises)$"
)


def is_literal(node: Any) -> bool:
    return not any(isinstance(part, (ast.Name, ast.Attribute)) for part in ast.walk(node))


def literal_parameters(test: Any) -> set[str] | None:
    """Returns the parameters that only get literals, or None if a decorator may change the test."""
    names: set[str] = set()
    for decorator in test.decorator_list:
        mark = getattr(getattr(decorator, "func", decorator), "value", None)
        if last_name(mark) != "mark":
            return None
        is_plain = (
            last_name(decorator) == "parametrize" and len(getattr(decorator, "args", ())) == 2
        )
        if is_plain and all(map(is_literal, decorator.args)):
            if any(option.arg == "indirect" for option in decorator.keywords):
                continue
            for part in ast.walk(decorator.args[0]):
                if isinstance(part, ast.Constant):
                    names.update(str(part.value).replace(",", " ").split())
    return names


def reads(code: Any) -> Iterator[ast.Name]:
    """Yields each use of a name that `code` gets from outside itself."""
    scopes: dict[Any, set[str]] = {}
    nodes = [(code, []), *walk(code, [])]
    for node, ancestors in nodes:
        kinds = (
            *DEFINITIONS,
            ast.Lambda,
            ast.ListComp,
            ast.SetComp,
            ast.DictComp,
            ast.GeneratorExp,
        )
        scope = next((outer for outer in ancestors if isinstance(outer, kinds)), None)
        if scope:
            scopes.setdefault(scope, set()).update(names_bound_by(node))
    for node, ancestors in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal)):
            yield ast.Name("import")
        if not (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)):
            continue
        attribute = getattr(ancestors[0], "attr", "") if ancestors else ""
        is_assertion = node.id == "self" and UNITTEST_ASSERTION.match(attribute)
        is_harmless = is_assertion or node.id + "." + attribute in HARMLESS_ATTRIBUTES
        if not is_harmless and not any(node.id in scopes.get(outer, ()) for outer in ancestors):
            yield node


class OwnCode:
    """Knows which tests of one file assert only on code in that file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.globals: dict[str, list[Any]] = {}
        # These are the functions that mention each name. None stands for the rest of the file.
        self.users: dict[str, set[Function | None]] = {}
        self.definitions_used = functools.lru_cache(maxsize=None)(self.find_definitions)
        self.serves_others = functools.lru_cache(maxsize=None)(self.find_other_users)
        pending: list[Any] = [source.tree]
        while pending:
            node = pending.pop()
            for name in names_bound_by(node):
                self.globals.setdefault(name, []).append(node)
            if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                pending.extend(ast.iter_child_nodes(node))

    def is_harmless(self, name: str) -> bool:
        """Whether this is one of Python's own names, and the file has not replaced it."""
        is_replaced = any(not isinstance(it, ast.Import) for it in self.globals.get(name, ()))
        return name in HARMLESS and not is_replaced

    def last_definition(self, name: str) -> Any:
        """Returns the function that the name stands for in the file, if nothing can replace it."""
        node = max(self.globals.get(name, ()), key=lambda it: int(it.lineno), default=None)
        return node if isinstance(node, ast.FunctionDef) and node.col_offset == 0 else None

    def find_definitions(self, test: Function) -> list[Any]:
        """Returns the definitions on which all the test's assertions depend, with nothing else."""
        parameters = literal_parameters(test.node)
        if parameters is None or any(check.kind != "assertion" for check in test.checks):
            return []
        # A `with` block or a decorator of the project could change how the code runs.
        pending = [check.node for check in test.checks]
        for check in test.checks:
            for outer in check.ancestors[:-1]:
                if isinstance(outer, ast.With):
                    pending.append(outer)
                elif not isinstance(outer, (ast.Expr, ast.withitem)):
                    return []
        found: list[Any] = []
        uses: set[ast.Name] = set()
        names: set[str] = set()
        for code in pending:
            for use in reads(code):
                uses.add(use)
                name = use.id
                if name in names:
                    continue
                names.add(name)
                if name in test.bindings:
                    if not test.is_set_once(name):
                        return []
                    node = test.only_value(name) or test.bindings[name][0][0]
                    if isinstance(node, ast.arg) and name in parameters:
                        continue
                    if node is not test.only_value(name) and not isinstance(node, DEFINITIONS):
                        return []
                elif self.is_harmless(name):
                    continue
                else:
                    node = self.last_definition(name)
                    if not node:
                        return []
                pending.append(node)
                if isinstance(node, (*DEFINITIONS, ast.Lambda)):
                    found.append(node)
        # Whatever else is given one of these values may change it, or may be what is tested.
        for node, _ in test.nodes:
            is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
            is_other_use = is_read and node not in uses and node.id in names - parameters
            if is_other_use and not self.is_harmless(node.id):
                return []
        return found

    def find_other_users(self, name: str) -> bool:
        """Whether the function is a helper of other tests, which deserves a test of its own."""
        if not self.users:
            for node in ast.walk(self.source.tree):
                if isinstance(node, ast.Name) and node.id in self.globals:
                    self.users.setdefault(node.id, set()).add(self.source.function_at(node.lineno))
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    # The project may be told by name to patch or wrap the function.
                    self.users.setdefault(node.value.rpartition(".")[2], set()).add(None)
        users, seen = list(self.users.get(name, ())), {name}
        for user in users:
            if user is None or (user.node.decorator_list and not user.name.startswith("test")):
                return True
            if user.name.startswith("test"):
                if not self.definitions_used(user):
                    return True
            elif user.name not in self.globals:
                return True
            elif user.name not in seen:
                seen.add(user.name)
                users.extend(self.users.get(user.name, ()))
        return False

    def line_of_copy(self, test: Function) -> int | None:
        """Returns where the function is defined on which alone the test asserts, if it does."""
        definitions = self.definitions_used(test)
        outer = [node.name for node in definitions if node.col_offset == 0]
        if not definitions or any(map(self.serves_others, outer)):
            return None
        return int(definitions[0].lineno)
