"""The libraries that the sandbox's processes mapped."""

import hashlib
import os
import signal
import subprocess

import hosts
import pytest
from harness import PASSING, processes_named, read_until, wait_for

LOADER = r"""
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return 1;
    if (!strcmp(arguments[2], "unload")) dlclose(library);
    if (!strcmp(arguments[2], "die")) raise(SIGKILL);
    return 0;
}
"""
# Makes perf_event_open fail, as Docker's default profile does, and becomes the command.
DENY_PERF = r"""
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **arguments) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ALSO, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {5, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 99;
    return execvp(arguments[1], arguments + 1);
}
"""
complete_sources = pytest.mark.parametrize("capture", ["perf", "seccomp"])


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hashes(result, path):
    return {it["sha256"] for it in result.run["libraries"] if it["path"] == str(path)}


@pytest.fixture
def project(world):
    project = world.project(PASSING | {"loader.c": LOADER, "lib.c": "int number = NUMBER;"})
    project.sh("""
        cc loader.c -o loader -ldl
        for n in 1 2 3; do cc -shared -fPIC -DNUMBER=$n lib.c -o lib$n.so; done
    """)
    return project.commit()


@complete_sources
def test_short_lived_unloaded_and_killed_loads_are_all_seen(project, capture):
    names = {"exit": "a b.so", "unload": "new\nline\\012.so", "die": "real (deleted)"}
    for number, name in enumerate(names.values(), start=1):
        os.rename(project / f"lib{number}.so", project / name)
    script = "; ".join(f"./loader './{name}' {how} || true" for how, name in names.items())
    result = project.shell(script, "--capture", capture).exits(0)
    assert result.run["capture"] == capture
    for name in [*names.values(), "loader"]:
        assert hashes(result, project / name) == {sha256(project / name)}
    paths = [library["path"] for library in result.run["libraries"]]
    assert any("/libc.so" in path for path in paths) and any("/ld-" in path for path in paths)
    assert not any(path.endswith("/sealrun") for path in paths)


def test_sampling_sees_what_stays_mapped(world, project):
    os.rename(project / "lib1.so", project / "a b\n.so")
    code = "import ctypes; ctypes.CDLL('./a b\\n.so'); print(flush=True); input()"
    process, out = project.start(
        "run", "--capture", "sample", "--", "python", "-c", code, stdin=subprocess.PIPE
    )
    read_until(process.stdout, b"\n")
    hosts.wait_for_sweeps(process)
    process.stdin.write(b"\n")
    result = world.finish(process, out).exits(0)
    assert result.run["capture"] == "sample" and "may miss" in result.stderr
    assert hashes(result, project / "a b\n.so") == {sha256(project / "a b\n.so")}
    assert not any(it["path"].endswith("/sealrun") for it in result.run["libraries"])


@complete_sources
def test_a_library_that_the_suite_replaces_never_gets_anothers_hash(project, capture):
    script = "for n in 1 2; do cp lib$n.so /tmp/l.so; ./loader /tmp/l.so exit; rm /tmp/l.so; done"
    result = project.shell(f"{script}; cp lib3.so /tmp/l.so", "--capture", capture)
    loaded = {sha256(project / "lib1.so"), sha256(project / "lib2.so")}
    found = hashes(result.exits(0), "/tmp/l.so")
    # Only seccomp makes the suite wait until the file has been read.
    assert found == loaded if capture == "seccomp" else found and found <= loaded | {None}


@complete_sources
def test_the_hash_is_of_what_was_mapped_and_not_of_the_hosts_file(project, capture):
    result = project.shell("cp lib2.so lib1.so; ./loader ./lib1.so exit", "--capture", capture)
    assert hashes(result.exits(0), project / "lib1.so") == {sha256(project / "lib2.so")}


@pytest.mark.parametrize(("also", "capture"), [("-1", "seccomp"), ("SYS_seccomp", "sample")])
def test_the_first_source_that_the_host_allows_is_used(world, also, capture):
    world.write(world.folder / "deny.c", DENY_PERF)
    world.sh(f"cc -DALSO={also} deny.c -o deny")
    world.wrapper = [world.folder / "deny"]
    project = world.project(PASSING)
    assert project.verify().is_complete().run["capture"] == capture
    refused = project.shell("echo ran", "--capture", "perf").exits(125)
    assert refused.stdout == "" and "perf_event_paranoid" in refused.stderr


def while_sealrun_is_stopped(world, capture, body):
    """Verifies a test that does `body` while nothing reads its mapping events."""
    test = f"""
        import mmap, signal, sys
        def test_it():
            file = open(sys.executable, "rb")
            def load(): mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ | mmap.PROT_EXEC).close()
            input("ready")
            {body}
            open("/dev/shm/done", "w")
    """
    project = world.project({"test_it.py": test})
    command = ("--capture", capture, "--", "pytest", "-s", f"--basetemp=/tmp/{world.folder.name}-t")
    process, out = project.start("verify", *command, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    suite = next(pid for pid in processes_named(f"{world.folder.name}-t") if pid != process.pid)
    shm = os.open(f"/proc/{suite}/root/dev/shm", os.O_RDONLY)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    process.stdin.write(b"\n")
    process.stdin.flush()
    wait_for(lambda: "done" in os.listdir(shm), "the test to end")
    os.close(shm)
    process.send_signal(signal.SIGCONT)
    return world.finish(process, out)


def test_lost_events_make_a_run_incomplete(world):
    result = while_sealrun_is_stopped(world, "perf", "for _ in range(300_000): load()")
    assert result.exits(3, "capture-disturbed").run["capture_lost"] > 0


def test_an_interrupted_load_makes_a_run_incomplete(world):
    body = """import contextlib
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
            with contextlib.suppress(InterruptedError): load()
            signal.setitimer(signal.ITIMER_REAL, 0)"""
    result = while_sealrun_is_stopped(world, "seccomp", body)
    assert result.exits(3, "capture-disturbed").run["capture_interrupted"] == 1


def test_a_file_that_was_replaced_before_it_was_read_has_no_hash(world):
    body = """import os, shutil
            with open(shutil.copy(sys.executable, "/tmp/l.so"), "rb") as file: load()
            os.remove("/tmp/l.so")
            shutil.copy("/bin/sh", "/tmp/later")
            os.rename("/tmp/later", "/tmp/l.so")"""
    result = while_sealrun_is_stopped(world, "perf", body).is_complete()
    assert hashes(result, "/tmp/l.so") == {None}
    assert "no SHA-256 for 1 mapped file" in result.stderr
