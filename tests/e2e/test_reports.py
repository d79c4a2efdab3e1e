"""Test reports, and the verdict on them."""

import xml.etree.ElementTree as ET

import pytest
from harness import PASSING

EVERY_OUTCOME = """
    import pytest
    @pytest.fixture
    def broken(): raise OSError("no fixture")
    def test_passed(record_property): record_property("wer", 0.1)
    def test_failed(): assert 1 == 2
    def test_error(broken): pass
    def test_skipped(): pytest.skip("no key")
    def test_xfailed(): pytest.xfail("no key")
    class TestClass:
        @pytest.mark.parametrize("text", ["a::b<c>"])
        def test_id(self, text): assert text
"""
HALF = "import os, pytest\ndef test_a(): pass\ndef test_b(): {}\ndef test_c(): assert False\n"


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["plain", "xdist"])
def test_every_outcome_is_recorded(world, arguments):
    project = world.project({"t/test_it.py": EVERY_OUTCOME})
    result = project.verify(pytest=arguments).exits(1, "tests-failed", "unexpected-skip")
    expected = {
        f"test_{word}": word for word in ["passed", "failed", "error", "skipped", "xfailed"]
    }
    expected["TestClass::test_id[a::b<c>]"] = "passed"
    assert result.outcomes == {f"t/test_it.py::{name}": word for name, word in expected.items()}
    assert "2 passed, 1 failed, 1 error, 1 skipped, 1 xfailed" in result.stderr
    report = ET.parse(result.out / "junit.xml")
    assert len(list(report.iter("testcase"))) == 6
    assert [it.attrib for it in report.iter("property")] == [{"name": "wer", "value": "0.1"}]


def test_text_that_is_not_unicode_keeps_the_report_whole(world):
    test = "def test_a(record_property): record_property('raw', 'a\\udcff\\x00')"
    result = world.project({"test_it.py": test}).verify().is_complete()
    assert result.run["tests"][0]["properties"] == {"raw": "a\\udcff\x00"}
    assert len(list(ET.parse(result.out / "junit.xml").iter("property"))) == 1


def test_skips_must_be_allowed(world):
    files = {
        "test_key.py": "import pytest\ndef test_a(): pytest.xfail('no key')",
        "test_win.py": "import pytest\npytest.importorskip('winreg')",
    }
    project = world.project(PASSING | files)
    result = project.verify().exits(3, "unexpected-skip")
    assert result.problem("unexpected-skip")["tests"] == ["test_win.py", "test_key.py::test_a"]
    assert "no key (1 test)\n    test_key.py::test_a" in result.stderr
    assert project.sealrun("run", "--", "pytest").exits(0).codes == []
    project.commit({"sealrun.toml": 'expect.skips = ["test_win.py::*", "test_key.py::test_a"]'})
    project.verify().is_complete()
    project.verify(pytest=["test_win.py", "test_ok.py", "-k", "nothing"]).exits(1)


def test_a_suite_that_only_skips_is_never_complete(world):
    test = "import pytest\ndef test_a(): pytest.skip()"
    project = world.project({"test_it.py": test, "sealrun.toml": 'expect.skips = ["*"]'})
    project.verify().exits(3, "no-tests")
    project.commit({"sealrun.toml": ""}).verify().exits(3, "unexpected-skip")


@pytest.mark.parametrize("leave", ["os._exit(0)", "pytest.exit('bye', returncode=0)"])
def test_half_a_suite_is_incomplete(world, leave):
    result = world.project({"test_it.py": HALF.format(leave)}).verify().exits(3, "no-report")
    assert result.problem("no-report")["tests"] == ["test_it.py::test_b", "test_it.py::test_c"]
    assert result.run["exit_code"] == 0


def test_leaving_before_collection_ends_is_incomplete(world):
    files = {"conftest.py": "import os\ndef pytest_collection_modifyitems(): os._exit(0)"}
    world.project(PASSING | files).verify().exits(3, "no-report")


@pytest.mark.parametrize(
    ("option", "code"), [("--collect-only", "no-tests"), ("--setup-only", "no-report")]
)
def test_a_run_that_executes_no_test_is_incomplete(world, option, code):
    world.project(PASSING).verify(pytest=[option]).exits(3, code)


def test_a_wrapper_cannot_swallow_a_failure_or_be_overruled(world):
    project = world.project(PASSING | {"test_bad.py": "def test_bad(): assert False"})
    project.sealrun("verify", "--", "sh", "-c", "pytest || true").exits(1, "tests-failed")
    project.sealrun("verify", "--", "sh", "-c", "pytest test_ok.py; false").exits(1, "tests-failed")
    project.sealrun("verify", "--", "true").exits(3, "no-report")


@pytest.mark.parametrize(
    "script",
    [
        "cd . && pytest",
        "PYTHONPATH=src pytest",
        "env -i $VIRTUAL_ENV/bin/python -I -m pytest",
        "PYTEST_ADDOPTS=-q PYTEST_PLUGINS= pytest -p no:junitxml -p no:cacheprovider",
        "pytest --junitxml=own.xml && test -s own.xml",
        "uv run --no-project pytest",
    ],
)
def test_pytest_behind_a_wrapper_is_reported(world, script):
    env = {"PATH": f"{world.env['PATH']}:{world.tools.uv}"}
    result = world.project(PASSING).sealrun("verify", "--", "sh", "-c", script, env=env)
    assert result.is_complete().outcomes == {"test_ok.py::test_ok": "passed"}


def test_pytest_with_autoloading_off_is_reported(world):
    files = {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload"}
    world.project(PASSING | files).verify().is_complete()


def test_every_session_of_a_wrapper_counts(world):
    project = world.project(PASSING | {"test_it.py": HALF.format("os._exit(0)")})
    result = project.sealrun("verify", "--", "sh", "-c", "pytest test_it.py; pytest test_ok.py")
    assert len(result.exits(3, "no-report").outcomes) == 2


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["plain", "xdist"])
def test_a_pytest_that_the_suite_starts_is_not_the_suite(world, arguments):
    test = """
        import os, pytest
        @pytest.mark.parametrize("how", ["runpytest_inprocess", "runpytest_subprocess"])
        def test_inner(pytester, how):
            pytester.makepyfile("def test_bad(): assert False")
            getattr(pytester, how)().assert_outcomes(failed=1)
        def test_no_trace():
            assert not {"PYTHONPATH", "PYTEST_PLUGINS", "PYTEST_ADDOPTS"} & os.environ.keys()
    """
    project = world.project({"test_it.py": test, "conftest.py": "pytest_plugins = 'pytester'"})
    assert len(project.verify(pytest=arguments).is_complete().outcomes) == 3


def test_a_crashed_xdist_worker_is_a_failure(world):
    project = world.project({"test_it.py": "import os\ndef test_a(): os._exit(0)"})
    result = project.verify(pytest=["-n", "1"]).exits(1, "tests-failed")
    assert result.problem("tests-failed")["tests"] == ["test_it.py::test_a"]


def test_tests_that_patch_the_world_do_not_break_the_report(world):
    test = """
        def test_it(monkeypatch):
            for name in ("os.open", "os.write", "os.getpid", "json.dumps", "builtins.open"):
                monkeypatch.setattr(name, None)
    """
    world.project({"test_it.py": test}).verify().is_complete()


def test_another_runners_report_is_read_and_must_be_fresh(world):
    xml = '<testsuites><testsuite><testcase classname="calc" name="adds"/></testsuite></testsuites>'
    project = world.project({"sealrun.toml": 'junit = "report.xml"', "report.xml": xml})
    project.sealrun("verify", "--", "true").exits(3, "no-report")
    result = project.sealrun("verify", "--", "sh", "-c", f"printf '{xml}' > report.xml")
    assert result.is_complete().outcomes == {"calc::adds": "passed"}
    assert (result.out / "junit.xml").read_text() == xml
    project.sealrun("verify", "--", "sh", "-c", "mkfifo report.xml").exits(3, "no-report")
    cut = f"printf '{xml[:-25]}' > report.xml"
    project.sealrun("verify", "--", "sh", "-c", cut).exits(3, "no-report")


def test_pytests_own_report_does_not_hide_half_a_suite_or_count_twice(world):
    files = {"sealrun.toml": 'junit = "r.xml"', "test_it.py": HALF.format("pytest.exit('', 0)")}
    project = world.project(PASSING | files)
    project.verify(pytest=["--junitxml=r.xml"]).exits(3, "no-report")
    result = project.verify(pytest=["--junitxml=r.xml", "test_ok.py"]).is_complete()
    assert len(result.run["tests"]) == 1
