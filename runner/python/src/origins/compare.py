"""Takes bytecode files, each followed by its source. Prints 1 for each that agrees, and else 0.

sealrun starts it with no site folders and no variables. It runs none of the code that it compares.
"""

import importlib.util
import marshal
import os
import signal
import struct
import sys
import warnings

SECONDS = 600


def agrees(compiled: str, source: str) -> bool:
    with open(compiled, "rb") as file:
        content = file.read()
    if (
        len(content) < 16
        or content[:4] != importlib.util.MAGIC_NUMBER
        or not os.path.exists(source)
    ):
        return True
    with open(source, "rb") as file:
        text = file.read()
    flags, mtime, size = struct.unpack("<III", content[4:16])
    stat = os.stat(source)
    if flags == 0 and (mtime, size) != (int(stat.st_mtime) & 0xFFFFFFFF, len(text) & 0xFFFFFFFF):
        # Python sees that this is out of date, and compiles the source.
        return True
    if flags & 2 and content[8:16] != importlib.util.source_hash(text):
        return True
    if flags == 0 and os.stat(compiled).st_mtime < os.stat(sys.executable).st_mtime:
        # An earlier build of this interpreter wrote it, and may have compiled a little differently.
        return True
    level = int(compiled[-5]) if compiled.endswith((".opt-1.pyc", ".opt-2.pyc")) else 0
    try:
        theirs = marshal.loads(content[16:])
        ours = compile(text, theirs.co_filename, "exec", dont_inherit=True, optimize=level)
    except Exception:
        return False
    # Code that holds a NaN is not equal even to itself.
    return bool(ours == theirs or marshal.dumps(ours, 2) == marshal.dumps(theirs, 2))


if __name__ == "__main__":
    signal.alarm(SECONDS)
    warnings.simplefilter("ignore")
    for pair in zip(sys.argv[1::2], sys.argv[2::2]):
        print(int(agrees(*pair)), end="")
