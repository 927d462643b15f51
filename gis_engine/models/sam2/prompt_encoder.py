"""Points, box corners and masks as the decoder's inputs."""

from enum import IntEnum

import torch
from torch import Tensor, nn

from gis_engine.models.sam2.weights import Weights


class PointKind(IntEnum):
    OUTSIDE = 0
    INSIDE = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3
    END = 4  # SAM's "not a point", which closes every list
    PADDING = 5  # ours: attended to by nothing


class PromptEncoder(nn.Module):
    kind_embeddings: Tensor
    no_mask: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        end = weights["not_a_point_embed.weight"]
        self.register_buffer("kind_embeddings", torch.cat([weights["point_embed.weight"], end, end]))
        self.register_buffer("no_mask", weights["no_mask_embed.weight"][0])
        self.embed_mask = nn.Sequential()
        mask = weights / "mask_embed"
        for i in (1, 2):
            self.embed_mask.extend([mask.conv(f"conv{i}", stride=2), mask.norm(f"layer_norm{i}", 1e-6), nn.GELU()])
        self.embed_mask.append(mask.dense("conv3"))

    def points(self, encodings: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """Positional encodings `[K, P, 256]` and `PointKind`s `[K, P]` -> tokens `[K, P, 256]`, their bias `[K, P]`."""
        tokens = (
            self.kind_embeddings[kinds]
            + encodings.to(self.kind_embeddings.dtype) * (kinds < PointKind.END.value)[..., None]
        )
        bias = torch.where(kinds == PointKind.PADDING.value, -torch.inf, 0.0)
        return tokens, bias.to(tokens.dtype)

    def no_points(self, objects: int) -> Tensor:
        """The tokens that SAM 2 was trained to see on a frame without points: `[K, 2, 256]`."""
        return self.kind_embeddings[PointKind.END.value].expand(objects, 2, -1)

    def mask(self, logits: Tensor) -> Tensor:
        """`[K, 4 H, 4 W]` -> what to add to each token, `[K, N, 256]`."""
        return self.embed_mask(logits.to(self.no_mask.dtype)[..., None]).flatten(1, 2)
