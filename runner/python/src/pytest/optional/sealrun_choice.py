"""The part of sealrun's pytest plugin that runs only the chosen tests, in the given order."""

import builtins
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

IGNORED_FOLDERS = {"__pycache__", ".pytest_cache", ".git", "site-packages", "node_modules"}


def _without_group(test: str) -> str:
    """Under `--dist loadgroup`, and only then, xdist adds `@` and a test's group to its id."""
    file, separator, name = test.partition("::")
    start = name.find("@", name.rfind("]") + 1)
    return test if start < 0 else file + separator + name[:start]


class Selector:
    def __init__(
        self, config: "pytest.Config", ids: "list[str]", emit: "Callable[..., None]"
    ) -> None:
        self.ids, self.emit, root = ids, emit, str(config.rootpath)
        self.files = {os.path.join(root, test.partition("::")[0]) for test in ids}
        # The id of a test outside pytest's root folder does not say where its file is.
        self.knows_files = all(map(os.path.isfile, self.files))

    def ignores(self, path: object) -> "bool | None":
        file = str(path)
        is_other = file not in self.files and not file.endswith("/__init__.py")
        return True if self.knows_files and is_other and os.path.isfile(file) else None

    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> "bool | None":
            return self.ignores(collection_path)

    def pytest_runtest_logstart(self) -> None:
        self.emit(event="began")

    # This wrapper is the outermost, so that no other plugin changes the order afterwards.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: "list[pytest.Item]") -> "Iterator[None]":
        yield
        by_id = {item.nodeid: [item] for item in items}
        ungrouped = {_without_group(item.nodeid): [item] for item in items}
        cases: dict[str, list[pytest.Item]] = {}
        for item in items:
            function = _without_group(item.nodeid).partition("[")[0]
            # A test is also chosen with its class, its file, and each folder above that.
            ends = [separator.start() for separator in re.finditer("::|/", function)]
            for end in [*ends, len(function)]:
                cases.setdefault(function[:end], []).append(item)
        # A parameter such as a random number gives a case another id in each process.
        groups = [
            by_id.get(test)
            or ungrouped.get(_without_group(test))
            or cases.pop(_without_group(test).partition("[")[0], [])
            for test in self.ids
        ]
        items[:] = dict.fromkeys(item for group in groups for item in group)


class Lister:
    """Ends the session once its tests are selected."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        return True


def _snapshot(roots: "list[str]") -> "dict[str, object]":
    """Returns the mode, size and mtime of each file. Mounted folders are left out."""
    found: dict[str, object] = {}
    for root in roots:
        for folder, subfolders, files in os.walk(root):
            for name in list(subfolders):
                is_ignored = name in IGNORED_FOLDERS or name.startswith("pytest-of-")
                if is_ignored or os.path.ismount(os.path.join(folder, name)):
                    subfolders.remove(name)
            found[folder] = "folder"
            for path in (os.path.join(folder, name) for name in files):
                try:
                    stat = os.lstat(path)
                except OSError:
                    continue
                found[path] = (stat.st_mode, stat.st_size, stat.st_mtime_ns)
    return found


class FileWatcher:
    """Reports the files that the earlier tests changed, and which of them the last test used."""

    def __init__(self, options: "dict[str, Any]", emit: "Callable[..., None]") -> None:
        self.includes_last_test = options["watch_last_too"]
        self.roots = [
            options["roots"][0],
            os.path.expanduser("~"),
            os.environ.get("TMPDIR", "/tmp"),
        ]
        self.emit = emit
        self.before: Any = None
        self.opened: set[str] = set()

    def record_access(self, event: str, arguments: "tuple[Any, ...]") -> None:
        is_about_a_file = event == "open" or event.startswith(("os.", "shutil.", "sqlite3."))
        if is_about_a_file and arguments and isinstance(arguments[0], (str, bytes, os.PathLike)):
            self.opened.add(os.fsdecode(arguments[0]))

    def with_recording(self, function: "Any") -> "Any":
        def wrapper(*arguments: "Any", **options: "Any") -> "Any":
            self.record_access("open", arguments)
            return function(*arguments, **options)

        return wrapper

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: object) -> "Iterator[None]":
        if self.before is None:
            self.before = _snapshot(self.roots)
        if nextitem is not None:
            yield
            return
        now = _snapshot(self.roots)
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self.record_access)
        else:
            builtins.open = io.open = self.with_recording(io.open)
        # These calls have no audit event. They stay patched, since this is the last test.
        os.stat, os.lstat, os.access = map(self.with_recording, (os.stat, os.lstat, os.access))
        # Before Python 3.11, pathlib keeps its own reference to `os.stat`.
        Path.stat = self.with_recording(Path.stat)  # type: ignore[method-assign]
        yield
        opened = {os.path.abspath(path) for path in list(self.opened)}
        if self.includes_last_test:
            now = _snapshot(self.roots)
        changed = {path for path, _ in now.items() ^ self.before.items()}
        self.emit(event="files", changed=sorted(changed), opened=sorted(changed & opened))
