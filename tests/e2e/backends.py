"""Every way to run a suite, and the promises that each lacks.

test_conformance.py holds the backends to these declarations, and `just docs` makes the table in
docs/hosts.md from them.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/hosts.md"
CGROUPS = Path("/sys/fs/cgroup")

PROMISES = {
    "writes": "writes stay inside",
    "hidden": "the host's files are hidden",
    "processes": "the host's processes are hidden",
    "network": "the network is off",
    "status": "the exit status is the command's",
    "signals": "signals reach the suite",
    "timeout": "the timeout ends it",
    "survivors": "no process survives",
    "libraries": "loaded libraries are seen",
    "brief": "even brief loads are seen",
    "stub": "the stub GPU answers",
    "image": "runs on an image",
    "limits": "`[limits]` are enforced",
}
UNCONTAINED = {"hidden", "processes", "network", "image", "limits"}


@dataclass(frozen=True)
class Kind:
    engine: str
    level: str
    workspaces: tuple[str, ...]
    lacks: frozenset[str]
    landlock: bool = True

    @property
    def title(self):
        return f"{self.engine}, `{self.level}`" + ("" if self.landlock else " without Landlock")


KINDS = [
    Kind("youki", "full", ("overlay", "copy"), frozenset()),
    Kind("native", "full", ("overlay", "copy"), frozenset({"limits"})),
    Kind("native", "shared-proc", ("overlay", "copy"), frozenset({"processes", "limits"})),
    Kind("native", "guarded", ("copy",), frozenset(UNCONTAINED)),
    Kind("native", "guarded", ("copy",), frozenset(UNCONTAINED | {"writes"}), landlock=False),
]
CAPTURES = {"perf": set(), "seccomp": set(), "sample": {"brief"}}


@dataclass(frozen=True)
class Backend:
    kind: Kind
    workspace: str
    capture: str

    def keeps(self, promise):
        return promise not in self.kind.lacks | CAPTURES[self.capture]

    def __str__(self):
        level = self.kind.level + ("" if self.kind.landlock else "-bare")
        return f"{self.kind.engine}-{level}-{self.workspace}-{self.capture}"


BACKENDS = [Backend(k, w, c) for k in KINDS for w in k.workspaces for c in CAPTURES]


def has_v2():
    return (CGROUPS / "cgroup.controllers").exists()


def may_limit(uid):
    """Whether this host lets that user make a cgroup beside the tests' own."""
    if not has_v2():
        return uid == 0 and os.access(CGROUPS / "memory", os.W_OK)
    own = CGROUPS / Path("/proc/self/cgroup").read_text().strip().removeprefix("0::/")
    parent = own if own == CGROUPS else own.parent
    return os.access(parent, os.W_OK) and uid in (0, parent.stat().st_uid)


def refusal(backend, uid):
    """The words with which this host turns that user away, if it does."""
    if backend.kind.engine == "youki" and not may_limit(uid) and not (has_v2() and uid != 0):
        return "it needs cgroups"
    paranoia = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    is_contained = uid != 0 or backend.kind.level == "shared-proc"
    return (
        "perf_event_paranoid"
        if backend.capture == "perf" and paranoia > 2 and is_contained
        else None
    )


def table():
    def cell(kind, promise):
        lacking = [f"`{name}`" for name, lacks in CAPTURES.items() if promise in lacks]
        return "**no**" if promise in kind.lacks else "not by " + lacking[0] if lacking else "yes"

    rows = [["promise", *(kind.title for kind in KINDS)], ["---"] * (len(KINDS) + 1)]
    rows += [[words, *(cell(kind, key) for kind in KINDS)] for key, words in PROMISES.items()]
    rows.append(["workspaces", *(", ".join(kind.workspaces) for kind in KINDS)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"(?m)^\| promise .*\n(\|.*\n)*", lambda _: table(), PAGE.read_text()))
