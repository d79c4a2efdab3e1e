"""A second machine called `lab`, which has its own home folder and cannot see the first's files.

With SEALRUN_OPENSSH, which `tests/rigs/ssh` sets, it is reached through the real `ssh` and `sshd`,
as an ordinary user. Otherwise a script stands in for both. Neither way uses a port.
"""

import functools
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import DEADLINE, ORDINARY_ID, wait_for
from hosts import SOURCES, as_own_user

OPENSSH = os.environ.get("SEALRUN_OPENSSH")
# Only root can start `sshd` for another user.
users = [pytest.mark.needs_root("root")] if OPENSSH else []
ON = ["--on", "lab"]


@functools.cache
def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


class SecondHost:
    def __init__(self, world, is_set_up=True):
        self.world, self.folder = world, world.mkdir(world.folder / "lab")
        self.home, self.line = world.mkdir(self.folder / "home"), world.mkdir(self.folder / "line")
        self.data = self.home / ".local/share/sealrun"
        self.env = {"HOME": self.home, "PATH": world.env["PATH"], "LANG": "C.UTF-8"}
        self.hidden = [
            world.mkdir(it) for it in [world.home, world.state, world.folder / "project"]
        ]
        for name in ["cuts", "traffic"]:
            world.write(self.line / name, "")
        world.write(self.folder / "line.py", (SOURCES / "line.py").read_bytes())
        world.env["PATH"] = f"{self.folder}/bin:{world.env['PATH']}"
        if is_set_up:
            world.link(self.data / "programs" / sha256(world.tools.sealrun), world.tools.sealrun)
        self.configure()

    def configure(self, script="", **variables):
        """Sets the variables of a login there, and a script that prepares its mounts."""
        self.env |= variables
        hiding = [f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in self.hidden]
        line = f"{self.world.tools.venv}/bin/python -S {self.folder}/line.py {self.line}"
        connect = self.through_openssh if OPENSSH else self.through_a_script
        command = connect(line, "\n".join(["#!/bin/sh -e", *hiding, script]))
        log = f'echo "$@" >>{self.line}/arguments'
        self.world.write(self.folder / "bin/ssh", f"#!/bin/sh\n{log}\nexec {command}\n", 0o755)

    def through_a_script(self, line, preparation):
        env = shlex.join(f"{name}={value}" for name, value in self.env.items())
        login = f'exec {as_own_user(self.world)} env -i -C {self.home} {env} /bin/sh -c "$2"'
        options = 'while [ "$1" != -- ]; do shift; done; shift'
        self.world.write(self.folder / "login", f"{preparation}\n{options}\n{login}\n", 0o755)
        return f'{line} unshare --map-root-user --mount {self.folder}/login "$@"'

    def through_openssh(self, line, preparation):
        folder, write = self.folder, self.world.write
        for key in ["host-key", "user-key"]:
            if not (folder / key).exists():
                generate = [f"{OPENSSH}/usr/bin/ssh-keygen", "-qN", "", "-t", "ed25519", "-f"]
                subprocess.run([*generate, folder / key], check=True, timeout=DEADLINE)
        self.give_home()
        accounts = [
            "root:x:0:0::/root:/bin/sh",
            "sshd:x:65533:65534::/run/sshd:/usr/sbin/nologin",
            f"ada:*:{ORDINARY_ID}:{ORDINARY_ID}::{self.home}:/bin/bash",
        ]
        write(folder / "passwd", "\n".join([*accounts, ""]))
        env = " ".join(f'"{name}={value}"' for name, value in self.env.items())
        server = [f"HostKey {folder}/host-key", f"AuthorizedKeysFile {folder}/user-key.pub"]
        write(folder / "sshd_config", "\n".join([*server, "StrictModes no", f"SetEnv {env}", ""]))
        [library] = Path(OPENSSH).rglob("libwrap.so.0")
        login = f"""
mount -t tmpfs none /run; mkdir -m 755 /run/sshd; mount --bind {folder}/passwd /etc/passwd
LD_LIBRARY_PATH={library.parent} exec {OPENSSH}/usr/sbin/sshd -i -f {folder}/sshd_config
"""
        write(folder / "login", preparation + login, 0o755)
        write(folder / "known_hosts", "lab " + (folder / "host-key.pub").read_text())
        client = [f"IdentityFile {folder}/user-key", f"UserKnownHostsFile {folder}/known_hosts"]
        proxy = f"ProxyCommand {line} unshare --mount {folder}/login"
        write(folder / "ssh_config", "\n".join([*client, proxy, "User ada", "BatchMode yes", ""]))
        return f'{OPENSSH}/usr/bin/ssh -F {folder}/ssh_config "$@"'

    def give_home(self):
        if OPENSSH:
            owner = f"{ORDINARY_ID}:{ORDINARY_ID}"
            subprocess.run(["chown", "-hR", owner, self.home], check=True, timeout=DEADLINE)

    def write(self, name, content, mode=None):
        file = self.world.write(self.home / name, content, mode)
        self.give_home()
        return file

    def cut_after(self, *cuts):
        """The next connections break after so many bytes, each given as `up N` or `down N`."""
        self.world.write(self.line / "cuts", "".join(f"{cut}\n" for cut in cuts))

    def go_down(self):
        self.world.write(self.line / "down", "")

    def come_up(self):
        (self.line / "down").unlink()

    def traffic(self):
        """The bytes that went up and down since the last call, once every connection has ended."""
        log = self.line / "traffic"
        wait_for(
            lambda: 2 * log.read_text().count("open") == log.read_text().count("\n"), "the end"
        )
        rows = [line.split() for line in log.read_text().splitlines() if line != "open"]
        self.world.write(log, "")
        return tuple(sum(int(row[column]) for row in rows) for column in [0, 1])

    def checkouts(self):
        return sorted(self.data.glob("checkouts/*/tree/*"))

    def jobs(self):
        return sorted(file.parent for file in self.data.glob("checkouts/*/job/job.json"))

    def wait_until_idle(self):
        wait_for(lambda: all((job / "ended.json").exists() for job in self.jobs()), "the jobs")

    def held(self):
        """The names of the files that its runs hold."""
        runs = self.home / ".local/state/sealrun/runs"
        trees = [*runs.glob("*/*/outputs/*/held"), *runs.glob("*/held/*/held")]
        return sorted(file.name for tree in trees for file in tree.rglob("*") if file.is_file())

    def has_anywhere(self, content):
        """Whether any file in its home folder, apart from sealrun itself, has these bytes."""
        files = (it for it in self.home.rglob("*") if it.is_file() and it.parent.name != "programs")
        return any(content in file.read_bytes() for file in files)
