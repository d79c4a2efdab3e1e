"""The part of sealrun's pytest plugin that keeps one shard of the selected tests.

Every shard works out the same division from the ids alone, whatever order they were collected in.
"""

import hashlib
from collections.abc import Callable, Iterator

import pytest

NO_TESTS_COLLECTED = 5


def divide(ids: "list[str]", total: int) -> "list[list[str]]":
    files: dict[str, list[str]] = {}
    for test in sorted(set(ids)):
        files.setdefault(test.partition("::")[0], []).append(test)
    groups = list(files.values())
    # Tests of one file share fixtures, so a file is cut only to give an idle shard some work.
    while 0 < len(groups) < total and max(map(len, groups)) > 1:
        largest = max(groups, key=len)
        groups.remove(largest)
        groups += [largest[: len(largest) // 2], largest[len(largest) // 2 :]]
    shards: list[list[str]] = [[] for _ in range(total)]
    for group in sorted(groups, key=lambda group: (-len(group), group[0])):
        min(shards, key=len).extend(group)
    return shards


class ShardSelector:
    def __init__(self, index: int, total: int, emit: "Callable[..., None]") -> None:
        self.index, self.total, self.emit = index, total, emit

    # This wrapper is the outermost, so that it divides what `-k` and other plugins have left.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: "pytest.Config", items: "list[pytest.Item]"
    ) -> "Iterator[None]":
        yield
        ids = sorted(item.nodeid for item in items)
        self.emit(event="divided", digest=hashlib.sha256(ascii(ids).encode()).hexdigest())
        selected = set(divide(ids, self.total)[self.index - 1])
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in selected])
        items[:] = [item for item in items if item.nodeid in selected]

    def pytest_sessionfinish(self, session: "pytest.Session") -> None:
        # Whether any test ran is judged when the shards are merged.
        if session.exitstatus == NO_TESTS_COLLECTED:
            session.exitstatus = 0
