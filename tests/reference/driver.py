"""NVML and the CUDA driver API, through ctypes."""

import ctypes
import struct
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path


class Library:
    """Raises for any status but success."""

    def __init__(self, name):
        self._library = ctypes.CDLL(name)

    def __getattr__(self, function):
        def call(*arguments):
            status = getattr(self._library, function)(*arguments)
            if status != 0:
                raise OSError(f"{function} returned {status}")

        return call


def gpus():
    """The name, UUID and memory of each GPU that NVML lists. The memory may be None."""
    nvml = Library("libnvidia-ml.so.1")
    nvml.nvmlInit_v2()
    count = c_uint()
    nvml.nvmlDeviceGetCount_v2(byref(count))
    found = []
    for index in range(count.value):
        device, memory = c_void_p(), (c_uint64 * 3)()
        name, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
        try:
            nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(device))
        except OSError:
            # It is another job's, or has fallen off the bus.
            continue
        nvml.nvmlDeviceGetName(device, name, len(name))
        nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
        try:
            nvml.nvmlDeviceGetMemoryInfo(device, memory)
            total = memory[0]
        except OSError:
            # The GPU shares the host's memory, as a GB10 does, or is split by MIG.
            total = None
        found.append((name.value.decode(errors="replace"), uuid.value.decode(), total))
    nvml.nvmlShutdown()
    return found


def cuda_uuids():
    """The UUID of each device that CUDA lets this process use, in hexadecimal."""
    cuda, count = Library("libcuda.so.1"), c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(byref(count))
    found = []
    for index in range(count.value):
        device, uuid = c_int(), ctypes.create_string_buffer(16)
        cuda.cuDeviceGet(byref(device), index)
        cuda.cuDeviceGetUuid_v2(uuid, device)
        found.append(uuid.raw.hex())
    return found


def make_context():
    """Gives this thread a context on the first GPU. Returns the library and the device."""
    cuda, device, context = Library("libcuda.so.1"), c_int(), c_void_p()
    cuda.cuInit(0)
    cuda.cuDeviceGet(byref(device), 0)
    cuda.cuDevicePrimaryCtxRetain(byref(context), device)
    cuda.cuCtxSetCurrent(context)
    return cuda, device


def score_on_gpu(model, points):
    cuda, device = make_context()
    module, kernel = c_void_p(), c_void_p()
    cuda.cuModuleLoadData(byref(module), (Path(__file__).parent / "score.ptx").read_bytes())
    cuda.cuModuleGetFunction(byref(kernel), module, b"score")

    def upload(data):
        pointer = c_uint64()
        cuda.cuMemAlloc_v2(byref(pointer), c_size_t(len(data)))
        cuda.cuMemcpyHtoD_v2(pointer, data, c_size_t(len(data)))
        return pointer

    count, threads = len(points), 128
    # A score that the kernel never wrote stays NaN.
    scores = upload(struct.pack("<f", float("nan")) * count)
    coordinates = upload(b"".join(struct.pack("<2f", x, y) for x, y, _ in points))
    values = [upload(model.packed()), c_uint(len(model.units)), coordinates, c_uint(count), scores]
    parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
    blocks = (count + threads - 1) // threads
    cuda.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None)
    cuda.cuCtxSynchronize()
    result = (ctypes.c_float * count)()
    cuda.cuMemcpyDtoH_v2(result, scores, c_size_t(ctypes.sizeof(result)))
    # The last release frees the context's memory and modules.
    cuda.cuDevicePrimaryCtxRelease_v2(device)
    return list(result)
