"""Finds the parts of the tests' own source on which each test depends.

A part is one statement at the top of a module or of a class, and is known by a digest. A test whose
parts are the same at two commits has not changed, whatever else has changed in its file.
"""

from __future__ import annotations

import ast
import copy
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
TEST_SIDE = re.compile(r"(^|/)((tests?|testing|spec)/|test_|conftest\.py$|tests\.py$)|_test\.py$")
# pytest or unittest uses what has such a name, though no test mentions it.
IMPLICIT = re.compile(r"pytest|collect_ignore|__|run$|(async)?(set_?up|tear_?down)", re.IGNORECASE)
# The digest of one case in a `parametrize` starts with this. To gain a case is not to change.
CASE = "case:"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def first_line(node: Any) -> int:
    return int(min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]))


def statements(block: Any) -> list[Any]:
    """Returns the body, without a docstring and without what only a script would run."""
    body = block.body[ast.get_docstring(block) is not None :]
    return [it for it in body if "__name__" not in ast.dump(getattr(it, "test", ast.Pass()))]


def _without_cases(decorator: Any, cases: list[Any]) -> Any:
    is_table = getattr(getattr(decorator, "func", None), "attr", "") == "parametrize"
    if not is_table or not isinstance([*decorator.args, None, None][1], (ast.List, ast.Tuple)):
        return decorator
    cases.extend(decorator.args[1].elts)
    keywords = [keyword for keyword in decorator.keywords if keyword.arg != "ids"]
    return ast.Call(decorator.func, decorator.args[:1], keywords)


class Part:
    def __init__(self, node: Any, place: str) -> None:
        """`place` is the name of a function or class, with those of the classes around it."""
        self.node, self.place = node, place
        cases: list[Any] = []
        shown = copy.copy(node)
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            # A test that has only been renamed is the same test.
            shown.name = ""
            shown.body = [] if isinstance(node, ast.ClassDef) else statements(node)
            shown.decorator_list = [_without_cases(it, cases) for it in node.decorator_list]
        self.digest = digest(ast.dump(shown))
        self.cases = {CASE + digest(ast.dump(case)) for case in cases}
        self.names: set[str] = set()
        self.attributes: set[str] = set()
        self.texts: list[str] = []
        for inner in (inner for top in [shown, *cases] for inner in ast.walk(top)):
            if isinstance(inner, ast.Name):
                self.names.add(inner.id)
            elif isinstance(inner, ast.Attribute):
                self.attributes.add(inner.attr)
            elif isinstance(inner, ast.Constant) and isinstance(inner.value, str):
                self.texts.append(inner.value)


def _one_name_each(statement: Any) -> list[Any]:
    """Splits an import of several names, so that a test depends only on those that it uses."""
    if not isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [statement]
    imports = [copy.copy(statement) for _ in statement.names]
    for one, alias in zip(imports, statement.names):
        one.names = [alias]
    return imports


def _bound_names(node: Any) -> Iterator[str]:
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


class Block:
    """The parts of a module or of a class."""

    def __init__(self, node: Any, prefix: str = "") -> None:
        self.parts: list[Part] = []
        self.by_name: dict[str, list[Part]] = {}
        self.classes: dict[str, Block] = {}
        # Every test in the block depends on these.
        self.implicit: list[Part] = []
        # These do more than to define a name, and so may affect any test of the suite.
        self.actions: list[Part] = []
        for statement in (one for whole in statements(node) for one in _one_name_each(whole)):
            part = Part(statement, prefix + getattr(statement, "name", ""))
            self.parts.append(part)
            names = set(_bound_names(statement))
            for name in names:
                self.by_name.setdefault(name, []).append(part)
            is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
            is_attribute = bool(prefix) and not isinstance(statement, (*FUNCTIONS, ast.ClassDef))
            acts = not names or isinstance(statement, (ast.For, ast.With))
            if acts:
                self.actions.append(part)
            if acts or is_attribute or (any(map(IMPLICIT.match, names)) and not is_import):
                self.implicit.append(part)
            if isinstance(statement, ast.ClassDef):
                self.classes[statement.name] = Block(statement, part.place + ".")

    def all_parts(self) -> Iterator[Part]:
        yield from self.parts
        for inner in self.classes.values():
            yield from inner.all_parts()


class SourceFile:
    def __init__(self, content: bytes | str) -> None:
        tree = ast.parse(content)
        self.top = Block(tree)
        functions = (node for node in ast.walk(tree) if isinstance(node, FUNCTIONS))
        self.functions = {first_line(node): node for node in functions}
        self.parts = {first_line(it.node): it for it in self.top.all_parts() if it.place}


class Sources:
    """Parses each file once."""

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root) + "/"
        self.files: dict[str, SourceFile] = {}
        self.names: dict[str, str] = {}

    def file(self, path: str) -> SourceFile:
        key = self.name(path) or path
        if key not in self.files:
            with open(path, "rb") as stream:
                self.files[key] = SourceFile(stream.read())
        return self.files[key]

    def name(self, path: str) -> str:
        """Returns the path from the checkout's root, or "" for a file that is not the project's."""
        if path not in self.names:
            real = os.path.realpath(path)
            is_own = real.startswith(self.root) and "-packages/" not in real
            self.names[path] = real[len(self.root) :] if is_own and real.endswith(".py") else ""
        return self.names[path]

    def is_test_side(self, path: str) -> bool:
        return bool(TEST_SIDE.search(self.name(path)))


class Dependencies:
    """The parts on which one test function depends, with its fixtures and its helpers."""

    def __init__(self, sources: Sources, item: Any, conftests: Iterable[Any]) -> None:
        self.sources = sources
        self.parts: set[Part] = set()
        self.pending: list[tuple[Part, dict[str, Any]]] = []
        # Of these classes and modules, only the members that some part names are used.
        self.blocks: dict[Block, dict[str, Any]] = {}
        function = getattr(getattr(item.function, "hypothesis", None), "inner_test", item.function)
        self.own = self.add_function(function, is_test=True)
        name, classes = item.name.partition("[")[0], getattr(item.cls, "__mro__", ())
        self.overrides_a_test = sum(name in vars(owner) for owner in classes) > 1
        self.add_class(item.cls)
        for module in [item.module, *conftests]:
            self.add(sources.file(module.__file__).top.implicit, vars(module))
        # A decorator without `functools.wraps` hides the function that it was given.
        top = sources.file(item.module.__file__).top
        block = top.classes.get(getattr(item.cls, "__name__", ""), top)
        self.add(block.by_name.get(name, ()), vars(item.module))
        for definitions in item._fixtureinfo.name2fixturedefs.values():
            for definition in definitions:
                self.add_function(definition.func)
        self.follow()

    def add(self, parts: Iterable[Part], namespace: dict[str, Any]) -> None:
        for part in parts:
            if part not in self.parts:
                self.parts.add(part)
                self.pending.append((part, namespace))

    def add_function(self, function: Any, is_test: bool = False) -> Part | None:
        function = inspect.unwrap(getattr(function, "__func__", function))
        code = getattr(function, "__code__", None)
        if not code or not (is_test or self.sources.is_test_side(code.co_filename)):
            return None
        file = self.sources.file(code.co_filename)
        node = file.functions.get(code.co_firstlineno)
        # A function inside another, or under an `if`, is no part by itself.
        part = file.parts.get(code.co_firstlineno) or (Part(node, "") if node else None)
        self.add(filter(None, [part]), function.__globals__)
        return part

    def add_class(self, owner: Any) -> None:
        for base in getattr(owner, "__mro__", ()):
            module = sys.modules.get(base.__module__)
            if not self.sources.is_test_side(getattr(module, "__file__", None) or ""):
                continue
            block: Block | None = self.sources.file(str(module and module.__file__)).top
            for name in base.__qualname__.split("."):
                self.add(block.by_name.get(name, ()) if block else (), vars(module))
                block = block.classes.get(name) if block else None
            if block:
                self.add(block.implicit, vars(module))
                self.blocks[block] = vars(module)

    def add_value(self, value: Any) -> None:
        """Follows a name to the module of the tests in which it was defined."""
        if type(value) is type(sys):
            if self.sources.is_test_side(vars(value).get("__file__") or ""):
                block = self.sources.file(str(value.__file__)).top
                self.add(block.implicit, vars(value))
                self.blocks[block] = vars(value)
        elif issubclass(type(value), type):
            self.add_class(value)
        elif type(value) is type(digest):
            self.add_function(value)

    def add_import(self, node: Any, namespace: dict[str, Any]) -> None:
        """Follows `from helpers import NAME`, where the value itself may not say whose it is."""
        package = str(namespace.get("__package__") or "").rsplit(".", max(node.level - 1, 0))[0]
        path = ".".join(filter(None, [package if node.level else "", node.module]))
        module: Any = sys.modules.get(path)
        if self.sources.is_test_side(getattr(module, "__file__", None) or ""):
            top, name = self.sources.file(module.__file__).top, node.names[0].name
            self.add(top.parts if name == "*" else top.by_name.get(name, ()), vars(module))

    def follow(self) -> None:
        attributes: set[str] = set()
        while self.pending:
            part, namespace = self.pending.pop()
            top = self.sources.file(namespace["__file__"]).top
            for name in part.names:
                self.add(top.by_name.get(name) or top.by_name.get("*", ()), namespace)
                self.add_value(namespace.get(name))
            if isinstance(part.node, ast.ImportFrom):
                self.add_import(part.node, namespace)
            attributes |= part.attributes
            if not self.pending:
                for block, outer in list(self.blocks.items()):
                    for name in attributes:
                        self.add(block.by_name.get(name, ()), outer)

    def digests(self) -> set[str]:
        return {it for part in self.parts for it in (part.digest, *part.cases)}

    def mentions(self, file: str) -> bool:
        """Whether the test may read this file of data, judged by its name and its folder's."""
        folder, name = os.path.split(file)
        words = [name.partition(".")[0] or name]
        if not TEST_SIDE.search(os.path.basename(folder) + "/"):
            words.append(os.path.basename(folder) or name)
        return any(word in text for part in self.parts for text in part.texts for word in words)


def added_parts(name: str, earlier: str | None, now: SourceFile) -> set[Part] | None:
    """Returns what a file has gained, or None if that may have changed its earlier tests."""
    before = list(SourceFile(earlier or "").top.all_parts())
    parts = {(part.place, part.digest): part for part in now.top.all_parts()}
    for old in before:
        kept = parts.get((old.place, old.digest))
        if not kept or not old.cases <= kept.cases:
            return None
    known = {(part.place, part.digest) for part in before}
    added = {part for part in now.top.all_parts() if (part.place, part.digest) not in known}
    blocks = [now.top, *now.top.classes.values()]
    if earlier is None and not name.endswith("conftest.py"):
        far_reaching = now.top.actions
    else:
        old_classes = {part.place for part in before}
        blocks = [now.top] + [it for key, it in now.top.classes.items() if key in old_classes]
        far_reaching = [part for block in blocks for part in block.implicit]
    # To add a second definition of a name is to replace the first.
    repeated = [same for it in blocks for same in it.by_name.values() if len(same) > 1]
    replacing = [part for same in repeated for part in same]
    return added if added.isdisjoint(far_reaching + replacing) else None
