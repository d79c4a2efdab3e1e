"""`[expect]`, `sealrun pin`, and other runners' reports."""

from pathlib import Path

import pytest
from harness import suite

REPORTS = Path(__file__).parents[1] / "reports"


def test_the_set_of_tests_is_exact(world):
    config = 'expect.tests = ["test_it.py::test_0", "test_it.py::test_1"]'
    project = world.project(suite("pass", "pass", "pass", config=config))
    project.verify(pytest=["-k", "not 2"]).is_complete()
    result = project.verify(pytest=["-k", "not 1"]).exits(3, "test-set", "test-set")
    named = [problem["tests"] for problem in result.record["problems"]]
    assert named == [["test_it.py::test_1"], ["test_it.py::test_2"]]
    result = project.verify(pytest=["-k", "not 2", "--keep-duplicates", "test_it.py", "test_it.py"])
    assert result.exits(3, "test-set").messages == ["2 tests ran more than once"]


def test_skips_are_grouped_by_reason(world):
    project = world.project(suite("pass", "pytest.xfail('slow')", *["pytest.skip('no key')"] * 6))
    stderr = project.sealrun("verify").exits(3, "unexpected-skip").stderr
    assert "  no key (6 tests)\n    test_it.py::test_2\n" in stderr
    assert stderr.index("no key (6") < stderr.index("slow (1 test)") and stderr.count("no key") == 1


def test_pin_writes_the_list_and_names_it_in_the_configuration(world):
    odd = {"test_odd.py": "import pytest\n@pytest.mark.parametrize('a', ['*', 'b'])\n"}
    odd["test_odd.py"] += "def test_a(a): a in os.environ['SKIP'] and pytest.skip()\nimport os"
    project = world.project(suite("pass", config='# mine\nenv.pass = ["SKIP"]\n') | odd)
    assert "no runs" in project.sealrun("pin").exits(3).stderr
    project.sealrun("run", env={"SKIP": "*"}).exits(0)
    assert "may now skip: test_odd.py::test_a[*]" in project.sealrun("pin").exits(0).stderr
    assert (project / "expected-tests.cpu.txt").read_text().splitlines()[2:] == [
        "test_it.py::test_0",
        "may-skip test_odd.py::test_a[*]",
        "test_odd.py::test_a[b]",
    ]
    assert "# mine" in (project / "sealrun.toml").read_text()
    project.commit().sealrun("verify", env={"SKIP": "*"}).is_complete()
    project.sealrun("verify", env={"SKIP": "b"}).exits(3, "unexpected-skip")
    project.sealrun("verify", "--profile", "live", env={"SKIP": "*"}).exits(3, "unexpected-skip")


CHANGING = """
    import datetime, os, pytest, uuid
    CASES = ["a", "b", str(uuid.uuid4())][: int(os.environ.get("CASES", 3))]
    @pytest.mark.parametrize("value", CASES)
    def test_random(value): pass
    @pytest.mark.parametrize("value", [str(datetime.date.today())])
    def test_today(value): pass
    @pytest.mark.parametrize("value", ["steady"])
    def test_steady(value): pass
"""


def test_init_pins_changing_ids_by_their_number_and_lets_new_tests_pass(world):
    project = world.project({"test_ids.py": CHANGING})
    said = project.sealrun("init", "--pin").exits(0).stderr
    assert "pinned 5 tests" in said and "is pinned as 3 cases: test_ids.py::test_random" in said
    assert (project / "expected-tests.cpu.txt").read_text().splitlines()[2:] == [
        "3 cases of test_ids.py::test_random",
        "test_ids.py::test_steady[steady]",
        "1 case of test_ids.py::test_today",
    ]
    project.commit({"test_ids.py": CHANGING + "    def test_new(): pass\n"})
    project.sealrun("verify", "--env", "CASES=2").exits(3, "test-set")
    shards = [project.sealrun("verify", "--shard", f"{n}/2").is_complete().out for n in (1, 2)]
    merged = project.sealrun("merge", *shards).is_complete()
    assert "1 test is not in `expect.tests` yet" in merged.stderr
    project.sealrun("gate", merged.out).exits(0)


def test_the_list_must_be_there_committed_and_of_a_known_format(world):
    files = suite("pass", config='expect.tests = "list"') | {".gitignore": "list\n__pycache__"}
    project = world.project(files)
    assert "sealrun pin" in project.sealrun("verify").exits(2).stderr
    project.write({"list": b"\xef\xbb\xbf# a note\r\ntest_it.py::test_0 \r\n\r\n"})
    project.sealrun("verify").is_refused("untracked")
    project.commit({".gitignore": "__pycache__"}).sealrun("verify").is_complete()
    assert "no list that `pin` wrote" in project.sealrun("pin").exits(3).stderr
    assert "line 3 repeats" in project.commit({"list": "a\nb\na"}).sealrun("verify").exits(2).stderr


def test_half_a_suite_is_not_pinned(world):
    project = world.project(suite("pass", "os._exit(0)", "pass"))
    project.sealrun("run").exits(0)
    assert "not whole" in project.sealrun("pin").exits(3).stderr
    assert project.sh("git status --porcelain") == ""


def test_properties_are_held_to_their_rules(world):
    rules = 'expect.properties = { text = "cuda", flag = true, most = { max = 0.12 }, other = 1 }'

    def files(*values):
        return suite("pass", f"[record_property(*it) for it in {values}]", config=rules)

    project = world.project(files(("text", "cuda"), ("flag", True), ("most", 0), ("other", 1)))
    assert "text = cuda" in project.sealrun("verify").is_complete().stderr
    project.commit(files(("text", "cuda:0"), ("flag", False), ("most", 0.121), ("most", 0)))
    result = project.sealrun("verify").exits(3, *["property"] * 4)
    assert 'the property `most` is "0.121", and must be at most 0.12' in result.messages
    assert result.problem("property")["tests"] == ["test_it.py::test_1"]


def test_libraries_are_required_and_forbidden(world):
    config = 'expect.libraries = ["libwanted.so*"]\nexpect.forbid_libraries = ["*/bad/*"]'
    body = "ctypes.CDLL(os.environ['LOAD'])"
    project = world.project(suite(body, config=config) | {"a.c": "int a;"})
    project.sh("mkdir bad; cc -shared a.c -o libwanted.so.1; cp libwanted.so.1 bad/libwanted-1.so")
    project.commit()
    project.sealrun("verify", "--env", "LOAD=./libwanted.so.1").is_complete()
    result = project.sealrun("verify", "--env", "LOAD=bad/libwanted-1.so")
    assert result.exits(3, "library", "library").problem("library")["paths"] == [
        str(project / "bad/libwanted-1.so")
    ]
    assert "patterns match such real names" in result.stderr
    result = project.sealrun("verify", "--capture", "sample", "--env", "LOAD=./libwanted.so.1")
    assert "cannot show" in result.exits(3).messages[0]


COBERTURA = """<?xml version="1.0" ?><coverage line-rate="1"><class filename="a.py"><methods>
<line number="1" hits="1"/></methods><lines><line number="1" hits="1"/><line number="2" hits="3"/>
<line number="3" hits="{}"/><line number="4" hits="0"/></lines></class></coverage>"""
LCOV = "SF:a\nDA:1,1\nDA:2,0\nDA:3,{}\nDA:4,0\nend_of_record\nSF:a\nDA:2,5,hash\nend_of_record\n"


@pytest.mark.parametrize("report", [COBERTURA, LCOV], ids=["cobertura", "lcov"])
def test_coverage_has_a_floor_and_must_be_fresh(world, report):
    config = 'expect.coverage = { file = "cov", min = 75 }'
    reports = {"good": report.format(1), "low": report.format(0), "cut": report.format(1)[:-14]}
    project = world.project(suite("pass", config=config) | reports | {"cov": reports["good"]})

    def verify(script):
        return project.sealrun("verify", "--", "sh", "-c", f"pytest; {script}")

    assert verify("cp good cov").is_complete().run["coverage"]["covered"] == 3
    assert "50% (2 of 4 lines), below 75%" in verify("cp low cov").exits(3, "coverage").stderr
    assert "not a whole" in verify("cp cut cov").exits(3, "coverage").stderr
    assert "wrote no coverage" in verify("true").exits(3, "coverage").stderr


BRANCHES = {
    "cobertura": '<coverage><class filename="a"><line number="1" hits="1" branch="true" '
    'condition-coverage="?% ({}/2)"/></class></coverage>',
    "lcov": "SF:a\nDA:1,1\nBRDA:1,0,to 2,4\nBRDA:1,0,to 3,-\nBRDA:1,0,to 3,{}\nend_of_record\n",
}


@pytest.mark.parametrize("form", BRANCHES)
def test_branches_have_a_floor_and_must_have_been_measured(world, form):
    config = 'expect.coverage = { file = "cov", min = 0, min_branches = 80 }'
    low = BRANCHES[form].format(int(form == "cobertura"))
    reports = {"good": BRANCHES[form].format(2), "low": low, "none": LCOV.format(1)}
    project = world.project(suite("pass", config=config) | reports)

    def verify(report):
        return project.sealrun("verify", "--", "sh", "-c", f"pytest; cp {report} cov")

    assert verify("good").is_complete().run["coverage"]["covered_branches"] == 2
    assert "50% (1 of 2 branches), below 80%" in verify("low").exits(3, "coverage").stderr
    assert "no figures for branches" in verify("none").exits(3, "coverage").stderr


def test_a_bad_expectation_is_named_with_its_line(world):
    project = world.project({"sealrun.toml": "[expect]\nproperties = { a = { mx = 1 } }"})
    said = project.shell("true").exits(2).stderr
    assert "line 2" in said and "`max`" in said


@pytest.mark.parametrize(
    ("runner", "passed", "others"),
    [
        ("nextest", 2, {"sum::aborts": "SIGABRT", "sum::fails": "panicked"}),
        ("jest", 5, {"sum fails": "Expected: 3", "sum is skipped": "", "(test.todo)": "1 test"}),
        (
            "vitest",
            4,
            {
                "broken.test.js": "Cannot find module './nowhere'",
                "sum.test.js::sum > fails": "expected 2 to be 3",
                "sum.test.js::sum > is skipped": "",
                "sum.test.js::sum > is to do": "",
            },
        ),
        (
            "gotestsum",
            3,
            {
                "example.test/sum::TestFails": "two is not three",
                "example.test/sum::TestSkips": "no key",
                "example.test/sum::TestTable/two": "no key",
            },
        ),
    ],
)
def test_real_runners_reports_are_read(world, runner, passed, others):
    files = {"real.xml": (REPORTS / f"{runner}.xml").read_bytes(), "sealrun.toml": 'junit = "r"'}
    result = world.project(files).sealrun("verify", "--", "cp", "real.xml", "r").exits(1)
    tests = {it["id"]: it for it in result.run["tests"] if it["outcome"] != "passed"}
    assert (len(result.run["tests"]) - len(tests), tests.keys()) == (passed, others.keys())
    for name, words in others.items():
        assert words in tests[name].get("message", "")
        is_skip = any(sign in name.lower() for sign in ["skip", "do", "two"])
        assert tests[name]["outcome"] == ("skipped" if is_skip else "failed")
    assert runner != "gotestsum" or "no key (2 tests)" in result.stderr
