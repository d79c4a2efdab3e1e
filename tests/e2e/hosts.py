"""Imitations of the hosts that users have. Each lives in namespaces or a filter of its own."""

import functools
import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from harness import read_until, wait_for

SOURCES = Path(__file__).resolve().parent / "imitation"
# Containers cover files of /proc, and the kernel then refuses a new one.
COVER_PROC = "mount --bind /dev/null /proc/cmdline"
# Colab's root has CapEff=a82c25fb: Docker's usual set, with SYS_ADMIN and SYS_PTRACE.
COLAB_CAPABILITIES = ",".join(["-all", *(f"+cap_{n}" for n in range(32) if 0xA82C25FB >> n & 1)])

levels = pytest.mark.parametrize("level", ["full", "shared-proc", "guarded"])
lower_levels = pytest.mark.parametrize("level", ["shared-proc", "guarded"])


@functools.cache
def compiled(folder, source, *flags):
    product = folder / hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:12]
    subprocess.run(["cc", *flags, SOURCES / source, "-o", product], check=True)
    return product


def build(world, source, *flags):
    """Compiles once for each test process."""
    return compiled(world.tools.sealrun.parent, source, *flags)


def deny(world, *calls):
    world.wrapper += [build(world, "deny.c"), ",".join(calls)]


def deny_mounts(world, *sources):
    """As an AppArmor profile can, denies each mount whose source matches one of these patterns."""
    world.wrapper += [build(world, "apparmor.c"), ",".join(sources)]


def contain(world, set_up="", uid=None, cover_proc=True):
    """As in a container, the mounts belong to a user namespace above sealrun's."""
    uid = world.uid if uid is None else uid
    enter = f'exec unshare --map-user={uid} --map-group={uid} "$@"'
    world.with_own_mounts("\n".join([set_up, COVER_PROC if cover_proc else "", enter]))


def imitate(world, level, landlock=True):
    """A host whose best isolation is `level`, and a caller who accepts it."""
    if level == "shared-proc":
        contain(world)
    elif level == "guarded":
        deny(world, "unshare", *([] if landlock else ["landlock"]))
        world.flags = ["--isolation", "guarded"]


def as_own_user(world):
    """A command that gives up the root of a user namespace, and runs its arguments."""
    return f"unshare --map-user={world.uid} --map-group={world.uid}"


def on_node(world, name):
    """A wrapper for another node of a cluster, which has the same files."""
    script = f'hostname {name}; exec {as_own_user(world)} "$@"'
    return ["unshare", "--map-root-user", "--uts", "sh", "-ec", script, "sh"]


def clock_off_by(world, seconds):
    """The variables with which sealrun finds the clock so far ahead."""
    return {"LD_PRELOAD": build(world, "clock.c", "-shared", "-fPIC"), "CLOCK_OFFSET": seconds}


def keep_mounts(world, script):
    """Runs `script` in a mount namespace, in which sealrun runs from now on.

    Returns a function that gives the path by which the test reaches a path in that namespace.
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f"{script}; echo ready; cat"]
    keeper = world.start(command, world.folder, stdin=subprocess.PIPE)
    read_until(keeper.stdout, b"ready")
    enter = f"nsenter --target {keeper.pid} --user --mount --preserve-credentials"
    world.wrapper = ["sh", "-c", f'exec {enter} env -C "$PWD" {as_own_user(world)} "$@"', "sh"]
    return lambda path: Path(f"/proc/{keeper.pid}/root{path}")


def state_on_an_overlay(world):
    """As in a container. Like NFS, it cannot hold the upper layer of another overlay."""
    world.sh("mkdir -p low up work state")
    options = "userxattr,lowerdir=low,upperdir=up,workdir=work"
    return keep_mounts(world, f"mount -t overlay -o {options} overlay state")


class SmallDisk:
    """A tmpfs on `folder`, which lasts for the whole test."""

    def __init__(self, world, folder, mebibytes):
        world.mkdir(folder)
        self.world, self.folder = world, folder
        self.reach = keep_mounts(world, f"mount -t tmpfs -o size={mebibytes}m,mode=755 it {folder}")

    @property
    def free(self):
        disk = os.statvfs(self.reach(self.folder))
        return disk.f_bavail * disk.f_frsize

    def sh(self, script):
        command = [*self.world.wrapper, "sh", "-ec", script]
        return self.world.finish(self.world.start(command, self.world.folder)).exits(0).stdout

    def fill(self, leaving):
        self.sh(f"head -c {max(0, self.free - leaving)} /dev/zero >> {self.folder}/filler")

    def empty(self):
        self.sh(f"rm -f {self.folder}/filler")


def wait_for_sweeps(process, has_own_proc=False):
    """Waits until that sealrun's sampler has gone over every process several times."""

    def reads():
        with open(f"/proc/{process.pid}/io") as counters:
            return int(dict(line.split(": ") for line in counters)["syscr"])

    # A sweep takes a few reads for each process in sight.
    more = 100 if has_own_proc else 300 + 12 * len(list(Path("/proc").glob("[0-9]*")))
    enough = reads() + more
    wait_for(lambda: reads() > enough, "more sweeps")
