"""The part of sealrun's pytest plugin that runs only the chosen tests, in the given order."""

import builtins
import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

UNWATCHED = {"__pycache__", ".pytest_cache", ".git", "site-packages", "node_modules"}


class Chooser:
    def __init__(self, config: "pytest.Config", ids: "list[str]") -> None:
        self.ids, root = ids, str(config.rootpath)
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

    # Outermost, so that no other plugin changes the order afterwards.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: "list[pytest.Item]") -> "Iterator[None]":
        yield
        by_id = {item.nodeid: [item] for item in items}
        cases: dict[str, list[pytest.Item]] = {}
        for item in items:
            cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
        # A parameter such as a random number gives a case another id in each process.
        found = [by_id.get(test) or cases.pop(test.partition("[")[0], []) for test in self.ids]
        items[:] = dict.fromkeys(item for some in found for item in some)


def _snapshot(tops: "list[str]") -> "dict[str, object]":
    """What tells each file in the folders from a changed one. Shared folders are left out."""
    found: dict[str, object] = {}
    for top in tops:
        for folder, inner, files in os.walk(top):
            inner[:] = [
                name
                for name in inner
                if name not in UNWATCHED
                and not name.startswith("pytest-of-")
                and not os.path.ismount(os.path.join(folder, name))
            ]
            found[folder] = "folder"
            for path in (os.path.join(folder, name) for name in files):
                try:
                    stat = os.lstat(path)
                except OSError:
                    continue
                found[path] = (stat.st_mode, stat.st_size, stat.st_mtime_ns)
    return found


class FileWatch:
    """Notes the files that the tests before the last one changed, and which of them it used."""

    def __init__(self, wishes: "dict[str, Any]", note: "Callable[..., None]") -> None:
        self.last_too = wishes["watch_last_too"]
        self.tops = [wishes["roots"][0], os.path.expanduser("~"), os.environ.get("TMPDIR", "/tmp")]
        self.note = note
        self.before: Any = None
        self.opened: set[str] = set()

    def hear(self, event: str, arguments: "tuple[Any, ...]") -> None:
        is_about_a_file = event == "open" or event.startswith(("os.", "shutil.", "sqlite3."))
        if is_about_a_file and arguments and isinstance(arguments[0], (str, bytes, os.PathLike)):
            self.opened.add(os.fsdecode(arguments[0]))

    def hearing(self, function: "Any") -> "Any":
        def wrapper(*arguments: "Any", **options: "Any") -> "Any":
            self.hear("open", arguments)
            return function(*arguments, **options)

        return wrapper

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: object) -> "Iterator[None]":
        if self.before is None:
            self.before = _snapshot(self.tops)
        if nextitem is not None:
            yield
            return
        now = _snapshot(self.tops)
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self.hear)
        else:
            builtins.open = io.open = self.hearing(io.open)
        # Python has no audit event for a look at a file. This run is made only to name files.
        os.stat, os.lstat, os.access = map(self.hearing, (os.stat, os.lstat, os.access))
        # Before Python 3.11, pathlib keeps its own reference to `os.stat`.
        Path.stat = self.hearing(Path.stat)  # type: ignore[method-assign]
        yield
        opened = {os.path.abspath(path) for path in list(self.opened)}
        now = _snapshot(self.tops) if self.last_too else now
        changed = {path for path, _ in now.items() ^ self.before.items()}
        self.note(event="files", changed=sorted(changed), opened=sorted(changed & opened))
