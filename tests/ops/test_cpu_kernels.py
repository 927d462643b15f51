"""Each build of csrc/cpu that this CPU can run, against fp64."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine.errors import BackendError
from gis_engine.ops import neighborhood_attention
from gis_engine.ops.cpu import rows
from gis_engine.ops.cpu.int8 import Int8Layer
from tests.cpu_kinds import KINDS, only  # noqa: F401
from tests.ops import oracles
from tests.ops.inputs import LAYOUTS, Inputs

WIDTHS, COUNTS = st.sampled_from([16, 32, 48, 80, 144]), st.sampled_from([1, 2, 5, 17, 64, 65, 109, 250])
SHARES = st.none() | st.sampled_from([0.3, 0.0, 0.02, 1.0])
ACTIVATIONS = {"none": lambda x: x, "relu": F.relu, "gelu": F.gelu}


@pytest.fixture(params=KINDS)
def kernels(request, only):  # noqa: F811
    found = only(request.param)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield found
    torch.set_num_threads(threads)


def holds(kernels, **strategies):
    inputs = st.builds(Inputs, st.just(KINDS[kernels.kind]), st.sampled_from(LAYOUTS), st.integers(0, 99))
    return lambda check: settings(max_examples=60)(given(inputs=inputs, **strategies)(check))()


def agrees(found, expected, least=3e-5):
    tolerance = 2e-2 if found.dtype == torch.bfloat16 else least
    torch.testing.assert_close(found.double(), expected.double(), atol=tolerance, rtol=tolerance)


def exactly_quantised(inputs, kernels, outputs, shape, *kernel):
    """Values and weights that already lie on their levels, so that int8 must lose nothing."""
    top = 127 if kernels.kind == "avx2" else 255
    x = torch.randint(0, top + 1, shape, generator=inputs.generator)
    x[..., 0], x[..., 1] = 0, top
    x = (x - 100) / 2 ** torch.randint(6, 9, (shape[0], *[1] * (len(shape) - 1)), generator=inputs.generator)
    weight = torch.randint(-127, 128, (outputs, *kernel, shape[-1]), generator=inputs.generator).float()
    weight[..., 0] = 127
    weight *= torch.rand(outputs, *[1] * (weight.ndim - 1), generator=inputs.generator) / 600
    return inputs.arrange(x.to(inputs.dtype)), weight, torch.randn(outputs, generator=inputs.generator)


def test_linear_property(kernels):
    @holds(kernels, count=COUNTS, sizes=st.tuples(WIDTHS, WIDTHS), activation=st.sampled_from(list(ACTIVATIONS)))
    def _(inputs, count, sizes, activation):
        x, weight, bias = exactly_quantised(inputs, kernels, sizes[1], (4 * count, sizes[0]))
        layer, residual = Int8Layer(kernels, x.dtype, weight, bias, activation), inputs.normal(count, sizes[1])
        plain, finish = F.linear(x.double(), weight.double(), bias.double()), ACTIVATIONS[activation]
        agrees(layer.linear(x[:count], residual), finish(plain[:count] + residual), 3e-4)
        agrees(layer.linear(x, pool=True), finish(plain.view(count, 4, -1).amax(1)), 3e-4)


def test_convolution_property(kernels):
    images = st.tuples(st.integers(1, 2), st.integers(1, 14), st.integers(1, 14), st.sampled_from([16, 48]))
    steps = st.integers(1, 3)

    @holds(kernels, shape=images, outputs=WIDTHS, side=st.sampled_from([1, 3, 5]), stride=steps, dilation=steps)
    def _(inputs, shape, outputs, side, stride, dilation):
        x, weight, bias = exactly_quantised(inputs, kernels, outputs, shape, side, side)
        geometry = stride, dilation * (side // 2), dilation
        planes = (tensor.double().movedim(-1, 1) for tensor in (x, weight))
        expected = F.conv2d(*planes, bias.double(), *geometry).movedim(1, -1)
        residual = inputs.normal(1, *expected.shape[1:])
        layer = Int8Layer(kernels, x.dtype, weight.flatten(1), bias, "relu")
        agrees(layer.convolve(x, residual, side, *geometry), (expected + residual).relu())


def feeds_forward(kernels, inputs, count, width):
    x, residual = inputs.normal(count, width, deviation=30), inputs.normal(count, width, deviation=0.1)
    gain, shift = (inputs.normal(2, width)[0].contiguous() for _ in range(2))
    # Not in the inputs' layout, which may repeat one row: every output would then share one rounding error.
    normal = partial(torch.randn, generator=inputs.generator)
    first, second = (
        (normal(outputs, size) * size**-0.5, normal(outputs))
        for size, outputs in ((width, 4 * width), (4 * width, width))
    )
    expand, contract = Int8Layer(kernels, x.dtype, *first, "gelu"), Int8Layer(kernels, x.dtype, *second, "none")
    found = expand.linear(x, residual, (gain, shift, 1e-5), contract)
    normed = F.layer_norm(x.float(), [width], gain.float(), shift.float())
    expected = F.linear(F.gelu(F.linear(normed, *first)), *second) + residual
    assert (found - expected).norm() < 0.025 * expected.norm()
    assert torch.equal(expand.linear(x[-1:], residual[-1:], (gain, shift, 1e-5), contract), found[-1:])


def test_a_feed_forward_block_is_near_the_exact_one_and_its_rows_are_independent(kernels):
    @holds(kernels, count=COUNTS, width=WIDTHS)
    def _(inputs, count, width):
        feeds_forward(kernels, inputs, count, width)


def test_a_row_of_zeros_gives_the_bias(kernels):
    dtype = KINDS[kernels.kind]
    layer = Int8Layer(kernels, dtype, torch.eye(16) * torch.arange(16), torch.arange(16.0), "none")
    assert layer.linear(torch.zeros(3, 16, dtype=dtype)).tolist() == [list(range(16))] * 3


def test_norm_and_rotation_property(kernels):
    @holds(kernels, count=COUNTS, width=WIDTHS, shared=st.booleans())
    def _(inputs, count, width, shared):
        x = inputs.normal(2, count, 2 * width) + 20
        gain, shift = (inputs.normal(2, 2 * width)[0].contiguous() for _ in range(2))
        expected = F.layer_norm(x.double(), gain.shape, gain.double(), shift.double(), 0.1)
        agrees(rows.normalise(kernels, x, gain, shift, 0.1), expected)

        whole = inputs.normal(2, count, 4 * width).contiguous()
        before, angles = whole.double(), inputs.normal(2, count, width).double()[0 if shared else slice(None)]
        turns = torch.stack([angles.cos().tile(2), torch.cat([-angles.sin(), angles.sin()], -1)], -2)
        rows.rotate_in_place(kernels, whole[..., 2 * width :], turns.to(x.dtype))
        turned = torch.complex(*before[..., 2 * width :].chunk(2, -1)) * torch.exp(1j * angles)
        agrees(whole, torch.cat([before[..., : 2 * width], turned.real, turned.imag], -1))


def attended(query, key, value, heads, bias):
    split = (x.double().unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    mask = None if bias is None else bias.double()[:, None, None]
    return F.scaled_dot_product_attention(*split, mask, scale=1).transpose(1, 2).flatten(2)


def test_attention_property(kernels):
    @holds(
        kernels,
        counts=st.tuples(COUNTS, COUNTS),
        heads=st.integers(1, 3),
        sizes=st.tuples(WIDTHS, WIDTHS),
        unused=SHARES,
    )
    def _(inputs, counts, heads, sizes, unused):
        query, key = (inputs.normal(2, count, heads * sizes[0], deviation=0.6) for count in counts)
        value = inputs.normal(2, counts[1], heads * sizes[1])
        bias = None if unused is None else inputs.bias(2, counts[1], unused=unused)
        agrees(rows.attend(kernels, query, key, value, heads, bias), attended(query, key, value, heads, bias))


@pytest.mark.parametrize("width", [112, 224, 448, 896, 144, 288, 576, 1152])
def test_the_widths_of_the_larger_encoders(kernels, width):
    inputs = Inputs(KINDS[kernels.kind])
    for size, outputs in ((width, 4 * width), (4 * width, width)):
        x, weight, bias = exactly_quantised(inputs, kernels, outputs, (8, size))
        # The first row and output reach the largest sum that an accumulator can meet.
        x[0, 1:], weight[0] = x[0, 1].item(), weight[0, 0].item()
        found = Int8Layer(kernels, x.dtype, weight, bias, "none").linear(x)
        agrees(found, F.linear(x.double(), weight.double(), bias.double()), 3e-4)
    x, (gain, shift) = inputs.normal(5, width) + 20, inputs.normal(2, width)
    expected = F.layer_norm(x.double(), [width], gain.double(), shift.double(), 1e-6)
    agrees(rows.normalise(kernels, x, gain, shift, 1e-6), expected)
    feeds_forward(kernels, inputs, 5, width)


@pytest.mark.parametrize("keys", [16, 64, 196, 256])
@pytest.mark.parametrize("width", [64, 80, 96])
def test_the_heads_and_windows_of_the_larger_encoders(kernels, width, keys):
    inputs, heads = Inputs(KINDS[kernels.kind]), 2
    query, key, value = inputs.normal(2, keys, 3 * heads * width, deviation=0.5).chunk(3, -1)
    pooled = query[:, ::4]
    agrees(rows.attend(kernels, pooled, key, value, heads, None), attended(pooled, key, value, heads, None))
    shared = *inputs.normal(2, 110, heads * width, deviation=0.5), inputs.bias(2, 110, unused=0.3)
    joined = (torch.cat([own, x.expand(2, -1, -1)], 1) for own, x in ((key, shared[0]), (value, shared[1])))
    expected = attended(query, *joined, heads, F.pad(shared[2], (keys, 0)))
    agrees(rows.attend(kernels, query, key, value, heads, None, shared), expected)


def test_neighborhood_attention_property(kernels):
    @holds(
        kernels,
        grid=st.tuples(st.integers(1, 2), st.integers(1, 18), st.integers(1, 18)),
        window=st.sampled_from([13, 1, 3, 10**9 + 1]),
        scale=st.sampled_from([None, -0.1, 0]),
        count=st.sampled_from([None, 0, 1, 200]),
        unused=SHARES,
        share=SHARES,
    )
    def _(inputs, grid, window, scale, count, unused, share):
        grids, extras = [inputs.normal(*grid, size) for size in (32, 32, 80)], [None] * 3
        if count is not None:
            bias = None if unused is None else inputs.bias(grid[0], count, unused=unused)
            extras = [inputs.normal(grid[0], count, 32), inputs.normal(grid[0], count, 80), bias]
        active = None if share is None else inputs.flags(*grid, share=share)
        arguments = *grids, window, scale, "query", *extras, active
        agrees(neighborhood_attention(*arguments, backend="cpu"), oracles.attention(*arguments))


def test_neighborhood_attention_with_huge_logits(kernels):
    inputs = Inputs(KINDS[kernels.kind])
    grids = [*(inputs.whole(1, 20, 21, 32, step=16) for _ in range(2)), inputs.normal(1, 20, 21, 16)]
    extras = inputs.whole(1, 200, 32, step=16), inputs.normal(1, 200, 16), inputs.bias(1, 200, unused=0.5)
    extras[0][extras[2] == -math.inf] = math.nan
    found = neighborhood_attention(*grids, 13, 1.0, "query", *extras, backend="cpu")
    agrees(found, oracles.attention(*grids, 13, 1.0, "query", extras[0].nan_to_num(), *extras[1:]), 1e-3)


def test_other_variants_are_refused_by_name(kernels):
    grid = Inputs(KINDS[kernels.kind]).normal(1, 3, 3, 16)
    with pytest.raises(BackendError, match="multiples of 16"):
        neighborhood_attention(grid, grid, grid[..., :5], backend="cpu")
    with pytest.raises(BackendError, match='no kernel for normalize="key"'):
        neighborhood_attention(grid, grid, grid, normalize="key", backend="cpu")
