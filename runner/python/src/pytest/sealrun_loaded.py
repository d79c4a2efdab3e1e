"""The part of sealrun's pytest plugin that reports what a pytest process has loaded."""

import sys
from collections.abc import Callable, Iterator

import pytest


def _module_file(module: object) -> str:
    # A lazy module would load itself if it were asked for an attribute.
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except Exception:
        return ""
    return file if isinstance(file, str) and file.startswith("/") else ""


class LoadReporter:
    def __init__(self, config: "pytest.Config", emit: "Callable[..., None]") -> None:
        self.config, self.emit = config, emit
        self.files: set[str] = set()
        self.version = sys.implementation.name + " " + sys.version.split()[0]

    def record_modules(self) -> None:
        self.files.update(map(_module_file, list(sys.modules.values())))

    def pytest_collection_finish(self) -> None:
        # A test may remove a module from `sys.modules` before the session ends.
        self.record_modules()

    def plugins(self) -> "Iterator[dict[str, object]]":
        manager = self.config.pluginmanager
        packages = {id(plugin): package for plugin, package in manager.list_plugin_distinfo()}
        for name, plugin in manager.list_name_plugin():
            if name == "sealrun_pytest":
                continue
            package = packages.get(id(plugin))
            if package:
                distribution = {"name": str(package.project_name), "version": str(package.version)}
                yield {"name": name, "distribution": distribution}
            # pytest's own modules, and the objects that other plugins register, are left out.
            elif isinstance(plugin, type(sys)) and not plugin.__name__.startswith("_pytest."):
                yield {"name": name, "distribution": None}

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self.record_modules()
        try:
            plugins = list(self.plugins())
        except Exception:
            # The suite goes on, and sealrun reports that this event is missing.
            return
        self.emit(
            event="loaded",
            files=sorted(self.files - {""}),
            plugins=plugins,
            interpreter={"executable": sys.executable or "", "version": self.version},
        )
