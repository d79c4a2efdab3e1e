"""A bad link in front of a server on loopback: it can be slow, stall, or drop."""

import contextlib
import socket
import socketserver
import struct
import threading
import time

from harness import DEADLINE
from servers import serving

CHUNK = 64 << 10


class Link(socketserver.BaseRequestHandler):
    def handle(self):
        link = self.server
        with socket.create_connection(("127.0.0.1", link.target)) as server:
            ends = (self.request, server)
            for end in ends:
                end.settimeout(DEADLINE)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # What waits in this buffer counts as moved, and is lost in a drop.
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK)
            is_cut = threading.Event()
            with link.lock:
                link.open[ends] = is_cut
            back = threading.Thread(target=self.carry, args=(server, self.request, is_cut))
            back.daemon = True
            back.start()
            self.carry(self.request, server, is_cut)
            back.join(DEADLINE)
            with link.lock:
                link.open.pop(ends, None)
            self.request.close()

    def carry(self, source, sink, is_cut):
        link = self.server
        with contextlib.suppress(OSError):
            while (chunk := source.recv(CHUNK)) and not is_cut.is_set():
                if link.stalls_at is not None and link.moved >= link.stalls_at:
                    link.is_released.wait(DEADLINE)
                with link.lock:
                    if link.bytes_a_second:
                        # This is the link's speed, and no wait for something to happen.
                        time.sleep(len(chunk) / link.bytes_a_second)
                    link.moved += len(chunk)
                    if link.drops_every and link.moved // link.drops_every > link.drops:
                        link.drops += 1
                        cut_all(link)
                        return
                sink.sendall(chunk)
        if not is_cut.is_set():
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)


def cut_all(link):
    for ends, is_cut in link.open.items():
        is_cut.set()
        for end in ends:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)
    link.open.clear()


@contextlib.contextmanager
def link_to(port, drops_every=None, bytes_a_second=None, stalls_at=None):
    """All connections share it, so a drop resets them all. `moved` counts both directions."""
    with serving(Link) as link:
        link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, CHUNK)
        link.target, link.address = port, f"http://127.0.0.1:{link.port}"
        link.drops_every, link.bytes_a_second = drops_every, bytes_a_second
        link.stalls_at, link.is_released = stalls_at, threading.Event()
        link.lock, link.open, link.moved, link.drops = threading.Lock(), {}, 0, 0
        try:
            yield link
        finally:
            link.is_released.set()
            with link.lock:
                cut_all(link)
