"""A small project with a golden artifact."""

import hashlib

from harness import PASSING

MODEL = {"model/weights.bin": "trained", "model/sub/vocab.txt": "words"}
IGNORE = {".gitignore": "/model\n/runs\n__pycache__\n.pytest_cache"}


def add(project, *arguments):
    project.sealrun("golden", "add", "model", *arguments).exits(0)
    return project.commit()


def doing(project, body):
    return project.commit({"test_ok.py": f"import os, shutil\ndef test_it():\n    {body}"})


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder.parent)): path.read_text() for path in files}


def stored(world, text):
    digest = hashlib.sha256(text.encode()).hexdigest()
    return world.state / "store/objects" / digest[:2] / digest[2:]


def with_model(world):
    return add(world.project(PASSING | IGNORE).write(MODEL), "--mutable", "cache/*")


def versions(project):
    """The reason for each saved version of the model, by digest."""
    rows = project.sealrun("golden", "log", "model").exits(0).stdout.splitlines()[1:]
    return {row[2:].split()[0]: row[2:].split()[2] for row in rows}
