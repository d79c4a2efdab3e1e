"""Kernels that are compiled while the suite runs."""

import shutil
import subprocess

import pytest

PROGRAM = """
#include <cstdio>
__global__ void answer(int *out) { *out = 42; }
int main() {
    int *out, result = 0;
    cudaMalloc(&out, sizeof result);
    answer<<<1, 1>>>(out);
    cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
    std::printf("%d", result);
}
"""


def test_cupy_compiles_a_kernel_with_nvrtc():
    cupy = pytest.importorskip("cupy")
    square = cupy.ElementwiseKernel("float32 x", "float32 y", "y = x * x", "square")
    assert square(cupy.arange(4, dtype="float32")).sum() == 14


# For `compute_75` there is only PTX, which the driver's own compiler must translate.
@pytest.mark.parametrize("target", ["native", "compute_75"])
def test_nvcc_builds_a_program(tmp_path, target):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    (tmp_path / "answer.cu").write_text(PROGRAM)
    subprocess.run(["nvcc", f"-arch={target}", "answer.cu"], cwd=tmp_path, check=True, timeout=180)
    assert subprocess.check_output([tmp_path / "a.out"], timeout=60) == b"42"


def test_nvidia_smi_lists_the_gpu():
    assert subprocess.check_output(["nvidia-smi", "-L"], timeout=60).startswith(b"GPU 0: ")
