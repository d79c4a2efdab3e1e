"""`audit` of 1,000 tests and of 10,000, which may take ten times as long. Times are CPU times."""

import sys

from prepare import call, commit
from projects import SEALRUN, repository
from timing import Side, cpu_seconds, once, shown

USUAL = 1000
HEAD = """\
import calc, pytest
@pytest.fixture(scope="module")
def one():
    return calc.add(0, 1)
"""
# A quarter of the tests have a strong finding, and as many have an advisory one.
BODIES = [
    "assert calc.add({0}, one) == {0} + 1",
    "assert calc.add({0}, one) > {0}",
    "assert calc.add({0}, one) or True",
    "assert calc.add({0}, one)\n    for row in range(calc.add(0, 0)):\n        assert row",
]


def functions(numbers):
    return "".join(f"def test_{n}(one):\n    {BODIES[n % 4].format(n)}\n" for n in numbers)


def one_file(count):
    return {"test_all.py": HEAD + functions(range(count))}


def many_files(count):
    starts = range(0, count, 5)
    return {f"test_{n}.py": HEAD + functions(range(n, n + 5)) for n in starts}


def cases(count):
    mark = f"@pytest.mark.parametrize('n', {list(range(count))})\n"
    return {"test_all.py": f"{HEAD}{mark}def test_it(one, n):\n    {BODIES[3].format('n')}\n"}


LAYOUTS = {"in one file": one_file, "in files of five": many_files, "of one function": cases}


def measure(work):
    call(work, sys.executable, "-m", "venv", "venv")
    call(work, work / "venv/bin/pip", "install", "--quiet", "pytest")
    pytest = [work / "venv/bin/python", "-m", "pytest", "--quiet"]
    for title, files_of in LAYOUTS.items():
        times = []
        for count in USUAL, 10 * USUAL:
            project = repository(work / f"{files_of.__name__}-{count}", files=0)
            files = {"calc.py": "def add(a, b): return a + b\n", "sealrun.toml": ""}
            for name, text in (files | files_of(count)).items():
                (project / name).write_text(text)
            commit(project, "Add the tests")
            audit = Side([SEALRUN, "audit", "--", *pytest], project, statuses=(0, 3))
            page = Side([SEALRUN, "show", "--html", "../page.html"], project)
            # The first run also compiles the tests for later ones.
            once(audit)
            times.append(cpu_seconds(audit) + cpu_seconds(page))
        cells = [
            shown(times[0]),
            f"ten times that, {shown(times[1])}",
            f"{times[1] / times[0]:.1f}x",
        ]
        print(f"| `audit` of {USUAL:,} tests {title} | {' | '.join(cells)} | 10x |", flush=True)
