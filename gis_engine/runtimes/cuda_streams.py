"""Streams that one owner has to itself.

Torch deals its 32 streams out in turn, so a capture on one of them could swallow a stranger's work, or lose its cuBLAS
workspace when a stranger's graph is destroyed.
"""

import ctypes
import sys
import weakref
from collections import defaultdict

import torch

from gis_engine.errors import BackendError

_NON_BLOCKING = 1
# Torch keeps a workspace for each stream that it has met, so they are reused and never destroyed.
_spare: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def own_stream(device: torch.device, owner: object) -> torch.cuda.Stream:
    """No one else gets it while `owner` lives."""
    try:
        stream = _spare[device].pop()
    except IndexError:
        stream = new_stream(device)
    weakref.finalize(owner, _spare[device].append, stream)
    return stream


def new_stream(device: torch.device) -> torch.cuda.Stream:
    driver, handle = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_void_p()
    with torch.cuda.device(device):
        # This also gives the thread the context that the driver's call needs.
        torch.cuda.current_stream().synchronize()
        if status := driver.cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING):
            raise BackendError(f"the driver cannot make a stream on {device}: CUDA error {status}")
    return torch.cuda.ExternalStream(handle.value, device)
