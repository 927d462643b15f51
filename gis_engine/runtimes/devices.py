"""Choosing the device, and the precision that is fast on it."""

import torch

from gis_engine.errors import BackendError, InputError
from gis_engine.ops.cpu import library
from gis_engine.ops.precision import fastest_dtype, has_bf16_instructions

__all__ = ["PRECISIONS", "choose_device", "choose_dtype", "has_bf16_instructions", "prefer_int8"]

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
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
