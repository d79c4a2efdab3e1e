"""The stub, and the real-GPU path against an imitation driver. No test here touches a GPU."""

import json
from pathlib import Path

import pytest
from harness import PASSING

SOURCES = Path(__file__).resolve().parents[2] / "images/stub-gpu"
STUB_UUID = "GPU-57ab57ab-57ab-57ab-57ab-57ab57ab57ab"
LOADS_CUDA = {"test_it.py": "import ctypes\ndef test_it(): ctypes.CDLL('libcuda.so.1')"}


def imitate_host(world, name="Tesla T4", uuid="GPU-1234", nodes="3 0 ctl -uvm"):
    """Installs a driver off the loader's usual path, in a namespace with a /dev of its own."""
    folder = world.mkdir(world.folder / "lib64-nvidia")
    defines = f"""'-DDEVICE_NAME="{name}"' '-DDEVICE_UUID="{uuid}"' -DDEVICE_MINOR=3"""
    for source, stem in [("nvml.c", "libnvidia-ml"), ("cuda.c", "libcuda")]:
        world.write(folder / source, (SOURCES / source).read_bytes())
        build = f"""cc -shared -fPIC {defines} '-DDRIVER_VERSION="555.1"' {source}"""
        world.sh(f"{build} -o {stem}.so.555.1; ln -s {stem}.so.555.1 {stem}.so.1", folder)
    world.sh("cp libcuda.so.1 libnvidia-new.so.555.1; cp libcuda.so.1 libcuda.so.470.2", folder)
    dev = world.mkdir(world.folder / "dev")
    script = f"""
        for n in null zero urandom; do touch {dev}/$n; mount --bind /dev/$n {dev}/$n; done
        for n in {nodes}; do touch {dev}/nvidia$n; mount --bind /dev/null {dev}/nvidia$n; done
        mount --rbind {dev} /dev; exec "$@"
    """
    world.with_own_mounts(script)
    world.env["LD_LIBRARY_PATH"] = str(folder)


def test_the_stub_answers_as_a_t4_and_is_labelled_a_stub(world):
    code = """
        import ctypes, json, pynvml as n
        n.nvmlInit()
        gpu = n.nvmlDeviceGetHandleByIndex(0)
        print(json.dumps([
            n.nvmlDeviceGetName(gpu), n.nvmlDeviceGetMemoryInfo(gpu).total,
            n.nvmlDeviceGetCudaComputeCapability(gpu), n.nvmlDeviceGetPciInfo(gpu).busId,
            n.nvmlSystemGetDriverVersion(), ctypes.CDLL("libcuda.so.1").cuInit(0),
        ]))
        open("/dev/nvidia0", "r+b", buffering=0)
    """
    result = world.project({}).python(code, "--profile", "stub-gpu").exits(0)
    expected = ["Tesla T4", 16106127360, [7, 5], "00000000:00:04.0", "580.82.07", 100]
    assert json.loads(result.stdout) == expected
    gpu = result.record["gpu"]
    assert (gpu["mode"], gpu["cuda"], gpu["devices"][0]["uuid"]) == ("stub", "13.0", STUB_UUID)
    assert "on a stub GPU" in result.stderr
    assert any("libnvidia-ml.so" in library["path"] for library in result.run["libraries"])


def test_only_the_gpus_own_nodes_and_driver_version_are_passed(world):
    imitate_host(world)
    script = "cd /dev; echo nvidia*; cd $LD_LIBRARY_PATH; echo *; echo $CUDA_VISIBLE_DEVICES"
    result = world.project({}).shell(script, "--profile", "t4", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert result.exits(0).stdout.splitlines() == [
        "nvidia-uvm nvidia3 nvidiactl",
        "libcuda.so libcuda.so.1 libcuda.so.555.1 libnvidia-ml.so.1 libnvidia-ml.so.555.1"
        " libnvidia-new.so.555.1",
        "GPU-1234",
    ]
    assert result.record["gpu"].items() >= {"mode": "real", "driver": "555.1"}.items()


def test_cpu_shows_no_gpu_on_a_host_that_has_one(world):
    imitate_host(world)
    result = world.project({}).shell("ls /dev /run/sealrun; env").exits(0)
    assert "nvidia" not in result.stdout and "gpu" not in result.stdout.split()
    assert result.record["gpu"].items() >= {"mode": "none", "devices": []}.items()


def test_a_suite_that_never_loads_cuda_is_incomplete_on_a_gpu(world):
    imitate_host(world)
    project = world.project(PASSING)
    project.verify("--profile", "gpu").exits(3, "gpu")
    decoy = {"libcuda.so.1": (world.folder / "lib64-nvidia/libcuda.so.470.2").read_bytes()}
    decoy["test_it.py"] = LOADS_CUDA["test_it.py"].replace("libcuda", "./libcuda")
    project.commit(decoy).verify("--profile", "gpu").exits(3, "gpu")
    project.commit(LOADS_CUDA).verify("--profile", "gpu").is_complete()


@pytest.mark.parametrize(
    ("host", "env", "profile", "words"),
    [
        ({"name": "NVIDIA T400"}, {}, "t4", "needs a T4"),
        ({"uuid": STUB_UUID}, {}, "gpu", "sealrun's stub"),
        ({"nodes": "0 ctl -uvm"}, {}, "gpu", "/dev/nvidia3 is missing"),
        ({}, {"CUDA_VISIBLE_DEVICES": ""}, "gpu", "CUDA_VISIBLE_DEVICES"),
        ({"nodes": ""}, {"LD_LIBRARY_PATH": None}, "gpu", "needs a real NVIDIA GPU"),
    ],
)
def test_a_real_profile_never_falls_back(world, host, env, profile, words):
    imitate_host(world, **host)
    result = world.project({}).shell("echo ran", "--profile", profile, env=env).exits(125, "gpu")
    assert words in result.stderr and result.stdout == ""
