"""The part of sealrun's pytest plugin that writes down what a pytest process has loaded."""

import sys
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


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
        self.version = sys.implementation.name + " " + sys.version.split()[0]

    def look(self) -> None:
        self.files.update(map(_file, list(sys.modules.values())))

    def pytest_collection_finish(self) -> None:
        # Tests take modules out of `sys.modules` again.
        self.look()

    def plugins(self) -> "Iterator[dict[str, object]]":
        manager = self.config.pluginmanager
        sources = {id(plugin): source for plugin, source in manager.list_plugin_distinfo()}
        for name, plugin in manager.list_name_plugin():
            source = sources.get(id(plugin))
            # The rest are objects that these register, and pytest's own modules.
            module = plugin.__name__ if isinstance(plugin, type(sys)) else "_pytest."
            if name != "sealrun_pytest" and (source or not module.startswith("_pytest.")):
                owner = source and {
                    "name": str(source.project_name),
                    "version": str(source.version),
                }
                yield {"name": name, "distribution": owner}

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self.look()
        try:
            plugins = list(self.plugins())
        except Exception:
            # The suite goes on. Without the note, sealrun reports the gap.
            return
        self.note(
            event="loaded",
            files=sorted(self.files - {""}),
            plugins=plugins,
            interpreter={"executable": sys.executable or "", "version": self.version},
        )
