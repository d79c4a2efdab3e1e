"""`sealrun explain`."""

import re
import signal
import socket

import hosts
import pytest
from harness import read_until, snapshot, suite
from servers import Shouting, serving

READS_HOME = "open(os.path.expanduser('~/data/a.csv')).read()"


def explain(project, *arguments, **options):
    return project.sealrun("explain", *arguments, **options).exits(0).record["explanation"]


def granted(found):
    """Each need that is not withheld, with the names of its tests."""
    return {need["name"]: names(need["tests"]) for need in found["needs"] if not need["withheld"]}


def withheld(found):
    return {need["name"]: names(need["tests"]) for need in found["needs"] if need["withheld"]}


def names(tests):
    return " ".join(test.rpartition("::")[2] for test in tests)


def needs_of(world, script):
    """What a shell script needs. It starts sooner than pytest does."""
    return explain(world.project({}), "--", "sh", "-ec", script)


def adopt(project, found):
    """Does as the output says, and shows that the suite then verifies."""
    config = (project / "sealrun.toml").read_text() + found["settings"]
    return project.commit({"sealrun.toml": config}).sealrun("verify").is_complete()


def test_a_file_a_variable_and_an_ignored_path_are_found_each_with_its_tests(world):
    world.write(world.home / "data/a.csv", "1")
    world.write(world.home / "data/unused.csv", "2")
    world.env |= {"MODE": "fast", "UNUSED": "1"}
    files = suite(
        READS_HOME,
        "'MODE' in os.environ or pytest.skip()",
        f"open('cached/b').read(); {READS_HOME}",
        "pass",
    )
    project = world.project(files | {".gitignore": "cached\nlogs\n__pycache__"})
    project.write({"cached/b": "", "logs/a": ""})
    assert "`sealrun explain`" in project.sealrun("verify").exits(1).stderr
    before = snapshot(project.root), snapshot(world.home)
    result = project.sealrun("explain").exits(0)
    assert (snapshot(project.root), snapshot(world.home)) == before
    found = result.record["explanation"]
    assert granted(found) == {
        "~/data/a.csv": "test_0 test_2",
        "MODE": "test_1",
        "/cached": "test_2",
    }
    assert '# for test_it.py::test_1\n    "MODE",' in result.stderr
    assert len(re.findall(r"attempt \d+: ", result.stderr)) == found["attempts"]
    adopt(project, found)
    assert explain(project)["needs"] == []


@pytest.mark.slow
def test_one_of_200_variables_that_native_code_reads_takes_at_most_15_attempts(world):
    world.env |= {f"SETTING_{number}": "1" for number in range(200)}
    asks = "ctypes.CDLL(None).getenv(b'SETTING_137') or pytest.skip()"
    result = world.project(suite(asks, "pass")).sealrun("explain").exits(0)
    found = result.record["explanation"]
    assert granted(found) == {"SETTING_137": "test_0"} and found["attempts"] <= 15
    assert result.stderr.count("the whole suite") == 2


@pytest.mark.slow
def test_one_grant_reveals_the_next(world):
    world.write(world.folder / "audio/index.txt", str(world.home / "clips"))
    for name in "abc":
        world.write(world.home / f"clips/{name}.wav", "")
    world.write(world.home / "other/a.wav", "")
    world.env["AUDIO_DIR"] = world.folder / "audio"
    test = """
        import os, pytest
        if not os.path.isdir(os.environ.get("AUDIO_DIR", "")):
            pytest.skip("no audio", allow_module_level=True)
        FOLDER = open(os.environ["AUDIO_DIR"] + "/index.txt").read()

        @pytest.mark.parametrize("name", os.listdir(FOLDER))
        def test_clip(name):
            open(f"{FOLDER}/{name}").close()
    """
    project = world.project(suite("pass") | {"test_audio.py": test})
    found = explain(project)
    assert granted(found).keys() == {"AUDIO_DIR", f"{world.folder}/audio/index.txt", "~/clips"}
    assert len(adopt(project, found).outcomes) == 4


def test_many_files_of_one_folder_are_granted_as_that_folder(world):
    for number in range(50):
        world.write(world.home / f"sets/mail/{number}", "")
    world.write(world.home / "sets/other/0", "")
    found = needs_of(world, "for n in $(seq 0 49); do cat ~/sets/mail/$n; done")
    assert granted(found) == {"~/sets/mail": "the command"}


def test_a_folder_of_links_is_granted_with_what_they_lead_to(world):
    for name in "abcd":
        world.link(world.home / f"split/{name}", world.write(world.folder / f"store/{name}", ""))
    found = needs_of(world, "cd ~/split; cat a; ls; cat b c d")
    assert granted(found).keys() == {"~/split", f"{world.folder}/store"}


def test_a_folder_of_the_system_that_the_suite_writes_in_is_found(world):
    folder = world.mkdir(world.folder / "tools/bin")
    world.env["PATH"] += f":{folder}"
    assert granted(needs_of(world, f"echo > {folder}/new")).keys() == {str(folder)}
    assert not (folder / "new").exists()


@pytest.mark.slow
def test_tests_that_are_missing_in_silence_are_found(world):
    world.write(world.home / "cases/b", "")
    conftest = """
        import os
        collect_ignore = [] if os.path.exists(os.path.expanduser("~/cases/b")) else ["test_b.py"]
    """
    files = suite("pass") | {"conftest.py": conftest, "test_b.py": "def test_b(): pass"}
    assert granted(explain(world.project(files))) == {"~/cases/b": "test_b"}


@pytest.mark.slow
def test_a_test_that_needs_an_earlier_one_is_searched_with_it(world):
    world.env["MODE"] = "1"
    stores = "sys.mode = os.environ.get('MODE')"
    found = explain(world.project(suite(stores, "assert sys.mode")))
    assert granted(found) == {"MODE": "test_1"} and not found["flaky"]


def test_a_command_with_no_tests_and_a_runner_with_a_report_are_explained(world):
    tool = world.write(world.home / "tools/check", '#!/bin/sh\ntest -n "$MODE"', 0o755)
    world.env["MODE"] = "1"
    project = world.project({"sealrun.toml": 'junit = "report.xml"'})
    assert granted(explain(project, "--", "sh", "-c", tool)).keys() == {"MODE", "~/tools/check"}
    case = '<testsuite><testcase name="a">%s</testcase></testsuite>'
    script = f"""printf '{case}' "$([ "$MODE" ] || echo '<skipped/>')" > report.xml"""
    assert granted(explain(project, "--", "sh", "-c", script)) == {"MODE": "a"}


def test_it_says_when_the_sandbox_is_not_the_cause(world):
    world.env["UNUSED"] = "1"
    result = world.project(suite("assert 0", "pytest.skip()")).sealrun("explain").exits(0)
    found = result.record["explanation"]
    assert (found["needs"], names(found["failing_outside"]), found["attempts"]) == ([], "test_0", 2)
    assert "answered: the sandbox is not the cause" in result.stderr


@pytest.mark.slow
def test_a_flaky_test_gets_no_cause_and_hides_none(world):
    """The test passes in the second attempt alone, which it knows by the options that it finds."""
    world.env |= {"MODE": "1", "UNUSED": "1"}
    by_chance = "assert '\"marks\":true' in open('/run/sealrun/pytest/options.json').read()"
    found = explain(world.project(suite(by_chance, "assert os.environ['MODE']")))
    assert (granted(found), names(found["flaky"])) == ({"MODE": "test_1"}, "test_0")


@pytest.mark.parametrize(
    "file, mode",
    [
        (".aws/credentials", 0o644),
        (".kaggle/kaggle.json", 0o644),
        (".config/gcloud/credentials.db", 0o644),
        (".kube/config", 0o644),
        (".docker/config.json", 0o644),
        ("service/login", 0o600),
    ],
)
def test_a_credential_is_named_and_never_shown(world, file, mode):
    world.write(world.home / file, "hunter2", mode)
    found = needs_of(world, f"test -e ~/{file}; test $(cat ~/{file}) != hunter2")
    assert (withheld(found), found["settings"]) == ({f"~/{file}": "the command"}, "")
    assert found["needs"][0]["is_proven"]


def test_a_model_that_only_its_owner_may_read_is_no_credential(world):
    world.write(world.home / "models/a.safetensors", "weights", 0o600)
    assert granted(needs_of(world, "cat ~/models/a.safetensors")).keys() == {
        "~/models/a.safetensors"
    }


def test_a_folder_with_a_credential_or_a_socket_in_it_is_granted_only_in_part(world):
    world.write(world.home / "one/login", "hunter2", 0o600)
    for folder in ["one", "two"]:
        world.write(world.home / folder / "a.csv", "")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(world.home / "two/socket"))
        found = needs_of(world, 'for folder in one two; do test "$(ls ~/$folder)" = a.csv; done')
    assert granted(found).keys() == {"~/one/a.csv", "~/two/a.csv"}


def test_the_home_folder_is_never_granted_whole(world):
    for name in "abc":
        world.write(world.home / name, "")
    assert granted(needs_of(world, "cd; ls; cat a b c")).keys() == {"~/a", "~/b", "~/c"}


def test_a_look_up_of_a_credential_is_named_even_when_the_outcomes_agree(world):
    world.write(world.home / ".netrc", "hunter2")
    world.env |= {"SERVICE_TOKEN": "hunter2", "OTHER_TOKEN": "hunter3"}
    looks = "os.path.exists(os.path.expanduser('~/.netrc')); os.environ.get('SERVICE_TOKEN')"
    assert withheld(explain(world.project(suite(looks)))) == {"~/.netrc": "", "SERVICE_TOKEN": ""}


def test_no_secret_is_passed_and_no_value_is_recorded(world):
    world.env |= {"API_KEY": "hunter2", "DATABASE": "db://me:hunter2@host", "MODE": "peculiar"}
    world.write(world.home / "data/a.csv", "peculiar")
    tells = f"print(os.environ); assert 0, (os.environ['MODE'], {READS_HOME})"
    needs = "os.getenv('{0}') or pytest.skip(); assert 'hunter' not in os.environ['{0}']".format
    project = world.project(suite(tells, needs("API_KEY"), needs("DATABASE")))
    result = project.sealrun("explain", "--", "-s").exits(0)
    found = result.record["explanation"]
    assert withheld(found) == {"API_KEY": "test_1", "DATABASE": "test_2"} and not granted(found)
    assert '`env.secrets = ["API_KEY"]`' in result.stderr
    kept = [file for top in (world.state, result.out) for file in top.rglob("*") if file.is_file()]
    texts = [result.stdout, result.stderr, *(file.read_text("latin-1") for file in kept)]
    assert [text for text in texts if "hunter2" in text or "peculiar" in text] == []


@pytest.mark.parametrize("flags", ["", "--network on", "--network {port}"])
def test_the_open_sandbox_has_no_network_whatever_the_profile_has(world, flags):
    world.env["MODE"] = "1"
    with serving(Shouting) as server:
        tells = f"socket.create_connection(('127.0.0.1', {server.port})).sendall(b'leak')"
        project = world.project(suite(f"import socket; os.environ['MODE']; {tells}"))
        found = explain(project, *flags.format(port=server.port).split())
        assert server.seen == []
    assert withheld(found) == {str(server.port): "test_0"} and not found["failing_outside"]


def test_the_open_sandbox_has_none_of_the_hosts_sockets(world):
    world.env["MODE"] = "1"
    file = world.home / "service.socket"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(file))
        world.give(file)
        server.listen()
        connects = f"import socket as s; os.environ['MODE']; s.socket(s.AF_UNIX).connect('{file}')"
        found = explain(world.project(suite(connects, config=f'host.share = ["{file}"]')))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not granted(found)


@pytest.mark.slow
def test_what_verify_exists_to_keep_out_is_named_and_not_granted(world):
    world.write(world.folder / "lib/helper.py", "")
    world.env["PYTHONPATH"] = world.folder / "lib"
    files = suite("import helper", "assert sys.patched") | {".gitignore": "conftest.py"}
    project = world.project(files).write({"conftest.py": "import sys; sys.patched = True"})
    found = explain(project)
    assert withheld(found)["PYTHONPATH"] == "test_0" and withheld(found)["/conftest.py"] == "test_1"
    assert found["settings"] == ""


@pytest.mark.slow
def test_signals_threads_and_stopped_children_work_under_the_tracer(world):
    test = """
        import os, signal, subprocess, threading
        def test_it():
            child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
            child.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            child.send_signal(signal.SIGCONT)
            child.send_signal(signal.SIGRTMIN + 3)
            assert child.wait() == -(signal.SIGRTMIN + 3)
            file, found = os.path.expanduser("~/a"), []
            thread = threading.Thread(target=lambda: found.append(os.path.exists(file)))
            thread.start(), thread.join()
            assert found == [True]
    """
    world.write(world.home / "a", "")
    assert granted(explain(world.project(suite() | {"test_it.py": test}))) == {"~/a": "test_it"}


def test_without_ptrace_variables_are_still_found_and_the_answer_is_not_called_whole(world):
    hosts.deny(world, "ptrace")
    world.env["MODE"] = "1"
    result = world.project({}).sealrun("explain", "--", "printenv", "MODE").exits(3, "no-answer")
    assert granted(result.record["explanation"]).keys() == {"MODE"}


@hosts.levels
def test_it_is_refused_only_where_the_network_cannot_be_taken_away(world, level):
    hosts.imitate(world, level)
    world.write(world.home / "data/a.csv", "")
    project = world.project({"sealrun.toml": 'command = ["sh", "-c", "cat ~/data/a.csv"]'})
    if level == "guarded":
        result = project.sealrun("explain").exits(125)
        assert "off the network" in result.stderr and result.stdout == ""
        assert "sealrun explain" not in project.sealrun("run").exits(1).stderr
    else:
        assert granted(explain(project)).keys() == {"~/data/a.csv"}


def test_an_interruption_ends_the_search(world):
    world.env["MODE"] = "1"
    project = world.project(suite("import signal; os.environ['MODE']; signal.pause()"))
    process, out = project.start("explain")
    read_until(process.stderr, b"attempt 2")
    process.send_signal(signal.SIGINT)
    assert "explanation" not in world.finish(process, out).exits(3, "interrupted").record
