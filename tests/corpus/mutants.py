"""Times `prove --auto` beside mutmut on click: mutants judged per second, and the first survivor.

Each starts with no state of its own, uses every core, and is stopped after the same time.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import SEALRUN
from prepare import call, corpus_folder, prepare
from suites import SUITES

SECONDS = int(os.environ.get("SEALRUN_SECONDS", "120"))
# mutmut puts imports of its own into every module, which this test of click's forbids.
ARGUMENTS = ["--ignore=tests/test_imports.py"]
MUTMUT = f"[mutmut]\npaths_to_mutate=src/click\npytest_add_cli_args={ARGUMENTS[0]}\n"


def watch(command, project: Path, survivor: bytes, **variables) -> tuple[float | None, bytes]:
    """Returns when `survivor` first came in the output, and all of the output."""
    start, first, output = time.monotonic(), None, b""
    limited = ["timeout", f"--signal={signal.SIGINT}", "--kill-after=30", str(SECONDS), *command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(limited, cwd=project, env=os.environ | variables, **pipes) as process:
        while chunk := os.read(process.stdout.fileno(), 1 << 16):
            output += chunk
            if first is None and re.search(survivor, output[-len(chunk) - 100 :]):
                first = round(time.monotonic() - start, 1)
    return first, output


def main() -> None:
    project = prepare(SUITES[0], corpus_folder())
    with tempfile.TemporaryDirectory() as scratch:
        binary, out = os.environ.get("SEALRUN_BINARY", SEALRUN), Path(scratch, "out")
        command = [binary, "prove", "--auto", "--out", out, "--", "pytest", *ARGUMENTS]
        first, _ = watch(command, project, rb"survived  ", SEALRUN_HOME=scratch + "/state")
        mutants = json.loads((out / "record.json").read_text())["mutants"]
        judged = sum(mutant["outcome"] in ("caught", "hang", "survived") for mutant in mutants)
        print(f"sealrun: {judged / SECONDS:.1f} mutants a second, first survivor after {first} s")

        copy = Path(shutil.copytree(project, scratch + "/copy", ignore=lambda *_: [".venv"]))
        call(copy, sys.executable, "-m", "venv", ".venv")
        call(
            copy, copy / ".venv/bin/pip", "install", "--quiet", "-e", ".", "pytest==8.3.5", "mutmut"
        )
        (copy / "setup.cfg").write_text(MUTMUT)
        first, output = watch([copy / ".venv/bin/mutmut", "run"], copy, "🙁 [1-9]".encode())
        counts = re.findall(r"🎉 (\d+) .*?⏰ (\d+) .*?🙁 (\d+)", output.decode(errors="replace"))
        if not counts:
            sys.exit(output[-3000:].decode(errors="replace"))
        judged = sum(map(int, counts[-1]))
        print(f"mutmut: {judged / SECONDS:.1f} mutants a second, first survivor after {first} s")


if __name__ == "__main__":
    main()
