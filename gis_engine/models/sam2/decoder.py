"""SAM's mask decoder, on a list of image tokens instead of the whole grid."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.models.layers import Dense, attend
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.tokens import Selection
from gis_engine.models.sam2.weights import Weights, scaled

_HEADS = 8


class Decoded(NamedTuple):
    """Four candidate masks for each of K objects: one for clear prompts, then three for ambiguous ones."""

    image: Tensor  # [K, R, 256]
    mask_tokens: Tensor  # [K, 4, 256]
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

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        """query and residual `[K, N, 256]`, key and value `[K, M, 256]`, bias `[K, M]` -> `[K, N, 256]`."""
        return self.output(attend(self.query(query), self.key(key), self.value(value), _HEADS, bias), residual)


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

    def __init__(self, weights: Weights) -> None:
        super().__init__()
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
        placed_tokens, placed_image = tokens, image + image_encoding
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, TwoWayLayer)
            residual = tokens if depth else None
            tokens = layer.norm1(layer.among_tokens(placed_tokens, placed_tokens, tokens, token_bias, residual))
            tokens = layer.norm2(layer.from_image(tokens + encoding, placed_image, image, image_bias, tokens))
            tokens = layer.norm3(layer.contract(layer.expand(tokens), tokens))
            placed_tokens = tokens + encoding
            image = layer.norm4(layer.from_tokens(placed_image, placed_tokens, tokens, token_bias, image))
            placed_image = image + image_encoding
        tokens = self.norm(self.final_attention(placed_tokens, placed_image, image, image_bias, tokens))
        hyperweights = torch.stack([head(tokens[:, 2 + i]) for i, head in enumerate(self.hypernetworks)], 1)
        predicted_iou = self.iou_head(tokens[:, 1]).float().sigmoid()
        object_score = self.object_score_head(tokens[:, 0])[:, 0].float()
        return Decoded(image, tokens[:, 2:6], hyperweights, predicted_iou, object_score)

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
