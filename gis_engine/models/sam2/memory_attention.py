"""The four layers that condition a frame's tokens on what the memory bank holds."""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from gis_engine.models.layers import Dense, FeedForward, attend, normed_and_rotated, rotate
from gis_engine.models.sam2 import positions
from gis_engine.models.sam2.memory_bank import RECENT_POINTERS, Readout
from gis_engine.models.sam2.positions import split_pairs
from gis_engine.models.sam2.tokens import Selection, look_up, rows_needed, take, used_first
from gis_engine.models.sam2.weights import Weights, chain, scaled, side_by_side
from gis_engine.ops import neighborhood_attention
from gis_engine.ops.branches import together
from gis_engine.ops.fusion import fused

_WIDTH, _MEMORY_WIDTH = 256, 64
_SCALE = _WIDTH**-0.5
# SAM 2 adds the queries' positional encoding at this strength.
_QUERY_ENCODING_WEIGHT = 0.1


class Layer(nn.Module):
    """Value and output projections are folded into one that follows the attention, so values stay narrow."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        own, cross = weights / "self_attn", weights / "cross_attn_image"
        self.norm1, self.norm2, norm3 = (weights.norm(f"layer_norm{i}") for i in (1, 2, 3))
        own_query = scaled(split_pairs(own.affine("q_proj")), _SCALE)
        self.own_query_key = Dense(*side_by_side(own_query, split_pairs(own.affine("k_proj"))))
        self.own_output = Dense(*chain(own.affine("v_proj"), own.affine("o_proj")))
        self.query = Dense(*scaled(split_pairs(cross.affine("q_proj")), _SCALE))
        self.key = Dense(*split_pairs(cross.affine("k_proj")))
        self.output = Dense(*chain(cross.affine("v_proj"), cross.affine("o_proj")))
        self.mlp = FeedForward(norm3, weights.dense("linear1", "relu"), weights.dense("linear2"))

    def ask(self, x: Tensor, rope: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """x `[K, R, 256]`, rope `[K, R, 2, 256]`, bias `[K, R]` -> x after self-attention, and its queries."""
        normed, query, key = normed_and_rotated(self.norm1, self.own_query_key, x, rope)
        x = self.own_output(attend(query, key, normed, 1, bias), x)
        return x, normed_and_rotated(self.norm2, self.query, x, rope)[1]

    def feed_forward(self, x: Tensor, recalled: Tensor) -> Tensor:
        """x `[K, R, 256]`, the cross-attention's result `[K, R, 64]` -> `[K, R, 256]`."""
        x = self.output(recalled, x)
        return self.mlp(x, x)


class MemoryAttentionLayers(nn.Module):
    """The weights, which all grids share."""

    temporal_encodings: Tensor  # [7, 64]

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(weights / "memory_attention.layers" / i) for i in range(4))
        self.norm = weights.norm("memory_attention.layer_norm")
        self.encode_age = weights.dense("temporal_positional_encoding_projection_layer")
        self.register_buffer("temporal_encodings", weights["memory_temporal_positional_encoding"].flatten(1))

    def each_layer(self) -> list[Layer]:
        return cast(list[Layer], list(self.layers))


class Keys(NamedTuple):
    """Each layer's keys for the neighbour's grid and for M further tokens. The layers share the values."""

    neighbor: list[Tensor]  # [K, H, W, 256]
    extra: list[Tensor]  # [K, M, 256]
    extra_value: Tensor  # [K, M, 64]
    extra_bias: Tensor  # [K, M]


class _ExtraKeys(NamedTuple):
    """M keys that every query sees, beside its window of the neighbour frame."""

    value: Tensor  # [K, M, 64]
    encoding: Tensor  # [K, M, 64] of place and time, added to make the keys
    tokens: Tensor  # [K, M] rows of the RoPE table
    bias: Tensor  # [K, M]


class MemoryAttention(nn.Module):
    """The layers on one grid of H x W = N tokens. Without `static_shapes`, unused memory tokens are dropped."""

    full_precision = ("age_frequencies",)
    age_frequencies: Tensor  # [128]
    query_encoding: Tensor  # [N, 256]
    memory_encoding: Tensor  # [N, 64]
    rope: Tensor  # [N + 1, 2, 256]

    def __init__(self, shared: MemoryAttentionLayers, height: int, width: int, window: int, static_shapes: bool):
        super().__init__()
        self.shared, self._window, self._static_shapes = shared, window, static_shapes
        tables = {
            "age_frequencies": positions.frequencies(_WIDTH // 4).repeat_interleave(2) / RECENT_POINTERS,
            "query_encoding": _QUERY_ENCODING_WEIGHT * positions.sine_table(height, width, _WIDTH),
            "memory_encoding": positions.sine_table(height, width, _MEMORY_WIDTH),
            "rope": positions.rope_table(height, width, _WIDTH),
        }
        for name, table in tables.items():
            self.register_buffer(name, table.contiguous())

    def forward(self, embedding: Tensor, queries: Selection, read: Callable[[], Readout]) -> Tensor:
        """The frame's embedding `[N, 256]` -> the rows of `queries`, `[K, R, 256]`."""
        layers, rope, active = self.shared.each_layer(), queries.look_up(self.rope[:-1]), queries.selected()
        bias = queries.key_bias(embedding.dtype)

        def open_frame() -> tuple[Tensor, Tensor]:
            # Until the memory is read, objects that run the same tokens do not differ.
            alike = queries.distinct()
            x = alike.look_up(embedding) + alike.look_up(self.query_encoding)
            return layers[0].ask(x, rope if alike is queries else rope[:1], bias)

        (x, query), (memory, keys) = together(open_frame, lambda: (memory := read(), self.keys(memory)))
        grid = memory.neighbor.shape[:3]
        x = x.expand(grid[0], -1, -1)
        for depth, layer in enumerate(layers):
            if depth:
                x, query = layer.ask(x, rope, bias)
            recalled = neighborhood_attention(
                queries.spread(query).unflatten(1, grid[1:]),
                keys.neighbor[depth],
                memory.neighbor,
                window=self._window,
                scale=1.0,
                extra_key=keys.extra[depth],
                extra_value=keys.extra_value,
                extra_bias=keys.extra_bias,
                active=None if active is None else active.view(grid),
            )
            x = layer.feed_forward(x, queries.gather(recalled.flatten(1, 2)))
        return self.shared.norm(x)

    @fused("gis_engine.models.sam2.kernels.keys:keys")
    def keys(self, memory: Readout) -> Keys:
        neighbor_encoding = self.memory_encoding + self.shared.temporal_encodings[memory.neighbor_time][:, None]
        neighbor = memory.neighbor + neighbor_encoding.view(memory.neighbor.shape)
        parts = zip(self._frame_keys(memory), self._pointer_keys(memory), strict=True)
        extras = _ExtraKeys(*(torch.cat(part, 1) for part in parts))
        extra, extra_rope = extras.value + extras.encoding, look_up(self.rope, extras.tokens)
        neighbor_rope, layers = self.rope[:-1].unflatten(0, neighbor.shape[1:3]), self.shared.each_layer()
        return Keys(
            [rotate(layer.key(neighbor), neighbor_rope) for layer in layers],
            [rotate(layer.key(extra), extra_rope) for layer in layers],
            extras.value,
            extras.bias,
        )

    def _frame_keys(self, memory: Readout) -> _ExtraKeys:
        value, tokens, time, bias = memory.value, memory.tokens, memory.time, memory.bias
        if not self._static_shapes:
            order = used_first(bias > -torch.inf)[:, : rows_needed(bias)]
            value, (tokens, time, bias) = take(value, order), (x.gather(1, order) for x in (tokens, time, bias))
        encoding = look_up(self.memory_encoding, tokens) + look_up(self.shared.temporal_encodings, time)
        return _ExtraKeys(value, encoding, tokens, bias)

    def _pointer_keys(self, memory: Readout) -> _ExtraKeys:
        """Each object pointer as four keys of 64 channels, which have an age but no place."""
        pieces = _WIDTH // _MEMORY_WIDTH
        angles = memory.pointer_ages[..., None] * self.age_frequencies
        encoding = self.shared.encode_age(torch.cat([angles.sin(), angles.cos()], -1).to(memory.pointers.dtype))
        value = memory.pointers.view(angles.shape[0], -1, _MEMORY_WIDTH)
        bias = memory.pointer_bias.repeat_interleave(pieces, 1)
        unrotated = torch.full_like(bias, len(self.rope) - 1, dtype=torch.int64)
        return _ExtraKeys(value, encoding.repeat_interleave(pieces, 1), unrotated, bias)
