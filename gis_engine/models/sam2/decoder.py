"""SAM's mask decoder, on a list of image tokens instead of the whole grid."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.models.layers import Dense, Norm, attend, projections
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.tokens import Selection, take
from gis_engine.models.sam2.weights import Weights, scaled
from gis_engine.ops.fusion import fused

_HEADS = 8
_KERNELS = "gis_engine.models.sam2.kernels.decoder"


class Decoded(NamedTuple):
    """Four candidate masks for each of K objects: one for clear prompts, then three for ambiguous ones."""

    image: Tensor  # [K, R, 256]
    pointers: Tensor  # [K, 4, 256] the object pointers, each a summary of its candidate
    hyperweights: Tensor  # [K, 4, 32] from the hypernetworks; each turns the upscaled image into logits
    predicted_iou: Tensor  # [K, 4]
    object_score: Tensor  # [K] logit of the object being in view


class DecoderOutputs(NamedTuple):
    """What the decoder said of the chosen candidate, besides its mask."""

    pointer: Tensor  # [K, 256]
    predicted_iou: Tensor  # [K]
    object_score: Tensor  # [K]


class Attention(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        query = weights.affine("q_proj")
        self.query = Dense(*scaled(query, (len(query[1]) // _HEADS) ** -0.5))
        self.key, self.value, self.output = (weights.dense(f"{name}_proj") for name in "kvo")

    def forward(self, projected: Sequence[Tensor], bias: Tensor | None, residual: Tensor | None, norm: Norm) -> Tensor:
        """Queries `[K, N, C]` with keys and values `[K, M, C]`, bias `[K, M]`, residual `[K, N, 256]` -> its shape."""
        query, key, value = projected
        return self.output.then_norm(attend(query, key, value, _HEADS, bias), residual, norm)


class TwoWayLayer(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.among_tokens = Attention(weights / "self_attn")
        self.from_image = Attention(weights / "cross_attn_token_to_image")
        self.from_tokens = Attention(weights / "cross_attn_image_to_token")
        self.expand, self.contract = weights.dense("mlp.proj_in", "relu"), weights.dense("mlp.proj_out")
        self.norm1, self.norm2, self.norm3, self.norm4 = (weights.norm(f"layer_norm{i}") for i in (1, 2, 3, 4))


class MaskDecoder(nn.Module):
    output_tokens: Tensor

    def __init__(self, weights: Weights, to_pointer: nn.Sequential) -> None:
        super().__init__()
        self.to_pointer = to_pointer
        names = ("obj_score_token", "iou_token", "mask_tokens")
        self.register_buffer("output_tokens", torch.cat([weights[f"{name}.weight"] for name in names]))
        self.layers = nn.ModuleList(TwoWayLayer(weights / "transformer.layers" / i) for i in range(2))
        self.final_attention = Attention(weights / "transformer.final_attn_token_to_image")
        self.norm = weights.norm("transformer.layer_norm_final_attn")
        self.hypernetworks = nn.ModuleList(weights.head(f"output_hypernetworks_mlps.{i}") for i in range(4))
        self.iou_head, self.object_score_head = weights.head("iou_prediction_head"), weights.head("pred_obj_score_head")
        # A 2x2 transposed convolution with stride 2 is a linear layer with four outputs a channel.
        self.up8, self.up4 = (
            Dense(weights[f"{name}.weight"].permute(2, 3, 1, 0).flatten(0, 2), weights[f"{name}.bias"].tile(4))
            for name in ("upscale_conv1", "upscale_conv2")
        )
        self.up_norm = weights.norm("upscale_layer_norm", 1e-6)

    def forward(
        self,
        image: Tensor,
        image_encoding: Tensor,
        prompts: Tensor,
        image_bias: Tensor | None = None,
        prompt_bias: Tensor | None = None,
    ) -> Decoded:
        """Image tokens and their encoding `[K, R, 256]`, prompts `[K, P, 256]`, biases `[K, R]` and `[K, P]`."""
        tokens = encoding = torch.cat([self.output_tokens.expand(image.shape[0], -1, -1), prompts], 1)
        token_bias = None if prompt_bias is None else F.pad(prompt_bias, (len(self.output_tokens), 0))
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, TwoWayLayer)
            own, read, tell = layer.among_tokens, layer.from_image, layer.from_tokens
            projected = projections(tokens, encoding if depth else None, [own.query, own.key], [own.value])
            tokens = own(projected, token_bias, tokens if depth else None, layer.norm1)
            asked, *offered = projections(image, image_encoding, [tell.query, read.key], [read.value])
            tokens = read(projections(tokens, encoding, [read.query], []) + offered, image_bias, tokens, layer.norm2)
            tokens = layer.contract.then_norm(layer.expand(tokens), tokens, layer.norm3)
            image = tell(
                [asked, *projections(tokens, encoding, [tell.key], [tell.value])], token_bias, image, layer.norm4
            )
        read = self.final_attention
        offered = projections(image, image_encoding, [read.key], [read.value])
        tokens = read(projections(tokens, encoding, [read.query], []) + offered, image_bias, tokens, self.norm)
        return Decoded(image, *self.heads(tokens))

    @fused(f"{_KERNELS}:heads", floor=1)
    def heads(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The output tokens `[K, 6 or more, 256]` -> the fields of `Decoded` after its image."""
        hyperweights = torch.stack([head(tokens[:, 2 + i]) for i, head in enumerate(self.hypernetworks)], 1)
        predicted_iou = self.iou_head(tokens[:, 1]).float().sigmoid()
        object_score = self.object_score_head(tokens[:, 0])[:, 0].float()
        return self.to_pointer(tokens[:, 2:6].contiguous()), hyperweights, predicted_iou, object_score

    @fused(f"{_KERNELS}:upscale")
    def upscale(self, image: Tensor, features: Features, hyperweights: Tensor, height: int, rows: Selection) -> Tensor:
        """The image tokens `[K, R, 256]` of `rows`, hyperweights `[K, F, 32]` -> logits, fp32 `[K, F, 4 H, 4 W]`."""
        objects, count, _ = hyperweights.shape
        skip8, skip4 = rows.look_up(features.skip8[0]), rows.look_up(features.skip4[0])
        x = F.gelu(self.up_norm((self.up8(image) + skip8).view(objects, -1, 64)))
        x = F.gelu(self.up4(x).add_(skip4.view(objects, -1, 128))).view(objects, -1, 32)
        logits = (x @ hyperweights.mT).float().view(objects, -1, 16 * count)
        logits = rows.spread(logits).view(objects * height, -1, 2, 2, 2, 2, count)
        logits = logits.permute(0, 2, 4, 1, 3, 5, 6).reshape(objects, 4 * height, -1, count)
        return logits.permute(0, 3, 1, 2).contiguous()


@fused(f"{_KERNELS}:choose")
def choose(decoded: Decoded, absent_pointer: Tensor) -> tuple[Tensor, DecoderOutputs]:
    """The best of the three candidates for ambiguous prompts: its hyperweights `[K, 1, 32]`, and the rest."""
    choice, present = decoded.predicted_iou[:, 1:].argmax(1, keepdim=True) + 1, decoded.object_score > 0
    pointer = torch.where(present[:, None], take(decoded.pointers, choice)[:, 0], absent_pointer)
    outputs = DecoderOutputs(pointer, decoded.predicted_iou.gather(1, choice)[:, 0], decoded.object_score)
    return take(decoded.hyperweights, choice), outputs
