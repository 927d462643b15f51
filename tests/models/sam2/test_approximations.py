"""Each approximation against the plain computation that it stands for."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine import Engine, GisError
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.models.sam2.checkpoint import read_weights
from gis_engine.models.sam2.hiera import Block, far_bias_table
from gis_engine.models.sam2.memory_encoder import MemoryEncoder
from tests.cpu_kinds import only  # noqa: F401
from tests.runtimes.test_gpu_path import two_rounds


@pytest.fixture(scope="module")
def checkpoint(weights):
    return read_weights(weights)


def test_coarse_context_is_global_attention_where_each_2x2_is_alike(checkpoint):
    block = Block(checkpoint / "vision_encoder.backbone.blocks.5", 96, pools=False)
    coarse = torch.randn(2, 14, 21, 384, generator=torch.Generator().manual_seed(0))
    grid = coarse.repeat_interleave(2, 1).repeat_interleave(2, 2)
    found = block.near_and_far(grid, 14, far_bias_table(28, 42, 14))
    torch.testing.assert_close(found, block.on_grid(grid, None), atol=1e-3, rtol=1e-3)


def test_a_cropped_mask_embeds_as_the_whole_one(checkpoint):
    encoder = MemoryEncoder(checkpoint)

    @settings(max_examples=40)
    @given(st.integers(0, 55), st.integers(0, 71), st.integers(0, 30), st.integers(0, 30))
    def check(top, left, height, width):
        logits = torch.full((2, 56, 72), -16.0)
        part = logits[1, top : top + height, left : left + width]
        part.uniform_(-5, 16, generator=torch.Generator().manual_seed(top))
        torch.testing.assert_close(encoder.embed_cropped(logits), encoder.embed_logits(logits), atol=1e-3, rtol=1e-3)

    check()


@pytest.fixture(scope="module")
def exact(weights, clip):
    return two_rounds(Engine(weights=weights, device="cpu", quality="fast", precision="fp32"), clip)


@pytest.mark.parametrize("kind", ["avx512_bf16", "avx512_vnni", "avx_vnni", "avx2", None])
def test_every_kind_of_cpu_gives_the_masks_of_fp32(weights, clip, exact, only, kind):  # noqa: F811
    only(kind)
    engine = Engine(weights=weights, device="cpu", quality="fast", precision="int8" if kind else "auto")
    assert (engine.precision == "int8") == bool(kind)
    labels = two_rounds(engine, clip)
    assert min(region_similarity(labels == k, exact == k) for k in (1, 2)) > 0.98


def test_int8_without_its_kernels_says_how_to_get_them(only):  # noqa: F811
    only(None)
    with pytest.raises(GisError, match=r"int8 needs .* not built.*compiler"):
        Engine(device="cpu", precision="int8")
