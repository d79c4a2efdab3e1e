"""The part of sealrun's pytest plugin that keeps one shard of the selected tests.

Every shard works out the same division from the ids alone, whatever order they were collected in.
A function whose ids change from run to run is known only by its number of cases, and stays whole.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import pytest

NO_TESTS_COLLECTED = 5


def lasting_name(test: str, counted: "set[str]") -> str:
    """The id, or the function in place of an id that changes from run to run."""
    file, separator, name = test.partition("::")
    function = file + separator + name.partition("[")[0]
    return function if function in counted else test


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
    def __init__(
        self, index: int, total: int, emit: "Callable[..., None]", counted: "Sequence[str]" = ()
    ) -> None:
        self.index, self.total, self.emit, self.counted = index, total, emit, set(counted)

    # This wrapper is the outermost, so that it divides what `-k` and other plugins have left.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: "pytest.Config", items: "list[pytest.Item]"
    ) -> "Iterator[None]":
        yield
        names = [lasting_name(item.nodeid, self.counted) for item in items]
        ids = sorted(names)
        self.emit(event="divided", digest=hashlib.sha256(ascii(ids).encode()).hexdigest())
        selected = set(divide(ids, self.total)[self.index - 1])
        named = list(zip(items, names))
        config.hook.pytest_deselected(items=[item for item, name in named if name not in selected])
        items[:] = [item for item, name in named if name in selected]

    def pytest_sessionfinish(self, session: "pytest.Session") -> None:
        # Whether any test ran is judged when the shards are merged.
        if session.exitstatus == NO_TESTS_COLLECTED:
            session.exitstatus = 0
