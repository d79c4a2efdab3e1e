"""Random histories, held against a model of what must survive.

The first test is for the files that `run` wrote. twin.py has its model, which is a bare run.

The second is for two projects that share a store. Its model is a set of texts. Each training writes
a new text, and only `gc` with a name or an age takes one out of the set. Every text in the set must
stay in the store, and must be restorable.
"""

import json
import os
import random
import re

import pytest
from harness import read_until
from models import IGNORE, stored
from twin import TwinHistory

STEPS_EACH = 50
STEPS = int(os.environ.get("SEALRUN_STEPS", "50"))


@pytest.mark.parametrize("seed", range(STEPS // STEPS_EACH))
def test_everything_that_a_bare_run_has_can_be_taken_unless_it_was_discarded(world, seed):
    history = TwinHistory(world, seed)
    for _ in range(STEPS_EACH):
        history.step()
    history.take_everything()


class History:
    def __init__(self, world, seed):
        self.world, self.random, self.count = world, random.Random(seed), 0
        self.kept, self.done = set(), []
        # What killed runs wrote. It reaches the store with the next command in that project.
        self.pending = {}
        self.projects = [world.project(IGNORE, name) for name in ["one", "two"]]
        for project in self.projects:
            self.pending[project] = set()
            project.write({"model/fixed": "in both projects"})
            self.add(project)
            project.sh("git branch other")

    def new_text(self):
        self.count += 1
        return f"training-{self.count}"

    def golden(self, project, *arguments):
        result = project.sealrun("golden", *arguments)
        self.kept |= self.pending[project]
        self.pending[project].clear()
        return result

    def versions(self):
        """Each saved version's reason and texts, by its digest."""
        found = {}
        for file in sorted(self.world.state.glob("store/versions/model/*.json")):
            version = json.loads(file.read_text())
            hashes = {entry.get("sha256") for entry in version["entries"].values()}
            texts = {text for text in self.kept if self.hash(text) in hashes}
            found[file.stem] = version["reason"], texts
        return found

    def hash(self, text):
        return "".join(stored(self.world, text).parts[-2:])

    def flags(self):
        choices = [[], [], ["--workspace", "copy"], ["--retrain", "model"]]
        return self.random.choice(choices)

    def script(self, text):
        file = self.random.choice(["weights", "weights", "stray.log"])
        return f"mkdir -p model; printf {text} > model/{file}"

    def add(self, project):
        self.kept.add(text := self.new_text())
        self.golden(project.write({"model/weights": text}), "add", "model").exits(0)
        project.commit()

    def run(self, project):
        self.kept.add(text := self.new_text())
        status = self.random.choice([0, 0, 1])
        project.shell(f"{self.script(text)}; exit {status}", *self.flags()).exits(status)

    def series(self, project):
        script = f"mkdir -p model; printf {self.new_text()}-$(date +%N) | tee model/weights; echo"
        flags = self.random.choice([["--twice"], ["--repeat", "3"]])
        self.kept.update(project.shell(script, *flags).exits(0).stdout.split())

    def kill(self, project):
        script = f"{self.script(text := self.new_text())}; echo ready; sleep 600"
        process, _ = project.start("run", *self.flags(), "--", "sh", "-c", script)
        read_until(process.stdout, b"ready")
        process.kill()
        self.world.finish(process)
        self.pending[project].add(text)

    def prune(self, project):
        for _ in range(6):
            project.shell("echo > other").exits(0)

    def promote(self, project):
        runs = re.findall(r"\(run ([\d.-]+)", self.golden(project, "log").stdout)
        flags = ["--run", self.random.choice(runs)] if runs and self.random.random() < 0.7 else []
        assert self.golden(project, "promote", "model", *flags).status in (0, 3)
        project.commit()

    def restore(self, project):
        self.kept.add(text := self.new_text())
        result = self.golden(project.write({"model/weights": text}), "restore")
        if result.status:
            # Only a version that this history has removed by name can be missing.
            assert "gc_by_name" in self.done and "missing or corrupt" in result.stderr
            self.golden(project, "add", "model").exits(0)
            project.commit()

    def wipe(self, project):
        project.sh("rm -rf model")

    def switch(self, project):
        project.sh(f"git checkout --quiet {self.random.choice(['main', 'other'])}")

    def gc(self, project):
        self.golden(project, "gc", *self.random.choice([[], ["--older-than", "1h"]])).exits(0)

    def remove(self, project, arguments, may_go):
        self.golden(project, "log")
        before = self.versions()
        if self.golden(project, "gc", *arguments(before)).status == 0:
            after = self.versions()
            gone = before.keys() - after.keys()
            assert all(may_go(digest, before[digest][0]) for digest in gone)
            held = set().union(*(texts for _, texts in after.values()))
            self.kept -= set().union(*(before[digest][1] for digest in gone)) - held

    def gc_by_name(self, project):
        named = self.random.choice(sorted(self.versions()) or ["0" * 12])
        self.remove(project, lambda _: [f"model@{named}"], lambda digest, _: digest == named)

    def gc_by_age(self, project):
        self.remove(project, lambda _: ["--older-than", "0s"], lambda _, why: why == "rewritten")

    def step(self):
        steps = [self.run] * 5 + [self.kill, self.promote, self.gc, self.switch] * 2
        steps += [self.add, self.series, self.prune, self.restore, self.wipe, self.gc_by_name]
        step = self.gc_by_age if self.random.random() < 0.02 else self.random.choice(steps)
        self.done.append(step.__name__)
        step(self.random.choice(self.projects))
        for texts in self.pending.values():
            saved = {text for text in texts if stored(self.world, text).exists()}
            self.kept |= saved
            texts -= saved
        lost = [text for text in self.kept if not stored(self.world, text).exists()]
        assert not lost, f"{lost} went after {self.done}"

    def restore_everything(self):
        for project in self.projects:
            self.golden(project, "log").exits(0)
        project, missing = self.projects[0], set(self.kept)
        for digest, (_, texts) in self.versions().items():
            if texts & missing:
                self.golden(project, "restore", "model", "--version", digest).exits(0)
                missing -= {file.read_text() for file in (project / "model").iterdir()}
        assert not missing, f"{missing} cannot be restored after {self.done}"


@pytest.mark.parametrize("seed", range(STEPS // STEPS_EACH))
def test_everything_that_was_not_removed_on_purpose_can_be_restored(world, seed):
    history = History(world, seed)
    for _ in range(STEPS_EACH):
        history.step()
    history.restore_everything()
