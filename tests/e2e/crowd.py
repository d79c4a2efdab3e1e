"""A server and a client for thousands of connections, in a network of their own.

`crowd.py QUEUE COMMAND...` serves for as long as the command runs. The test starts it in a new
network namespace, so its ports are free.
"""

import contextlib
import fcntl
import resource
import selectors
import socket
import struct
import subprocess
import sys
import threading

ECHO, HANGS = 7001, 7002
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@contextlib.contextmanager
def hanging_port(port=0):
    """A server whose queue is full, so that connecting to it neither succeeds nor fails."""
    with (
        socket.create_server(("127.0.0.1", port), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        yield listener


def raise_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard


def echo(listener):
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
                continue
            with contextlib.suppress(ConnectionError):
                if data := key.fileobj.recv(100):
                    key.fileobj.sendall(data)
                    continue
            selector.unregister(key.fileobj)
            key.fileobj.close()


def host(queue, command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    limits = raise_limit()
    listener = socket.create_server(("127.0.0.1", ECHO), backlog=queue)
    threading.Thread(target=echo, args=[listener], daemon=True).start()
    with hanging_port(HANGS):
        return subprocess.call(["prlimit", "--nofile={}:{}".format(*limits), *command])


def ask(stream, number):
    question = b"%d" % number
    try:
        stream.sendall(question)
        return "answered" if stream.recv(100) == question else "wrong"
    except ConnectionError:
        return "reset"


if __name__ == "__main__":
    sys.exit(host(int(sys.argv[1]), sys.argv[2:]))
