"""Servers on the host's loopback, each started by the test that uses it."""

import contextlib
import http.server
import socket
import socketserver
import threading

from harness import DEADLINE


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextlib.contextmanager
def serving(handler):
    server = Server(("127.0.0.1", 0), handler)
    server.port, server.seen = server.server_address[1], []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


class Shouting(socketserver.StreamRequestHandler):
    """Greets first, as a database does, and answers only once the client has finished."""

    timeout = DEADLINE

    def handle(self):
        self.wfile.write(b"hello ")
        self.server.seen.append(text := self.rfile.read())
        self.wfile.write(text.upper())


class Web(http.server.BaseHTTPRequestHandler):
    timeout = DEADLINE

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))


class Echoing(Web):
    """A site, and also a proxy that answers for every host itself."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers.get("Proxy-Authorization")))
        self.reply(200, self.path.encode() + self.body())

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers.get("Proxy-Authorization")))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = False


@contextlib.contextmanager
def closed_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
