"""What the suite sees, and what it cannot reach."""

import json
import os
import socket

import pytest
from harness import PASSING, snapshot, workspaces

FILE_ACCESS = 0b11011  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID


@workspaces
def test_nothing_reaches_the_checkout_or_its_git(world, workspace):
    project = world.project({"a.txt": "a", "data/b.txt": "b"})
    before = snapshot(project.root)
    script = "echo x > a.txt; chmod 0 data/b.txt; git checkout -qb other; rm -rf data .git; ls -A"
    result = project.shell(script, "--workspace", workspace).exits(0)
    assert result.stdout.split() == [".gitignore", "a.txt"]
    assert snapshot(project.root) == before
    assert result.record["isolation"].items() >= {"level": "full", "workspace": workspace}.items()


@workspaces
def test_the_checkout_keeps_its_path_modes_and_mtimes(world, workspace):
    project = world.project({"src/a.txt": "a", ".gitignore": "junk"}).write({"src/junk": ""})
    project.sh("chmod 750 src; touch -d 2001-02-03 src src/a.txt .")
    script = "pwd; stat -c '%a %Y %u' . src src/a.txt"
    result = project.sealrun("verify", "--workspace", workspace, "--", "sh", "-c", script)
    assert result.stdout == project.sh(script)


def test_the_rest_of_the_host_is_hidden(world):
    project = world.project({}, name="home/code/project")
    secrets = [world.home / "secret", world.home / "code/neighbour", world.folder / "beside"]
    for secret in secrets:
        world.write(secret, "private")
    paths = [*secrets, world.state, world.home / ".gitconfig", f"/proc/{os.getpid()}/environ"]
    result = project.python(f"""
        import os
        print([path for path in {list(map(str, paths))} if os.path.lexists(path)])
        print(os.listdir("/run"))
    """)
    assert result.exits(0).stdout == "[]\n['sealrun']\n"


def test_home_tmp_and_shm_are_private_and_writable(world):
    project = world.project({})
    name = world.folder.name + "-litter"
    script = f"for d in ~ /tmp /var/tmp /dev/shm; do test ! -e $d/{name}; echo x > $d/{name}; done"
    project.shell(script).exits(0)
    project.shell(script).exits(0)
    assert not any(os.path.exists(f"{it}/{name}") for it in (world.home, "/tmp", "/dev/shm"))
    shm = project.python("import shutil; print(shutil.disk_usage('/dev/shm').free)")
    assert int(shm.stdout) > 2**29


def test_system_folders_are_mounted_read_only(world):
    result = world.project({}).python("""
        import os
        folders = ["/run", "/dev", "/usr", "/etc", "/sys", "/dev/null"]
        folders += ["/proc/sys"] if os.getuid() == 0 else []
        print([it for it in folders if not os.statvfs(it).f_flag & os.ST_RDONLY])
    """)
    assert result.exits(0).stdout == "[]\n"


def test_the_suite_is_the_caller_without_privileges(world):
    result = world.project({}).python("""
        import getpass, grp, json, os, pwd, socket
        status = dict(line.split(":\\t", 1) for line in open("/proc/self/status") if "\\t" in line)
        entry = pwd.getpwuid(os.getuid())
        assert (entry.pw_name, entry.pw_dir) == (getpass.getuser(), os.environ["HOME"])
        grp.getgrgid(os.getgid())
        assert socket.gethostbyname(socket.gethostname()).startswith("127.")
        capabilities = [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")]
        print(json.dumps([os.getuid(), int(status["NoNewPrivs"]), capabilities]))
    """)
    expected = [FILE_ACCESS if world.uid == 0 else 0] * 3
    assert json.loads(result.exits(0).stdout) == [world.uid, 1, expected]


def test_descriptors_of_the_caller_and_of_init_are_out_of_reach(world):
    leaked = os.open(world.folder, os.O_RDONLY)
    script = "ls /proc/$$/fd; ! readlink /proc/1/fd/0 /proc/$PPID/fd/0"
    result = world.project({}).shell(script, pass_fds=[leaked])
    os.close(leaked)
    assert result.exits(0).stdout.split() == ["0", "1", "2"]


def test_ptys_multiprocessing_and_loopback_work(world):
    world.project({}).python("""
        import glob, multiprocessing, os, socket
        assert os.ttyname(os.openpty()[1]).startswith("/dev/pts/")
        assert multiprocessing.Pool(2).map(abs, [-1, -2]) == [1, 2]
        server = socket.create_server(("localhost", 0))
        socket.create_connection(server.getsockname())
        assert [name for _, name in socket.if_nameindex()][0] == "lo"
        assert os.getppid() != 1
        parents = [open(it).read().split()[3] for it in glob.glob("/proc/[0-9]*/stat")]
        assert parents.count("1") > parents.count("0")
        os.setsid()
    """).exits(0)


def test_the_hosts_network_is_off_until_it_is_granted(world):
    project = world.project({})
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert "`network = true`" in project.python(code).exits(1).hints
        project.write({"sealrun.toml": "network = true"}).python(code).exits(0)


def test_the_environment_is_an_allowlist(world):
    project = world.project({"sealrun.toml": '[env]\npass = ["CT2_*"]\nset = { A = "set" }'})
    caller = {"CT2_X": "1", "SECRET": "2", "ASKED": "3", "TZ": "UTC", "TERM": "dumb", "A": "no"}
    result = project.sealrun("run", "--env", "ASKED", "--env", "B=x=y", "--", "env", env=caller)
    seen = dict(line.split("=", 1) for line in result.exits(0).stdout.splitlines())
    given = {"CT2_X": "1", "ASKED": "3", "TZ": "UTC", "TERM": "dumb", "A": "set", "B": "x=y"}
    assert seen.items() >= given.items()
    own = {"PATH", "HOME", "USER", "LOGNAME", "LANG", "SEALRUN_OUT", "VIRTUAL_ENV", "PYTHONPATH"}
    assert seen.keys() - given.keys() == own


@pytest.mark.parametrize(
    "moved",
    [
        {"HF_HOME": "~/disk/a/huggingface"},
        {"HF_HOME": "${DISK}/$PART/huggingface"},
        {"XDG_CACHE_HOME": "~/disk/a"},
        {"HF_TOKEN_PATH": "~/disk/a/huggingface/token"},
    ],
    ids=["tilde", "variables", "xdg", "token path"],
)
def test_a_token_stays_hidden_wherever_the_library_would_find_it(world, moved):
    for name in ["token", "stored_tokens", "model"]:
        world.write(world.home / "disk/a/huggingface" / name, name)
    project = world.project({"sealrun.toml": 'host.share = ["~/disk"]'})
    env = moved | {"DISK": world.home / "disk", "PART": "a"}
    result = project.shell(f"cat {world.home}/disk/a/huggingface/*", env=env).exits(0)
    assert result.stdout == "model"


def test_a_shared_cache_is_copy_on_write_and_its_token_stays_hidden(world):
    cache = world.home / ".cache/huggingface"
    world.write(cache / "hub/blob", "weights")
    world.write(cache / "token", "hf_secret")
    project = world.project({"sealrun.toml": 'host.share = ["~/.cache/huggingface"]'})
    before = snapshot(cache)
    script = "cd ~/.cache/huggingface; cat hub/blob; ls; touch hub/lock; rm hub/blob"
    assert project.shell(script).exits(0).stdout == "weightshub\n"
    assert snapshot(cache) == before


def test_sharing_a_folder_around_the_store_does_not_show_the_store(world):
    project = world.project({"sealrun.toml": 'host.share = ["~"]', ".gitignore": "model"})
    world.write(world.home / "notes", "shared")
    env = {"SEALRUN_HOME": None}
    project.write({"model": "weights"}).sealrun("golden", "add", "model", env=env).exits(0)
    assert (world.home / ".local/share/sealrun/store/objects").is_dir()
    result = project.shell("cat ~/notes; find ~/.local -path '*/sealrun/*' -type f", env=env)
    assert result.exits(0).stdout == "shared"


def test_a_checkout_in_a_system_folder_does_not_bring_its_neighbours(world):
    project = world.project(PASSING, name="opt/team/app")
    world.write(world.folder / "opt/team/neighbour", "private")
    world.write(world.folder / "opt/pytest.ini", "[pytest]\naddopts = --collect-only\n")
    mount = f'mount --bind {world.folder}/opt /opt; cd /opt/team/app; exec "$@"'
    world.with_own_mounts(mount)
    assert project.shell("ls ..").exits(0).stdout == "app\n"
    project.verify().is_complete()


@pytest.mark.parametrize("name", ["a b", "a,b:c", "café", "back\\slash", "caf\udce9"])
def test_a_checkout_may_have_any_name(world, name):
    files = PASSING | {f"{name}/{name}.txt": "x", ".gitignore": "*.log\n__pycache__"}
    project = world.project(files, name=name).write({f"{name}/{name}.log": "hidden"})
    project.verify().is_complete()


def test_a_mount_inside_the_checkout_is_seen_and_protected(world):
    project = world.project({".gitignore": "data"}).write({"data/covered": ""})
    world.write(world.folder / "disk/set.csv", "rows")
    mount = f'mount --bind {world.folder}/disk data; exec "$@"'
    as_root = [] if world.uid == 0 else ["--map-root-user"]
    world.wrapper = ["unshare", *as_root, "--mount", "sh", "-ec", mount, "sh"]
    result = project.shell("ls data; cat data/set.csv; rm data/set.csv; touch data/new").exits(0)
    assert result.stdout == "set.csv\nrows"
    assert result.changes == {"data/set.csv": "deleted", "data/new": "added"}
    assert os.listdir(world.folder / "disk") == ["set.csv"]
    project.sealrun("take", "data/new").exits(0)
    assert sorted(os.listdir(world.folder / "disk")) == ["new", "set.csv"]


def test_state_on_an_overlay_falls_back_to_a_copy_and_says_so(world):
    test = """
        import os
        def test_it():
            cache = os.path.expanduser("~/cache")
            os.remove(cache + "/blob")
            assert os.listdir(cache) == []
    """
    project = world.project({"test_it.py": test, "sealrun.toml": 'host.share = ["~/cache"]'})
    project.write({"__pycache__/hidden": ""})
    for name in ("blob", "token"):
        world.write(world.home / "cache" / name, "")
    world.sh("mkdir low up work state")
    options = "userxattr,lowerdir=low,upperdir=up,workdir=work"
    mount = f'(cd {world.folder}; mount -t overlay -o {options} overlay state); exec "$@"'
    world.with_own_mounts(mount)
    result = project.verify().is_complete()
    assert result.record["isolation"]["workspace"] == "copy"
    assert "the run used a copy of the checkout" in result.stderr
    assert "--workspace copy" in project.verify("--workspace", "overlay").exits(125).stderr


def test_a_state_folder_without_extended_attributes_gets_a_copy(world):
    project, script = world.project({"dir/old": ""}), "rm -r dir && mkdir dir && ls dir"
    project.shell(script, "--workspace", "overlay").exits(0)
    world.with_own_mounts(f'mount -t ramfs state {world.folder}/state; exec "$@"')
    result = project.shell(script).exits(0)
    assert result.stdout == "" and result.record["isolation"]["workspace"] == "copy"
    assert "needs extended attributes" in result.stderr
    assert "--workspace copy" in project.shell(script, "--workspace", "overlay").exits(125).stderr


def test_a_host_without_namespaces_stops_with_the_cure(world):
    forbid = 'for n in user mnt; do echo 0 > /proc/sys/user/max_${n}_namespaces; done; exec "$@"'
    world.wrapper = ["unshare", "--map-root-user", "sh", "-ec", forbid, "sh"]
    result = world.project({}).shell("echo ran").exits(125)
    assert result.stdout == "" and not result.record["complete"]
    assert "user.max_user_namespaces" in result.stderr


@pytest.mark.needs_root("root")
def test_root_works_in_a_checkout_that_another_user_owns(world):
    project = world.project(PASSING | {"data/a": "a"})
    project.sh("chown -R 4242:4242 .")
    result = project.shell("echo b > data/a; touch new; git log --format=%s").exits(0)
    assert result.stdout == "change\n"
    assert result.changes == {"data/a": "modified", "new": "added"}
    project.verify().is_complete()


@pytest.mark.needs_root("root")
def test_root_without_the_right_to_mount_uses_a_user_namespace(world):
    project = world.project(PASSING | {"data/a": "a"})
    project.sh("chown -R 4242:4242 .")
    world.wrapper = ["setpriv", "--bounding-set", "-sys_admin"]
    assert project.shell("echo b > data/a; stat -c %u data/a").exits(0).stdout == "4242\n"


@pytest.mark.needs_root("user")
def test_a_checkout_in_a_supplementary_group_can_be_written(world):
    project = world.project(PASSING | {"data/a": "a"})
    for path in [project.root, *project.root.rglob("*")]:
        os.chown(path, -1, 4242)
    world.groups = [4242]
    # A small checkout would be copied in any case.
    project.sh("truncate -s 2G large; echo large >> .git/info/exclude")
    result = project.shell("echo b > data/a; touch data/new").exits(0)
    assert result.changes == {"data/a": "modified", "data/new": "added"}
    assert "has another owner or group" in result.stderr
    project.verify().is_complete()


def test_a_shared_folder_at_the_top_of_the_file_system_can_be_written(world):
    project = world.project({"sealrun.toml": 'host.share = ["/mnt"]'})
    data = world.write(world.folder / "data/old", "old").parent
    world.with_own_mounts(f'mount --bind {data} /mnt; exec "$@"')
    assert project.shell("echo new > /mnt/new; cat /mnt/*").exits(0).stdout == "new\nold"
    assert not (data / "new").exists()
