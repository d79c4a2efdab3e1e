"""Measures what `--on` costs through the real ssh. `just bench-ssh` runs this."""

import statistics
import time

import pytest
from harness import suite
from models import IGNORE, add
from second_host import ON, SecondHost, users

pytestmark = users
RUNS = 5


def seconds(project, *arguments):
    started = time.monotonic()
    project.sealrun(*arguments).exits(0)
    return time.monotonic() - started


@pytest.mark.parametrize("files", [1_000, 10_000, 100_000])
def test_what_another_host_costs(world, files):
    lab = SecondHost(world)
    sources = {f"src/{number // 100}/{number}.txt": f"{number}\n" * 50 for number in range(files)}
    project = world.project(suite("pass") | IGNORE | sources)
    project.sh("mkdir model; head -c 1G /dev/urandom >model/weights.bin")
    add(project)
    first = seconds(project, "run", *ON, "--", "true")
    print(f"\n{files} files and a model of 1 GiB: the first use takes {first:.1f} s")
    for verb, *words in [["run", "--", "true"], ["verify"]]:
        pairs = [[seconds(project, verb, *on, *words) for on in [[], ON]] for _ in range(RUNS + 2)]
        here, there = (statistics.median(times) for times in zip(*pairs[2:], strict=True))
        print(f"  {verb}: {here:.2f} s here, {there:.2f} s there, {there - here:.2f} s more")
    lab.traffic()
    for how, change in [("an edit", project.write), ("a commit", project.commit)]:
        change({"src/0/0.txt": how + "\n" + "0\n" * 49})
        project.sealrun("run", *ON, "--", "grep", "-q", how, "src/0/0.txt").exits(0)
        up, down = (size / 1024 for size in lab.traffic())
        print(f"  after {how} of one line: {up:.0f} KiB are sent, and {down:.0f} KiB received")
