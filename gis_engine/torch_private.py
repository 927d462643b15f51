"""Every private name of torch that the package uses, so that a release which moves one is met in one place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = [
    "TorchDispatchMode",
    "argument_defaults",
    "copy_each",
    "cpu_has_amx",
    "cpu_has_avx512_bf16",
    "int8_matmul",
    "launches_nothing",
    "onednn_convolve",
    "onednn_linear",
    "onednn_pack_convolution",
    "onednn_pack_linear",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
]

# A convolution's padding, stride and dilation, each for both axes, and its groups.
Geometry = tuple[list[int], list[int], list[int], int]


def cpu_has_amx() -> bool:
    return torch.cpu._is_amx_tile_supported()


def cpu_has_avx512_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def argument_defaults(overload: Any) -> list[Any]:
    """The default of each argument of a registered operator, or None where it has none."""
    return [argument.default_value for argument in overload._schema.arguments]


def launches_nothing(overload: Any) -> bool:
    """Whether an operator only makes a view, or allocates."""
    name = overload._schema.name
    return overload.is_view or "empty" in name or name in ("aten::_unsafe_view", "aten::detach_")


def copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    """`target.copy_(source)` for each pair, in as few launches as the device allows."""
    if targets:
        torch._foreach_copy_(targets, sources)


def int8_matmul(left: Tensor, right: Tensor) -> Tensor:
    """int8 `[M, K]` and `[K, N]` -> int32 `[M, N]`."""
    return torch._int_mm(left, right)


def onednn_pack_linear(weight: Tensor, typical_rows: int) -> Tensor:
    """weight `[out, in]`, laid out for `onednn_linear`."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, typical_rows)


def onednn_linear(x: Tensor, packed: Tensor, bias: Tensor, activation: str, residual: Tensor | None) -> Tensor:
    """x `[..., in]` -> `[..., out]`, fused with the sum with `residual` if there is one, else with `activation`."""
    fused = torch.ops.mkldnn._linear_pointwise
    if residual is not None:
        return fused.binary(x, residual, packed, bias, "add")
    return fused.default(x, packed, bias, activation, [], "none")


def onednn_pack_convolution(weight: Tensor, geometry: Geometry, typical_input: Sequence[int]) -> Tensor:
    """weight `[out, in / groups, K, K]`, laid out for `onednn_convolve`."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, typical_input)


def onednn_convolve(x: Tensor, packed: Tensor, bias: Tensor, geometry: Geometry, activation: str) -> Tensor:
    """x `[B, in, H, W]` -> `[B, out, H', W']`, fused with `activation`."""
    return torch.ops.mkldnn._convolution_pointwise.default(x, packed, bias, *geometry, activation, [], "")
