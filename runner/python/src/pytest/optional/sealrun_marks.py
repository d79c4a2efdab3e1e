"""The part of sealrun's pytest plugin that tells the tracer of `explain` what pytest is doing.

The tracer sees each path that is looked up, so a mark is the look-up of a path that is not there.
"""

import contextlib
import os
import posix
from collections.abc import Iterator
from typing import Any

import pytest

# Tests patch `os`, and pyfakefs replaces it in every module.
_access = posix.access
# The variables that have been marked since the last mark of a test.
_variables: "set[str | bytes]" = set()


def _mark(kind: str, name: str) -> None:
    if kind == "test":
        _variables.clear()
    # A name with a null byte, or one that cannot be encoded, is no path.
    with contextlib.suppress(ValueError):
        _access("/run/sealrun/mark/" + kind + "/" + name, 0)


def mark_variables() -> None:
    environment: Any = type(os.environ)
    get = environment.__getitem__

    def mark_and_get(self: object, name: "str | bytes") -> "Any":
        if isinstance(name, (str, bytes)) and name not in _variables:
            _variables.add(name)
            _mark("variable", os.fsdecode(name))
        return get(self, name)

    environment.__getitem__ = mark_and_get


class TestMarker:
    def pytest_collectstart(self, collector: "pytest.Collector") -> None:
        is_in_file = any(isinstance(node, pytest.File) for node in collector.listchain())
        _mark("test", collector.nodeid.partition("::")[0] if is_in_file else "")

    def pytest_collectreport(self) -> None:
        _mark("test", "")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: "pytest.Item") -> "Iterator[None]":
        file, _, name = item.nodeid.partition("::")
        _mark("test", file + "::" + name.partition("[")[0] if name else file)
        yield
        _mark("test", "")
