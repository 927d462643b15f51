"""What the runtimes for exported files share. State stays in torch tensors, which they use in place."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from gis_engine.errors import BackendError, WeightsError
from gis_engine.io.paths import expand_home
from gis_engine.models.base import LoadedStage
from gis_engine.runtimes.base import DeviceRuntime
from gis_engine.runtimes.cuda_streams import own_stream
from gis_engine.runtimes.devices import PRECISIONS
from gis_engine.runtimes.layout import ALIGNMENT
from gis_engine.runtimes.manifest import EXPORT_AGAIN, FILE_NAME, Manifest, named_lengths
from gis_engine.tensor_trees import flatten, rebuild

PLUGINS_VARIABLE = "GIS_ENGINE_PLUGINS"

# Reads the inputs and fills the outputs, all contiguous and on the device.
Execute = Callable[[dict[str, Tensor], dict[str, Tensor]], None]


class ExportRuntime(DeviceRuntime, ABC):
    """See `Runtime`."""

    def __init__(self, folder: Path, manifest: Manifest, device: torch.device, can_capture: bool) -> None:
        super().__init__(device, PRECISIONS[manifest.precision], can_capture=can_capture)
        self.folder, self.manifest, self.few_sizes = folder, manifest, True
        # Neither library works asynchronously on the default stream, which is torch's.
        self._stream = own_stream(device, self) if self.on_gpu else None
        # A capture draws that stream in, so no other call may use it meanwhile.
        self._lock = self.graphs.lock if self.graphs else threading.RLock()

    @abstractmethod
    def _open(self, name: str, replayed: bool) -> Execute:
        """Load one of the export's files."""

    def stage(self, name: str, named_tuples: Sequence[type], replayed: bool) -> LoadedStage:
        """The file as a function like its module's `forward`. `named_tuples` are those that it returns."""
        if name not in self.manifest.stages:
            raise WeightsError(f"{self.folder / FILE_NAME} does not list {name}: {EXPORT_AGAIN}")
        with self._turn():
            entry, execute = self.manifest.stages[name], self._open(name, replayed)

        def run(*arguments: Any) -> Any:
            given = flatten(dict(zip(entry.parameters, arguments, strict=True)))
            lengths = named_lengths(entry, given, self.manifest.limits)
            inputs = {key: self._bindable(given[key]) for key in entry.inputs}
            outputs = {
                key: torch.empty(output.lengths(lengths), dtype=output.torch_dtype, device=self.device)
                for key, output in entry.outputs.items()
            }
            with self._turn():
                execute(inputs, outputs)
            results = [rebuild(result, outputs, named_tuples) for result in entry.results]
            return results[0] if len(results) == 1 else tuple(results)

        run.__qualname__ = name
        return torch.inference_mode()(self._replayed(run) if replayed else run)

    def _bindable(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device).contiguous()
        # A view may start anywhere in its storage. Torch's own tensors on a CPU start at multiples of 64.
        return tensor.clone() if tensor.data_ptr() % (ALIGNMENT if self.on_gpu else 64) else tensor

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One call at a time, ordered after torch's earlier work and before its later work and reuse of memory."""
        with self._lock:
            if self._stream is None:
                yield
                return
            with torch.cuda.device(self.device):
                self._stream.wait_stream(torch.cuda.current_stream())
                try:
                    yield
                finally:
                    torch.cuda.current_stream().wait_stream(self._stream)

    def _plugin_library(self) -> Path | None:
        """The user's build of the plugins, if the export has plugin nodes."""
        if not self.manifest.plugins:
            return None
        path = expand_home(os.environ.get(PLUGINS_VARIABLE, ""))
        if not path.is_file():
            raise BackendError(
                f"{self.folder} has plugin nodes: set {PLUGINS_VARIABLE} to the library that "
                "export/build_plugins.sh builds, or export without --plugins"
            )
        return path.absolute()


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise BackendError(f"cannot import {module} ({error}): in a clone, pip install '.[{extra}]'") from error
