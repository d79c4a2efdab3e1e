"""As much of S3 as a remote needs, with Amazon's answers. `just test-team` has real servers."""

import contextlib
import hashlib
import re
import ssl
import subprocess
from urllib.parse import parse_qs, unquote, urlsplit

from servers import Web, serving


class Bucket(Web):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def refuse(self, status, code, message="", more="", **headers):
        body = f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>"
        self.reply(status, body.encode(), **headers)

    def answer(self):
        server, url, body = self.server, urlsplit(self.path), self.body()
        key, query = unquote(url.path), parse_qs(url.query, keep_blank_values=True)
        if len(body) < int(self.headers.get("Content-Length", 0)):
            raise ConnectionResetError
        server.seen.append((self.command, key))
        server.hosts.append(self.headers["Host"])
        signed = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", self.headers["Authorization"] or "")
        if server.key and not signed:
            return self.refuse(403, "AccessDenied")
        if server.key and signed[1] != server.key:
            return self.refuse(403, "InvalidAccessKeyId", signed[1])
        if not key.startswith("/models/"):
            return self.refuse(404, "NoSuchBucket", "The specified bucket does not exist")
        if signed and signed[2] != server.region:
            if "amazonaws" in self.headers["Host"]:
                return self.refuse(301, "PermanentRedirect", x_amz_bucket_region=server.region)
            region = f"<Region>{server.region}</Region>"
            return self.refuse(400, "AuthorizationHeaderMalformed", more=region)
        if signed and self.headers["X-Amz-Content-Sha256"] != hashlib.sha256(body).hexdigest():
            return self.refuse(400, "XAmzContentSHA256Mismatch")
        if failure := server.before(self.command, key):
            return failure(self) if callable(failure) else self.reply(failure)
        is_read = self.command in ("GET", "HEAD")
        if ("Get" if is_read else "Put") not in server.allowed:
            return self.refuse(403, "AccessDenied")
        return self.read(key) if is_read else self.write(key, query, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def read(self, key):
        if (content := self.server.files.get(key)) is None:
            if "List" in self.server.allowed:
                return self.refuse(404, "NoSuchKey")
            return self.refuse(403, "AccessDenied")
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2]), len(content) - 1)
            extent = f"bytes {first}-{last}/{len(content)}"
            return self.reply(206, content[first : last + 1], ETag='"1"', Content_Range=extent)
        return self.reply(200, content, ETag='"1"')

    def write(self, key, query, body):
        server = self.server
        if "uploads" in query:
            server.uploads[name := f"id/{len(server.seen)}+"] = {}
            return self.reply(200, f"<R><UploadId>{name}</UploadId></R>".encode())
        if "uploadId" not in query:
            if self.headers["If-None-Match"] == "*" and key in server.files:
                return self.refuse(412, "PreconditionFailed")
            server.files[key] = body
            return self.reply(200, ETag='"1"')
        if (parts := server.uploads.get(name := query["uploadId"][0])) is None:
            return self.refuse(404, "NoSuchUpload")
        if self.command == "PUT":
            parts[query["partNumber"][0]] = body
            return self.reply(200, ETag='"1"')
        del server.uploads[name]
        if self.command == "DELETE":
            return self.reply(204)
        numbers = re.findall(r"<PartNumber>(\d+)<", body.decode())
        server.files[key] = b"".join(parts[number] for number in numbers)
        if server.loses_last_answer:
            raise ConnectionResetError
        return self.reply(200, b'<R><ETag>"1"</ETag></R>')

    def do_CONNECT(self):
        """It is also the proxy, and answers for every host itself."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False


@contextlib.contextmanager
def bucket(world):
    """`before` may fail a request, by returning a status or a function that answers it."""
    with serving(Bucket) as server:
        server.files, server.uploads, server.hosts = {}, {}, []
        server.key, server.region, server.allowed = "the-key-id", "us-east-1", "Get Put List"
        server.before, server.loses_last_answer = lambda *_: None, False
        here = f"http://127.0.0.1:{server.port}"
        world.env |= {
            "AWS_ENDPOINT_URL": here,
            "AWS_ACCESS_KEY_ID": server.key,
            "AWS_SECRET_ACCESS_KEY": "the-secret-key",
            # Whatever goes wrong, no request leaves this machine.
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": here,
            "https_proxy": here,
        }
        yield server


def as_amazon(world, server, *regions):
    """Has the bucket answer as Amazon's hosts do, with TLS. Returns its certificate."""
    certificate, key = world.folder / "certificate.pem", world.folder / "key.pem"
    names = ",".join(f"DNS:s3.{region}.amazonaws.com" for region in regions)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(command.split() + files, check=True, capture_output=True)
    server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(certificate, key)
    del world.env["AWS_ENDPOINT_URL"]
    return certificate
