"""Small images, made of the host's own shell and tools."""

import functools
import gzip
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


class Link(str):
    kind = tarfile.SYMTYPE


class Twin(str):
    kind = tarfile.LNKTYPE


def tar(entries):
    """A value is a file's content, a Link, a Twin, or None for a folder."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, value in entries.items() if isinstance(entries, dict) else entries:
            member, content = tarfile.TarInfo(name), b""
            member.mode, member.mtime = 0o4555, 1_000_000_000
            if isinstance(value, Link | Twin):
                member.type, member.linkname = value.kind, str(value)
            elif value is None:
                member.type = tarfile.DIRTYPE
            else:
                content = value.encode() if isinstance(value, str) else value
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


@functools.cache
def system():
    entries = {"etc/os-release": "tiny", "bin": Link("usr/bin")}
    for name in ["sh", "cat", "stat"]:
        program = shutil.which(name, path="/usr/bin:/bin")
        entries[f"usr/bin/{name}"] = Path(program).read_bytes()
        for library in re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True)):
            entries[library[1:]] = Path(library).read_bytes()
    return entries


def sha256(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def zstd(content):
    """One frame of raw blocks, after a frame to skip."""
    blocks = [content[at : at + 65536] for at in range(0, len(content), 65536)]
    heads = [
        (len(it) << 3 | (n == len(blocks))).to_bytes(3, "little") for n, it in enumerate(blocks, 1)
    ]
    frame = b"".join(head + block for head, block in zip(heads, blocks, strict=True))
    return b"\x50\x2a\x4d\x18\0\0\0\0" + b"\x28\xb5\x2f\xfd\x00\x38" + frame


def config(layers, env=(), architecture=ARCHITECTURE):
    contents = {"diff_ids": [sha256(layer) for layer in layers]}
    about = {"os": "linux", "architecture": architecture, "config": {"Env": list(env)}}
    return json.dumps(about | {"rootfs": contents}).encode()


class Layout(dict):
    """The files of an OCI layout."""

    def blob(self, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self["blobs/" + sha256(content).replace(":", "/")] = content
        return {"digest": sha256(content), "size": len(content)}

    def image(self, *layers, **about):
        packers = [lambda it: gzip.compress(it, 1, mtime=0), zstd, bytes]
        layers = [tar(layer) for layer in layers]
        blobs = [self.blob(packers[n % 3](layer)) for n, layer in enumerate(layers)]
        return self.blob({"config": self.blob(config(layers, **about)), "layers": blobs})

    def index(self, *entries):
        return self | {"oci-layout": "{}", "index.json": json.dumps({"manifests": entries})}


def layout(*layers, **about):
    files = Layout()
    return files.index(files.image(*layers, **about))


def saved(*layers, **about):
    """The files of a `docker save` archive."""
    layers = [tar(layer) for layer in layers]
    settings = config(layers, **about)
    name = sha256(settings)[7:] + ".json"
    files = {f"{n}/layer.tar": Link(f"../{n}.tar") for n in range(len(layers))}
    manifest = [{"Config": name, "RepoTags": ["tiny:1"], "Layers": list(files)}]
    files |= {f"{n}.tar": layer for n, layer in enumerate(layers)}
    return files | {name: settings, "manifest.json": json.dumps(manifest)}


def write(world, name, files):
    """A name that ends in .tar or .tar.gz gets an archive, and any other a folder."""
    if ".tar" in name:
        packed = tar(files)
        return world.write(
            world.folder / name, gzip.compress(packed, 1) if ".gz" in name else packed
        )
    for file, content in files.items():
        world.write(world.folder / name / file, content)
    return world.folder / name
