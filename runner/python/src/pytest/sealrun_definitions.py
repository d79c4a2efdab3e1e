"""Reads a test file for tests that a later definition hides, or that pytest would not collect."""

import ast
import gc
import types
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
# What has one of these decorators is no test, whatever its name.
NOT_TESTS = {"fixture", "yield_fixture", "overload", "property", "setter", "deleter"}


def _names_in(node: "Any") -> "Iterator[str]":
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id
        elif isinstance(part, ast.Attribute):
            yield part.attr


def _last_name(node: "Any") -> str:
    node = getattr(node, "func", node)
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _blocks(statement: "Any") -> "Iterator[list[Any]]":
    """The branches of an `if`, a `try` and the like."""
    for field in ("body", "orelse", "finalbody"):
        yield getattr(statement, field, [])
    for branch in [*getattr(statement, "handlers", []), *getattr(statement, "cases", [])]:
        yield branch.body


def _functions_in(definition: "Any") -> "Iterator[tuple[str, int]]":
    """The name and the first line of each, as its code has them."""
    for node in ast.walk(definition):
        if isinstance(node, FUNCTIONS):
            yield node.name, min(part.lineno for part in [node, *node.decorator_list])


class Hidden:
    """A definition, and the later statement that takes its name."""

    def __init__(self, path: "list[str]", definition: "Any", later: "Any") -> None:
        self.path, self.definition, self.later = [*path, definition.name], definition, later


class Source:
    def __init__(self, module: "Any", collector: "Any") -> None:
        self.module, self.collector = module, collector
        with open(module.__file__, "rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(stream.read(), module.__file__)

    def value(self, path: "list[str]") -> "Any":
        found = self.module
        for name in path:
            found = getattr(found, "__dict__", {}).get(name)
        return found

    def is_test_name(self, name: str, owner: object) -> bool:
        if hasattr(owner, "defaultTestResult"):
            return name.startswith("test")
        return bool(self.collector.funcnamefilter(name))

    def is_test(self, node: "Any", path: "list[str]") -> bool:
        if isinstance(node, FUNCTIONS):
            is_other = any(_last_name(it) in NOT_TESTS for it in node.decorator_list)
            return not is_other and self.is_test_name(node.name, self.value(path))
        inside = [*path, node.name]
        survivor = self.value(inside)
        if not self.collector.classnamefilter(node.name) and not hasattr(
            survivor, "countTestCases"
        ):
            return False
        if any(isinstance(part, DEFINITIONS) and self.is_test(part, inside) for part in node.body):
            return True
        return bool(node.bases) and any(self.is_test_name(it, survivor) for it in dir(survivor))

    def names_taken(self, statement: "Any", path: "list[str]", known: "list[str]") -> "list[str]":
        if isinstance(statement, DEFINITIONS):
            return [statement.name]
        if not isinstance(statement, ast.ImportFrom):
            return []
        names = [alias.asname or alias.name for alias in statement.names]
        if names != ["*"]:
            return names
        own = self.module.__name__
        return [it for it in known if getattr(self.value([*path, it]), "__module__", own) != own]

    def hidden_in(
        self, block: "list[Any]", path: "list[str]", defined: "dict[str, list[Any]]"
    ) -> "Iterator[Hidden]":
        """Fills in `defined`. What is defined in a branch hides only what that branch defined."""
        for statement in block:
            for name in self.names_taken(statement, path, list(defined)):
                for earlier in defined.pop(name, []):
                    # An exact copy loses nothing.
                    if self.is_test(earlier, path) and ast.dump(earlier) != ast.dump(statement):
                        yield Hidden(path, earlier, statement)
            if isinstance(statement, DEFINITIONS):
                defined[statement.name] = [statement]
                if isinstance(statement, ast.ClassDef):
                    yield from self.hidden_in(statement.body, [*path, statement.name], {})
            elif isinstance(statement, ast.Delete):
                for name in _names_in(statement):
                    defined.pop(name, None)
            else:
                for branch in _blocks(statement):
                    inner: dict[str, list[Any]] = {}
                    yield from self.hidden_in(branch, path, inner)
                    for name, definitions in inner.items():
                        defined.setdefault(name, []).extend(definitions)

    def is_unused_definition(self, name: str) -> bool:
        """What is imported, or what other code in the file uses, is a helper with a test's name."""
        guards = [
            node
            for node in self.tree.body
            if isinstance(node, ast.If) and "__name__" in _names_in(node.test)
        ]
        # What only runs the file as a script does not count.
        of_script = {name for guard in guards for name in _names_in(guard)}
        definitions, uses = [], 0
        for statement in self.tree.body:
            own = [it for it in ast.walk(statement) if isinstance(it, DEFINITIONS)]
            own = [it for it in own if it.name == name]
            definitions += own
            is_main = isinstance(statement, FUNCTIONS) and statement.name in of_script
            if statement in guards or (is_main and not self.is_test(statement, [])):
                continue
            uses += list(_names_in(statement)).count(name)
            uses -= sum(list(_names_in(it)).count(name) for it in own)
        return bool(definitions) and uses <= 0


class Survivors:
    """The functions and classes that something still holds, as a decorator's registry does."""

    def __init__(self) -> None:
        # A class is always a part of a cycle.
        gc.collect()
        self.functions: set[tuple[int, str, int]] = set()
        self.classes: Counter[tuple[object, str]] = Counter()
        for found in gc.get_objects():
            if type(found) is types.FunctionType:
                code = found.__code__
                self.functions.add((id(found.__globals__), code.co_name, code.co_firstlineno))
            elif issubclass(type(found), type):
                module = vars(found).get("__module__")
                self.classes[module if isinstance(module, str) else "", found.__qualname__] += 1

    def include(self, module: "Any", hidden: Hidden) -> bool:
        functions = _functions_in(hidden.definition)
        if any((id(vars(module)), name, line) in self.functions for name, line in functions):
            return True
        is_replaced = isinstance(hidden.later, ast.ClassDef)
        return self.classes[module.__name__, ".".join(hidden.path)] > is_replaced


def lost_tests(suspects: "list[Any]") -> "list[dict[str, str]]":
    """Each suspect is a module, its collector, its id, what pytest refused to collect in it, and
    the names of the tests that the command asks for, or None if it may want any."""
    lost, survivors = [], None
    for module, collector, file_id, refused, asked in suspects:
        source = Source(module, collector)
        for test, why in refused:
            name = test.rpartition("::")[2]
            if (asked is None or name in asked) and source.is_unused_definition(name):
                lost.append({"kind": "not-collected", "test": test, "message": why})
        for hidden in source.hidden_in(source.tree.body, [], {}):
            if asked is not None and hidden.path[-1] not in asked:
                continue
            # What a branch that was not taken defines is not there to be hidden.
            if hidden.path[-1] not in getattr(source.value(hidden.path[:-1]), "__dict__", ()):
                continue
            survivors = survivors or Survivors()
            if not survivors.include(module, hidden):
                lines = (hidden.later.lineno, hidden.definition.lineno)
                test = "::".join([file_id, *hidden.path])
                message = "line %d hides the definition on line %d" % lines
                lost.append({"kind": "shadowed", "test": test, "message": message})
    return lost
