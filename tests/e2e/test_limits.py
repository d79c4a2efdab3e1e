"""`[limits]`, the youki engine, and `sealrun plan`."""

import backends
import pytest
from harness import snapshot, suite
from models import contents, with_model


def is_refused_here(world, project):
    """Where the host cannot enforce a limit, that must stop the run."""
    if backends.may_limit(world.uid):
        project.sealrun("doctor").exits(0)
        return False
    result = project.shell("echo ran").exits(125)
    assert "cannot enforce `[limits]`" in result.stderr and result.stdout == ""
    assert "systemd-run" in project.sealrun("doctor").exits(125).stdout
    return True


def test_a_test_that_allocates_without_end_is_stopped_and_named(world):
    eat = "[b'x' * 2**20 + bytes(1) * n for n in range(2000)]"
    project = world.project(suite("pass", eat, "pass", config='limits.memory = "128MiB"'))
    if is_refused_here(world, project):
        return
    result = project.sealrun("verify").exits(1, "out-of-memory")
    assert result.problem("out-of-memory")["tests"] == ["test_it.py::test_1"]
    assert "limit of 128 MiB" in result.stderr and "sealrun: out of memory" in result.stderr
    assert result.record["isolation"]["engine"] == "youki"
    # Memory that no process owns must not cost the sandbox its init.
    project.shell("head -c 1G /dev/zero > /dev/shm/a").exits(137, "out-of-memory")
    project.commit(suite("pass", config='limits.memory = "128MiB"'))
    project.sealrun("verify", "--twice").is_complete()
    assert "native engine cannot" in project.shell("true", "--engine", "native").exits(125).stderr


def test_processes_and_cpus_are_limited(world):
    project = world.project({"sealrun.toml": "limits = { processes = 3, cpus = 0.5 }"})
    if is_refused_here(world, project):
        return
    project.shell("sleep 600 & sleep 600 &").exits(0)
    assert project.shell("sleep 600 & sleep 600 & sleep 600 &").codes == ["process-limit"]
    script = """
        own=$(grep -m1 sealrun- /proc/self/cgroup); cd /sys/fs/cgroup
        cat .${own#0::}/cpu.max || cat cpu/${own##*/}/cpu.cfs_quota_us; cat /proc/self/cgroup
    """
    quota, *inside = project.shell(script).exits(0).stdout.splitlines()
    assert quota.split()[0] == "50000"
    if not backends.has_v2():
        # In each hierarchy the suite stays within the caller's own cgroup.
        with open("/proc/self/cgroup") as callers:
            assert all(a.startswith(b.strip()) for a, b in zip(inside, callers, strict=True))


@pytest.mark.needs_root("root")
def test_youki_supplies_artifacts_and_has_the_same_root_and_rights(world):
    project = with_model(world)
    project.sh("rm -r model")
    script = """
        cat model/weights.bin; rm -r model; hostname; ls / /dev
        grep -E '^(Cap|NoNew)' /proc/self/status
        for it in /run/a /dev/a /usr/a /sys/a /proc/sys/kernel/domainname
        do echo a > $it || echo no; done
        python -c 'import os, socket; os.openpty(); socket.create_server(("127.0.0.1", 0))'
    """
    native, youki = (project.shell(script, "--engine", it).exits(0) for it in ["native", "youki"])
    assert native.stdout.startswith("trained") and native.stdout.count("no\n") == 5
    assert youki.stdout == native.stdout and youki.changes == native.changes
    assert contents(project / "model") == {}


def test_plan_shows_what_a_run_would_get_and_changes_nothing(world):
    config = 'env.secrets = ["CODE"]\nlimits.memory = "1GiB"'
    project = world.project({"sealrun.toml": config, ".gitignore": "build"}).write({"build/a": ""})
    env, before = {"CODE": "hunter2", "OTHER": "unseen"}, snapshot(project.root)
    text = project.sealrun("plan", "--verify", env=env).exits(0).stdout
    for line in [f"copy-on-write  {project.root}", "read-only      /usr", f"{project / 'build'}"]:
        assert f"  {line}\n" in text
    assert "CODE=REDACTED" in text and "OTHER" in text and "unseen" not in text
    result = project.sealrun("plan", "--oci", "--", "pytest", "-x", env=env).exits(0)
    spec = result.json
    assert (spec["process"]["args"], spec["process"]["cwd"]) == (
        ["pytest", "-x"],
        str(project.root),
    )
    assert spec["linux"]["resources"] == {"memory": {"limit": 2**30}}
    assert {"type": "network"} in spec["linux"]["namespaces"] and "hunter2" not in result.stdout
    assert "rro" in next(it for it in spec["mounts"] if it["destination"] == "/usr")["options"]
    assert snapshot(project.root) == before and not list(world.state.glob("runs/*/2*"))
    assert "stray" in project.write({"stray": ""}).sealrun("plan", "--verify").exits(3).stderr
