"""Holds a kernel against its definition on a small input, so untried hardware never gives a wrong mask."""

import os
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gis_engine.torch_private import tree_leaves

if TYPE_CHECKING:
    from gis_engine.ops.operation import Operation

# Two images of several tiles, whole and cut, taller and wider than the usual window's reach.
SAMPLE_GRID = (2, 9, 11)
TOLERANCES = {torch.float32: 2e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}

# Threads that meet a kernel together wait for one check.
_lock = threading.RLock()


def _renew_lock() -> None:
    """A fork leaves behind the thread that may hold it."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Sampler:
    """Repeatable inputs on the CPU that owe nothing to torch's own random state, default type or default device."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.generator = torch.Generator("cpu").manual_seed(0)

    def normal(self, *shape: int, deviation: float = 1.0) -> Tensor:
        values = torch.randn(shape, generator=self.generator, dtype=torch.float32, device="cpu")
        return (values * deviation).to(self.dtype)

    def flags(self, *shape: int, share: float) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float32, device="cpu") < share

    def integers(self, *shape: int, low: int, high: int) -> Tensor:
        """From `low` to `high` inclusive, in fp64."""
        return torch.randint(low, high + 1, shape, generator=self.generator, dtype=torch.float64, device="cpu")


class Trial(NamedTuple):
    """A small call of a kernel, and what its definition gives."""

    run: Callable[[], Tensor]
    expected: Tensor
    tolerance: float

    def fault(self) -> str | None:
        """What goes wrong, or None."""
        try:
            found = self.run().cpu().float()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # compilers and drivers raise all sorts
            return describe(error)
        expected = self.expected.float()
        worst = float(((found - expected).abs() / (1 + expected.abs())).max()) if found.numel() else 0.0
        return None if worst <= self.tolerance else f"it differs from the definition by {worst:.2g}"


def describe(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1]}"


def disagreement(found: Any, expected: Any, tolerance: float, floor: float = 0) -> str | None:
    """How two trees of tensors differ, or None. Each error's norm may be `tolerance` times its tensor's.

    Values count as at least `floor`. Whole numbers, and the places of infinities, must be equal.
    """
    for index, (ours, theirs) in enumerate(zip(tree_leaves(found), tree_leaves(expected), strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"result {index} is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
        error = torch.where(ours == theirs, 0, ours.float() - theirs.float()).norm()
        size = theirs.float().nan_to_num(0, 0, 0).norm() + floor * ours.numel() ** 0.5
        if not error <= tolerance * size * ours.is_floating_point():
            return f"result {index} differs by {float(error / size):.2g} of its size"
    return None


def verdict(
    verdicts: dict[Hashable, str | None], key: Hashable, outcome: str, check: Callable[[], str | None]
) -> str | None:
    """Why the kernel `key` must not be used, or None. `check` runs once, and a fault is warned of with `outcome`."""
    with _lock:
        if key not in verdicts:
            found = check()
            verdicts[key] = found and warn(outcome, f"it failed its self-check: {found}")
        return verdicts[key]


def warn(outcome: str, reason: str) -> str:
    """Say that a kernel gives way, and pass `reason` on."""
    warnings.warn(f"{outcome}: {reason}", RuntimeWarning, stacklevel=2)
    return reason


def move_to(device: torch.device, arguments: Sequence[Any]) -> list[Any]:
    return [argument.to(device) if isinstance(argument, Tensor) else argument for argument in arguments]


def fault(operation: "Operation", run: Callable[..., None], arguments: Sequence[Any]) -> str | None:
    """What goes wrong when `run` is given a small call of the same variant as `arguments`, or None."""
    device, dtype = arguments[0].device, arguments[0].dtype
    sample = operation.sample(Sampler(dtype), *operation.variant(*arguments))
    moved = move_to(device, sample)
    result = operation.empty_result(*moved).fill_(torch.nan)

    def filled() -> Tensor:
        run(result, *moved)
        return result

    return Trial(filled, operation.definition(*sample), TOLERANCES[dtype]).fault()
