"""Changing evidence by hand."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path


def copy(world, evidence):
    folder = Path(tempfile.mkdtemp(dir=world.folder))
    shutil.copytree(evidence, folder, dirs_exist_ok=True)
    return folder


def rewritten(world, evidence, changes):
    """A copy with these values at these dotted paths of its record, and checksums to match."""
    folder = copy(world, evidence)
    old = (folder / "record.json").read_bytes()
    record = json.loads(old)
    for path, value in changes.items():
        *above, last = (int(key) if key.isdigit() else key for key in path.split("."))
        place = record
        for key in above:
            place = place[key]
        place[last] = value
    new = json.dumps(record).encode()
    (folder / "record.json").write_bytes(new)
    hashes = (hashlib.sha256(it).hexdigest() for it in (old, new))
    (folder / "SHA256SUMS").write_text((folder / "SHA256SUMS").read_text().replace(*hashes))
    return folder
