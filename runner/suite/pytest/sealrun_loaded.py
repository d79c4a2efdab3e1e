"""The part of sealrun's pytest plugin that writes down what a pytest process has loaded."""

import sys
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable


def _file(module: object) -> str:
    # A lazy module would load itself if it were asked for an attribute.
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except Exception:
        return ""
    return file if isinstance(file, str) and file.startswith("/") else ""


class Inventory:
    def __init__(self, config: "pytest.Config", note: "Callable[..., None]") -> None:
        self.config, self.note = config, note
        self.files: set[str] = set()

    def look(self) -> None:
        self.files.update(map(_file, list(sys.modules.values())))

    def pytest_collection_finish(self) -> None:
        # Tests take modules out of `sys.modules` again.
        self.look()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self.look()
        self.note(files=sorted(self.files - {""}))
