"""Measures sealrun beside its peers, and prints a table. Usage: bench.py [ROW...]. Needs root."""

import base64
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import comparison
import everyday
import growth
import hollow
from compare import offline
from holding import holding
from mappings import mappings
from prepare import call, commit, corpus_folder, prepare
from projects import RUN, SEALRUN, TARGET, VERIFY, model, repository, scatter
from suites import SUITES
from timing import Side, alone, medians, once, row

# The suites of the corpus that take over 5 s.
LONG = ["filelock", "psutil", "joblib", "pexpect"]
PASSED = ["USER", "LOGNAME", "LANG", "TERM"]


def empty(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def start(work):
    small = repository(work / "small")
    binds = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    spaces = [f"--unshare-{it}" for it in ["pid", "net", "uts", "ipc"]]
    bwrap = Side(["bwrap", *binds, *spaces, "true"], small)
    (work / "rootfs/usr").mkdir(parents=True)
    call(work, "runc", "spec")
    spec = json.loads((work / "config.json").read_text())
    spec["process"] |= {"args": ["/usr/bin/true"], "terminal": False}
    spec["mounts"].append({"destination": "/usr", "source": "/usr", "options": ["rbind", "ro"]})
    (work / "config.json").write_text(json.dumps(spec))
    for name in ["lib", "lib64"]:
        (work / "rootfs" / name).symlink_to(f"usr/{name}")
    runc = Side(["runc", "--root", work / "runc", "run", f"bench-{os.getpid()}"], work)
    ours, theirs = medians(200, Side([*RUN, "true"], small), bwrap, warm_up=10)
    row("`run -- true`, warm", ours, "bubblewrap", theirs, 2.5)
    ours, theirs = medians(30, Side([*RUN, "true"], small), runc)
    row("the same", ours, "runc", theirs)
    bwrap.before = pause = lambda: time.sleep(2)
    ours, theirs = medians(7, Side([*RUN, "true"], small, pause), bwrap, warm_up=0)
    row("the same, after 2 s idle", ours, "bubblewrap", theirs)


def corpus(work):
    for suite in (suite for suite in SUITES if suite.name in LONG):
        project = prepare(suite, corpus_folder())
        # The variables that the sandbox has, and a home that is as empty.
        home = work / "home"
        variables = [f"HOME={home}", f"PATH={project}/.venv/bin:{os.environ['PATH']}"]
        variables += [f"{name}={os.environ[name]}" for name in PASSED if name in os.environ]
        command = [*offline(), "env", "-i", *variables, *suite.command]
        # Some tests fail bare too. `just corpus` compares the outcomes.
        bare = Side(command, project, functools.partial(empty, home), statuses=(0, 1))
        # This leaves the bytecode, which both sides then use.
        once(bare)
        sealed = Side([*RUN, *suite.command], project, statuses=(0, 1))
        ours, theirs = medians(4, sealed, bare, warm_up=0)
        row(f"{suite.name}'s suite under `run`", ours, "bare", theirs, 1.03)


def reads(work):
    click = next(suite for suite in SUITES if suite.name == "click")
    plain, watched = (prepare(click, work / side) for side in ["plain", "watched"])
    scatter(work / "cache", 10_000)
    (watched / "sealrun.toml").write_text(f'host.share = ["{work}/cache"]\n')
    commit(watched, "Share a cache")
    sides = (Side([*RUN, *click.command], it, statuses=(0, 1)) for it in [watched, plain])
    ours, theirs = medians(21, *sides)
    row("click's suite, with reads of 10,000 shared files watched", ours, "without", theirs, 1.02)


def forks(work):
    small = repository(work / "small")
    loop = ["sh", "-c", "i=0; while [ $((i += 1)) -le 1000 ]; do /bin/true; done"]
    for capture, most in [("perf", 1.15), ("seccomp", 1.3)]:
        sealed = Side([SEALRUN, "run", "--capture", capture, "--", *loop], small)
        ours, theirs = medians(15, sealed, Side(["env", "-i", *loop], small))
        row(f"1,000 fork+exec, `{capture}`", ours, "bare", theirs, most)


def audit(work):
    files = 100_000
    large = repository(work / "large", files)
    status = Side(["git", "status", "--porcelain", "--ignored"], large)
    alone(f"the first `verify` on {files:,} files", Side(VERIFY, large))
    ours, theirs = medians(9, Side(VERIFY, large), status)
    row(f"`verify` on {files:,} files, warm", ours, "`git status`", theirs, 3)


def add(work):
    project = repository(work / "project")
    model(project, 4, 256)
    dvc = TARGET / "bench-tools/bin/dvc"
    os.environ |= {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": str(work / "dvc")}
    call(project, dvc, "init", "--quiet")
    call(project, dvc, "config", "core.check_update", "false")

    def forget():
        for made in ["state", "dvc", "copy", "project/.dvc/cache", "project/golden"]:
            shutil.rmtree(work / made, ignore_errors=True)
        (project / "model.dvc").unlink(missing_ok=True)
        os.sync()

    scripts = [f"{SEALRUN} golden add model", f"{dvc} add model; sync", "cp -r model ../copy; sync"]
    ours, theirs, copy = medians(
        5, *(Side(["sh", "-ec", it], project, forget) for it in scripts), warm_up=1
    )
    row("`golden add`, 1 GiB in 4 files", ours, "`dvc add` and `sync`", theirs, 1)
    row("the same", ours, "`cp` and `sync`", copy, 1.2)


def remote(_work):
    subprocess.run([TARGET.parent / "tests/rigs/team", "bench"], check=True)


def artifact(work):
    plain, heavy = repository(work / "plain"), repository(work / "heavy")
    (heavy / "model").mkdir()
    with open(heavy / "model/weights.bin", "wb") as file:
        # Holes spare the disk one copy, and are read like anything else.
        file.truncate(10 << 30)
    _, first = once(Side([SEALRUN, "golden", "add", "model"], heavy))
    commit(heavy, "Add the manifest")
    ours, theirs = medians(30, Side(VERIFY, heavy), Side(VERIFY, plain))
    memory = max(first, once(Side(VERIFY, heavy))[1])
    row(f"`verify` with a 10 GiB artifact ({memory:.0f} MiB)", ours, "without", theirs, 1.2, 0.05)


def setup(work):
    """The build opens every tracked file, and makes as many. The peer has those on the host."""
    plain, built = (repository(work / side, 10_000) for side in ["plain", "built"])
    build = "mkdir .venv; cp -r p0 .venv"
    with open(built / "sealrun.toml", "a") as config:
        config.write(f'setup.command = ["sh", "-ec", "{build}"]\n')
    commit(built, "Add a set-up")
    call(plain, "sh", "-ec", build)
    os.sync()
    for verb, command in [("verify", VERIFY), ("run", [*RUN, "true"])]:
        ours, theirs = medians(21, Side(command, built), Side(command, plain))
        work_done = f"`{verb}` with an up-to-date set-up that read and made 10,000 files"
        row(work_done, ours, "without", theirs, 1, 0.1)


def record_line(file, site):
    """As an installer lists the file in its package's `RECORD`."""
    content = file.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{file.relative_to(site)},sha256={digest},{len(content)}\n"


def venv(work):
    plain, heavy = repository(work / "plain"), repository(work / "heavy")
    for project in plain, heavy:
        (project / "sealrun.toml").write_text("")
        (project / "test_it.py").write_text("def test_it(): pass\n")
        commit(project, "Add a test")
        call(project, sys.executable, "-m", "venv", ".venv")
        call(project, project / ".venv/bin/pip", "install", "--quiet", "pytest")
    site = next(heavy.glob(".venv/lib/*/site-packages"))
    for number in range(20):
        scatter(site / f"package{number}", 2500)
        lines = [record_line(it, site) for it in (site / f"package{number}").rglob("*.py")]
        (info := site / f"package{number}-1.dist-info").mkdir()
        (info / "RECORD").write_text("".join(lines))
    os.sync()
    command = [SEALRUN, "verify", "--", "python", "-m", "pytest"]
    ours, theirs = medians(15, Side(command, heavy), Side(command, plain))
    row("`verify` of pytest with a 50,000-file venv", ours, "without", theirs, 1.2, 0.05)
    for project in plain, heavy:
        (project / "sealrun.toml").write_text('junit = "r"\n')
        commit(project, "Name a report")
    ours, theirs = medians(15, Side(VERIFY, heavy), Side(VERIFY, plain))
    row("`verify` of a shell script with that venv", ours, "without", theirs, 1, 0.02)


if __name__ == "__main__":
    compared = [start, corpus, reads, forks, audit, add]
    compared += [everyday.bytecode, everyday.copied, everyday.torch, everyday.supplied]
    rows = {it.__name__: it for it in [*compared, holding, mappings, remote, artifact, venv, setup]}
    rows |= {name: functools.partial(growth.measure, name) for name in growth.WORK}
    rows |= {"hollow": hollow.measure, "base": comparison.measure}
    # It led to the corpus's modules, and `verify` would refuse it.
    os.environ.pop("PYTHONPATH", None)
    # With it, a bare run would compile every module each time, and sealrun would look fast.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| work | sealrun | peer | ratio | target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or rows:
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sealrun-bench-") as work:
            os.environ["SEALRUN_HOME"] = f"{work}/state"
            try:
                rows[name](Path(work))
            finally:
                subprocess.run(["rm", "-rf", work], check=True)
                os.sync()
