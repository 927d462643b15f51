"""The floating-point types that are fast on a device, and those that sums and matmuls run in outside the kernels."""

from functools import cache

import torch
from torch import Tensor

from gis_engine.torch_private import cpu_has_avx512_bf16


@cache
def has_bf16_instructions() -> bool:
    """Without them a CPU emulates bf16, more slowly than it runs fp32."""
    return torch.backends.mkldnn.is_available() and cpu_has_avx512_bf16()


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it, which GPUs do from compute capability 8.0."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16
    return torch.bfloat16 if has_bf16_instructions() else torch.float32


def sum_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def matmul_dtype(tensor: Tensor) -> torch.dtype:
    """bf16 stays as it is on a CPU with instructions for it; any other half precision is widened."""
    if tensor.dtype == torch.bfloat16 and tensor.is_cpu and has_bf16_instructions():
        return torch.bfloat16
    return sum_dtype(tensor)
