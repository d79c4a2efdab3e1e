"""As much of the Hugging Face Hub and its Xet storage as the real library needs to download."""

import hashlib
import json
import re
from urllib.parse import unquote, urlsplit

from servers import Web

KIND = "(?P<kind>model|dataset|space|kernel)s"
REPOSITORY = r"(?P<name>[\w.-]+/[\w.-]+)"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def xet_hash(content):
    """Not the real one, which the library takes on trust. Like that, it is not the SHA-256."""
    return hashlib.blake2s(content).hexdigest()


def is_in_lfs(name):
    return name.endswith(".bin")


def git_id(name, content):
    """The repository `org/modern` stands for one that git keeps with SHA-256."""
    algorithm = "sha256" if name == "org/modern" else "sha1"
    return hashlib.new(algorithm, b"blob %d\0" % len(content) + content).hexdigest()


def commit_of(name, files):
    return git_id(name, repr((name, files)).encode())


def as_chunk(content):
    """Xet's header has a version, the stored length, the compression, and the real length."""
    length = len(content).to_bytes(3, "little")
    return b"\0" + length + b"\0" + length + content


class Hub(Web):
    """`server.repositories` has, for each kind and name, the files of each branch."""

    def do_GET(self):
        routes = {
            r"/api/.*/xet-read-token/.*": self.token,
            r"/v1/reconstructions/(?P<wanted>\w+)": self.reconstruction,
            r"/xorbs/(?P<wanted>\w+)": self.chunks,
            rf"/api/{KIND}/{REPOSITORY}(?:/revision/(?P<revision>.+))?": self.info,
            rf"/api/{KIND}/{REPOSITORY}/tree/(?P<revision>\w+)": self.tree,
            rf"(?:/{KIND})?/{REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<file>.+)": self.resolve,
        }
        for pattern, answer in routes.items():
            if match := re.fullmatch(pattern, urlsplit(self.path).path):
                return answer(**{key: unquote(it) for key, it in match.groupdict().items() if it})
        return self.reply(404)

    do_HEAD = do_GET

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server.port}"

    def json(self, value):
        self.reply(200, json.dumps(value).encode(), Content_Type="application/json")

    def files(self, kind, name, revision):
        branches = self.server.repositories[kind, name]
        return (branches | {commit_of(name, it): it for it in branches.values()})[revision]

    def info(self, kind, name, revision="main"):
        self.json({"id": name, "sha": commit_of(name, self.files(kind, name, revision))})

    def tree(self, kind, name, revision):
        entries = []
        for file, content in self.files(kind, name, revision).items():
            size = len(content)
            entry = {"type": "file", "path": file, "size": size, "oid": git_id(name, content)}
            if is_in_lfs(file):
                entry["oid"] = git_id(name, b"a pointer to " + content)
                entry["lfs"] = {"size": size, "oid": sha256(content), "pointerSize": 130}
                entry["xetHash"] = xet_hash(content)
            entries.append(entry)
        self.json(entries)

    def resolve(self, name, revision, file, kind="model"):
        files = self.files(kind, name, revision)
        headers = {"X_Repo_Commit": commit_of(name, files)}
        if file not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", **headers)
        content = files[file]
        if is_in_lfs(file):
            headers["X_Linked_Etag"] = f'"{sha256(content)}"'
            headers["X_Xet_Hash"] = xet_hash(content)
            headers["X_Xet_Refresh_Route"] = f"{self.url}/api/{kind}s/{name}/xet-read-token/main"
        return self.reply(200, content, ETag=f'"{git_id(name, content)}"', **headers)

    def token(self):
        expiry = 1 << 32
        self.reply(
            200, X_Xet_Cas_Url=self.url, X_Xet_Access_Token="t", X_Xet_Token_Expiration=expiry
        )

    def content(self, wanted):
        revisions = (
            it for branches in self.server.repositories.values() for it in branches.values()
        )
        return next(it for files in revisions for it in files.values() if xet_hash(it) == wanted)

    def reconstruction(self, wanted):
        content, chunks = self.content(wanted), {"start": 0, "end": 1}
        asked = re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))
        if int(asked[1]) >= len(content):
            return self.reply(416)
        span = {"start": 0, "end": len(as_chunk(content)) - 1}
        source = {"range": chunks, "url": f"{self.url}/xorbs/{wanted}", "url_range": span}
        term = {"hash": wanted, "unpacked_length": len(content), "range": chunks}
        answer = {"offset_into_first_range": 0, "terms": [term], "fetch_info": {wanted: [source]}}
        return self.json(answer)

    def chunks(self, wanted):
        self.reply(206, as_chunk(self.content(wanted)))
