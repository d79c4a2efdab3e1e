"""`setup.command`, with shell scripts for compilers. real_setup.py has real build tools."""

import json
import signal
import socketserver
import subprocess
import threading

import pytest
from harness import DEADLINE, read_until, snapshot, workspaces
from hosts import contain, imitate, levels, state_on_an_overlay
from servers import Shouting, serving

import images

REPORT = """echo '<testsuite><testcase name="a"/></testsuite>' > r.xml"""
MAKEFILE = "out/value: value.in value.h\n\tmkdir -p out; cat value.in value.h > $@; echo compiled\n"


def shell(script):
    return json.dumps(["sh", "-ec", script])


def built(world, setup="make -s", test="grep -q good out/value", config="", files=None):
    """A project with a build, and a suite that is one shell command."""
    settings = f'command = {shell(f"{REPORT}; {test}")}\njunit = "r.xml"\n'
    settings += f"setup.command = {shell(setup)}\n{config}"
    sources = {"Makefile": MAKEFILE, "value.in": "good\n", "value.h": "", "README": ""}
    sources |= {"sealrun.toml": settings, ".gitignore": "out\n.venv\n*.local\n__pycache__\n"}
    return world.project(sources | (files or {}))


def connect(server):
    address = f"('127.0.0.1', {server.port})"
    return f'python -c "import socket; socket.create_connection({address}).recv(1)"'


def is_reused(result):
    is_so = result.record["setup"]["reused_from"] is not None
    assert ("sealrun: setting up" in result.stderr) != is_so
    return is_so


def has_failed(result, words):
    result.exits(3, "setup-failed")
    assert result.record["runs"] == [] and "set-up failed, no test ran" in result.stderr
    return words in result.messages[0]


@pytest.mark.parametrize("way", ["overlay", "copy", "shared-proc", "guarded"])
def test_the_suite_gets_a_build_of_the_commit_which_is_kept_until_a_source_changes(world, way):
    imitate(world, way)
    world.flags += ["--workspace", way] if way in ("overlay", "copy") else []
    project = built(world, config='checkout.keep = ["out"]')
    project.write({"out/value": "good, stale and newer than its sources"})
    before = snapshot(project / "out")
    first = project.sealrun("verify").is_complete()
    assert "compiled" in first.stderr and first.stdout == "" and not is_reused(first)
    assert first.changes == {"r.xml": "added"} and snapshot(project / "out") == before

    second = project.commit({"README": "edited"}).sealrun("verify", "--twice").is_complete()
    assert second.record["setup"]["reused_from"] == first.record["id"] and is_reused(second)
    assert (second.out / "setup.log").read_text() == "compiled\n"
    for edit, reason in [({"value.h": "1"}, "value.h has"), ({"new.in": ""}, "a file was added")]:
        assert f"again, because {reason}" in project.commit(edit).sealrun("verify").exits(0).stderr
    project.commit({"value.in": "bad"}).write({"out/value": "good"})
    project.sealrun("verify").exits(1, "tests-failed")


def test_run_builds_the_work_in_progress_and_none_of_that_reaches_verify(world):
    project = built(world, test="cat out/value; echo mine >> out/value")
    project.write({"value.in": "edited\n"}).write({"out/value": "stale"})
    assert project.sealrun("run").exits(0).stdout == "edited\n"
    again = project.write({"README": "edited", "a.local": ""}).sealrun("run", "--repeat", "2")
    assert again.exits(0).stdout == "edited\nedited\n" and is_reused(again)
    assert is_reused(project.sealrun("run", "--", "true").exits(0))
    assert project.write({"value.in": "more\n"}).sealrun("run").stdout == "more\n"
    project.sh("git checkout --quiet .")
    for _ in range(2):
        assert project.sealrun("verify").is_complete().stdout == "good\n"


def test_a_link_a_variable_and_a_program_count_though_none_is_a_source_that_was_opened(world):
    tools = [world.folder / name / "bin" for name in ("first", "second")]
    world.mkdir(tools[0])
    compiler = world.write(tools[1] / "compile", "#!/bin/sh\necho one", 0o755)
    world.env["PATH"] = f"{tools[0]}:{tools[1]}:{world.env['PATH']}"
    script = "mkdir out; echo $(compile) $FLAG $(cat link) > out/value"
    project = built(world, script, "cat out/value", 'env.pass = ["FLAG"]', {"a": "a", "b": "b"})
    project.sh("ln -s a link")

    def value(**env):
        return project.sealrun("run", env=env).exits(0).stdout.strip()

    assert value() == "one a" and is_reused(project.sealrun("run", env={"TERM": "other"}))
    project.sh("ln -sf b link")
    assert value() == "one b"
    world.write(compiler, "#!/bin/sh\necho two")
    assert value() == "two b"
    world.write(tools[0] / "compile", "#!/bin/sh\necho three", 0o755)
    assert value() == "three b"
    assert value(FLAG="x") == "three x b"


def test_a_changed_package_or_system_library_counts(world):
    code = "import tool, ctypes; ctypes.CDLL('libmine.so'); print(tool.value)"
    project = built(world, f'mkdir out; python -c "{code}" > out/value', "cat out/value")
    world.env["PATH"] = world.tools.system_path
    site = world.venv(project / ".venv")
    world.write(site / "tool.py", "value = 1")
    # Only its mapping shows that this library was used.
    library = world.mkdir(world.folder / "libraries") / "libmine.so"
    compile_library = f"echo 'int a = '$A';' | cc -shared -xc - -o {library}"
    project.sh(f"A=1; {compile_library}; .venv/bin/python -c 'import tool'")
    flags = ["run", "--env", f"LD_LIBRARY_PATH={library.parent}"]
    assert project.sealrun(*flags).stdout == "1\n" and is_reused(project.sealrun(*flags))
    world.write(site / "tool.py", "value = 22")
    assert project.sealrun(*flags).stdout == "22\n"
    project.sh(f"A=2; {compile_library}")
    assert "libmine.so has changed" in project.sealrun(*flags).stderr
    world.mkdir(site / "new-1.dist-info")
    assert "installed packages have changed" in project.sealrun(*flags).stderr


def test_where_opens_cannot_be_seen_every_file_counts(world):
    contain(world, "echo 0 > /proc/sys/user/max_inotify_watches", cover_proc=False)
    project = built(world)
    project.sealrun("run").exits(0)
    assert is_reused(project.sealrun("run").exits(0))
    assert not is_reused(project.write({"README": "edited"}).sealrun("run").exits(0))
    project.write({"value.in": "bad"}).sealrun("run").exits(1)


def test_a_build_that_found_its_committed_product_up_to_date_runs_after_any_edit(world):
    files = {"Makefile": "gen: value.in\n\tcp value.in gen\n", "gen": "good\n"}
    project = built(world, test="cat gen", files=files)
    project.sealrun("run").exits(0)
    result = project.write({"value.in": "edited\n"}).sealrun("run").exits(0)
    assert result.stdout == "edited\n" and "changes gen, which git tracks" in result.stderr


@pytest.mark.parametrize("host", ["usual", "container"])
@workspaces
def test_an_install_into_an_outside_environment_and_the_home_reaches_only_the_suite(
    world, host, workspace
):
    site = world.venv(world.folder / "outside")
    world.env["PATH"] = f"{world.folder}/outside/bin:{world.tools.system_path}"
    for name in ["gone.py", "pkg/old.py", "moved/a.py", "was_folder/a.py"]:
        world.write(site / name, "")
    script = f"""
        mkdir -p ~/.data/tool; echo cached > ~/.data/tool/a; echo rc > ~/.rc; ln -s .rc ~/.link
        cd {site}; rm -r gone.py pkg was_folder; mkdir pkg; echo > pkg/new.py; mv moved there
        echo > was_folder; echo > /tmp/dropped
    """
    test = f"""cat ~/.data/tool/a ~/.link; echo more >> ~/.data/tool/a; test ! -e /tmp/dropped
        (cd {site}; test ! -e gone.py -a ! -e moved -a -f was_folder; ls pkg there | xargs)"""
    project = built(world, script, test)
    if host == "container":
        state_on_an_overlay(world)
        workspace = "copy"
    before = snapshot(site), snapshot(world.home)
    for _ in range(2):
        result = project.sealrun("verify", "--workspace", workspace).is_complete()
        assert result.stdout == "cached\nrc\npkg: new.py there: a.py\n"
    assert is_reused(result) and before == (snapshot(site), snapshot(world.home))
    project.sealrun("run", "--workspace", workspace).exits(0)
    assert [path for path in project.held() if path != "r.xml"] == [f"{world.home}/.data/tool/a"]


@levels
@pytest.mark.slow
def test_an_environment_that_the_set_up_made_is_the_suites(world, level):
    python = (world.tools.venv / "bin/python").resolve()
    script = f"""
        {python} -m venv --without-pip .venv; site=$(echo .venv/lib/*/site-packages)
        cp -r {world.tools.venv}/lib/*/site-packages/* $site; rm -r $site/pluggy/__pycache__
        echo $PWD/src > $site/own.pth; echo home > ~/.rc
        printf '#!%s\\nimport pytest\\nexit(pytest.main())' $PWD/.venv/bin/python > .venv/bin/pytest
        chmod +x .venv/bin/pytest
    """
    test = """
        import os, own, pluggy, sys
        def test_it():
            assert sys.prefix == os.environ["VIRTUAL_ENV"] == os.path.abspath(".venv")
            assert open(os.path.expanduser("~/.rc")).read() == "home\\n"
            print("compiled:", os.stat(pluggy.__cached__).st_mtime > float(os.environ["NOW"]))
    """
    command = shell("export NOW=$(date +%s.%N); PYTHONPATH= pytest -s")
    config = f"command = {command}\nsetup.command = {shell(script)}\npython.plugins = []\n"
    config += f'host.share = ["{world.tools.venv}"]'
    files = {"sealrun.toml": config, "test_it.py": test, "src/own.py": ""}
    project = world.project(files | {".gitignore": ".venv"})
    world.env["PATH"] = world.tools.system_path
    imitate(world, level)
    first, second = (project.sealrun("verify").is_complete() for _ in range(2))
    assert is_reused(second) and second.changes == {} and not (project / ".venv").exists()
    assert "compiled: True" in first.stdout and "compiled: False" in second.stdout
    if level == "full":
        project.sealrun("run").exits(0)
        assert "compiled: False" in project.sealrun("run").exits(0).stdout
    assert "xdist" not in json.dumps(second.run["loaded"]["plugins"])
    [described] = second.record["environment"]["pythons"]
    assert described["prefix"] == str(project / ".venv") and described["distributions"]


def test_at_guarded_the_checkout_itself_counts_and_an_outside_environment_is_not_written(world):
    imitate(world, "guarded")
    script = f"mkdir out; cat {world.folder}/project/value.in > out/value"
    project = built(world, script)
    project.sealrun("verify").is_complete()
    project.commit({"value.in": "bad"}).sealrun("verify").exits(1, "tests-failed")
    outside = world.mkdir(world.folder / "outside")
    project.write({"sealrun.toml": f'setup.command = ["touch", "{outside}/a"]'})
    assert "an environment in the checkout" in project.shell("true").exits(3, "setup-failed").hints
    assert not any(outside.iterdir())
    project.write({"sealrun.toml": 'setup = { command = ["true"], network = { ports = [9] } }'})
    assert "in `setup.network` needs" in project.shell("true").exits(125).stderr


@workspaces
def test_products_of_any_name_and_mode_are_kept(world, workspace):
    script = """mkdir -p out/locked out/empty; echo a > "$(printf 'out/locked/\\377\\n')"
        ln value.in out/twin; mkfifo out/pipe; chmod 0 out/locked"""
    test = "test -d out/empty; cat out/locked/* out/twin"
    project = built(world, script, test)
    for _ in range(2):
        result = project.sealrun("verify", "--workspace", workspace).is_complete()
        assert result.stdout == "a\ngood\n"
    assert is_reused(result)


def test_a_build_on_an_image_is_kept_for_that_image(world):
    script = "cat /etc/os-release > made; cat /etc/os-release > ~/.tool/made"
    project = built(world, script, "cat made ~/.tool/*")
    for name, is_known in ("one", False), ("one", True), ("two", False):
        files = images.system() | {"etc/os-release": name, f"{world.home}/.tool/a"[1:]: "-"}
        image = images.write(world, f"{name}.tar", files)
        result = project.sealrun("verify", "--image", image).is_complete()
        assert result.stdout == f"{name}-{name}" and is_reused(result) == is_known


def test_outside_git_the_build_follows_every_edit(world):
    project = built(world)
    project.sh("rm -rf .git; make -s")
    project.sealrun("run").exits(0)
    assert is_reused(project.sealrun("run").exits(0))
    project.write({"value.in": "bad"}).sealrun("run").exits(1)


def test_a_failure_is_the_set_ups_and_is_not_kept(world):
    project = built(world, "mkdir out; echo good > out/value; cat a.local")
    project.write({"a.local": ""})
    for verb in "verify", "verify", "run":
        result = project.sealrun(verb)
        assert has_failed(result, "exited with status 1") and not is_reused(result)
    assert "a.local is ignored by git, so `setup.command` does not see it" in result.hints
    assert "No such file" in (result.out / "setup.log").read_text()
    project.sh("git add --force a.local")
    project.commit().sealrun("verify").is_complete()


def test_a_missing_program_and_a_timeout_are_the_set_ups_too(world):
    project = built(world, "exec tail -f /dev/null")
    assert has_failed(project.sealrun("verify", "--timeout", "200ms"), "stopped at its timeout")
    project.write({"sealrun.toml": 'setup.command = ["no-such-program"]'})
    assert has_failed(project.shell("true"), "did not start")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_build_that_was_stopped_is_not_kept(world, how):
    script = "trap 'exit 0' INT; make -s; echo ready; tail -f /dev/null & wait"
    project = built(world, script)
    for _ in range(2):
        process, out = project.start("run")
        read_until(process.stderr, b"ready\n")
        process.send_signal(how)
        result = world.finish(process, out)
    if how == signal.SIGINT:
        assert result.exits(130, "interrupted").record["runs"] == []
    assert not list(world.state.glob("**/setup-*"))


def test_a_build_during_which_a_source_changed_is_not_kept(world):
    has_edited = threading.Event()

    class Waiting(socketserver.BaseRequestHandler):
        def handle(self):
            has_edited.wait(DEADLINE)

    with serving(Waiting) as server:
        wait = connect(server)
        config = f"setup.network = {{ ports = [{server.port}] }}"
        project = built(world, f"make -s; {wait}", "cat out/value", config)
        process, out = project.start("run")
        read_until(process.stderr, b"compiled\n")
        project.write({"value.in": "edited\n"})
        has_edited.set()
        assert world.finish(process, out).stdout == "good\n"
        assert project.sealrun("run").exits(0).stdout == "edited\n"


def test_the_set_up_and_the_suite_each_have_their_own_network(world):
    with serving(Shouting) as server:
        project = built(world, connect(server), f"! {connect(server)} || exit 9", "network = true")
        result = project.sealrun("verify")
        assert has_failed(result, "status 1") and "`setup.network = { ports" in result.hints
        config = (project / "sealrun.toml").read_text().removesuffix("network = true")
        for value in "true", f"{{ ports = [{server.port}] }}":
            project.commit({"sealrun.toml": f"{config}setup.network = {value}"})
            setup = project.sealrun("verify").is_complete().record["setup"]
        assert [contact["port"] for contact in setup["contacts"]] == [server.port]


@workspaces
def test_a_set_up_may_make_committed_files_again_but_not_change_them(world, workspace):
    script = "rm -r gen; mkdir gen; umask 002; cp value.in gen/value"
    project = built(world, script, "grep -q good gen/value", files={"gen/value": "good\n"})
    world.flags = ["--workspace", workspace]
    project.sealrun("verify").is_complete()
    for edit in {"gen/value": "bad\n"}, {"gen/value": "good\n", "gen/other": ""}:
        result = project.commit(edit).sealrun("verify")
        assert has_failed(result, "changed 1 committed file")
    assert result.problem("setup-failed")["paths"] == ["gen/other"]
    project.sh(script)
    project.commit().sealrun("verify").is_complete()


def test_a_set_up_may_read_a_golden_artifact_but_not_change_it(world):
    script = "mkdir out; cp model/a out/value; if [ -s value.h ]; then echo > model/b; fi"
    project = built(world, script, "cat out/value", files={".gitignore": "model"})
    for content in "one", "two":
        project.write({"model/a": content}).sealrun("golden", "add", "model").exits(0)
        project.commit().sh("rm -r model")
        assert project.sealrun("verify").is_complete().stdout == content
    assert is_reused(project.sealrun("verify"))
    assert has_failed(project.commit({"value.h": "1"}).sealrun("run"), "in a golden artifact")


def test_a_kept_build_is_checked_and_none_is_needed(world):
    project = built(world)
    project.sealrun("verify").is_complete()
    for name in "value", "setup.log", "index":
        [*_, kept] = sorted(world.state.glob(f"**/setup-*/**/{name}"))
        world.write(kept, "bad!\n")
        assert "no longer whole" in project.sealrun("verify").is_complete().stderr
    assert "what `setup.command` built" in project.sealrun("cache", "status").exits(0).stdout
    assert not is_reused(project.sealrun("verify", env={"SEALRUN_CACHE_LIMIT": 0}).is_complete())


def test_plan_and_doctor_build_nothing_and_the_set_up_reads_no_input(world):
    project = built(world, "echo compiled; cat", "cat")
    planned, examined = project.sealrun("plan").exits(0), project.sealrun("doctor")
    assert "set-up         sh -ec 'echo compiled; cat'" in planned.stdout
    assert "compiled\n" not in planned.stderr + examined.stderr
    process, _ = project.start("run", stdin=subprocess.PIPE)
    assert process.communicate(b"typed", timeout=60)[0] == b"typed"


def test_a_report_that_the_set_up_wrote_is_no_report_of_the_suite(world):
    built(world, REPORT).sealrun("verify", "--", "true").exits(3, "no-report")


def test_the_evidence_says_what_built_the_project_and_holds_no_secret(world):
    world.env["TOKEN"] = "open-sesame"
    test = "echo \"<testsuite><testcase name='$SEALRUN_SHARD_INDEX'/></testsuite>\" > r.xml"
    project = built(world, "echo $TOKEN $SEALRUN_SHARD_INDEX", test, 'env.secrets = ["TOKEN"]')
    shards = [project.sealrun("verify", "--shard", f"{n}/2").is_complete() for n in (1, 2)]
    assert is_reused(shards[1])
    merged = project.sealrun("merge", *(shard.out for shard in shards)).is_complete()
    assert (merged.out / "shard-2/setup.log").read_text() == "REDACTED\n"
    assert not any(b"open-sesame" in it.read_bytes() for it in world.state.rglob("setup.log"))
    archive = world.folder / "evidence.tar"
    project.sealrun("evidence", "pack", merged.out, archive).exits(0)
    project.sealrun("evidence", "check", archive).exits(0)
    project.sealrun("gate", archive).exits(0)
    shown = project.sealrun("show", "--markdown", shards[1].out).exits(0).stdout
    assert "| set-up | `sh -ec" in shown and f"reused from run {shards[0].record['id']}" in shown


GENERATE = "mkdir out; python -m py_compile tool.py; cp tool.py out/made.py"
TESTS = "from out.made import add\ndef test_add(): assert add(2, 3) == 5\n"


def python_project(world):
    config = f'command = ["python", "-m", "pytest"]\nsetup.command = {shell(GENERATE)}'
    files = {"sealrun.toml": config, "tool.py": "def add(a, b): return a + b\n", "README": "a\n"}
    return world.project(files | {"test_it.py": TESTS, ".gitignore": "out\n__pycache__"})


def test_a_patch_is_tested_on_a_build_of_the_patched_code(world):
    project, patches = python_project(world), []
    for number, edit in enumerate(["s/+/-/ tool.py", "s/+/+++!/ tool.py", "s/a/b/ README"]):
        patches.append(world.folder / f"{number}.diff")
        project.sh(f"sed -i {edit}; git diff > {patches[-1]}; git checkout --quiet .")
    result = project.sealrun("prove", "--patch", *patches).exits(3, "not-proven", "survived")
    caught, broken, survived = result.record["proofs"]
    assert (
        caught["caught_by"] == ["test_it.py::test_add"]
        and "`setup.command` exited" in broken["message"]
    )
    assert "SyntaxError" in (result.out / broken["folder"] / "setup.log").read_text()
    assert not (result.out / survived["folder"] / "setup.log").exists()
    assert is_reused(project.sealrun("run").exits(0))


def test_a_mutant_is_tested_on_a_build_of_the_mutated_code(world):
    script = "mkdir out; python -c 'import tool; print(tool.add(2, 3))' > out/value"
    test = "import tool\ndef test_it(): tool.add(2, 3); assert open('out/value').read() == '5\\n'"
    config = f'command = ["python", "-m", "pytest"]\nsetup.command = {shell(script)}'
    project = python_project(world).commit({"sealrun.toml": config, "test_it.py": test})
    result = project.sealrun("prove", "--auto", "--mutate", "tool.py").exits(0)
    assert result.record["mutants"] and all(it["caught_by"] for it in result.record["mutants"])


def test_a_patch_that_ends_a_product_does_not_get_the_work_trees_own(world):
    project = built(world).write({"out/value": "good"})
    project.sh("echo 'all:' > Makefile; git diff > ../a.diff; git checkout --quiet .")
    result = project.sealrun("prove", "--patch", world.folder / "a.diff")
    assert "out/value: No such file" in result.stderr


def test_the_bases_tests_run_on_a_build_of_their_own_code(world):
    project = python_project(world)
    tests = TESTS.replace("5", "-1")
    project.commit({"tool.py": "def add(a, b): return a - b\n", "test_it.py": tests})
    result = project.sealrun("verify", "--base", "HEAD~1").exits(3, "weakened")
    assert "test-fails" in [finding["kind"] for finding in result.record["weakened"]]
    assert (result.out / "base/setup.log").exists()


def test_the_bases_tests_do_not_pass_by_breaking_the_build(world):
    project = python_project(world)
    config = (
        (project / "sealrun.toml").read_text().replace("mkdir", "grep -q new test_it.py; mkdir")
    )
    project.commit({"sealrun.toml": config}).commit({"test_it.py": TESTS + "print('new')"})
    assert not project.sealrun("verify", "--base", "HEAD~1").exits(3).record["complete"]
