"""The layers' own logic, on the CPU kernels and without them."""

import pytest
import torch
import torch.nn.functional as F

from gis_engine.models import layers
from tests.cpu_kinds import only  # noqa: F401
from tests.ops.inputs import Inputs

pytestmark = pytest.mark.parametrize("kind", ["avx2", None])


@pytest.fixture(autouse=True)
def _on_that_kind(only, kind):  # noqa: F811
    only(kind)


@pytest.mark.parametrize("has_residual", [True, False])
def test_a_feed_forward_block_takes_a_chunk_of_rows_at_a_time(monkeypatch, has_residual):
    monkeypatch.setattr(layers, "CPU_CHUNK", 4 * 64)
    inputs = Inputs()
    norm, first = inputs.normal(2, 16), (inputs.normal(64, 16), inputs.normal(64))
    second = inputs.normal(32, 64, deviation=0.1), inputs.normal(32)
    block = layers.FeedForward(layers.Norm(*norm, 1e-6), layers.Dense(*first, "gelu"), layers.Dense(*second))
    x, residual, seen = inputs.normal(2, 5, 16), inputs.normal(2, 5, 32) * has_residual, []
    block.expand.register_forward_hook(lambda module, given, result: seen.append(len(result)))
    expected = F.linear(F.gelu(F.linear(F.layer_norm(x, [16], *norm, 1e-6), *first)), *second) + residual
    torch.testing.assert_close(block(x, residual if has_residual else None), expected)
    assert seen == [4, 4, 2]


def test_rope_multiplies_each_pair_by_a_unit_complex_number():
    x, angles = Inputs().normal(2, 5, 32), Inputs(seed=1).normal(5, 16)
    turns = torch.stack([angles.cos().tile(2), torch.cat([-angles.sin(), angles.sin()], 1)], 1)
    expected = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
    torch.testing.assert_close(layers.rotate(x, turns), torch.cat([expected.real, expected.imag], -1))


@pytest.mark.parametrize("depth", [16, 5])
def test_shared_keys_join_each_images_own(depth):
    inputs = Inputs()
    query, key, value = (inputs.normal(2, 7, width, deviation=0.5) for width in (16, 16, depth))
    shared = inputs.normal(3, 16), inputs.normal(3, depth), inputs.normal(2, 3)
    weights = torch.cat([query @ key.mT, query @ shared[0].T + shared[2][:, None]], 2).softmax(2)
    expected = weights[..., :7] @ value + weights[..., 7:] @ shared[1]
    torch.testing.assert_close(
        layers.attend_with_shared(query, key, value, 1, (shared[0][None], shared[1][None], shared[2])), expected
    )
