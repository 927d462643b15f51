"""The keys of the memory attention's four layers. Definition: `MemoryAttention.keys`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models.layer_kernels import stacked
from gis_engine.models.sam2.memory_attention import Keys, MemoryAttention
from gis_engine.models.sam2.memory_bank import Readout
from gis_engine.ops import gpu
from gis_engine.ops.fused import linear
from gis_engine.ops.fused.parts import span
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, store_rows

_ROWS = 32


def keys(attention: MemoryAttention, memory: Readout) -> Keys:
    shared, (objects, height, width, channels) = attention.shared, memory.neighbor.shape
    tokens, frames, pieces = height * width, memory.value.shape[1], memory.pointers[0].numel() // channels
    placed = memory.value.new_empty(objects, tokens + frames + pieces, channels)
    places = memory.tokens.new_empty(placed.shape[:2], dtype=torch.int32)
    value = placed.new_empty(objects, frames + pieces, channels)
    bias = placed.new_empty(value.shape[:2], dtype=torch.float32)
    tables: tuple[Tensor, ...] = attention.memory_encoding, shared.temporal_encodings, attention.age_frequencies
    launch(
        _place,
        [sum(gpu.count_blocks(count, _ROWS) for count in (tokens, frames, pieces)), objects],
        *(tensor.contiguous() for tensor in memory),
        *(*tables, shared.encode_age.weight, shared.encode_age.bias, placed, places, value, bias),
        *(tokens, frames, pieces),
        ROWS=_ROWS,
    )
    weights = stacked([layer.key for layer in shared.each_layer()])
    by_layer = linear.held(placed, *weights, turns=attention.rope, tokens=places).split(linear.ROTATED, -1)
    neighbor = [key[:, :tokens].unflatten(1, (height, width)) for key in by_layer]
    return Keys(neighbor, [key[:, tokens:] for key in by_layer], value, bias)


@triton.jit(do_not_specialize=["count", "frames", "pieces"])
def _place(
    neighbor: tl.tensor,  # first the fields of a `Readout`
    neighbor_time: tl.tensor,
    frame_value: tl.tensor,
    frame_tokens: tl.tensor,
    frame_time: tl.tensor,
    frame_bias: tl.tensor,
    pointers: tl.tensor,
    pointer_ages: tl.tensor,
    pointer_bias: tl.tensor,
    by_place: tl.tensor,
    by_time: tl.tensor,
    frequencies: tl.tensor,
    age_weight: tl.tensor,
    age_bias: tl.tensor,
    placed: tl.tensor,  # [K, count + frames + pieces, 64]: values with their encodings
    places: tl.tensor,  # each one's row of the RoPE table
    value: tl.tensor,  # [K, frames + pieces, 64]
    bias: tl.tensor,
    count: int,
    frames: int,
    pieces: int,
    ROWS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    tile, image, extras = tl.program_id(0), tl.program_id(1), frames + pieces
    after_neighbor = tile - tl.cdiv(count, ROWS)
    after_frames = after_neighbor - tl.cdiv(frames, ROWS)
    if after_neighbor < 0:
        row = span(tile, ROWS)
        present, token = row < count, row
        values = load_rows(neighbor + (image * count + row) * 64, present, 0, 64, 64)
        encoding = load_rows(by_place + row * 64, present, 0, 64, 64)
        encoding += tl.load(by_time + tl.load(neighbor_time + image) * 64 + tl.arange(0, 64))[None, :]
        weight = tl.zeros((ROWS,), tl.float32)
    elif after_frames < 0:
        own = span(after_neighbor, ROWS)
        present, row, slot = own < frames, count + own, image * frames + own
        token = tl.load(frame_tokens + slot, present, other=0).to(tl.int32)
        values = load_rows(frame_value + slot * 64, present, 0, 64, 64)
        encoding = load_rows(by_place + token * 64, present, 0, 64, 64)
        encoding += load_rows(by_time + tl.load(frame_time + slot, present, other=0) * 64, present, 0, 64, 64)
        weight = tl.load(frame_bias + slot, present, other=0.0)
    else:
        own = span(after_frames, ROWS)
        present, row, slot = own < pieces, count + frames + own, image * pieces + own
        token = tl.zeros((ROWS,), tl.int32) + count
        values = load_rows(pointers + slot * 64, present, 0, 64, 64)
        channel, sums = tl.arange(0, 64), tl.zeros((ROWS, 64), tl.float32)
        age = tl.load(pointer_ages + slot // 4, present, other=0).to(tl.float32)
        for step in tl.range(128 // 16, num_stages=1):
            angles = age[:, None] * tl.load(frequencies + span(step, 16))[None, :]
            weights = age_weight + channel[None, :] * 256 + span(step, 16)[:, None]
            sums = tl.dot(tl.sin(angles).to(values.dtype), tl.load(weights), sums)
            sums = tl.dot(tl.cos(angles).to(values.dtype), tl.load(weights + 128), sums)
        encoding = (sums + tl.load(age_bias + channel)[None, :]).to(values.dtype)
        weight = tl.load(pointer_bias + slot // 4, present, other=0.0)
    store_rows(placed + (image * (count + extras) + row) * 64, present, 0, values + encoding, 64)
    tl.store(places + image * (count + extras) + row, token, present)
    extra, is_extra = image * extras + row - count, present & (row >= count)
    store_rows(value + extra * 64, is_extra, 0, values, 64)
    tl.store(bias + extra, weight, is_extra)
