"""The pieces that the fused kernels share."""

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu

ACTIVATIONS = "none", "relu", "gelu"


def block(size: int) -> int:
    """The least side of a matmul's tile that holds `size`."""
    return max(16, triton.next_power_of_2(size))


def as_matrix(x: Tensor) -> Tensor:
    """`[..., C]` as contiguous `[rows, C]`. Leading axes that only repeat are dropped, for kernels that wrap round."""
    while x.ndim > 2 and (x.shape[0] == 1 or x.stride(0) == 0):
        x = x[0]
    return x.reshape(-1, x.shape[-1]).contiguous()


def stages_that_fit(like: Tensor, streamed: int, resident: int = 0, most: int = 3) -> int:
    """How deep a loop can prefetch, given the halves that a step loads and those that stay in shared memory."""
    return max(1, min(most, (gpu.card_of(like.device).shared_memory - 2 * resident - 4096) // (2 * streamed)))


@triton.jit
def span(first: int, COUNT: tl.constexpr) -> tl.tensor:
    """The block of COUNT indices with number `first`."""
    return first * COUNT + tl.arange(0, COUNT)


@triton.jit
def normalise(x: tl.tensor, gain: tl.tensor, shift: tl.tensor, eps: float, width: int) -> tl.tensor:
    """Layer norm of rows `[R, C]` in fp32, whose channels beyond width are zero."""
    channel = tl.arange(0, x.shape[1])
    real = channel < width
    x = x.to(tl.float32)
    centred = tl.where(real[None, :], x - (tl.sum(x, 1) / width)[:, None], 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1) / width + eps)
    gains, shifts = tl.load(gain + channel, real, other=0.0), tl.load(shift + channel, real, other=0.0)
    return centred * scale[:, None] * gains[None, :] + shifts[None, :]


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def activate(x: tl.tensor, activation: int) -> tl.tensor:
    """`activation` is a place in `ACTIVATIONS`."""
    if activation == 1:
        x = tl.maximum(x, 0.0)
    elif activation == 2:
        x = gelu(x)
    return x
