"""The build of the kernels that this CPU uses: the fastest that runs here and passes its self-check."""

from collections.abc import Hashable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from gis_engine.ops import self_check
from gis_engine.ops.cpu import trials
from gis_engine.ops.cpu.bindings import CHANNEL_STEP, Library
from gis_engine.torch_private import cpu_has_amx

# By the type that their tensors hold, fastest first.
KINDS = {torch.bfloat16: ["avx512_bf16"], torch.float32: ["avx512_vnni", "avx_vnni", "avx2"]}

_verdicts: dict[Hashable, str | None] = {}


@cache
def built(kind: str) -> Library | None:
    """That build, unchecked, if it is there and loads."""
    spec = find_spec(f"{__package__}._{kind}")
    try:
        return Library(kind, spec.origin) if spec and spec.origin else None
    except (OSError, AttributeError) as error:  # a damaged file, or one built from other sources
        self_check.warn(_giving_way(kind), f"it does not load ({error})")
        return None


@cache
def library_for(dtype: torch.dtype) -> Library | None:
    """The checked build for tensors of `dtype`, or None if torch must do the work."""
    return next((found for found in _candidates(dtype) if not _verdict(found, dtype)), None)


def kernels_for(x: Tensor, *channels: int) -> Library | None:
    """The library that can take `x` in rows of so many channels. A tracer must see torch's own operations."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return None
    for count in channels:
        if count % CHANNEL_STEP:
            return None
    return library_for(x.dtype)


def refusal(dtype: torch.dtype) -> str | None:
    """Why there are no kernels for tensors of `dtype`, or None if there are."""
    if library_for(dtype):
        return None
    if failed := _candidates(dtype):
        return "; ".join(f"its {found.kind} build was refused: {_verdict(found, dtype)}" for found in failed)
    if not any(built(kind) for kinds in KINDS.values() for kind in kinds):
        return "its kernels were not built; on x86-64 Linux, run `pip install .` in a clone, with a C++ compiler"
    return f"it has no kernels for {str(dtype).removeprefix('torch.')} on this CPU"


def _candidates(dtype: torch.dtype) -> list[Library]:
    # Matrix tiles, which torch uses for bf16, have several times these kernels' peak.
    if dtype == torch.bfloat16 and cpu_has_amx():
        return []
    return [found for found in map(built, KINDS.get(dtype, ())) if found and found.runs_here]


def _verdict(library: Library, dtype: torch.dtype) -> str | None:
    """One wrong kernel condemns its whole build, since they share their inner loops."""
    return self_check.verdict(_verdicts, library, _giving_way(library.kind), lambda: trials.fault(library, dtype))


def _giving_way(kind: str) -> str:
    return f"the {kind} build of the CPU kernels will not be used"
