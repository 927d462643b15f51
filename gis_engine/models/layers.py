"""Inference layers built straight from folded weights. Channels come last."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine import torch_private
from gis_engine.ops.cpu import rows
from gis_engine.ops.cpu.bindings import CHANNEL_STEP, Library
from gis_engine.ops.cpu.int8 import Int8Layer
from gis_engine.ops.cpu.library import kernels_for
from gis_engine.ops.fusion import fused

Activation = Literal["none", "relu", "gelu"]

# Tensors of this many elements stay in the CPU's cache and are recycled by the allocator.
CPU_CHUNK = 1 << 20
_KERNELS, _ATTENTION = "gis_engine.models.layer_kernels", "gis_engine.ops.fused.attention"


def is_eager_cpu(x: Tensor) -> bool:
    """Whether to work in pieces that suit a CPU's cache. A GPU and an exporter want whole tensors."""
    return x.is_cpu and not torch.compiler.is_compiling()


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Concatenated, with no copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def pool_fours(x: Tensor) -> Tensor:
    """The most of each four rows: `[..., N, C]` -> `[..., N / 4, C]`."""
    a, b, c, d = x.unflatten(-2, (-1, 4)).unbind(-2)
    return torch.maximum(torch.maximum(a, b), torch.maximum(c, d))


class WeightedLayer(nn.Module):
    """What linear layers and convolutions share: a weight that a CPU can hold as int8 instead."""

    weight: Tensor
    bias: Tensor
    int8: Int8Layer | None = None

    def __init__(self, weight: Tensor, bias: Tensor, activation: Activation) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias.contiguous())
        self.activation = activation

    def quantise(self, library: Library, dtype: torch.dtype) -> None:
        """A layer too narrow for the kernels stays as it is."""
        if self.int8 is None and not any(count % CHANNEL_STEP for count in self.weight.shape[:2]):
            matrix = self.weight.movedim(1, -1).flatten(1)
            self.int8 = Int8Layer(library, dtype, matrix.float(), self.bias.float(), self.activation)
            del self.weight


class Dense(WeightedLayer):
    """A linear layer followed by an activation or by the sum with a residual."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: Activation = "none") -> None:
        super().__init__(weight.contiguous(), bias, activation)

    @fused(f"{_KERNELS}:dense")
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """x `[..., in]`, residual `[..., out]` -> `[..., out]`."""
        if self.int8:
            return self.int8.linear(x, residual)
        if self.weight.is_mkldnn:
            return torch_private.onednn_linear(x, self.weight, self.bias, self.activation, residual)
        x = F.linear(x, self.weight, self.bias)
        if residual is not None:
            return x + residual
        return x if self.activation == "none" else getattr(F, self.activation)(x)

    @fused(f"{_KERNELS}:pooled")
    def pooled(self, x: Tensor) -> Tensor:
        """`pool_fours` of the result."""
        return self.int8.linear(x, pool=True) if self.int8 else pool_fours(self(x))

    @fused(f"{_KERNELS}:then_norm")
    def then_norm(self, x: Tensor, residual: Tensor | None, norm: "Norm") -> Tensor:
        return norm(self(x, residual))

    def pack_for_cpu(self) -> None:
        """Lay the weight out for oneDNN once, which also lets it fuse what follows the matmul."""
        if not (self.int8 or self.weight.is_mkldnn):
            self.weight = torch_private.onednn_pack_linear(self.weight, typical_rows=1024)


class Norm(nn.Module):
    """Layer normalisation over the last dimension."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, eps: float) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self.eps = eps

    @fused(f"{_KERNELS}:norm")
    def forward(self, x: Tensor) -> Tensor:
        if library := kernels_for(x, x.shape[-1]):
            return rows.normalise(library, x, self.weight, self.bias, self.eps)
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class FeedForward(nn.Module):
    """A norm, two linear layers and a residual. A CPU takes a few rows at a time, so the wide middle stays in cache."""

    def __init__(self, norm: Norm, expand: Dense, contract: Dense) -> None:
        super().__init__()
        self.norm, self.expand, self.contract = norm, expand, contract
        self._rows = CPU_CHUNK // len(expand.bias)

    @fused(f"{_KERNELS}:feed_forward")
    def forward(self, x: Tensor, residual: Tensor | None) -> Tensor:
        """Both `[..., C]`."""
        norm, expand, contract = self.norm, self.expand, self.contract
        if expand.int8 and contract.int8:
            return expand.int8.linear(x, residual, (norm.weight, norm.bias, norm.eps), contract.int8)
        if not is_eager_cpu(x) or x.shape[:-1].numel() <= 2 * self._rows:
            return contract(expand(norm(x)), residual)
        chunks = x.flatten(0, -2).split(self._rows)
        added = [None] * len(chunks) if residual is None else residual.flatten(0, -2).split(self._rows)
        results = [contract(expand(norm(chunk)), rest) for chunk, rest in zip(chunks, added, strict=True)]
        return torch.cat(results).unflatten(0, x.shape[:-1])


class Conv(WeightedLayer):
    """A convolution on a channels-last grid, then the sum with a residual, then a ReLU; the last two if asked."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        stride: int,
        padding: int,
        dilation: int = 1,
        groups: int = 1,
        relu: bool = False,
    ) -> None:
        super().__init__(weight.contiguous(memory_format=torch.channels_last), bias, "relu" if relu else "none")
        self.stride, self.padding, self.dilation = ([n, n] for n in (stride, padding, dilation))
        self.groups, self._side = groups, weight.shape[2]
        self._geometry = self.padding, self.stride, self.dilation, groups

    @fused(f"{_KERNELS}:convolve")
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """x `[B, H, W, in]`, residual `[B or 1, H', W', out]` -> `[B, H', W', out]`."""
        if self.int8:
            if self._side == self.stride[0] == 1:
                return self.int8.linear(x, residual)
            return self.int8.convolve(x, residual, self._side, self.stride[0], self.padding[0], self.dilation[0])
        x, relu = x.permute(0, 3, 1, 2), self.activation == "relu"
        if self.weight.is_mkldnn:
            ending, relu = ("relu", False) if relu and residual is None else ("none", relu)
            x = torch_private.onednn_convolve(x, self.weight, self.bias, self._geometry, ending)
        else:
            x = F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        x = x.permute(0, 2, 3, 1)
        x = x if residual is None else x.add_(residual)
        return x.relu_() if relu else x

    def pack_for_cpu(self) -> None:
        """See `Dense.pack_for_cpu`."""
        if not (self.int8 or self.weight.is_mkldnn):
            typical_input = [1, self.weight.shape[1] * self.groups, 128, 192]
            self.weight = torch_private.onednn_pack_convolution(self.weight, self._geometry, typical_input)


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """RoPE on x `[..., C]`, whose rotated pairs lie half the channels apart. x may be overwritten.

    turns `[..., 2, C]` holds each token's cosines twice over, then its sines, negated in the first half.
    """
    if library := kernels_for(x, x.shape[-1] // 2):
        return rows.rotate_in_place(library, x, turns)
    cos, sin = turns.unbind(-2)
    return x.roll(x.shape[-1] // 2, x.ndim - 1).mul_(sin).addcmul_(x, cos)


@fused(f"{_KERNELS}:normed_and_rotated")
def normed_and_rotated(norm: Norm, layer: Dense, x: Tensor, turns: Tensor) -> list[Tensor]:
    """The norm of x `[..., C]`, then each C of the layer's outputs on that, rotated."""
    normed = norm(x)
    return [normed, *(rotate(part, turns) for part in layer(normed).split(x.shape[-1], -1))]


@fused(f"{_KERNELS}:projections")
def projections(x: Tensor, encoding: Tensor | None, placed: Sequence[Dense], plain: Sequence[Dense]) -> list[Tensor]:
    """Each `placed` layer on x + encoding, then each `plain` one on x `[..., C]`."""
    encoded = x if encoding is None else x + encoding
    return [*(layer(encoded) for layer in placed), *(layer(x) for layer in plain)]


@fused(f"{_ATTENTION}:attend")
def attend(query: Tensor, key: Tensor, value: Tensor, heads: int = 1, bias: Tensor | None = None) -> Tensor:
    """Softmax attention whose scale is already folded into the query.

    query `[B, N, C]`, key and value `[B, M, C]`, bias of each key `[B, M]` -> `[B, N, C]`.
    """
    if library := kernels_for(query, query.shape[2] // heads, value.shape[2] // heads):
        return rows.attend(library, query, key, value, heads, bias)
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if bias is not None:
        bias = bias[:, None, None]
    if is_eager_cpu(query):
        if query.shape[2] * key.shape[2] > CPU_CHUNK:
            # Every chunk of queries would otherwise rearrange them again.
            key, value = key.mT.contiguous().mT, value.contiguous()
        attended = _attend_in_chunks(query, key, value, bias)
    else:
        attended = F.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
    return attended.transpose(1, 2).flatten(2)


@fused(f"{_ATTENTION}:attend_with_shared")
def attend_with_shared(
    query: Tensor, key: Tensor, value: Tensor, heads: int, shared: tuple[Tensor, Tensor, Tensor]
) -> Tensor:
    """`attend` on G groups of B. Each also sees its `shared` keys and values `[G, S, C]`, under a bias `[B, S]`."""
    groups = zip(*(x.chunk(len(shared[0])) for x in (query, key, value)), *shared[:2], strict=True)
    attended = [_attend_in_group(q, k, v, heads, (far_k, far_v, shared[2])) for q, k, v, far_k, far_v in groups]
    return joined(attended)


def _attend_in_group(
    query: Tensor, key: Tensor, value: Tensor, heads: int, shared: tuple[Tensor, Tensor, Tensor]
) -> Tensor:
    if library := kernels_for(query, query.shape[2] // heads, value.shape[2] // heads):
        return rows.attend(library, query, key, value, heads, None, shared)
    bias = F.pad(shared[2], (key.shape[1], 0))
    key, value = (torch.cat([own, x.expand(len(own), -1, -1)], 1) for own, x in zip((key, value), shared, strict=False))
    return attend(query, key, value, heads, bias)


def _attend_in_chunks(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Plain matmuls, which beat the CPU's fused attention about threefold. All are `[B, heads, ., .]`."""
    if query.shape[:3].numel() * key.shape[2] <= CPU_CHUNK or query.shape[:3].numel() == 1:
        scores = query @ key.mT
        return (scores if bias is None else scores.add_(bias)).softmax(-1) @ value
    dim = next(dim for dim in range(3) if query.shape[dim] > 1)
    queries = query.chunk(2, dim)
    keys, values = (x.chunk(2, dim) if dim < 2 else (x, x) for x in (key, value))
    biases = bias.chunk(2) if bias is not None and dim == 0 else (bias, bias)
    return torch.cat(list(map(_attend_in_chunks, queries, keys, values, biases)), dim)
