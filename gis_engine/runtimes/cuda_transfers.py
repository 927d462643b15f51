"""Copies between host and GPU that the host does not wait for. They keep their place in the caller's stream."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor


def pinned_empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def pin(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy in memory that the GPU can read by itself. Torch reuses it only once the GPU has."""
    with torch.cuda.device(device):
        pinned = pinned_empty(array.shape, torch.from_numpy(np.empty(0, array.dtype)).dtype)
    # Torch would start a pool of threads in each reader.
    np.copyto(pinned.numpy(), array)
    return pinned


def download(tensors: Sequence[Tensor], device: torch.device) -> Callable[[], list[np.ndarray]]:
    copies = [pinned_empty(x.shape, x.dtype).copy_(x, non_blocking=True) for x in tensors]
    done = torch.cuda.current_stream(device).record_event()

    def wait() -> list[np.ndarray]:
        done.synchronize()
        return [copy.numpy() for copy in copies]

    return wait
