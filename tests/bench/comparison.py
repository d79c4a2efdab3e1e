"""`verify --base` of 1,000 tests and of 10,000, which may take ten times as long, in CPU time."""

import sys

from prepare import call, commit
from projects import SEALRUN, repository
from timing import Side, cpu_seconds, shown

USUAL = 1000
CODE = "def add(a, b):\n    return a + b\n"
HEAD = "import pytest\nfrom calc import add\n"


def functions(count, line="assert add({0}, 1) == {0} + 1", name="test_{0}"):
    return HEAD + "".join(f"def {name}():\n    {line}\n".format(n) for n in range(count))


def table(count):
    mark = f"@pytest.mark.parametrize('n', {list(range(count))})\n"
    return f"{HEAD}{mark}def test_it(n):\n    assert add(n, 1) == n + 1\n"


def one_weakened(count):
    return functions(count), {"test_all.py": functions(count).replace("== 7 + 1", "")}


def all_rewritten(count):
    line = "if add({0}, 1) != {0} + 1: raise AssertionError"
    return functions(count), {"test_all.py": functions(count, line, "test_sum_{0}")}


def all_updated(count):
    tests = functions(count, "assert add({0}, 1) == {0} + 2")
    return functions(count), {"test_all.py": tests, "calc.py": CODE.replace("+ b", "+ 2 * b")}


def half_dropped(count):
    return table(count), {"test_all.py": table(count // 2)}


CHANGES = {
    "one of which is weakened": one_weakened,
    "all renamed and rewritten": all_rewritten,
    "all updated for a change of behaviour": all_updated,
    "of one function, half of them dropped": half_dropped,
}


def measure(work):
    call(work, sys.executable, "-m", "venv", "venv")
    call(work, work / "venv/bin/pip", "install", "--quiet", "pytest")
    verify = [SEALRUN, "verify", "--base", "HEAD~", "--", work / "venv/bin/pytest", "--quiet"]
    for title, make in CHANGES.items():
        times = []
        for count in USUAL, 10 * USUAL:
            project = repository(work / f"{make.__name__}-{count}", files=0)
            tests, change = make(count)
            for files in {"calc.py": CODE, "sealrun.toml": "", "test_all.py": tests}, change:
                for name, text in files.items():
                    (project / name).write_text(text)
                commit(project, "A change")
            times.append(cpu_seconds(Side(verify, project, statuses=(0, 3))))
        small, large = times
        cells = f"{shown(small)} | ten times that, {shown(large)} | {large / small:.1f}x"
        print(f"| `verify --base` of {USUAL:,} tests, {title} | {cells} | 10x |", flush=True)
