"""Double runs, repeated runs, and naming the test that did the damage."""

import signal
import socket
import subprocess
import threading

import pytest
from harness import PASSING, read_until, snapshot, workspaces
from models import MODEL, contents, with_model

INFERENCE = """
    def test_predicts(): assert open("model/weights.bin").read() == "trained"
    def test_tokenizes(): assert open("model/sub/vocab.txt").read() == "words"
    def test_unrelated(): assert sorted("ba") == ["a", "b"]
"""
DESTRUCTIVE = """
    import os, shutil
    def test_trains():
        shutil.rmtree("model")
        os.mkdir("model")
"""
MENDED = """
    import os, shutil
    def test_trains(tmp_path):
        shutil.copytree("model", tmp_path / "model")
        shutil.rmtree(tmp_path / "model")
        os.makedirs("model/cache", exist_ok=True)
        open("model/cache/compiled", "a").write("x")
"""


@workspaces
def test_the_incident_is_caught_and_its_mended_twin_is_complete(world, workspace):
    project = with_model(world).commit({"test_infer.py": INFERENCE, "test_train.py": DESTRUCTIVE})
    world.sh("cp -a project bare; cd bare; pytest; if pytest; then exit 1; fi")

    before = snapshot(project / "model")
    result = project.verify("--twice", "--workspace", workspace)
    result.exits(1, "golden-damaged", "tests-failed", "not-idempotent")
    assert snapshot(project / "model") == before
    assert [run["exit_code"] for run in result.record["runs"]] == [0, 1]
    damage, difference = result.problem("golden-damaged"), result.problem("not-idempotent")
    assert (damage["tests"], damage["paths"]) == (["test_train.py::test_trains"], sorted(MODEL))
    victims = ["test_infer.py::test_predicts", "test_infer.py::test_tokenizes"]
    assert (difference["tests"], difference["paths"]) == (victims, sorted(MODEL))
    assert "by test_train.py::test_trains" in result.stderr
    assert f"{victims[0]} (passed, then failed)" in result.stderr
    assert len(result.record["injected"]) == 2

    project.commit({"test_train.py": MENDED})
    result = project.verify("--twice", "--workspace", workspace).is_complete()
    assert len(result.record["runs"]) == 2 and (result.out / "run-2/junit.xml").exists()
    assert contents(project / "model") == MODEL


@workspaces
@pytest.mark.parametrize("place", [".coverage", "~/state", "/tmp/state"])
def test_the_second_run_finds_what_the_first_left(world, workspace, place):
    test = f"import os\ndef test_it(): open(os.path.expanduser('{place}'), 'x')"
    project = world.project({"test_it.py": test})
    project.verify("--twice", "--workspace", workspace).exits(1, "tests-failed", "not-idempotent")
    project.verify("--repeat", "2", "--workspace", workspace).is_complete()
    project.commit({"test_it.py": test.replace("'x'", "'a'")})
    project.verify("--twice", "--workspace", workspace).is_complete()


@workspaces
def test_renames_modes_and_hidden_files_carry_over_unchanged(world, workspace):
    project = world.project({"dir/a": "a", "dir/b": "b"}).write({"__pycache__/hidden": ""})
    script = "test -d to || { mv dir to; rm to/b; chmod 500 to; }; ls . to; stat -c %a to"
    flags = ("--twice", "--workspace", workspace)
    result = project.sealrun("verify", *flags, "--", "sh", "-c", script)
    assert result.stdout.split() == [".:", "to", "to:", "a", "500"] * 2
    first, second = result.record["runs"]
    assert first["changes"] == second["changes"] and len(first["changes"]) == 3


def test_the_first_runs_report_does_not_count_for_the_second(world):
    xml = '<testsuite><testcase name="a"/></testsuite>'
    project = world.project({"sealrun.toml": 'junit = "r.xml"'})
    write = f"echo '{xml}' > r.xml"
    project.sealrun("verify", "--twice", "--", "sh", "-c", write).is_complete()
    once = project.sealrun("verify", "--twice", "--", "sh", "-c", f"test -e r.xml || {write}")
    once.exits(3, "no-report", "not-idempotent")


@pytest.mark.parametrize("capture", ["perf", "seccomp"])
def test_each_run_is_like_the_first_and_a_later_success_hides_no_failure(world, capture):
    script = "ulimit -n; test -e once || { touch once; exit 7; }"
    world.wrapper = ["prlimit", "--nofile=500:"]
    result = world.project({}).shell(script, "--twice", "--capture", capture)
    assert result.exits(7, "tests-failed", "not-idempotent").stdout == "500\n500\n"
    first, second = result.record["runs"]
    assert second["libraries"] and second["capture"] == first["capture"] == capture


def test_an_interrupt_in_a_later_run_ends_the_series(world):
    command = ("--repeat", "3", "--", "sh", "-c", "echo ready; read -r _")
    process, out = world.project({}).start("run", *command, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready")
    process.stdin.write(b"\n")
    process.stdin.flush()
    read_until(process.stdout, b"ready")
    process.send_signal(signal.SIGINT)
    read_until(process.stderr, b"evidence")
    assert len(world.finish(process, out).exits(130, "interrupted").record["runs"]) == 2


def test_repeat_gives_pass_rates_and_never_retries_until_green(world):
    """A fresh sandbox remembers nothing, so a listener of this test's own deals the luck."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)

        def deal():
            for luck in b"1011":
                with server.accept()[0] as client:
                    client.send(bytes([luck]))

        dealer = threading.Thread(target=deal)
        dealer.start()
        connect = f"socket.create_connection({server.getsockname()})"
        test = f"import socket\ndef test_luck(): assert {connect}.recv(1) == b'1'"
        project = world.project(PASSING | {"test_luck.py": test, "sealrun.toml": "network = true"})
        result = project.verify("--repeat", "4").exits(1, "tests-failed", "flaky")
        dealer.join()
    assert result.problem("flaky")["tests"] == ["test_luck.py::test_luck"]
    lucky, steady = result.record["pass_rates"]
    assert (lucky["passes"], lucky["runs"], steady["passes"]) == (3, 4, 4)
    assert lucky["interval"] == pytest.approx([0.1941, 0.9937], abs=1e-4)
    assert steady["interval"] == pytest.approx([0.025**0.25, 1])
    assert "test_luck (passed 3/4, 95% interval 0.194 to 0.994)" in result.stderr
    project.verify("--repeat", "0").exits(2)
    project.verify("--repeat", "2", "--twice").exits(2)


CULPRITS = {
    "body": "def test_guilty(): os.remove('model/weights.bin')",
    "subprocess": "def test_guilty(): subprocess.run(['rm', 'model/weights.bin'])",
    "setup": "@pytest.fixture\ndef f(): os.remove('model/weights.bin')\ndef test_guilty(f): pass",
    "teardown": "@pytest.fixture\ndef f(): yield; shutil.rmtree('model')\ndef test_guilty(f): pass",
    "session-teardown": "@pytest.fixture(scope='session')\n"
    "def f(): yield; os.truncate('model/weights.bin', 1)\ndef test_guilty(f): pass",
}


@pytest.mark.parametrize("arguments", [[], ["-n", "2"]], ids=["plain", "xdist"])
@pytest.mark.parametrize("culprit", CULPRITS.values(), ids=CULPRITS)
@pytest.mark.slow
def test_the_test_that_did_the_damage_is_named(world, culprit, arguments):
    innocent = "@pytest.mark.parametrize('n', range(8))\ndef test_{}(n): os.path.exists('model')"
    parts = ["import os, pytest, shutil, subprocess", innocent.format("a"), culprit]
    project = with_model(world).commit({"test_it.py": "\n".join([*parts, innocent.format("z")])})
    result = project.verify(pytest=["-W", "error", *arguments]).exits(3, "golden-damaged")
    assert result.problem("golden-damaged")["tests"] == ["test_it.py::test_guilty"]


@pytest.mark.parametrize(
    ("removal", "named"),
    [
        ("os.remove('model/weights.bin')", ["guilty"]),
        ("ctypes.CDLL(None).unlink(b'model/weights.bin')", ["bystander", "guilty"]),
    ],
)
def test_a_test_that_runs_at_the_same_time_is_named_only_with_doubt(world, removal, named):
    test = f"""
        import ctypes, os
        def meet(name, mode):
            try: os.mkfifo(name)
            except FileExistsError: pass
            open(name, mode).close()
        def test_bystander(): meet("/tmp/before", "r"); meet("/tmp/after", "r")
        def test_guilty(): meet("/tmp/before", "w"); {removal}; meet("/tmp/after", "w")
    """
    project = with_model(world).commit({"test_ok.py": test})
    damage = project.verify(pytest=["-n", "2"]).exits(3).problem("golden-damaged")
    assert damage["tests"] == [f"test_ok.py::test_{name}" for name in named]
    assert ("may not all be at fault" in damage["message"]) == (len(named) > 1)


def test_damage_while_a_module_is_imported_names_the_module(world):
    project = with_model(world).commit({"test_a.py": "import os; os.remove('model/weights.bin')"})
    assert project.verify().exits(3).problem("golden-damaged")["tests"] == ["test_a.py"]


def test_the_second_run_starts_where_a_link_in_the_private_home_leads_to_a_tool(world):
    world.write(world.folder / "tools/bin/tool", "#!/bin/sh\necho it ran", 0o755)
    (world.home / "tools").symlink_to(world.folder / "tools")
    world.env["PATH"] += f":{world.home}/tools/bin"
    result = world.project({}).sealrun("run", "--twice", "--", "tool").exits(0)
    assert result.stdout == "it ran\n" * 2
