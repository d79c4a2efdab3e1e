"""Set-ups that pass bare, and must pass sealed with no setting. real_tools.py has slower ones."""

import json

import pytest
from harness import PASSING, suite, workspaces
from models import IGNORE, MODEL
from test_false_greens import with_report
from test_provenance import install


def variables(project, env, *flags):
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    return project.python(code, *flags, env=env).exits(0).json


def test_the_variables_that_an_environments_activation_sets_are_passed(world):
    conda = world.folder / "conda"
    script = """
        # export COMMENTED=1
        if [ -n "${READ_ONLY}" ]; then export MKL_INTERFACE_LAYER=LP64,GNU; fi
        LATER=1; export LATER
        _tc_activation activate "CC,${CONDA_PREFIX}/bin/cc"
        export PYTHONPATH=$CONDA_PREFIX/extra PYTHONWARNINGS=ignore HOME=/nowhere
    """
    world.write(conda / "etc/conda/activate.d/mkl.sh", script)
    world.write(conda / "conda-meta/state", json.dumps({"env_vars": {"CONFIGURED": "1"}}))
    passed = dict.fromkeys(["MKL_INTERFACE_LAYER", "LATER", "CC", "CONFIGURED"], "value")
    others = dict.fromkeys(["COMMENTED", "READ_ONLY", "UNRELATED", "PYTHONWARNINGS"], "ignore")
    project, env = world.project(PASSING), passed | others | {"CONDA_PREFIX": conda}
    seen = variables(project, env)
    assert passed.items() <= seen.items() and not others.keys() & seen.keys()
    recorded = project.verify(env=env).is_complete().record["environment"]["variables"]
    assert recorded["MKL_INTERFACE_LAYER"] == "value"
    project.verify(env=env | {"PYTHONPATH": conda / "extra"}).is_refused("override")
    assert not passed.keys() & variables(project, passed).keys()


@pytest.mark.parametrize("place", [".tox/py311", ".pixi/envs/default", ".nox/tests-3-12"])
def test_an_environment_below_an_ignored_folder_is_shown(world, place):
    top = place.split("/")[0]
    files = suite(f"assert not os.path.exists('{top}/stray.py')")
    project = world.project(files | {".gitignore": top}).write({f"{top}/stray.py": ""})
    site = world.venv(project / place)
    command = ["verify", "--", "sh", "-c", f"{place}/bin/python -m pytest"]
    project.sealrun(*command).is_complete()
    world.write(site / "stray.pth", "import os")
    project.sealrun(*command).is_refused("stray-startup-code")


def test_the_locale_is_passed_with_its_files(world):
    locales = world.write(world.folder / "locales/xx/LC_CTYPE", "").parents[1]
    env = {"LANG": "C", "LC_CTYPE": "C.UTF-8", "LC_NUMERIC": "C", "LOCPATH": str(locales)}
    project = world.project({})
    seen = variables(project, env | {"LC_TERMINAL": "iTerm2"})
    assert env.items() <= seen.items() and "LC_TERMINAL" not in seen
    project.shell("test -f $LOCPATH/xx/LC_CTYPE", env=env).exits(0)
    assert "LC_NUMERIC" not in variables(project, env | {"LC_ALL": "C.UTF-8"})


def test_certificates_and_proxies_are_passed_only_with_the_network_on(world):
    bundle = world.write(world.folder / "corporate/ca.pem", "trusted")
    env = {"SSL_CERT_FILE": str(bundle), "https_proxy": "http://127.0.0.1:9"}
    project = world.project({})
    assert not env.keys() & variables(project, env).keys()
    assert env.items() <= variables(project.commit({"sealrun.toml": "network = true"}), env).items()
    assert project.shell("cat $SSL_CERT_FILE", env=env).stdout == "trusted"


UV_PROJECT = """
    [project]
    name = "pkg"
    version = "1"
    [build-system]
    requires = ["uv_build"]
    build-backend = "uv_build"
"""


def uv_project(world):
    files = {"pyproject.toml": UV_PROJECT, "src/pkg/__init__.py": "", ".gitignore": "__pycache__"}
    project = world.project(files | {"test_it.py": "def test_it(): import pkg"})
    world.env["PATH"] = f"{world.tools.uv}:{world.tools.system_path}"
    project.sh(f"uv sync --offline --quiet --python {(world.tools.venv / 'bin/python').resolve()}")
    return project.commit()


def test_uv_finds_the_environment_as_it_left_it(world):
    uv_project(world).sealrun("run", "--", "uv", "sync", "--check").exits(0)


@workspaces
@pytest.mark.slow
def test_uv_does_not_rebuild_a_project_whose_bytecode_is_hidden(world, workspace):
    project = uv_project(world)
    site = next((project / ".venv").glob("lib/*/site-packages"))
    project.sh(f"cp -a {world.tools.venv}/lib/*/site-packages/* {site}; uv run python -m pytest")
    script = "uv run python -c 'import pkg'; uv run python -m pytest"
    command = ["verify", "--twice", "--workspace", workspace, "--", "sh", "-ec", script]
    result = project.sealrun(*command).is_complete()
    assert "Built" not in result.stderr and result.changes == {}
    project.commit({"pyproject.toml": UV_PROJECT + "# changed"})
    assert "Built" in project.sealrun(*command).is_complete().stderr


def test_a_wrapper_that_sets_pythonpath_still_gets_a_report(world):
    project = world.project(PASSING)
    project.sealrun("verify", "--", "sh", "-c", "PYTHONPATH=. python -m pytest").is_complete()


WRITE_REPORTS = """
    for module in a b; do
        mkdir -p $module/target/reports; cd $module/target/reports
        echo "<testsuite><testcase classname='$module' name='t'/></testsuite>" > TEST-$module.xml
        echo '<failsafe-summary/>' > summary.xml; cd -
    done
"""


@pytest.mark.parametrize(
    "junit",
    [
        '"*/target/reports/TEST-*.xml"',
        '"**/reports"',
        '["a/target", "b/target/reports/TEST-b.xml"]',
        '["a", "{a,b}/**/*.xml"]',
    ],
)
def test_many_reports_are_read_together_and_old_ones_are_not(world, junit):
    old = {"a/target/reports/TEST-old.xml": "<testsuite><testcase name='old'/></testsuite>"}
    project = world.project({"sealrun.toml": f"junit = {junit}"} | old)
    result = project.sealrun("verify", "--", "sh", "-ec", WRITE_REPORTS).is_complete()
    assert result.outcomes == {"a::t": "passed", "b::t": "passed"}
    assert (result.out / "junit.xml").read_text().count("<testcase") == 2
    project.sealrun("verify", "--", "true").exits(3, "no-report")
    cut = WRITE_REPORTS + "echo '<testsuite>' > a/target/reports/TEST-cut.xml"
    project.sealrun("verify", "--", "sh", "-ec", cut).exits(3, "no-report")


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16", "UTF-8"])
def test_a_report_is_read_in_the_encoding_that_it_declares(world, encoding):
    case = '<testcase name="größe"><skipped message="open-sesame"/></testcase><testcase name="b"/>'
    xml = f'<?xml version="1.0" encoding="{encoding}"?><testsuite>{case}</testsuite>'
    project = with_report(
        world, xml.encode(encoding), 'expect.skips = ["größe"]\nenv.secrets = ["C"]'
    )
    result = project.sealrun("verify", env={"C": "open-sesame"}).is_complete()
    assert 'message="REDACTED"' in (result.out / "junit.xml").read_text()


def test_tests_of_one_name_in_two_suites_are_told_apart_and_other_ids_stay(world):
    same, own = (
        '<testcase classname="test" name="works"/>',
        '<testcase classname="test" name="own"/>',
    )
    suites = f'<testsuite name="a">{same}{own}</testsuite><testsuite name="b">{same}</testsuite>'
    result = with_report(world, f"<testsuites>{suites}</testsuites>").sealrun("verify")
    assert list(result.is_complete().outcomes) == ["a::test::works", "test::own", "b::test::works"]


def test_a_jest_file_that_does_not_load_is_no_todo(world):
    cases = '<testcase name="a"/><testcase name="Test suite failed to run"><error/></testcase>'
    xml = f'<testsuites name="jest tests" tests="1"><testsuite>{cases}</testsuite></testsuites>'
    with_report(world, xml).sealrun("verify").exits(1, "tests-failed")


SUBTESTS = """
    import unittest
    class Case(unittest.TestCase):
        def test_some(self):
            for number in range(3):
                with self.subTest(number):
                    if number == 1: self.skipTest("not here")
                    assert number != {failing}
"""


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["plain", "xdist"])
def test_a_skipped_subtest_does_not_skip_its_test_and_a_failed_one_fails_it(world, arguments):
    project = world.project({"test_it.py": SUBTESTS.format(failing=9)})
    assert "1 subtest skipped" in project.verify(pytest=arguments).is_complete().stderr
    project.commit({"test_it.py": SUBTESTS.format(failing=0)})
    assert project.verify(pytest=arguments).outcomes == {"test_it.py::Case::test_some": "failed"}


@pytest.mark.parametrize("script", ["pytest && pytest", "pytest & pytest; wait"])
def test_several_sessions_of_the_same_tests_can_be_pinned(world, script):
    project = world.project(PASSING)
    project.sealrun("init", "--pin", "--", "sh", "-c", script).exits(0)
    assert len(project.commit().sealrun("verify").is_complete().run["tests"]) == 2
    twice = ["pytest", "--keep-duplicates", "test_ok.py", "test_ok.py"]
    project.sealrun("verify", "--", *twice).exits(3, "test-set")


def test_sessions_in_two_folders_keep_their_tests_apart(world):
    files = {f"{part}/{name}": text for part in "ab" for name, text in PASSING.items()}
    project = world.project(files | {"a/pytest.ini": "", "b/pytest.ini": ""})
    result = project.sealrun("verify", "--", "sh", "-ec", "pytest a; pytest b").is_complete()
    assert list(result.outcomes) == ["a/test_ok.py::test_ok", "b/test_ok.py::test_ok"]


def test_the_loopback_resolves_as_on_a_connected_machine_and_is_the_only_interface(world):
    code = """
        import ctypes, os, socket
        for name in ["localhost", "127.0.0.1"]:
            socket.getaddrinfo(name, 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
        if os.path.exists("/proc/net/if_inet6") and open("/proc/net/if_inet6").read():
            socket.getaddrinfo("::1", 80, flags=socket.AI_ADDRCONFIG)
        assert open("/sys/class/net/lo/mtu").read()
        # Each entry of `getifaddrs` starts with the next one's address, and then its name's.
        ctypes.CDLL(None).getifaddrs(ctypes.byref(entry := ctypes.c_void_p()))
        while entry.value:
            assert ctypes.c_char_p.from_address(entry.value + 8).value == b"lo"
            address = ctypes.c_void_p.from_address(entry.value + 24).value
            if address and ctypes.c_ushort.from_address(address).value == socket.AF_INET:
                assert socket.inet_ntoa(ctypes.string_at(address + 4, 4)) == "127.0.0.1"
            entry = ctypes.c_void_p.from_address(entry.value)
        print(os.listdir("/sys/class/net"), socket.if_nameindex()[0])
    """
    assert world.project({}).python(code).exits(0).stdout == "['lo'] (1, 'lo')\n"


def test_git_inside_has_the_users_filters_and_no_other_setting(world):
    world.sh("""
        git config --global filter.up.clean 'tr "a-z" "A-Z"'
        git config --global credential.helper secret-helper
    """)
    project = world.project({".gitattributes": "*.bin filter=up", "a.bin": "lower"})
    script = "touch a.bin; git status --porcelain; ! git config credential.helper"
    assert project.shell(script).exits(0).stdout == ""


@pytest.mark.parametrize("part", ["objects", "refs"])
def test_git_inside_follows_a_link_in_its_folder(world, part):
    project = world.project(suite("assert os.system('git log') == 0"))
    project.sh(f"mv .git/{part} ../moved; ln -s {world.folder}/moved .git/{part}")
    project.sealrun("verify").is_complete()


# This stands for huggingface_hub, which asks its server first unless it is told not to.
USES_THE_HUB = """
    import os
    def test_model():
        assert os.environ.get("HF_HUB_OFFLINE"), "huggingface.co: Network is unreachable"
        home = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")
        hub = os.environ.get("HF_HUB_CACHE") or home + "/hub"
        assert open(hub + "/model").read() == "weights" and not os.path.exists(home + "/token")
"""


@pytest.mark.parametrize(
    ("variable", "hub"),
    [(None, "home/.cache/huggingface/hub"), ("HF_HOME", "big/hub"), ("HF_HUB_CACHE", "big")],
)
def test_init_shares_the_hugging_face_cache_and_passes_at_the_first_try(world, variable, hub):
    world.write(world.folder / hub / "model", "weights")
    world.write(world.home / ".cache/huggingface/token", "secret")
    world.write(world.home / ".cache/torch/unrelated", "")
    world.env |= {variable: world.folder / "big"} if variable else {}
    project = world.project({"test_it.py": USES_THE_HUB})
    hints = project.sealrun("run", "--", "pytest").exits(1).record["hints"]
    assert "host.share" in hints[0] and "HF_HUB_OFFLINE" in hints[0] and "network" not in str(hints)
    project.sealrun("init", "--pin", "--stage").exits(0)
    project.commit().sealrun("verify").is_complete()
    assert "torch" not in (project / "sealrun.toml").read_text()


def test_the_hint_that_names_a_file_comes_before_the_one_about_the_network(world):
    data = world.write(world.folder / "data/set.csv", "")
    hints = world.project({}).shell(f"echo Network is unreachable; cat {data}").record["hints"]
    assert len(hints) == 2 and str(data) in hints[0] and "network = true" in hints[1]


@pytest.mark.parametrize("arguments", ["model", "model --name tiny", "runs/tiny"])
def test_init_stages_the_manifests_and_does_not_advise_adding_them_again(world, arguments):
    place = arguments.split()[0]
    files = {name.replace("model", place): text for name, text in MODEL.items()}
    project = world.project(PASSING | IGNORE).write(files)
    project.sealrun("golden", "add", *arguments.split()).exits(0)
    said = project.sealrun("init", "--pin", "--stage").exits(0).stderr
    assert "golden add" not in said and "untracked" not in said
    project.sh("git commit -qm sealrun")
    project.sealrun("verify").is_complete()


@pytest.mark.parametrize(
    ("command", "own", "is_written"),
    [
        ("", {}, True),
        ("cargo-nextest nextest run", {}, True),
        ("cargo test", {}, False),
        ("cargo nextest run --config-file ci.toml", {}, False),
        ("", {".config/nextest.toml": "# mine"}, False),
    ],
)
def test_init_has_nextest_write_a_report_unless_it_has_settings(world, command, own, is_written):
    project = world.project({"Cargo.toml": ""} | own)
    project.sealrun("init", "--stage", "--", *command.split()).exits(0)
    staged = project.sh("git diff --staged -- .config/nextest.toml")
    assert ('+[profile.default.junit]\n+path = "junit.xml"' in staged) == is_written
    assert project.sh("git diff") == ""


def test_init_keeps_the_build_products_of_an_editable_package_beside_the_project(world):
    files = {
        ".gitignore": ".venv\n__pycache__\n_version.py",
        "app/pyproject.toml": "",
        "app/test_it.py": "import core._version\ndef test_a(): pass",
        "lib/pyproject.toml": "",
        "lib/core/__init__.py": "",
        "unused/other/__init__.py": "",
    }
    built = dict.fromkeys(["lib/core/_version.py", "unused/other/_version.py"], "")
    project = world.project(files).write(built)
    world.env["PATH"] = world.tools.system_path
    install(world, world.venv(project / ".venv"), "core", {"core.pth": f"{project / 'lib'}\n"})
    project.sealrun("init", "--pin", "--stage", cwd=project / "app").exits(0)
    config = (project / "app/sealrun.toml").read_text()
    assert 'checkout.keep = ["../lib/core/_version.py"]' in config
    project.commit().sealrun("verify", cwd=project / "app").is_complete()
    project.write({"app/sealrun.toml": config.replace("checkout.keep", "# checkout.keep")})
    hints = project.commit().sealrun("verify", cwd=project / "app").exits(1).record["hints"]
    assert 'checkout.keep = ["../lib/core/_version.py"]' in hints[0]
