"""The part of sealrun's pytest plugin that finds tests which are written, and never collected.

Parsing every test file would be slow, so this only picks out those that may have such a test.
`sealrun_definitions` reads them.
"""

import os
import re
import sys
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import pytest

DEFINITION = re.compile(r"\n[ \t]*(?:async[ \t]+)?(def|class)[ \t]+(\w+)")


def _count_names(holder: object, prefix: str, module: str, counts: "dict[str, int]") -> None:
    """Counts the names in a module and in its own classes. An imported one counts as zero."""
    for name, value in list(vars(holder).items()):
        is_class = issubclass(type(value), type)
        is_imported = (is_class or type(value) is types.FunctionType) and value.__module__ != module
        counts[name] = counts.get(name, 0) + (not is_imported)
        if is_class and not is_imported and value.__qualname__ == prefix + name:
            _count_names(value, prefix + name + ".", module, counts)


def _has_lost_a_name(module: "Any", collector: "Any") -> bool:
    """Whether the text defines a class or a test more often than the module has it."""
    with open(module.__file__, encoding="utf-8-sig", errors="replace") as stream:
        written = Counter(DEFINITION.findall("\n" + stream.read()))
    counts: dict[str, int] = {}
    _count_names(module, "", module.__name__, counts)
    lost = [pair for pair, count in written.items() if count > counts.get(pair[1], count)]
    return any(
        keyword == "class" or name.startswith("test") or collector.funcnamefilter(name)
        for keyword, name in lost
    )


def _names_asked_for(session: "Any", file: str) -> "set[str] | None":
    """The names in the selected tests' ids, if the command takes only single tests from `file`."""
    ids = [item.nodeid.partition("[")[0].split("::") for item in session.items]
    functions, is_named = {parts[-1] for parts in ids}, False
    for argument in session.config.args:
        place, *parts = str(argument).partition("[")[0].split("::")
        place = os.path.realpath(os.path.join(str(session.config.invocation_params.dir), place))
        if not os.path.exists(place):
            return None
        if os.path.commonpath([place, os.path.realpath(file)]) == place:
            if not parts or parts[-1] not in functions:
                return None
            is_named = True
    # Another file may import or inherit a test of this one, so the names in every id count.
    return {name for parts in ids for name in parts} if is_named else None


class LostTestFinder:
    def __init__(self, emit: "Callable[..., None]", load: "Callable[[str], Any]") -> None:
        self.emit, self.load = emit, load
        # The modules that were imported, by their collectors.
        self.modules: dict[Any, Any] = {}
        self.classes: list[Any] = []
        # The ids of the collectors that gave nothing.
        self.empty: set[str] = set()
        # What has a test's name and is no function, with its collector.
        self.others: list[tuple[Any, str, object]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: "Any", name: str, obj: object) -> None:
        if collector not in self.modules and isinstance(collector, pytest.Module):
            self.modules[collector] = collector.obj
        is_usual = issubclass(type(obj), (types.FunctionType, type, staticmethod, classmethod))
        if not is_usual and callable(obj) and collector.funcnamefilter(name):
            self.others.append((collector, name, obj))

    def pytest_collectstart(self, collector: "pytest.Collector") -> None:
        if isinstance(collector, pytest.Class):
            self.classes.append(collector)

    def pytest_collectreport(self, report: "pytest.CollectReport") -> None:
        if report.passed and not report.result:
            self.empty.add(report.nodeid)

    def refused(self) -> "dict[Any, list[tuple[str, str]]]":
        """By module, the id of each class or object that pytest would not collect, and why."""
        found = []
        for node in self.classes:
            if node.nodeid not in self.empty or not getattr(node.obj, "__test__", True):
                continue
            members = [pair for base in node.obj.__mro__ for pair in vars(base).items()]
            if any(node.istestfunction(value, name) for name, value in members):
                for name in ("__new__", "__init__"):
                    if getattr(node.obj, name) is not getattr(object, name):
                        found.append((node, node.nodeid, "its class has `%s`" % name))
                        break
        for node, name, value in self.others:
            inner = getattr(value, "__wrapped__", None) or getattr(value, "func", None)
            if not inner and node.istestfunction(value, name) and getattr(value, "__test__", True):
                found.append((node, node.nodeid + "::" + name, "it is not a function"))
        by_module: dict[Any, list[tuple[str, str]]] = {}
        for node, test, why in found:
            by_module.setdefault(node.getparent(pytest.Module), []).append((test, why))
        return by_module

    def with_bases(self, root: str) -> "dict[Any, tuple[Any, str]]":
        """The modules of the tests and of their base classes, each with a collector and an id."""
        modules = {module: (node, node.nodeid) for node, module in self.modules.items()}
        for node in self.classes:
            for base in node.obj.__mro__:
                module = sys.modules.get(base.__module__)
                file = str(getattr(module, "__file__", ""))
                if module not in modules and file.startswith(root) and "-packages/" not in file:
                    modules[module] = (node, file[len(root) :])
        return modules

    def find(self, session: "Any") -> "list[dict[str, str]]":
        root = os.path.join(str(session.config.rootdir), "")
        refused, suspects = self.refused(), []
        for module, (node, file_id) in self.with_bases(root).items():
            file = str(getattr(module, "__file__", ""))
            if not file.endswith(".py") or not os.path.isfile(file):
                continue
            if node in refused or _has_lost_a_name(module, node):
                asked = _names_asked_for(session, file) if node.nodeid == file_id else None
                suspects.append((module, node, file_id, refused.get(node, []), asked))
        return self.load("sealrun_definitions").lost_tests(suspects) if suspects else []

    def pytest_collection_finish(self, session: "Any") -> None:
        try:
            warnings = self.find(session)
        except Exception as error:
            # The suite goes on.
            self.emit(event="unexamined", cause="%s: %s" % (type(error).__name__, error))
            return
        for warning in warnings:
            self.emit(event="warning", warning=warning)
