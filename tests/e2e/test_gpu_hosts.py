"""The ways in which GPU hosts differ. The drivers are imitations, and touch no GPU."""

import json
import shutil
import socket
from pathlib import Path

import hosts
import pytest
from drivers import MAKES_CONTEXT, USES_CUDA, Driver, gpu
from harness import REPOSITORY, suite
from test_allocation import compile_c, variables
from test_gpu import FOUR, four_gpus

import images

GPU = ("--profile", "gpu")
THREE = (gpu("GPU-a", 2), gpu("GPU-b", 0), gpu("GPU-c", 1))
NODES = "nvidia0 nvidia1 nvidia2 nvidiactl nvidia-uvm"
DRIVER_PY = {"driver.py": (REPOSITORY / "tests/reference/driver.py").read_bytes()}
UUIDS = "import driver; print(*(it[0] for it in driver.cuda_uuids()))"


def visible(value):
    return {"CUDA_VISIBLE_DEVICES": value}


def bare(world, project, code, env):
    command = [*world.wrapper, "python", "-B", "-c", code]
    return world.finish(world.start(command, project.root, env)).exits(0).stdout


def reference_suite(world):
    paths = [*REPOSITORY.glob("tests/reference/*.p*"), *REPOSITORY.glob("golden/*")]
    paths += [REPOSITORY / "sealrun.toml", REPOSITORY / ".gitignore"]
    project = world.project({str(it.relative_to(REPOSITORY)): it.read_bytes() for it in paths})
    project.sh("python -B tests/reference/train.py")
    return project


@pytest.mark.parametrize("level", ["full", "shared-proc", "guarded", "guarded without Landlock"])
def test_the_variable_gives_the_same_gpus_as_bare_at_every_level(world, level):
    hosts.contain(world, Driver(world, THREE, NODES).ubuntu().mounts(), cover_proc=level != "full")
    if level.startswith("guarded"):
        hosts.imitate(world, "guarded", landlock=level == "guarded")
    project = world.project(DRIVER_PY)
    for value, expected in [("1", "b\n"), ("1,2", "b c\n"), ("2,0", "c a\n"), ("GPU-c,1", "c b\n")]:
        result = project.python(UUIDS, *GPU, env=visible(value)).exits(0)
        assert result.stdout == bare(world, project, UUIDS, visible(value)) == expected, value
    isolation = result.record["isolation"]
    assert level.startswith(isolation["level"]) and bool(isolation["landlock"]) == (
        level == "guarded"
    )


@hosts.levels
def test_a_run_stops_if_cuda_has_another_gpu_than_was_chosen(world, level):
    driver = Driver(world, THREE, NODES).ubuntu()
    # This libcuda counts the first two the other way round from NVML.
    driver.devices = (THREE[1], THREE[0], THREE[2])
    driver.put(next(driver.tree.rglob("libcuda.so.5*")), driver.library("libcuda"))
    hosts.contain(world, driver.mounts(), cover_proc=level != "full")
    if level == "guarded":
        hosts.imitate(world, level)
    project = world.project(DRIVER_PY)
    result = project.python(UUIDS, *GPU, env=visible("0,1")).exits(125, "gpu")
    assert "other GPUs" in result.stderr and "UUIDs" in result.problem("gpu")["cure"]
    assert project.python(UUIDS, *GPU, env=visible("GPU-a,GPU-b")).exits(0).stdout == "a b\n"


@hosts.levels
def test_only_a_chosen_gpu_has_to_work(world, level):
    devices = (gpu("GPU-a", 2, "lost"), gpu("GPU-b", 0, "Tesla T4 \\xff"), THREE[2])
    mounts = Driver(world, devices, NODES).ubuntu().mounts()
    hosts.contain(world, mounts, cover_proc=level != "full")
    if level == "guarded":
        hosts.imitate(world, level)
    project = world.project(DRIVER_PY)
    result = project.python(UUIDS, "--profile", "t4", env=visible("1")).exits(0)
    assert result.stdout == "b\n" and "GPU 0 does not answer" in result.stderr
    assert result.record["gpu"]["devices"][0]["name"] == "Tesla T4 \\xff"
    assert project.python(UUIDS, *GPU).exits(0).stdout == "b c\n"
    for value in ["0", "1,0", "GPU-a"]:
        result = project.python(UUIDS, *GPU, env=visible(value)).exits(125, "gpu")
        assert "GPU 0 does not answer" in result.stderr


def test_the_reference_suite_verifies_on_a_gpu_that_shares_the_hosts_memory(world):
    Driver(world, (gpu("GPU-1", 3, "NVIDIA GB10", memory=0),)).ubuntu().start()
    record = reference_suite(world).sealrun("verify", *GPU).is_complete().record
    assert record["gpu"]["devices"][0]["memory"] is None


@pytest.mark.parametrize("can_monitor", [True, False])
def test_migs_monitor_node_is_passed_where_the_caller_can_open_it(world, can_monitor):
    monitor = "nvidia-caps/nvidia-cap2" + "!" * (not can_monitor)
    project = four_gpus(world, FOUR[2:5], monitor).write(DRIVER_PY)
    code = "import driver, os; print(driver.gpus()[0][2], *sorted(os.listdir('/dev/nvidia-caps')))"
    seen = project.python(code, *GPU, env=visible("MIG-e1")).exits(0).stdout.split()
    first = ["16106127360", "nvidia-cap2"] if can_monitor else ["None"]
    assert seen == [*first, "nvidia-cap417", "nvidia-cap418"]
    shutil.rmtree(project.root)
    reference_suite(world).sealrun("verify", *GPU, env=visible("MIG-e1")).is_complete()


@pytest.mark.parametrize("sign", ["output", "library"])
def test_a_video_failure_among_hidden_gpus_names_the_key_that_passes_all_nodes(world, sign):
    driver = Driver(world, THREE, NODES).ubuntu()
    driver.install(next(driver.tree.rglob("libcuda.so.1")).parent, "libnvidia-encode")
    driver.start()
    start = {"output": "print('[h264_nvenc]')", "library": "ctypes.CDLL('libnvidia-encode.so.1')"}
    code = f"import ctypes, os; {start[sign]}; os.stat('/dev/nvidia2'); {UUIDS}"
    project = world.project(DRIVER_PY)
    assert "`gpu.all_nodes = true`" in project.python(code, *GPU, env=visible("1")).exits(1).hints
    assert "all_nodes" not in project.python(f"{code}; 1/0", *GPU).exits(1).hints
    project.write({"sealrun.toml": "gpu.all_nodes = true"})
    assert project.python(code, *GPU, env=visible("1")).exits(0).stdout.endswith("b\n")


def test_only_the_chosen_gpus_render_nodes_are_passed(world):
    driver = Driver(world, THREE, f"{NODES} dri/card1 dri/renderD128 dri/renderD129").ubuntu()
    for address, names in [("04.0", ["renderD128"]), ("05.0", ["card1", "renderD129"])]:
        for name in names:
            world.mkdir(driver.tree / f"pci/0000:00:{address}/drm/{name}")
    driver.script.append(f"mount --bind {driver.tree}/pci /sys/bus/pci/devices")
    driver.start()
    project, script = world.project({}), "ls /dev/dri; : <> /dev/dri/renderD129"
    assert project.shell(script, *GPU, env=visible("1")).exits(0).stdout == "renderD129\n"
    project.shell("test ! -e /dev/dri", *GPU, env=visible("2")).exits(0)
    project.shell("test ! -e /dev/dri", "--profile", "stub-gpu").exits(0)


def test_wsl2s_libraries_are_on_the_loaders_path_of_an_image(world):
    project, image = world.project({}), images.write(world, "root.tar", images.system())
    hosts.contain(world, Driver(world).wsl().mounts())
    result = project.shell("cat $LD_LIBRARY_PATH/libdxcore.so", *GPU, "--image", image)
    assert result.exits(0).stdout == "the way to Windows"


def test_a_jetson_is_told_that_it_is_not_supported(world):
    driver = Driver(world, nodes="")
    driver.put("etc/nv_tegra_release", "# R36")
    driver.script.append(f"mount -t overlay -o lowerdir={driver.tree}/etc:/etc it /etc")
    driver.start()
    project = world.project({})
    problem = project.shell("true", *GPU).exits(125, "gpu").problem("gpu")
    assert "Jetson" in problem["message"] and "install" not in problem["cure"]
    project.shell("true", "--profile", "stub-gpu").exits(0)


CLIENT = """
    import os, socket
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect(f"{pipes}/control")
    open("/dev/shm/cuda.shm", "a").write("a client")
"""


@pytest.fixture
def daemon(world):
    """A socket that stands for the MPS daemon's, in a folder that the world's host can show."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        control = world.mkdir(world.folder / "mps") / "control"
        listener.bind(str(control))
        listener.listen()
        control.chmod(0o666)
        world.write(world.folder / "dev/shm/cuda.shm", "")
        yield listener


@pytest.mark.parametrize("is_named", [True, False])
def test_a_running_mps_daemon_can_be_reached_and_the_record_says_so(world, daemon, is_named):
    driver = Driver(world).ubuntu()
    env = {"CUDA_MPS_PIPE_DIRECTORY": world.folder / "mps"} if is_named else {}
    if not is_named:
        # The usual folder is made in a /tmp of this host's own, which has the test's folders too.
        own, folders = world.mkdir(world.folder / "tmp"), [world.tools.sealrun.parent, world.folder]
        for folder in folders:
            place = world.mkdir(own / folder.relative_to("/tmp"))
            driver.script.append(f"mount --rbind {folder} {place}")
        driver.script.append(f"mount --bind {world.folder}/mps {world.mkdir(own / 'nvidia-mps')}")
        driver.script.append(f"mount --rbind {own} /tmp; cd $PWD")
    driver.start()
    project = world.project(USES_CUDA)
    result = project.python(CLIENT, *GPU, env=env).exits(0)
    assert (world.folder / "dev/shm/cuda.shm").read_text() == "a client"
    (gap,) = result.record["isolation"]["unprotected"]
    assert "MPS" in gap and f"not protected: {gap}" in result.stderr
    assert gap in project.sealrun("doctor", *GPU, env=env).exits(0).stdout
    project.verify(*GPU, env=env).is_complete()

    def is_private(*flags):
        result = project.shell("test ! -e /dev/shm/cuda.shm", *flags, env=env).exits(0)
        return result.record["isolation"]["unprotected"] == []

    assert is_private()
    project.write({"sealrun.toml": 'env.drop = ["CUDA_MPS_*"]'})
    assert is_private(*GPU)
    (project / "sealrun.toml").unlink()
    daemon.close()
    assert is_private(*GPU)


def module(world):
    """A cluster's module of cuDNN, whose library is a link and needs one in another prefix."""
    apps, shared = world.folder / "apps", ["-shared", "-fPIC"]
    compile_c(apps / "zlib/lib/libinner.so", "int inner(void) { return 8; }", *shared)
    needs = [f"-L{apps}/zlib/lib", "-linner", f"-Wl,-rpath,{apps}/zlib/lib"]
    source = "int inner(void); int version(void) { return inner() + 1; }"
    compile_c(apps / "store/libcudnn.so.9.1", source, *shared, *needs)
    world.link(apps / "cudnn/lib/libcudnn.so.9", apps / "store/libcudnn.so.9.1")
    stub = "int version(void) { return 0; }"
    compile_c(apps / "cuda/lib64/stubs/libcudnn.so.9", stub, *shared)
    world.link(apps / "for-linking", "cuda/lib64/stubs")
    return apps


@hosts.levels
def test_the_libraries_of_the_loaders_path_are_used_and_hashed_but_never_stubs(world, level):
    hosts.contain(world, Driver(world).ubuntu().mounts(), cover_proc=level != "full")
    if level == "guarded":
        hosts.imitate(world, level)
    apps = module(world)
    env = {"LD_LIBRARY_PATH": f"{apps}/cuda/lib64/stubs/:{apps}/for-linking:{apps}/cudnn/lib"}
    body = f"{MAKES_CONTEXT}; assert ctypes.CDLL('libcudnn.so.9').version() == 9"
    project = world.project(suite(body))
    result = project.sealrun("verify", *GPU, env=env).is_complete()
    hashes = {library["path"]: library["sha256"] for library in result.run["libraries"]}
    assert hashes[f"{apps}/store/libcudnn.so.9.1"] and hashes[f"{apps}/zlib/lib/libinner.so"]
    folders = result.record["environment"]["library_path"]
    assert folders[1:] == [{"path": f"{apps}/cudnn/lib", "cuda": ["libcudnn.so.9"]}]
    assert "dropped" not in result.stderr

    assert "LD_LIBRARY_PATH" not in variables(project.sealrun("run", "--", "env", env=env))
    project.write({"sealrun.toml": 'env.drop = ["LD_LIBRARY_PATH"]'})
    seen = variables(project.sealrun("run", *GPU, "--", "env", env=env))
    assert str(apps) not in seen["LD_LIBRARY_PATH"]


def test_a_folder_of_the_loaders_path_that_cannot_be_shown_is_named(world):
    private = world.write(world.home / "private", "")
    project, env = world.project({}), {"LD_LIBRARY_PATH": world.home}
    result = project.shell(f"test ! -e {private}", "--profile", "stub-gpu", env=env).exits(0)
    assert f"{world.home}, in LD_LIBRARY_PATH, holds your own files" in result.stderr
    image = images.write(world, "root.tar", images.system())
    result = project.shell("true", "--profile", "stub-gpu", "--image", image, env=env).exits(0)
    assert "dropped LD_LIBRARY_PATH" in result.stderr


def test_the_loaders_path_does_not_bring_the_users_site_folder_into_verify(world):
    python = (world.tools.venv / "bin/python").resolve()
    site = Path(world.sh(f"{python} -c 'import site; print(site.getusersitepackages())'").strip())
    world.write(site / "stray.py", "")
    library = world.write(world.home / ".local/lib/libmine.so", "")
    report = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r"
    script = f"test -e {library}; {report}; {python} -c 'import stray' || echo hidden"
    project = world.project({"sealrun.toml": 'junit = "r"'})
    env = {"LD_LIBRARY_PATH": library.parent, "PATH": f"{python.parent}:{world.tools.system_path}"}
    for verb, printed in [("run", ""), ("verify", "hidden\n")]:
        result = project.sealrun(verb, "--profile", "stub-gpu", "--", "sh", "-ec", script, env=env)
        assert result.exits(0).stdout == printed


def test_a_setting_for_the_gpu_is_passed_and_recorded_or_else_named(world):
    stubs = world.write(world.folder / "cuda/lib64/stubs/libcuda.so", "to link\n").parent
    toolkit = world.write(world.folder / "xla/nvvm/libdevice", "bitcode\n").parents[1]
    passed = {
        "LIBRARY_PATH": str(stubs),
        "TORCH_CUDA_ARCH_LIST": "7.5",
        "XLA_FLAGS": f"--xla_gpu_deterministic_ops=true --xla_gpu_cuda_data_dir={toolkit}",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "MUJOCO_GL": "egl",
    }
    others = {"JAX_PLATFORMS": "cpu", "TRITON_INTERPRET": "1"}
    env = passed | others | {"CUDA_VERSION": "13.0", "NVIDIA_VISIBLE_DEVICES": "all", "EDITOR": "x"}
    project, stub = world.project({}), ("--profile", "stub-gpu")
    result = project.sealrun("run", *stub, "--", "env", env=env)
    assert {name: value for name, value in variables(result).items() if name in env} == passed
    assert "note: dropped JAX_PLATFORMS, TRITON_INTERPRET, which" in result.stderr
    script = f"cat $LIBRARY_PATH/libcuda.so {toolkit}/nvvm/libdevice"
    assert project.shell(script, *stub, env=env).exits(0).stdout == "to link\nbitcode\n"

    result = project.sealrun("run", "--", "env", env=env)
    assert not variables(result).keys() & env.keys() and "dropped" not in result.stderr
    project.write({"sealrun.toml": 'env.pass = ["JAX_*"]\nenv.drop = ["TRITON_*"]'})
    result = project.sealrun("run", *stub, "--", "env", env=env)
    assert "JAX_PLATFORMS" in variables(result) and "dropped" not in result.stderr


def test_in_kubernetes_each_cure_names_the_pods_fields(world):
    project, env = world.project({}), {"KUBERNETES_SERVICE_HOST": "kubernetes.invalid"}

    def cures():
        found = project.sealrun("doctor", "--json", env=env).json["shortfalls"]
        assert "--security-opt" not in json.dumps(found) and "Docker" not in json.dumps(found)
        return {it["subject"]: it["cure"] for it in found}

    hosts.contain(world)
    assert "`securityContext.procMount: Unmasked`" in cures()["isolation"]
    hosts.deny(world, "unshare", "perf")
    for subject in ["isolation", "capture"]:
        assert "`securityContext.seccompProfile.type: Unconfined`" in cures()[subject]


def test_on_ubuntu_the_first_cure_is_a_profile_for_sealruns_own_path(world):
    setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    # A user who has no id in their own namespace may not make another, and no filter is involved.
    world.with_own_mounts(
        f'mount -t tmpfs it /proc/sys/kernel; echo 1 > {setting}; exec unshare --user "$@"'
    )
    program = world.mkdir(world.folder / "it's *") / "sealrun"
    shutil.copy(world.tools.sealrun, program)
    command = [*world.wrapper, program, "doctor", "--json"]
    found = world.finish(world.start(command, world.project({}).root)).exits(125).json
    cure = found["shortfalls"][0]["cure"]
    assert cure.index("userns,") < cure.index("sysctl")
    profile = world.sh(cure.split("`")[1].partition(" | sudo")[0])
    path = f"{world.folder}/it\\x27s\\x20\\x2a/sealrun"
    assert profile == f'abi <abi/4.0>, profile sealrun "{path}" flags=(unconfined) {{ userns, }}\n'
