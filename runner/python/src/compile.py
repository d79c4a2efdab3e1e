"""Compiles the modules that task.json names, and leaves the bytecode of the Nth as N.pyc.

sealrun starts it with no site folders and no variables, so none of the project's code runs.
"""

import importlib.util
import json
import marshal
import os
import struct
import sys
import types
import warnings

HERE = os.path.dirname(os.path.abspath(__file__))


def compiled(number: int, source: str, tag: str) -> "types.CodeType | None":
    if tag == sys.implementation.cache_tag:
        with open(source, "rb") as file:
            return compile(file.read(), source, "exec", dont_inherit=True)
    import sealrun_rewriter

    code = sealrun_rewriter.rewritten(source, tag)
    with open(f"{HERE}/{number}.theirs", "rb") as file:
        theirs = marshal.loads(file.read()[16:])
    # A setting or a plugin can change how a module is rewritten, and the suite must get the same.
    return code if code == theirs and theirs.co_filename == source else None


def write(number: int, source: str, tag: str) -> None:
    # A suite that turns warnings into errors must meet those that compiling gives.
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        code = compiled(number, source, tag)
    if code is None or any(warning.filename == source for warning in given):
        return
    stat = os.stat(source)
    header = struct.pack("<III", 0, int(stat.st_mtime) & 0xFFFFFFFF, stat.st_size & 0xFFFFFFFF)
    with open(f"{HERE}/{number}.part", "wb") as file:
        file.write(importlib.util.MAGIC_NUMBER + header + marshal.dumps(code))
    os.rename(f"{HERE}/{number}.part", f"{HERE}/{number}.pyc")


def main() -> int:
    with open(f"{HERE}/task.json", encoding="utf-8") as file:
        task = json.load(file)
    sys.path += [HERE, *task["sites"]]
    modules = list(enumerate(task["modules"]))
    workers = min(len(os.sched_getaffinity(0)), 16, len(modules) // 20 + 1)
    for worker in range(workers):
        if os.fork() == 0:
            for number, (source, tag) in modules[worker::workers]:
                try:
                    write(number, source, tag)
                except Exception:
                    # The suite compiles this one itself.
                    continue
            os._exit(0)
    return int(any([os.wait()[1] for _ in range(workers)]))


if __name__ == "__main__":
    sys.exit(main())
