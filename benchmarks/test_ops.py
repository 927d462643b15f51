"""The three operations beside their plain forms and compiled flex_attention, in one run, against targets.

It uses the GPU if there is one. Every baseline's result is first held against ours.
"""

from functools import partial

import pytest
import torch

from benchmarks import plain_ops
from benchmarks.footage import SMALL
from benchmarks.measure import DEVICE, peak_bytes, race, record_rate
from gis_engine.errors import BackendError
from gis_engine.ops import global_transfer, local_distance, neighborhood_attention

ON_GPU = DEVICE.type == "cuda"
GRID, CHANNELS = ((1, 32, 12), 16) if SMALL else ((1, 64, 108), 128)
TOKENS = GRID[1] * GRID[2]
PAIRS = TOKENS * 13**2
ROUNDS = 1 if SMALL else 30 if ON_GPU else 7
OVER_UNFOLD, OVER_FLEX, LESS_MEMORY = 20 if ON_GPU else 10, 2, 10
# Name: tile and block. A GPU's flex_attention wants blocks of 128.
FLEX_ORDERS = {"flex": ((1, GRID[2]), 128), "flex, tiled": ((32, 4), 128) if ON_GPU else ((8, 4), 32)}


@pytest.fixture(params=["bfloat16"] if SMALL else ["bfloat16", "float32"])
def normal(request):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=DEVICE).to(getattr(torch, request.param))


@pytest.fixture(params=["triton", "cuda"] if ON_GPU else ["cpu", "portable"])
def compete(request, benchmark):
    def run(operation, arguments, baselines, multiply_adds, rounds=ROUNDS):
        ours = partial(operation, *arguments, backend=request.param)
        baselines = {name: partial(baseline, *arguments) for name, baseline in baselines.items()}
        try:
            result = ours()
        except BackendError as error:
            if "self-check" in str(error):
                raise
            pytest.skip(str(error))
        tolerance = 0.05 if result.dtype == torch.bfloat16 else 1e-3
        for baseline in baselines.values():
            torch.testing.assert_close(baseline(), result, atol=tolerance, rtol=tolerance)
        megabytes = {name: round(peak_bytes(run) / 1e6, 3) for name, run in {"ours": ours, **baselines}.items()}
        benchmark.extra_info["peak_mb"] = megabytes
        ratios = race(benchmark, ours, baselines, rounds)
        record_rate(benchmark, multiply_adds, result.dtype)
        return ratios, megabytes

    return run


def meets(found, target):
    return SMALL or found >= target


def test_attention(compete, normal):
    grids = [normal(*GRID, CHANNELS) for _ in range(3)]
    compiler = "eager" if SMALL else "inductor"
    flex = {name: plain_ops.compiled_flex(grids[0], *order, compiler) for name, order in FLEX_ORDERS.items()}
    baselines = {"unfold": plain_ops.unfold_attention, **flex}
    ratios, _ = compete(neighborhood_attention, grids, baselines, PAIRS * 2 * CHANNELS)
    assert meets(ratios["unfold"], OVER_UNFOLD) and meets(min(ratios[name] for name in flex), OVER_FLEX)


def test_key_attention(compete, normal):
    grids = [normal(*GRID, size) for size in (CHANNELS, CHANNELS, 2)]
    operation = partial(neighborhood_attention, normalize="key")
    ratios, _ = compete(operation, grids, {"unfold": plain_ops.unfold_key_attention}, PAIRS * (CHANNELS + 2))
    assert meets(ratios["unfold"], OVER_UNFOLD)


def test_distance(compete, normal):
    """Two objects all over the grid, so that no tile can be skipped."""
    grids = [normal(*GRID, CHANNELS) * CHANNELS**-0.5 for _ in range(2)]
    mask = normal(1, 2, *GRID[1:]) > 0
    ratios, _ = compete(local_distance, [*grids, mask], {"unfold": plain_ops.unfold_distance}, PAIRS * CHANNELS)
    assert meets(ratios["unfold"], OVER_UNFOLD)


def test_transfer(compete, normal):
    """One object: 128 + 256 channels of values."""
    keys = [normal(*GRID, CHANNELS) * CHANNELS**-0.25 for _ in range(2)]
    arguments = [*keys, normal(*GRID, 3 * CHANNELS)]
    baselines = {"stored map": plain_ops.stored_transfer}
    ratios, megabytes = compete(global_transfer, arguments, baselines, TOKENS**2 * 4 * CHANNELS)
    assert meets(ratios["stored map"], 1) and meets(megabytes["stored map"] / megabytes["ours"], LESS_MEMORY)


@pytest.mark.parametrize("objects", [1] if SMALL else [1, 3])
def test_default_model_attention(compete, normal, objects):
    """A blob and strided active queries, with 800 extra keys, beside masked dense attention of all."""
    grid = (objects, 28, 56)
    grids = [normal(*grid, size) for size in (256, 256, 64)]
    extras = [normal(objects, 800, 256), normal(objects, 800, 64), normal(objects, 800).float()]
    active = torch.zeros(grid, dtype=torch.bool, device=DEVICE)
    active[:, ::4, ::4] = active[:, 3:18, 10:40] = True
    dense = plain_ops.masked_attention(grids[0], extras[2])
    arguments = [*grids, 13, None, "query", *extras, active]
    multiply_adds = int(active.sum()) * (13**2 + 800) * (256 + 64)
    ratios, _ = compete(neighborhood_attention, arguments, {"masked sdpa": dense}, multiply_adds, 5 * ROUNDS)
    assert meets(ratios["masked sdpa"], 1)
