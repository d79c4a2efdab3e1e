"""The part of sealrun's pytest plugin that notices what a test's report would not show.

It runs in the process that runs the test, and adds what it finds to that test's report. xdist
carries such attributes to the process that writes the events.
"""

import inspect
import sys
from collections.abc import Generator
from typing import Any

import pytest

# By overriding one of these methods, a subclass of `TestCase` can call its tests in its own way.
RUN_METHODS = ("__call__", "run", "_callTestMethod")


def _will_never_run(item: "pytest.Item") -> bool:
    """Whether this is a coroutine or generator that plain unittest calls, and then throws away."""
    # A suite that has not imported unittest is spared the time that this takes.
    case, unittest = getattr(item, "cls", None), sys.modules.get("unittest")
    if not (unittest and isinstance(case, type) and issubclass(case, unittest.TestCase)):
        return False
    for name in RUN_METHODS:
        if getattr(case, name, None) is not getattr(unittest.TestCase, name, None):
            return False
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    method = getattr(getattr(item, "instance", None), item.name, None)
    return any(is_kind(method) for is_kind in kinds)


class ReportAnnotator:
    def __init__(self) -> None:
        self.failures: dict[str, int] = {}
        self.never_ran: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: "pytest.Item") -> None:
        if _will_never_run(item):
            self.never_ran.add(item.nodeid)

    # This wraps the other plugins, so that it sees an expected failure as they leave it.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: "pytest.Item") -> "Generator[None, Any, None]":
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if report.failed:
            # Some plugins retry a test without ever reporting the tries that failed.
            self.failures[item.nodeid] = self.failures.get(item.nodeid, 0) + 1
        elif item.nodeid in self.failures:
            report.sealrun_failures = self.failures[item.nodeid]
        if item.nodeid in self.never_ran:
            report.sealrun_never_ran = True
