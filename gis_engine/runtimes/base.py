"""What every runtime has: a device, copies to and from it, and on a GPU its graphs."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gis_engine.models.base import LoadedStage
from gis_engine.runtimes import cuda_transfers
from gis_engine.runtimes.cuda_graphs import Graphs
from gis_engine.runtimes.devices import PRECISIONS

GRAPHS_VARIABLE = "GIS_ENGINE_CUDA_GRAPHS"


class DeviceRuntime:
    """See `Runtime`."""

    encode_batch = 1

    def __init__(
        self, device: torch.device, dtype: torch.dtype, static_shapes: bool = False, can_capture: bool = True
    ) -> None:
        """`static_shapes` asks a CPU for the form that a GPU always runs."""
        self.device, self.dtype, self.on_gpu = device, dtype, device.type != "cpu"
        self.precision = next(name for name, named in PRECISIONS.items() if named == dtype)
        self.static_shapes, self.lookahead = static_shapes or self.on_gpu, 2 * self.on_gpu
        # Each working size costs a GPU its graphs, and an export its files.
        self.few_sizes = self.static_shapes
        replays = self.on_gpu and can_capture and os.environ.get(GRAPHS_VARIABLE) != "0"
        self.graphs = Graphs(device) if replays else None

    def pin(self, array: np.ndarray) -> Tensor:
        return cuda_transfers.pin(array, self.device) if self.on_gpu else torch.from_numpy(array)

    def upload(self, array: np.ndarray | Tensor) -> Tensor:
        return (array if isinstance(array, Tensor) else self.pin(array)).to(self.device, non_blocking=True)

    def download(self, *tensors: Tensor) -> Callable[[], list[np.ndarray]]:
        return cuda_transfers.download(tensors, self.device) if self.on_gpu else lambda: [t.numpy() for t in tensors]

    def _replayed(self, stage: LoadedStage) -> LoadedStage:
        return partial(self.graphs.call, stage) if self.graphs else stage
