"""Chooses the tests of `--alternate`, which has a test's cases take turns among the hosts."""

from collections import defaultdict

HOST = ("uid", "workspace", "level", "capture")


def ordinal(known, value):
    return known.setdefault(repr(value), len(known))


def hosts(items):
    return {tuple(item.callspec.params.get(name) for name in HOST) for item in items}


def left_out(items):
    """Half of each test that has several cases and several hosts, as on a chessboard.

    Every case still runs, and so does every combination of user, workspace, level and capture.
    """
    tests = defaultdict(list)
    for item in items:
        # The conformance suite is about the hosts, and has turns of its own.
        if hasattr(item, "callspec") and "backend" not in item.callspec.params:
            tests[item.path, item.originalname].append(item)
    for variants in tests.values():
        numbers, squares = defaultdict(dict), defaultdict(list)
        for item in variants:
            parameters = item.callspec.params
            case = ordinal(numbers["case"], [v for k, v in parameters.items() if k not in HOST])
            host = sum(ordinal(numbers[k], v) for k, v in parameters.items() if k in HOST)
            squares[case].append((item, (case + host) % 2 == 1))
        rows = [row for row in squares.values() if not all(is_dark for _, is_dark in row)]
        dark = {item for row in rows for item, is_dark in row if is_dark}
        if hosts(set(variants) - dark) == hosts(variants):
            yield from dark
