"""A script written against a release keeps working in every later release.

tests/released has a folder for each release, which lists its commands and flags, its configuration
keys, and the fields of its record and of `doctor --json`. Nothing in those lists may disappear, and
they are never edited. The exit statuses are held by the other tests and by tests/snapshots.

To freeze a release, run this with its binary, and commit the new folder:

    SEALRUN_FREEZE=NAME SEALRUN_BINARY=PATH scripts/test tests/e2e/test_compatibility.py
"""

import os

import interface
import pytest
from harness import REPOSITORY

RELEASED = REPOSITORY / "tests/released"


def lost(part, lines):
    """What some release had in that part of its interface, and `lines` lack."""
    files = [release / f"{part}.txt" for release in RELEASED.iterdir()]
    promised = {line for file in files for line in file.read_text().splitlines()}
    assert promised, f"{RELEASED} lists nothing for {part}"
    return sorted(promised - lines)


def freeze(file, lines):
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in sorted(lines)))


@pytest.mark.parametrize("part", interface.PARTS)
def test_nothing_that_was_released_has_disappeared(world, part):
    lines = interface.PARTS[part](world.project({}))
    if name := os.environ.get("SEALRUN_FREEZE"):
        freeze(RELEASED / name / f"{part}.txt", lines)
    gone = lost(part, lines)
    assert not gone, "a release had these, so scripts may rely on them:\n" + "\n".join(gone)


def with_edited_output(world, edit):
    """A project whose sealrun seems to be another, because sed edits what it prints."""
    script = 'printed=$("$@"); status=$?; printf "%s\\n" "$printed" | sed "$0"; exit $status'
    world.wrapper = ["sh", "-c", script, edit]
    return world.project({})


@pytest.mark.parametrize(
    ("part", "edit", "line"),
    [
        ("commands", "/^  gc /d", "sealrun golden gc"),
        ("commands", "s/--twice/--two/", "sealrun verify --twice"),
        ("commands", "s/, seccomp//", "sealrun run --capture = seccomp"),
        ("config", 's/"skips"/"skip"/', "profile.*.expect.skips"),
        ("record", 's/"dirty"/"edited"/', "problems[].code = dirty"),
        ("record", 's/"boolean"/"string"/', "complete: boolean"),
        ("doctor", 's/"is_set"/"set"/', "secrets[].is_set"),
    ],
    ids=["command", "flag", "choice", "key", "code", "type", "field"],
)
def test_a_loss_is_noticed(world, part, edit, line):
    assert line in lost(part, interface.PARTS[part](with_edited_output(world, edit)))


def test_the_names_and_the_layout_of_a_schemas_definitions_do_not_matter():
    def lines(field, definitions):
        root = {"type": "object", "properties": {"level": field}, "$defs": definitions}
        return set(interface.schema_lines(root, root))

    inline = lines({"type": ["string", "null"], "enum": ["full", "guarded", None]}, {})
    assert inline == {"level", "level: string", "level = full", "level = guarded"}
    variants = [{"type": "string", "const": name} for name in ["full", "guarded"]]
    definitions = {"Outer": {"$ref": "#/$defs/Inner"}, "Inner": {"oneOf": variants}}
    assert lines({"anyOf": [{"$ref": "#/$defs/Outer"}, {"type": "null"}]}, definitions) == inline
