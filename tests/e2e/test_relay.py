"""The relay is a plain wire, and no connection holds up another or the end of the run."""

import functools
import signal
import socket
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crowd
import pytest
import wires
from harness import DEADLINE, read_until
from hosts import as_own_user, build
from servers import Echoing, serving
from wires import DATA, describe

PROGRAMS = {Path(it.__file__).name: Path(it.__file__).read_bytes() for it in (wires, crowd)}
IMPORTS = "import collections, contextlib, signal\nfrom crowd import *\nfrom wires import *\n"


def listen():
    return socket.create_server(("127.0.0.1", 0))


def port_of(listener):
    return listener.getsockname()[1]


def start(world, network, code, *flags, **options):
    project = world.project(PROGRAMS | {"sealrun.toml": f"network = {network}"})
    command = ["python", "-c", IMPORTS + textwrap.dedent(code)]
    return project.start("run", *flags, "--", *command, **options)


def contacts(result):
    return {(it["port"], it["outcome"]): it["connections"] for it in result.run["contacts"]}


@functools.cache
def seen_directly():
    with listen() as listener, ThreadPoolExecutor() as pool:
        pool.submit(wires.play_client, "plain", port_of(listener))
        seen = wires.play_server("plain", listener)
    half_an_answer = seen["the client reads, the server resets_after_data"]
    assert half_an_answer == [describe(DATA, "ECONNRESET"), None]
    return seen


@pytest.mark.parametrize("route", ["plain", "tunnel", "http", "upstream"])
def test_both_ends_see_what_they_would_on_a_direct_connection(world, route):
    with listen() as listener:
        port = port_of(listener)
        network = f"{{ ports = [{port}] }}" if route == "plain" else '{ hosts = ["127.0.0.1"] }'
        env = {"https_proxy": f"http://127.0.0.1:{port}"} if route == "upstream" else {}
        code = f"play_client({route.replace('upstream', 'tunnel')!r}, {port})"
        started = start(world, network, code, env=env)
        assert wires.play_server(route, listener) == seen_directly()
    world.finish(*started).exits(0)


def test_so_do_the_ends_of_a_connection_into_the_sandbox(world):
    with listen() as unused:
        port = port_of(unused)
    code = f"""
        listener = socket.create_server(("127.0.0.1", {port}))
        print("ready", flush=True)
        play_server("plain", listener)
    """
    process, out = start(world, "false", code, "--listen", str(port))
    read_until(process.stdout, b"ready")
    assert wires.play_client("plain", port) == seen_directly()
    world.finish(process, out).exits(0)


def test_a_server_that_answers_and_resets_at_once_was_reached(world):
    code = """
        seen = set()
        for _ in range(200):
            # As on a direct connection, the reset may come before `connect` has returned.
            with contextlib.suppress(ConnectionResetError):
                seen.add(read_all(connect("plain", PORT)))
        print(*seen)
    """
    with listen() as listener:
        port = port_of(listener)
        started = start(world, f"{{ ports = [{port}] }}", code.replace("PORT", str(port)))
        for _ in range(200):
            stream = wires.accept("plain", listener)
            stream.sendall(b"busy")
            wires.reset(stream)
    result = world.finish(*started).exits(0)
    assert result.stdout.strip() == describe(b"busy", "ECONNRESET")
    assert contacts(result) == {(port, "reached"): 200}


@pytest.mark.parametrize(
    ("then", "seen"),
    [
        pytest.param("read_all", describe(DATA, "ECONNRESET"), id="reads"),
        pytest.param("pending_error", "ECONNRESET", id="never-reads", marks=pytest.mark.slow),
    ],
)
def test_a_reset_waits_behind_the_data_only_for_a_suite_that_reads(world, then, seen):
    with listen() as listener:
        port = port_of(listener)
        code = f"""
            stream = connect("plain", {port})
            read_all(connect("plain", {port}))
            print({then}(stream))
        """
        started = start(world, f"{{ ports = [{port}] }}", code)
        stream = wires.accept("plain", listener)
        with wires.accept("plain", listener):
            wires.resets_after_data(stream, None)
    assert world.finish(*started).exits(0).stdout.strip() == seen


def test_the_proxys_refusal_reaches_a_client_that_is_still_sending(world):
    code = """
        stream = connect("http", 2)
        stream.sendall(DATA * 32)
        print(read_head(stream).split()[1].decode())
    """
    assert world.finish(*start(world, '{ hosts = ["127.0.0.1:1"] }', code)).stdout == "403\n"


class SlowReader:
    """It never stops for long enough to count as stalled. It hurries once sealrun has exited."""

    def __init__(self, stream, process, pause):
        self.stream, self.process, self.pause = stream, process, pause

    def recv(self, size):
        if self.process.poll() is None:
            time.sleep(self.pause)
        return self.stream.recv(size)


@pytest.mark.parametrize("pause", [0, pytest.param(0.03, marks=pytest.mark.slow)])
def test_the_last_bytes_of_a_suite_arrive_after_it_has_exited(world, pause):
    code = "print(describe(fill(connect('plain', PORT))), flush=True); os._exit(0)"
    with listen() as listener:
        port = port_of(listener)
        process, out = start(world, f"{{ ports = [{port}] }}", code.replace("PORT", str(port)))
        sent = read_until(process.stdout, b"\n").decode().strip()
        with wires.accept("plain", listener) as stream:
            assert wires.read_all(SlowReader(stream, process, pause)) == sent
    world.finish(process, out).exits(0)


@pytest.mark.slow
@pytest.mark.parametrize("then", ["pass", "signal.pause()"])
def test_a_slow_server_is_reset_when_the_runs_time_is_up(world, then):
    code = f"fill(stream := connect('plain', PORT)); {then}"
    with listen() as listener:
        port = port_of(listener)
        network, code = f"{{ ports = [{port}] }}", code.replace("PORT", str(port))
        process, out = start(world, network, code, "--timeout", "4s")
        with wires.accept("plain", listener) as stream:
            assert wires.read_all(SlowReader(stream, process, 0.2)).endswith("ECONNRESET")
    assert world.finish(process, out).run["timed_out"] == (then != "pass")


@pytest.mark.slow
def test_a_server_that_reads_only_after_the_run_gets_everything_or_a_reset(world):
    code = """
        little, too_much = connect("plain", PORT), connect("plain", PORT)
        little.sendall(DATA[:300_000])
        fill(too_much)
    """
    with listen() as listener:
        port = port_of(listener)
        started = start(world, f"{{ ports = [{port}] }}", code.replace("PORT", str(port)))
        world.finish(*started).exits(0)
        with wires.accept("plain", listener) as little, wires.accept("plain", listener) as too_much:
            assert wires.read_all(little) == describe(DATA[:300_000])
            assert wires.read_all(too_much).endswith("ECONNRESET")


@pytest.mark.slow
def test_a_port_that_hung_gets_what_waited_for_it(world):
    code = "connect('plain', PORT).sendall(b'last words'); print('ready', flush=True)"
    with crowd.hanging_port() as listener:
        port = port_of(listener)
        process, out = start(world, f"{{ ports = [{port}] }}", code.replace("PORT", str(port)))
        read_until(process.stdout, b"ready")
        listener.accept()[0].close()
        with wires.accept("plain", listener) as stream:
            assert wires.read_all(stream) == describe(b"last words")
    assert contacts(world.finish(process, out).exits(0)) == {(port, "reached"): 1}


@pytest.mark.slow
def test_a_server_with_a_short_queue_gets_all_who_waited(world):
    """Tried all at once, these would get in a few at a time, and with ever longer pauses."""
    code = """
        streams = [connect("plain", PORT) for _ in range(900)]
        print("ready", flush=True)
        print(*set(map(read_all, streams)))
    """
    with socket.create_server(("127.0.0.1", 0), backlog=5) as listener:
        port = port_of(listener)
        process, out = start(world, f"{{ ports = [{port}] }}", code.replace("PORT", str(port)))
        read_until(process.stdout, b"ready\n")
        for _ in range(900):
            with wires.accept("plain", listener) as stream:
                stream.sendall(b"hello")
    assert world.finish(process, out).exits(0).stdout.strip() == describe(b"hello")


def test_a_port_that_hangs_does_not_hold_up_the_timeout(world):
    """Waiting for these connections would take longer than the harness does."""
    code = "waiting = [connect('plain', PORT) for _ in range(10)]; signal.pause()"
    with crowd.hanging_port() as listener:
        port = port_of(listener)
        network, code = f"{{ ports = [{port}] }}", code.replace("PORT", str(port))
        world.finish(*start(world, network, code, "--timeout", "500ms")).exits(124, "timeout")


def test_what_hangs_holds_up_neither_other_connections_nor_an_interrupt(world):
    with crowd.hanging_port() as hanging, listen() as deaf, serving(Echoing) as site:
        hangs = port_of(hanging)
        ports = [hangs, port_of(deaf), site.port]
        code = f"""
            raise_limit()
            waiting = [connect("plain", {hangs}) for _ in range(10)]
            reset(waiting.pop())
            fill(unread := connect("plain", {port_of(deaf)}))
            proxy = int(os.environ["http_proxy"].rpartition(":")[2])
            # More than there can be threads to look a name up.
            for place in ["slow.localhost:{site.port}"] * 520 + ["quick.localhost:{hangs}"]:
                waiting.append(connect("plain", proxy))
                waiting[-1].sendall(f"CONNECT {{place}} HTTP/1.1\\r\\n\\r\\n".encode())
            for host in ["127.0.0.1", "quick.localhost"]:
                stream = connect("plain", {site.port} if host == "127.0.0.1" else proxy)
                stream.sendall(f"GET http://{{host}}:{site.port}/ HTTP/1.1\\r\\n\\r\\n".encode())
                assert b" 200 " in read_head(stream)
            print("ready", flush=True)
            sys.stdin.read()
        """
        network = f'{{ ports = {ports}, hosts = ["*.localhost"] }}'
        env = {"LD_PRELOAD": build(world, "resolver.c", "-shared", "-fPIC")}
        process, out = start(world, network, code, env=env, stdin=subprocess.PIPE)
        read_until(process.stdout, b"ready")
        process.send_signal(signal.SIGINT)
        process.wait(DEADLINE)
        result = world.finish(process, out)
    assert result.run["interrupted_by"] == signal.SIGINT
    seen = {
        (it["host"], it["port"], it["outcome"]): it["connections"] for it in result.run["contacts"]
    }
    assert seen[("localhost", hangs, "unreachable")] == 10
    assert seen[("slow.localhost", site.port, "unreachable")] == 520


def run_in_own_network(world, code, *flags, hard_limit, queue=4096):
    """The soft limit on open files is the 1,024 that most users have."""
    limits = [f"--nofile=1024:{hard_limit}", "--nproc=2000", f"--data={2 << 30}"]
    world.wrapper = [
        *["timeout", str(DEADLINE), "prlimit", *limits, "unshare", "--map-root-user", "--net"],
        *["python", "-B", "crowd.py", str(queue), *as_own_user(world).split()],
    ]
    network = f'{{ ports = [{crowd.ECHO}, {crowd.HANGS}], hosts = ["127.0.0.1"] }}'
    return world.finish(*start(world, network, code, *flags))


CROWD = """
    print(*raise_limit())
    hanging = [connect("plain", HANGS) for _ in range(HANGING)]
    streams = [connect(ROUTE, ECHO) for _ in range(COUNT)]
    print(dict(collections.Counter(map(ask, streams, range(COUNT)))), flush=True)
"""


@pytest.mark.parametrize(
    ("count", "hanging", "route", "queue"),
    [
        (600, 0, "plain", 4096),
        pytest.param(5000, 500, "plain", 4096, marks=pytest.mark.slow),
        pytest.param(5000, 0, "plain", 16, marks=pytest.mark.slow),
        pytest.param(5000, 0, "tunnel", 4096, marks=pytest.mark.slow),
    ],
)
def test_a_crowd_is_carried_and_the_suite_keeps_its_limit(world, count, hanging, route, queue):
    code = f"COUNT, HANGING, ROUTE = {count, hanging, route}" + textwrap.dedent(CROWD)
    limit = count * 3
    result = run_in_own_network(world, code, hard_limit=limit, queue=queue).exits(0)
    assert "ulimit" not in result.stderr
    assert result.stdout.splitlines() == [f"1024 {limit}", str({"answered": count})]
    seen = contacts(result)
    assert seen[crowd.ECHO, "reached"] == count
    assert seen.get((crowd.HANGS, "unreachable"), 0) == hanging


def test_beyond_the_hard_limit_a_connection_is_reset_and_the_run_goes_on(world):
    code = """
        streams = [connect("plain", ECHO) for _ in range(600)]
        seen = collections.Counter(map(ask, streams, range(600)))
        print(seen["answered"], seen["reset"])
        for stream in streams:
            stream.close()
        # The relay has to notice these ends first.
        while ask(connect("plain", ECHO), 0) == "reset":
            pass
        print(*{ask(connect("plain", ECHO), number) for number in range(600)})
    """
    result = run_in_own_network(world, code, hard_limit=1024).exits(0)
    answered, were_reset, afterwards = result.stdout.split()
    assert int(answered) + int(were_reset) == 600 and afterwards == "answered"
    # Each takes two descriptors, and sealrun needs some for itself.
    assert 300 < int(answered) < 400
    assert contacts(result) == {(crowd.ECHO, "reached"): int(answered) + 601}
    assert "`ulimit -Hn`" in result.stderr and "did not answer" not in result.stderr
    assert result.run["libraries"]
