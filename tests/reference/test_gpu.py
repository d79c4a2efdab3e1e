"""`sealrun.toml` sets REFERENCE_GPU for each profile, and allows only the skips that follow."""

import os
from pathlib import Path

import driver
import pytest
from circle import Model, points

GPU = os.environ.get("REFERENCE_GPU")


def test_device_nodes_are_there_only_under_a_gpu_profile():
    if GPU is None:
        pytest.skip("not under one of this repository's sealrun profiles")
    # WSL2 has one node for all its GPUs.
    has_nodes = Path("/dev/dxg").is_char_device() or (
        Path("/dev/nvidiactl").is_char_device() and any(Path("/dev").glob("nvidia[0-9]*"))
    )
    if os.environ["SEALRUN_OUT"] == "/run/sealrun/out":
        assert has_nodes == (GPU != "none")
    elif GPU == "none":
        # At the level `guarded`, /dev is the host's, and only a variable can hide a GPU.
        assert not has_nodes or os.environ["CUDA_VISIBLE_DEVICES"] == ""
    else:
        assert has_nodes or GPU == "stub"


@pytest.mark.skipif(GPU not in ("stub", "real"), reason="needs a GPU or the stub")
def test_nvml_describes_the_gpu(record_property):
    name, uuid, memory = driver.gpus()[0]
    record_property("gpu", name)
    assert uuid.startswith("GPU-")
    assert memory is None or memory > 2**30
    assert uuid.startswith("GPU-57ab57ab") == (GPU == "stub")


@pytest.mark.skipif(GPU != "real", reason="needs a real GPU")
def test_the_cuda_kernel_agrees_with_the_cpu(record_property):
    model, sample = Model.load(), points(seed=4, count=1000)
    expected = [model.score(x, y) for x, y, _ in sample]
    assert driver.score_on_gpu(model, sample) == pytest.approx(expected, abs=1e-3)
    record_property("device", "cuda")
