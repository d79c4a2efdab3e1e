"""What an earlier release stored opens whole."""

import os
import shutil
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from harness import PASSING
from models import IGNORE, MODEL, contents

import images

FORMATS = sorted((Path(__file__).parents[1] / "formats").iterdir())


def released(name):
    """Runs a test on that file of each release."""
    files = [folder / name for folder in FORMATS if (folder / name).exists()]
    assert files, f"no release has {name}"
    return pytest.mark.parametrize("stored", files, ids=lambda file: file.parent.name)


@pytest.mark.parametrize("source", ["store", "export"])
@released("store")
def test_a_released_format_still_opens(world, stored, source):
    stored = stored.parent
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


def test_a_released_export_of_several_versions_still_opens(world):
    stored = FORMATS[1]
    project = world.project(IGNORE | {"golden/model.json": (stored / "manifest.json").read_bytes()})
    archive = world.write(world.folder / "export.tar", (stored / "export.tar").read_bytes())
    project.sealrun("golden", "import", archive).exits(0)
    for version, content in [("d79a4b392d9d", "second"), ("139d4f0a1bfa", "first")]:
        project.sealrun("golden", "restore", "model", "--version", version).exits(0)
        assert contents(project / "model") == {"model/weights.bin": content}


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


PASSED = ["test_a.py::test_plain[a b]", "# no comment", "may-skip in name only"]
MAY_SKIP = ['"two"\nlines, \u00e9', "test_a.py::test_gpu"]


def verifier(world, stored):
    """Returns a function that verifies a report of these tests against the `stored` list."""
    config = 'command = ["cp", "committed.xml", "r"]\njunit = "r"\nexpect.tests = "tests.txt"'
    project = world.project({"sealrun.toml": config, "tests.txt": stored.read_bytes()})

    def verify(passed, skipped):
        cases = [f"<testcase name={quoteattr(it)}/>" for it in passed]
        cases += [f"<testcase name={quoteattr(it)}><skipped/></testcase>" for it in skipped]
        report = f"<testsuite>{''.join(cases)}</testsuite>"
        return project.commit({"committed.xml": report}).sealrun("verify")

    return verify


def test_a_released_test_list_still_opens(world):
    verify = verifier(world, FORMATS[0] / "tests.txt")
    verify(PASSED, MAY_SKIP).is_complete()
    result = verify(MAY_SKIP, PASSED).exits(3, "unexpected-skip")
    assert sorted(result.problem("unexpected-skip")["tests"]) == sorted(PASSED)
    result = verify(PASSED[:1], []).exits(3, "test-set")
    assert sorted(result.problem("test-set")["tests"]) == sorted(PASSED[1:] + MAY_SKIP)


def test_a_released_test_list_with_counts_of_cases_still_opens(world):
    verify = verifier(world, FORMATS[2] / "tests.txt")
    never, *others = (f"test_a.py::test_now[{case}]" for case in ["never", "12:00", "12:01"])
    passed = ["2 cases of a name", "test_a.py::test_random[7]"]
    verify([*passed, others[0]], [never, others[1]]).is_complete()
    result = verify(passed[:1], [never, *others]).exits(3, "unexpected-skip", "test-set")
    assert result.problem("unexpected-skip")["tests"] == others
    assert result.problem("test-set")["tests"] == ["test_a.py::test_random"]


IMAGE = "sha256:259af5361ebe2004a73d841e9f9a30abea53a25158cd7598a69f36d26ad9a039"


@released("images.tar")
def test_a_released_image_store_still_opens(world, stored):
    world.write(world.folder / "images.tar", stored.read_bytes())
    world.sh("tar -xpf ../images.tar", world.mkdir(world.state))
    # The image holds no program, so the checkout brings the host's own, with their loader.
    system = {name: it for name, it in images.system().items() if isinstance(it, bytes)}
    project = world.project({})
    for name, content in system.items():
        world.write(project / "host" / Path(name).name, content, 0o755)
    (loader,) = (project / "host").glob("ld-*")
    start = [str(loader), "--library-path", "host"]
    script = """
        echo /opt/*; echo "$FROM"
        "$@" host/cat /etc/os-release /opt/latest
        "$@" host/stat -c '%n: %F %a' /opt/empty /opt/latest
        "$@" host/stat -c '%n: %h links, %a, %Y' /opt/twin
    """
    listed = project.sealrun("image", "list").exits(0).stdout
    assert listed.split() == [IMAGE, "10", "B", "tiny"]
    for reference in ["tiny", IMAGE, f"tiny@{IMAGE}"]:
        command = [*start, "host/sh", "-ec", script, "sh", *start]
        result = project.sealrun("run", "--image", reference, "--", *command).exits(0)
        assert result.record["image"]["digest"] == IMAGE
        assert result.stdout.splitlines() == [
            "/opt/data /opt/empty /opt/latest /opt/twin",
            "the image",
            "tiny",
            "kept",
            "/opt/empty: directory 755",
            "/opt/latest: symbolic link 777",
            "/opt/twin: 2 links, 555, 1000000000",
        ]
    project.sealrun("image", "remove", "tiny").exits(0)
    assert project.sealrun("image", "list").exits(0).stdout == ""
