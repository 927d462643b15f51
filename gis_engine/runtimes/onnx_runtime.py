"""Exported stages on ONNX Runtime, with torch's tensors bound in place."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gis_engine.errors import BackendError, InputError
from gis_engine.runtimes.devices import choose_device
from gis_engine.runtimes.export_runtime import Execute, ExportRuntime, require
from gis_engine.runtimes.manifest import Manifest, TensorEntry
from gis_engine.runtimes.tensorrt_engines import cache_folder, shape_ranges

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}


class OnnxRuntime(ExportRuntime):
    def __init__(self, folder: Path, manifest: Manifest, device: str | torch.device, provider: str = "auto") -> None:
        if provider != "auto" and provider not in PROVIDERS:
            raise InputError(f"provider must be auto, {', '.join(PROVIDERS)}, not {provider!r}")
        if device == "auto" and provider != "auto":
            device = "cpu" if provider == "cpu" else "cuda"
        chosen = choose_device(device)
        self._provider = chosen.type if provider == "auto" else provider
        if (self._provider == "cpu") != (chosen.type == "cpu"):
            raise InputError(f"the {provider} provider does not run on device {device}")
        self._ort = require("onnxruntime", "onnx" if self._provider == "cpu" else "onnx-gpu")
        if self._provider == "tensorrt":
            # The provider cannot find the libraries that pip installed until this has loaded them.
            with suppress(ImportError):
                import_module("tensorrt")
        if PROVIDERS[self._provider] not in self._ort.get_available_providers():
            raise BackendError(
                f"this onnxruntime has no {self._provider} provider: replace it with onnxruntime-gpu, or use device cpu"
            )
        if manifest.plugins and self._provider != "tensorrt":
            raise BackendError(f"{folder} has plugin nodes, which only TensorRT runs: export again without --plugins")
        # It allocates and may wait within a run, which no capture allows.
        super().__init__(folder, manifest, chosen, can_capture=False)
        self._plugins = self._plugin_library()

    def _open(self, name: str, replayed: bool) -> Execute:
        session, entry = self._start(name), self.manifest.stages[name]
        options = self._ort.RunOptions()
        # The streams order the work, so the host need not wait for it.
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def place(tensor: Tensor, described: TensorEntry) -> tuple[Any, ...]:
            kind = np.dtype(described.dtype).type
            return self.device.type, self.device.index or 0, kind, list(tensor.shape), tensor.data_ptr()

        def execute(inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
            binding = session.io_binding()
            for key, tensor in inputs.items():
                binding.bind_input(key, *place(tensor, entry.inputs[key]))
            for key, tensor in outputs.items():
                binding.bind_output(key, *place(tensor, entry.outputs[key]))
            session.run_with_iobinding(binding, options)

        return execute

    def _start(self, name: str) -> Any:
        options = self._ort.SessionOptions()
        options.log_severity_level = 3  # errors; its warnings are about constants that it could not fold
        options.intra_op_num_threads = torch.get_num_threads()
        # Each stage has a pool of threads, which would spin while the next stage needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = self._ort.InferenceSession(self.folder / name, options, self._providers(name), enable_fallback=0)
        except Exception as error:  # Its errors share no narrower base.
            cause = " ".join(str(error).split())
            raise BackendError(f"ONNX Runtime's {self._provider} provider cannot load {name}: {cause}") from error
        # A provider whose libraries are missing is dropped with no more than a warning.
        if (running := session.get_providers()[0]) != PROVIDERS[self._provider]:
            raise BackendError(
                f"ONNX Runtime's {self._provider} provider did not start, and {running} would run in its place: "
                "install the CUDA, cuDNN and TensorRT versions that this onnxruntime was built for"
            )
        return session

    def _providers(self, name: str) -> list[tuple[str, dict[str, str]]]:
        if self._stream is None:
            return [(PROVIDERS["cpu"], {})]
        shared = {"device_id": str(self.device.index), "user_compute_stream": str(self._stream.cuda_stream)}
        cuda = PROVIDERS["cuda"], shared | {"use_tf32": "0"}
        return [cuda] if self._provider == "cuda" else [(PROVIDERS["tensorrt"], shared | self._tensorrt(name)), cuda]

    def _tensorrt(self, name: str) -> dict[str, str]:
        entry = self.manifest.stages[name]
        # The provider's own key covers neither the weights nor all the versions.
        cache = cache_folder(self.device, f"onnxruntime-{self._ort.__version__}") / entry.sha256
        cache.mkdir(exist_ok=True)
        options = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(cache)}
        # Without trt_fp16_enable the graph's own types hold; with it, what must stay in fp32 would not.
        if self._plugins:
            options["trt_extra_plugin_lib_paths"] = str(self._plugins)
        if ranges := shape_ranges(entry, self.manifest.limits):
            for index, level in enumerate(("min", "opt", "max")):
                shapes = (f"{key}:{'x'.join(map(str, levels[index]))}" for key, levels in ranges.items())
                options[f"trt_profile_{level}_shapes"] = ",".join(shapes)
        return options
