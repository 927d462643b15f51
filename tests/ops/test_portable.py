"""What the portable path does on grids too large for test_kernels.py, and the work that it skips."""

import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from gis_engine.ops import global_transfer, local_distance, neighborhood_attention
from gis_engine.ops.attention import ATTENTION
from gis_engine.ops.attention import portable as attention
from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.attention.portable import run_masked
from gis_engine.ops.distance import DISTANCE
from gis_engine.ops.distance import portable as distance
from gis_engine.ops.transfer import TRANSFER
from gis_engine.ops.transfer import portable as transfer
from tests.ops import oracles
from tests.ops.conftest import Backend
from tests.ops.inputs import Inputs

PORTABLE = Backend("portable", "cpu", 0)
DTYPES = pytest.mark.parametrize("dtype", PORTABLE.dtypes, ids=str)


def attention_arguments(inputs, grid, share, unused=0.2):
    grids = [inputs.normal(*grid, 16) for _ in range(3)]
    extras = [inputs.normal(grid[0], 640, 16), inputs.normal(grid[0], 640, 16)]
    bias = inputs.bias(grid[0], 640, unused=unused)
    return (*grids, 13, None, "query", *extras, bias, inputs.flags(*grid, share=share))


def flops(run, operation, arguments):
    with FlopCounterMode(display=False) as counter:
        run(operation.empty_result(*arguments), *arguments)
    return counter.get_total_flops()


@DTYPES
@pytest.mark.parametrize("grid", [(2, 37, 45), (1, 6, 301), (1, 150, 9)], ids=str)
def test_many_tiles_and_bands(grid, dtype):
    inputs = Inputs(dtype)
    for share in (0.05, 0.9):
        arguments = attention_arguments(inputs, grid, share)
        PORTABLE.agrees(neighborhood_attention, oracles.attention, *arguments)
    PORTABLE.agrees(neighborhood_attention, oracles.attention, *arguments[:3], 13, None, "key")
    mask = inputs.flags(grid[0], 2, *grid[1:], share=0.003)
    PORTABLE.agrees(local_distance, oracles.distance, arguments[0] / 4, arguments[1] / 4, mask)


@DTYPES
@pytest.mark.parametrize("height", [64, 100])
def test_transfer_from_many_blocks_of_sources(height, dtype):
    inputs = Inputs(dtype)
    source, target = inputs.normal(1, height, 108, 8), inputs.normal(1, 9, 10, 8)
    PORTABLE.agrees(global_transfer, oracles.transfer, source, target, inputs.normal(1, height, 108, 3).abs())


def test_work_grows_with_the_window_not_the_grid():
    def cost(side):
        return flops(attention.run, ATTENTION, (*attention_arguments(Inputs(), (1, side, side), 1)[:6], *[None] * 4))

    assert cost(96) == pytest.approx(4 * cost(48), rel=0.05)


def test_idle_queries_and_unused_slots_cost_no_matmuls():
    def cost(share, unused):
        return flops(attention.run, ATTENTION, attention_arguments(Inputs(), (1, 40, 40), share, unused))

    assert cost(0, 0) == 0
    assert cost(0.1, 0) < 0.3 * cost(1, 0)
    assert cost(1, 0.9) < 0.6 * cost(1, 0)


def test_tiles_far_from_every_object_cost_no_matmuls():
    grid, mask = torch.zeros(1, 64, 64, 8), torch.zeros(1, 3, 64, 64, dtype=torch.bool)
    assert flops(distance.run, DISTANCE, (grid, grid, mask, 13)) == 0
    mask[0, 0, 30, 30] = True
    everywhere = flops(distance.run, DISTANCE, (grid, grid, ~mask, 13))
    assert 0 < flops(distance.run, DISTANCE, (grid, grid, mask, 13)) < 0.1 * everywhere


def test_off_the_cpu_nothing_depends_on_the_data():
    """Meta tensors hold no data, so any step that would stall a GPU or break a CUDA graph fails here."""
    arguments = attention_arguments(Inputs(torch.float16), (2, 9, 20), 0.5)
    calls = [
        (attention.run, ATTENTION, arguments),
        (attention.run, ATTENTION, (*arguments[:5], "key", None, None, None, arguments[-1])),
        (distance.run, DISTANCE, (*arguments[:2], arguments[-1][:, None], 13)),
        (transfer.run, TRANSFER, arguments[:3]),
    ]
    for run, operation, given in calls:
        meta = [argument.to("meta") if isinstance(argument, torch.Tensor) else argument for argument in given]
        assert 0 < flops(run, operation, meta) < math.inf


def test_a_gpus_masked_form_of_attention():
    inputs = Inputs()
    grids, extras = (
        [inputs.normal(2, *shape, size) for size in sizes]
        for shape, sizes in [((9, 17), (16, 16, 8)), ((30,), (16, 8))]
    )
    arguments = *grids, 5, 0.3, "query", *extras, inputs.bias(2, 30, unused=0.3), inputs.flags(2, 9, 17, share=0.7)
    run_masked(result := torch.empty_like(grids[2]), AttentionCall(*arguments))
    torch.testing.assert_close(result.double(), oracles.attention(*arguments), atol=3e-5, rtol=3e-5)
