"""`evidence pack`, `evidence check`, and the JSON Schemas."""

import io
import json
import os
import random
import tarfile
from pathlib import Path

import jsonschema
import pytest
import records
from harness import suite

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def verified(world):
    config = 'expect.skips = ["*_1"]\nexpect.properties = { wer = { max = 0.5 } }'
    keep = "open(os.environ['SEALRUN_OUT'] + '/a\\nb' + 'c' * 120, 'w').write('plot')"
    project = world.project(
        suite("record_property('wer', 0.1)", "pytest.skip()", keep, config=config)
    )
    return project, project.sealrun("verify").is_complete()


def test_the_archive_is_reproducible_and_holds_a_statement(world, verified):
    project, result = verified
    first, second = world.folder / "1.tar", world.folder / "2.tar"
    project.sealrun("evidence", "pack", result.out, first).exits(0)
    os.utime(result.out / "record.json", (1, 1))
    project.sealrun("evidence", "pack", result.record["id"], second).exits(0)
    assert first.read_bytes() == second.read_bytes()
    project.sealrun("evidence", "check", first).exits(0)
    world.sh("mkdir x; tar -xf 1.tar -C x; cd x; sha256sum --check SHA256SUMS")
    project.sealrun("evidence", "check", world.folder / "x").exits(0)
    statement = json.loads((world.folder / "x/statement.json").read_text())
    assert statement["predicateType"] == "https://in-toto.io/attestation/test-result/v0.1"
    assert statement["subject"][0]["digest"] == {"gitCommit": result.record["commit"]}
    predicate = statement["predicate"]
    assert (predicate["result"], predicate["warnedTests"]) == ("PASSED", ["test_it.py::test_1"])
    other = records.rewritten(world, world.folder / "x", {"commit": "0" * 40})
    assert "statement.json" in project.sealrun("evidence", "check", other).exits(3).stderr
    project.sealrun("evidence", "pack", result.out, "test_it.py").exits(2)
    project.sealrun("evidence", "pack", result.out, result.out / "a.tar").exits(2)


def test_any_changed_byte_of_an_archive_is_found(world, verified):
    project, result = verified
    archive = world.folder / "a.tar"
    project.sealrun("evidence", "pack", result.out, archive).exits(0)
    whole = archive.read_bytes()
    # A name, a mode, a time, the checksums, their padding, and the end.
    places = [0, 100, 140, 512, 576, 1535, len(whole) - 1]
    places += random.Random(1).sample(range(len(whole)), 30)
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for content in [*changed, whole + b"\0", whole[:-512], whole[:2000], b""]:
        archive.write_bytes(content)
        assert "not intact" in project.sealrun("evidence", "check", archive).exits(3).stderr


def test_changed_missing_and_extra_files_of_a_folder_are_named(world, verified):
    project, result = verified
    world.sh("echo >> output.log; rm junit.xml; mkdir empty; ln -s /etc out/link", result.out)
    for verb in [["evidence", "check"], ["show"], ["gate"]]:
        lines = project.sealrun(*verb, result.out).exits(3).stderr.splitlines()
        assert {" ".join(line.split()) for line in lines} >= {
            "changed output.log",
            "missing junit.xml",
            "extra empty",
            "extra out/link",
        }
    project.sealrun("evidence", "pack", result.out, world.folder / "a.tar").exits(3)


def test_the_verdict_is_derived_again(world, verified):
    project, result = verified
    project.sealrun("evidence", "check", records.rewritten(world, result.out, {})).exits(0)
    for path, value, words in [
        ("runs.0.tests.0.outcome", "failed", "tests-failed"),
        ("runs.0.tests.2.outcome", "skipped", "unexpected-skip"),
        ("runs.0.tests.0.properties.wer", "0.6", "property"),
        ("runs.0.exit_code", 1, "tests-failed"),
        ("runs", [], "nothing ran"),
        ("checkout.edited", ["a"], "dirty"),
        ("terms.gpu", "real", "GPU"),
        ("mode", "run", "`verify`"),
        ("schema", 2, "upgrade"),
    ]:
        folder = records.rewritten(world, result.out, {path: value})
        assert words in project.sealrun("evidence", "check", folder).exits(3).stderr


def test_an_archive_writes_nothing_but_plain_files_of_its_own(world):
    project = world.project({})
    for name, kind in [
        (str(world.folder / "escaped"), tarfile.REGTYPE),
        ("../../../escaped", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("a/" * 100 + "deep", tarfile.REGTYPE),
    ]:
        with tarfile.open(world.folder / "a.tar", "w") as archive:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "/etc"
            archive.addfile(member, io.BytesIO())
        stderr = project.sealrun("evidence", "check", world.folder / "a.tar").exits(3).stderr
        assert "can hold" in stderr or "levels of folders" in stderr
    assert not (world.folder / "escaped").exists() and not list(world.state.rglob(".sealrun-*"))


def test_the_published_schemas_are_current_and_fit(verified):
    project, result = verified
    schemas = {name: project.sealrun("schema", name).exits(0).json for name in ["record", "config"]}
    for name, schema in schemas.items():
        assert schema == json.loads((DOCS / f"schemas/{name}.json").read_text()), "run `just docs`"
    jsonschema.validate(result.record, schemas["record"])
    expect = {"tests": "a", "properties": {"a": {"max": 1}, "b": "c"}}
    config = {"timeout": "1s", "profile": {"a": {"expect": expect, "stub": {"devices": [{}]}}}}
    jsonschema.validate(config, schemas["config"])
    for wrong in [{"timout": "1s"}, {"command": "pytest"}, {"expect": {"properties": {"a": []}}}]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schemas["config"])
