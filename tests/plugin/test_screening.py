"""One session finds the mutants that old tests catch, and another those that new tests miss."""

import time

import pytest
from plugin_harness import Run

pytestmark = pytest.mark.since_python(3, 8)

CODE = """
from __future__ import annotations
import functools
def counted(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments) + 1
    return wrapper
@counted
def zero():
    return 0
def mean(values):
    if not values:
        raise ValueError("no values")
    return sum(values) / len(values)
def sizes():
    return map(len, [[None]])
def double(number):
    return [number, number]
def look_up(key):
    return {}[key]
def pair():
    return {"low": 1, "high": [2, 3]}
class Base:
    def __init__(self):
        self.log = []
class Account(Base):
    def __init__(self):
        super().__init__()
        self.__secret = "é"
    def pay(self, amount: Unknown):
        self.log.append(amount)
        return self.__secret
def count():
    number = 0
    while number < 3:
        number += 1
    return number
"""
HEAD = "import os, pytest\nfrom calc import *\n"
RAISES = "with pytest.raises({}): mean([])"
# For each test: its old body, a weaker one, and one that is only written differently.
TESTS = {
    "decorated": ("assert zero() == 1", "assert zero() is not None", "assert 1 == zero()"),
    "lazy": ("import lazy; assert lazy.f() == 'a'", "import lazy; assert lazy.f()", None),
    "tolerance": (
        "assert mean([1, 2]) == pytest.approx(1.5)",
        "assert mean([1, 2]) == pytest.approx(1.5, rel=0.05)",
        "assert abs(mean([1, 2]) - 1.5) < 1e-6",
    ),
    "message": (RAISES.format("ValueError, match='no v'"), RAISES.format("ValueError"), None),
    "error": (
        "with pytest.raises(KeyError): look_up('a')",
        "with pytest.raises(Exception): look_up('a')",
        None,
    ),
    "iterator": ("assert list(sizes()) == [1]", "assert len(list(sizes())) == 1", None),
    "difference": ("assert double(1) != double(2)", "assert double(1) and double(2)", None),
    "member": ("assert pair() == dict(low=1, high=[2, 3])", "assert pair()['low'] == 1", None),
    "effect": (
        "it = Account(); assert it.pay(2) == 'é'; assert it.log == [2]",
        "it = Account(); assert it.pay(2) == 'é'",
        None,
    ),
}


def screen(root, bodies, head=HEAD, seconds=50, **side):
    tests = "".join(f"def test_{name}():\n    {body}\n" for name, body in bodies.items())
    files = {"calc.py": CODE, "lazy.py": "def f():\n    return 'a'", "test_it.py": head + tests}
    side = side or {"files": ["calc.py", "lazy.py"], "suspects": []}
    screening = {"deadline_ms": (time.time() + seconds) * 1000, "milliseconds": 0, **side}
    run = Run(root, files, options={"screening": screening}).exits(0)
    assert (run.project / "calc.py").read_text(encoding="utf-8") == CODE and not run.all("phase")
    return run


@pytest.fixture(scope="module")
def caught(tmp_path_factory):
    run = screen(tmp_path_factory.mktemp("old"), {name: it[0] for name, it in TESTS.items()})
    assert run.one("screened")["gaps"] == {"test_it.py::test_" + name: None for name in TESTS}
    return [dict(event["mutant"], number=n) for n, event in enumerate(run.all("caught"))]


def missed(root, caught, bodies, changed):
    changed = ["test_it.py::test_" + name for name in changed]
    run = screen(root, bodies, mutants=caught, changed=changed)
    assert run.one("finished")["gap"] is None
    last = {event["number"]: event["by"] for event in run.all("missed")}
    return {(caught[n]["caught_by"].partition("::test_")[2], by) for n, by in last.items()}


def test_each_weaker_test_misses_a_mutant_and_a_rewritten_one_does_not(tmp_path_factory, caught):
    weaker = {name: it[1] for name, it in TESTS.items()}
    found = missed(tmp_path_factory.mktemp("weaker"), caught, weaker, TESTS)
    assert {name for name, by in found if by == "all"} == set(TESTS)
    same = {name: it[2] or it[0] for name, it in TESTS.items()}
    assert missed(tmp_path_factory.mktemp("same"), caught, same, TESTS) == set()


def test_a_mutant_that_an_unchanged_test_catches_is_told_apart(tmp_path, caught):
    mutants = [it for it in caught if it["file"] == "lazy.py"]
    mutants = [dict(it, number=number) for number, it in enumerate(mutants)]
    bodies = {"lazy": TESTS["lazy"][1], "other": TESTS["lazy"][0]}
    assert missed(tmp_path, mutants, bodies, ["lazy"]) == {("lazy", "only-changed")}


def gaps(run):
    return {name.partition("::test_")[2]: gap for name, gap in run.one("screened")["gaps"].items()}


def test_a_test_about_which_mutants_say_too_little_is_named_with_the_reason(tmp_path):
    bodies = {
        "loops": "assert count() == 3",
        "nothing": "assert os.sep",
        "process": "os.system('true'); assert zero()",
        "once": "assert pair() and not os.path.exists('ran'); open('ran', 'w').close()",
    }
    found = gaps(screen(tmp_path, bodies))
    assert found == dict(
        loops=None, nothing="no-mutant", process="other-process", once="unreliable"
    )


def test_tests_that_cannot_be_forked_run_in_the_sessions_own_process(tmp_path):
    bodies = {"cuda": "assert os.getpid() == PID and zero() == 1"}
    run = screen(tmp_path, bodies, HEAD + "PID = os.getpid()\n")
    assert gaps(run) == {"cuda": None} and run.all("caught")


def test_nothing_is_claimed_after_the_deadline(tmp_path):
    run = screen(tmp_path, {"it": "assert zero() == 1"}, seconds=0)
    assert gaps(run) == {"it": "budget"} and not run.all("caught")
