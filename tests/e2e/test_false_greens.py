"""Runs that look green and must not be complete, each beside an honest twin that is."""

import hashlib
import signal
import subprocess
import time

import hosts
import pytest
from harness import PASSING, read_until, suite, wait_for
from test_provenance import install, with_venv

LOCKS = {
    "uv.lock": ('[[package]]\nname = "my-pkg"\nversion = "{}"\n', "uv sync"),
    "poetry.lock": ('\ufeff[[package]]\r\nname = "My_Pkg"\r\nversion = "{}"\r\n', "poetry sync"),
    "pdm.lock": ('[[package]]\nname = "my.pkg"\nversion = "{}"\n', "pdm sync"),
    "pylock.toml": ('[[packages]]\nname = "my-pkg"\nversion = "{}"\n', "uv pip sync"),
}


@pytest.mark.parametrize("name", LOCKS)
def test_the_projects_environment_must_agree_with_its_lock_file(world, name):
    text, cure = LOCKS[name]
    project, site = with_venv(world, suite("pass") | {name: text.format("1.7.2")})
    install(world, site, "my-pkg", {})
    problem = project.sealrun("verify").is_refused("lock-mismatch").problem("lock-mismatch")
    assert problem["paths"] == ["my-pkg: 1.2 is installed, and 1.7.2 is locked"]
    assert cure in problem["cure"]
    assert project.sealrun("run").exits(0).codes == []
    project.sealrun("verify", "--", "sh", "-c", "pytest").exits(3, "lock-mismatch")
    elsewhere = text.format("9").replace("pkg", "absent").replace("Pkg", "absent")
    versions = text.format("1.7.2") + (text.format("1.2.0") + elsewhere).replace("\ufeff", "")
    project.commit({name: versions}).sealrun("verify").is_complete()


def test_another_environment_gets_a_notice_unless_a_lock_is_named(world):
    lock = {"uv.lock": '[[package]]\nname = "pytest"\nversion = "1.0"\n'}
    project = world.project(suite("pass") | lock)
    assert "differs from uv.lock in 1 package" in project.sealrun("verify").is_complete().stderr
    files = {"req.txt": "-r base.txt\n", "base.txt": "PyTest[x]==1.0 ; os_name == 'posix'\n"}
    project.commit(suite("pass", config='python.lock = "req.txt"') | files)
    assert "pip install -r req.txt" in project.sealrun("verify").is_refused("lock-mismatch").stderr
    project.commit({"base.txt": f"pytest=={pytest.__version__}"}).sealrun("verify").is_complete()
    project.commit({"base.txt": "pytest"}).sealrun("verify").is_refused("collection-error")


def test_a_lock_file_that_cannot_be_read_is_a_problem_unless_the_check_is_off(world):
    project, _ = with_venv(world, suite("pass") | {"uv.lock": "<<<<<<< HEAD"})
    assert "python.lock = false" in project.sealrun("verify").is_refused("collection-error").stderr
    project.commit(suite("pass", config="python.lock = false")).sealrun("verify").is_complete()


def test_a_wrapper_that_brings_the_environment_up_to_date_first_is_judged_afterwards(world):
    lock = {"uv.lock": '[[package]]\nname = "my-pkg"\nversion = "2"\n'}
    project, site = with_venv(world, suite("pass") | lock)
    metadata = install(world, site, "my-pkg", {}).with_name("METADATA")
    project.sealrun("verify", "--", "sh", "-c", f"sed -i s/1.2/2/ {metadata}; pytest").is_complete()


LOADS = {
    "mock": "from unittest import mock\n    with mock.patch.dict(sys.modules): import pkg.a",
    "subprocess": "assert os.system(sys.executable + ' -I -c \"import pkg.a\"') == 0",
    "runpy": "__import__('runpy').run_module('pkg.a')",
}


@hosts.levels
@pytest.mark.parametrize("way", LOADS)
def test_a_patched_module_is_found_however_it_was_loaded(world, way, level):
    project, site = with_venv(world, suite("\n    " + LOADS[way]))
    files = {"pkg/__init__.py": "", "pkg/a.py": "a", "pkg/unused.py": "a"}
    files = {name: text.replace("a", "1") for name, text in files.items()}
    install(world, site, "pkg", files)
    hosts.imitate(world, level)
    world.write(site / "pkg/unused.py", "2")
    project.sealrun("verify").is_complete()
    # The size and the mtime stay, and Python opens only the bytecode.
    project.sh(f"cd {site}/pkg; cp -p a.py old; printf 2 > a.py; touch -r old a.py; rm old")
    project.sh(f".venv/bin/python -m compileall -q -f {site}/pkg")
    problem = project.sealrun("verify").exits(3, "modified-package").problem("modified-package")
    assert [path.split("site-packages/")[1] for path in problem["paths"]] == ["pkg/a.py"]
    install(world, site, "fork", {"pkg/a.py": "2"})
    project.sealrun("verify").is_complete()


def test_the_first_list_of_tests_covers_every_profile(world):
    project = world.project(PASSING | {"test_more.py": "def test_more(): pass"})
    project.sealrun("init", "--pin", "--stage").exits(0)
    project.commit().sealrun("verify", "--profile", "stub-gpu").is_complete()
    project.sh("git rm -q test_more.py")
    project.commit().sealrun("verify", "--profile", "stub-gpu").exits(3, "test-set")


def test_a_skip_that_was_pinned_without_services_is_not_excused_with_them(world):
    project = world.project(suite("pass", "pytest.skip('no key')"))
    project.sealrun("init", "--pin").exits(0)
    project.commit().sealrun("verify", "--profile", "stub-gpu").is_complete()
    project.sealrun("verify", "--profile", "live").exits(3, "unexpected-skip")
    shared = (project / "expected-tests.cpu.txt").read_text()
    assert "[profile.live]" in project.sealrun("pin").exits(0).stderr
    assert (project / "expected-tests.cpu.txt").read_text() == shared
    project.commit().sealrun("verify", "--profile", "live").is_complete()


def test_a_profile_without_the_list_that_another_has_is_told_so(world):
    project = world.project(
        suite("pass", config='profile.cpu.expect.tests = ["test_it.py::test_0"]')
    )
    assert "has none" not in project.sealrun("verify").is_complete().stderr
    result = project.sealrun("verify", "--profile", "stub-gpu").is_complete()
    assert "profile cpu has a list of tests and profile stub-gpu has none" in result.stderr


@pytest.mark.parametrize("narrowing", ["-- pytest -k 0", "--env PYTEST_ADDOPTS=-k0"])
def test_pin_does_not_shrink_the_list_to_a_selection(world, narrowing):
    project = world.project(suite("pass", "pass", "pass"))
    project.sealrun("init", "--pin").exits(0)
    project.sealrun("run", *narrowing.split()).exits(0)
    assert "lacks 2 of the 3 tests" in project.sealrun("pin").exits(3).stderr
    assert (project / "expected-tests.cpu.txt").read_text().count("::") == 3
    project.write({"test_it.py": suite("pass", "pass")["test_it.py"]}).sealrun("run").exits(0)
    assert "no longer there: test_it.py::test_2" in project.sealrun("pin").exits(0).stderr
    project.sealrun("run", *narrowing.split()).exits(0)
    assert "pinned 1 test" in project.sealrun("pin", "--force").exits(0).stderr


@pytest.mark.parametrize("removal", ["rm -r slow", "git rm -rq slow"])
def test_out_does_not_excuse_a_committed_folder(world, removal):
    project = world.project(PASSING | {"slow/test_slow.py": "def test_slow(): assert False"})
    project.sh(removal)
    assert "refused (dirty)" in project.verify("--out", "slow").exits(3).stderr
    project.sh("rm -r slow")
    project.commit().verify("--out", "slow").exits(0)
    project.commit()
    assert "which git tracks" in project.verify("--out", "slow").exits(3).stderr
    assert project.sh("git status --porcelain") == ""


def annexed(world, key, config=""):
    project = world.project(suite("assert open('data').read()", config=config))
    target = f".git/annex/objects/ab/cd/{key}/{key}"
    world.link(project / "data", target)
    world.link(project / "not-fetched", ".git/annex/objects/ab/cd/SHA256E-s1--00/SHA256E-s1--00")
    return project.write({target: "intact"}).commit()


@pytest.mark.parametrize("backend", ["SHA256E", "MD5E", "SHA1", "SHA512E"])
def test_annexed_content_is_held_against_its_key(world, backend):
    digest = hashlib.new(backend.rstrip("E").lower(), b"intact").hexdigest()
    project = annexed(world, f"{backend}-s6--{digest}{'.tar.gz' * backend.endswith('E')}")
    project.sealrun("verify").is_complete()
    project.sh("printf edited > data")
    assert project.sealrun("verify").is_refused("dirty").problem("dirty")["paths"] == ["data"]


def test_a_link_into_gits_folder_with_no_hash_must_be_kept_by_name(world):
    project = annexed(world, "WORM-s6-m1--data")
    assert "checkout.keep" in project.sealrun("verify").is_refused("dirty").stderr
    project.commit(suite("assert open('data').read()", config='checkout.keep = ["data"]'))
    kept = project.sealrun("verify").is_complete().record["checkout"]["kept"]
    assert kept == {"data": hashlib.sha256(b"intact").hexdigest()}


def test_an_unlocked_annexed_file_is_no_edit_while_it_is_intact(world):
    pointer = f"/annex/objects/SHA256E-s6--{hashlib.sha256(b'intact').hexdigest()}.bin\n"
    project = world.project(suite("pass") | {"data.bin": pointer})
    project.write({"data.bin": "intact"}).sealrun("verify").is_complete()
    project.write({"data.bin": "edited"}).sealrun("verify").is_refused("dirty")


def with_report(world, xml, config=""):
    command = 'command = ["cp", "report", "r"]\njunit = "r"\n'
    return world.project({"sealrun.toml": command + config, "report": xml})


def beside_a_pass(case="", counts=""):
    inner = f'<testsuite name="s" {counts}><testcase name="a" status="run"/>{case}</testsuite>'
    return f"<testsuites>{inner}</testsuites>"


NOT_PASSED = [
    (beside_a_pass('<testcase name="b" result="xfail"/>'), "unexpected-skip"),
    (beside_a_pass('<testcase name="b" status="quarantined"/>'), "tests-failed"),
    (beside_a_pass(counts='failures="2"'), "no-report"),
    ('<testsuite tests="2" failures="1"><testcase><flakyFailure/></testcase></testsuite>', "flaky"),
]


@pytest.mark.parametrize(("xml", "code"), NOT_PASSED, ids=range(len(NOT_PASSED)))
def test_a_report_that_says_not_passed_in_its_own_way_is_understood(world, xml, code):
    assert with_report(world, xml).sealrun("verify").codes == [code]


def cobertura(*hits, sources=2):
    roots = "".join(f"<source>/{number}</source>" for number in range(sources))
    line = '<class name="util.py" filename="util.py"><line number="1" hits="{}"/></class>'
    classes = "".join(line.format(number) for number in hits)
    package = f'<package name=".">{classes}</package>'
    return f"<coverage><sources>{roots}</sources>{package}</coverage>"


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (cobertura(1, 0), "coverage is 50%"),
        (cobertura(1) + cobertura(0), "a second document"),
        (cobertura(1, 0, sources=1), None),
    ],
    ids=range(3),
)
def test_coverage_that_was_merged_or_cut_is_not_believed(world, report, words):
    config = 'expect.coverage = { file = "c", min = 90 }'
    project = world.project(suite("os.system('cp report c')", config=config) | {"report": report})
    if words:
        assert words in project.sealrun("verify").exits(3, "coverage").messages[0]
    else:
        project.sealrun("verify").is_complete()


# pytest-rerunfailures reports each failed try as "rerun". The `flaky` plugin reports none.
RETRIER = """
    from _pytest.runner import runtestprotocol
    def pytest_runtest_protocol(item, nextitem):
        while (reports := runtestprotocol(item, False, nextitem))[1].failed:
            item._initrequest()
            if {tells}:
                reports[1].outcome = "rerun"
                item.ihook.pytest_runtest_logreport(report=reports[1])
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        return True
"""


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["plain", "xdist"])
@pytest.mark.parametrize("tells", [True, False])
def test_a_pass_on_a_retry_is_flaky_unless_it_is_allowed(world, tells, arguments):
    bodies = ["assert os.path.exists('tried') or os.mkdir('tried')", "pass"]
    project = world.project(suite(*bodies) | {"conftest.py": RETRIER.format(tells=tells)})
    result = project.verify(pytest=arguments).exits(3, "flaky")
    assert "test_it.py::test_0 (2 attempts)" in result.stderr and "expect.retries" in result.stderr
    assert sorted(test.get("attempts", 1) for test in result.run["tests"]) == [1, 2]
    project.commit(suite(*bodies, config='expect.retries = ["*::test_0"]'))
    project.sealrun("evidence", "check", project.verify(pytest=arguments).is_complete().out).exits(
        0
    )


HOLLOW = """
    import asyncio, functools, unittest
    def calling(run):
        return lambda test: functools.wraps(test)(lambda self: run(test(self)) and None)
    class Plain(unittest.TestCase):
        async def test_async(self): assert False
        def test_generator(self): yield; assert False
        @calling(bool)
        async def test_wrapped(self): assert False
        @calling(asyncio.run)
        async def test_run_by_its_decorator(self): pass
    class Proper(unittest.IsolatedAsyncioTestCase):
        async def test_async(self): pass
"""


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["plain", "xdist"])
def test_a_test_whose_body_never_ran_is_hollow(world, arguments):
    project = world.project({"test_it.py": HOLLOW})
    problem = project.verify(pytest=arguments).exits(3, "hollow-test").problem("hollow-test")
    names = ["test_async", "test_generator", "test_wrapped"]
    assert problem["tests"] == [f"test_it.py::Plain::{name}" for name in names]
    project.verify(pytest=["-k", "Plain and test_async", "-p", "no:warnings"]).exits(
        3, "hollow-test"
    )
    project.verify(pytest=[*arguments, "-k", "Proper or its_decorator"]).is_complete()


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        ('"start_token=50258"', "start_token=50258", "start_token=1"),
        ('{ regex = "token=[0-9]+" }', "token=50258", "token=abcde"),
        ('"first-secret"', "first-secret", "other-secret"),
    ],
)
def test_a_property_is_judged_by_its_real_value(world, rule, right, wrong):
    config = f'env.secrets = ["CODE_*"]\nexpect.properties.p = {rule}'
    env = {"CODE_A": "first-secret", "CODE_B": "other-secret"}
    project = world.project(suite(f"record_property('p', '{wrong}')", config=config))
    assert wrong not in str(project.sealrun("verify", env=env).exits(3, "property").record)
    project.commit(suite(f"record_property('p', '{right}')", config=config))
    result = project.sealrun("verify", env=env).is_complete()
    assert right not in str(result.record)
    project.sealrun("evidence", "check", result.out).exits(0)


def test_a_test_is_not_taken_for_another_whose_id_differs_only_in_what_is_redacted(world):
    body = "import pytest\n@pytest.mark.parametrize('a', ['token={}'])\ndef test_a(a): pass"
    config = 'expect.tests = ["test_it.py::test_a[token=50258]"]'
    project = world.project({"sealrun.toml": config, "test_it.py": body.format(50258)})
    project.verify().is_complete()
    assert set(project.commit({"test_it.py": body.format(1)}).verify().codes) == {"test-set"}


@pytest.mark.parametrize(
    ("meanwhile", "paths"),
    [
        ("touch .a.py.swp conftest.py; rm conftest.py", ["tests/conftest.py"]),
        ("mkdir __pycache__ new; rmdir new", ["tests/new"]),
        ("touch .a.py.swp", None),
        ("touch .a.py.swp 4913; rm .a.py.swp 4913", None),
    ],
)
def test_an_editors_file_does_not_mask_one_that_came_and_went(world, meanwhile, paths):
    project = world.project({"tests/test_a.py": "def test_a(): pass"})
    script = "echo ready; read line; python -m pytest"
    process, out = project.start("verify", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    project.sh(f"cd tests; {meanwhile}")
    result = world.finish(process, out)
    if paths:
        assert result.exits(3, "checkout-changed").problem("checkout-changed")["paths"] == paths
    else:
        result.is_complete()


def test_a_process_that_hides_from_seccomp_capture_is_a_problem(world):
    config = 'expect.forbid_libraries = ["libutil*"]'
    project = world.project(suite("ctypes.CDLL('libresolv.so.2')", config=config))
    hosts.imitate(world, "guarded")
    project.sealrun("verify", "--capture", "seccomp").is_complete()
    body = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); ctypes.CDLL('libutil.so.1')"
    result = project.commit(suite(body, config=config)).sealrun("verify", "--capture", "seccomp")
    # Root can still read such a process, and then sees the library itself.
    assert result.exits(3).codes in (["capture-disturbed"], ["library"])


@pytest.mark.parametrize("harm", ["echo garbage >> $0", "rm $0", ": > $0"])
def test_a_worker_whose_events_are_lost_is_a_problem(world, harm):
    worker = "$(ls /run/sealrun/pytest/*worker* | head -1)"
    script = f"python -m pytest -n 2; sh -c '{harm}' {worker}"
    world.project(PASSING).sealrun("verify", "--", "sh", "-c", script).exits(3, "collection-error")


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (".env", "CODE=open-sesame # for the staging server"),
        (".env", '\ufeffexport CODE = "open-sesame"\r\n'),
        ("tests/.env.test", "A=1\nCODE='open-sesame'"),
    ],
)
def test_a_secret_that_the_suite_loads_from_a_file_is_redacted(world, file, line):
    project = world.project({"sealrun.toml": 'env.secrets = ["CODE"]', ".env.example": "CODE=said"})
    result = project.write({file: line}).shell("echo said open-sesame").exits(0)
    assert (result.out / "output.log").read_text() == "said REDACTED\n"


def test_time_under_ctrl_z_does_not_count_towards_the_timeout(world):
    arguments = ["run", "--timeout", "3s", "--", "sh", "-c", "echo ready; read line"]
    process, out = world.project({}).start(*arguments, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    process.send_signal(signal.SIGTSTP)
    past_the_timeout = time.monotonic() + 3.1
    wait_for(lambda: time.monotonic() > past_the_timeout, "the timeout to pass")
    process.send_signal(signal.SIGCONT)
    process.stdin.write(b"\n")
    assert world.finish(process, out).exits(0).run["seconds"] < 3
