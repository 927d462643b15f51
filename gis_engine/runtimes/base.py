"""What every runtime has: a device, and copies to and from it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gis_engine.runtimes.cuda_transfers import Transfers
from gis_engine.runtimes.devices import PRECISIONS


class DeviceRuntime:
    """See `Runtime`."""

    def __init__(self, device: torch.device, dtype: torch.dtype, static_shapes: bool = False) -> None:
        """`static_shapes` asks a CPU for the form that a GPU always runs."""
        self.device, self.dtype = device, dtype
        self.precision = next(name for name, named in PRECISIONS.items() if named == dtype)
        on_gpu = device.type == "cuda"
        self.static_shapes, self.lookahead = static_shapes or on_gpu, int(on_gpu)
        self._transfers = Transfers(device) if on_gpu else None

    def upload(self, array: np.ndarray) -> Tensor:
        return self._transfers.upload(array) if self._transfers else torch.from_numpy(array)

    def download(self, *tensors: Tensor) -> Callable[[], list[np.ndarray]]:
        return self._transfers.download(*tensors) if self._transfers else lambda: [t.numpy() for t in tensors]
