"""Tries a built sealrun on this machine's real GPU, and writes a folder that says what passed.

It needs Python 3.10 and this checkout: no network, no Rust and no Python package. With git it uses
`sealrun verify`, and without git `sealrun run`. Every check runs, whatever became of the others.
All the work is done in a temporary project, with a temporary store. `--frameworks` adds the checks
that need pytest and PyTorch in this Python.
"""

import argparse
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
SUITE = "tests/reference/without_pytest.py"
VISIBLE = "CUDA_VISIBLE_DEVICES"
# What the host has changed in its own Python, such as its certificates, is not what is being tried.
HOSTS_PYTHON = 'python = { allow_startup = ["*"], allow_modified = ["*"] }\n'
# Under `reporting`, the suite's word counts where the host gives no sign of a context.
CONFIG = """\
junit = "report.xml"

[profile.reporting]
extends = "gpu"
expect.properties = { device = "cuda" }
"""
# The tests of a framework that is not installed skip.
FRAMEWORKS_CONFIG = 'expect.skips = ["*"]\n'
PYTEST = [Path(sys.executable).name, "-m", "pytest", "-rp"]
ON_THE_CPU = """\
import torch

def test_on_the_cpu():
    assert torch.cuda.is_available() and torch.cuda.get_device_name(0)
    assert torch.ones(8).sum() == 8
"""
# The time that a command gets to end after SIGTERM, in seconds.
GRACE = 5


class Failed(Exception):
    """A check did not hold. The message says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Failed(reason)


@dataclass
class Outcome:
    check: str
    passed: bool
    detail: str
    seconds: float


class Project:
    """A copy of the reference suite, and the commands that the current check runs in it."""

    def __init__(self, sealrun: Path, work: Path) -> None:
        self.sealrun, self.root = sealrun, work / "project"
        self.verb = "verify" if shutil.which("git") else "run"
        self.folder, self.deadline = work, 0.0
        # The caller's settings for these tools are no part of what is being tried.
        dropped = ("SEALRUN_", "PYTEST_", "PYTHON", "GIT_", "VIRTUAL_ENV", "CONDA_")
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
        self.env |= {"SEALRUN_HOME": str(work / "state"), "PYTHONDONTWRITEBYTECODE": "1"}
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def call(self, *command: object, env: dict[str, str] | None = None) -> tuple[int, str, str]:
        """Runs and logs a command. Returns its exit status and its two streams."""
        words = [str(word) for word in command]
        # Files, unlike pipes, cannot keep us waiting for a process that is stuck in the driver.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                words,
                cwd=self.root,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            status = wait_or_end(process, self.deadline - time.monotonic())
            stdout.seek(0)
            stderr.seek(0)
            out, err = (stream.read().decode(errors="replace") for stream in (stdout, stderr))
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        with (self.folder / "log.txt").open("a", encoding="utf-8") as log:
            log.write(f"$ {shlex.join(settings + words)}\n{out}{err}[exit status {status}]\n\n")
        if status is None:
            raise Failed(f"`{Path(words[0]).name} {shlex.join(words[1:2])}` ran out of time")
        return status, out, err

    def succeed(self, *command: object, env: dict[str, str] | None = None) -> str:
        status, stdout, stderr = self.call(*command, env=env)
        require(status == 0, f"exit status {status}: {stderr.strip() or stdout.strip()}")
        return stdout

    def sealed(self, name: str, verb: str, check: str, *flags: str) -> list[object]:
        """The command that runs a check of the suite, at the best level that this host gives."""
        options = ["--isolation", "guarded", "--out", self.folder / name, *flags]
        return [self.sealrun, verb, *options, "--", "python", SUITE, check]

    def commit(self) -> None:
        author = ["-c", "user.name=sealrun", "-c", "user.email=sealrun@example.invalid"]
        self.succeed("git", "init", "--quiet")
        self.succeed("git", "add", "--all")
        self.succeed("git", *author, "commit", "--quiet", "--message", "Add the suite")

    def activate(self, environment: Path) -> None:
        """Chooses the suite's Python. One that is on the caller's PATH would otherwise win."""
        self.env["PATH"] = os.pathsep.join([str(environment / "bin"), *os.get_exec_path()])

    def record(self, name: str) -> Any:
        return json.loads((self.folder / name / "record.json").read_bytes())


def wait_or_end(process: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    """The exit status, or None if the process had to be ended."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.terminate()
    try:
        process.wait(GRACE)
    except subprocess.TimeoutExpired:
        process.kill()
    return None


def set_up(project: Project) -> str:
    litter = shutil.ignore_patterns("model", "__pycache__")
    for part in ["tests/reference", "golden"]:
        shutil.copytree(REPOSITORY / part, project.root / part, ignore=litter)
    (project.root / ".gitignore").write_text(".venv\nmodel\n__pycache__\nreport.xml\n")
    (project.root / "sealrun.toml").write_text(HOSTS_PYTHON + CONFIG)
    project.succeed(sys.executable, "tests/reference/train.py")
    # An empty environment keeps out what the host has put in its Python, which `verify` may refuse.
    project.succeed(sys.executable, "-m", "venv", "--without-pip", ".venv")
    project.activate(project.root / ".venv")
    if project.verb == "verify":
        project.commit()
    version = project.succeed(project.sealrun, "--version").strip()
    return f"{version}, with `sealrun {project.verb}`"


def doctor(project: Project) -> str:
    _, printed, _ = project.call(project.sealrun, "doctor", "--profile", "gpu")
    _, text, stderr = project.call(project.sealrun, "doctor", "--profile", "gpu", "--json")
    require(text, stderr.strip())
    (project.folder / "doctor.json").write_text(text, encoding="utf-8")
    found = json.loads(text)
    # What the host says of itself, for whoever has to mend a failure from afar.
    project.call("cat", "/proc/self/status", "/proc/self/mountinfo", "/proc/driver/nvidia/version")
    if shutil.which("nvidia-smi"):
        project.call("nvidia-smi")
    gpu = found.get("gpu") or {}
    note_mappings(project, "doctor", {"capture": found["capture"], "probe": gpu.get("probe")})
    require(gpu.get("mode") == "real" and gpu.get("cuda_devices"), printed.strip())
    names = ", ".join(device["name"] for device in gpu["devices"])
    return f"{names}; isolation `{found['isolation']['level']}`, capture `{found['capture']}`"


def kernel(project: Project) -> str:
    project.succeed(
        *project.sealed("evidence", project.verb, "kernel", "--profile", "reporting", "--twice")
    )
    record = project.record("evidence")
    outcomes = [[test["outcome"] for test in run["tests"]] for run in record["runs"]]
    require(outcomes == [["passed"], ["passed"]], f"the two runs ended as {outcomes}")
    return (
        f"it agreed with the CPU on 1,000 points, twice, through {record['gpu']['libcuda']['path']}"
    )


def note_mappings(project: Project, name: str, seen: object) -> None:
    """Adds to the file of what was seen of the device nodes, whether or not a check holds."""
    file = project.folder.parent / "device-nodes.json"
    notes = json.loads(file.read_bytes()) if file.exists() else {}
    file.write_text(json.dumps(notes | {name: seen}, indent=2) + "\n", encoding="utf-8")


def observe(project: Project, check: str, profile: str, *flags: str) -> tuple[int, Any]:
    """Runs a check on the GPU, and notes what the observer saw. Returns the status and record."""
    name = "-".join([check, *flags[1:]])
    command = project.sealed(name, project.verb, check, "--profile", profile, *flags)
    status, _, stderr = project.call(*command)
    require((project.folder / name / "record.json").exists(), stderr.strip())
    record = project.record(name)
    seen = {"status": status, "probe": record["gpu"].get("probe"), "use": record["gpu"]["use"]}
    for run in record["runs"]:
        seen |= {key: run.get(key) for key in ["capture", "cuda_context", "device_mappings"]}
    note_mappings(project, f"sealed {name}", seen)
    return status, record


def problems(record: Any) -> str:
    return "; ".join(problem["message"] for problem in record["problems"])


def context(project: Project) -> str:
    # The kernel's own list, with no sealrun, settles whether sealrun looks for the right sign.
    status, bare, stderr = project.call(sys.executable, SUITE, "mappings")
    note_mappings(project, "bare", json.loads(bare) if status == 0 else stderr)
    status, record = observe(project, "context", "reporting")
    require(status == 0, f"exit status {status}: {problems(record)}")
    capture, seen = record["runs"][0]["capture"], record["runs"][0]["cuda_context"]
    if seen != "seen" and Path("/dev/dxg").exists():
        return "WSL2 gives no sign of a context, so the `device` property stands in for one"
    require(seen == "seen", f"a process made a context, and `{capture}` capture says `{seen}`")
    captures = [capture]
    if capture == "perf":
        # Colab has only `seccomp`. A host that does not allow it here starts no run.
        _, record = observe(project, "context", "reporting", "--capture", "seccomp")
        for run in record["runs"]:
            require(run["cuda_context"] == "seen", f"`seccomp` says `{run['cuda_context']}`")
            captures.append("seccomp")
    return f"a context was seen under {' and '.join(captures)}"


def init_alone(project: Project) -> str:
    status, record = observe(project, "init", "gpu")
    outcomes = [test["outcome"] for run in record["runs"] for test in run["tests"]]
    require(outcomes == ["passed"], f"the suite did not pass: {problems(record)}")
    require(record["gpu"]["use"] == "none", "`cuInit` ALONE COUNTED AS USE OF THE GPU")
    if project.verb == "run":
        return "a suite that only calls `cuInit` is recorded as using no GPU"
    codes = [problem["code"] for problem in record["problems"]]
    require((status, codes) == (3, ["gpu"]), f"exit status {status}, with the problems {codes}")
    return f"a suite that only calls `cuInit` is refused: {problems(record)}"


def selection(project: Project) -> str:
    """Holds what CUDA shows a sealed process against what it shows a bare one."""

    def compare(name: str, value: str | None) -> tuple[str | None, list[str]]:
        # With this order, CUDA and NVML give the GPUs the same indices.
        env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | ({} if value is None else {VISIBLE: value})
        bare = json.loads(project.succeed(sys.executable, SUITE, "devices", env=env))
        require(bare["uuids"], f"CUDA finds no GPU even without sealrun: {bare.get('error')}")
        command = project.sealed(name, "run", "devices", "--profile", "gpu")
        sealed = json.loads(project.succeed(*command, env=env))
        require(sealed["uuids"] == bare["uuids"], f"a bare run saw {bare}, a sealed one {sealed}")
        return sealed["variable"], sealed["uuids"]

    allocation = os.environ.get(VISIBLE)
    inside, uuids = compare("all", allocation)
    require((inside is None) == (allocation is None), f"{VISIBLE}={allocation} became {inside}")

    # Only a GPU that this job was given is ever selected.
    last = allocation.split(",")[len(uuids) - 1].strip() if allocation else str(len(uuids) - 1)
    inside, chosen = compare("one", last)
    record = project.record("one")
    can_hide = record["isolation"]["level"] != "guarded" and not Path("/dev/dxg").exists()
    expected = "0" if can_hide else last
    require(len(chosen) == 1, f"{VISIBLE}={last} selected {len(chosen)} GPUs")
    require(not last.isdigit() or inside == expected, f"{VISIBLE}={last} became {inside}")

    uuid = record["gpu"]["devices"][0]["uuid"]
    require(compare("uuid", uuid) == (uuid, chosen), f"{VISIBLE}={uuid} selected another GPU")
    without = json.loads(project.succeed(*project.sealed("cpu", "run", "devices")))
    require(not without["uuids"], f"the profile `cpu` saw a GPU: {without}")
    return f"{VISIBLE}={last} gave 1 of {len(uuids)} as `{inside}`; so did its UUID; `cpu` saw none"


def golden_damage(project: Project) -> str:
    def model() -> dict[Path, bytes]:
        return {file: file.read_bytes() for file in project.root.glob("tests/reference/model/*")}

    before = model()
    command = project.sealed("evidence", project.verb, "wipe")
    _, _, stderr = project.call(*command)
    require(before and model() == before, "THE MODEL WAS CHANGED OR LOST")
    require("golden-damaged" in stderr, f"the deletion was not reported: {stderr.strip()}")
    return "a test deleted the model; sealrun reported it, and the model is intact"


def verify_on_the_gpu(project: Project) -> tuple[int, str, Any]:
    """Commits and verifies the project. Returns the status, the suite's output and the record."""
    project.commit()
    options = ["--isolation", "guarded", "--profile", "gpu", "--out", project.folder / "evidence"]
    status, printed, stderr = project.call(project.sealrun, "verify", *options, "--", *PYTEST)
    require((project.folder / "evidence/record.json").exists(), stderr.strip())
    return status, printed, project.record("evidence")


def move_to_frameworks(project: Project, name: str) -> None:
    """Starts another project, whose suite uses the packages of this Python."""
    require(project.verb == "verify", "this check needs git")
    project.root = project.root.with_name(name)
    project.root.mkdir()
    (project.root / ".gitignore").write_text("__pycache__\n.pytest_cache\n")
    (project.root / "sealrun.toml").write_text(HOSTS_PYTHON + FRAMEWORKS_CONFIG)
    project.activate(Path(sys.executable).parents[1])


def frameworks(project: Project) -> str:
    def passed(printed: str) -> set[str]:
        return {line for line in printed.splitlines() if line.startswith("PASSED ")}

    move_to_frameworks(project, "frameworks")
    for file in (REPOSITORY / "tests/frameworks").glob("test_*.py"):
        shutil.copy(file, project.root)
    bare = passed(project.succeed(*PYTEST))
    status, printed, record = verify_on_the_gpu(project)
    require(status == 0, f"exit status {status}: {problems(record)}")
    require(passed(printed) == bare, f"these differ from a bare run: {passed(printed) ^ bare}")
    return f"the same {len(bare)} tests passed as in a bare run, and the run is complete"


def cpu_fallback(project: Project) -> str:
    move_to_frameworks(project, "cpu-fallback")
    (project.root / "test_it.py").write_text(ON_THE_CPU)
    status, _, record = verify_on_the_gpu(project)
    codes = [problem["code"] for problem in record["problems"]]
    require((status, codes) == (3, ["gpu"]), f"exit status {status}, with the problems {codes}")
    return "a suite in which PyTorch finds the GPU, and computes on the CPU, is refused"


# A name, the check, and its time limit in seconds.
Check = tuple[str, Callable[[Project], str], int]
# With the grace periods, these limits come to under five minutes.
CHECKS: list[Check] = [
    ("set-up", set_up, 20),
    ("doctor", doctor, 40),
    ("kernel", kernel, 45),
    ("context", context, 50),
    ("init-alone", init_alone, 25),
    ("selection", selection, 65),
    ("golden-damage", golden_damage, 15),
]
FRAMEWORK_CHECKS: list[Check] = [
    ("frameworks", frameworks, 600),
    ("cpu-fallback", cpu_fallback, 60),
]


def run_checks(checks: list[Check], project: Project, out: Path, patience: int) -> list[Outcome]:
    outcomes = []
    for name, check, limit in checks:
        started = time.monotonic()
        project.folder, project.deadline = out / name, started + limit * patience
        project.folder.mkdir()
        try:
            passed, detail = True, check(project)
        except (Failed, OSError) as error:
            passed, detail = False, str(error)
        except Exception:
            passed, detail = False, traceback.format_exc()
        outcomes.append(Outcome(name, passed, detail, round(time.monotonic() - started, 1)))
        print(describe(outcomes[-1]), flush=True)
    return outcomes


def describe(outcome: Outcome) -> str:
    detail = outcome.detail.replace("\n", "\n    ")
    word = "passed" if outcome.passed else "FAILED"
    return f"{word} {outcome.check} ({outcome.seconds} s)\n    {detail}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the sealrun to try")
    parser.add_argument("--out", type=Path, help="an empty or new folder for the results")
    about = "multiply each check's time limit by this, for a slow machine or one with many GPUs"
    parser.add_argument("--patience", type=int, default=1, metavar="N", help=about)
    about = "also run real PyTorch, JAX, CuPy and nvcc, bare and sealed; needs pytest and PyTorch"
    parser.add_argument("--frameworks", action="store_true", help=about)
    arguments = parser.parse_args()
    binary = shutil.which(arguments.binary) or shutil.which(str(arguments.binary.absolute()))
    if binary is None:
        parser.error(f"{arguments.binary} is not a program; give the path of a built sealrun")
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="sealrun-acceptance-"))).absolute()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        parser.error(f"{out} is in use; give --out an empty or new folder")
    out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        project = Project(Path(binary).absolute(), Path(work).resolve())
        checks = CHECKS + FRAMEWORK_CHECKS if arguments.frameworks else CHECKS
        outcomes = run_checks(checks, project, out, arguments.patience)
    failed = [outcome.check for outcome in outcomes if not outcome.passed]
    verdict = f"not accepted: {', '.join(failed)} failed" if failed else "accepted"
    host = f"{platform.platform()}, Python {platform.python_version()}, uid {os.geteuid()}"
    lines = [verdict, host, "", *map(describe, outcomes), ""]
    (out / "summary.txt").write_text("\n".join(lines), encoding="utf-8")
    summary = {"accepted": not failed, "host": host, "checks": list(map(asdict, outcomes))}
    (out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    print(f"\n{verdict}\nThe results, with a log for each check, are in {out}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
