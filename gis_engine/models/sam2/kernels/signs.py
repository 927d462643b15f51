"""Measuring a frame's mask. Definitions: `describe` and `measure` in `sam2/signs.py`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models.sam2.kernels.tokens import count_near
from gis_engine.models.sam2.memory_bank import Entry, MemoryBank
from gis_engine.models.sam2.signs import JUMP_TOKENS, OFF_OBJECT, SURE_LOGIT, Signs
from gis_engine.models.sam2.tokens import BLOCK, Selection
from gis_engine.ops import gpu
from gis_engine.ops.fused.parts import span, stages_that_fit
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, squares, store_rows

_BLOCK, _JUMP, _OFF_OBJECT, _SURE = map(tl.constexpr, (BLOCK, JUMP_TOKENS, OFF_OBJECT, SURE_LOGIT))
_TOKENS = 32  # in one program of `_tally`


def describe(embedding: Tensor, kept: Selection, height: int) -> tuple[Tensor, Tensor]:
    (objects, count), width = kept.tokens.shape, len(embedding) // height
    embedding, squares_across = embedding.contiguous(), width // BLOCK
    cells = height // BLOCK * squares_across
    mean, energy = (embedding.new_empty(length, dtype=torch.float32) for length in (256, 256 // 16))
    pooled = mean.new_empty(256, cells)
    sizes = {"CELLS": triton.next_power_of_2(cells), "ROWS": 512, "num_warps": 8}
    launch(_pool, [len(energy)], embedding, mean, pooled, energy, len(embedding), width, cells, **sizes)
    keys, thumbnail = embedding.new_empty(objects, count, 256), pooled.new_empty(objects, 256 * cells)
    grid = gpu.count_blocks(max(count, cells), 8), objects
    launch(
        _to_unit, grid, embedding, mean, pooled, energy, kept.tokens.contiguous(), keys, thumbnail, count, cells, ROWS=8
    )
    return keys, thumbnail


@triton.jit(do_not_specialize=["tokens", "width", "cells"])
def _pool(
    embedding: tl.tensor,
    mean: tl.tensor,
    pooled: tl.tensor,  # [256, cells]
    energy: tl.tensor,  # each program's sum of the squares in `pooled`
    tokens: int,
    width: int,
    cells: int,
    CELLS: tl.constexpr,
    ROWS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    first, channel, cell = tl.program_id(0) * 16, span(tl.program_id(0), 16), tl.arange(0, CELLS)
    sums = tl.zeros((ROWS, 16), tl.float32)
    for step in range(tl.cdiv(tokens, ROWS)):
        sums += load_rows(embedding + span(step, ROWS) * 256, span(step, ROWS) < tokens, first, 256, 16)
    centre = tl.sum(sums, 0) / tokens
    tl.store(mean + channel, centre)
    corner = (cell // (width // _BLOCK) * width + cell % (width // _BLOCK)) * _BLOCK
    means = tl.zeros((CELLS, 16), tl.float32)
    for down in tl.static_range(_BLOCK):
        for across in tl.static_range(_BLOCK):
            means += load_rows(embedding + (corner + down * width + across) * 256, cell < cells, first, 256, 16)
    means = tl.where((cell < cells)[:, None], means / (_BLOCK * _BLOCK) - centre[None, :], 0.0)
    tl.store(pooled + channel[None, :] * cells + cell[:, None], means, (cell < cells)[:, None])
    tl.store(energy + tl.program_id(0), tl.sum(squares(means), 0))


@triton.jit(do_not_specialize=["count", "cells"])
def _to_unit(
    embedding: tl.tensor,
    mean: tl.tensor,
    pooled: tl.tensor,
    energy: tl.tensor,
    tokens: tl.tensor,
    keys: tl.tensor,
    thumbnail: tl.tensor,
    count: int,
    cells: int,
    ROWS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    row, image = span(tl.program_id(0), ROWS), tl.program_id(1)
    token = tl.load(tokens + image * count + row, row < count, other=0)
    centred = load_rows(embedding + token * 256, row < count, 0, 256, 256) - tl.load(mean + tl.arange(0, 256))[None, :]
    store_rows(
        keys + (image * count + row) * 256, row < count, 0, centred * tl.rsqrt(squares(centred) + 1e-24)[:, None], 256
    )
    scale = tl.rsqrt(tl.sum(tl.load(energy + tl.arange(0, 16)), 0) + 1e-24)
    part = load_rows(pooled + row * 256, row < cells, 0, 256, 256)
    store_rows(thumbnail + (image * cells + row) * 256, row < cells, 0, part * scale, 256)


def measure(logits: Tensor, entry: Entry, bank: MemoryBank, static_shapes: bool) -> Signs:
    (objects, height, width), known = entry.occupied.shape, bank.conditioning.keys.contiguous()
    slots, kept = known.shape[1:3]
    distances = logits.new_empty(objects, slots, kept)
    grid = gpu.count_blocks(kept, 64), slots, objects
    stages = stages_that_fit(known, 64 * 256, 64 * 256)
    launch(_nearest, grid, entry.keys.contiguous(), known, distances, kept, ROWS=64, num_stages=stages)

    tiles, occupied = gpu.count_blocks(height * width, _TOKENS), gpu.as_bytes(entry.occupied)
    tallies, reliability = logits.new_empty(objects, tiles, 8), logits.new_empty(objects, height, width)
    launch(
        _tally,
        [tiles, objects],
        *(logits.contiguous(), distances, entry.kept.row_of.contiguous(), occupied, gpu.as_bytes(bank.recent.occupied)),
        *(entry.thumbnail.contiguous(), bank.recent.thumbnail.contiguous(), tallies, reliability),
        *(height, width, kept, entry.thumbnail.shape[1]),
        SLOTS=slots,
        TOKENS=_TOKENS,
    )
    totals, misfit = logits.new_empty(5, objects), logits.new_empty(objects, slots)
    launch(
        _total,
        [objects],
        *(tallies, distances, entry.kept.tokens.contiguous(), occupied, totals, misfit, height * width, kept, tiles),
        **{"SLOTS": slots, "KEPT": triton.next_power_of_2(kept), "TILES": triton.next_power_of_2(tiles)},
    )
    area, transfer, stray_doubt, stayed, likeness = totals
    return Signs(area, transfer, misfit, stray_doubt, stayed, likeness, reliability)


@triton.jit(do_not_specialize=["kept"])
def _nearest(
    keys: tl.tensor, known: tl.tensor, distances: tl.tensor, kept: int, ROWS: tl.constexpr, EARLY: tl.constexpr
) -> None:
    await_inputs(EARLY)
    row, image = span(tl.program_id(0), ROWS), tl.program_id(2)
    start = (image * tl.num_programs(1) + tl.program_id(1)) * kept
    own = load_rows(keys + (image * kept + row) * 256, row < kept, 0, 256, 256)
    best = tl.full((ROWS, ROWS), -1.0, tl.float32)
    for step in range(tl.cdiv(kept, ROWS)):
        other = span(step, ROWS)
        cosines = tl.dot(own, tl.trans(load_rows(known + (start + other) * 256, other < kept, 0, 256, 256)))
        best = tl.maximum(best, tl.where((other < kept)[None, :], cosines, -1.0))
    tl.store(distances + start + row, tl.maximum(2 - 2 * tl.max(best, 1), 0.0), row < kept)


@triton.jit(do_not_specialize=["height", "width", "kept", "length"])
def _tally(
    logits: tl.tensor,
    distances: tl.tensor,
    row_of: tl.tensor,
    occupied: tl.tensor,
    was_occupied: tl.tensor,
    thumbnail: tl.tensor,
    last_thumbnail: tl.tensor,
    tallies: tl.tensor,  # [K, programs, 8], in the order in which `_total` reads them
    reliability: tl.tensor,
    height: int,
    width: int,
    kept: int,
    length: int,  # of a thumbnail: at most 16 for each token
    SLOTS: tl.constexpr,
    TOKENS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    token, image, count, pixel = span(tl.program_id(0), TOKENS), tl.program_id(1), height * width, tl.arange(0, 16)
    present, plane = token < count, logits + image * 16 * count
    y, x = (token // width * 4)[:, None] + (pixel // 4)[None, :], (token % width * 4)[:, None] + (pixel % 4)[None, :]
    own = tl.load(plane + y * 4 * width + x, present[:, None], other=-100.0)
    least, most = own, own
    for near in tl.static_range(9):
        down = tl.minimum(tl.maximum(y + near // 3 - 1, 0), 4 * height - 1)
        across = tl.minimum(tl.maximum(x + near % 3 - 1, 0), 4 * width - 1)
        value = tl.load(plane + down * 4 * width + across, present[:, None], other=-100.0)
        least, most = tl.minimum(least, value), tl.maximum(most, value)
    edge = (most > 0) & (least <= 0)
    doubt = tl.where(tl.abs(own) < _SURE, tl.sigmoid(tl.minimum(tl.abs(own), _SURE) / -2), 0.0)

    row = tl.load(row_of + image * count + token, present, other=0)
    nearest = tl.load(distances + image * SLOTS * kept + row)
    for slot in tl.static_range(1, SLOTS):
        nearest = tl.minimum(nearest, tl.load(distances + (image * SLOTS + slot) * kept + row))
    transfer = tl.where(present, tl.exp(-nearest), 0.0)
    tl.store(reliability + image * count + token, transfer * (1 - tl.sum(doubt, 1) / 8), present)
    weight = tl.where(
        present, tl.load(occupied + image * count + token, present, other=0).to(tl.float32) + _OFF_OBJECT, 0.0
    )
    before, _there = count_near(was_occupied + image * count, token // width, token % width, height, width, _JUMP)
    entry = span(tl.program_id(0), 16 * TOKENS)
    likeness = tl.load(thumbnail + image * length + entry, entry < length, other=0.0)
    likeness *= tl.load(last_thumbnail + image * length + entry, entry < length, other=0.0)

    tally = tallies + (image * tl.num_programs(0) + tl.program_id(0)) * 8
    tl.store(tally, tl.sum((own > 0).to(tl.float32)))
    tl.store(tally + 1, tl.sum(transfer))
    tl.store(tally + 2, tl.sum(transfer * weight))
    tl.store(tally + 3, tl.sum(weight))
    tl.store(tally + 4, tl.sum(tl.where(edge, 0.0, doubt)))
    tl.store(tally + 5, tl.sum(edge.to(tl.float32)))
    tl.store(tally + 6, tl.sum(tl.where(before > 0, weight, 0.0)))
    tl.store(tally + 7, tl.sum(likeness))


@triton.jit
def _sum_of(tallies: tl.tensor, present: tl.tensor, which: int) -> tl.tensor:
    return tl.sum(tl.load(tallies + which, present, other=0.0))


@triton.jit(do_not_specialize=["count", "kept", "tiles"])
def _total(
    tallies: tl.tensor,
    distances: tl.tensor,
    tokens: tl.tensor,
    occupied: tl.tensor,
    totals: tl.tensor,  # [5, K]: area, transfer, stray doubt, stayed, likeness
    misfit: tl.tensor,
    count: int,
    kept: int,
    tiles: int,
    SLOTS: tl.constexpr,
    KEPT: tl.constexpr,
    TILES: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    image, objects, row = tl.program_id(0), tl.num_programs(0), tl.arange(0, KEPT)
    own, present = tallies + (image * tiles + tl.arange(0, TILES)) * 8, tl.arange(0, TILES) < tiles
    on_object = _sum_of(own, present, 3)
    tl.store(totals + image, _sum_of(own, present, 0) / (16 * count))
    tl.store(totals + objects + image, (_sum_of(own, present, 1) / count + _sum_of(own, present, 2) / on_object) / 2)
    tl.store(totals + 2 * objects + image, _sum_of(own, present, 4) / (_sum_of(own, present, 5) + 1))
    tl.store(totals + 3 * objects + image, _sum_of(own, present, 6) / on_object)
    tl.store(totals + 4 * objects + image, _sum_of(own, present, 7))
    token = tl.load(tokens + image * kept + row, row < kept, other=0)
    weight = tl.where(row < kept, tl.load(occupied + image * count + token).to(tl.float32) + _OFF_OBJECT, 0.0)
    for slot in tl.static_range(SLOTS):
        distance = tl.load(distances + (image * SLOTS + slot) * kept + row, row < kept, other=0.0)
        tl.store(misfit + image * SLOTS + slot, tl.sum(distance * weight) / tl.sum(weight))
