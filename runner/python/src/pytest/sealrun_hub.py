"""The part of sealrun's pytest plugin that names the model for want of which a test failed.

huggingface_hub's errors often name no repository, so this takes it from the library's own frames.
"""

import sys
from collections.abc import Generator
from typing import Any

import pytest

NOT_CACHED = ("LocalEntryNotFoundError", "IncompleteSnapshotError", "OfflineModeIsEnabled")
LONGEST_CHAIN = 20


def _arguments(error: BaseException) -> "dict[str, Any]":
    """The variables of the library's calls that name a repository. The innermost call's win."""
    found: dict[str, Any] = {}
    step = error.__traceback__
    while step:
        frame, step = step.tb_frame, step.tb_next
        is_of_library = str(frame.f_globals.get("__name__")).startswith("huggingface_hub")
        if is_of_library and isinstance(frame.f_locals.get("repo_id"), str):
            found.update(frame.f_locals)
    # A revision that was downloaded in part would pass for cached unless a file is named.
    missing = found.get("missing")
    if missing and isinstance(missing, list):
        found["filename"] = missing[0]
    return found


def _annotate(report: "Any", call: "Any") -> None:
    if "huggingface_hub" not in sys.modules or not getattr(call, "excinfo", None):
        return
    error = call.excinfo.value
    for _ in range(LONGEST_CHAIN):
        if error is None:
            return
        asked = _arguments(error) if type(error).__name__ in NOT_CACHED else None
        if asked:
            # The library has this form too, in a message that it seldom prints.
            report.sealrun_model = (
                "(repo_id: {}, repo_type: {}, revision: {}, filename: {})".format(
                    asked["repo_id"],
                    asked.get("repo_type") or "model",
                    asked.get("revision") or "main",
                    asked.get("filename"),
                )
            )
            return
        error = error.__cause__ or error.__context__


class ModelNamer:
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: "Any") -> "Generator[None, Any, None]":
        outcome = yield
        if not outcome.excinfo:
            _annotate(outcome.get_result(), call)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> "Generator[None, Any, None]":
        outcome = yield
        if not outcome.excinfo:
            _annotate(outcome.get_result(), getattr(outcome.get_result(), "call", None))
