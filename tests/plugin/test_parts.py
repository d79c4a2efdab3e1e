"""A test has changed only if a part of the source on which it depends has."""

import pytest
from plugin_harness import Run

pytestmark = pytest.mark.since_python(3, 9)

MODULE = """
import os
import pytest
from helpers import LIMIT, check
import helpers
TOLERANCE = 1
def near(a): return abs(a) < TOLERANCE
@pytest.fixture
def given(shared): return 0
def test_helper(): assert near(0)
def test_fixture(given): assert given == 0
def test_imported(): check(LIMIT)
def test_module(): helpers.other()
def test_data(): assert "cases.json"
@pytest.mark.parametrize("a", [1, 2])
def test_table(a): assert a
class Base:
    def test_inherited(self): assert self.size
class TestIt(Base):
    size = 1
    def setup_method(self): self.ready = True
    def method(self): return "method"
    def test_method(self): assert self.method()
"""
FILES = {
    "tests/test_it.py": MODULE,
    "tests/helpers.py": "LIMIT = 3\ndef check(a): assert a\ndef other(): return 'other'\n",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef shared(): return 'shared'\n",
}
# Each edit is made in a copy of its own, with the tests whose parts must then differ.
EDITS = {
    ("import os", "import sys  # a comment"): "",
    ("TOLERANCE = 1", "TOLERANCE = 2"): "helper",
    ("'shared'", "'other'"): "fixture",
    ("LIMIT = 3", "LIMIT = 4"): "imported",
    ("def check(a): assert a", "def check(a): pass"): "imported",
    ("return 'other'", "return 'else'"): "module",
    ("[1, 2]", "[1]"): "table",
    ("size = 1", "size = 2"): "inherited method",
    ("ready = True", "ready = False"): "inherited method",
    ('return "method"', "return 1"): "method",
    ("import os", "pytestmark = []"): "helper fixture imported module data table inherited method",
}


def edited(old, new):
    files = {name: text.replace(old, new) for name, text in FILES.items()}
    assert files != FILES
    return files


def outlined(root, files, modules=None, data=None):
    options = {"outlines": {"modules": modules or {}, "data": data or {}}}
    return Run(root, files, "--collect-only", options=options).exits(0)


def parts(run):
    outlines = [event["outline"] for event in run.all("outline")]
    return {it["function"].rpartition("test_")[2]: it["parts"] for it in outlines if it["parts"]}


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return parts(outlined(tmp_path_factory.mktemp("before"), FILES))


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_changes_the_parts_of_the_tests_that_use_it(tmp_path, before, old, new):
    now = parts(outlined(tmp_path, edited(old, new)))
    assert {name for name in before if now[name] != before[name]} == set(EDITS[old, new].split())


def test_a_rename_changes_no_part_and_data_is_a_part_of_the_test_that_names_it(tmp_path, before):
    files = edited("def test_helper", "def test_renamed")
    now = parts(outlined(tmp_path, files, data={"tests/cases.json": "digest"}))
    assert now["renamed"] == before["helper"]
    assert set(now["data"]) - set(before["data"]) == {"digest"}


NEW = "import json\nEXTRA = 1\n@pytest.fixture\ndef own(): pass\ndef test_new(own): assert EXTRA\n"


@pytest.mark.parametrize(
    ("files", "only_adds"),
    [
        (
            {
                "tests/test_it.py": MODULE.replace("[1, 2]", "[1, 2, 3]")
                + "    def test_more(self): assert self.method()\n"
                + NEW,
                "tests/test_new.py": "import pytest\npytestmark = []\n" + NEW,
            },
            True,
        ),
        ({"tests/test_it.py": MODULE.replace("[1, 2]", "[1, 3]")}, False),
        ({"tests/test_it.py": MODULE + "def test_helper(): pass"}, False),
        ({"tests/test_it.py": MODULE + "    def test_inherited(self): pass"}, False),
        ({"tests/test_it.py": MODULE + "@pytest.fixture\ndef shared(): pass"}, False),
        ({"tests/test_new.py": "import helpers\nhelpers.other = print"}, False),
        ({"conftest.py": "collect_ignore = ['elsewhere']"}, False),
    ],
)
def test_an_addition_that_can_change_an_old_test_is_told_apart(tmp_path, files, only_adds):
    run = outlined(tmp_path, FILES | files, {name: FILES.get(name) for name in files})
    assert run.one("compared")["has_only_added"] == only_adds
