"""A host that refuses one step of the set-up costs that step, and not the isolation level."""

import os
import socket
import uuid

import hosts
import pytest
from harness import PASSING, processes_named, read_until, snapshot, wait_for
from models import MODEL, contents, doing, with_model

namespace_levels = pytest.mark.parametrize("level", ["full", "shared-proc"])
LOCALHOST = """
    import socket
    for name in ["127.0.0.1", socket.gethostname()]:
        listener = socket.create_server((name, 0))
        socket.create_connection(listener.getsockname())
    print(socket.gethostname())
"""


def refused_steps(result):
    """The gaps that the level itself does not explain. Each must be printed too."""
    gaps = result.record["isolation"]["unprotected"]
    assert all(f"not protected: {gap}" in result.stderr for gap in gaps)
    return [gap for gap in gaps if "(" in gap]


@namespace_levels
@pytest.mark.parametrize(
    "calls",
    ["pivot_root", "mount_setattr", "openat2", "ambient", "pivot_root,mount_setattr,openat2"],
)
def test_a_call_with_a_fallback_costs_no_protection(world, level, calls):
    project = with_model(world)
    mine = world.write(world.folder / "tools/bin/mine", "mine")
    hosts.imitate(world, level)
    hosts.deny(world, calls)
    before = snapshot(project.root), snapshot(mine.parent)
    script = f"""
        rm -r model; cat {mine}; nvidia-smi -L >/dev/null
        if rm {mine} || touch /run/new || ls /.host || ls {world.state}; then exit 9; fi
        for p in /proc/[0-9]*; do rm -f $p/root{mine} $p/root$PWD/test_ok.py || true; done
        unshare --user true
    """
    env = {"PATH": f"{mine.parent}:{world.env['PATH']}"}
    result = project.shell(script, "--profile", "stub-gpu", env=env).exits(0)
    assert result.stdout == "mine" and result.record["isolation"]["level"] == level
    assert refused_steps(result) == [] and (snapshot(project.root), snapshot(mine.parent)) == before
    libraries = {os.path.basename(it["path"]): it for it in result.run["libraries"]}
    assert libraries["nvidia-smi"]["stub"] and all(it["sha256"] for it in libraries.values())
    doing(project, "shutil.rmtree('model')").verify().exits(3, "golden-damaged")
    assert contents(project / "model") == MODEL


def test_without_mount_setattr_inner_mounts_become_read_only_and_keep_their_flags(world):
    tools = world.mkdir(world.folder / "tools")
    inner = world.mkdir(tools / "my disk")
    set_up = f"""
        mount -t tmpfs it '{inner}'; mkdir '{inner}/covered'; mount -t tmpfs it '{inner}/covered'
        mount -t tmpfs -o noexec,noatime it '{inner}'
    """
    hosts.contain(world, set_up, uid=0)
    hosts.deny(world, "mount_setattr")
    code = f"import os; print(os.statvfs({str(inner)!r}).f_flag & 0xf, os.listdir({str(inner)!r}))"
    result = world.project({}).python(code, env={"PATH": f"{world.env['PATH']}:{tools}"}).exits(0)
    assert result.stdout == f"{os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC} []\n"


def test_without_openat2_a_reports_link_is_followed_inside_the_sandbox(world):
    passing = '<testsuite><testcase classname="a" name="{}"/></testsuite>'
    outside = world.write(world.folder / "beside.xml", passing.format("outside"))
    project = world.project({"sealrun.toml": 'junit = "report.xml"'})
    hosts.deny(world, "openat2")
    script = f"echo '{passing.format('inside')}' > {outside}; ln -s {outside} report.xml"
    assert project.shell(script).exits(0).outcomes == {"a::inside": "passed"}


@namespace_levels
@pytest.mark.parametrize("call", ["sethostname", "uts"])
def test_the_hosts_name_is_kept_and_resolves_to_loopback(world, level, call):
    project = world.project({})
    assert refused_steps(project.python(LOCALHOST).exits(0)) == []
    elsewhere = world.write(world.folder / "hosts", "127.0.0.1 localhost\n192.0.2.1 node7\n")
    set_up = f"hostname node7; mount --bind {elsewhere} /etc/hosts"
    hosts.contain(world, set_up, cover_proc=level != "full")
    world.wrapper.insert(1, "--uts")
    hosts.deny(world, call)
    result = project.python(LOCALHOST).exits(0)
    assert result.stdout == "node7\n" and f"isolation: {level} (" in result.stderr
    (gap,) = refused_steps(result)
    assert gap.startswith("the suite sees the host's own hostname (cannot ")


@pytest.mark.parametrize(
    ("call", "gap"), [("ipc", "System V IPC"), ("loopback", "connects to localhost will fail")]
)
def test_an_optional_step_is_named_by_doctor_and_in_the_record(world, call, gap):
    project = world.project(PASSING)
    hosts.deny(world, call)
    result = project.verify().is_complete()
    assert result.record["isolation"]["level"] == "full"
    assert [gap in line for line in refused_steps(result)] == [True]
    assert gap in project.sealrun("doctor").exits(0).stdout


@pytest.mark.needs_root("root")
def test_root_without_net_admin_has_localhost_at_full(world):
    world.wrapper = ["unshare", "--mount", "sh", "-ec", f'{hosts.COVER_PROC}; exec "$@"', "sh"]
    world.wrapper += ["setpriv", "--bounding-set", hosts.COLAB_CAPABILITIES]
    project = world.project({})
    result = project.python(LOCALHOST).exits(0)
    assert result.record["isolation"]["level"] == "full" and refused_steps(result) == []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()})"
        assert "ConnectionRefusedError" in project.python(code).exits(1).stderr


@pytest.mark.parametrize(
    ("sources", "set_up", "is_protected"),
    [
        ("/proc/*", "", True),
        ("*/proc/*", "", False),
        ("*/proc/*", "mount --bind -o ro /proc/sys /proc/sys", True),
    ],
    ids=["from-the-hosts-root", "not-at-all", "read-only-already"],
)
def test_the_kernels_settings_are_protected_as_far_as_the_host_allows(
    world, sources, set_up, is_protected
):
    hosts.contain(world, set_up)
    hosts.deny_mounts(world, sources)
    code = "import os; print(bool(os.statvfs('/proc/sys').f_flag & os.ST_RDONLY))"
    result = world.project({}).python(code).exits(0)
    assert result.stdout == f"{is_protected}\n"
    assert result.record["isolation"]["level"] == "shared-proc"
    assert any("settings in /proc/sys," in gap for gap in refused_steps(result)) != is_protected


def test_without_a_devpts_of_its_own_the_suite_gets_the_hosts(world):
    hosts.deny_mounts(world, "devpts")
    result = world.project({}).shell("test -c /dev/pts/ptmx").exits(0)
    assert result.record["isolation"]["level"] == "full"
    assert ["the host's terminals" in gap for gap in refused_steps(result)] == [True]


def test_a_limit_on_network_namespaces_is_named_and_the_network_key_avoids_it(world):
    world.with_own_mounts('echo 0 > /proc/sys/user/max_net_namespaces; exec "$@"')
    project = world.project(PASSING)
    stderr = project.verify().exits(125).stderr
    assert "sysctl user.max_net_namespaces=15000" in stderr and "`network = true`" in stderr
    assert "user namespace" not in stderr
    result = project.commit({"sealrun.toml": "network = true"}).verify().is_complete()
    assert result.record["isolation"]["level"] == "full"


def test_a_limit_on_pid_namespaces_is_named(world):
    world.with_own_mounts('echo 0 > /proc/sys/user/max_pid_namespaces; exec "$@"')
    isolation = world.project({}).shell("true").exits(0).record["isolation"]
    assert isolation["level"] == "shared-proc" and "max_pid_namespaces" in isolation["reason"]


def test_the_mount_that_nvidias_runtime_makes_is_named_as_the_cause(world):
    # This machine has no driver, so its folder is made up, and then covered as the runtime does.
    set_up = "mount -t tmpfs it /proc/driver; mkdir /proc/driver/nvidia"
    hosts.contain(world, f"{set_up}; mount -t tmpfs it /proc/driver/nvidia", cover_proc=False)
    stderr = world.project({}).shell("true", "--isolation", "full").exits(125).stderr
    assert "/proc/driver/nvidia" in stderr and "NVIDIA's container runtime" in stderr
    assert "systempaths" not in stderr


@hosts.lower_levels
def test_without_a_subreaper_orphans_are_still_ended(world, level):
    hosts.imitate(world, level)
    hosts.deny(world, "subreaper", "ambient")
    project, marker = world.project({}), uuid.uuid4().hex
    script = "mkfifo up; (sh -c 'trap \"\" TERM; echo > up; sleep 600; :' $0 &); cat up"
    result = project.sealrun("run", "--", "sh", "-c", script, marker).exits(0)
    assert result.run["survivors"] and not processes_named(marker)
    assert result.record["isolation"]["level"] == level
    assert ["can outlive the run" in gap for gap in refused_steps(result)] == [True]
    process, _ = project.start("run", "--", "sh", "-c", f"{script}; echo ready; sleep 600", marker)
    read_until(process.stdout, b"ready")
    process.kill()
    wait_for(lambda: not processes_named(marker), "the suite to end with sealrun")


def test_a_daemon_that_outlives_the_run_does_not_keep_sealrun_waiting(world):
    hosts.imitate(world, "guarded")
    hosts.deny(world, "subreaper")
    # The daemon holds the suite's output open until the test closes its input.
    script = "mkfifo up; exec 3<&0; (setsid sh -c 'echo > up; cat <&3' &); cat up; echo done"
    read, write = os.pipe()
    try:
        assert world.project({}).shell(script, stdin=read).exits(0).stdout == "\ndone\n"
    finally:
        os.close(read)
        os.close(write)
