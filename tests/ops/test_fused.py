"""Each fused kernel against its definition in fp32: on a GPU, or in Triton's interpreter through test_emulation.py."""

import copy
import math
import os
from functools import cache

import pytest
import torch
from torch import nn

from gis_engine.models import layers
from gis_engine.models.blending import Blend
from gis_engine.models.layers import Conv, Dense, FeedForward, Norm
from gis_engine.models.sam2 import positions, signs
from gis_engine.models.sam2.checkpoint import locate, read_weights
from gis_engine.models.sam2.decoder import Decoded, MaskDecoder, choose
from gis_engine.models.sam2.encoder import EncoderLayers, Features, ImageEncoder
from gis_engine.models.sam2.memory_attention import MemoryAttention, MemoryAttentionLayers
from gis_engine.models.sam2.memory_bank import Entry, MemoryPolicy, MemorySettings
from gis_engine.models.sam2.memory_encoder import MemoryEncoder
from gis_engine.models.sam2.tokens import AllTokens, TokenSelector, inside_tokens
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.ops.fusion import Fuser, fusing
from gis_engine.torch_private import tree_leaves, tree_map

pytest.importorskip("triton")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
TOLERANCES = {torch.float16: 3e-3, torch.bfloat16: 2.5e-2}
HEIGHT, WIDTH = 6, 10


class Exact(torch.Tensor):
    """An input that stays in fp32."""


class Insistent(Fuser):
    """Runs the first kernel that it meets whatever happens, so that no definition can pass in its place."""

    def __init__(self, dtype):
        super().__init__(dtype, checks=False)
        self.met = []

    def run(self, fusion, arguments):
        self.met.append(fusion.launcher)
        return super().run(fusion._replace(definition=None) if len(self.met) == 1 else fusion, arguments)


def converted(argument, dtype, device):
    if isinstance(argument, nn.Module):
        for module in (argument := copy.deepcopy(argument)).modules():
            for name, buffer in module.named_buffers(recurse=False):
                exact = name in getattr(module, "full_precision", ())
                setattr(module, name, converted(buffer, buffer.dtype if exact else dtype, device))
    elif isinstance(argument, torch.Tensor):
        keeps_type = isinstance(argument, Exact) or not argument.is_floating_point()
        return argument.to(device, argument.dtype if keeps_type else dtype)
    return argument


def plain(tree):
    return tree_map(lambda x: x.as_subclass(torch.Tensor) if isinstance(x, Exact) else x, tree)


@pytest.fixture(
    params=[pytest.param(torch.float16, id="interpreted")]
    if INTERPRETED
    else [pytest.param(dtype, id=f"gpu-{dtype}", marks=pytest.mark.gpu) for dtype in TOLERANCES]
)
def agrees(request):
    torch.manual_seed(0)
    dtype = request.param

    def check(function, *arguments):
        rounded = tree_map(lambda x: converted(x, dtype, DEVICE), arguments)
        expected = function(*plain(tree_map(lambda x: converted(x, torch.float32, "cpu"), rounded)))
        with fusing(fuser := Insistent(dtype)):
            found = function(*plain(rounded))
        assert fuser.met
        for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
            size = float(theirs.float().nan_to_num(0, 0, 0).square().mean().sqrt()) * theirs.is_floating_point()
            limits = {"atol": 4 * TOLERANCES[dtype] * size, "rtol": TOLERANCES[dtype] * theirs.is_floating_point()}
            torch.testing.assert_close(ours.cpu().to(theirs.dtype), theirs, **limits)

    return check


@cache
def weights():
    return read_weights(locate(os.environ.get("GIS_BENCH_WEIGHTS")))


def dense(inputs, outputs, activation="none"):
    return Dense(torch.randn(outputs, inputs) * inputs**-0.5, torch.randn(outputs), activation)


def norm(width):
    return Norm(torch.randn(width), torch.randn(width), 1e-5)


def blobs(objects):
    """Logits `[K, 4 H, 4 W]`. The last object is absent."""
    logits = nn.functional.interpolate(9 * torch.randn(objects, 1, 3, 4), (4 * HEIGHT, 4 * WIDTH), mode="bicubic")
    logits[-1] = -1024
    return logits[:, 0]


def exact(tensor):
    return tensor.as_subclass(Exact)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 16, 16), (8, 2048, 32), (68, 96, 160), (36, 128, 256)])
def test_linear_layers(agrees, rows, inputs, outputs):
    x, residual = torch.randn(2, rows, inputs), torch.randn(1, rows, outputs)
    for activation in ("relu", "gelu"):
        agrees(Dense.forward, dense(inputs, outputs, activation), x)
    agrees(Dense.forward, dense(inputs, outputs), x, residual)
    agrees(Dense.then_norm, dense(inputs, outputs), x, residual, norm(outputs))
    agrees(Dense.pooled, dense(inputs, outputs), x.repeat(1, 4, 1)[:, torch.randperm(4 * rows)])
    agrees(Norm.forward, norm(inputs), x + 3)


@pytest.mark.parametrize("rows", [5, 35])
def test_layers_on_whole_rows(agrees, rows):
    x, turns = torch.randn(2, rows, 256), positions.rope_table(5, 7, 256)[:rows]
    agrees(FeedForward.forward, FeedForward(norm(256), dense(256, 128, "gelu"), dense(128, 256)), x, x)
    agrees(layers.normed_and_rotated, norm(256), dense(256, 512), x, turns.expand(2, -1, -1, -1))
    for encoding in (None, torch.randn(rows, 256), torch.randn_like(x)):
        agrees(layers.projections, x, encoding, [dense(256, 128), dense(256, 64)], [dense(256, 128)])


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "width"), [(4, 16, 2, 96), (8, 300, 2, 16), (70, 9, 2, 16), (65, 520, 1, 256)]
)
def test_attention(agrees, queries, keys, heads, width):
    query = torch.randn(2, queries, heads * width) * width**-0.5
    key, value = torch.randn(2, 2, keys, heads * width)
    bias = torch.randn(2, keys)
    bias[0, 1 : keys * 2 // 3] = -math.inf
    agrees(layers.attend, query, key, value, heads)
    agrees(layers.attend, query, key, value, heads, bias)


def test_attention_with_shared_keys(agrees):
    (query, key, value), far = torch.randn(3, 4, 20, 96), torch.randn(2, 2, 70, 96)
    bias = torch.where(torch.rand(2, 70) < 0.3, -math.inf, 1.4)
    agrees(layers.attend_with_shared, query / 7, key, value, 2, (*far, bias))


def test_depthwise_convolution(agrees):
    agrees(Conv.forward, Conv(torch.randn(32, 1, 7, 7), torch.randn(32), 1, 3, groups=32), torch.randn(2, 3, 9, 32))


def test_blend(agrees):
    agrees(Blend.forward, Blend(), *map(exact, (blobs(3), blobs(3).flip(0), torch.tensor([0.3, 1.0, 0.8]))))


def test_picture_embedding(agrees):
    shared = EncoderLayers(weights(), VARIANTS["sam2"].encoder)
    del shared.blocks  # They would only be copied.
    agrees(ImageEncoder.embed, ImageEncoder(shared, 4, 6, False), torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8))


def test_mask_embedding(agrees):
    agrees(MemoryEncoder.embed_logits, MemoryEncoder(weights()), exact(blobs(2)[:, :8, :16]))


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 1])
@pytest.mark.parametrize(("height", "width", "margin", "rows"), [(6, 10, 1, 24), (9, 7, 0, 63), (14, 14, 2, 64)])
def test_kept_tokens(agrees, share, height, width, margin, rows):
    agrees(TokenSelector.around, TokenSelector(height, width), torch.rand(2, height, width) < share, margin, rows)


def test_end_of_the_decoder(agrees):
    decoder, tokens = MaskDecoder(weights() / "mask_decoder", weights().head("object_pointer_proj")), HEIGHT * WIDTH
    agrees(MaskDecoder.heads, decoder, torch.randn(2, 9, 256))
    scores = exact(torch.rand(5, 4)), exact(torch.tensor([1.0, -1, 0, 2, 3]))
    agrees(choose, Decoded(*(torch.randn(5, 4, width) for width in (1, 256, 32)), *scores), torch.randn(256))
    features, rows = Features(*(torch.randn(1, tokens, n) for n in (256, 256, 512))), AllTokens.of(2, tokens, "cpu")
    agrees(MaskDecoder.upscale, decoder, torch.randn(2, tokens, 256), features, torch.randn(2, 3, 32), HEIGHT, rows)


def remembered(policy, logits):
    occupied, embedding = (
        inside_tokens(logits),
        torch.randn(HEIGHT * WIDTH, 256) + 3 * torch.randn(WIDTH, 256).repeat(HEIGHT, 1),
    )
    keys, thumbnail = signs.describe(embedding, kept := policy.prune(occupied), HEIGHT)
    memory, pointer = torch.randn(*occupied.shape, 64), torch.randn(len(logits), 256)
    return Entry(memory, occupied, kept, keys, thumbnail, pointer)


def test_signs(agrees):
    policy, logits = MemoryPolicy(MemorySettings(tokens=24), HEIGHT, WIDTH), blobs(3)
    logits[0, :, :28] = -3
    entry, bank = remembered(policy, logits), policy.start(remembered(policy, logits.flip(2)))
    mixed = nn.functional.normalize(entry.keys[:, None] + 0.05 * torch.randn(bank.conditioning.keys.shape), dim=-1)
    recent = bank.recent._replace(thumbnail=exact(bank.recent.thumbnail + entry.thumbnail))
    bank = bank._replace(conditioning=bank.conditioning._replace(keys=mixed), recent=recent)
    agrees(inside_tokens, exact(logits))
    agrees(signs.describe, torch.randn(9 * 10, 256) + 2, entry.kept, 9)
    agrees(signs.measure, exact(logits), entry._replace(thumbnail=exact(entry.thumbnail)), bank, True)


def test_memory_keys(agrees):
    policy = MemoryPolicy(MemorySettings(tokens=10), HEIGHT, WIDTH)
    memory = policy.read(policy.start(remembered(policy, blobs(2))))
    memory = memory._replace(
        bias=exact(memory.bias),
        pointers=torch.randn_like(memory.pointers),
        pointer_ages=torch.randint_like(memory.pointer_ages, 1, 3000),
        pointer_bias=exact(memory.pointer_bias),
    )
    agrees(MemoryAttention.keys, MemoryAttention(MemoryAttentionLayers(weights()), HEIGHT, WIDTH, 13, True), memory)
