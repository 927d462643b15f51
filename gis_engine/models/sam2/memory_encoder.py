"""From a frame's embedding and an object's mask to the 64-channel grid that later frames attend to."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.masks.views import crop_box
from gis_engine.models.layers import Dense, FeedForward
from gis_engine.models.sam2.tokens import AllTokens, Selection
from gis_engine.models.sam2.weights import Weights, scaled
from gis_engine.ops.fusion import fused

# A probability of 1 in 400, which moves the input by less than bf16 resolves.
_NEGLIGIBLE = -6
# SAM 2 was trained with probabilities spread from minus this to plus this.
MASK_SCALE = 10
NORM_EPS = 1e-6


class NarrowDownsampler(nn.Module):
    """Convolution, layer norm and GELU on planes: with few channels, channels-last would not vectorise."""

    weight: Tensor
    bias: Tensor
    gain: Tensor
    shift: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        # Filters centred across their outputs leave the norm only the variance to divide by.
        for name in ("weight", "bias"):
            tensor = weights[f"conv.{name}"]
            self.register_buffer(name, tensor - tensor.mean(0))
        self.register_buffer("gain", weights["layer_norm.weight"][:, None, None])
        self.register_buffer("shift", weights["layer_norm.bias"][:, None, None])

    def forward(self, planes: Tensor) -> Tensor:
        """`[K, C, H, W]` -> `[K, 4 C, H / 2, W / 2]`."""
        x = F.conv2d(planes, self.weight, self.bias, stride=2, padding=1).contiguous().float()
        x = x * x.square().mean(1, keepdim=True).add_(NORM_EPS).rsqrt_()
        return F.gelu(x.mul_(self.gain).add_(self.shift).to(planes.dtype))


class FuserBlock(nn.Module):
    """A ConvNeXt block."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.mix = weights.conv("depthwise_conv", stride=1, padding=3, groups=256)
        contract = Dense(*scaled(weights.affine("pointwise_conv2"), weights["scale"]))
        self.mlp = FeedForward(weights.norm("layer_norm", NORM_EPS), weights.dense("pointwise_conv1", "gelu"), contract)

    def forward(self, x: Tensor, rows: Selection) -> Tensor:
        """`[K, H, W, 256]` -> the same. A token that `rows` leaves out takes its proxy's update."""
        if isinstance(rows, AllTokens):
            return self.mlp(self.mix(x), x)
        return rows.spread(self.mlp(rows.gather(self.mix(x).flatten(1, 2)), None)).view(x.shape).add_(x)


class MemoryEncoder(nn.Module):
    occlusion_embedding: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.register_buffer("occlusion_embedding", weights["occlusion_spatial_embedding_parameter"][0])
        weights = weights / "memory_encoder"
        shrink = weights / "mask_downsampler.layers"
        self.narrow = nn.Sequential(NarrowDownsampler(shrink / 0), NarrowDownsampler(shrink / 1))
        self.wide = nn.Sequential()
        for layer in (shrink / 2, shrink / 3):
            self.wide.extend([layer.conv("conv", stride=2, padding=1), layer.norm("layer_norm", NORM_EPS), nn.GELU()])
        self.from_mask = weights.dense("mask_downsampler.final_conv")
        self.from_frame = weights.dense("feature_projection")
        self.fuser = nn.ModuleList(FuserBlock(weights / "memory_fuser.layers" / i) for i in range(2))
        self.project = weights.dense("projection")
        self._empty: dict[tuple[int, int], Tensor] = {}  # the embedding of no mask, by grid

    def embed(self, probability: Tensor) -> Tensor:
        """`[K, 16 H, 16 W]` -> `[K, H, W, 256]`."""
        planes = self.narrow((2 * MASK_SCALE * probability - MASK_SCALE).to(self.occlusion_embedding.dtype)[:, None])
        return self.from_mask(self.wide(planes.permute(0, 2, 3, 1).contiguous()))

    @fused("gis_engine.models.sam2.kernels.memory_encoder:embed_logits", slack=5)
    def embed_logits(self, logits: Tensor) -> Tensor:
        """`[K, 4 H, 4 W]` -> `[K, H, W, 256]`."""
        return self.embed(F.interpolate(logits[:, None], scale_factor=4, mode="bilinear").sigmoid_()[:, 0])

    def embed_cropped(self, logits: Tensor) -> Tensor:
        """As `embed_logits`, computing only the box outside which an object's probability is negligible."""
        size = logits.shape[1] // 4, logits.shape[2] // 4
        if size not in self._empty:
            self._empty[size] = self.embed(logits.new_zeros(1, 16 * size[0], 16 * size[1]))
        embedded = self._empty[size].repeat(len(logits), 1, 1, 1)
        for plane, result in zip(logits, embedded, strict=True):
            if (likely := plane.numpy() > _NEGLIGIBLE).any():
                (top, bottom), (left, right) = map(_token_span, crop_box(likely), size)
                part = self.embed_logits(plane[None, 4 * top : 4 * bottom, 4 * left : 4 * right])[0]
                # A crop's first row and column have seen padding that the whole grid does not have there.
                down, across = int(top > 0), int(left > 0)
                result[top + down : bottom, left + across : right] = part[down:, across:]
        return embedded

    def forward(self, embedding: Tensor, mask: Tensor, present: Tensor, rows: Selection) -> Tensor:
        """The frame's embedding `[N, 256]`, the masks' `[K, H, W, 256]`, present bool `[K]` -> `[K, H, W, 64]`."""
        x = mask + self.from_frame(embedding).view(mask.shape[1:])
        for block in self.fuser:
            x = block(x, rows)
        memory = self.project(x)
        return torch.where(present[:, None, None, None], memory, memory + self.occlusion_embedding)


def _token_span(span: slice, tokens: int) -> tuple[int, int]:
    """The tokens that a span of logits reaches, and one before. Lengths repeat, as each new one compiles a kernel."""
    start, stop = (span.start - 1) // 4 - 1, span.stop // 4 + 2
    length = min(-(-(stop - start) // 4) * 4, tokens)
    start = min(max(start, 0), tokens - length)
    return start, start + length
