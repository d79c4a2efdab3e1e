"""Chooses the tests of `--alternate`, which has the tests take turns among the hosts."""

import zlib
from collections import Counter, defaultdict

HOST = ("uid", "workspace", "level", "capture")


def settings(item):
    return [(name, value) for name, value in item.callspec.params.items() if name in HOST]


def chosen(variants):
    """One variant for each case of a test, and then as many as it takes to use each workspace."""
    cases, used, kept = defaultdict(list), Counter(), set()
    for item in variants:
        cases[repr([v for k, v in item.callspec.params.items() if k not in HOST])].append(item)

    def keep_one(items):
        def wear(item):
            return sum(used[it] for it in settings(item)), zlib.crc32(item.name.encode())

        item = min(items, key=wear)
        used.update(settings(item))
        kept.add(item)

    for items in cases.values():
        keep_one(items)
    for setting in dict.fromkeys(it for item in variants for it in settings(item)):
        if setting[0] == "workspace" and not used[setting]:
            keep_one(item for item in variants if setting in settings(item))
    return kept


def left_out(items):
    tests = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec"):
            tests[item.path, item.originalname].append(item)
    for variants in tests.values():
        yield from set(variants) - chosen(variants)
