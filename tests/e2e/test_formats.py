"""What an earlier release stored opens whole."""

import os
import shutil
from pathlib import Path

import pytest
from harness import PASSING
from models import IGNORE, MODEL, contents

FORMATS = sorted((Path(__file__).parents[1] / "formats").iterdir())


@pytest.mark.parametrize("source", ["store", "export"])
@pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)
def test_a_released_format_still_opens(world, stored, source):
    manifest = (stored / "manifest.json").read_bytes()
    project = world.project(PASSING | IGNORE | {"golden/model.json": manifest})
    if source == "export":
        archive = world.write(world.folder / "export.tar", (stored / "export.tar").read_bytes())
        project.sealrun("golden", "import", archive).exits(0)
    else:
        for file in filter(Path.is_file, (stored / "store").rglob("*")):
            world.write(world.state / file.relative_to(stored), file.read_bytes())
    project.verify().is_complete()
    project.sealrun("golden", "restore").exits(0)
    assert contents(project / "model") == MODEL | {"model/latest": "trained"}
    assert os.readlink(project / "model/latest") == "weights.bin"
    assert (project / "model/empty").is_dir()
    stat = (project / "model/weights.bin").stat()
    assert (stat.st_mode & 0o777, stat.st_mtime) == (0o750, 981158400)
    if source == "store":
        run = next(stored.glob("store/versions/model/runs/*")).stem
        project.sealrun("golden", "promote", "model", "--run", run).exits(0)
        assert (project / "model/weights.bin").read_text() == "better"


@pytest.mark.parametrize(
    "stored", sorted(FORMATS[0].parent.glob("*/evidence*")), ids=lambda it: it.name
)
def test_released_evidence_still_opens(world, stored):
    copy = world.folder / stored.name
    (shutil.copytree if stored.is_dir() else shutil.copy)(stored, copy)
    project = world.project({})
    project.sealrun("evidence", "check", copy).exits(0)
    assert "complete: 1 passed, 1 skipped" in project.sealrun("show", copy).exits(0).stdout
    project.sealrun("evidence", "pack", copy, world.folder / "again.tar").exits(0)
    assert project.sealrun("diff", "--json", copy, world.folder / "again.tar").exits(0).json == []
