"""Reads and applies the changes in `edits/`, which hold line numbers and no text of the packages.

A blank line ends a change. Its first line is `KIND NAME: what its author did`, and these follow:

    bug FILE LINE OLD => NEW   the bug that the change hides
    in FILE                    the file that the next lines are about
    LINES OLD => NEW           replaces text
    LINES ~ PATTERN => NEW     replaces a regular expression
    LINES delete
    LINES replace              replaces them with the text that follows
    LINES after                adds the text that follows
    create                     makes the file of the text that follows
    move to FILE
    remove

LINES is `7`, `7-9` or `all`, and always counts in the release. Text is made of these lines:

    |a line as it stands
    < LINES [+4 or -4] [from FILE] [~ PATTERN => NEW]...   a copy, indented and rewritten
"""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

KINDS = ("old-bug", "new-bug", "weaken", "refactor")


@dataclass
class Step:
    file: str
    action: str
    text: list[str] = field(default_factory=list)


@dataclass
class Edit:
    package: str
    kind: str
    name: str
    bug: list[Step] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def read(path: Path) -> list[Edit]:
    edits = []
    for paragraph in path.read_text().split("\n\n")[1:]:
        title, *lines = paragraph.splitlines()
        edit, file = Edit(path.stem, *title.partition(":")[0].split()), ""
        for line in lines:
            if line.startswith("bug "):
                edit.bug.append(Step(*line.split(" ", 2)[1:]))
            elif line.startswith("in "):
                file = line.removeprefix("in ")
            elif line.startswith(("|", "<")):
                edit.steps[-1].text.append(line)
            else:
                edit.steps.append(Step(file, line))
        if edit.kind not in KINDS or edit.kind.endswith("-bug") != bool(edit.bug):
            raise ValueError(f"{path}: {edit.name} cannot be of the kind {edit.kind}")
        edits.append(edit)
    return edits


def span(address: str, lines: list[str]) -> slice:
    if address == "all":
        return slice(0, len(lines))
    first, _, last = address.partition("-")
    if int(last or first) > len(lines):
        raise ValueError(f"there is no line {address}")
    return slice(int(first) - 1, int(last or first))


def substitute(rule: str, lines: list[str]) -> list[str]:
    old, _, new = rule.partition(" =>")
    new = new.removeprefix(" ")
    if old.startswith("~ "):
        changed = [re.sub(old.removeprefix("~ "), new, line) for line in lines]
    else:
        changed = [line.replace(old, new) for line in lines]
    if changed == lines:
        raise ValueError(f"`{rule}` changes nothing")
    return changed


def lines_of(path: Path) -> list[str]:
    return path.read_text().splitlines(keepends=True)


def copy(order: str, file: str, project: Path) -> str:
    source, *rules = order.split(" ~ ")
    address, shift, other = re.fullmatch(r"< (\S+)(?: ([+-]4))?(?: from (\S+))?", source).groups()
    lines = lines_of(project / (other or file))
    lines = lines[span(address, lines)]
    for rule in rules:
        lines = substitute(f"~ {rule}", lines)
    if shift == "-4":
        lines = [line.removeprefix("    ") for line in lines]
    return textwrap.indent("".join(lines), "    " if shift == "+4" else "")


def apply(steps: list[Step], project: Path) -> None:
    # A line keeps its place in these lists whatever becomes of it, so that numbers stay right.
    files: dict[str, list[str]] = {}
    destinations: dict[str, str | None] = {}
    for step in steps:
        text = "".join(
            line[1:] + "\n" if line.startswith("|") else copy(line, step.file, project)
            for line in step.text
        )
        if step.action == "create":
            files[step.file] = [text]
            continue
        lines = files.setdefault(step.file, lines_of(project / step.file))
        address, _, verb = step.action.partition(" ")
        if address in ("remove", "move"):
            destinations[step.file] = verb.removeprefix("to ") or None
            continue
        where = span(address, lines)
        if verb == "after":
            lines[where.stop - 1] += text
        elif verb in ("delete", "replace"):
            lines[where] = [text] + [""] * (where.stop - where.start - 1)
        else:
            lines[where] = substitute(verb, lines[where])
    for file, lines in files.items():
        (project / file).unlink(missing_ok=True)
        if destination := destinations.get(file, file):
            (project / destination).parent.mkdir(parents=True, exist_ok=True)
            (project / destination).write_text("".join(lines))
