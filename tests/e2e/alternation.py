"""Chooses the tests of `--alternate`, which has the tests take turns among the hosts."""

import zlib
from collections import defaultdict

HOST = ("uid", "workspace", "level", "capture")


def ordinal(known, value):
    return known.setdefault(repr(value), len(known))


def left_out(items):
    """Half of each test's combinations of a case and a host, as on a chessboard.

    Every case still runs, in every workspace, at every level and with every capture source. A test
    with only one of each runs as one user, whom its name chooses.
    """
    tests = defaultdict(list)
    for item in items:
        # The conformance suite is about the hosts, and has turns of its own.
        if hasattr(item, "callspec") and "backend" not in item.callspec.params:
            tests[item.path, item.originalname].append(item)
    for (_, name), variants in tests.items():
        numbers, squares = defaultdict(dict), defaultdict(list)
        for item in variants:
            parameters = item.callspec.params
            case = ordinal(numbers["case"], [v for k, v in parameters.items() if k not in HOST])
            host = sum(ordinal(numbers[k], v) for k, v in parameters.items() if k in HOST)
            squares[case].append((item, (case + host + zlib.crc32(name.encode())) % 2 == 1))
        rows = [row for row in squares.values() if not all(is_dark for _, is_dark in row)]
        dark = {item for row in rows for item, is_dark in row if is_dark}
        if settings(set(variants) - dark) == settings(variants):
            yield from dark


def settings(items):
    return {(name, item.callspec.params.get(name)) for item in items for name in HOST[1:]}
