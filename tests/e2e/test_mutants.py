"""`prove --auto` makes mutants, and lists those that no test notices."""

import hashlib
import signal

import pytest
from harness import read_until, snapshot

CALC = """\
import logging
def add(a, b):
    logging.info("adding %s", a + b)
    return a + b
def is_adult(age):
    return age >= 18
"""
WEAK = """
from calc import add, is_adult
def test_add(): assert add(2, 3) == 5
def test_adult(): assert is_adult(30) is True
"""
STRICT = WEAK + "def test_boundary(): assert is_adult(18)\n"
CONFIG = {"sealrun.toml": 'command = ["python", "-m", "pytest"]'}


def project_with(world, code, tests):
    return world.project(CONFIG | {"calc.py": code, "test_calc.py": tests})


def outcomes(result):
    return [(one["location"], one["kind"], one["outcome"]) for one in result.record["mutants"]]


def auto(project, *flags):
    return project.sealrun("prove", "--auto", *flags)


@pytest.mark.parametrize("flags", [[], ["--workspace", "copy"]], ids=["overlay", "copy"])
@pytest.mark.slow
def test_a_survivor_is_named_and_kept_as_a_patch(world, flags):
    project = project_with(world, CALC, WEAK)
    # This bytecode is valid for any source of the same size and second.
    project.sh("python -m compileall -q --invalidation-mode unchecked-hash calc.py")
    before = snapshot(project.root)
    result = auto(project, *flags).exits(3, "survived")
    assert outcomes(result) == [
        ("calc.py:2", "body", "caught"),
        ("calc.py:4", "arithmetic", "caught"),
        ("calc.py:4", "return", "caught"),
        ("calc.py:5", "body", "caught"),
        ("calc.py:6", "boundary", "survived"),
    ]
    assert "calc.py:6  `>=` became `>`" in result.stderr and snapshot(project.root) == before
    patch = result.out / result.record["mutants"][-1]["patch"]
    project.write({"test_calc.py": STRICT}).sealrun("prove", "--patch", patch).exits(0)


def test_since_takes_the_changed_lines_and_a_comment_excuses_one(world):
    project = project_with(world, CALC.replace(">= 18", ">= 21"), WEAK)
    assert auto(project, "--since", "HEAD").exits(0).record["mutants"] == []
    project.write({"calc.py": CALC.replace("18", "18  # sealrun: no mutate, the law says so")})
    result = auto(project, "--since", "HEAD").exits(0)
    assert outcomes(result) == [
        ("calc.py:5", "body", "caught"),
        ("calc.py:6", "boundary", "excused"),
    ]
    assert result.record["mutants"][1]["message"] == "the law says so"


def test_unreached_code_is_listed_and_not_run(world):
    project = project_with(world, CALC, "import calc\ndef test_nothing(): pass")
    result = auto(project, "-v").exits(3, "unreached")
    assert outcomes(result) == [
        ("calc.py:2", "body", "unreached"),
        ("calc.py:5", "body", "unreached"),
    ]
    assert result.stderr.count("started the sandbox") == 1


def test_code_that_an_import_or_a_subprocess_reaches_is_tried(world):
    code = "def imported():\n    return 42\ndef spawned():\n    return 42\n"
    tests = """
        import calc, subprocess, sys
        ANSWER = calc.imported()
        def test_import(): assert ANSWER == 42
        def test_subprocess():
            subprocess.check_call([sys.executable, "-c", "import calc; assert calc.spawned()"])
    """
    assert outcomes(auto(project_with(world, code, tests)).exits(0)) == [
        ("calc.py:1", "body", "caught"),
        ("calc.py:3", "body", "caught"),
    ]


@pytest.mark.slow
def test_a_mutant_that_hangs_is_stopped_and_counts_as_caught(world):
    tests = """
        import calc, signal
        def test_it():
            while not calc.is_ready(): signal.pause()
    """
    project = project_with(world, "def is_ready():\n    return 1\n", tests)
    assert outcomes(auto(project).exits(0)) == [("calc.py:1", "body", "hang")]


def test_a_test_that_fails_for_another_reason_catches_nothing(world):
    tests = """
        import calc
        done = []
        def test_first(): done.append(1)
        def test_second(): calc.answer(); assert done
    """
    result = auto(project_with(world, "def answer():\n    return 42\n", tests)).exits(3, "survived")
    assert "test_second caught nothing" in result.stderr


@pytest.mark.slow
def test_a_file_as_windows_saves_it_gets_the_same_mutants(world):
    code = "def is_long(größe):\n    return len('ü') + größe >= 3\n"
    tests = "import calc\ndef test_it(): assert calc.is_long(9)"
    project = project_with(world, ("\ufeff" + code.replace("\n", "\r\n")).encode(), tests)
    result = auto(project, "--", "pytest", "-n", "2").exits(3, "survived")
    assert "größe > 3\r\n".encode() in (result.out / "survivors/1.diff").read_bytes()
    project.sealrun("prove", "--patch", result.out / "survivors/1.diff").exits(3, "survived")


def test_a_budget_that_allows_nothing_proves_nothing_and_says_what_is_left(world):
    result = auto(project_with(world, CALC, WEAK), "--budget", "1ms").exits(3, "not-proven")
    assert "calc.py: 5 (arithmetic, body, boundary, return)" in result.stderr


def test_an_interrupted_search_keeps_its_survivors(world):
    tests = """
        import calc, signal
        def test_adult(): calc.is_adult(1)
        def test_add():
            while calc.add(2, 3) == -1: signal.pause()
    """
    flags = ["--auto", "--jobs", "1", "--timeout", "1h"]
    process, out = project_with(world, CALC, tests).start("prove", *flags)
    read_until(process.stderr, b"survived  calc.py:6")
    process.send_signal(signal.SIGINT)
    result = world.finish(process, out).exits(3, "survived", "interrupted")
    assert [outcome for *_, outcome in outcomes(result)].count("survived") == 3
    assert (out / "survivors/3.diff").exists()


def test_a_red_baseline_gets_no_mutants(world):
    result = auto(project_with(world, CALC, "def test_it(): assert 0")).exits(1, "tests-failed")
    assert result.record["mutants"] is None


HASH_CHECK = "import hashlib; assert hashlib.md5(open('calc.py', 'rb').read()).hexdigest() == {!r}"


@pytest.mark.parametrize("place", ["the command", "conftest.py", "a hook", "test_calc.py"])
def test_a_mutant_with_which_no_test_ran_proves_nothing(world, place):
    code = "def add(a, b):\n    return a + b\n"
    check = HASH_CHECK.format(hashlib.md5(code.encode()).hexdigest())
    tests = "import calc\ndef test_add(): assert calc.add(2, 3) == 5\n"
    project = project_with(world, code, tests)
    command = ["python", "-m", "pytest"]
    if place == "the command":
        command = ["sh", "-c", 'python -c "$0" && python -m pytest', check]
    elif place == "a hook":
        project.write({"conftest.py": f"def pytest_runtestloop(session): {check}"})
    else:
        project.write({place: f"{check}\n{tests if place == 'test_calc.py' else ''}"})
    result = auto(project, "--", *command).exits(3, "not-proven")
    assert {outcome for *_, outcome in outcomes(result)} == {"broken"}
    assert "ran no test" in result.stderr and "no check of its own" in result.stderr
    project.write({"conftest.py": "", "test_calc.py": tests})
    assert {outcome for *_, outcome in outcomes(auto(project).exits(0))} == {"caught"}


@pytest.mark.parametrize("place", ["conftest.py", "test_calc.py"])
@pytest.mark.slow
def test_a_mutant_that_breaks_the_code_as_it_is_imported_is_caught(world, place):
    project = project_with(world, "def sizes():\n    return [1]\n", "def test_it(): pass")
    project.write({place: "import calc\nFIRST = calc.sizes()[0]\ndef test_it(): pass\n"})
    assert {outcome for *_, outcome in outcomes(auto(project).exits(0))} == {"caught"}
