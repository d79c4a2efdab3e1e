"""The two ends of connections that end in every way. The same code runs with and without a relay.

Each case is a pair of functions, and is played twice, so that the client and the server each get
both parts. The two wait for each other over a connection of their own.
"""

import errno
import fcntl
import hashlib
import json
import os
import random
import select
import socket
import struct
import sys
import time

PATIENCE = 30
DATA = random.Random(0).randbytes(1 << 20)
SIOCOUTQNSD = 0x894B


def read_head(stream):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += (byte := stream.recv(1))
        assert byte, head
    return head


def connect(route, port):
    """A connection to `port`, which is `plain` or goes through the proxy: a `tunnel` or `http`."""
    first_port = port if route == "plain" else int(os.environ["http_proxy"].rpartition(":")[2])
    stream = socket.create_connection(("127.0.0.1", first_port), PATIENCE)
    if route == "tunnel":
        stream.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % port)
        assert b" 200 " in read_head(stream)
    elif route == "http":
        request = b"POST http://127.0.0.1:%d/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        stream.sendall(request % port)
    return stream


def accept(route, listener):
    """On the route `upstream`, the server is also the caller's own proxy."""
    listener.settimeout(PATIENCE)
    stream = listener.accept()[0]
    stream.settimeout(PATIENCE)
    if route in ("http", "upstream"):
        read_head(stream)
    if route == "upstream":
        stream.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return stream


def describe(data, ending="end"):
    return f"{len(data)} {hashlib.sha256(data).hexdigest()[:8]} {ending}"


def read_all(stream):
    data = bytearray()
    try:
        while chunk := stream.recv(1 << 16):
            data += chunk
    except OSError as error:
        return describe(data, errno.errorcode.get(error.errno, "timeout"))
    return describe(data)


def write_until_error(stream):
    try:
        for _ in range(1000):
            stream.sendall(DATA)
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")
    return "no error"


def fill(stream):
    """Writes until nothing more is taken, and returns what was."""
    count = 0
    while select.select([], [stream], [], 0.05)[1]:
        count += stream.send(memoryview(DATA)[count % len(DATA) :])
        assert count < 128 << 20, "the writer is never held up"
    return (DATA * (count // len(DATA) + 1))[:count]


def wait_until_sent(stream):
    deadline = time.monotonic() + PATIENCE
    while fcntl.ioctl(stream, SIOCOUTQNSD, bytes(4)) != bytes(4):
        assert time.monotonic() < deadline
        time.sleep(0.001)


def reset(stream):
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.close()


def pending_error(stream):
    """Waits for an error without reading or writing."""
    poll = select.poll()
    poll.register(stream, select.POLLERR)
    poll.poll(PATIENCE * 1000)
    return errno.errorcode.get(stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


class Partner:
    def __init__(self, stream):
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream, self.lines = stream, stream.makefile()

    def meet(self, news=None):
        """Returns the other end's news, once it has come here too."""
        self.stream.sendall(json.dumps(news).encode() + b"\n")
        return json.loads(self.lines.readline())


def reads(stream, partner):
    return read_all(stream)


def reads_later(stream, partner):
    sent = partner.meet()
    return read_all(stream) == sent


def answers_after_the_end(stream, partner):
    seen = read_all(stream)
    stream.sendall(DATA)
    return seen


def writes(stream, partner):
    return write_until_error(stream)


def writes_after_the_end(stream, partner):
    return read_all(stream), write_until_error(stream)


def idles_after_the_end(stream, partner):
    seen = read_all(stream)
    partner.meet()
    return seen, pending_error(stream)


def is_blocked_and_then_reads(stream, partner):
    fill(stream)
    partner.meet()
    return read_all(stream)


def closes(stream, partner):
    stream.sendall(DATA)


def half_closes(stream, partner):
    stream.sendall(DATA)
    stream.shutdown(socket.SHUT_WR)
    return read_all(stream)


def half_closes_and_reads(stream, partner):
    stream.shutdown(socket.SHUT_WR)
    return read_all(stream)


def resets(stream, partner):
    reset(stream)


def resets_after_data(stream, partner):
    stream.sendall(DATA)
    wait_until_sent(stream)
    reset(stream)


def resets_after_the_end(stream, partner):
    read_all(stream)
    resets_after_data(stream, partner)


def half_closes_and_resets(stream, partner):
    stream.shutdown(socket.SHUT_WR)
    partner.meet()
    reset(stream)


def answers_without_reading(stream, partner):
    partner.meet()
    stream.sendall(b"too large")
    # Closing with unread data is a reset too.
    stream.close()


def is_blocked_and_closes(stream, partner):
    sent = fill(stream)
    stream.close()
    partner.meet(describe(sent))


CASES = [
    (closes, reads),
    (closes, writes_after_the_end),
    (half_closes, answers_after_the_end),
    (resets, reads),
    (resets, writes),
    (resets_after_data, reads),
    (resets_after_the_end, half_closes_and_reads),
    (half_closes_and_resets, idles_after_the_end),
    (answers_without_reading, is_blocked_and_then_reads),
    (is_blocked_and_closes, reads_later),
]


def play(side, open_stream):
    """Returns what each end saw in each case. The client's `side` is 0, and the server's 1."""
    seen = {}
    with open_stream() as control:
        partner = Partner(control)
        for parts in [*CASES, *(case[::-1] for case in CASES)]:
            with open_stream() as stream:
                partner.meet()
                own = parts[side](stream, partner)
            name = f"the client {parts[0].__name__}, the server {parts[1].__name__}"
            seen[name] = [own, partner.meet(own)][:: -1 if side else 1]
    return json.loads(json.dumps(seen))


def play_client(route, port):
    return play(0, lambda: connect(route, port))


def play_server(route, listener):
    return play(1, lambda: accept(route, listener))


if __name__ == "__main__":
    part, route, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if part == "client":
        play_client(route, port)
    else:
        with socket.create_server(("127.0.0.1", port)) as listener:
            print("ready", flush=True)
            play_server(route, listener)
