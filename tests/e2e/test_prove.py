"""`sealrun prove`."""

import hosts
import pytest
from harness import snapshot
from models import IGNORE, MODEL, add, versions

CODE = "def add(a, b):\n    return a + b\n\n\n\n\n\n\n\ndef double(a):\n    return a * 2\n"
TESTS = """
    import calc
    def test_sound(): assert calc.add(2, 3) == 5
    def test_hollow(): calc.double(3)
"""
FILES = {"calc.py": CODE, "test_calc.py": TESTS, "sealrun.toml": 'command = ["pytest"]'}


def patch(project, name, script):
    """The patch for what `script` does."""
    file = project.world.folder / f"{name}.diff"
    project.sh(f"{script}; git add -A; git diff --cached -M > {file}; git reset --quiet --hard")
    return file


def patch_outcomes(result):
    return [proof["fate"] for proof in result.record["proofs"]]


@pytest.mark.parametrize("backend", ["overlay", "copy", "guarded"])
def test_a_sound_test_catches_its_patch_and_a_hollow_one_does_not(world, backend):
    project = world.project(FILES)
    minus = patch(project, "minus", "sed -i 's/a + b/a - b/' calc.py")
    triple = patch(project, "triple", "sed -i 's/a . 2/a * 3/' calc.py")
    # Bytecode that never looks at its source must not stand in for the patched file.
    project.sh("python -m compileall -q --invalidation-mode unchecked-hash calc.py")
    if backend == "guarded":
        hosts.imitate(world, backend)
    else:
        world.flags = ["--workspace", backend]
    before = snapshot(project.root)
    result = project.sealrun("prove", "--patch", minus, triple).exits(3, "survived")
    assert patch_outcomes(result) == ["caught", "survived"] and snapshot(project.root) == before
    assert result.record["proofs"][0]["caught_by"] == ["test_calc.py::test_sound"]
    table = (result.out / "proofs.txt").read_text()
    assert "x .  test_calc.py::test_sound\n. .  test_calc.py::test_hollow\n" in table
    assert table in result.stderr and not result.record["complete"]
    assert (result.out / "patch-1/patch.diff").read_bytes() == minus.read_bytes()


def test_only_a_failing_test_counts_as_a_catch(world):
    project = world.project(FILES | {"unused.py": "a = 1\n"})
    patches = [
        patch(project, "syntax", "echo '(' >> calc.py"),
        patch(project, "late", "sed -i 's/return a + b/import nowhere/' calc.py"),
        patch(project, "unused", "echo 'a = 2' > unused.py"),
    ]
    result = project.sealrun("prove", "--patch", *patches).exits(3)
    assert patch_outcomes(result) == ["broken", "broken", "survived"]
    assert "never imported" in result.stderr
    assert not any(proof["caught_by"] for proof in result.record["proofs"])


def test_a_hang_is_reported_as_that(world):
    report = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r\n"
    project = world.project({"test.sh": report, "sealrun.toml": 'junit = "r"'})
    hang = patch(project, "hang", "echo 'sleep 600' >> test.sh")
    result = project.sealrun("prove", "--timeout", "2s", "--patch", hang, "--", "sh", "test.sh")
    assert patch_outcomes(result.exits(3, "not-proven")) == ["hang"]


def test_a_patch_that_does_not_apply_is_an_error(world):
    project = world.project(FILES)
    good = patch(project, "minus", "sed -i 's/a + b/a - b/' calc.py")
    text = good.read_text()
    bad = {"stale": text.replace("-    return a + b", "-    return b"), "empty": ""}
    bad["outside"] = text.replace("/calc.py", "/../home/.gitconfig")
    bad = [world.write(world.folder / name, content.encode()) for name, content in bad.items()]
    result = project.sealrun("prove", "--patch", *bad, "nowhere").exits(2)
    assert patch_outcomes(result) == ["not-applied"] * 4 and result.stdout == ""
    plain = world.write(world.folder / "p0", text.replace(" a/", " ").replace(" b/", " ").encode())
    windows = world.write(
        world.folder / "crlf", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    )
    result = project.sealrun("prove", "--patch", plain, windows).exits(0)
    assert "sealrun: proven: 2 of 2 caught" in result.stderr


def test_the_baseline_must_be_green(world):
    project = world.project(FILES)
    minus = patch(project, "minus", "sed -i 's/a + b/a - b/' calc.py")
    project.write({"test_red.py": "def test_red(): assert False"})
    assert patch_outcomes(project.sealrun("prove", "--patch", minus).exits(1, "tests-failed")) == [
        "not-run"
    ]
    project.sealrun("prove", "--patch", minus, "--", "true").exits(3, "no-report")


def test_todays_tests_run_on_an_earlier_commits_code(world):
    project = world.project(FILES | {"calc.py": CODE.replace("* 2", "* 3"), "old.py": ""})
    test = "import calc, os\ndef test_fixed(): assert calc.double(3) == 6\n"
    test += "def test_files(): assert os.path.exists('new.py') or not os.path.exists('old.py')"
    project.sh("git rm --quiet old.py")
    project.commit({"calc.py": CODE, "new.py": ""}).write({"tests/test_fix.py": test})
    result = project.sealrun("prove", "--against", "HEAD~").exits(0)
    (proof,) = result.record["proofs"]
    assert proof["files"] == ["calc.py", "new.py", "old.py"] and len(proof["caught_by"]) == 2
    assert "only tests differ" in project.sealrun("prove", "--against", "HEAD").exits(2).stderr
    assert "no such commit" in project.sealrun("prove", "--against", "nope").exits(2).stderr
    kept = ["--tests", "tests", "--tests", "calc.py", "--tests", "new.py"]
    project.sealrun("prove", "--against", "HEAD~", *kept).exits(3, "survived")


def test_a_supplied_artifact_is_there_and_what_a_patch_trains_is_not_saved(world):
    test = "import calc\ndef test_it(): assert open('model/weights.bin').read() == 'trained'"
    project = add(world.project(FILES | IGNORE | {"test_calc.py": test}).write(MODEL))
    retrain = patch(project, "a", "echo \"open('model/weights.bin', 'r+').write('x')\" >> calc.py")
    project.sh("rm -r model")
    result = project.sealrun("prove", "--patch", retrain).exits(0)
    assert "'xrained' == 'trained'" in result.stdout and len(versions(project)) == 1
