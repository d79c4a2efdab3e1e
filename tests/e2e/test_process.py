"""Streams, exit statuses, signals and terminals, at every isolation level."""

import fcntl
import os
import signal
import struct
import subprocess
import termios

import hosts
import pytest
from harness import DEADLINE, children, processes_named, read_until, wait_for

# Ignores polite signals, and leaves a daemon in a session of its own.
STUBBORN = """
    import os, signal
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if os.fork() == 0:
        os.setsid()
        print("ready", flush=True)
    while True:
        signal.pause()
"""


@pytest.fixture(autouse=True, params=["full", "shared-proc", "guarded"])
def level(request, world):
    hosts.imitate(world, request.param)
    return request.param


def start_python(world, code, *flags, **options):
    """The world's name in the command line marks each process of the run."""
    project = world.project({"suite.py": code})
    command = ("--", "python", "suite.py", f"mark-{world.folder.name}")
    return project.start("run", *flags, *command, **options)


def survivors(world):
    return processes_named(f"mark-{world.folder.name}")


def test_streams_pass_through_untouched_and_into_the_log(world):
    stdin = world.write(world.folder / "input", b"in\x00\r\n")
    with stdin.open() as stream:
        result = world.project({}).shell("cat; printf err >&2", stdin=stream).exits(0)
    assert result.stdout == "in\x00\r\n"
    assert result.stderr.startswith("err\n")
    assert (result.out / "output.log").read_bytes() in (b"in\x00\r\nerr", b"errin\x00\r\n")


def test_joined_streams_keep_their_order(world):
    script = "for i in $(seq 200); do echo $i; echo $i >&2; done"
    result = world.project({}).shell(script, stderr=subprocess.STDOUT).exits(0)
    assert result.stdout.split()[:400] == [str(i // 2 + 1) for i in range(400)]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -SEGV $$"], 139),
        (["sh", "-c", "kill -KILL 0"], 137),
        (["no-such-program"], 127),
        (["./.gitignore"], 126),
    ],
)
def test_run_gives_the_commands_status_and_verify_gives_1(world, command, status):
    project = world.project({})
    result = project.sealrun("run", "--", *command).exits(status)
    assert result.run["exit_code"] == status and not result.record["complete"]
    assert "tests-failed" in project.sealrun("verify", "--", *command).exits(1).codes


def test_a_timeout_ends_every_process(world):
    result = world.finish(*start_python(world, STUBBORN, "--timeout", "1s")).exits(124, "timeout")
    assert result.run["timed_out"] and not survivors(world)


def test_a_timeout_under_verify_is_a_failure(world):
    project = world.project({"sealrun.toml": 'timeout = "200ms"\ncommand = ["sleep", "600"]'})
    project.sealrun("verify").exits(1, "timeout")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_every_process(world, number):
    process, out = start_python(world, STUBBORN)
    read_until(process.stdout, b"ready")
    assert len(survivors(world)) == 3
    process.send_signal(number)
    world.finish(process, out).exits(128 + number, "interrupted")
    assert not survivors(world)


def test_ctrl_c_is_forwarded_once_and_is_never_a_success(world):
    code = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", flush=True)
        signal.sigwait([signal.SIGINT])
        print("again" if signal.sigtimedwait([signal.SIGINT], 0.5) else "once")
    """
    process, out = start_python(world, code, start_new_session=True)
    read_until(process.stdout, b"ready\n")
    os.killpg(process.pid, signal.SIGINT)
    assert world.finish(process, out).exits(130).stdout == "once\n"


def test_the_death_of_sealrun_ends_every_process(world):
    process, _ = start_python(world, STUBBORN)
    read_until(process.stdout, b"ready")
    process.kill()
    process.wait(timeout=DEADLINE)
    wait_for(lambda: not survivors(world), "the suite's processes to go")


@pytest.mark.parametrize("depth", [1, 2], ids=["intermediate", "init"])
def test_the_death_of_a_helper_ends_every_process(world, level, depth):
    process, out = start_python(world, STUBBORN)
    read_until(process.stdout, b"ready")
    helper = process.pid
    for _ in range(depth):
        (helper,) = children(helper)
    os.kill(helper, signal.SIGKILL)
    if level != "full" and depth == 1:
        # Init needs no parent, and is the one to notice that sealrun has gone.
        process.kill()
    else:
        world.finish(process, out).exits(125)
    wait_for(lambda: not survivors(world), "the suite's processes to go")


def test_a_daemon_that_keeps_forking_is_ended_and_no_other_process_is(world):
    code = """
        import os, time
        end = time.monotonic() + 30
        if os.fork() == 0:
            os.setsid()
            while time.monotonic() < end:
                if os.fork():
                    os._exit(0)
            print("escaped")
    """
    neighbour = world.start(["sleep", "600"], world.folder)
    result = world.finish(*start_python(world, code)).exits(0)
    assert result.stdout == "" and not survivors(world) and neighbour.poll() is None


def test_a_leaked_child_does_not_hold_the_run_open(world):
    code = "import os, signal\nif os.fork() == 0:\n    os.setsid()\n    signal.pause()\n"
    result = world.finish(*start_python(world, code)).exits(0)
    assert result.run["survivors"] == ["python"] and not survivors(world)
    assert "ended 1 process that outlived the command" in result.stderr


def test_a_caller_that_ignores_sigchld_or_sighup_changes_nothing(world):
    def ignore():
        for number in (signal.SIGCHLD, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)

    code = "print('ready', flush=True); input(); exit(7)"
    process, out = start_python(world, code, stdin=subprocess.PIPE, preexec_fn=ignore)
    read_until(process.stdout, b"ready")
    process.send_signal(signal.SIGHUP)
    process.stdin.write(b"\n")
    assert world.finish(process, out).exits(7, "tests-failed").record["commit"]


def test_a_closed_stdout_reaches_the_suite_as_sigpipe(world):
    process, out = world.project({}).start("run", "--", "yes")
    read_until(process.stdout, b"y\n")
    process.stdout.close()
    process.stdout = None
    world.finish(process, out).exits(128 + signal.SIGPIPE)


@pytest.fixture
def terminal(world):
    """Starts sealrun on a terminal of 31 by 99, as a shell would."""
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 31, 99, 0, 0))
    before = termios.tcgetattr(slave)

    def start(project, *command):
        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave)
        options = {"start_new_session": True, "preexec_fn": take_terminal, **streams}
        return project.start("run", "--", *command, env={"TERM": "xterm"}, **options)[0], master

    yield start
    assert termios.tcgetattr(master) == before
    os.close(slave)
    os.close(master)


def test_pdb_and_colours_work_on_a_terminal(world, terminal):
    project = world.project({"test_it.py": "def test_it():\n    answer = 6\n    assert not answer"})
    process, screen = terminal(project, "pytest", "--pdb")
    assert b"\x1b[31m" in read_until(screen, b"(Pdb) ")
    os.write(screen, b"p answer * 7\r")
    read_until(screen, b"42\r\n")
    os.write(screen, b"continue\r")
    assert b"\r\r\n" not in read_until(screen, b"evidence:")
    assert process.wait(timeout=DEADLINE) == 1


def test_the_terminal_has_a_name_a_size_and_a_ctrl_c(world, terminal):
    script = "trap 'stty size' WINCH; tty; stty size < /dev/tty; while :; do read -r _; done"
    process, screen = terminal(world.project({}), "sh", "-c", script)
    assert read_until(screen, b"31 99\r\n").startswith(b"/dev/pts/")
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    read_until(screen, b"40 120")
    os.write(screen, b"\x03")
    read_until(screen, b"interrupted")
    assert process.wait(timeout=DEADLINE) == 130


def test_ctrl_z_stops_the_suite_too(world):
    process, out = start_python(world, "print('ready', flush=True); input()", stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")

    def states():
        stats = (open(f"/proc/{pid}/stat").read() for pid in survivors(world))  # noqa: SIM115
        return {stat.rpartition(")")[2].split()[0] for stat in stats}

    process.send_signal(signal.SIGTSTP)
    wait_for(lambda: states() == {"T"}, "sealrun and the suite to stop")
    process.send_signal(signal.SIGCONT)
    process.stdin.write(b"\n")
    world.finish(process, out).exits(0)
