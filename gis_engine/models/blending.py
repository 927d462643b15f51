"""Blending a round with the last one, each object by itself."""

import torch
from torch import Tensor, nn

from gis_engine.ops.fusion import fused

# Blending sigmoid(2 x) in place of sigmoid(x) lets the surer round win where the two disagree.
SHARPNESS = 2
# Past this a probability is 1 in fp32, and the odds stay far from overflow.
SUREST = 16


class Blend(nn.Module):
    @fused("gis_engine.models.layer_kernels:blend")
    def forward(self, logits: Tensor, previous: Tensor, weight: Tensor) -> Tensor:
        """weight x logits + (1 - weight) x previous, as probabilities. Both are `[K, h, w]`, and weight is `[K]`."""
        weight = weight[:, None, None]
        new, old = ((SHARPNESS * x.clamp(-SUREST, SUREST)).exp() for x in (logits, previous))
        # From odds, since 1 - p would lose the small probabilities.
        new_outside, old_outside = weight / (1 + new), (1 - weight) / (1 + old)
        odds = (new * new_outside + old * old_outside) / (new_outside + old_outside)
        return torch.where(weight < 1, odds.log() / SHARPNESS, logits)
