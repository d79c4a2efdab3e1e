"""Prints what DVC itself makes of each output of the project here. It runs in DVC's Python."""

import json
import os
import sys

from dvc.repo import Repo


def answer(repo, out):
    found = {"recorded": out.hash_info.value}
    try:
        found["hash"] = out.get_hash().value
        found["is_changed"] = bool(out.workspace_status())
        files = repo.dvcignore.find(repo.fs, out.fs_path) if out.isdir() else [out.fs_path]
        found["files"] = sorted(os.path.relpath(file) for file in files)
    except Exception as error:
        found |= {"error": repr(error), "is_changed": True}
    return found


def main():
    failed = {}
    with Repo() as repo:
        repo.stage_collection_error_handler = lambda file, error: failed.update({file: repr(error)})
        outputs = {os.path.relpath(out.fs_path): answer(repo, out) for out in repo.index.outs}
    json.dump({"outputs": outputs, "failed": failed}, sys.stdout)


if __name__ == "__main__":
    main()
