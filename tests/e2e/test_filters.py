"""Behind a clean filter, `verify` gives the suite the commit's bytes."""

import pytest
from harness import Project, snapshot, suite
from hosts import imitate

# As `nbstripout --install` sets itself up.
INSTALL = """
    git config filter.strip.clean "sed '/# output/d'"
    git config filter.strip.smudge cat
    echo '{} filter=strip' > .git/info/attributes
"""
NOTEBOOK, EXECUTED = "cell\n", "cell\n# output\n"
READS_IT = f"assert open('docs/a.ipynb').read() == {NOTEBOOK!r}"
GIT_IS_CLEAN = "assert os.popen('git status --porcelain; echo $?').read() == '0\\n'"


def filtered(world, files, pattern="*.ipynb"):
    project = world.project(files)
    project.sh(INSTALL.format(pattern))
    return project


@pytest.mark.parametrize(
    ("level", "workspace"), [("full", "overlay"), ("full", "copy"), ("guarded", "copy")]
)
def test_the_suite_gets_a_notebook_without_its_outputs(world, level, workspace):
    imitate(world, level)
    project = filtered(world, suite(READS_IT, GIT_IS_CLEAN) | {"docs/a.ipynb": NOTEBOOK})
    project.write({"docs/a.ipynb": EXECUTED}).sh("git add docs")
    before = snapshot(project.root)
    result = project.sealrun("verify", "--workspace", workspace).is_complete()
    assert "commit's bytes of 1 file" in result.stderr and result.changes == {}
    assert snapshot(project.root) == before
    assert project.shell("cat docs/a.ipynb").exits(0).stdout == EXECUTED


def test_an_edit_that_the_filter_leaves_is_dirty(world):
    project = filtered(world, suite(READS_IT) | {"docs/a.ipynb": NOTEBOOK})
    project.write({"docs/a.ipynb": EXECUTED + "new cell\n"}).sealrun("verify").is_refused("dirty")
    # The index has not seen these outputs, so the filter is asked.
    project.write({"docs/a.ipynb": EXECUTED}).sealrun("verify").is_complete()
    project.sh("chmod +x docs/a.ipynb")
    project.sealrun("verify").is_refused("dirty")
    project.sh("chmod -x docs/a.ipynb; git config filter.strip.clean false")
    project.sealrun("verify").is_refused("dirty")


def test_a_linked_worktree_with_converted_line_endings(world):
    reads_it = "assert open('a.ipynb', 'rb').read() == b'cell\\r\\n'"
    files = {"a.ipynb": NOTEBOOK, ".gitattributes": "*.ipynb text eol=crlf\n"}
    filtered(world, suite(reads_it, GIT_IS_CLEAN) | files).sh("git worktree add -q ../linked")
    linked = Project(world, world.folder / "linked").write({"a.ipynb": b"cell\r\n# output\r\n"})
    linked.sealrun("verify").is_complete()


def test_a_filter_that_hides_an_edit_changes_neither_the_suite_nor_its_build(world):
    config = 'setup.command = ["cp", "calc.py", "built.py"]'
    files = suite("import calc; assert calc.ok", "import built; assert built.ok", config=config)
    files |= {"calc.py": "ok = False\n", ".gitignore": "__pycache__\nbuilt.py\n"}
    project = filtered(world, files, "calc.py")
    project.write({"calc.py": "ok = False\nok = True  # output\n"})
    assert set(project.sealrun("verify").exits(1).outcomes.values()) == {"failed"}
    # The work tree's bytes stay the same, and now they are the commit's.
    project.sh("git -c filter.strip.clean=cat add --renormalize .; git commit -qm mended")
    project.sealrun("verify").is_complete()
    project.sh("git add --renormalize .; git commit -qm broken")
    assert set(project.sealrun("verify").exits(1).outcomes.values()) == {"failed"}


def test_a_product_that_was_built_from_a_hidden_edit_is_stale(world):
    files = suite("assert ctypes.CDLL('./libfast.so').ok()", config='checkout.keep = ["*.so"]')
    source = "int ok(void) {\nreturn 0; }\n"
    files |= {"fast.c": source, ".gitignore": "__pycache__\n*.so\n"}
    project = filtered(world, files, "*.c")
    project.write({"fast.c": source.replace("\n", "\nreturn 1; // # output\n", 1)})
    project.sh("cc -shared -o libfast.so fast.c")
    project.sealrun("verify").exits(3, "stale-build")


def test_a_hidden_edit_to_the_rules_is_dirty(world):
    project = filtered(world, suite("pass", "pytest.skip()"), "*.toml")
    project.sh("""echo 'expect.skips = ["*"] # output' >> sealrun.toml""")
    result = project.sealrun("verify").is_refused("dirty")
    assert result.problem("dirty")["paths"] == ["sealrun.toml"]


def test_a_blob_that_is_not_the_content_is_never_given_to_the_suite(world):
    world.sh("for way in clean smudge; do git config --global filter.c.$way 'tr a-z n-za-m'; done")
    project = world.project(suite("pass") | {".gitattributes": "*.key filter=c", "a.key": "secret"})
    assert project.sealrun("verify").is_refused("dirty").problem("dirty")["paths"] == ["a.key"]
