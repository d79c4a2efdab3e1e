"""The real-GPU path, against imitation drivers. No test here touches a GPU."""

import json

import hosts
import pytest
from drivers import MULTIARCH, USES_CUDA, VERSION, Driver, gpu, uuid
from harness import PASSING
from test_provenance import install

FOUR = (
    gpu("GPU-aa1", 2, "A100", capability="8.0"),
    gpu("GPU-aa2", 0, "A100", capability="8.0"),
    gpu("GPU-b", 3, "A100", capability="8.0"),
    gpu("MIG-e1", 1, "A100 MIG 1g.5gb", capability="8.0"),
    gpu("MIG-e2", 5, "A100 MIG 2g.10gb", capability="8.0"),
    gpu("GPU-c", 1, "A100", capability="8.0"),
)
CAPS = {"gi1/access": 417, "gi1/ci0/access": 418, "gi5/access": 453, "gi5/ci0/access": 454}
NODES = "cd /dev; echo nvidia[0-9]* $(ls nvidia-caps 2>/dev/null); echo $CUDA_VISIBLE_DEVICES"


def four_gpus(world, devices=FOUR, monitor="nvidia-caps/nvidia-cap2"):
    nodes = [f"nvidia{minor}" for minor in range(4)] + ["nvidiactl", "nvidia-uvm", monitor]
    nodes += [f"nvidia-caps/nvidia-cap{number}" for number in (1, *CAPS.values())]
    driver = Driver(world, devices, " ".join(nodes)).ubuntu()
    table = "config 1\nmonitor 2\n" + "".join(f"gpu3/{key} {it}\n" for key, it in CAPS.items())
    driver.put("proc/nvidia-caps/mig-minors", table)
    driver.script.append(f"mount --bind {driver.tree}/proc /proc/driver")
    driver.start()
    return world.project({})


@pytest.mark.parametrize("layout", ["ubuntu", "debian", "rhel", "colab"])
def test_the_driver_is_found_in_each_layout(world, layout):
    driver = getattr(Driver(world), layout)()
    driver.put(f"{MULTIARCH}/libcuda.so.470.2", driver.library("libcuda", "470.2"))
    driver.start()
    project = world.project(USES_CUDA)
    script = "cd /dev; echo nvidia*; cd ${LD_LIBRARY_PATH%%:*}; echo *; nvidia-smi"
    assert project.shell(script, "--profile", "t4").exits(0).stdout.splitlines() == [
        "nvidia-uvm nvidia3 nvidiactl",
        f"libcuda.so libcuda.so.1 libcuda.so.{VERSION} libnvidia-ml.so.1 libnvidia-ml.so.{VERSION}"
        f" libnvidia-new.so.1 libnvidia-new.so.{VERSION}",
        "the host has me",
    ]
    found = project.verify("--profile", "t4").is_complete().record["gpu"]
    facts = {"mode": "real", "driver": VERSION, "cuda": "13.0", "cuda_devices": 1}
    assert found.items() >= facts.items()
    device = {"name": "Tesla T4", "uuid": uuid("GPU-1234"), "minor": 3, "memory": 16106127360}
    assert found["devices"] == [device | {"compute_capability": "7.5"}]


def test_wsl2_gets_dxg_and_the_windows_driver(world):
    Driver(world).wsl().start()
    project = world.project(USES_CUDA)
    script = "cat /usr/lib/wsl/drivers/*/nvcubins.bin; echo; nvidia-smi; test -c /dev/dxg"
    result = project.shell(script, "--profile", "gpu").exits(0)
    assert result.stdout == "kernels\nthe host has me\n"
    assert result.record["gpu"]["devices"][0]["minor"] is None
    project.shell("test ! -e /dev/dxg").exits(0)


@pytest.mark.parametrize("path", [None, "/usr/local/cuda-13.0/lib64/stubs:/usr/lib64-nvidia"])
def test_colabs_driver_is_found_without_its_variable_and_behind_a_decoy(world, path):
    driver = Driver(world).colab()
    decoy = driver.library("libnvidia-ml", "590.1", status=9)
    driver.put("usr/local/cuda-13.0/lib64/stubs/libnvidia-ml.so.1", decoy)
    driver.start()
    project = world.project(USES_CUDA | {"sealrun.toml": 'env.pass = ["LD_LIBRARY_PATH"]'})
    result = project.verify("--profile", "gpu", env={"LD_LIBRARY_PATH": path}).is_complete()
    assert result.record["gpu"]["libcuda"]["path"] == f"/usr/lib64-nvidia/libcuda.so.{VERSION}"


def test_only_the_gpus_that_the_variable_names_have_nodes(world):
    project = four_gpus(world)
    caps = "nvidia-cap2 nvidia-cap417 nvidia-cap418"
    for visible, nodes, rewritten in [
        (None, f"nvidia0 nvidia1 nvidia2 nvidia3 {caps} nvidia-cap453 nvidia-cap454", ""),
        ("0", "nvidia2", "0"),
        ("3, 1", "nvidia0 nvidia1", "1,0"),
        ("GPU-c,1", "nvidia0 nvidia1", f"{uuid('GPU-c')},0"),
        ("GPU-aa2", "nvidia0", uuid("GPU-aa2")),
        ("GPU-c,7,0", "nvidia1", uuid("GPU-c")),
        ("1,GPU-aa,0", "nvidia0", "0"),
        ("0,-1,1", "nvidia2", "0"),
        ("MIG-e2", "nvidia3 nvidia-cap2 nvidia-cap453 nvidia-cap454", uuid("MIG-e2")),
        ("MIG-GPU-b/1/0", f"nvidia3 {caps}", uuid("MIG-e1")),
        ("2", f"nvidia3 {caps}", "0"),
    ]:
        env = {"CUDA_VISIBLE_DEVICES": visible}
        result = project.shell(NODES, "--profile", "gpu", env=env).exits(0)
        assert result.stdout.splitlines() == [nodes, rewritten], visible
    instance = {"parent": uuid("GPU-b"), "gpu_instance": 1, "compute_instance": 0}
    assert result.record["gpu"]["devices"][0].items() >= {"mig": instance, "minor": 3}.items()
    for visible in ["", "-1", "4", "GPU-aa", "MIG-e", "MIG-GPU-b/2/0", "NoDevFiles"]:
        result = project.shell(
            "echo ran", "--profile", "gpu", env={"CUDA_VISIBLE_DEVICES": visible}
        )
        assert "CUDA_VISIBLE_DEVICES" in result.exits(125, "gpu").stderr and result.stdout == ""


def test_the_configuration_chooses_only_within_the_allocation(world):
    project = four_gpus(world).write({"sealrun.toml": 'env.set = { CUDA_VISIBLE_DEVICES = "1" }'})
    result = project.shell(NODES, "--profile", "gpu", env={"CUDA_VISIBLE_DEVICES": "0,3"})
    assert result.exits(0).stdout == "nvidia1\n0\n"
    assert project.shell(NODES, "--profile", "gpu").exits(0).stdout == "nvidia0\n0\n"
    project.shell(NODES, "--profile", "gpu", env={"CUDA_VISIBLE_DEVICES": "3"}).exits(125, "gpu")


def test_an_index_among_unlike_gpus_gets_a_notice(world):
    project = four_gpus(world, (gpu("GPU-f", 0, "P400", capability="6.1"), FOUR[0]))
    env = {"CUDA_VISIBLE_DEVICES": "0"}
    result = project.shell("echo $CUDA_DEVICE_ORDER", "--profile", "gpu", env=env).exits(0)
    assert "fastest GPU first" in result.stderr and result.stdout == "PCI_BUS_ID\n"
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    assert "fastest" not in project.shell("true", "--profile", "gpu", env=env).exits(0).stderr


def test_a_missing_uvm_node_is_made_outside_first(world):
    driver = Driver(world, nodes="nvidia3 nvidiactl").ubuntu()
    script = '#!/bin/sh\n[ "$*" = "-u -c=0" ] && : > /dev/nvidia-uvm\n'
    driver.put("usr/bin/nvidia-modprobe", script, 0o755)
    driver.start()
    world.project(USES_CUDA).verify("--profile", "gpu").is_complete()


def test_cpu_shows_no_gpu_on_a_host_that_has_one(world):
    Driver(world).ubuntu().start()
    result = world.project({}).shell("ls /dev /run/sealrun; env").exits(0)
    assert "nvidia" not in result.stdout and "gpu" not in result.stdout.split()
    assert result.record["gpu"].items() >= {"mode": "none", "devices": []}.items()


@pytest.mark.parametrize("capture", ["perf", "seccomp", "sample"])
def test_the_probes_own_libcuda_is_no_evidence(world, capture):
    Driver(world).ubuntu().start()
    result = world.project(PASSING).verify("--profile", "gpu", "--capture", capture).exits(3, "gpu")
    assert result.record["gpu"]["cuda_devices"] == 1
    assert "libcuda" not in json.dumps(result.run["libraries"])
    assert "device_mappings" not in result.run and result.run["cuda_context"] == "not-seen"


def test_a_decoy_under_the_drivers_name_is_no_evidence(world):
    driver = Driver(world).ubuntu().start()
    name = f"libcuda.so.{VERSION}"
    test = USES_CUDA["test_it.py"].replace("libcuda.so.1", f"./{name}")
    project = world.project({name: driver.library("libcuda", "470.2"), "test_it.py": test})
    assert "never loaded" in project.verify("--profile", "gpu").exits(3, "gpu").stderr


@pytest.mark.parametrize(
    ("driver", "words", "cure"),
    [
        ({"devices": (gpu("GPU-1", 3, "NVIDIA T400"),)}, "needs a T4", "--profile gpu"),
        ({"devices": ("",)}, "NVML finds none", "nvidia-smi -L"),
        ({"nodes": "nvidia0 nvidiactl nvidia-uvm"}, "/dev/nvidia3 is missing", "container"),
        ({"nodes": "nvidia3 nvidiactl"}, "/dev/nvidia-uvm is missing", "nvidia-modprobe -u"),
        ({"nvml_status": 9}, "no running driver", "modprobe nvidia"),
        ({"nvml_status": 4}, "may not open the GPU", "join the group"),
        ({"nvml_status": 18}, "differ in version", "reboot"),
        ({"nodes": "nvidia3 nvidiactl! nvidia-uvm"}, "no permission to open", "join the group"),
        ({"nodes": "nvidia3 nvidiactl? nvidia-uvm"}, "no driver answers", "modprobe nvidia"),
        ({"nodes": "nvidia3 nvidiactl nvidia-uvm?"}, "nvidia-uvm is not loaded", "modprobe -u"),
        ({"cuda_status": 803}, "differ in version (cuInit gave 803)", "reboot"),
        ({"cuda_status": 100}, "no device", "without sealrun"),
        ({"cuda_status": -1}, "ended without an answer", "without sealrun"),
    ],
    ids=str,
)
def test_a_gpu_that_does_not_work_stops_the_run_with_its_cure(world, driver, words, cure):
    Driver(world, **driver).ubuntu().start()
    result = world.project({}).shell("echo ran", "--profile", "t4").exits(125, "gpu")
    assert result.stdout == "" and result.record["runs"] == []
    assert words in result.stderr and cure in result.problem("gpu")["cure"]


@pytest.mark.parametrize("profile", ["gpu", "t4"])
def test_without_a_driver_a_real_profile_never_falls_back(world, profile):
    Driver(world, nodes="").start()
    result = world.project({}).shell("echo ran", "--profile", profile).exits(125, "gpu")
    assert "needs a real NVIDIA GPU" in result.stderr and result.stdout == ""


def test_guarded_gives_the_chosen_gpu_and_cpu_none(world):
    project = four_gpus(world).commit(USES_CUDA)
    hosts.imitate(world, "guarded")
    env = {"CUDA_VISIBLE_DEVICES": "1"}
    project.verify("--profile", "gpu", env=env).is_complete()
    script = "echo $CUDA_VISIBLE_DEVICES; : > /dev/nvidia0"
    # The other GPUs stay in sight there, so the index does not change.
    assert project.shell(script, "--profile", "gpu", env=env).exits(0).stdout == "1\n"
    assert project.shell('echo "${CUDA_VISIBLE_DEVICES-unset}"').exits(0).stdout == "\n"


def test_a_library_that_a_wheel_holds_gets_a_hint_and_a_setting(world):
    test = """
        import ctypes
        def test_it():
            try:
                ctypes.CDLL("libcublas.so.12")
            except OSError:
                raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")
    """
    project = world.project({"test_it.py": test, ".gitignore": ".venv\n__pycache__"})
    site, name = world.venv(project / ".venv"), "nvidia/cublas/lib/libcublas.so.12"
    install(world, site, "nvidia-cublas-cu12", {name: Driver(world).library("libcuda")})
    folder = (site / name).parent
    env = {"PATH": world.tools.system_path}
    hints = project.verify(env=env).exits(1).hints
    assert f"libcublas.so.12 is in a wheel, at {folder}" in hints
    assert "python.cuda_wheels = true" in hints
    project.commit({"sealrun.toml": "python.cuda_wheels = true"}).verify(env=env).is_complete()
    result = project.shell("echo $LD_LIBRARY_PATH", "--profile", "stub-gpu", env=env)
    assert result.stdout == f"/run/sealrun/gpu/lib:{folder}\n"
