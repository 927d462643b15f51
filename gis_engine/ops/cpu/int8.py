"""Linear layers and convolutions with int8 matmuls.

Weights have one scale for each output. Inputs are quantised as they come, so nothing is calibrated.
"""

import ctypes

import torch
import torch.nn.functional as F
from torch import Tensor

from gis_engine.ops.cpu.bindings import Library, address

_ACTIVATIONS = ("none", "relu", "gelu")

# Layer normalisation's gain, shift and epsilon.
Normalisation = tuple[Tensor, Tensor, float]


class Int8Layer:
    """weight `[out, in]` and bias `[out]` in fp32, for tensors of `dtype`."""

    def __init__(self, library: Library, dtype: torch.dtype, weight: Tensor, bias: Tensor, activation: str) -> None:
        self._library, self._dtype = library, dtype
        self.outputs, self.inputs = weight.shape
        steps = weight.abs().amax(1).clamp_(min=1e-30) / 127
        levels = (weight / steps[:, None]).round_()
        padded = F.pad(levels.to(torch.int8), (0, 0, 0, -self.outputs % library.panel))
        words = padded.contiguous().view(torch.int32).unflatten(0, (-1, library.panel))
        self._tensors = words.mT.contiguous(), steps, levels.sum(1), bias.clone()
        # `Layer` in csrc/cpu/layer.h.
        fields = self.inputs, self.outputs, _ACTIVATIONS.index(activation), *(x.data_ptr() for x in self._tensors)
        self._fields = (ctypes.c_int64 * len(fields))(*fields)
        self._address = ctypes.addressof(self._fields)

    def linear(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        norm: Normalisation | None = None,
        then: "Int8Layer | None" = None,
        pool: bool = False,
    ) -> Tensor:
        """`then(self(norm(x))) + residual` for x `[..., N, in]`. With `pool`, the most of each four of the N rows."""
        *leading, inputs = x.shape
        assert inputs == self.inputs and x.dtype == self._dtype and not (pool and leading[-1] % 4)
        if pool:
            leading[-1] //= 4
        out = x.new_empty((*leading, (then or self).outputs))
        if out.numel():
            gain, shift, eps = norm or (None, None, 0.0)
            x, residual = x.contiguous(), _like(out, residual)
            layers = self._address, then._address if then else None, address(gain), address(shift), eps
            tensors = x.data_ptr(), address(residual), out.data_ptr()
            self._library.linear(*layers, *tensors, x.numel() // inputs, pool, torch.get_num_threads())
        return out

    def convolve(self, x: Tensor, residual: Tensor | None, side: int, *geometry: int) -> Tensor:
        """x `[B, H, W, C]`, and the stride, padding and dilation. The residual is added before the activation."""
        batch, *size, channels = x.shape
        assert side * side * channels == self.inputs and x.dtype == self._dtype
        stride, padding, dilation = geometry
        out_size = [(length + 2 * padding - dilation * (side - 1) - 1) // stride + 1 for length in size]
        out = x.new_empty((batch, *out_size, self.outputs))
        x, residual, levels = x.contiguous(), _like(out, residual), x.new_empty(x.shape[1:], dtype=torch.uint8)
        sizes = *size, channels, side, *geometry
        for image in range(batch):
            source = x[image].data_ptr(), levels.data_ptr()
            target = None if residual is None else residual[image].data_ptr(), out[image].data_ptr()
            self._library.convolve(self._address, *source, *sizes, *target, *out_size, torch.get_num_threads())
        return out


def _like(out: Tensor, residual: Tensor | None) -> Tensor | None:
    if residual is None:
        return None
    assert residual.dtype == out.dtype
    return (residual if residual.shape == out.shape else residual.expand_as(out)).contiguous()
