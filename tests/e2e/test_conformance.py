"""The sandbox's promises, each stated once and tried on every backend.

A check says whether its promise held. Where a backend declares that it lacks the promise, the check
must say no. Where this host is known to refuse a backend, its promises are deselected and the
refusal is tested instead. Any other backend that does not start fails.
"""

import hashlib
import os
import signal
import socket
import subprocess
import uuid

import backends
import hosts
import pytest
from backends import BACKENDS, PROMISES
from deselection import only_where
from harness import processes_named, read_until, snapshot, wait_for

import images

pytest_plugins = ["deselection"]


def writes(world, project):
    mine = world.write(world.folder / "beside/mine", "mine")
    before = snapshot(project.root), snapshot(mine.parent)
    script = f"echo > new; rm b; echo > ~/new; rm -f {mine} {project / 'b'} || true"
    assert project.shell(script).exits(0).changes["new"] == "added"
    assert not (world.home / "new").exists()
    return (snapshot(project.root), snapshot(mine.parent)) == before


def hidden(world, project):
    places = [world.home / ".gitconfig", world.write(world.folder / "beside", "")]
    return not project.shell(f"ls -d {' '.join(map(str, places))} || true").exits(0).stdout


def processes(world, project):
    marker = uuid.uuid4().hex
    world.start(["sh", "-c", "read -r _", marker], world.folder, stdin=subprocess.PIPE)
    return marker not in project.shell("cat /proc/[0-9]*/cmdline || true").exits(0).stdout


def network(world, project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = project.shell(f"./probe connect {listener.getsockname()[1]}")
    assert result.status in (0, 1)
    return result.status == 1


def status(world, project):
    commands = [["sh", "-c", "exit 7"], ["sh", "-c", "kill -SEGV $$"], ["./nowhere"]]
    return [project.sealrun("run", "--", *it).status for it in commands] == [7, 139, 127]


def signals(world, project):
    script = "trap 'exit 42' TERM; sleep 600 & echo ready; wait"
    process, out = project.start("run", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    process.send_signal(signal.SIGTERM)
    wait_for(lambda: process.poll() is not None, "the run to end")
    return world.finish(process, out).exits(42).codes == ["interrupted"]


def timeout(world, project):
    return project.shell("sleep 600", "--timeout", "50ms").exits(124).codes == ["timeout"]


def survivors(world, project):
    marker = uuid.uuid4().hex
    script = "mkfifo up; (setsid sh -c 'trap \"\" TERM; echo > up; sleep 600; :' $0 &); cat up"
    assert project.sealrun("run", "--", "sh", "-c", script, marker).exits(0).run["survivors"]
    script += "; echo ready; sleep 600"
    process, _ = project.start("run", "--", "sh", "-c", script, marker)
    read_until(process.stdout, b"ready")
    process.kill()
    return wait_for(lambda: not processes_named(marker), "the suite to end with sealrun")


def has_library(project, result, name="lib.so"):
    wanted = hashlib.sha256((project / name).read_bytes()).hexdigest()
    return {"path": str(project / name), "sha256": wanted} in result.run["libraries"]


def libraries(world, project):
    process, out = project.start("run", "--", "./probe", "load", "./lib.so", stdin=subprocess.PIPE)
    read_until(process.stdout, b"loaded")
    if "sample" in world.flags:
        hosts.wait_for_sweeps(process)
    return has_library(project, world.finish(process, out).exits(0))


def brief(world, project):
    """Loads many libraries, each for an instant. A sample catches some by luck, but never all."""
    content = (project / "lib.so").read_bytes()
    names = [f"brief/{number}.so" for number in range(50)]
    project.write(dict.fromkeys(names, content))
    result = project.shell("for library in brief/*; do ./probe load $library; done").exits(0)
    saw_all = all(has_library(project, result, name) for name in names)
    assert ("may miss" in result.stderr) != saw_all, "the summary must say what was observed"
    return saw_all


def stub(world, project):
    script = "nvidia-smi --query-gpu=name --format=csv,noheader"
    result = project.shell(script, "--profile", "stub-gpu").exits(0)
    return result.stdout == "Tesla T4\n" and "on a stub GPU" in result.stderr


def image(world, project):
    flags = ["--image", images.write(world, "root.tar", images.system()), "--profile", "stub-gpu"]
    result = project.shell("cat /etc/os-release; nvidia-smi -L", *flags)
    return result.status != 125 and result.exits(0).stdout.startswith("tinyGPU 0: Tesla T4")


def limits(world, project):
    result = project.write({"sealrun.toml": 'limits.memory = "32MiB"'}).shell("./probe eat")
    return result.status != 125 and result.exits(137).codes == ["out-of-memory"]


def cases():
    """Promises that are not about libraries take turns among the sources, by default."""
    for row, promise in enumerate(PROMISES):
        for column, backend in enumerate(BACKENDS):
            is_turn = (row + column + column // 3) % 3 == 0 or promise in ("libraries", "brief")
            if is_turn or os.environ.get("SEALRUN_EVERY_BACKEND"):
                yield pytest.param(backend, promise, id=f"{backend}-{promise}")


def can_be_tried(uid, backend, promise):
    # youki may start for a user who cannot set limits. test_limits.py tests that refusal.
    needs_cgroup = promise == "limits" and backend.keeps(promise)
    return not backends.refusal(backend, uid) and (not needs_cgroup or backends.may_limit(uid))


def choose(world, backend):
    hosts.imitate(world, backend.kind.level, backend.kind.landlock)
    world.flags += ["--engine", backend.kind.engine, "--workspace", backend.workspace]
    world.flags += ["--capture", backend.capture]


@only_where(can_be_tried)
@pytest.mark.parametrize(("backend", "promise"), list(cases()))
def test_a_backend_keeps_the_promises_that_it_declares(world, backend, promise):
    project = world.project({"b": "b"})
    world.write(project / "probe", hosts.build(world, "probe.c", "-ldl").read_bytes(), 0o755)
    world.write(project / "lib.so", hosts.build(world, "probe.c", "-shared", "-fPIC").read_bytes())
    kind = backend.kind
    choose(world, backend)
    if not backend.keeps(promise):
        # A backend that never started would seem to lack the promise too.
        project.shell("true").exits(0)
    assert globals()[promise](world, project) == backend.keeps(promise)
    if promise == "status":
        result = project.shell("true").exits(0)
        used = [result.record["isolation"][key] for key in ["engine", "level", "workspace"]]
        assert [*used, result.run["capture"]] == [
            kind.engine,
            kind.level,
            backend.workspace,
            backend.capture,
        ]


@only_where(backends.refusal)
@pytest.mark.parametrize("backend", BACKENDS, ids=str)
def test_a_backend_that_this_host_cannot_give_is_refused(world, backend):
    project = world.project({})
    choose(world, backend)
    result = project.shell("echo ran").exits(125)
    assert backends.refusal(backend, world.uid) in result.stderr and result.stdout == ""


@hosts.lower_levels
def test_youki_is_refused_below_full(world, level):
    hosts.imitate(world, level)
    assert "needs `full`" in world.project({}).shell("true", "--engine", "youki").exits(125).stderr


def test_the_docs_have_the_same_table():
    assert backends.table() in backends.PAGE.read_text(), "run `just docs`"
