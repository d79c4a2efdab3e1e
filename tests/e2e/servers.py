"""Servers on the host's loopback, each started by the test that uses it."""

import contextlib
import http.server
import re
import socket
import socketserver
import threading
from urllib.parse import parse_qs, unquote, urlsplit

from harness import DEADLINE


@contextlib.contextmanager
def serving(handler):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
    server.daemon_threads, server.port, server.seen = True, server.server_address[1], []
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


class Bucket(Web):
    """As much of S3 as a remote needs. `just test-team` has a real server."""

    def answer(self):
        server, url, body = self.server, urlsplit(self.path), self.body()
        key, query = unquote(url.path), parse_qs(url.query, keep_blank_values=True)
        server.seen.append((self.command, key))
        if server.key and f"Credential={server.key}/" not in self.headers.get("Authorization", ""):
            return self.reply(403, self.headers.get("Authorization", "").encode())
        if status := server.before(self.command, key):
            return self.reply(status)
        tags = {"ETag": '"1"', "Last_Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if "uploads" in query:
            server.parts[key] = {}
            return self.reply(200, b"<R><UploadId>1</UploadId></R>")
        if self.command == "DELETE":
            return self.reply(204)
        if "partNumber" in query:
            server.parts[key][int(query["partNumber"][0])] = body
            return self.reply(200, **tags)
        if self.command in ("PUT", "POST"):
            parts = sorted(server.parts[key].items()) if self.command == "POST" else [(0, body)]
            server.files[key] = b"".join(part for _, part in parts)
            return self.reply(200, b'<R><ETag>"1"</ETag></R>', **tags)
        if (content := server.files.get(key)) is None:
            return self.reply(404)
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            tags["Content_Range"] = f"bytes {span[1]}-{span[2]}/{len(content)}"
            return self.reply(206, content[int(span[1]) : int(span[2]) + 1], **tags)
        self.reply(200, content, **tags)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


@contextlib.contextmanager
def bucket(world):
    """`before` may return a status with which to fail a request."""
    with serving(Bucket) as server:
        server.files, server.parts, server.key = {}, {}, "the-key-id"
        server.before = lambda *_: None
        world.env |= {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ACCESS_KEY_ID": server.key,
            "AWS_SECRET_ACCESS_KEY": "the-secret-key",
        }
        yield server


@contextlib.contextmanager
def closed_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]
