"""Finding the build of the kernels that suits this CPU, and calling it."""

import ctypes
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from gis_engine.torch_private import cpu_has_amx

# Channel counts must be multiples of this.
CHANNEL_STEP = 16
# By the type that their tensors hold, fastest first.
KINDS = {torch.bfloat16: ["avx512_bf16"], torch.float32: ["avx512_vnni", "avx_vnni", "avx2"]}


class Library:
    def __init__(self, kind: str, path: str) -> None:
        self.kind, self._library = kind, ctypes.CDLL(path)
        self.runs_here = bool(self._library.gis_runs_here())
        self.panel: int = self._library.gis_panel() if self.runs_here else 0

    def call(self, name: str, *arguments: Tensor | int | float | None) -> None:
        """Run a kernel on torch's threads, without the GIL."""
        getattr(self._library, f"gis_{name}")(*map(_lower, arguments), ctypes.c_int64(torch.get_num_threads()))


def _lower(argument: Any) -> ctypes.c_int64 | ctypes.c_double:
    if type(argument) is int:
        return ctypes.c_int64(argument)
    if type(argument) is float:
        return ctypes.c_double(argument)
    return ctypes.c_int64(0 if argument is None else argument.data_ptr())


@cache
def built(kind: str) -> Library | None:
    spec = find_spec(f"{__package__}._{kind}")
    return Library(kind, spec.origin) if spec and spec.origin else None


@cache
def library_for(dtype: torch.dtype) -> Library | None:
    # Matrix tiles, which torch uses for bf16, have several times these kernels' peak.
    if dtype == torch.bfloat16 and cpu_has_amx():
        return None
    return next((found for found in map(built, KINDS.get(dtype, ())) if found and found.runs_here), None)


def refusal(dtype: torch.dtype) -> str | None:
    """Why there are no kernels for tensors of `dtype`, or None if there are."""
    if library_for(dtype):
        return None
    if not any(built(kind) for kinds in KINDS.values() for kind in kinds):
        return "its kernels were not built; on x86-64 Linux, reinstall gis-engine from source with a C++ compiler"
    return f"it has no kernels for {str(dtype).removeprefix('torch.')} on this CPU"


def kernels_for(x: Tensor, *channels: int) -> Library | None:
    """The library that can take `x` in rows of so many channels. A tracer must see torch's own operations."""
    if not x.is_cpu or torch.compiler.is_compiling() or any(count % CHANNEL_STEP for count in channels):
        return None
    return library_for(x.dtype)


def strided_rows(tensor: Tensor) -> tuple[Tensor, int, int]:
    """`[B, N, C]` with adjacent channels, copied if need be, and its first two strides."""
    rows = tensor if tensor.stride(2) == 1 else tensor.contiguous()
    return rows, rows.stride(0), rows.stride(1)
