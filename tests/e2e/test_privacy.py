"""Other users cannot read the default store and state, and a team's store stays the team's."""

import os
import subprocess

import pytest
from models import IGNORE, stored

TEAM, COLLEAGUE = 54400, 54322
FOLDERS = ["share/sealrun/store", "share/sealrun/replaced", "state/sealrun/runs"]


@pytest.fixture
def project(world):
    project = world.project(IGNORE)
    project.write({"model/w": "private"}).sh("chmod 600 model/w; chmod 700 model")
    return project


def mode(folder):
    return folder.stat().st_mode & 0o7777


def can_read(file, *groups):
    as_colleague = {"user": COLLEAGUE, "group": COLLEAGUE, "extra_groups": groups}
    return subprocess.run(["cat", file], capture_output=True, **as_colleague).returncode == 0


def test_the_default_folders_are_private_and_open_ones_are_closed(world, project):
    del world.env["SEALRUN_HOME"]
    project.sealrun("golden", "add", "model").exits(0)
    project.shell("echo x > .gitignore").exits(0)
    project.sealrun("take", ".gitignore").exits(0)
    folders = [world.home / ".local" / name for name in FOLDERS]
    assert [mode(folder) for folder in folders] == [0o700] * 3
    for earlier, umask in [(0o755, "022"), (0o775, "002")]:
        world.wrapper = ["sh", "-c", f'umask {umask}; exec "$@"', "sh"]
        for folder in folders:
            folder.chmod(earlier)
        project.sealrun("show").exits(0)
        assert [mode(folder) for folder in folders] == [0o700] * 3


@pytest.mark.parametrize("command", ["doctor", "golden add model", "plan"])
def test_whichever_command_comes_first_makes_them_private(world, project, command):
    project.sealrun(*command.split())
    assert {mode(folder) for folder in world.state.iterdir()} == {0o700}


@pytest.mark.needs_root
def test_a_private_model_cannot_be_read_in_the_store(world, project):
    project.sealrun("golden", "add", "model").exits(0)
    assert stored(world, "private").exists() and not can_read(stored(world, "private"))


@pytest.mark.needs_root
@pytest.mark.parametrize("way", ["variable", "link", "group", "home", "mode"])
def test_a_store_that_is_shared_on_purpose_stays_shared(world, project, way):
    store = world.folder / "team" if way in ("variable", "link") else world.state / "store"
    if way == "variable":
        world.env["SEALRUN_STORE"] = str(store)
    elif way == "link":
        world.link(world.state / "store", world.mkdir(store))
    elif way == "mode":
        world.mkdir(store).chmod(0o775)
    else:
        folder, world.groups = world.mkdir(store if way == "group" else world.state), [TEAM]
        os.chown(folder, -1, TEAM)
        folder.chmod(0o2770)
    project.sealrun("golden", "add", "model").exits(0)
    project.sealrun("golden", "status").exits(0)
    assert can_read(store / stored(world, "private").relative_to(world.state / "store"), TEAM)
