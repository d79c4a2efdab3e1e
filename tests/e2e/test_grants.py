"""What `init --pin` and `pin` do before they allow a skip or give up on a failure."""

import hosts
import pytest
from harness import suite

SKIPS_WITHOUT_MODE = "os.getenv('MODE') or pytest.skip()"
LIST = "expected-tests.cpu.txt"


def set_up(world, *bodies, ignored=""):
    files = {"test_it.py": suite(*bodies)["test_it.py"], ".gitignore": f"__pycache__\n{ignored}"}
    return world.project(files)


def verified_after_init(project):
    said = project.sealrun("init", "--pin", "--stage").exits(0).stderr
    project.sh("git commit --quiet --message sealrun")
    return said, list(project.sealrun("verify").is_complete().outcomes.values())


def text(project, name="sealrun.toml"):
    return (project / name).read_text()


@pytest.mark.slow
def test_a_skip_for_want_of_a_variable_or_of_an_ignored_link_is_ended(world):
    world.write(world.folder / "corpus/a.wav", "")
    world.write(world.home / "audio/b.wav", "")
    world.env["AUDIO_DIR"] = world.home / "audio"
    by_link = "os.path.exists('data') or pytest.skip(); assert os.listdir('data')"
    by_variable = "open((os.getenv('AUDIO_DIR') or pytest.skip()) + '/b.wav')"
    project = set_up(world, by_link, by_variable, "pytest.skip('not on Linux')", ignored="data")
    world.link(project / "data", world.folder / "corpus")
    assert verified_after_init(project)[1] == ["passed", "passed", "skipped"]
    assert text(project, LIST).count("may-skip") == 1
    assert '# for test_it.py::test_0\n    "/data",' in text(project)
    assert '# for test_it.py::test_1\n    "AUDIO_DIR",' in text(project)


@pytest.mark.slow
def test_a_failure_for_want_of_something_in_the_home_folder_is_ended(world):
    world.write(world.home / ".local/share/jupyter/kernels/py/kernel.json", "{}")
    world.write(world.home / ".local/share/jupyter/runtime/secret", "hunter2", 0o600)
    hub = world.home / ".cache/huggingface/hub"
    world.write(hub / "models--a--b/blobs/1", "weights")
    world.link(hub / "models--a--b/snapshots/r/model.bin", "../../blobs/1")
    world.write(hub / "models--a--b/trees/r.json", "{}", 0o600)
    world.write(hub / "models--a--other/blobs/2", "")
    world.write(world.folder / "tokens/9b5ad", "")
    kernels = "assert os.listdir(os.path.expanduser('~/.local/share/jupyter/kernels'))"
    project = set_up(
        world, kernels, "open('model/model.bin')", f"open('{world.folder}/tokens/9b5ad')"
    )
    world.link(project / "model", hub / "models--a--b/snapshots/r")
    assert verified_after_init(project.commit())[1] == ["passed"] * 3
    assert project.sealrun("verify").record["terms"]["resolved"]["host"]["share"] == [
        "~/.cache/huggingface/hub/models--a--b",
        "~/.local/share/jupyter/kernels",
        f"{world.folder}/tokens/9b5ad",
    ]


@pytest.mark.slow
def test_a_test_that_needs_an_ignored_file_and_is_not_committed_yet_verifies(world):
    project = set_up(world, "pass", ignored="*.csv")
    project.write({"new/test_new.py": "def test_new(): open('a.csv')", "a.csv": "", "b.csv": ""})
    project.sealrun("init", "--pin").exits(0)
    record = project.commit().sealrun("verify").is_complete().record
    assert list(record["checkout"]["kept"]) == ["a.csv"] and len(record["runs"][0]["tests"]) == 2


@pytest.mark.slow
def test_cases_that_are_made_from_ignored_files_are_not_left_out_in_silence(world):
    test = """
        import glob, pytest
        @pytest.mark.parametrize("file", sorted(glob.glob("clips/*")))
        def test_clip(file): pass
    """
    project = world.project({"test_it.py": test, "clips/a.txt": "", ".gitignore": "*.wav"})
    assert verified_after_init(project.write({"clips/b.wav": ""}))[1] == ["passed"] * 2


@pytest.mark.slow
def test_a_skip_for_want_of_a_credential_or_the_network_is_pinned_with_its_cause(world):
    world.write(world.home / ".aws/credentials", "hunter2")
    world.env |= {"OPENAI_API_KEY": "hunter2", "LIVE": "1"}
    aws = "os.path.exists(os.path.expanduser('~/.aws/credentials')) or pytest.skip()"
    # This asks the sandbox's own loopback for a name server.
    online = "__import__('socket').socket().connect_ex(('127.0.0.1', 53))"
    project = set_up(
        world,
        aws,
        "os.getenv('OPENAI_API_KEY') or pytest.skip()",
        f"{online} and pytest.skip()",
        f"os.getenv('LIVE') or pytest.skip(); assert not {online}",
        "pytest.skip()",
        "pass",
    )
    said, outcomes = verified_after_init(project)
    assert outcomes == ["skipped"] * 5 + ["passed"]
    assert "~/.aws/credentials" in said and '`env.secrets = ["OPENAI_API_KEY"]`' in said
    assert not any(word in text(project) for word in ["aws", "OPENAI", "network", "LIVE"])
    lines = text(project, LIST).splitlines()
    causes = ["~/.aws/credentials", "OPENAI_API_KEY", "the network", "the network", "may-skip"]
    for number, cause in enumerate(causes):
        assert cause in lines[lines.index(f"may-skip test_it.py::test_{number}") - 1]


def test_a_skip_that_a_new_setting_has_ended_is_not_pinned_from_an_older_run(world):
    world.env["API_KEY"] = "hunter2"
    project = world.project(suite("os.getenv('API_KEY') or pytest.skip()"))
    project.sealrun("run").exits(0)
    project.commit({"sealrun.toml": text(project) + 'env.secrets = ["API_KEY"]'})
    assert "of which 0 may skip" in project.sealrun("pin").exits(0).stderr


def test_an_ignored_file_of_secrets_is_not_granted(world):
    project = set_up(world, "os.path.exists('.env') or pytest.skip()", "pass", ignored=".env")
    project.write({".env": "KEY=hunter2"}).sealrun("init", "--pin").exits(0)
    assert "checkout.keep" not in text(project) and "the ignored .env" in text(project, LIST)


@pytest.mark.slow
def test_a_stray_conftest_does_not_get_a_failing_suite_pinned(world):
    project = set_up(world, "assert sys.patched", ignored="conftest.py")
    project.write({"conftest.py": "import sys; sys.patched = True"})
    said = project.sealrun("init", "--pin").exits(3).stderr
    assert "belongs in the commit" in said and "conftest" not in text(project)
    project.sh("git add --force conftest.py")
    assert verified_after_init(project)[1] == ["passed"]


@pytest.mark.slow
def test_a_test_that_fails_once_it_runs_is_not_pinned_as_a_skip(world):
    world.env["MODE"] = "1"
    project = set_up(world, f"{SKIPS_WITHOUT_MODE}; assert 0", "pass")
    said = project.sealrun("init", "--pin").exits(3).stderr
    assert "the sandbox is not the cause" in said and not (project / LIST).exists()


@pytest.mark.slow
def test_pin_adds_to_the_list_of_the_runs_profile_and_pins_a_new_run(world):
    world.env["MODE"] = "1"
    project = world.project(suite(SKIPS_WITHOUT_MODE, config='env.pass = ["A"]\r\n[profile.own]'))
    project.sealrun("run", "--profile", "own").exits(0)
    project.sealrun("pin").exits(0)
    result = project.commit().sealrun("verify", "--profile", "own").is_complete()
    assert result.record["terms"]["resolved"]["env"]["pass"] == ["A", "MODE"]
    assert list(result.outcomes.values()) == ["passed"]


@pytest.mark.slow
def test_a_run_with_its_own_variables_must_be_made_again_by_hand(world):
    world.env["MODE"] = "1"
    project = world.project(suite(SKIPS_WITHOUT_MODE))
    project.sealrun("run", "--env", "A=1").exits(0)
    assert "make that run again" in project.sealrun("pin").exits(3).stderr
    project.sealrun("run", "--env", "A=1").exits(0)
    assert "of which 0 may skip" in project.sealrun("pin").exits(0).stderr


@pytest.mark.parametrize("config", ['env.drop = ["MODE"]', 'expect.skips = ["*::test_0"]'])
def test_a_skip_that_the_configuration_asks_for_stays(world, config):
    world.env["MODE"] = "1"
    project = world.project(suite(SKIPS_WITHOUT_MODE, "pass", config=config))
    project.sealrun("run").exits(0)
    assert "of which 1 may skip" in project.sealrun("pin").exits(0).stderr


def test_a_suite_with_no_skip_and_no_failure_runs_once(world):
    project = set_up(world, "pass", ignored="logs")
    result = project.sealrun("init", "--pin").exits(0)
    assert result.stdout.count("1 passed") == 1 and "attempt" not in result.stderr
    said = project.write({"logs/a": ""}).sealrun("init", "--pin").exits(0).stderr
    assert said.count("attempt") == said.count(": listing ") == 1


def test_the_experiments_leave_no_run_behind(world):
    project = set_up(world, "pytest.skip()", "pass")
    project.sealrun("init", "--pin").exits(0)
    assert "done: 1 passed, 1 skipped" in project.sealrun("show").exits(0).stdout


def test_where_no_experiment_is_safe_the_skip_is_pinned_with_a_warning(world):
    hosts.imitate(world, "guarded")
    project = world.project(suite(SKIPS_WITHOUT_MODE, "pass", config='isolation = "guarded"'))
    said = project.sealrun("init", "--pin", env={"MODE": "1"}).exits(0).stderr
    assert "cannot tell whether the sandbox makes a test skip" in said and "1 may skip" in said
