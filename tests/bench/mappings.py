"""What watching for a CUDA context costs a suite that maps many data files."""

import os
import subprocess
from pathlib import Path

from projects import SEALRUN, repository
from timing import Side, medians, row

IMITATION = Path(__file__).resolve().parents[1] / "e2e/imitation"
FILES = 100_000
SUITE = f"""
import mmap, sys
for number in range({FILES}):
    with open(f"{{sys.argv[1]}}/{{number // 1000}}/{{number}}", "rb") as file:
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            assert data[0] == ord("x")
"""


def imitate_gpu(work):
    """Returns the words that start a command on a host with the imitation driver."""
    driver, dev = work / "driver", work / "dev"
    for folder in driver, dev / "shm":
        folder.mkdir(parents=True)
    flags = ['-DDRIVER_VERSION="555.1"', '-DDEVICES="GPU-1 0 9 7.5 T4"', "-DMAPS_UVM=WITH_CONTEXT"]
    flags += ["-DWSL=0", "-DSTATUS=0", "-DCONTEXT_STATUS=0", "-shared", "-fPIC"]
    for source, name in [("cuda.c", "libcuda.so"), ("nvml.c", "libnvidia-ml.so")]:
        product = driver / f"{name}.555.1"
        subprocess.run(["cc", *flags, IMITATION / source, "-o", product], check=True)
        (driver / f"{name}.1").symlink_to(product.name)
    for name in ["nvidiactl", "nvidia0", "nvidia-uvm", "null", "urandom"]:
        (dev / name).touch()
    binds = "; ".join(f"mount --bind /dev/{name} {dev}/{name}" for name in ["null", "urandom"])
    script = f'{binds}; mount --rbind {dev} /dev; LD_LIBRARY_PATH={driver} exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh"]


def mappings(work):
    # On the PATH, the files are shown read-only, so that neither an overlay nor inotify adds noise.
    data = work / "data/bin"
    for number in range(FILES):
        file = data / str(number // 1000) / str(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("x")
    os.sync()
    project, host = repository(work / "project"), imitate_gpu(work)
    host += ["env", f"PATH={data}:/usr/bin:/bin"]
    command = ["python3", "-c", SUITE, data]
    for capture in ["perf", "seccomp", "sample"]:
        run = [*host, SEALRUN, "run", "--capture", capture, "--profile"]
        sides = (Side([*run, profile, "--", *command], project) for profile in ["gpu", "cpu"])
        ours, theirs = medians(21, *sides)
        row(f"mapping {FILES:,} data files under `gpu`, `{capture}`", ours, "`cpu`", theirs, 1.05)
