"""An imitation of a Colab runtime, built from public reports of it."""

import shutil
import subprocess
from pathlib import Path

import hosts
from drivers import T4, Driver

# The real / cannot be given a /content, so the runtime gets a root of its own.
OWN_ROOT = """
    mount -t tmpfs -o mode=755 it root; mount --make-unbindable root
    for entry in /*; do
        if [ -L "$entry" ]; then cp -P "$entry" root
        elif [ -d "$entry" ]; then mkdir "root$entry"; mount --rbind "$entry" "root$entry"; fi
    done
    mount --make-private root
    mkdir -p root/content root/old; mount --bind content root/content
    pivot_root root root/old; umount --lazy /old; rmdir /old
"""


def system_python(world, packages):
    """Makes `python` the system's, and returns the mount that installs `packages` in it."""
    python = (world.tools.venv / "bin/python").resolve()
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site = subprocess.check_output([python, "-c", code], text=True).strip()
    if site.startswith("/usr/"):
        world.mkdir(world.folder / "tree" / site[1:])
    else:
        Path(site).mkdir(exist_ok=True)
    for name in ["python", "python3"]:
        world.link(world.folder / "tree/usr/local/bin" / name, python)
    return f"mount --bind {packages} {site}"


def imitate(world, packages=None, gpus=(T4,)):
    """From now on, commands run on Colab. `content` in the world's folder is its /content.

    That folder is on overlayfs, and the caller is root with Colab's capabilities. AppArmor denies a
    new /proc, and any mount whose source lies in /proc. There is no perf, no Landlock and no Rust.
    """
    world.sh("mkdir -p content upper work root")
    world.env |= {
        "PATH": f"/usr/local/bin:{world.tools.system_path}",
        "SEALRUN_HOME": str(world.folder / "content/state"),
        "COLAB_RELEASE_TAG": "imitation",
    }
    python = system_python(world, packages or next(world.tools.venv.glob("lib/*/site-packages")))
    driver = Driver(world, gpus).colab() if gpus else Driver(world, nodes="")
    cargo = shutil.which("cargo", path=world.env["PATH"])
    set_up = [
        driver.mounts(),
        python,
        f"mount --bind /dev/null {cargo}" if cargo else "",
        "mount --bind -o ro /usr/share /sys/fs/cgroup",
        f'start="$PWD"; cd {world.folder}',
        "mount -t overlay -o userxattr,lowerdir=content,upperdir=upper,workdir=work it content",
        OWN_ROOT,
        'cd "$start"',
    ]
    hosts.contain(world, "\n".join(set_up), uid=0)
    world.wrapper += ["setpriv", "--bounding-set", hosts.COLAB_CAPABILITIES]
    hosts.deny_mounts(world, "/proc/*")
    hosts.deny(world, "perf", "landlock")
