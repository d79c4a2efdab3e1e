"""The plugin runs the tests that sealrun chooses, in order, and reports the files they change."""

from types import SimpleNamespace

import pytest
from plugin_harness import Run
from sealrun_choice import Selector


@pytest.mark.parametrize(
    ("collected", "chosen", "expected"),
    [
        pytest.param("a b c", "c a", "c a", id="in the given order"),
        pytest.param("a b", "b gone", "b", id="a test that is gone"),
        pytest.param("a b", "a b a", "a b", id="a test that is named twice"),
        pytest.param("a[1] a[2] b", "a[2]", "a[2]", id="one case"),
        pytest.param("a[7] a[8] b", "b a[1] a[2]", "b a[7] a[8]", id="cases with random ids"),
        pytest.param(
            "t::a t::b[1] t::b[2]", "t::b[2]@g t::a@g", "t::b[2] t::a", id="xdist's groups"
        ),
        pytest.param("t::a@g t::b@g", "t::b", "t::b@g", id="groups only in this run"),
        pytest.param("t::a[b@c] t::a[b@d]", "t::a[b@d]", "t::a[b@d]", id="an @ in a parameter"),
        pytest.param("a b", "", "", id="none"),
    ],
)
def test_only_the_chosen_tests_are_kept(tmp_path, collected, chosen, expected):
    class Item:
        def __init__(self, nodeid):
            self.nodeid = nodeid

    items = [Item(test) for test in collected.split()]
    selector = Selector(SimpleNamespace(rootpath=tmp_path), chosen.split(), emit=None)
    list(selector.pytest_collection_modifyitems(items))
    assert [item.nodeid for item in items] == expected.split()


@pytest.mark.parametrize(
    ("chosen", "ignored"),
    [("a.py::test", ["b.py"]), ("outside_the_root.py::test", [])],
)
def test_other_files_are_ignored_only_if_the_chosen_ones_are_known(tmp_path, chosen, ignored):
    (tmp_path / "folder").mkdir()
    for name in ["a.py", "b.py", "__init__.py"]:
        (tmp_path / name).touch()
    selector = Selector(SimpleNamespace(rootpath=tmp_path), [chosen], emit=None)
    assert [path.name for path in tmp_path.iterdir() if selector.ignores(path)] == ignored


def test_the_order_outlasts_other_plugins_and_the_first_failure_ends_the_run(tmp_path):
    files = {
        "test_a.py": "def test_1(): pass\ndef test_2(): pass\ndef test_fails(): assert 0",
        "test_b.py": "def test_1(): pass",
        "test_not_chosen.py": "raise ImportError",
        "conftest.py": """
            import pytest
            @pytest.hookimpl(trylast=True)
            def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.nodeid)
        """,
    }
    only = ["test_a.py::test_2", "test_b.py::test_1", "test_a.py::test_fails", "test_a.py::test_1"]
    run = Run(tmp_path, files, options={"only": only, "stop_at_failure": True}).exits(1)
    assert (run.one("selected")["ids"], run.called()) == (only, only[:3])
    assert len(run.all("began")) == 3


def test_keep_going_overrides_exitfirst_and_in_order_turns_xdist_off(tmp_path):
    files = {
        "test_broken.py": "raise ImportError",
        "test_it.py": """
            def test_fails(): assert 0
            def test_has_no_workers(pytestconfig):
                assert (pytestconfig.option.numprocesses, pytestconfig.option.dist) == (0, "no")
        """,
        "conftest.py": "def pytest_addoption(parser): parser.addoption('--numprocesses')",
    }
    options = {"keep_going": True, "in_order": True}
    run = Run(tmp_path, files, "-x", "--numprocesses=2", options=options).exits(1)
    assert run.phases("test_has_no_workers")[1]["outcome"] == "passed"


WRITING = """
import os, pathlib, tempfile
home, tmp = pathlib.Path.home(), pathlib.Path(tempfile.gettempdir())
def test_first(tmp_path):
    for path in ["opened", "pathlib", "unrelated", home / "state", tmp / "state", tmp_path / "own"]:
        pathlib.Path(path).write_text("new")
    pathlib.Path("node_modules/cache").touch()
    os.remove("removed")
def test_last():
    open("opened").close()
    open("unchanged").close()
    assert pathlib.Path("pathlib").exists()
    assert os.path.exists(home / "state") and os.access(tmp / "state", os.R_OK)
    assert not os.path.lexists("removed")
    open("written last", "w").close()
"""


@pytest.mark.parametrize("last_too", [False, True])
def test_the_files_that_earlier_tests_changed_and_the_last_one_used_are_named(tmp_path, last_too):
    files = dict.fromkeys(["removed", "unchanged", "node_modules/package"], "")
    only = ["test_it.py::test_first", "test_it.py::test_last"]
    options = {"only": only, "watch_files": True, "watch_last_too": last_too}
    run = Run(tmp_path, {"test_it.py": WRITING, **files}, options=options).exits(0)
    used = {"project/opened", "project/pathlib", "project/removed", "home/state", "tmp/state"}
    if last_too:
        used.add("project/written last")
    event = run.one("files")
    assert set(event["changed"]) == {str(run.root / name) for name in {*used, "project/unrelated"}}
    assert set(event["opened"]) == {str(run.root / name) for name in used}
