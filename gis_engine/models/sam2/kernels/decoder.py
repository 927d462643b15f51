"""The end of the mask decoder. Definitions: `MaskDecoder.heads`, `MaskDecoder.upscale` and `choose`."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models.layer_kernels import parameters
from gis_engine.models.sam2.decoder import Decoded, DecoderOutputs, MaskDecoder
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.tokens import AllTokens, Selection
from gis_engine.ops import gpu
from gis_engine.ops.fused.parts import gelu, normalise, span
from gis_engine.ops.fusion import constant
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, store_rows

_CANDIDATES = 4


def heads(decoder: MaskDecoder, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Ten perceptrons side by side: of the object score, the IoU, four hypernetworks and four pointers."""
    perceptrons = [decoder.object_score_head, decoder.iou_head, *decoder.hypernetworks]
    perceptrons += [decoder.to_pointer] * _CANDIDATES

    def padded() -> tuple[Tensor, Tensor]:
        layers = [layer for perceptron in perceptrons for layer in perceptron.children()]
        weights = [
            F.pad(layer.get_buffer("weight"), (0, 0, 0, 256 - len(layer.get_buffer("bias")))) for layer in layers
        ]
        biases = [F.pad(layer.get_buffer("bias"), (0, 256 - len(layer.get_buffer("bias")))) for layer in layers]
        return torch.stack(weights), torch.stack(biases)

    objects = len(tokens)
    pointers, hyperweights = (tokens.new_empty(objects, _CANDIDATES, width) for width in (256, 32))
    iou, score = (tokens.new_empty(shape, dtype=torch.float32) for shape in [(objects, _CANDIDATES), (objects,)])
    weights, x = constant(decoder, padded), tokens.contiguous()
    for depth in range(3):
        hidden = x.new_empty(objects, len(perceptrons), 256)
        results = pointers, hyperweights, iou, score
        grid = 256 // 32, len(perceptrons), gpu.count_blocks(objects, 16)
        launch(_perceptrons, grid, x, *weights, hidden, *results, objects, x.shape[1], depth)
        x = hidden
    return pointers, hyperweights, iou, score


@triton.jit(do_not_specialize=["objects", "tokens", "depth"])
def _perceptrons(
    x: tl.tensor,  # [K, tokens, 256]
    weight: tl.tensor,  # [10, 3, 256, 256]
    bias: tl.tensor,
    hidden: tl.tensor,  # [K, 10, 256]
    pointers: tl.tensor,
    hyperweights: tl.tensor,
    iou: tl.tensor,
    score: tl.tensor,
    objects: int,
    tokens: int,
    depth: int,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    first, head, row = tl.program_id(0) * 32, tl.program_id(1), span(tl.program_id(2), 16)
    present, column = row < objects, (head * 3 + depth) * 256 + first + tl.arange(0, 32)
    token = tl.where((depth == 0) & (head >= 6), head - 4, head)
    inputs = load_rows(x + (row * tokens + token) * 256, present, 0, 256, 256)
    sums = tl.dot(inputs, tl.load(weight + column[None, :] * 256 + tl.arange(0, 256)[:, None]))
    sums += tl.load(bias + column)[None, :]
    if depth < 2:
        store_rows(hidden + (row * 10 + head) * 256, present, first, tl.maximum(sums, 0.0), 256)
    elif head == 0:
        store_rows(score + row, present, first, sums, 1)
    elif head == 1:
        store_rows(iou + row * 4, present, first, tl.sigmoid(sums), 4)
    elif head < 6:
        store_rows(hyperweights + (row * 4 + head - 2) * 32, present, first, sums, 32)
    else:
        store_rows(pointers + (row * 4 + head - 6) * 256, present, first, sums, 256)


def choose(decoded: Decoded, absent_pointer: Tensor) -> tuple[Tensor, DecoderOutputs]:
    objects, score = len(decoded.image), decoded.object_score
    hyperweights, pointer = absent_pointer.new_empty(objects, 1, 32), absent_pointer.new_empty(objects, 256)
    iou = score.new_empty(objects)
    launch(_choose, [objects], *(x.contiguous() for x in decoded[1:]), absent_pointer, hyperweights, pointer, iou)
    return hyperweights, DecoderOutputs(pointer, iou, score)


@triton.jit
def _choose(
    pointers: tl.tensor,
    all_hyperweights: tl.tensor,
    ious: tl.tensor,
    scores: tl.tensor,
    absent_pointer: tl.tensor,
    hyperweights: tl.tensor,
    pointer: tl.tensor,
    iou: tl.tensor,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    image, candidate, wide, narrow = tl.program_id(0), tl.arange(0, 4), tl.arange(0, 256), tl.arange(0, 32)
    predicted = tl.where(candidate > 0, tl.load(ious + image * 4 + candidate), -1.0)
    best = image * 4 + tl.argmax(predicted, 0)
    tl.store(iou + image, tl.max(predicted, 0))
    tl.store(hyperweights + image * 32 + narrow, tl.load(all_hyperweights + best * 32 + narrow))
    own, absent = tl.load(pointers + best * 256 + wide), tl.load(absent_pointer + wide)
    tl.store(pointer + image * 256 + wide, tl.where(tl.load(scores + image) > 0, own, absent))


def upscale(
    decoder: MaskDecoder, image: Tensor, features: Features, hyperweights: Tensor, height: int, rows: Selection
) -> Tensor:
    if not isinstance(rows, AllTokens):
        return NotImplemented
    (objects, count, _), tokens = hyperweights.shape, image.shape[1]
    logits = image.new_empty(objects, count, 4 * height, 4 * tokens // height, dtype=torch.float32)
    launch(
        _upscale,
        [gpu.count_blocks(4 * tokens, 64), objects],
        *(decoder.up8(image, features.skip8), *parameters(decoder.up_norm), decoder.up4.weight, decoder.up4.bias),
        *(features.skip4.contiguous(), hyperweights.contiguous(), logits, tokens, tokens // height, count),
        ROWS=64,
        num_warps=8,
    )
    return logits


@triton.jit(do_not_specialize=["tokens", "width", "count"])
def _upscale(
    coarse: tl.tensor,  # [K, tokens x 4, 64]
    gain: tl.tensor,
    shift: tl.tensor,
    eps: float,
    weight: tl.tensor,  # [4 x 32, 64]
    bias: tl.tensor,
    skip: tl.tensor,  # [tokens x 4, 4 x 32]
    hyperweights: tl.tensor,  # [K, count, 32]
    logits: tl.tensor,
    tokens: int,
    width: int,
    count: int,
    ROWS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    row, image, column, corner = span(tl.program_id(0), ROWS), tl.program_id(1), tl.arange(0, 128), tl.arange(0, 4)
    present = row < 4 * tokens
    x = load_rows(coarse + (image * 4 * tokens + row) * 64, present, 0, 64, 64)
    x = gelu(normalise(x, gain, shift, eps, 64)).to(x.dtype)
    fine = (
        tl.dot(x, tl.load(weight + column[None, :] * 64 + tl.arange(0, 64)[:, None])) + tl.load(bias + column)[None, :]
    )
    fine = gelu(fine + load_rows(skip + row * 128, present, 0, 128, 128))
    down = (row // 4 // width * 4 + row % 4 // 2 * 2)[:, None] + (corner // 2)[None, :]
    across = (row // 4 % width * 4 + row % 2 * 2)[:, None] + (corner % 2)[None, :]
    for plane in tl.range(image * count, (image + 1) * count, num_stages=1):
        products = fine * tl.load(hyperweights + plane * 32 + column % 32)[None, :]
        values = tl.sum(tl.reshape(products, (ROWS, 4, 32)), 2)
        tl.store(logits + plane * 16 * tokens + down * 4 * width + across, values, present[:, None])
