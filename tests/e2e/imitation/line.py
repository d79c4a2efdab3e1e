"""line.py FOLDER COMMAND...: the line between two machines, with COMMAND at its far end.

It adds the bytes that it has carried to FOLDER/traffic. If FOLDER/cuts has lines such as `up N` or
`down N`, it uses the first one up, and breaks once it has carried that many bytes. While
FOLDER/down exists, it carries nothing, and breaks any connection that it has.
"""

import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

FOLDER = Path(sys.argv[1])
carried = {"up": 0, "down": 0}
ending = threading.Lock()


def log(line):
    with (FOLDER / "traffic").open("a") as traffic:
        traffic.write(f"{line}\n")


def end(status):
    # Only the first thread to get here goes on.
    ending.acquire()
    log(f"{carried['up']} {carried['down']}")
    os._exit(status)


def carry(direction, source, target):
    limit = int(cut[1]) if cut[:1] == [direction] else sys.maxsize
    try:
        while not (FOLDER / "down").exists() and carried[direction] < limit:
            if select.select([source], [], [], 0.02)[0]:
                chunk = os.read(source, min(1 << 16, limit - carried[direction]))
                if not chunk:
                    return os.close(target)
                carried[direction] += len(chunk)
                while chunk:
                    chunk = chunk[os.write(target, chunk) :]
    except BrokenPipeError:
        return None
    return end(255)


if (FOLDER / "down").exists():
    print("ssh: connect to host lab: No route to host", file=sys.stderr)
    sys.exit(255)
# ssh hangs up on its proxy as it exits, and the line then ends by itself.
signal.signal(signal.SIGHUP, lambda *_: None)
log("open")
cuts = (FOLDER / "cuts").read_text().splitlines()
(FOLDER / "cuts").write_text("".join(f"{line}\n" for line in cuts[1:]))
cut = cuts[0].split() if cuts else []
(far_input, to_far), (from_far, far_output) = os.pipe(), os.pipe()
# The far side is another machine, so no signal to this side's process group reaches it.
far = subprocess.Popen(sys.argv[2:], stdin=far_input, stdout=far_output, start_new_session=True)
os.close(far_input)
os.close(far_output)
threading.Thread(target=carry, args=["up", 0, to_far], daemon=True).start()
carry("down", from_far, 1)
end(far.wait())
