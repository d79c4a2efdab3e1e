"""`--shard` and `sealrun merge`."""

import pytest
import records
from harness import suite

FILES = {
    f"test_{name}.py": "".join(f"def test_{n}(): pass\n" for n in range(size))
    for name, size in {"a": 4, "b": 2, "c": 2}.items()
} | {"test_win.py": "import pytest\npytest.importorskip('winreg')"}
# Another runner, whose shard N has the test N.
REPORT = """echo "<testsuite><testcase name='$SEALRUN_SHARD_INDEX of $SEALRUN_SHARD_TOTAL'/>
    </testsuite>" > r
    printf 'SF:a\\nDA:1,0\\nDA:2,0\\nDA:%s,1\\nend_of_record' $SEALRUN_SHARD_INDEX > c
"""


def shards(project, total, *arguments):
    flags = [("--shard", f"{index}/{total}", *arguments) for index in range(1, total + 1)]
    return [project.sealrun("verify", *it).is_complete() for it in flags]


def merge(project, *parts):
    return project.sealrun("merge", *(getattr(part, "out", part) for part in parts))


@pytest.fixture
def other(world):
    config = 'command = ["sh", "test.sh"]\njunit = "r"\nexpect.coverage = { file = "c", min = 100 }'
    return world.project({"sealrun.toml": config, "test.sh": REPORT})


def test_shards_merge_to_the_whole_suite(world):
    config = 'expect.skips = ["test_win.py"]\nexpect.properties = { wer = 1 }'
    shuffle = "import random\ndef pytest_collection_modifyitems(items): random.shuffle(items)"
    files = FILES | suite("record_property('wer', 1)", config=config) | {"conftest.py": shuffle}
    project = world.project(files)
    whole = project.sealrun("verify").is_complete()
    project.sealrun("pin").exits(0)
    parts = shards(project.commit(), 2)
    files = [{test.partition("::")[0] for test in part.outcomes} for part in parts]
    assert files == [{"test_a.py", "test_it.py", "test_win.py"}, {"test_b.py", "test_c.py"}]
    assert "one shard" in project.sealrun("gate", parts[0].out).exits(3).stderr
    assert "only shard" in project.sealrun("pin").exits(3).stderr
    merged = merge(project, *parts).is_complete()
    assert merged.outcomes == whole.outcomes and len(merged.run["tests"]) == 10
    project.sealrun("evidence", "pack", merged.out, world.folder / "a.tar").exits(0)
    project.sealrun("gate", world.folder / "a.tar").exits(0)
    project.sealrun("evidence", "check", merged.out / "shard-2").exits(0)
    half = records.rewritten(world, merged.out, {"merged.1.shard.index": 1})
    assert "missing" in project.sealrun("evidence", "check", half).exits(3).stderr


def test_one_file_is_cut_and_an_empty_shard_is_no_fault(world):
    project = world.project(suite("pass", "pass", config='expect.libraries = ["libnever*"]'))
    parts = shards(project, 3, "--", "pytest", "-n", "1")
    assert [len(part.outcomes) for part in parts] == [1, 1, 0]
    merge(project, *parts).exits(3, "library")
    merge(project, *shards(project, 1, "--", "pytest", "-k", "nothing")).exits(3, "no-tests")


def test_shards_that_collected_other_tests_do_not_merge(world):
    test = "import os, pytest\n@pytest.mark.parametrize('a', [os.environ['SEALRUN_SHARD_INDEX']])\n"
    project = world.project(suite("pass") | {"test_x.py": test + "def test_a(a): pass"})
    assert "tests that it collected" in merge(project, *shards(project, 2)).exits(3, "shard").stderr


def test_each_shard_must_be_there_once_and_of_the_same_run(world, other):
    first, second = shards(other, 2)
    assert merge(other, second, first).is_complete().outcomes.keys() == {"1 of 2", "2 of 2"}
    assert "shard 2 of 2 is missing" in merge(other, first).exits(3, "shard", "coverage").stderr
    assert "no evidence at" in merge(other, first, second, "nowhere").exits(3, "shard").stderr
    for changes, words in [
        ({"commit": "0" * 40}, "in the commit"),
        ({"complete": False}, "not complete"),
    ]:
        result = merge(other, first, records.rewritten(world, second.out, changes)).exits(3)
        assert words in result.stderr and not result.record["complete"]
    flagged = other.sealrun("verify", "--shard", "2/2", "--env", "A=1")
    assert "--env A" in other.sealrun("gate", merge(other, first, flagged).out).exits(3).stderr
    other.sealrun("merge", "--out", first.out, first.out, second.out).exits(2)
    assert first.record["shard"] == {"index": 1, "total": 2}


def slurm(*numbers):
    names = ["ID", "COUNT", "MIN", "MAX", "STEP"]
    return {f"SLURM_ARRAY_TASK_{name}": it for name, it in zip(names, numbers, strict=True)}


def test_auto_reads_the_scheduler_or_refuses(other):
    for flag, env, expected in [
        ("auto", slurm(0, 3, 0, 2, 1), "1 3"),
        ("auto", slurm(14, 3, 10, 14, 2), "3 3"),
        ("auto", slurm(3, 3, 1, 7, 1), "even range"),
        ("auto/4", {"JOB_COMPLETION_INDEX": 3}, "4 4"),
        ("auto", {"JOB_COMPLETION_INDEX": 3}, "auto/N"),
        ("auto", {"CI_NODE_INDEX": 1, "CI_NODE_TOTAL": 2}, "1 2"),
        ("auto", {"CI_NODE_INDEX": 0, "CI_NODE_TOTAL": 2}, "counted from 1"),
        ("auto/3", {"CI_NODE_INDEX": 1, "CI_NODE_TOTAL": 2}, "and not 3"),
        ("auto", {"BUILDKITE_PARALLEL_JOB": 1, "BUILDKITE_PARALLEL_JOB_COUNT": 2}, "2 2"),
        ("auto", {"BUILDKITE_PARALLEL_JOB": 1, "CI_NODE_INDEX": 1}, "both"),
        ("auto", {}, "no job array"),
        ("0/2", {}, "from 1"),
    ]:
        result = other.shell(
            "echo $SEALRUN_SHARD_INDEX $SEALRUN_SHARD_TOTAL", "--shard", flag, env=env
        )
        if expected[0].isdigit():
            assert result.exits(0).stdout == expected + "\n"
        else:
            assert expected in result.exits(2).stderr
