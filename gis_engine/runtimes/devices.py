"""Choosing the device, and the precision that is fast on it."""

import warnings

import torch

from gis_engine.errors import BackendError, InputError
from gis_engine.ops.cpu import library
from gis_engine.ops.precision import fastest_dtype, has_bf16_instructions

__all__ = ["PRECISIONS", "choose_device", "choose_dtype", "default_cache_bytes", "has_bf16_instructions", "prefer_int8"]

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_CACHE_BYTES = 1280 << 20


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        # This count comes from the driver's own listing, which works even when torch cannot use the driver.
        if name == "cpu" and torch.cuda.device_count():
            warnings.warn(
                f"the engine will run on the CPU: this torch needs a driver for CUDA {torch.version.cuda}, and cannot "
                "use the GPU; update the driver, or install a torch that was built for it",
                RuntimeWarning,
                stacklevel=2,
            )
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise BackendError(f"device {name} is not available: torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision == "int8":
        return _int8_dtype(device)
    if precision != "auto":
        raise InputError(f"precision must be auto, int8, {', '.join(PRECISIONS)}, not {precision!r}")
    return fastest_dtype(device)


def default_cache_bytes(device: torch.device) -> int:
    """A GPU gives a session a quarter of what is free, unless it shares its memory with the host."""
    if device.type != "cuda" or torch.cuda.get_device_properties(device).is_integrated:
        return _CACHE_BYTES
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + idle) // 4


def prefer_int8(precision: str, device: torch.device) -> str:
    """`auto` becomes int8 on a CPU that has kernels for it."""
    if precision == "auto" and device.type == "cpu" and library.library_for(fastest_dtype(device)):
        return "int8"
    return precision


def _int8_dtype(device: torch.device) -> torch.dtype:
    """What tensors hold between the matmuls."""
    if device.type != "cpu":
        raise BackendError(f"int8 runs on the CPU only, not on {device}")
    for dtype in library.KINDS:
        if library.library_for(dtype):
            return dtype
    raise BackendError(f"int8 needs the cpu back end, and {library.refusal(torch.float32)}")
