"""The self-check of a build: each of the layers' kernels, in each of its forms, beside plain torch.

The definitions run in fp64, which autocast and the host's matmul settings leave alone. Sizes give every kernel whole
and cut tiles, and several blocks. Neighbourhood attention is an `Operation`, so it is checked for each variant.
"""

import math
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gis_engine.ops.cpu import rows
from gis_engine.ops.cpu.bindings import Library
from gis_engine.ops.cpu.int8 import Int8Layer
from gis_engine.ops.self_check import TOLERANCES, Sampler, Trial

_ROWS, _NARROW, _WIDE = 52, 48, 80
_EPS = 0.1  # large, so that a norm which ignores it fails
# The kernels' GELU is a polynomial within this of the true one.
_GELU_ERROR = 2e-4
# A norm's or a layer's results do not lie on int8's levels, so the layer that takes them rounds them.
_ROUNDING_ERROR = 3e-2


def fault(library: Library, dtype: torch.dtype) -> str | None:
    """The first kernel that goes wrong and how, or None."""
    for trials in (_linear, _convolution, _rowwise, _attention):
        for name, trial in trials(library, Sampler(dtype)):
            if found := trial.fault():
                return f"in {name}, {found}"
    return None


def _on_levels(library: Library, sampler: Sampler, *shape: int) -> Tensor:
    """Inputs that int8 holds exactly, with a range that differs along the first dimension."""
    top = 127 if library.kind == "avx2" else 255
    levels = sampler.integers(*shape, low=0, high=top)
    levels[..., 0], levels[..., 1] = 0, top
    first = (shape[0], *[1] * (len(shape) - 1))
    zero, exponent = sampler.integers(*first, low=40, high=90), sampler.integers(*first, low=6, high=7)
    return ((levels - zero) / 2**exponent).to(sampler.dtype)


def _weights(sampler: Sampler, outputs: int, *inputs: int) -> tuple[Tensor, Tensor]:
    """A weight `[outputs, *inputs]` that int8 holds exactly, and a bias."""
    levels = sampler.integers(outputs, math.prod(inputs), low=-127, high=127)
    levels[:, :2] = 127  # beside inputs at the top level, the largest sums that a build must hold
    steps = sampler.integers(outputs, 1, low=2, high=4) / (400 * math.prod(inputs) ** 0.5)
    return (levels * steps).view(outputs, *inputs), sampler.normal(outputs, deviation=0.3).double()


def _layer(library: Library, sampler: Sampler, weights: tuple[Tensor, Tensor], activation: str) -> Int8Layer:
    weight, bias = weights
    return Int8Layer(library, sampler.dtype, weight.flatten(1).float(), bias.float(), activation)


def _normalised(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x.double(), gain.shape, gain.double(), shift.double(), _EPS)


def _linear(library: Library, sampler: Sampler) -> Iterator[tuple[str, Trial]]:
    x, residual = _on_levels(library, sampler, _ROWS, _NARROW), sampler.normal(_ROWS, _WIDE)
    first, second = _weights(sampler, _WIDE, _NARROW), _weights(sampler, _WIDE, _WIDE)
    plain, tolerance = F.linear(x.double(), *first), TOLERANCES[x.dtype] + _GELU_ERROR
    for activation, finish in (("none", torch.clone), ("relu", torch.relu), ("gelu", F.gelu)):
        run, name = partial(_layer(library, sampler, first, activation).linear, x), f"linear ({activation})"
        yield name, Trial(run, finish(plain), tolerance)
        yield f"{name} with a residual", Trial(partial(run, residual), finish(plain + residual), tolerance)
        yield (
            f"{name} with pooling",
            Trial(partial(run, pool=True), finish(plain.view(-1, 4, _WIDE).amax(1)), tolerance),
        )
    gain, shift = sampler.normal(2, _NARROW, deviation=0.5)
    expand, contract = _layer(library, sampler, first, "gelu"), _layer(library, sampler, second, "none")
    expected = F.linear(F.gelu(F.linear(_normalised(x, gain, shift), *first)), *second) + residual
    run = partial(expand.linear, x, residual, (gain, shift, _EPS), contract)
    yield "linear with a norm and a second layer", Trial(run, expected, _ROUNDING_ERROR)


def _convolution(library: Library, sampler: Sampler) -> Iterator[tuple[str, Trial]]:
    x, (weight, bias) = _on_levels(library, sampler, 2, 7, 9, 16), _weights(sampler, _WIDE, 3, 3, 16)
    layer = _layer(library, sampler, (weight, bias), "relu")
    for geometry, has_residual in (((1, 2, 2), True), ((2, 1, 1), False)):  # stride, padding, dilation
        plain = F.conv2d(x.double().movedim(-1, 1), weight.movedim(-1, 1), bias, *geometry).movedim(1, -1)
        residual = sampler.normal(*plain.shape) if has_residual else None
        expected = (plain if residual is None else plain + residual).relu()
        yield "convolve", Trial(partial(layer.convolve, x, residual, 3, *geometry), expected, TOLERANCES[x.dtype])


def _rowwise(library: Library, sampler: Sampler) -> Iterator[tuple[str, Trial]]:
    width, tolerance = 2 * _NARROW, TOLERANCES[sampler.dtype]
    x, (gain, shift) = sampler.normal(2, 5, width) + 1, sampler.normal(2, width)
    run = partial(rows.normalise, library, x, gain, shift, _EPS)
    yield "normalise", Trial(run, _normalised(x, gain, shift), tolerance)
    # Half of each row of a wider tensor, as when one layer gives both queries and keys.
    half, (cos, sin) = sampler.normal(2, 5, 2 * width)[..., width:], sampler.normal(2, 5, width // 2)
    turns = torch.stack([cos.tile(2), torch.cat([-sin, sin], 1)], 1)
    real, imaginary = half.double().chunk(2, -1)
    expected = torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)
    yield "rotate", Trial(partial(rows.rotate_in_place, library, half, turns), expected, tolerance)


def _attention(library: Library, sampler: Sampler) -> Iterator[tuple[str, Trial]]:
    images, heads, queries, keys, own = 2, 2, 67, 121, 20
    query, tolerance = sampler.normal(images, queries, heads * 16, deviation=0.4), TOLERANCES[sampler.dtype]
    key, value = (sampler.normal(images, keys, heads * width) for width in (16, _WIDE))
    key[1:, own:], value[1:, own:] = key[0, own:], value[0, own:]
    bias = sampler.normal(images, keys).float()
    bias[:, :own], bias[0, 30:35] = 0, -math.inf
    split = [x.double().unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value)]
    weights = (split[0] @ split[1].mT + bias[:, None, None]).softmax(3)
    expected = (weights @ split[2]).transpose(1, 2).flatten(2)
    yield "attend", Trial(partial(rows.attend, library, query, key, value, heads, bias), expected, tolerance)
    shared = key[0, own:], value[0, own:], bias[:, own:]
    run = partial(rows.attend, library, query, key[:, :own], value[:, :own], heads, None, shared)
    yield "attend with shared keys", Trial(run, expected, tolerance)
