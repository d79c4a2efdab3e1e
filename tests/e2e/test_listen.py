"""`run --listen` opens one port of the host's loopback inwards."""

import socket

import pytest
from harness import DEADLINE, read_until
from hosts import imitate
from servers import Shouting, serving

# As a debugger does, it waits for a client. It answers once the client has finished.
SERVER = """
import socket, sys
address, port = sys.argv[1], int(sys.argv[2])
family = socket.AF_INET6 if ":" in address else socket.AF_INET
with socket.create_server((address, port), family=family) as server:
    print("ready", flush=True)
    for _ in range(2):
        with server.accept()[0] as client:
            client.sendall(client.makefile("rb").read().upper())
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ask(port, text):
    with socket.create_connection(("127.0.0.1", port), timeout=DEADLINE) as client:
        client.sendall(text)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


@pytest.mark.parametrize(
    ("level", "address", "flags"),
    [
        ("full", "127.0.0.1", ["--repeat", "2"]),
        ("full", "::1", []),
        ("full", "127.0.0.1", ["--network", "on"]),
        ("shared-proc", "0.0.0.0", []),
        ("guarded", "127.0.0.1", []),
    ],
)
def test_a_client_on_the_host_reaches_the_suite(world, level, address, flags):
    imitate(world, level)
    port, project = free_port(), world.project({})
    command = ["python", "-c", SERVER, address, str(port)]
    process, out = project.start("run", "--listen", str(port), *flags, "--", *command)
    for _ in range(2 if "--repeat" in flags else 1):
        read_until(process.stdout, b"ready")
        # The port is open on no other address of the host.
        socket.create_server(("127.0.0.2", port)).close()
        assert [ask(port, b"step"), ask(port, b"x" * 300_000)] == [b"STEP", b"X" * 300_000]
    result = world.finish(process, out).exits(0)
    assert f"--listen {port}" in result.record["terms"]["departures"]


def test_a_client_is_reset_while_the_suite_does_not_listen(world):
    port = free_port()
    process, out, _ = world.project({}).start_and_wait("true", "--listen", str(port))
    with pytest.raises(ConnectionResetError):
        socket.create_connection(("127.0.0.1", port), timeout=DEADLINE).recv(1)
    process.stdin.write(b"\n")
    world.finish(process, out).exits(0)


def test_a_port_that_cannot_be_opened_is_refused_before_anything_runs(world):
    project = world.project({})
    with serving(Shouting) as server:
        port = str(server.port)
        result = project.shell("echo ran", "--listen", port).exits(125)
        assert f"cannot listen on port {port}" in result.stderr and result.stdout == ""
    assert project.shell("echo ran", "--listen", port).exits(0).stdout == "ran\n"
    assert "leads out" in project.shell("true", "--listen", port, "--network", port).exits(2).stderr
    project.shell("true", "--listen", "0").exits(2)
    for command in ["verify", "audit", "prove"]:
        result = project.sealrun(command, "--listen", port, "--", "true").exits(2)
        assert "only `sealrun run`" in result.stderr
