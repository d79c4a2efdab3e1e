"""`sealrun show` and `sealrun diff`."""

import html
import re

import pytest
from harness import suite
from markdown_it import MarkdownIt

HOSTILE = (
    "<img src=x> `` [a](http://b) @you | ` <img src=y> \x1b[2J\x9b \u202e </pre><script>1</script>"
)


@pytest.fixture
def failed(world):
    config = 'junit = "r.xml"\nexpect.forbid_libraries = ["libc.so*"]'
    text = html.escape(HOSTILE)
    report = f"""<testsuite><testcase name="{text}"><failure message="{text}"/><properties>
        <property name="{text}" value="{text}"/></properties></testcase>
        <testcase name="b"><skipped message="{text}"/></testcase></testsuite>"""
    project = world.project({"sealrun.toml": config, "real.xml": report})
    script = 'cp real.xml r.xml; printf "\\033[31m%s\\n" "$0"; touch "$(echo "$0" | tr / -)"'
    return project, project.sealrun("verify", "--", "sh", "-c", script, HOSTILE).exits(1)


def test_the_summary_is_printed_again(failed):
    project, result = failed
    shown = project.sealrun("show").exits(0).stdout
    assert "sealrun: failed: 1 failed, 1 skipped" in shown and not re.search(
        "[\x1b\x9b\u202e]", shown
    )
    assert set(shown.splitlines()[:-1]) <= set(result.stderr.splitlines())


def test_users_text_stays_text_in_markdown(failed):
    project, result = failed
    text = project.sealrun("show", result.out, "--markdown").exits(0).stdout
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert page.startswith("<h2>sealrun: failed") and not re.search("[\x1b\x9b\u202e]", text)
    assert page.count("&lt;img src=x&gt; `` [a](http://b) @you | ") >= 6
    assert not re.search("<img|<a |<script|@you", re.sub("<code>.*?</code>", "", page))


def test_the_page_stands_alone_and_in_order(world, failed):
    project, result = failed
    file = world.folder / "page.html"
    for _ in range(2):
        project.sealrun("show", result.out, "--html", file).exits(0)
    page = file.read_text()
    assert not re.search("<img|<script|<link|<a |[\x1b\x9b\u202e]|1b}\\[31m", page)
    assert page.count("&lt;img src=x&gt;") >= 8 and "\\u{1b}[2J" in page
    order = [
        "<h1><strong>failed",
        *(f"<h2>{it}" for it in ["What to do", "Tests", "Changes", "Libraries"]),
    ]
    assert [page.index(it) for it in order] == sorted(page.index(it) for it in order)
    project.sealrun("show", "--html", "real.xml").exits(2)
    project.sealrun("show", result.out, "--html", result.out / "a.html").exits(2)


def test_diff_holds_the_stub_against_no_gpu(world):
    project = world.project(suite("pass", "record_property('a', 1); ctypes.CDLL('libcuda.so.1')"))
    a = project.sealrun("verify").exits(1).out
    world.env["PATH"] = world.tools.system_path
    site = world.venv(world.folder / "venv")
    world.write(site / "more-2.0.dist-info/METADATA", "Name: more\nVersion: 2.0\n")
    project.commit(suite("pass", "record_property('a', 2); ctypes.CDLL('libcuda.so.1')"))
    b = project.sealrun(
        "verify", "--profile", "stub-gpu", env={"VIRTUAL_ENV": world.folder / "venv"}
    )
    lines = project.sealrun("diff", a, b.is_complete().out).exits(0).stdout.splitlines()
    assert set(lines) >= {
        "  test_it.py::test_1: failed -> passed",
        "  a of test_it.py::test_1: 1 -> 2",
        "  mode: none -> stub",
        "  more: (none) -> 2.0",
        "  libcuda.so.580.82.07: (none) -> stub",
    }
    assert not any("test_0" in line or "libc.so" in line for line in lines)
    assert (
        project.sealrun("diff", "--json", "--exit-code", a, b.out).exits(3).json[0]["section"]
        == "run"
    )
    assert project.sealrun("diff", "--json", "--exit-code", a, a).exits(0).json == []
