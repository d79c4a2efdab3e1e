"""The manual's tutorial works as it is written, and its links lead somewhere."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

import pytest
from harness import REPOSITORY

README = REPOSITORY / "README.md"
TUTORIAL = REPOSITORY / "docs/tutorial.md"
PAGES = [README, REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]
# The Whisper example installs its packages and its model beside its README.
PAGES += REPOSITORY.glob("docs/*/README.md")

FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
# What differs from one run or host to the next.
VARYING = {
    r"\b\d+\.\d+ ?s\b": "TIME",
    r"\b[0-9a-f]{12}\b": "HASH",
    r"(?<= )/\S+": "PATH",
    r"\d+ libraries \(\w+\)": "LIBRARIES",
}


@dataclass
class Step:
    script: str
    output: list[str]
    status: int


def lines(output):
    for pattern, placeholder in VARYING.items():
        output = re.sub(pattern, placeholder, output)
    return [line.rstrip() for line in output.splitlines() if line.strip()]


def shown_output(markdown):
    blocks = [body for language, body in FENCE.findall(markdown) if language == "text"]
    return lines("".join(blocks))


def steps(markdown):
    """Each `sh` block, with what the page says of it before the next one.

    The `text` blocks there are its output. It must exit 0, unless the prose there says "exits with
    status N".
    """
    for section in re.split(r"(?m)^(?=```sh\n)", markdown)[1:]:
        status = re.search(r"exits\s+with\s+status\s+(\d+)", section)
        yield Step(FENCE.match(section)[2], shown_output(section), int(status[1]) if status else 0)


def assert_appear_in_order(shown, output):
    remaining = iter(lines(output))
    for line in shown:
        assert line in remaining, f"the page shows {line!r}, but the output is:\n{output}"


def test_the_tutorial_runs_as_written_and_prints_what_it_and_the_readme_show(world):
    tutorial = list(steps(TUTORIAL.read_text()))
    assert any(step.output for step in tutorial) and any(step.status for step in tutorial)

    # Each step has a shell of its own, which starts in the folder where the last one ended.
    last_folder = world.write(world.folder / "last-folder", str(world.home))
    prelude = 'exec 2>&1; trap \'printf %s "$PWD" > "$LAST_FOLDER"\' EXIT\n'
    path = f"{world.tools.sealrun.parent}:{world.env['PATH']}"
    variables = {"PATH": path, "LAST_FOLDER": last_folder}
    transcript = ""
    for step in tutorial:
        shell = ["sh", "-ec", prelude + step.script]
        result = world.finish(world.start(shell, last_folder.read_text(), variables))
        assert "panicked" not in result.stdout, result.stdout
        assert result.status == step.status, f"{step.script}\n{result.stdout}"
        assert_appear_in_order(step.output, result.stdout)
        transcript += result.stdout

    assert_appear_in_order(shown_output(README.read_text()), transcript)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    found = set()
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        anchor = slug = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        found.add(anchor)
    return found


def relative_links(page):
    """Each link's target as it is written, the file that it names, and its anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = unquote(target).partition("#")
            yield target, (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        target
        for target, file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for _, file, _ in relative_links(README)}
    assert set(PAGES) - listed - {README} == set()
