"""`bisect` finds the tests that break a test, or that it needs.

test_snapshots.py has a later test that breaks it through files.
"""

import signal

import pytest
from harness import read_until


def project_with(world, *tests, filler=0):
    """Each test is `NAME: BODY`, with `filler` harmless ones after it."""
    text = "import signal\nseen = []\n"
    for test in tests:
        name, body = test.split(": ", 1)
        text += f"def test_{name}(): {body}\n"
        text += "".join(f"def test_{name}_{number}(): pass\n" for number in range(filler))
    return world.project({"test_it.py": text, "sealrun.toml": 'command = ["pytest"]'})


def answer(project, *flags, status=0, test="test_it"):
    found = project.sealrun("bisect", test, *flags).exits(status).record["bisect"]
    culprits = [culprit.removeprefix("test_it.py::test_") for culprit in found["culprits"]]
    return found["kind"], culprits, found["paths"]


@pytest.mark.slow
def test_two_tests_that_break_it_together_are_found_among_many(world):
    tests = ["a: seen.append(1)", "b: seen.append(2)", "it: assert len(seen) < 2"]
    result = (
        project_with(world, *tests, filler=30).sealrun("bisect", "test_it.py::test_it").exits(0)
    )
    found = result.record["bisect"]
    assert found["culprits"] == ["test_it.py::test_a", "test_it.py::test_b"]
    assert (found["kind"], found["paths"]) == ("polluted", []) and found["attempts"] <= 25
    assert "the effect is in memory" in result.stderr


@pytest.mark.slow
def test_a_test_that_it_needs_is_found_also_under_xdist_and_by_the_id_with_its_group(world):
    writer = "a: open('/tmp/data', 'w'); open('unrelated', 'w')"
    project = project_with(world, writer, "it: open('/tmp/data')", filler=1)
    command = ["--", "pytest", "-n", "2", "--dist", "loadgroup"]
    found = answer(project, *command, test="test_it.py::test_it@files")
    assert found == ("needs", ["a"], ["/tmp/data"])


@pytest.mark.slow
def test_a_test_that_breaks_its_own_next_run_is_what_twice_suggests_and_bisect_finds(world):
    project = project_with(world, "it: open('lock', 'x')")
    cure = project.sealrun("run", "--twice").problem("not-idempotent")["cure"]
    assert "`sealrun bisect test_it.py::test_it`" in cure
    assert answer(project) == ("polluted", ["it"], ["lock"])


@pytest.mark.slow
def test_a_test_that_fails_alone_is_an_answer_and_one_that_passes_is_none(world):
    project = project_with(world, "it: assert 0")
    assert answer(project) == ("fails-alone", [], [])
    project.write({"test_it.py": "def test_it(): pass"})
    assert answer(project, status=3) == ("passes", [], [])
    assert "did you mean test_it.py::test_it?" in project.sealrun("bisect", "it").exits(2).stderr


def test_a_flaky_test_has_no_culprit(world):
    # This test fails in every second sandbox, by the bytes that it takes from a shared pipe.
    folder = world.mkdir(world.folder / "coin")
    world.sh("mkfifo coin/pipe")
    project = project_with(
        world, "a: 0", f"it: assert open('{folder}/pipe', 'rb', 0).read(1) == b'y'"
    )
    project.write({"sealrun.toml": f'command = ["pytest"]\nhost.share = ["{folder}/pipe"]'})
    with open(folder / "pipe", "r+b", 0) as pipe:
        pipe.write(b"yyn" + b"yn" * 50)
        assert answer(project) == ("flaky", [], [])


def test_an_interrupted_search_keeps_the_tests_that_are_still_suspect(world):
    waits = "it: seen == [1] and signal.pause(); assert not seen"
    project = project_with(world, "a: seen.append(1)", "b: seen.append(2)", waits)
    process, out = project.start("bisect", "test_it")
    read_until(process.stderr, b"fails after 2 tests")
    process.send_signal(signal.SIGINT)
    found = world.finish(process, out).exits(3, "interrupted").record["bisect"]
    assert len(found["culprits"]) == 2 and not found["is_smallest"]
