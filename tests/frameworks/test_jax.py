"""JAX, which computes on the CPU without a word if it cannot use the GPU."""

import os

import pytest

# JAX would otherwise take most of the GPU's memory from the other tests.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax = pytest.importorskip("jax")


def test_a_compiled_gradient_is_computed_on_the_gpu():
    gradient = jax.jit(jax.grad(lambda x: (x @ x).sum()))(jax.numpy.ones((8, 8)))
    assert {device.platform for device in gradient.devices()} == {"gpu"}
    assert gradient[0, 0] == 16
