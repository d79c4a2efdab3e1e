"""A GPU job sees what its scheduler and its site gave it. No test here touches a GPU."""

import os
import subprocess

import hosts
import pytest
from drivers import USES_CUDA, VERSION, Driver, gpu, uuid

TWO_STUBS = {"sealrun.toml": "stub.devices = [{}, {}]"}
SEEN = 'nvidia-smi --query-gpu=uuid --format=csv,noheader; echo "${CUDA_VISIBLE_DEVICES-unset}"'
SITE = {
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "NCCL_P2P_DISABLE": "1",
    "OMP_NUM_THREADS": "3",
    "OPENBLAS_NUM_THREADS": "3",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
LOAD_CODE = {"NCCL_NET_PLUGIN": "mine", "NCCL_TUNER_PLUGIN": "mine", "NCCL_CONF_FILE": "/mine"}
LIBCUDA = 'basename "$(readlink -f /run/sealrun/gpu/lib/libcuda.so.1)"'


def variables(result):
    """The suite's variables, which must be those that the record has."""
    seen = dict(line.split("=", 1) for line in result.exits(0).stdout.splitlines())
    assert seen.keys() >= result.record["environment"]["variables"].keys()
    return result.record["environment"]["variables"]


def compile_c(product, code, *flags):
    product.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-o", product, "-xc", "-", *flags], input=code, text=True, check=True)


@hosts.levels
def test_an_index_is_counted_among_the_gpus_that_the_suite_sees(world, level):
    hosts.imitate(world, level)
    project = world.project(TWO_STUBS)

    def seen(visible):
        env = {"CUDA_VISIBLE_DEVICES": visible}
        return project.shell(SEEN, "--profile", "stub-gpu", env=env).exits(0).stdout.split()

    first, second, unset = seen(None)
    assert unset == "unset"
    assert seen("1") == [second, "0"]
    assert seen("1,0") == [first, second, "1,0"]
    assert seen(second) == [second, second]


def test_wsl2_cannot_hide_a_gpu_so_its_indices_stay(world):
    Driver(world, (gpu("GPU-a", 0), gpu("GPU-b", 1))).wsl().start()
    env = {"CUDA_VISIBLE_DEVICES": "1"}
    result = world.project({}).shell("echo $CUDA_VISIBLE_DEVICES", "--profile", "gpu", env=env)
    assert result.exits(0).stdout == "1\n"
    assert result.record["gpu"]["devices"][0]["uuid"] == uuid("GPU-b")


def test_the_sites_settings_are_passed_and_recorded_but_none_that_loads_code(world):
    project = world.project({"sealrun.toml": 'env.drop = ["MKL_*"]'})
    env = SITE | LOAD_CODE | {"MKL_NUM_THREADS": "3"}
    result = project.sealrun("run", "--profile", "stub-gpu", "--", "env", env=env)
    assert {name: value for name, value in variables(result).items() if name in env} == SITE
    assert "dropped NCCL_NET_PLUGIN, because it loads code" in result.stderr
    project.write({"sealrun.toml": 'env.set.OMP_NUM_THREADS = "1"\nenv.pass = ["NCCL_NET_PLUGIN"]'})
    result = project.sealrun("run", "--profile", "stub-gpu", "--", "env", env=env)
    assert variables(result).items() >= {"OMP_NUM_THREADS": "1", "NCCL_NET_PLUGIN": "mine"}.items()
    assert "dropped NCCL_NET_PLUGIN" not in result.stderr


def test_the_files_that_those_settings_name_are_shown_under_a_gpu_profile(world):
    env = {
        "NCCL_TOPO_FILE": world.write(world.folder / "site/topology.xml", "topology\n"),
        "CUDA_MPS_PIPE_DIRECTORY": world.write(world.folder / "mps/control", "").parent,
    }
    project, script = world.project({}), "cat $NCCL_TOPO_FILE; ls $CUDA_MPS_PIPE_DIRECTORY"
    result = project.shell(script, "--profile", "stub-gpu", env=env).exits(0)
    assert result.stdout == "topology\ncontrol\n"
    assert project.shell(script, env=env).exits(1).stdout == ""


@pytest.mark.parametrize(
    ("how", "status", "is_used"),
    [("variable", 0, True), ("cache", 0, True), ("variable", 804, False), ("neither", 0, False)],
)
def test_a_forward_compatible_libcuda_is_kept_if_the_caller_really_uses_it(
    world, how, status, is_used
):
    driver, compat = Driver(world).ubuntu(), "usr/local/cuda/compat"
    driver.install(compat, "libnvidia-new", version="590.1")
    driver.install(compat, "libcuda", version="590.1", status=status)
    if how == "cache":
        driver.list_in_cache(f"/{compat}")
    driver.start()
    env = {"LD_LIBRARY_PATH": f"/{compat}" if how == "variable" else None}
    project, version = world.project(USES_CUDA), "590.1" if is_used else VERSION
    script = f"{LIBCUDA}; cd /run/sealrun/gpu/lib; readlink libnvidia-new.so.1 libnvidia-ml.so.1"
    assert project.shell(script, "--profile", "gpu", env=env).exits(0).stdout.split() == [
        f"libcuda.so.{version}",
        f"libnvidia-new.so.{version}",
        f"libnvidia-ml.so.{VERSION}",
    ]
    result = project.verify("--profile", "gpu", env=env).is_complete()
    assert result.record["gpu"]["libcuda"]["path"].endswith(version)
    assert ("forward-compatible" in result.stderr) == is_used


def test_without_nvidia_modprobe_one_cuinit_outside_makes_the_uvm_node(world):
    Driver(world, nodes="nvidia3 nvidiactl", makes_uvm=True).ubuntu().start()
    world.project(USES_CUDA).verify("--profile", "gpu").is_complete()


@pytest.mark.parametrize("how", ["PATH", "CUDA_HOME"])
def test_the_cuda_toolkit_is_shown_whole(world, how):
    toolkit = world.folder / "apps/cuda/12.4"
    world.write(toolkit / "nvvm/libdevice/libdevice.10.bc", "bitcode\n")
    world.write(toolkit / "targets/x86_64-linux/include/cuda.h", "header\n")
    world.write(toolkit.parent / "private", "")
    nvcc = '#!/bin/sh\ncd "$(dirname "$0")/.."; cat nvvm/*/* targets/*/*/*; ls ..'
    world.write(toolkit / "bin/nvcc", nvcc, 0o755)
    env = {how: f"{toolkit}/bin:{world.env['PATH']}" if how == "PATH" else toolkit}
    result = world.project({}).shell("${CUDA_HOME:+$CUDA_HOME/bin/}nvcc", env=env).exits(0)
    assert result.stdout.split() == ["bitcode", "header", "12.4"]


def test_an_interpreter_finds_its_libraries_by_rpath_in_other_prefixes(world):
    apps, shared = world.folder / "apps", ["-shared", "-fPIC"]

    def linked_to(name):
        return [f"-L{apps / name}/lib", f"-l{name}", f"-Wl,-rpath,{apps / name}/lib"]

    compile_c(apps / "inner/lib/libinner.so", "int inner(void) { return 40; }", *shared)
    outer = "int inner(void); int outer(void) { return inner() + 1; }"
    compile_c(apps / "outer/lib/libouter.so", outer, *shared, *linked_to("inner"))
    compile_c(apps / "tls/lib/libtls.so", "int tls(void) { return 1; }", *shared)
    module = apps / "tool/lib/python3.12/lib-dynload/_ssl.so"
    compile_c(module, "int tls(void); int it(void) { return tls(); }", *shared, *linked_to("tls"))
    main = f"""#include <dlfcn.h>
        int outer(void); int main(void) {{ return outer() + !!dlopen("{module}", RTLD_NOW); }}"""
    compile_c(apps / "tool/bin/tool", main, "-ldl", *linked_to("outer"))
    private = world.write(apps / "unrelated/lib/private", "")
    project, env = world.project({}), {"PATH": f"{apps}/tool/bin:{world.env['PATH']}"}
    project.sealrun("run", "--", "tool", env=env).exits(42)
    project.sealrun("run", "--", "test", "-e", private, env=env).exits(1)


@pytest.mark.parametrize(
    ("tree", "marks"),
    [("spack", [".spack-db", "python/3.12/.spack"]), ("software", ["python/3.12/easybuild"])],
)
def test_what_spack_or_easybuild_installed_is_shown_together(world, tree, marks):
    tree = world.folder / tree
    for mark in marks:
        world.mkdir(tree / mark)
    library = world.write(tree / "openblas/0.3/lib/libopenblas.so", "found")
    world.write(tree / "python/3.12/bin/tool", f"#!/bin/sh\ncat {library}", 0o755)
    env = {"PATH": f"{tree}/python/3.12/bin:{world.env['PATH']}"}
    assert world.project({}).shell("tool", env=env).exits(0).stdout == "found"


@hosts.levels
def test_a_shared_folder_of_devices_can_be_opened_and_not_changed(world, level):
    driver = Driver(world, nodes="infiniband/uverbs0 infiniband/by-name/umad0")
    world.write(world.folder / "dev/infiniband/README", "text")
    hosts.contain(world, driver.mounts(), cover_proc=level != "full")
    if level == "guarded":
        hosts.imitate(world, level)
    project = world.project({"sealrun.toml": 'host.share = ["/dev/infiniband"]'})
    script = "cd /dev/infiniband; : <> uverbs0; : <> by-name/umad0; cat README; rm README || true"
    assert project.shell(script).exits(0).stdout == "text"
    assert os.path.exists(world.folder / "dev/infiniband/README")
