"""The entry point: a model on a device."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from gis_engine.choices import check_choice
from gis_engine.errors import InputError, UnreadableFrameError
from gis_engine.int8_trial import agree
from gis_engine.io.frame_slice import FrameSlice
from gis_engine.io.images import as_frame
from gis_engine.io.video import Video, VideoLike, open_video
from gis_engine.models.spec import ModelSpec, Settings, WeightsPath
from gis_engine.models.table import find_model
from gis_engine.prompts import Prompt, Size
from gis_engine.runtimes.devices import choose_device, default_cache_bytes, prefer_int8
from gis_engine.runtimes.loaded_model import LoadedModel, from_checkpoint, from_export
from gis_engine.runtimes.manifest import read_export
from gis_engine.runtimes.onnx_runtime import OnnxRuntime
from gis_engine.runtimes.tensorrt_runtime import TensorRtRuntime
from gis_engine.runtimes.torch_runtime import TorchRuntime
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.session import Session
from gis_engine.session.tracker import EncodedFrame, Tracker, picture_of


class Engine:
    """Loads a model once, for any number of sessions and trackers.

    Args:
        model: `sam2` (SAM 2.1 tiny), `sam2-small`, `sam2-base-plus`, `sam2-large`, or `paper` for the network
            of the GIS paper; or a `ModelSpec` of your own.
        weights: a checkpoint. SAM 2.1's comes from the Hugging Face hub on first use.
            For the runtimes other than `torch`, the folder that `gis-engine export` wrote.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        runtime: `torch`, `onnx` or `tensorrt`. The last two need the model and quality that were exported.
        quality: `fast`, `balanced` or `high`; the paper model has only `balanced`. With the `torch` runtime it
            may also be the model's own `Settings`.
        precision: `fp32`, `fp16`, `bf16`, `int8` (on x86 CPUs), or `auto` for the fastest that suits the
            hardware and the model. An export runs in its own.
        provider: for the `onnx` runtime: `cpu`, `cuda`, `tensorrt`, or `auto` for the device's.
        cache_bytes: how much of the device's memory each session may fill with encoded frames. By default it is
            1.25 GiB, or on a GPU with memory of its own a quarter of what is free when the session opens.
    """

    def __init__(
        self,
        model: str | ModelSpec = "sam2",
        weights: WeightsPath = None,
        device: str | torch.device = "auto",
        runtime: str = "torch",
        quality: str | Settings = "balanced",
        *,
        precision: str = "auto",
        provider: str = "auto",
        cache_bytes: int | None = None,
    ) -> None:
        spec = find_model(model)
        settings = spec.settings(quality)
        check_choice("runtime", runtime, ["torch", "onnx", "tensorrt"])
        if provider != "auto" and runtime != "onnx":
            raise InputError(f'a provider goes with runtime="onnx", not {runtime!r}')
        if cache_bytes is not None and not (
            isinstance(cache_bytes, int | float | np.integer) and 0 <= cache_bytes < np.inf
        ):
            raise InputError(f"cache_bytes must be a number of bytes, 0 or more, not {cache_bytes!r}")
        self._asked_cache_bytes = cache_bytes
        self._on_trial: LoadedModel | None = None
        self._trying = threading.Lock()
        if runtime == "torch":

            def load(precision: str) -> LoadedModel:
                eager = TorchRuntime(device, precision)
                return from_checkpoint(spec, spec.load(weights, settings, eager.static_shapes), eager)

            fastest = prefer_int8(precision, choose_device(device))
            self._model = load(fastest if spec.int8_by_default else precision)
            if fastest != precision and spec.int8_by_default is None:
                self._on_trial = load(fastest)
        else:
            folder, manifest = read_export(weights)
            manifest.check_is(
                model=spec.name, quality=quality, precision=manifest.precision if precision == "auto" else precision
            )
            exported = (
                OnnxRuntime(folder, manifest, device, provider)
                if runtime == "onnx"
                else TensorRtRuntime(folder, manifest, device)
            )
            self._model = from_export(spec, exported)

    @property
    def device(self) -> torch.device:
        return self._model.runtime.device

    @property
    def dtype(self) -> torch.dtype:
        return self._model.runtime.dtype

    @property
    def precision(self) -> str:
        """What `auto` came to, which for the paper model the first frame settles.

        With `int8`, tensors between the matmuls are of `dtype`."""
        return self._model.runtime.precision

    def open(self, video: VideoLike, start: int = 0, stop: int | None = None, step: int = 1) -> Session:
        """Start work on a video file, a folder of images, or RGB uint8 arrays `[height, width, 3]`.

        `start`, `stop` and `step` choose frames as a slice does. The session's calls count the chosen frames
        from 0, and its exports keep the source's numbers and times.
        """
        opened = open_video(video, frames=FrameSlice.of(start, stop, step))
        pipeline = self._pipeline_for(opened)
        self._model.load_stages(opened.size)
        return Session(opened, pipeline, self._cache_bytes())

    def resume(self, path: str | os.PathLike[str], video: VideoLike | None = None) -> Session:
        """Go on with work that `Session.save` wrote, with any model or quality.

        Pass `video` if it has moved, or was given as arrays. The frames that were chosen from it are chosen again.
        """
        return Session.resume(path, video, self._pipeline_for, self._cache_bytes())

    def encode(self, frame: np.ndarray) -> EncodedFrame:
        """Encode an RGB uint8 frame once, for any number of trackers to start from or step to."""
        frame = as_frame(frame, "the frame")
        return EncodedFrame.of(frame, self._pipeline_for(frame))

    def track(
        self, first_frame: np.ndarray | EncodedFrame, first_labels: np.ndarray | Sequence[Prompt] | None = None
    ) -> Tracker:
        """Start following the objects of a label map `[height, width]`, or of a list of prompts, or none as yet."""
        picture = picture_of(first_frame, "the first frame")
        return Tracker(self._pipeline_for(picture), first_frame, first_labels)

    def _cache_bytes(self) -> int:
        return default_cache_bytes(self.device) if self._asked_cache_bytes is None else int(self._asked_cache_bytes)

    def _pipeline_for(self, source: Video | np.ndarray) -> Pipeline:
        """The first frame that the engine meets settles whether a model that is on trial runs in int8."""
        with self._trying, suppress(UnreadableFrameError):
            if self._on_trial:
                picture = source if isinstance(source, np.ndarray) else source.read(0)
                self._model = self._on_trial if agree(self._on_trial, self._model, picture) else self._model
                self._on_trial = None
        return self._pipeline(Size(*source.shape[:2]) if isinstance(source, np.ndarray) else source.size)

    def _pipeline(self, size: Size) -> Pipeline:
        return Pipeline(self._model, size)
