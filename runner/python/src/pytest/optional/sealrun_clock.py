"""The part of sealrun's pytest plugin that shows a later time to a pytest that only lists tests.

An id that holds the day is the same in two listings in a row, and differs under this clock.
"""

import ctypes
import datetime
import gc
import time
from typing import Any

# The year, month, day, weekday, hour, minute and second all differ after this long.
AHEAD = datetime.timedelta(days=400, hours=13, minutes=7, seconds=11)
SECONDS = int(AHEAD.total_seconds())


class _Unbound:
    """Like a built-in function, this does not become a method of a class that holds it."""

    def __init__(self, function: "Any") -> None:
        self.function = function

    def __call__(self, *arguments: "Any") -> "Any":
        return self.function(*arguments)


def _replace_method(owner: type, name: str, function: "Any") -> None:
    """Changes a built-in class itself. A subclass in its place would fail checks of types."""
    (attributes,) = gc.get_referents(owner.__dict__)
    attributes[name] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def _replace_function(name: str, function: "Any") -> None:
    setattr(time, name, _Unbound(function))


def _now_by_default(function: "Any", now: "Any", position: int = 0) -> "Any":
    def wrapper(*arguments: "Any") -> "Any":
        if arguments[position:] in ((), (None,)):
            return function(*arguments[:position], now())
        return function(*arguments)

    return wrapper


def move_ahead() -> None:
    seconds, nanoseconds = time.time, time.time_ns
    _replace_function("time", lambda: seconds() + SECONDS)
    _replace_function("time_ns", lambda: nanoseconds() + SECONDS * 10**9)
    for name in ("localtime", "gmtime", "ctime"):
        _replace_function(name, _now_by_default(getattr(time, name), time.time))
    _replace_function("asctime", _now_by_default(time.asctime, time.localtime))
    _replace_function("strftime", _now_by_default(time.strftime, time.localtime, 1))

    def now(kind: "Any", tz: "Any" = None) -> "Any":
        return kind.fromtimestamp(time.time(), tz)

    def utcnow(kind: "Any") -> "Any":
        return now(kind, datetime.timezone.utc).replace(tzinfo=None)

    _replace_method(datetime.datetime, "now", now)
    _replace_method(datetime.datetime, "utcnow", utcnow)
    _replace_method(datetime.date, "today", lambda kind: kind.fromtimestamp(time.time()))
