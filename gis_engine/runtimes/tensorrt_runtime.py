"""Exported stages as TensorRT engines, built at first use and cached."""

import ctypes
import os
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from gis_engine.digests import file_digest
from gis_engine.errors import BackendError
from gis_engine.runtimes.devices import choose_device
from gis_engine.runtimes.export_runtime import Execute, ExportRuntime, require
from gis_engine.runtimes.manifest import Manifest
from gis_engine.runtimes.tensorrt_engines import build_engine, cache_folder

_OLDEST = (10, 3)


@cache
def _logger(trt: ModuleType) -> Any:
    """TensorRT keeps the first logger for the life of the process."""
    return trt.Logger(trt.Logger.WARNING)


class TensorRtRuntime(ExportRuntime):
    def __init__(self, folder: Path, manifest: Manifest, device: str | torch.device) -> None:
        chosen = choose_device(device)
        if chosen.type != "cuda":
            raise BackendError("the tensorrt runtime needs an NVIDIA GPU; on a CPU, use the onnx runtime")
        self._trt = trt = require("tensorrt", "tensorrt")
        if tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
            raise BackendError(f"TensorRT {trt.__version__} is too old: install 10.3 or later")
        super().__init__(folder, manifest, chosen, can_capture=True)
        builder = f"tensorrt-{trt.__version__}"
        if plugins := self._plugin_library():
            _load_plugins(trt, plugins, manifest.plugins)
            builder += f"-plugins-{file_digest(plugins)[:12]}"
        self._cache = cache_folder(chosen, builder)
        with self._turn():
            self._runtime = trt.Runtime(_logger(trt))

    def _open(self, name: str, replayed: bool) -> Execute:
        engine, stream = self._engine(name), self._stream
        assert stream is not None

        @cache
        def context_for(shapes: tuple[torch.Size, ...]) -> Any:
            """A graph holds its context's state, so a context that was captured must never change its shapes."""
            # With its own memory, every context would hold enough for the most objects at all times.
            if made := engine.create_execution_context(self._trt.ExecutionContextAllocationStrategy.USER_MANAGED):
                return made
            raise BackendError(f"TensorRT could not start {name}; its log says why")

        def execute(inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
            context = context_for(tuple(x.shape for x in inputs.values()) if replayed else ())
            bound = all(context.set_input_shape(key, tuple(x.shape)) for key, x in inputs.items())
            bound = bound and all(
                context.set_tensor_address(key, x.data_ptr()) for key, x in (inputs | outputs).items()
            )
            if bound:
                size = context.update_device_memory_size_for_shapes()
                # Torch then reuses it only for later work on this stream, or keeps it for the graph.
                with torch.cuda.stream(stream):
                    scratch = torch.empty(size, dtype=torch.uint8, device=self.device)
                context.set_device_memory(scratch.data_ptr(), size)
            if not (bound and context.execute_async_v3(stream.cuda_stream)):
                raise BackendError(f"TensorRT could not run {name}; its log says why")

        return execute

    def _engine(self, name: str) -> Any:
        entry, trt = self.manifest.stages[name], self._trt
        # The file's digest covers the limits, which the exporter writes into it.
        path = self._cache / f"{entry.sha256}.engine"
        if path.is_file() and (engine := self._runtime.deserialize_cuda_engine(path.read_bytes())):
            return engine
        # TF32, which is on by default, would round fp32 products as coarsely as fp16.
        built = build_engine(
            trt, _logger(trt), self.folder / name, self.manifest, lambda config: config.clear_flag(trt.BuilderFlag.TF32)
        )
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(built)
        draft.replace(path)
        if not (engine := self._runtime.deserialize_cuda_engine(built)):
            raise BackendError(f"TensorRT could not load its engine for {name}; its log says why")
        return engine


def _load_plugins(trt: ModuleType, library: Path, names: set[str]) -> None:
    """The library registers its plugins as it is opened."""
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise BackendError(f"cannot open the plugins: {error}") from error
    if missing := sorted(name for name in names if trt.get_plugin_registry().get_creator(name, "1", "") is None):
        raise BackendError(f"{library} did not register {missing[0]}: build it against TensorRT {trt.__version__}")
