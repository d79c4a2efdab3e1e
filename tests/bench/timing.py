"""Times commands against each other."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Side:
    command: list
    cwd: Path
    # Not timed.
    before: Callable[[], object] = lambda: None
    statuses: tuple = (0,)


def once(side):
    """Returns the seconds, and the most memory that any one process of the command had, in MiB."""
    side.before()
    with tempfile.TemporaryFile(dir="/dev/shm") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        start = time.perf_counter()
        process = subprocess.Popen(side.command, cwd=side.cwd, **streams)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in side.statuses:
            log.seek(max(0, log.tell() - 4000))
            said = log.read().decode(errors="replace")
            sys.exit(f"{said}\n{side.command} exited {process.returncode}")
    return seconds, usage.ru_maxrss / 1024


def cpu_seconds(side):
    """The time of the command and of all that it started, which a busy machine disturbs less."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    once(side)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def medians(rounds, *sides, warm_up=2):
    """The sides take turns, in both orders, so that a drift in the machine falls on all of them."""
    orders = [-1 if number % 2 else 1 for number in range(warm_up + rounds)]
    times = [[once(side)[0] for side in sides[::order]][::order] for order in orders]
    return [statistics.median(column) for column in zip(*times[warm_up:], strict=True)]


def shown(seconds):
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def row(work, ours, peer, theirs, most=None, slack=0.0):
    target = "" if most is None else f"{most}x" + (f" + {slack * 1000:.0f} ms" if slack else "")
    missed = " **missed**" if most is not None and ours > most * theirs + slack else ""
    cells = [
        work,
        shown(ours),
        f"{peer}, {shown(theirs)}",
        f"{ours / theirs:.2f}x",
        target + missed,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def alone(work, side, target=""):
    """A row for one run, with its memory and no peer."""
    seconds, memory = once(side)
    print(f"| {work} ({memory:.0f} MiB) | {shown(seconds)} | | | {target} |", flush=True)
