"""Makes the projects that the benchmarks run in."""

import itertools
import os
import subprocess
import tempfile
from pathlib import Path

from prepare import call

TARGET = Path(__file__).resolve().parents[2] / "target"
SEALRUN = os.environ.get("SEALRUN_BINARY", str(TARGET / "release/sealrun"))
RUN = [SEALRUN, "run", "--"]
REPORT = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r"
VERIFY = [SEALRUN, "verify", "--", "sh", "-c", REPORT]


def small_files(count):
    """Each one's name and text, a hundred in a folder."""
    for number in range(count):
        yield f"p{number // 10_000}/d{number // 100}/file_{number}.py", f"value = {number}\n"


def scatter(folder, count):
    for name, text in small_files(count):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def repository(folder, files=20):
    """As a clone leaves it: one pack, and a fresh index. `git add` would write each file twice."""
    folder.mkdir()
    call(folder, "git", "init", "--quiet", "--initial-branch=main")
    call(folder, "git", "config", "gc.auto", "0")
    own = {".gitignore": "/model\n/.venv\n__pycache__\n", "sealrun.toml": 'junit = "r"\n'}
    with tempfile.TemporaryFile("w+") as stream:
        stream.write("commit refs/heads/main\ncommitter a <a@example.invalid> 0 +0000\ndata 0\n")
        for name, text in itertools.chain(own.items(), small_files(files)):
            stream.write(f"M 644 inline {name}\ndata {len(text)}\n{text}")
        stream.seek(0)
        subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, stdin=stream, check=True)
    call(folder, "git", "reset", "--quiet", "--hard")
    os.sync()
    return folder


def model(folder, files, mebibytes):
    (folder / "model").mkdir()
    block = os.urandom(1 << 20)
    for number in range(files):
        with open(folder / f"model/{number}.bin", "wb") as file:
            file.writelines(bytes([number]) + block[1:] for _ in range(mebibytes))
    os.sync()
