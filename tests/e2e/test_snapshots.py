"""The main messages and reports, word for word, so that a change of wording shows in review.

Each test has a file of its own name in tests/snapshots. `SEALRUN_UPDATE_SNAPSHOTS=1` rewrites the
files of the tests that run.
"""

import re

import pytest
from harness import snapshot, suite
from models import IGNORE, MODEL, add
from test_base_rules import branch
from transcripts import SNAPSHOTS, Transcript, file_of

# Without its terminal plugin, pytest prints only what the tests print.
OPTIONS = "-p no:terminal -p no:xdist -p no:xdist.looponfail --capture=no"
QUIET = {"pytest.ini": f"[pytest]\naddopts = {OPTIONS}\n"}
# Another runner, whose report is the committed one.
COPIER = 'command = ["sh", "test.sh"]\njunit = "report.xml"\n'


@pytest.fixture
def transcript(world, request):
    return Transcript(world, file_of(request.node.originalname))


def quiet_project(world, *bodies, config="", files=None):
    return world.project(suite(*bodies, config=config) | QUIET | IGNORE | (files or {}))


def with_report(cases, script=""):
    report = f"<testsuite>{cases}</testsuite>"
    return {"committed.xml": report, "test.sh": f"cat committed.xml > report.xml\n{script}"}


def case(name, inside="", wer=None):
    if wer is not None:
        inside += f'<properties><property name="wer" value="{wer}"/></properties>'
    return f'<testcase classname="speech" name="{name}" time="0.5">{inside}</testcase>'


def shell_project(world, files=None):
    """One passing test of another runner, which starts much faster than pytest."""
    passing = {"sealrun.toml": COPIER, ".gitignore": "/model"} | with_report(case("a"))
    return world.project(passing | (files or {}))


def verify_and_run(transcript, project, *flags, env=None):
    """Writes down what `verify` and then `run` make of one state."""
    transcript.sealrun(project, "verify", *flags, env=env).exits(3)
    transcript.sealrun(project, "run", *flags, env=env)
    transcript.check()


def test_a_complete_verify(world, transcript):
    project = quiet_project(
        world,
        "print('to stdout'); print('to stderr', file=sys.stderr)",
        "record_property('accuracy', 0.97)",
        "pytest.skip('needs a GPU')",
        config='expect.skips = ["*::test_2"]\nexpect.properties.accuracy = { min = 0.95 }',
    )
    transcript.sealrun(add(project.write(MODEL)), "verify").is_complete()
    transcript.sealrun(project, "show")
    transcript.check()


def test_failed_tests_come_with_a_hint(world, transcript):
    reads = "assert os.path.exists('data.csv'), print('data.csv: No such file or directory')"
    project = quiet_project(world, "pass", reads, "assert False", files={".gitignore": "*.csv"})
    transcript.sealrun(project.write({"data.csv": ""}), "verify").exits(1)
    transcript.check()


def test_what_a_run_wrote_is_listed_and_taken(world, transcript):
    project = world.project({"edited": "old", "deleted": ""})
    script = "echo new > edited; echo > added; rm deleted"
    transcript.sealrun(project, "run", "--", "sh", "-c", script)
    transcript.sealrun(project, "take", "added")
    transcript.sealrun(project, "take", "deleted")
    transcript.check()


def test_an_untracked_file(world, transcript):
    verify_and_run(transcript, shell_project(world).write({"conftest.py": ""}))


def test_an_edited_file(world, transcript):
    project = shell_project(world, {"edited": "old", "deleted": ""})
    project.sh("echo new > edited; rm deleted")
    verify_and_run(transcript, project)


def test_an_override_variable(world, transcript):
    env = {"PYTEST_ADDOPTS": "--collect-only", "PYTHONPATH": "elsewhere"}
    verify_and_run(transcript, shell_project(world), env=env)


def test_an_artifact_that_differs_from_its_manifest(world, transcript):
    project = add(shell_project(world).write(MODEL))
    verify_and_run(transcript, project.write({"model/weights.bin": "edited"}))


def test_stray_start_up_code(world, transcript):
    project = quiet_project(world, "pass", files={".gitignore": ".venv"})
    world.env["PATH"] = f"{project.root}/.venv/bin:{world.tools.system_path}"
    world.write(world.venv(project / ".venv") / "stray.pth", "import os\n")
    verify_and_run(transcript, project)


def test_a_missing_secret(world, transcript):
    project = quiet_project(world, "pass", config='env.secrets = ["API_KEY"]')
    verify_and_run(transcript, project, "--profile", "live")


def test_a_retrained_artifact_is_damage_until_it_is_promoted(world, transcript):
    project = quiet_project(world, "pass", "open('model/weights.bin', 'w').write('retrained')")
    transcript.sealrun(add(project.write(MODEL)), "verify").exits(3, "golden-damaged")
    transcript.sealrun(project, "golden", "log")
    transcript.sealrun(project, "golden", "promote", "model")
    transcript.check()


def test_twice_names_the_test_that_ends_differently(world, transcript):
    project = quiet_project(world, "pass", "open('state', 'x')")
    transcript.sealrun(project, "verify", "--twice").exits(1)
    transcript.check()


def test_repeat_gives_pass_rates(world, transcript):
    transcript.sealrun(shell_project(world), "verify", "--repeat", "10").exits(0)
    transcript.check()


def test_unexpected_skips_are_listed_and_pinned(world, transcript):
    skips = ["pytest.xfail('too slow')", *["pytest.skip('no key')"] * 5]
    project = quiet_project(world, "pass", *skips)
    transcript.sealrun(project, "verify").exits(3, "unexpected-skip")
    transcript.sealrun(project, "pin")
    transcript.check()


def test_unmet_expectations(world, transcript):
    config = """
        [expect]
        tests = ["test_it.py::test_0", "test_it.py::test_gone"]
        properties = { wer = { max = 0.12 }, device = "cuda" }
        libraries = ["libcublas.so.12*"]
        coverage = { file = "lcov.info", min = 90 }
    """
    covers = r"open('lcov.info', 'w').write('SF:a\nDA:1,1\nDA:2,0\nend_of_record\n')"
    project = quiet_project(world, "record_property('wer', 0.3)", covers, config=config)
    transcript.sealrun(project, "verify").exits(3)
    transcript.check()


def test_the_stub_gpu_is_labelled(world, transcript):
    project = quiet_project(world, "ctypes.CDLL('libcuda.so.1')")
    transcript.sealrun(project, "verify", "--profile", "stub-gpu").is_complete()
    transcript.sealrun(project, "run", "--profile", "stub-gpu", "--", "nvidia-smi", "-L")
    transcript.check()


def test_prove_shows_which_test_caught_which_patch(world, transcript):
    bodies = ["import calc; assert calc.SUM == 5", "import calc; calc.PRODUCT"]
    project = quiet_project(world, *bodies, files={"calc.py": "SUM = 2 + 3\nPRODUCT = 2 * 3\n"})
    for name, edit in {"minus": "s/+/-/", "power": "s/*/**/"}.items():
        project.sh(f"sed -i '{edit}' calc.py; git diff > ../{name}.diff; git checkout -q calc.py")
    transcript.sealrun(project, "prove", "--patch", "../minus.diff", "../power.diff").exits(3)
    transcript.check()


CALC = "def add(a, b):\n    return a + b\ndef is_adult(age):\n    return age >= 18\n"


def calc_project(world, *bodies):
    return quiet_project(world, *(f"import calc; {it}" for it in bodies), files={"calc.py": CALC})


def test_base_names_a_test_that_got_weaker(world, transcript):
    project = calc_project(world, "assert calc.add(1, 2) > 2")
    weaker = suite("import calc; assert calc.add(1, 2) > 0")
    transcript.sealrun(branch(project, weaker), "verify", "--base", "main").exits(3, "weakened")
    transcript.check()


def test_base_passes_a_renamed_function_with_a_note(world, transcript):
    project = calc_project(world, "assert calc.add(1, 2) == 3")
    renamed = suite("import calc; assert calc.plus(1, 2) == 3")
    branch(project, renamed | {"calc.py": CALC.replace("add", "plus")})
    transcript.sealrun(project, "verify", "--base", "main").is_complete()
    transcript.check()


def test_audit_lists_strong_and_advisory_findings(world, transcript):
    bodies = ["assert calc.add(1, 2) == 3", "assert calc.add(1, 2) or True", "calc.add(1, 2)"]
    transcript.sealrun(calc_project(world, *bodies), "audit").exits(3, "hollow-test")
    transcript.check()


@pytest.mark.slow
def test_bisect_names_the_culprit_and_its_files(world, transcript):
    files = ["state", "~/state"]
    each = f"for path in map(os.path.expanduser, {files})"
    reader = f"assert not any([os.path.exists(path) {each}])"
    project = quiet_project(world, reader, f"[open(path, 'w').close() {each}]", "pass")
    before = snapshot(project.root)
    found = transcript.sealrun(project, "bisect", "test_0").exits(0).record["bisect"]
    assert (found["kind"], found["culprits"]) == ("polluted", ["test_it.py::test_1"])
    assert sorted(found["paths"]) == files and snapshot(project.root) == before
    transcript.check()


def test_prove_auto_lists_surviving_and_unreached_mutants(world, transcript):
    project = calc_project(world, "assert calc.is_adult(30)")
    # With several jobs, mutants are reported in the order in which they end.
    transcript.sealrun(project, "prove", "--auto", "--jobs", "1").exits(3, "survived", "unreached")
    transcript.check()


def test_merge_joins_shards_and_names_a_missing_one(world, transcript):
    project = quiet_project(world, "pass", "pass", "pass")
    first, second = (transcript.sealrun(project, "verify", "--shard", f"{n}/2") for n in (1, 2))
    transcript.sealrun(project, "merge", first.out, second.out).is_complete()
    transcript.sealrun(project, "merge", first.out).exits(3)
    transcript.check()


def test_gate_accepts_only_evidence_of_these_files(world, transcript):
    project = shell_project(world)
    transcript.sealrun(project, "gate").exits(3)
    out = project.sealrun("verify").is_complete().out
    transcript.sealrun(project, "gate").exits(0)
    transcript.sealrun(project, "gate", "--profile", "gpu", out).exits(3)
    transcript.sealrun(project.commit(), "gate", out).exits(0)
    transcript.sealrun(project, "gate", "--exact", out).exits(3)
    transcript.sealrun(project.commit({"new": ""}), "gate", out).exits(3)
    transcript.check()


def test_diff_lists_what_differs_between_two_runs(world, transcript):
    before = with_report(case("same") + case("gone") + case("score", wer=0.1))
    after = with_report(case("same") + case("new") + case("score", "<failure/>", 0.3), "echo > log")
    project = world.project({"sealrun.toml": COPIER} | before)
    # Sampling could see other libraries in each run.
    world.flags = ["--capture", "seccomp"]
    a = project.sealrun("verify").is_complete().out
    b = project.commit(after).sealrun("verify", "--profile", "stub-gpu").exits(1).out
    transcript.sealrun(project, "diff", a, b)
    transcript.sealrun(project, "diff", a, a)
    transcript.check()


def test_show_writes_markdown(world, transcript):
    bodies = ["record_property('wer', 0.3)", "open('log', 'w'); assert 0", "pytest.skip('no key')"]
    config = "expect.properties.wer = { max = 0.12 }"
    project = add(quiet_project(world, *bodies, config=config).write(MODEL))
    project.sealrun("verify").exits(1)

    def without_the_hosts_libraries(text):
        return re.sub(r"(?m)(^- `/.*`\n)+(- and \d+ more, .*\n)?", "- `[LIBRARY]`\n", text)

    transcript.sealrun(project, "show", "--markdown", tidy=without_the_hosts_libraries).exits(0)
    transcript.check()


def test_show_writes_a_page(world, transcript):
    cases = case("score", wer=0.3) + case("noise", '<failure message="1 &lt; 2"/>')
    cases += case("online", '<skipped message="no key"/>')
    config = COPIER + "expect.properties.wer = { max = 0.12 }"
    project = world.project({"sealrun.toml": config} | with_report(cases, "echo '<said>'; exit 1"))
    project.sealrun("verify").exits(1)
    transcript.sealrun(project, "show", "--html", "../page.html").exits(0)
    body = re.search("(?s)<body>.*</body>", (world.folder / "page.html").read_text())[0]
    library = r'<tr><td><code>/[^<]*</code></td><td class="number" title="\w{64}"><code>\w{12}<'
    body = re.sub(f"({library}/code></td></tr>)+", "<tr>[LIBRARY]</tr>", body)
    # The page is one line, which no diff could show.
    body = re.sub("(?=<(header|h2|section|details|tr|p|ul|footer)[ >])", "\n", body)
    transcript.add_file("the body of page.html", body + "\n")
    transcript.check()


def test_golden_add_status_log_and_restore(world, transcript):
    project = world.project(IGNORE).write(MODEL)
    transcript.sealrun(project, "golden", "add", "model", "--mutable", "cache/*").exits(0)
    transcript.sealrun(project.commit(), "golden", "status").exits(0)
    project.sh("echo edited > model/weights.bin; rm model/sub/vocab.txt; echo > model/extra")
    transcript.sealrun(project, "golden", "status").exits(3)
    transcript.sealrun(project, "golden", "restore").exits(0)
    transcript.sealrun(project, "golden", "log").exits(0)
    transcript.check()


def test_init_says_what_it_wrote_and_found(world, transcript):
    files = {"pkg/__init__.py": "", "test_it.py": "", ".gitignore": "models\n_version.py\n*.dat"}
    project = world.project(QUIET | files)
    project.write(
        dict.fromkeys(["models/a.safetensors", "pkg/_version.py", "pkg/a.dat", "todo"], "")
    )
    transcript.sealrun(project, "init").exits(0)
    for name in ["sealrun.toml", "Justfile"]:
        transcript.add_file(name, (project / name).read_text())
    transcript.sealrun(project, "init")
    transcript.check()


def test_configuration_errors(world, transcript):
    project = world.project({})
    transcript.sealrun(project, "verify").exits(2)
    transcript.sealrun(project, "verify", "--profile", "gup", "--", "true").exits(2)
    for config in ['[expect]\nskip = ["a"]\n', 'timeout = "soon"\n', "command = [\n"]:
        transcript.add_file("sealrun.toml", config)
        transcript.sealrun(project.commit({"sealrun.toml": config}), "verify").exits(2)
    transcript.check()


def test_every_snapshot_belongs_to_a_test():
    files = {file_of(name) for name in globals() if name.startswith("test_")}
    assert set(SNAPSHOTS.iterdir()) <= files, "delete the snapshots of tests that are gone"
