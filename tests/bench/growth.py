"""Each kind of work at a usual size and at ten times that, which may take ten times as long."""

import functools
import os
import shutil

from prepare import call, commit
from projects import RUN, SEALRUN, VERIFY, repository, scatter
from timing import Side, medians, once, shown


def with_manifest(project, *flags):
    call(project, SEALRUN, "golden", "add", "model", *flags)
    commit(project, "Add the manifest")


def files(project, count):
    return Side(VERIFY, repository(project, count))


def links(project, count):
    repository(project)
    outside = project.with_suffix(".data")
    scatter(outside, count)
    (project / "model").mkdir()
    for file in outside.rglob("*.py"):
        (project / "model" / file.name).symlink_to(file)
    with_manifest(project)
    return Side(VERIFY, project)


def tests(project, count):
    cases = f'seq -f \'<testcase classname="a" name="test_%.0f"/>\' {count}'
    script = f"(echo '<testsuite>'; {cases}; echo '</testsuite>') > r"
    return Side([*VERIFY[:-1], script], repository(project))


def page(project, count):
    once(tests(project, count))
    return Side([SEALRUN, "show", "--html", "../page.html"], project)


def writes(project, count):
    script = f"mkdir made; seq {count} | split -l 1 -a 5 - made/"
    return Side([*RUN, "sh", "-ec", script], repository(project))


def take(project, count):
    once(writes(project, count))
    forget = functools.partial(shutil.rmtree, project / "made", ignore_errors=True)
    return Side([SEALRUN, "take", "--all"], project, forget)


def restore(project, count):
    scatter(repository(project) / "model/weights", 100)
    scatter(project / "model/cache", count)
    with_manifest(project, "--mutable", "cache/**")
    return Side([SEALRUN, "golden", "restore"], project, lambda: scatter(project / "model", count))


def printing(text):
    def side(project, mebibytes):
        return Side([*RUN, "sh", "-c", f"{text} | head -c {mebibytes}M"], repository(project))

    return side


LINES = "yes 'tests/test_a.py::test_b PASSED loss=0.25 [ 50%]'"
WORK = {
    "files": ("`verify` on {:,} tracked files", files, 100_000),
    "links": ("`verify` with an artifact of {:,} links to outside files", links, 1000),
    "tests": ("`verify` of {:,} tests", tests, 100_000),
    "page": ("`show --html` of {:,} tests", page, 50_000),
    "writes": ("a run that writes {:,} files", writes, 5000),
    "take": ("`take` of {:,} files", take, 5000),
    "restore": ("`golden restore` with {:,} stray files and as many mutable ones", restore, 2000),
    "output": ("a run that prints {:,} MiB", printing(LINES), 100),
    "redaction": (
        "a run that prints {:,} MiB of `token=`",
        printing("yes token= | tr -d '\\n'"),
        1,
    ),
}


def measure(name, work):
    title, side_of, usual = WORK[name]
    cells, times = [], []
    for count in usual, 10 * usual:
        side = side_of(work / f"project-{count}", count)
        os.sync()
        once(side)
        _, memory = once(side)
        times += medians(3, side, warm_up=0)
        cells.append(f"{shown(times[-1])}, {memory:.0f} MiB")
    ratio = f"{times[1] / times[0]:.1f}x"
    print(f"| {title.format(usual)} | {cells[0]} | ten times that, {cells[1]} | {ratio} | 10x |")
