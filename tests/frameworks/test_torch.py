"""What suites commonly do with PyTorch on a GPU."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")


def test_a_matrix_product_agrees_with_the_cpu(record_property):
    left, right = torch.randn(256, 256), torch.randn(256, 256)
    product = left.cuda() @ right.cuda()
    record_property("device", str(product.device))
    torch.testing.assert_close(product.cpu(), left @ right, atol=1e-3, rtol=1e-3)


def test_a_convolution_is_trained_through_cudnn():
    assert torch.backends.cudnn.is_available()
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 1, 3).cuda()
    images = torch.randn(16, 3, 32, 32, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        loss = model(images).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10


def test_a_loader_with_workers_pins_its_batches():
    data = torch.utils.data.TensorDataset(torch.arange(64))
    loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() for batch in batches)
    assert sum(batch.cuda(non_blocking=True).sum() for batch in batches) == 2016


def test_compiled_code_agrees_with_eager_code():
    def gelu(x):
        return 0.5 * x * (1 + torch.tanh(0.8 * x))

    values = torch.randn(1024, device="cuda")
    torch.testing.assert_close(torch.compile(gelu)(values), gelu(values))


def test_a_cuda_graph_is_replayed():
    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
    graph.replay()
    graph.replay()
    assert counter.item() == 2


def test_the_profiler_sees_a_kernel():
    values = torch.ones(1024, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        values.sin()
        torch.cuda.synchronize()
    assert any(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())


def test_nvml_reports_the_memory_in_use():
    torch.ones(1, device="cuda")
    assert torch.cuda.device_memory_used() > 0


SHARING = """
import torch

def double(tensor):
    tensor *= 2
    torch.cuda.synchronize()

if __name__ == "__main__":
    tensor = torch.ones(4, device="cuda")
    child = torch.multiprocessing.get_context("spawn").Process(target=double, args=[tensor])
    child.start()
    child.join(120)
    print(tensor.sum().item())
"""
REDUCING = """
import torch, torch.distributed as distributed

distributed.init_process_group("nccl")
tensor = torch.ones(4, device="cuda")
distributed.all_reduce(tensor)
print(tensor.sum().item())
distributed.destroy_process_group()
"""


def output_of(script, folder, *launcher):
    (folder / "script.py").write_text(script)
    command = [sys.executable, *launcher, folder / "script.py"]
    return subprocess.check_output(command, text=True, timeout=180)


def test_another_process_writes_to_a_shared_tensor(tmp_path):
    assert output_of(SHARING, tmp_path) == "8.0\n"


def test_nccl_reduces_under_torchrun(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1"]
    assert output_of(REDUCING, tmp_path, *launcher).endswith("4.0\n")
