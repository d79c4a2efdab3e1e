"""Imitation NVIDIA drivers, laid out as hosts have them. None of this touches a GPU."""

import socket
import sysconfig
from dataclasses import dataclass

import hosts

VERSION = "555.42.06"
MULTIARCH = f"usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
NAMES = ("libcuda", "libnvidia-ml")
INITIALISES = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); assert cuda.cuInit(0) == 0"
MAKES_CONTEXT = (
    f"{INITIALISES}; assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0"
)
USES_CUDA = {"test_it.py": f"def test_it(): {MAKES_CONTEXT}"}


def uuid(start):
    """The whole UUID that begins as `GPU-a1` or `MIG-e1` does."""
    return f"{start:0<12}-0000-0000-0000-000000000000"


def gpu(start, minor, name="Tesla T4", memory=16106127360, capability="7.5"):
    """A line of the stub's description. A MIG instance has its id in place of a minor."""
    return f"{uuid(start)} {minor} {memory} {capability} {name}"


T4 = gpu("GPU-1234", 3)


@dataclass
class Driver:
    """`devices` are lines of the stub's description. A node whose name ends in `!` is forbidden,
    and one that ends in `?` has no driver behind it."""

    world: object
    devices: tuple = (T4,)
    nodes: str = "nvidia3 nvidia0 nvidiactl nvidia-uvm"
    nvml_status: int = 0
    cuda_status: int = 0
    context_status: int = 0
    # One of the times that imitation/cuda.c lists.
    maps_uvm: str = "WITH_CONTEXT"
    is_wsl: bool = False
    makes_uvm: bool = False

    def __post_init__(self):
        self.tree = self.world.mkdir(self.world.folder / "tree")
        self.script = []

    def library(self, stem, version=VERSION, status=None):
        is_nvml = stem == "libnvidia-ml"
        if status is None:
            status = self.nvml_status if is_nvml else self.cuda_status
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{stem}.so.1", f"-DSTATUS={status}"]
        flags += [f'-DDRIVER_VERSION="{version}"', f"-DWSL={int(self.is_wsl)}"]
        flags += ['-DDEVICES="' + "\\n".join(self.devices) + '"']
        if not is_nvml:
            flags += [f"-DCONTEXT_STATUS={self.context_status}", f"-DMAPS_UVM={self.maps_uvm}"]
            flags += ["-DMAKES_UVM"] * self.makes_uvm
        return hosts.build(self.world, "nvml.c" if is_nvml else "cuda.c", *flags).read_bytes()

    def put(self, path, content, mode=None):
        return self.world.write(self.tree / path, content, mode)

    def link(self, path, target):
        self.world.link(self.tree / path, target)

    def install(self, folder, *stems, version=VERSION, status=None):
        for stem in stems:
            self.put(f"{folder}/{stem}.so.{version}", self.library(stem, version, status))
            self.link(f"{folder}/{stem}.so.1", f"{stem}.so.{version}")

    def smi(self, path):
        self.put(path, "#!/bin/sh\necho the host has me\n", 0o755)

    def list_in_cache(self, folder):
        cache = self.world.folder / "ld.so.cache"
        self.script += [
            f"ldconfig -X -C {cache} {folder}",
            f"mount --bind {cache} /etc/ld.so.cache",
        ]

    def ubuntu(self):
        self.install(MULTIARCH, *NAMES, "libnvidia-new")
        self.smi("usr/bin/nvidia-smi")
        return self

    def debian(self):
        current = f"{MULTIARCH}/nvidia/current"
        self.install(current, *NAMES)
        self.install(MULTIARCH, "libnvidia-new")
        for stem in NAMES:
            self.link(f"{MULTIARCH}/{stem}.so.1", f"/etc/alternatives/nvidia--{stem}.so.1")
            self.link(f"etc/alternatives/nvidia--{stem}.so.1", f"/{current}/{stem}.so.1")
        self.script.append(f"mount --bind {self.tree}/etc/alternatives /etc/alternatives")
        self.smi("usr/lib/nvidia/current/nvidia-smi")
        self.link("usr/bin/nvidia-smi", "../lib/nvidia/current/nvidia-smi")
        return self

    def rhel(self):
        self.install("usr/lib64", *NAMES, "libnvidia-new")
        # The 32-bit driver, on a path that comes first.
        self.put(f"usr/lib/i386/libcuda.so.{VERSION}", b"\x7fELF\x01")
        self.world.env["LD_LIBRARY_PATH"] = "/usr/lib/i386"
        self.smi("usr/bin/nvidia-smi")
        self.list_in_cache("/usr/lib64")
        return self

    def wsl(self):
        self.is_wsl, self.nodes = True, "dxg"
        for name in ("libcuda.so", "libcuda.so.1", "libcuda.so.1.1", "libnvidia-ml.so.1"):
            self.put(f"usr/lib/wsl/lib/{name}", self.library(name.partition(".")[0]))
        self.put("usr/lib/wsl/lib/libdxcore.so", "the way to Windows")
        self.put("usr/lib/wsl/drivers/nv.inf_amd64/nvcubins.bin", "kernels")
        self.smi("usr/lib/wsl/lib/nvidia-smi")
        self.list_in_cache("/usr/lib/wsl/lib")
        return self

    def colab(self):
        """The driver is on mounts of its own, unknown to the loader, with decoys beside it."""
        self.install("usr/lib64-nvidia", *NAMES, "libnvidia-new")
        for folder in ("compat", "lib64/stubs"):
            decoy = self.library("libcuda", "590.1", status=34)
            self.put(f"usr/local/cuda-13.0/{folder}/libcuda.so.590.1", decoy)
            self.link(f"usr/local/cuda-13.0/{folder}/libcuda.so.1", "libcuda.so.590.1")
        self.smi("opt/bin/.nvidia/nvidia-smi")
        self.link("opt/bin/nvidia-smi", ".nvidia/nvidia-smi")
        self.script.append(f"mount --bind {self.tree}/opt /opt")
        for folder in ("/usr/lib64-nvidia", "/opt/bin/.nvidia"):
            self.script.append(f"mount --bind -o nosuid,nodev {self.tree}{folder} {folder}")
        self.world.env["PATH"] += ":/opt/bin"
        self.world.env |= {"LD_LIBRARY_PATH": "/usr/lib64-nvidia", "PYTHONPATH": "/env/python"}
        return self

    def mounts(self):
        """A script that lays the driver over /usr, and gives the host a /dev of its own."""
        dev = self.world.mkdir(self.world.folder / "dev")
        lines = [f"mount -t overlay -o lowerdir={self.world.mkdir(self.tree / 'usr')}:/usr it /usr"]
        for name in ["null", "zero", "urandom", *self.nodes.split()]:
            node = dev / name.rstrip("!?")
            if name.endswith("?"):
                # Opening a socket gives ENXIO, as a node without a driver does.
                with socket.socket(socket.AF_UNIX) as unanswered:
                    unanswered.bind(str(node))
                node.chmod(0o666)
                continue
            self.world.write(node, "")
            # Each of a GPU's nodes is an inode of its own, or one Landlock rule would allow them
            # all. Only root can make devices, so most are regular files, which can be mapped too.
            if name.endswith("!"):
                lines.append(f"mount --bind -o nodev /dev/null {node}")
            elif name in ("nvidiactl", "dxg"):
                lines.append(f"mount --bind /dev/full {node}")
            elif not name.startswith(("nvidia", "dri/")):
                source = name if name in ("zero", "urandom") else "null"
                lines.append(f"mount --bind /dev/{source} {node}")
        self.world.mkdir(dev / "shm")
        return "\n".join([*lines, f"mount --rbind {dev} /dev", *self.script])

    def start(self):
        self.world.with_own_mounts(self.mounts() + '\nexec "$@"')
        return self
