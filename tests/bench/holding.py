"""What it costs to hold the files that runs wrote."""

import json
import os
import subprocess
import time
from pathlib import Path

from projects import RUN, SEALRUN, repository
from timing import Side, medians, once, row, shown

RUNS = 100
FILES = "mkdir out; seq -f $0-%.0f 1000 | split -l 1 -a 4 - out/"
SPARSE = "echo $0 > w; truncate -s 512M w"


def held(project):
    listed = subprocess.check_output([SEALRUN, "take", "--list", "--json"], cwd=project)
    return [row["size"] for row in json.loads(listed)]


def holding(work):
    empty = repository(work / "empty")
    for name, script in [("files", FILES), ("sparse", SPARSE)]:
        project = repository(work / name)
        for number in range(RUNS):
            once(Side([*RUN, "sh", "-ec", script, str(number)], project))
        sizes = held(project)
        os.sync()
        sides = (Side([*RUN, "true"], it) for it in [project, empty])
        ours, theirs = medians(200, *sides, warm_up=10)
        title = f"`run -- true`, with {len(sizes):,} held files of {sum(sizes) >> 20:,} MiB"
        row(title, ours, "with none", theirs, 1.1)
    checkpoint(repository(work / "checkpoint"))


def checkpoint(project):
    """From the moment when the suite has ended, until sealrun has."""
    script = "head -c 4G /dev/zero > w; sync w; echo ready; read -r _"
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*RUN, "sh", "-ec", script], cwd=project, **streams) as process:
        process.stdout.readline()
        before = moved(process.pid)
        begun = time.perf_counter()
        os.write(process.stdin.fileno(), b"\n")
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds, mebibytes = time.perf_counter() - begun, (moved(process.pid) - before) / 2**20
    assert held(project) == [4 << 30]
    print(
        f"| keeping a 4 GiB checkpoint ({mebibytes:.1f} MiB read or written) | {shown(seconds)} |"
    )


def moved(pid):
    """The bytes that sealrun's main thread, which keeps the files, has read and written."""
    counters = dict(
        it.split(": ") for it in Path(f"/proc/{pid}/task/{pid}/io").read_text().splitlines()
    )
    return int(counters["rchar"]) + int(counters["wchar"])
