"""`--on HOST`: what is sent, how the run behaves there, and what comes home."""

import hashlib
import os
import pty
import random
import shutil
import signal
from pathlib import Path

import pytest
from harness import DEADLINE, PASSING, Project, processes_named, read_until, suite, wait_for
from models import IGNORE, MODEL, add, contents, stored, with_model
from second_host import ON, SecondHost, users

pytestmark = users
SHOW = 'for name; do cat "$name" 2>/dev/null || echo none; done'


@pytest.fixture
def lab(world):
    return SecondHost(world)


def shown(project, *names):
    """What the suite on the host finds in each of these files."""
    result = project.sealrun("run", *ON, "--", "sh", "-c", SHOW, "sh", *names)
    return result.exits(0).stdout.split()


def test_a_commit_is_verified_there_and_its_evidence_is_this_checkouts(world, lab):
    body = "assert open('model/weights.bin').read() == 'trained' and 'lab' in os.getcwd()"
    project = with_model(world).commit(suite(body))
    result = project.sealrun("verify", *ON).is_complete()
    assert result.record["host"] == {"name": "lab", "via": None, "node": os.uname().nodename}
    assert result.record["commit"] == project.sh("git rev-parse HEAD").strip()
    assert "2 passed" in result.stdout and result.stderr.count("sealrun: complete") == 1
    assert ", on lab" in result.stderr and f"evidence: {result.out}" in result.stderr
    project.sealrun("gate").exits(0)
    assert lab.jobs() == []


def test_the_commit_is_checked_here_before_anything_is_sent(world, lab):
    project = with_model(world).commit(suite("pass"))
    project.write({"conftest.py": "", "test_ok.py": "", "model/weights.bin": "damaged"})
    project.sealrun("verify", *ON).is_refused("untracked", "dirty", "golden-mismatch")
    assert not (lab.line / "arguments").exists()


def test_run_takes_the_work_in_progress_along_and_leaves_none_of_it_behind(world, lab):
    files = {"edited": "old\n", "deleted": "old\n", "swapped/file": "old\n", "kind": "old\n"}
    project = world.project(files | {".gitignore": "ignored\n"})
    project.sh("rm -r deleted swapped kind; mkdir other; ln -s other swapped")
    new = ["edited", "a/new", "ignored", ".env", "other/file", "kind/file"]
    project.write(dict.fromkeys(new, "new\n"))
    names = ["edited", "a/new", "swapped/file", "kind/file", "deleted", "ignored", ".env"]
    assert shown(project, *names) == ["new"] * 4 + ["none"] * 3
    project.sh("git checkout --quiet --force; git clean -fdq; git checkout --quiet .")
    assert shown(project, *names, "kind") == ["old", "none", "old", "none", "old"] + [
        "none"
    ] * 2 + ["old"]
    project.sh("git rm -q deleted; git commit -qm remove")
    assert shown(project, "deleted", "edited") == ["none", "old"]


@pytest.mark.slow
def test_the_suite_has_the_history_the_tags_and_the_submodules_but_no_other_branch(world, lab):
    inner = world.project({"inner.txt": "first\n"}, "inner")
    project = world.project({})
    project.sh(f"git tag -am one v1; git submodule -q add {inner.root} sub; git commit -qm sub")
    project.sh("git switch -qc private; echo x >x; git add x; git commit -qm x; git switch -q main")
    project.sh("git remote add origin https://token@example.invalid/x")
    script = "git describe; git branch; git remote; git status -s; git log --oneline --all | wc -l"
    described = project.sh("git describe")
    assert project.shell(script, *ON).exits(0).stdout == f"{described}* main\n2\n"
    assert shown(project, "sub/inner.txt") == ["first"]
    project.sh("cd sub; echo second >inner.txt; git commit -qam second; echo new >new")
    assert shown(project, "sub/inner.txt", "sub/new") == ["second", "new"]
    project.sh("git rm -qf sub; git commit -qm gone")
    assert shown(project, "sub/inner.txt", "sub/new") == ["none", "none"]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_shallow_or_partial_clone_works_also_once_it_has_fetched_more(world, lab, option):
    origin = world.project(suite("pass") | {"data": "old\n"}, "origin").commit({"data": "new\n"})
    origin.sh("git config uploadpack.allowFilter true")
    world.sh(f"git clone --quiet {option} file://{origin.root} project")
    project = Project(world, world.folder / "project")
    project.sealrun("verify", *ON).is_complete()
    project.sh("git fetch -q --depth=9; git checkout -q HEAD~1")
    assert shown(project, "data") == ["old"]


@pytest.mark.slow
def test_large_file_storage_and_line_endings_arrive_as_they_are_here(world, lab):
    digest = hashlib.sha256(b"content\n").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 8\n"
    body = "assert [open(it, 'rb').read() for it in 'ab'] == [b'content\\n', b'text\\r\\n']"
    project = world.project(
        suite(body) | {"a": pointer, "b": "text\n", ".gitattributes": "* filter=lfs"}
    )
    project.write({"a": "content\n", "b": "text\r\n"}).sh("git config core.autocrlf true")
    lab.write(".gitconfig", '[filter "lfs"]\nsmudge = false\nrequired\n')
    project.sealrun("verify", *ON).is_complete()


@pytest.mark.slow
def test_a_kept_product_goes_along_with_its_age(world, lab):
    config = 'checkout.keep = ["lib *.so"]'
    project = world.project(suite("open('lib [a].so').close()", config=config) | {"a.c": ""})
    project.write({".git/info/exclude": "*.so\n", "lib [a].so": b"\x7fELF"})
    project.sh("touch -d 2001-01-01 a.c; touch -d 2002-01-01 lib*")
    assert "lib [a].so" in project.sealrun("verify", *ON).is_complete().record["checkout"]["kept"]
    project.sh("touch -d 2003-01-01 a.c")
    project.sealrun("verify", *ON).exits(3, "stale-build")


@pytest.mark.slow
def test_a_change_is_compared_with_its_base_there(world, lab):
    project = world.project(suite("assert 1", "assert 2"))
    project.sh("git switch -qc change")
    project.commit(suite("assert 1", "pytest.skip()", config='expect.skips = ["*"]'))
    result = project.sealrun("verify", *ON, "--base", "main").exits(3, "weakened")
    assert result.record["base"]["commit"] == project.sh("git rev-parse main").strip()
    ids = ",".join(finding["id"] for finding in result.record["weakened"])
    project.sealrun("verify", *ON, "--base", "main", "--accept", ids).is_complete()


@pytest.mark.slow
def test_a_suite_that_fails_without_an_ignored_file_is_told_how_to_get_it(world, lab):
    project = with_model(world).write({"runs/data": "x", "__pycache__/a.pyc": ""})
    assert "such as runs, were not sent" in project.shell("cat runs/data", *ON).exits(1).stderr
    project.write({"sealrun.toml": 'checkout.keep = ["runs"]'})
    assert "were not sent" not in project.shell("cat runs/data; exit 5", *ON).exits(5).stderr


@pytest.mark.slow
def test_empty_folders_mutable_files_and_paths_into_the_checkout_are_as_here(world, lab):
    project = with_model(world).write({"model/cache/c": "mutable\n", "data": "linked\n"})
    project.write({".env.example": "example\n", "sealrun.toml": 'checkout.keep = ["runs"]'})
    project.sh('mkdir -p out runs/empty; mkfifo runs/fifo; ln -s "$PWD/data" link')
    script = """
        cat model/cache/c link .env.example "$1" "$FILE"; echo x >out/f; test -d runs/empty
        ln -s "$PWD/out/f" last; mkfifo fifo
    """
    command = [
        "--env",
        f"FILE={project / 'data'}",
        "--",
        "sh",
        "-ec",
        script,
        "sh",
        project / "data",
    ]
    here, there = (project.sealrun("run", *on, *command).exits(0) for on in [[], ON])
    assert there.stdout == here.stdout == "mutable\nlinked\nexample\nlinked\nlinked\n"
    project.sealrun("take", "out/f", "last").exits(0)
    assert (project / "last").read_text() == "x\n"


@pytest.mark.slow
def test_the_hosts_copy_is_put_right_whatever_has_happened_to_it(world, lab):
    project = add(world.project(IGNORE | {"kind": "file\n", "text": "one\n"}).write(MODEL))
    project.sh("rm kind; mkdir kind; echo new >kind/a")
    assert shown(project, "kind/a") == ["new"]
    [copy] = lab.checkouts()
    for name in ["runs/stray", "kind/stray", "text"]:
        lab.write(copy / name, "stray\n")
    [weights] = lab.data.glob("store/objects/*/" + stored(world, "trained").name)
    weights.unlink()
    lab.write(weights, "corrupt")
    project.write({".gitattributes": "* eol=crlf"})
    project.sh("git rm -q --cached kind; git add .gitattributes; git commit -qm change")
    script = "cat kind/* text model/weights.bin; test ! -e runs"
    assert project.shell(script, *ON).exits(0).stdout == "new\none\ntrained"
    assert len(list(copy.parents[1].glob("strays/*/runs/stray"))) == 1


def test_a_secret_from_a_file_that_stays_here_is_redacted_there(world, lab):
    config = 'env = { secrets = ["KEY"], pass = ["*"] }'
    project = world.project({"sealrun.toml": config, ".gitignore": ".env"})
    project.write({".env": "KEY=correct-horse\nOTHER=battery\n"})
    result = project.shell("env; test ! -e .env", *ON, env={"HEADER": "x=correct-horse"}).exits(0)
    assert result.stdout.count("correct-horse") == 1 and "battery" not in result.stdout
    assert not any(b"correct-horse" in file.read_bytes() for file in result.out.glob("*.*"))


def test_only_what_has_changed_is_sent_again(world, lab):
    noise = random.Random(0).randbytes
    project = world.project(IGNORE | {"data": noise(1 << 20), "code.py": "a = 1\n"})
    add(project.write({"model/weights.bin": noise(3 << 20)}))
    project.shell("test -s model/weights.bin", *ON).exits(0)
    assert lab.traffic()[0] > 4 << 20
    for change in [project.write, project.commit]:
        change({"code.py": f"a = '{change.__name__}'\n"})
        project.shell(f"grep -q {change.__name__} code.py; test -s model/weights.bin", *ON).exits(0)
        assert lab.traffic()[0] < 20 << 10


def test_only_named_variables_leave_and_none_on_a_command_line_or_a_disk(world, lab):
    project = world.project(
        {"sealrun.toml": 'env = { pass = ["PASS*", "PATH"], secrets = ["TOKEN"] }'}
    )
    mark = f"value{random.getrandbits(64)}"
    env = {name: f"{name.lower()}{mark}" for name in ["PASSED", "TOKEN", "OTHER", "NAMED"]}
    flags = ["--env", "NAMED", "--env", f"GIVEN=given{mark}"]
    script = 'echo "$PASSED $TOKEN $NAMED $GIVEN ${OTHER-none} $PATH" | rev'
    process, _, printed = project.start_and_wait(script, *ON, *flags, env=env)
    *values, path = printed.splitlines()[0][::-1].split()
    assert values == [*(name + mark for name in ["passed", "token", "named", "given"]), "none"]
    assert str(lab.folder / "bin") not in path
    assert processes_named(mark) == [process.pid] and not lab.has_anywhere(mark.encode())
    [supervisor] = processes_named(f"__ssh-supervise\0{lab.jobs()[0]}")
    arrived = Path(f"/proc/{supervisor}/environ").read_text()
    assert env["PASSED"] in arrived and env["OTHER"] not in arrived
    process.stdin.write(b"\n")
    world.finish(process).exits(0)
    assert not lab.has_anywhere(env["TOKEN"].encode())


def test_paths_and_arguments_stay_text(world, lab):
    odd = "a b'\"$(touch hit)`touch hit`;*\\\n-é" + os.fsdecode(b"\xff")
    project = world.project({f"{odd}/{odd}": "committed\n"}, "it's $(touch hit)")
    project.write({f"{odd}/new{odd}": "new\n"})
    command = ["sh", "-c", 'cat "./$1" "new$1"; echo made >"made$1"', "sh", odd]
    result = project.sealrun("run", *ON, "--", *command, cwd=odd).exits(0)
    assert result.stdout == "committed\nnew\n"
    project.sealrun("take", "--all").exits(0)
    assert (project / odd / f"made{odd}").read_text() == "made\n"
    assert list(world.folder.rglob("hit")) == []


def test_streams_and_the_exit_status_are_the_suites(world, lab):
    project, noise = world.project({}), random.Random(0).randbytes(3 << 20).hex()
    lab.configure("echo a login script prints this")
    with world.write(world.folder / "input", noise).open() as stdin:
        result = project.shell("cat; echo warning >&2; exit 7", *ON, stdin=stdin).exits(7)
    assert result.stdout == noise and result.stderr.startswith("warning\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_a_signal_stops_the_suite_and_what_it_wrote_comes_home(world, lab, number):
    project = world.project({})
    process, out, _ = project.start_and_wait("echo half >made", *ON, start_new_session=True)
    # A terminal sends Ctrl-C to ssh too.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    process.wait(DEADLINE)
    result = world.finish(process, out).exits(128 + number)
    assert result.run["interrupted_by"] == number and "lost the connection" not in result.stderr
    assert project.held() == ["made"]


def test_the_suite_has_a_terminal_where_the_user_has_one(world, lab):
    project, (ours, theirs) = world.project({}), pty.openpty()
    script = 'test -t 1; test -t 2; printf "$TERM? "; read -r word; echo "got $word"'
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process, _ = project.start(
        "run", *ON, "--", "sh", "-ec", script, env={"TERM": "vt1"}, **streams
    )
    read_until(ours, b"vt1? ")
    os.write(ours, b"this\n")
    assert read_until(ours, b"evidence").startswith(b"this\r\ngot this\r\n")
    assert process.wait(DEADLINE) == 0
    os.close(ours)
    os.close(theirs)


def test_a_training_is_promoted_and_files_are_taken_after_the_host_has_gone(world, lab):
    project = with_model(world).commit({"tracked": "old"}).write({"runs/mine": "never sent"})
    script = """
        printf retrained >model/weights.bin; mkdir runs; echo theirs >runs/mine; echo new >tracked
        echo x >~/notes; echo y >/tmp/scratch; ln -s /etc/passwd link; echo z >tool; chmod 700 tool
    """
    project.shell(script, *ON, "--retrain", "model").exits(0)
    assert lab.held() == []
    shutil.rmtree(lab.home)
    project.sealrun("golden", "promote", "model").exits(0)
    assert contents(project / "model")["model/weights.bin"] == "retrained"
    assert set(project.held()) == {
        "link",
        "runs/mine",
        "tool",
        "tracked",
        "/tmp/scratch",
        f"{world.home}/notes",
    }
    project.sealrun("take", "runs/mine").exits(3)
    project.sealrun("take", "tracked", "link", "tool", world.home / "notes").exits(0)
    assert (project / "tracked").read_text() == "new\n" and (
        project / "tool"
    ).stat().st_mode & 0o777 == 0o700
    assert os.readlink(project / "link") == "/etc/passwd"


def test_doctor_describes_the_host_and_a_missing_gpu_stops_verify(world, lab):
    project = world.project(suite("pass"))
    assert project.sealrun("doctor", *ON, "--json").exits(0).json["ready"]
    result = project.sealrun("verify", *ON, "--profile", "gpu").exits(125, "gpu")
    assert result.stderr.count("needs a real NVIDIA GPU") == 1
    result = project.write({"stray.py": ""}).sealrun("doctor", *ON).exits(3)
    assert "stray.py" in result.stdout


@pytest.mark.slow
def test_the_first_use_installs_sealrun_there_and_the_next_does_not(world):
    lab, project = SecondHost(world, is_set_up=False), world.project(PASSING)
    lab.cut_after("up 2000000")
    assert project.shell("true", *ON).exits(125).stderr.count("cannot reach lab") == 1
    assert "installing itself on lab" in project.shell("true", *ON).exits(0).stderr
    [program] = wait_for(lambda: list((lab.data / "programs").iterdir()), "the program")
    assert program.read_bytes() == world.tools.sealrun.read_bytes()
    assert "installing" not in project.shell("true", *ON).exits(0).stderr


@pytest.mark.parametrize(
    ("uname", "cause"),
    [
        ("echo Darwin", "it runs Darwin"),
        ("[ $1 = -s ] && echo Linux || echo riscv64", "Linux on riscv64"),
    ],
)
def test_a_host_of_another_kind_is_told_what_it_needs(world, uname, cause):
    lab, project = SecondHost(world, is_set_up=False), world.project({})
    lab.write("bin/uname", f"#!/bin/sh\n{uname}\n", 0o755)
    lab.configure(PATH=f"{lab.home}/bin:{lab.env['PATH']}")
    assert cause in project.shell("true", *ON).exits(125).stderr
    if "riscv64" in cause:
        world.link(lab.home / ".local/bin/sealrun", world.tools.sealrun)
        lab.give_home()
        project.shell("true", *ON).exits(0)


@pytest.mark.slow
def test_a_program_that_does_not_start_there_gives_way_to_the_hosts_own(world):
    lab, project = SecondHost(world, is_set_up=False), world.project({})
    unfit = {"SEALRUN_HOST_BINARY": shutil.which("false")}
    assert "does not start there" in project.shell("true", *ON, env=unfit).exits(125).stderr
    own = lab.write(".local/bin/sealrun", "#!/bin/sh\necho sealrun 0.0.1\n", 0o755)
    assert "of another release" in project.shell("true", *ON, env=unfit).exits(125).stderr
    lab.write(own, f'#!/bin/sh\nexec {world.tools.sealrun} "$@"\n')
    assert "installing" in project.shell("true", *ON, env=unfit).exits(0).stderr
    assert "installing" not in project.shell("true", *ON, env=unfit).exits(0).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("options", "cause"), [("ro", "Read-only"), ("size=1m", "No space")])
def test_a_home_that_cannot_take_the_program_is_named(world, options, cause):
    lab, project = SecondHost(world, is_set_up=False), world.project({})
    lab.configure(f"mount -t tmpfs -o {options} none {lab.home}")
    stderr = project.shell("true", *ON).exits(125).stderr
    assert cause in stderr and "set SEALRUN_HOME there" in stderr
    elsewhere = world.mkdir(lab.folder / "elsewhere")
    elsewhere.chmod(0o777)
    lab.configure(f"mount -t tmpfs -o {options} none {lab.home}", SEALRUN_HOME=elsewhere)
    project.shell("true", *ON).exits(0)


@pytest.mark.slow
def test_a_launcher_can_activate_the_hosts_environment(world, lab):
    site = world.venv(lab.home / "ml")
    lab.write("ml/bin/activate", f"export VIRTUAL_ENV={lab.home}/ml\n")
    flags = [*ON, "--via", ". ~/ml/bin/activate &&"]
    result = world.project({}).python("import pytest; print(pytest.__file__)", *flags)
    assert result.exits(0).stdout.startswith(str(site))


def test_a_host_that_cannot_be_used_is_named_with_the_cause(world, lab):
    project = world.project({})
    result = project.shell("true", *ON, env={"SEALRUN_HOST_BINARY": project / ".gitignore"})
    assert "no program for Linux" in result.exits(2).stderr
    assert "~/.ssh/config" in project.shell("true", "--on=-oProxyCommand=x").exits(2).stderr
    for program in ["sh", "uname"]:
        world.link(lab.folder / "few" / program, shutil.which(program))
    lab.configure(PATH=lab.folder / "few")
    assert "it has no git" in project.shell("true", *ON).exits(125).stderr
    lab.go_down()
    assert "`ssh lab` works" in project.shell("true", *ON).exits(125).stderr
    assert "no job on another machine" in project.sealrun("attach").exits(3).stderr
