"""The stub GPU: what CI gets from it, and that it never passes for a real one."""

import json

import hosts
import pytest
from drivers import MULTIARCH, USES_CUDA, VERSION, Driver

STUB_UUID = "GPU-57ab57ab-57ab-57ab-57ab-57ab57ab57ab"
CLUSTER = """
    [[profile.stub-gpu.stub.devices]]
    minor = 2

    [[profile.stub-gpu.stub.devices]]
    name = "NVIDIA A100-SXM4-40GB"
    memory = "40GiB"
    compute_capability = "8.0"
    minor = 0
    mig = ["1g.5gb", "3g.20gb"]
"""


def stub_file(world, name):
    """One of the stub's files, as a user might copy it out of a run."""
    script = f"cp $LD_LIBRARY_PATH/{name} $SEALRUN_OUT"
    result = world.project({}, "source").shell(script, "--profile", "stub-gpu").exits(0)
    return (result.out / "out" / name).read_bytes()


@hosts.levels
def test_the_stub_answers_as_a_t4_and_is_labelled_a_stub(world, level):
    hosts.imitate(world, level)
    code = """
        import ctypes, json, pynvml as n
        n.nvmlInit()
        gpu = n.nvmlDeviceGetHandleByIndex(0)
        print(json.dumps([
            n.nvmlDeviceGetName(gpu), n.nvmlDeviceGetMemoryInfo(gpu).total,
            n.nvmlDeviceGetCudaComputeCapability(gpu), n.nvmlDeviceGetPciInfo(gpu).busId,
            n.nvmlSystemGetDriverVersion(), ctypes.CDLL("libcuda.so.1").cuInit(0),
            n.nvmlDeviceGetComputeRunningProcesses(gpu), n.nvmlDeviceGetTemperature(gpu, 0),
        ]))
    """
    project = world.project({})
    result = project.python(code, "--profile", "stub-gpu", env={"CUDA_VISIBLE_DEVICES": ""})
    expected = ["Tesla T4", 16106127360, [7, 5], "00000000:00:04.0", "580.82.07", 100, [], 35]
    assert json.loads(result.exits(0).stdout) == expected
    gpu = result.record["gpu"]
    assert (gpu["mode"], gpu["cuda"], gpu["devices"][0]["uuid"]) == ("stub", "13.0", STUB_UUID)
    assert "on a stub GPU" in result.stderr
    stubs = [it["path"].rpartition("/")[2] for it in result.run["libraries"] if it.get("stub")]
    assert stubs == ["libcuda.so.580.82.07", "libnvidia-ml.so.580.82.07"]


def test_nvidia_smi_answers_queries_and_says_what_it_is(world):
    script = """
        nvidia-smi --query-gpu=name,memory.total,compute_cap --format=csv
        nvidia-smi --query-gpu "index, memory.used" --format csv,noheader,nounits -i 0
        nvidia-smi -L
        nvidia-smi | grep -c "sealrun's stub"
        nvidia-smi --query-gpu=name,fans --format=csv || echo $?
        nvidia-smi -L -i 1 || echo $?
        : > /dev/nvidia0
    """
    result = world.project({}).shell(script, "--profile", "stub-gpu").exits(0)
    assert result.stdout.splitlines() == [
        "name, memory.total [MiB], compute_cap",
        "Tesla T4, 15360 MiB, 7.5",
        "0, 0",
        f"GPU 0: Tesla T4 (UUID: {STUB_UUID})",
        "1",
        """Field "fans" is not known to sealrun's stub driver.""",
        "2",
        "No devices were found",
        "6",
    ]


def test_the_profile_sets_the_devices_and_the_variable_chooses_among_them(world):
    project = world.project({"sealrun.toml": CLUSTER})
    script = """
        cd /dev; echo nvidia[0-9]* $(ls nvidia-caps 2>/dev/null)
        nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits
        nvidia-smi -L | grep -o "MIG [^ ]*" || true
    """

    def seen(visible):
        env = {"CUDA_VISIBLE_DEVICES": visible}
        result = project.shell(script, "--profile", "stub-gpu", env=env).exits(0)
        return result.stdout.splitlines(), result.record["gpu"]["devices"]

    a100, caps = "NVIDIA A100-SXM4-40GB, 40960", "nvidia-cap21 nvidia-cap22"
    lines, devices = seen(None)
    assert lines[0] == f"nvidia0 nvidia2 nvidia-cap12 nvidia-cap13 {caps}"
    assert lines[1:] == ["Tesla T4, 15360", a100, "MIG 1g.5gb", "MIG 3g.20gb"]
    assert [device["memory"] >> 30 for device in devices] == [15, 5, 20]
    assert all("57ab57ab" in device["uuid"] for device in devices)
    assert seen("0")[0] == ["nvidia2", "Tesla T4, 15360"]
    assert seen(devices[2]["uuid"]) == ([f"nvidia0 {caps}", a100, "MIG 3g.20gb"], devices[2:])


@pytest.mark.parametrize(
    ("devices", "words"),
    [
        ("[]", "1 to 16 GPUs"),
        ("[{ minor = 1 }, {}]", "its own minor"),
        ("[{ memory = 16 }]", "with its unit"),
        ('[{ name = "a\\nGPU-1 0 0 0.0 b" }]', "not a GPU's name"),
        ('[{ compute_capability = "sm_80" }]', "not a compute capability"),
        ('[{ mig = ["half"] }]', "1g.5gb"),
    ],
)
def test_a_device_that_cannot_be_is_a_usage_error(world, devices, words):
    project = world.project({"sealrun.toml": f"stub.devices = {devices}"})
    stderr = project.shell("true", "--profile", "stub-gpu").exits(2).stderr
    assert words in stderr and "line 1" in stderr


@pytest.mark.parametrize("stem", ["libnvidia-ml", "libcuda"])
def test_the_stub_installed_as_a_driver_is_refused(world, stem):
    stub = stub_file(world, f"{stem}.so.1")
    driver = Driver(world).ubuntu()
    driver.put(f"{MULTIARCH}/{stem}.so.{VERSION}", stub)
    driver.start()
    result = world.project({}).shell("echo ran", "--profile", "gpu").exits(125, "gpu")
    assert "is sealrun's stub" in result.stderr and result.stdout == ""


def test_the_stub_is_known_under_any_name_and_profile(world):
    test = "import ctypes\ndef test_stub(): ctypes.CDLL('./innocent.so')"
    project = world.project({"innocent.so": stub_file(world, "libcuda.so.1"), "test_a.py": test})
    assert "complete on a stub GPU" in project.verify().is_complete().stderr
    Driver(world).ubuntu().start()
    first = {"conftest.py": "import ctypes; ctypes.CDLL('libcuda.so.1')"}
    result = project.commit(USES_CUDA | first).verify("--profile", "gpu").exits(3, "gpu")
    assert result.problem("gpu")["paths"] == [str(project / "innocent.so")]
