"""Evidence of one commit that stands for another, and `checkout.omit`."""

import hosts
import pytest
import records
from harness import Project, suite

REPORT = """<testsuite><testcase name="t${SEALRUN_SHARD_INDEX:-}"><properties>
<property name="wer" value="0.1"/></properties></testcase></testsuite>"""
OMIT = 'checkout.omit = ["docs", "*.md"]\n'
DOCS = {"README.md": "", "docs/guide/page": ""}


def shell_suite(lines="", config=""):
    """The files of a project whose suite is these lines of shell."""
    return {
        "sealrun.toml": f'command = ["sh", "-e", "check"]\njunit = "report.xml"\n{config}',
        "check": f"{lines}\ncat > report.xml <<END\n{REPORT}\nEND\n",
    }


def said(project, status, *flags):
    return project.sealrun("gate", *flags).exits(status).stderr


def test_a_pytest_suite_stands_for_a_squash_in_a_shallow_clone_without_its_commit(world):
    project = world.project(suite("assert not os.path.exists('docs')", config=OMIT) | DOCS)
    project.sh("git switch --quiet --create change")
    result = project.commit({"code": ""}).sealrun("verify").is_complete()
    assert result.record["tree"] == project.sh("git rev-parse HEAD^{tree}").strip()
    project.sh("git switch -q main; git merge -q --squash change; git commit -q -m squashed")
    assert "which has the same tree" in said(project, 0)
    assert "`--exact` asks" in said(project, 3, "--exact")

    project.commit({"README.md": "typo", "new/page.md": ""})
    world.sh(f"git clone --quiet --depth 1 file://{project.root} clone")
    clone = Project(world, world.folder / "clone")
    clone.sh(f"if git cat-file -e {result.record['tree']}; then exit 1; fi")
    assert "differs only in files that `checkout.omit`" in said(clone, 0, result.out)
    assert "did not watch" in said(clone, 3, records.rewritten(world, result.out, {"ties": None}))
    # sealrun finds a lock file by its name, so no pattern omits a new one.
    assert "it is of commit" in said(clone.commit({"docs/uv.lock": ""}), 3, result.out)


@pytest.mark.parametrize("way", ["overlay", "copy", "guarded"])
def test_omitted_files_are_hidden_and_reading_the_history_ties_the_evidence(world, way):
    hosts.imitate(world, way)
    world.flags += [] if way == "guarded" else ["--workspace", way]
    config = OMIT + 'isolation = "guarded"\n'
    absent = "test ! -e docs; test ! -e README.md; git rev-parse HEAD"
    project = world.project(shell_suite(absent, config) | DOCS)
    assert project.sealrun("verify").is_complete().record["ties"] == []

    # Only the index, or at `guarded` the real checkout, still tells of the omitted files.
    peek = f"cat {project / 'README.md'}" if way == "guarded" else "git ls-files"
    out = project.commit(shell_suite(peek, config)).sealrun("verify").is_complete().out
    said(project.commit(), 0, out)
    assert "omitted files" in said(project.commit({"README.md": "typo"}), 3, out)

    out = project.commit(shell_suite("git log", config)).sealrun("verify").is_complete().out
    said(project, 0, out)
    assert "the suite read git's objects" in said(project.commit(), 3, out)


def test_every_store_is_watched_and_without_inotify_it_is_unknown(world):
    world.project({}, "library")
    project = world.project(shell_suite('eval "${PEEK:-}"'))
    project.sh("git submodule --quiet add ../library; git commit -q -m add; git gc -q")
    project.sh("git worktree add --quiet ../linked; git clone --quiet --shared . ../borrower")

    def causes(folder, peek):
        result = Project(world, world.folder / folder).sealrun("verify", "--env", f"PEEK={peek}")
        return [tie["cause"] for tie in result.is_complete().record["ties"]]

    assert causes("project", "git -C library log") == ["git-objects"]
    assert causes("linked", "git log") == causes("borrower", "git log") == ["git-objects"]
    assert causes("linked", "") == []
    hosts.deny(world, "inotify")
    assert causes("project", "") == ["git-objects-unobserved"]


def test_a_tie_of_a_kept_build_a_later_run_or_one_shard_counts_for_all(world):
    project = world.project(shell_suite(config='setup.command = ["sh", "-c", "git log > built"]'))
    project.sealrun("verify").is_complete()
    again = project.sealrun("verify").is_complete()
    assert again.record["setup"]["reused_from"]
    assert "`setup.command` read git's objects" in said(project.commit(), 3, again.out)

    peek = 'if [ -e ~/ran ] || [ "${SEALRUN_SHARD_INDEX:-}" = 2 ]; then git log; fi; touch ~/ran'
    project.commit(shell_suite(peek))
    twice = project.sealrun("verify", "--twice").is_complete()
    shards = [project.sealrun("verify", "--shard", f"{n}/2").is_complete() for n in (1, 2)]
    merged = project.sealrun("merge", *(shard.out for shard in shards)).is_complete()
    assert shards[0].record["ties"] == []
    assert said(project.commit(), 3, twice.out, merged.out).count("read git's objects") == 2


def test_what_decides_the_verdict_is_never_omitted(world):
    config = 'checkout.omit = ["*.txt", "*.toml"]\nexpect.tests = "list"\n'
    project = world.project(shell_suite("cat sealrun.toml notes.txt", config))
    project.sh("echo t > tests.txt; ln -s tests.txt list")
    refusal = project.commit({"notes.txt": ""}).sealrun("verify").exits(2).stderr
    assert "covers tests.txt, which decides the verdict" in refusal
    project.sh("sed -i 's/[*].txt/notes.*/' sealrun.toml")
    result = project.commit().sealrun("verify")
    assert "`checkout.omit` hides notes.txt" in result.exits(1).hints
    assert "checkout.omit" in result.stdout


def test_the_base_may_be_another_commit_with_the_same_files_before_and_after_the_merge(world):
    drift = "expect.properties.wer = { max = 1, worse_by = 0.01 }\n"
    project = world.project(shell_suite(config=OMIT + drift) | DOCS)
    project.sh("git switch --quiet --create change")
    project.commit({"code": ""})
    plain = project.sealrun("verify").is_complete().out
    out = project.sealrun("verify", "--base", "main").is_complete().out

    project.sh("git switch --quiet main")
    project.commit({"README.md": "typo"})
    project.sh("git switch --quiet --detach; git merge --quiet --no-edit change")
    said(project, 0, "--base", "main", out)
    assert "not made with this `--base`" in said(project, 3, "--base", "main", plain)
    elsewhere = records.rewritten(world, out, {"base.tree_without_omitted": "0"})
    assert "not made with this `--base`" in said(project, 3, "--base", "main", elsewhere)
    said(project, 0, "--base", "HEAD", out)

    # An acceptance does not carry over with the evidence, and such evidence masks no other.
    finding = {"id": "a" * 12, "kind": "property-worse", "message": "worse", "accepted": True}
    accepted = records.rewritten(world, out, {"weakened": [finding]})
    assert finding["id"] in said(project, 3, "--base", "main", accepted)
    said(project, 0, "--base", "main", "--accept", finding["id"], accepted)
    said(project, 0, "--base", "main", accepted, out)

    project.commit(shell_suite(config='checkout.omit = ["docs", "*.md", "tests"]\n' + drift))
    assert 'checkout.omit gained "tests"' in said(project, 3, "--base", "main", out)


def test_a_test_of_the_base_that_reads_the_history_ties_the_evidence(world):
    project = world.project(shell_suite(". tests/part") | {"tests/part": "git log"})
    project.sh("git switch --quiet --create change")
    result = project.commit({"tests/part": ""}).sealrun("verify", "--base", "main")
    assert [tie["cause"] for tie in result.record["ties"]] == ["git-objects"]


def test_a_kept_product_ties_the_evidence_only_if_its_source_is_omitted(world):
    files = {".gitignore": "*.so", "native/fast.c": "", "README.md": ""}
    project = world.project(files)
    for pattern, causes in [("*.md", []), ("*.c", ["omitted-file"])]:
        config = f'checkout = {{ keep = ["*.so"], omit = ["{pattern}"] }}'
        project.commit(shell_suite("cat native/fast.so", config)).write({"native/fast.so": ""})
        ties = project.sealrun("verify").is_complete().record["ties"]
        assert [tie["cause"] for tie in ties] == causes
