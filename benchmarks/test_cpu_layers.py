"""The CPU kernels under the default model's layers, beside torch's best form of each, in one run."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from benchmarks.footage import SMALL
from benchmarks.measure import DEVICE, race, record_rate
from gis_engine.models.layers import Conv, Dense, FeedForward, Norm, attend
from gis_engine.ops.cpu import library
from gis_engine.runtimes.torch_runtime import TorchRuntime

pytestmark = pytest.mark.skipif(
    DEVICE.type != "cpu" or not library.library_for(torch.float32), reason="needs the CPU kernels, and no GPU"
)
GRID, ROUNDS = ((4, 6), 1) if SMALL else ((42, 56), 25)
TOKENS = GRID[0] * GRID[1]


def affine(outputs, *inputs):
    weight = torch.randn(outputs, *inputs)
    return weight / weight[0].numel() ** 0.5, torch.randn(outputs)


def race_int8(benchmark, layer, shape, multiply_adds):
    """Against the same layer through oneDNN, in the type that the kernels' tensors hold."""
    runtime = TorchRuntime("cpu", "int8")
    x = torch.randn(shape).to(runtime.dtype)
    plain = partial(TorchRuntime("cpu").load(copy.deepcopy(layer)), x, x)
    ours = partial(runtime.load(layer), x, x)
    assert (ours() - plain()).norm() < 0.02 * plain().norm()
    race(benchmark, ours, {"torch": plain}, ROUNDS)
    record_rate(benchmark, multiply_adds, torch.int8)


def test_feed_forward(benchmark):
    norm = Norm(torch.ones(384), torch.zeros(384), 1e-6)
    layer = FeedForward(norm, Dense(*affine(1536, 384), "gelu"), Dense(*affine(384, 1536)))
    race_int8(benchmark, layer, (TOKENS, 384), TOKENS * 2 * 384 * 1536)


def test_convolution(benchmark):
    race_int8(benchmark, Conv(*affine(256, 256, 3, 3), 1, 1, relu=True), (1, *GRID, 256), TOKENS * 9 * 256**2)


def test_attention(benchmark):
    tensors = (torch.randn(3, 1, TOKENS, 384) / 3).to(TorchRuntime("cpu", "int8").dtype)
    fused = partial(F.scaled_dot_product_attention, *tensors.unflatten(-1, (4, 96)).transpose(2, 3), scale=1)
    ours = partial(attend, *tensors, 4)
    torch.testing.assert_close(ours(), fused().transpose(1, 2).flatten(2), atol=0.01, rtol=0.02)
    race(benchmark, ours, {"torch": fused}, ROUNDS)
    record_rate(benchmark, TOKENS**2 * 2 * 384, tensors.dtype)
