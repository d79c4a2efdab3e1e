"""The plugin names the test that changed a golden artifact."""

import os
import sys

import pytest
from plugin_harness import Run, short_name
from sealrun_golden import ArtifactWatcher

TESTS = """
import os, pathlib, pytest
@pytest.fixture(scope="module")
def cleans_up():
    yield
    os.remove("model/shared")
@pytest.fixture
def tidies():
    yield
    os.remove("model/own")
def test_reads(): pathlib.Path("model/weights").read_text()
def test_writes_elsewhere(): pathlib.Path("log").write_text("text")
def test_rewrites(): pathlib.Path("model/weights").write_text("retrained")
def test_adds(): pathlib.Path("model/sub/new").touch()
def test_changes_mode(): os.chmod("model/weights", 0o400)
def test_removes_a_file_artifact(): os.remove("vocabulary")
def test_uses_its_own_fixture(tidies): pass
def test_uses_the_shared_fixture(cleans_up): pass
def test_patches_os(monkeypatch):
    monkeypatch.setattr(os, "listdir", None)
def test_is_last(): pass
"""


def test_a_change_is_blamed_on_the_test_or_module_that_made_it(tmp_path):
    names = ["model/weights", "model/shared", "model/own", "model/imported", "model/sub/old"]
    files = dict.fromkeys([*names, "vocabulary"], "")
    files.update({"test_it.py": TESTS, "test_import.py": "import os; os.remove('model/imported')"})
    run = Run(tmp_path, files, golden=["model", "vocabulary"]).exits(0)
    assert [
        (
            *map(short_name, event["tests"]),
            *(os.path.relpath(p, run.project) for p in event["changed"]),
        )
        for event in run.all("artifact-changed")
    ] == [
        ("test_import.py", "model/imported"),
        ("test_rewrites", "model/weights"),
        ("test_adds", "model/sub/new"),
        ("test_changes_mode", "model/weights"),
        ("test_removes_a_file_artifact", "vocabulary"),
        ("test_uses_its_own_fixture", "model/own"),
        ("test_uses_the_shared_fixture", "model/shared"),
    ]


@pytest.mark.parametrize(
    ("event", "arguments", "is_own", "spawned"),
    [
        ("open", ("model/weights", "w", os.O_WRONLY), True, False),
        ("open", ("model/weights", "r", os.O_RDONLY), False, False),
        ("open", ("model/weights.old", "w", os.O_WRONLY), False, False),
        ("open", (3, "w", os.O_WRONLY), False, False),
        ("os.rename", ("new", b"model/weights"), True, False),
        ("shutil.rmtree", ("model",), True, False),
        ("subprocess.Popen", ("rm",), False, True),
    ],
)
def test_a_worker_says_whether_its_own_calls_explain_a_change(
    tmp_path, monkeypatch, event, arguments, is_own, spawned
):
    # A real audit hook could never be removed from this process.
    hooks, events = [], []
    monkeypatch.setattr(sys, "addaudithook", hooks.append, raising=False)
    monkeypatch.chdir(tmp_path)
    weights = tmp_path / "model/weights"
    weights.parent.mkdir()
    watcher = ArtifactWatcher(
        [str(weights.parent)], lambda **event: events.append(event), parallel=True
    )
    weights.touch()
    hooks[0](event, arguments)
    watcher.report_changes("test")
    (change,) = events
    assert (change["changed"], change["parallel"]) == ([str(weights)], True)
    assert (change["written"], change["spawned"]) == ([str(weights)] if is_own else [], spawned)


def test_a_link_that_leads_back_into_the_artifact_is_followed_once(tmp_path):
    (tmp_path / "loop").symlink_to(".")
    watcher = ArtifactWatcher([str(tmp_path)], print, parallel=False)
    assert watcher.scan().keys() == {str(tmp_path), str(tmp_path / "loop")}
