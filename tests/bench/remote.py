"""Times `golden push` and `pull` beside DVC, and counts what they move on a bad link.

`tests/rigs/team bench` starts it.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import real_s3
from links import link_to
from real_s3 import DVC
from timing import Side, medians, once, row

SEALRUN = os.environ["SEALRUN_BINARY"]


def measure(work, project, files):
    (project / "model").mkdir(parents=True)
    for number in range(files):
        with open(project / f"model/{number}.bin", "wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(1024 // files))
    script = f"git init -q; {DVC} init -q; {DVC} config core.check_update false; {DVC} add -q model"
    subprocess.run(["sh", "-ec", f"{script}; {SEALRUN} golden add model"], cwd=project, check=True)
    numbers = itertools.count()

    def empty_remote():
        address = f"s3://models/{files}-{next(numbers)}"
        (project / "sealrun.toml").write_text(f'golden.remote = "{address}"')
        add = [DVC, "remote", "add", "--quiet", "--default", "--force", "s3", address]
        subprocess.run(add, cwd=project, check=True)
        os.sync()

    def empty_caches():
        for cache in [work / "state/store", project / ".dvc/cache"]:
            shutil.rmtree(cache, ignore_errors=True)
        os.sync()

    # `dvc fetch` fills the cache and no more, as `golden pull` does.
    for verb, theirs, before in [("push", "push", empty_remote), ("pull", "fetch", empty_caches)]:
        commands = [[SEALRUN, "golden", verb], [DVC, theirs, "-q"]]
        sides = [Side(command, project, before) for command in commands]
        times, memory = medians(3, *sides, warm_up=0), once(sides[0])[1]
        title = f"`golden {verb}`, 1 GiB in {files} ({memory:.0f} MiB)"
        row(title, times[0], f"`dvc {theirs}`", times[1], 1)
        if verb == "push":
            once(Side(commands[1], project))

    for verb, before in [("push", empty_remote), ("pull", empty_caches)]:
        before()
        with link_to(8333, drops_every=50 << 20) as link:
            variables = os.environ | {"AWS_ENDPOINT_URL": link.address}
            subprocess.run([SEALRUN, "golden", verb], cwd=project, env=variables, check=True)
        title = f"`golden {verb}`, 1 GiB in {files}, with a drop every 50 MiB"
        print(f"{title}: {link.moved / (1 << 30):.3f} GiB moved (at most 1.2), {link.drops} drops")


with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sealrun-bench-") as folder:
    work = Path(folder)
    places = {"SEALRUN_HOME": f"{work}/state", "DVC_SITE_CACHE_DIR": f"{work}/dvc"}
    os.environ |= real_s3.VARIABLES | places
    with real_s3.server(work):
        for files in map(int, sys.argv[1:] or [4]):
            measure(work, work / f"project-{files}", files)
