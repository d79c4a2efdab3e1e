"""A random history of one project, beside a twin in which each program also runs bare.

Each content is a text of a length of its own, so the size in `take --list` says which one a file
has. Every content that the twin has ever had must be listed until it is taken or discarded, and
`take` must give it byte for byte.
"""

import random
import re
from dataclasses import dataclass

import hosts

DAY = 86400
# As Lightning does, it numbers its output folder by what it finds.
NUMBERED = (
    "n=0; while [ -e logs/version_$n ]; do n=$((n + 1)); done; file=logs/version_$n/last.ckpt"
)
PLACES = ["ckpt/w.pt", "ckpt/best.pt", "notes.txt", "../scratch/job/w.pt", "$HOME/runs/w.pt"]


@dataclass(frozen=True)
class Write:
    """One content at the path where sealrun lists it."""

    path: str
    size: int


def text(size):
    return str(size).ljust(size, ".")


class TwinHistory:
    def __init__(self, world, seed):
        self.world, self.random, self.done = world, random.Random(seed), []
        files = {"sealrun.toml": 'host.share = ["../scratch"]', "notes.txt": ""}
        self.project = world.project(files | {".gitignore": "/ckpt\n/logs\n.coverage"})
        self.twin = world.mkdir(world.folder / "twin/project")
        for folder in [world.folder / "scratch", world.folder / "twin/scratch"]:
            world.mkdir(folder)
        self.disk = hosts.SmallDisk(world, world.state, 24) if seed % 2 == 0 else None
        self.last_size = 100
        # What must be listed, oldest first.
        self.owed = []
        self.in_twin, self.settled = set(), set()

    def listed(self):
        rows = self.project.sealrun("take", "--list", "--json").exits(0).json
        return [row for row in rows if not row["temporary"]]

    def flags(self):
        return self.random.choice([[], [], ["--workspace", "copy"]])

    def program(self):
        """A script that writes one to three files, and prints the place and size of each."""
        places = self.random.sample([*PLACES, None, None], self.random.randint(1, 3))
        lines = []
        for place in dict.fromkeys(places):
            is_again = self.owed and self.random.random() < 0.15
            size = self.random.choice(self.owed).size if is_again else self.last_size + 1
            self.last_size = max(size, self.last_size)
            save = self.random.choice(['> "$file"', '> "$file.new"; mv "$file.new" "$file"'])
            lines += [f'file="{place}"' if place else NUMBERED, 'mkdir -p "$(dirname "$file")"']
            lines += [f"printf {text(size)} {save}", f'echo "wrote {size} $(realpath "$file")"']
        return "; ".join([*lines, "echo x > .coverage"])

    def note(self, script, printed):
        """Runs `script` in the twin, and notes what it `printed` under sealrun."""
        found = re.findall(r"wrote (\d+) (\S+)", printed)
        for size, place in found:
            write = Write(place.removeprefix(f"{self.project.root}/"), int(size))
            file = self.project / write.path
            # To write what is there already is no change.
            if file.exists() and file.read_text() == text(write.size):
                self.settled.add(write.size)
            else:
                self.owed.append(write)
        if len(found) >= script.count("wrote"):
            self.world.sh(script, self.twin, {"HOME": self.world.folder / "twin/home"})
            files = [it for it in self.twin.parent.rglob("*") if it.is_file()]
            self.in_twin |= {it.stat().st_size for it in files if it.name != ".coverage"}

    def run(self, **options):
        script, status = self.program(), self.random.choice([0, 0, 1])
        result = self.project.shell(f"{script}; exit {status}", *self.flags(), **options)
        self.note(script, result.exits(status).stdout)

    def with_another_clock(self):
        offset = self.random.choice([-400 * DAY, -60, 60, 400 * DAY])
        self.run(env=hosts.clock_off_by(self.world, offset))

    def repeat(self):
        script = self.program()
        self.note(
            script, self.project.shell(script, "--repeat", "2", *self.flags()).exits(0).stdout
        )

    def kill(self):
        script = self.program()
        self.note(script, self.project.kill_after(script, *self.flags()))

    def kill_on_another_node(self):
        own = self.world.wrapper
        self.world.wrapper = own + hosts.on_node(self.world, "node-2")
        self.kill()
        self.world.wrapper = own

    def on_a_full_disk(self):
        if not self.disk:
            return
        script = self.program()
        if self.random.random() < 0.5:
            self.disk.fill(leaving=self.random.choice([0, 40_000, 200_000, 1_100_000]))
            result = self.project.shell(script, *self.flags())
        else:
            filler = self.random.choice(["/tmp/filler", "~/.cache/filler"])
            fill = f"mkdir ~/.cache; cat /dev/zero > {filler} || true"
            result = self.project.shell(f"{script}; {fill}", *self.flags())
        self.note(script, result.stdout)
        self.check()
        self.disk.empty()

    def many_runs(self):
        for _ in range(6):
            self.project.shell("echo x > .coverage").exits(0)

    def verify(self):
        self.project.sealrun("verify", "--", "sh", "-c", "echo x > other").exits(3)

    def clear_caches(self):
        self.project.sealrun("cache", "clear").exits(0)

    def take_row(self, row):
        self.project.sealrun("take", "--force", "--run", row["run"], row["path"]).exits(0)
        assert (self.project / row["path"]).read_text() == text(row["size"]), self.done
        self.settle(lambda write: write == Write(row["path"], row["size"]))

    def take(self):
        rows = [row for row in self.listed() if Write(row["path"], row["size"]) in self.owed]
        if rows:
            self.take_row(self.random.choice(rows))

    def take_the_newest(self):
        self.run()
        if self.owed and self.owed[-1].size == self.last_size:
            newest = self.owed[-1]
            self.project.sealrun("take", "--force", newest.path).exits(0)
            assert (self.project / newest.path).read_text() == text(newest.size), self.done
            self.settle(lambda write: write == newest)

    def settle(self, is_settled):
        """The user has these contents now, or has given them up."""
        self.settled |= {write.size for write in self.owed if is_settled(write)}
        self.owed = [write for write in self.owed if not is_settled(write)]

    def discard_a_path(self):
        if self.owed:
            path = self.random.choice(self.owed).path
            self.project.sealrun("discard", "--force", path).exits(0)
            self.settle(lambda write: write.path == path)
            assert path not in [row["path"] for row in self.listed()]

    def discard_superseded(self):
        newest = {row["path"]: row["size"] for row in self.listed()}
        self.project.sealrun("discard", "--superseded").exits(0)
        left = {Write(row["path"], row["size"]) for row in self.listed()}

        def may_go(write):
            # The later file may be one that has been taken, and is no longer listed.
            return newest[write.path] != write.size or (self.project / write.path).exists()

        self.settle(lambda write: write not in left and may_go(write))

    def discard_old(self):
        self.project.sealrun("discard", "--older-than", "2y").exits(0)

    def discard_all(self):
        self.project.sealrun("discard", "--all", "--force").exits(0)
        self.settle(lambda _: True)
        assert self.listed() == []

    def check(self):
        listed = {Write(row["path"], row["size"]) for row in self.listed()}
        lost = [write for write in self.owed if write not in listed]
        assert not lost, f"{lost} went after {self.done}"
        assert self.in_twin <= self.settled | {write.size for write in self.owed}, self.done

    def step(self):
        steps = [self.run, self.with_another_clock, self.kill, self.on_a_full_disk, self.take] * 3
        steps += [self.repeat, self.kill_on_another_node, self.many_runs, self.verify]
        steps += [self.clear_caches, self.take_the_newest, self.discard_a_path]
        steps += [self.discard_superseded, self.discard_old]
        step = self.discard_all if self.random.random() < 0.01 else self.random.choice(steps)
        self.done.append(step.__name__)
        step()
        self.check()

    def take_everything(self):
        for row in self.listed():
            if Write(row["path"], row["size"]) in self.owed:
                self.take_row(row)
        assert not self.owed and self.in_twin <= self.settled
