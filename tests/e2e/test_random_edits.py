"""Seeded random edits, held against a plain comparison of two trees."""

import os
import random

import pytest
from models import IGNORE, add

FILES = {f"model/{path}": path for path in ["x", "a/x", "a/b/x", "a/b/y", "b/a/y", "b/y"]}
OVERLAY = ["--workspace", "overlay"]
SEEDS = range(int(os.environ.get("SEALRUN_SEEDS", "4")))


def edits(seed):
    """A script of edits under `model`, many of which fail harmlessly."""
    chance = random.Random(seed)

    def path():
        return "/".join(chance.choices("aabbxy", k=chance.randint(1, 3)))

    forms = ["rm -rf {}", "mkdir -p {}", "echo 1 >> {}", ": >> {}", "ln -sT gone {}"]
    forms += ["mv -T {} {}"] * 5
    steps = (chance.choice(forms).format(path(), path()) for _ in range(40))
    return "cd model\n" + "\n".join(f"({step}) 2> /dev/null || true" for step in steps)


def tree(root):
    def describe(path):
        if path.is_symlink():
            return f"link to {os.readlink(path)}"
        return path.read_text() if path.is_file() else None

    return {str(path.relative_to(root)): describe(path) for path in (root / "model").rglob("*")}


@pytest.mark.parametrize("flags", [OVERLAY, [], ["--twice"], [*OVERLAY, "--twice"]], ids=str)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_change_list_is_the_difference_between_two_trees(world, seed, flags):
    project, script = world.project(FILES), edits(seed)
    world.sh("cp -a project bare")
    for _ in range(2 if "--twice" in flags else 1):
        world.sh(script, world.folder / "bare")
    before, after = tree(project.root), tree(world.folder / "bare")
    changes = project.shell(script, *flags).exits(0).record["runs"][-1]["changes"]

    expected = {}
    for path in before.keys() | after.keys():
        if path in before and path in after:
            expected |= {path: "modified"} if before[path] != after[path] else {}
        elif not any(it.startswith(f"{path}/") for it in (after if path in after else before)):
            expected[path] = "added" if path in after else "deleted"
    assert {change["path"]: change["kind"] for change in changes} == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_promote_and_restore_move_between_any_two_trees(world, seed):
    project = add(world.project(IGNORE).write(FILES))
    script = edits(seed) + "\necho retrained > new; find . -empty -type f -delete"
    world.sh("cp -a project bare")
    world.sh(script, world.folder / "bare")
    before, after = tree(project.root), tree(world.folder / "bare")
    project.shell(script).exits(0)
    project.sealrun("golden", "promote", "model").exits(0)
    assert tree(project.root) == after
    project.sh("git checkout --quiet golden")
    project.sealrun("golden", "restore").exits(0)
    assert tree(project.root) == before
