"""Times `prove --auto` beside mutmut: mutants judged per second, and the first survivor.

Each starts with no state of its own, uses every core, and is stopped after the same time. Needs
root.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import SEALRUN
from known_orders import SIX
from prepare import call, corpus_folder, prepare
from suites import PYTEST, SUITES

SECONDS = os.environ.get("SEALRUN_SECONDS", "240")
# A mutant that hangs must not outlive the benchmark.
LIMITS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
LIMITS += ["timeout", "--signal=INT", "--kill-after=30", SECONDS]
FILELOCK = next(suite for suite in SUITES if suite.name == "filelock")
# Each suite, its code, and the test that cannot pass under mutmut, which both tools leave out.
# mutmut cannot mutate click at all, because it is itself built on click.
PACKAGES = [
    (SIX, "six.py", "test_six.py::test_lazy"),
    (FILELOCK, "src/filelock", "tests/test_filelock.py::test_poll_intervall_deprecated"),
]


def watch(command, project: Path, survivor: bytes, **variables):
    """Returns when `survivor` first came in the output, when the command ended, and the output."""
    start, first, output = time.monotonic(), None, bytearray()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    env = os.environ | variables
    with subprocess.Popen([*LIMITS, *command], cwd=project, env=env, **pipes) as process:
        while chunk := os.read(process.stdout.fileno(), 1 << 16):
            output += chunk
            if first is None and re.search(survivor, output[-len(chunk) - 100 :]):
                first = time.monotonic() - start
    return first, time.monotonic() - start, output.decode(errors="replace")


def say(suite, tool: str, judged: int, seconds: float, first: float | None) -> None:
    survivor = "no survivor" if first is None else f"first survivor after {first:.1f} s"
    rate = f"{judged} mutants in {seconds:.0f} s, {judged / seconds:.2f} a second"
    print(f"{suite.name}, {tool}: {rate}, {survivor}", flush=True)


def measure(suite, code: str, left_out: str, scratch: Path) -> None:
    project, deselect = prepare(suite, corpus_folder()), f"--deselect={left_out}"
    out = scratch / "out"
    command = [SEALRUN, "prove", "--auto", "--out", out, "--", "pytest", deselect]
    first, seconds, _ = watch(command, project, rb"survived  ", SEALRUN_HOME=f"{scratch}/state")
    mutants = json.loads((out / "record.json").read_text())["mutants"]
    judged = sum(mutant["outcome"] in ("caught", "hang", "survived") for mutant in mutants)
    say(suite, "sealrun", judged, seconds, first)

    copy = Path(shutil.copytree(project, scratch / "copy", ignore=lambda *_: [".venv"]))
    call(copy, sys.executable, "-m", "venv", ".venv")
    packages = ["--editable", ".", PYTEST, *suite.also_install, "mutmut==3.7.0"]
    call(copy, copy / ".venv/bin/pip", "install", "--quiet", *packages)
    settings = f"[mutmut]\nsource_paths={code}\npytest_add_cli_args={deselect}\n"
    (copy / "setup.cfg").write_text(settings)
    first, seconds, output = watch([copy / ".venv/bin/mutmut", "run"], copy, "🙁 [1-9]".encode())
    counts = re.findall(r"🎉 (\d+) .*?⏰ (\d+) .*?🙁 (\d+)", output)
    if not counts:
        sys.exit(output[-3000:])
    say(suite, "mutmut", sum(map(int, counts[-1])), seconds, first)


if __name__ == "__main__":
    for package in PACKAGES:
        with tempfile.TemporaryDirectory() as folder:
            measure(*package, Path(folder))
