"""The rule that picks a back end: the first that does not refuse. The refusals are also the explanations."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gis_engine.errors import BackendError, InputError
from gis_engine.ops import cuda_library, self_check
from gis_engine.ops.cpu import library as cpu_library
from gis_engine.ops.gpu import card_of

if TYPE_CHECKING:
    from gis_engine.ops.operation import Operation

# In order of preference, each with the module that holds its `run` in an operation's package.
BACKENDS = {"triton": "triton_kernel", "cuda": "cuda_kernel", "cpu": "cpu_kernel", "portable": "portable"}

_verdicts: dict[Hashable, str | None] = {}


def choose(operation: "Operation", arguments: Sequence[Any], named: str | None) -> Callable[..., None]:
    """The function that fills the result: the named back end's, or else the best one's that can run."""
    if named is None:
        candidates = ["triton", "cuda", "portable"] if _on_gpu(arguments[0].device) else ["cpu", "portable"]
        named = next(backend for backend in candidates if not refusal(operation, backend, arguments))
        if named == "portable" and arguments[0].is_cuda and arguments[0].dtype != torch.float64:
            _warn_of_last_resort(arguments[0].device, arguments[0].dtype)
    elif named not in BACKENDS:
        raise InputError(f"backend must be one of {', '.join(BACKENDS)}, not {named!r}")
    elif reason := refusal(operation, named, arguments):
        raise BackendError(f"{operation.name} cannot use the {named} back end: {reason}")
    return kernel(operation, named)


@cache
def _warn_of_last_resort(device: torch.device, dtype: torch.dtype) -> None:
    """For a machine that has neither kind of kernel. One that fails its self-check has warned already."""
    if (triton := triton_refusal(device, dtype)) and (cuda := _cuda_refusal(device)):
        self_check.warn(f"{device} will use the slower portable back end", f"{triton}; and as for CUDA, {cuda}")


def refusal(operation: "Operation", backend: str, arguments: Sequence[Any]) -> str | None:
    """Why `backend` cannot run this call, or None if it can."""
    if backend == "portable":
        return None
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if any(math.prod(tensor.shape[1:]) >= 2**31 for tensor in tensors):
        return "an image has 2 ** 31 elements or more"
    device, dtype = tensors[0].device, tensors[0].dtype
    variant = operation.variant(*arguments)
    key = (operation, backend, device, dtype, variant)
    if key in _verdicts:
        return _verdicts[key]
    if reason := _static_refusal(operation, backend, device, dtype, variant):
        return _verdicts.setdefault(key, reason)
    outcome = f"{operation.name} will not use the {backend} back end on {device}"
    if _capturing(device):
        # The check reads results back, which would break the capture. Nothing is remembered.
        return self_check.warn(outcome, "it was not run once before this CUDA graph's capture")

    def check() -> str | None:
        return self_check.fault(operation, lambda *given: kernel(operation, backend)(*given), arguments)

    return self_check.verdict(_verdicts, key, outcome, check)


def _static_refusal(
    operation: "Operation", backend: str, device: torch.device, dtype: torch.dtype, variant: tuple[Any, ...]
) -> str | None:
    if find_spec(module := f"{operation.package}.{BACKENDS[backend]}") is None:
        return "it has no kernel for this operation"
    if dtype == torch.float64:
        return "it does not take float64"
    if backend == "cpu":
        if device.type != "cpu":
            return f"it does not run on {device}"
        return cpu_library.refusal(dtype) or import_module(module).refusal(*variant)
    if device.type == "cuda" and torch.version.hip:
        return "it needs an NVIDIA GPU"
    return triton_refusal(device, dtype) if backend == "triton" else _cuda_refusal(device)


def triton_refusal(device: torch.device, dtype: torch.dtype) -> str | None:
    if device.type == "cuda" and card_of(device).capability < (8, 0):
        return "Triton uses tensor cores only from compute capability 8.0"
    try:
        import triton
    except ImportError as error:
        return f"Triton does not import ({error}); in a clone, run pip install '.[triton]'"
    if triton.knobs.runtime.interpret:
        return "Triton's interpreter computes bfloat16 wrongly" if dtype == torch.bfloat16 else None
    return None if device.type == "cuda" else f"it needs an NVIDIA GPU, not {device}"


def _cuda_refusal(device: torch.device) -> str | None:
    try:
        library = cuda_library.library()
    except ModuleNotFoundError:
        return "its kernels were not built; run `pip install .` in a clone, with nvcc on the PATH"
    except ImportError as error:
        return f"its kernels do not load ({error})"
    if device.type != library.device_type:
        return f"it needs an NVIDIA GPU, not {device}"
    return "it needs compute capability 7.5" if card_of(device).capability < (7, 5) else None


def _on_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def _capturing(device: torch.device) -> bool:
    return _on_gpu(device) and torch.cuda.is_current_stream_capturing()


@cache
def kernel(operation: "Operation", backend: str) -> Callable[..., None]:
    return import_module(f"{operation.package}.{BACKENDS[backend]}").run
