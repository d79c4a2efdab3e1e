"""Ignored files that come and go in the checkout while `verify` runs."""

import os
import signal
import socket
import subprocess

import pytest
from harness import DEADLINE, read_until, wait_for, workspaces

REPORT = """echo '<testsuite><testcase name="a"/></testsuite>' > report.xml"""
FILES = {
    ".gitignore": "*.log\n*.so\nwandb/\nconftest.py\nreport.xml\n",
    "sealrun.toml": 'junit = ["report.xml"]\ncheckout.keep = ["*.so"]',
    "src/deep/a.txt": "",
}


def start(project, script, *flags):
    """Returns once the suite is waiting to run `script`."""
    command = ["sh", "-c", f"echo ready; read -r _; {script}; {REPORT}"]
    process, out = project.start("verify", *flags, "--", *command, stdin=subprocess.PIPE)
    read_until(process.stdout, b"ready\n")
    return process, out


def let_go(process):
    process.stdin.write(b"\n")
    process.stdin.flush()


def wait_until_covered(world, name):
    wait_for(lambda: list(world.state.glob(f"**/screen/**/{name}")), "the whiteout")


@workspaces
def test_a_training_beside_verify_is_not_seen_and_the_run_stands(world, workspace):
    project = world.project(FILES).write({"old.log": "", "gone.log": ""})
    script = "cat train-1.log; find * -type f; echo own > train-1.log; cat train-1.log"
    process, out = start(project, script, "--workspace", workspace)
    project.sh("""
        echo 1 > train-1.log; echo 2 >> old.log; rm gone.log; touch a.log; mv a.log src/deep/b.log
        mkdir -p wandb/run logs; touch wandb/run/config.yaml logs/c.log last.log
    """)
    if workspace == "overlay":
        wait_until_covered(world, "last.log")
    result = world.finish(process, out).is_complete()
    assert result.stdout.split() == ["sealrun.toml", "src/deep/a.txt", "own"]
    assert result.changes["train-1.log"] == "added"
    assert (project / "train-1.log").read_text() == "1\n"


@pytest.mark.parametrize(
    ("meanwhile", "changed"),
    [
        ("touch conftest.py", "conftest.py"),
        ("touch kept.so", "kept.so"),
        ("touch notes.txt", "notes.txt"),
        ("mkdir logs; touch logs/a.log logs/notes.txt", "logs"),
    ],
)
def test_any_other_new_file_is_a_change(world, meanwhile, changed):
    project = world.project(FILES)
    process, out = start(project, "true")
    project.sh(f"touch train-1.log; {meanwhile}")
    result = world.finish(process, out).exits(3, "checkout-changed")
    assert result.problem("checkout-changed")["paths"] == [changed]


@pytest.mark.parametrize("afterwards", ["true", "rm answer.log"])
def test_a_file_that_the_suite_found_before_it_was_covered_is_a_change(world, afterwards):
    project = world.project(FILES)
    script = "test -e answer.log && echo found > $SEALRUN_OUT/found"
    process, out = start(project, script, "--workspace", "overlay")
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    project.write({"answer.log": "42"})
    let_go(process)
    wait_for(lambda: list(world.state.glob("**/out/found")), "the suite")
    project.sh(afterwards)
    process.send_signal(signal.SIGCONT)
    result = world.finish(process, out).exits(3, "checkout-changed")
    assert result.problem("checkout-changed")["paths"] == ["answer.log"]


@workspaces
def test_what_came_or_went_during_the_set_up_stays_out_of_the_suites_sight(world, workspace):
    # The set-up has no input, so it waits for a connection to end.
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        wait = f"import socket; socket.create_connection(('localhost', {port})).recv(1)"
        config = f'setup.command = ["python", "-c", "{wait}"]\nsetup.network.ports = [{port}]\n'
        project = world.project(FILES | {"sealrun.toml": config + FILES["sealrun.toml"]})
        project.write({"conftest.py": ""})
        command = ["--", "sh", "-c", f"echo ready; read -r _; ls -A; {REPORT}"]
        flags = ["--workspace", workspace]
        process, out = project.start("verify", *flags, *command, stdin=subprocess.PIPE)
        server.settimeout(DEADLINE)
        with server.accept()[0]:
            project.sh("touch train-1.log; rm conftest.py")
    read_until(process.stdout, b"ready\n")
    project.write({"conftest.py": ""})
    result = world.finish(process, out).is_complete()
    assert result.stdout.split() == [".git", ".gitignore", "sealrun.toml", "src"]
