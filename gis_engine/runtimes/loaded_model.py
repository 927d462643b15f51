"""A model on a runtime: its stages come from a checkpoint or from an export, and are loaded on first use."""

import threading
from collections.abc import Callable
from functools import cache

from torch import nn

from gis_engine.errors import InputError, WeightsError
from gis_engine.models.base import LoadedStage, Segmenter, Stages
from gis_engine.models.spec import Checkpoint, ModelSpec, Settings
from gis_engine.prompts import Size
from gis_engine.runtimes.base import DeviceRuntime
from gis_engine.runtimes.export_runtime import ExportRuntime
from gis_engine.runtimes.manifest import EXPORT_AGAIN, stage_file
from gis_engine.runtimes.torch_runtime import TorchRuntime

# Takes a stage's name and picture size, its module, and its arguments; gives its result.
Interceptor = Callable[[str, Size | None, nn.Module, tuple[object, ...]], object]


class LoadedModel:
    """`open_stage` takes a stage's name, its picture size unless one stage serves all, and the video's size."""

    def __init__(
        self,
        spec: ModelSpec,
        settings: Settings,
        runtime: DeviceRuntime,
        digest: Callable[[], str],
        open_stage: Callable[[str, Size | None, Size], LoadedStage],
    ) -> None:
        self.spec, self.settings, self.runtime, self.digest = spec, settings, runtime, digest
        self._open_stage, self._opening = open_stage, threading.Lock()
        self._opened: dict[tuple[str, Size | None], LoadedStage] = {}

    def segmenter(self, size: Size) -> Segmenter:
        return self.spec.segmenter(self.settings, self._stages(size), self.runtime, size)

    def load_stages(self, size: Size) -> None:
        """Load a video's stages now, so that its first stroke does not wait and a missing one is found early."""
        stages = self._stages(size)
        for name, stage in self.spec.stages.items():
            if stage.sized:
                stages(name)

    def _stages(self, size: Size) -> Stages:
        own = self.spec.picture_size(self.settings, size)

        def stage(name: str, picture: Size | None = None) -> LoadedStage:
            if (key := (name, (picture or own) if self.spec.stages[name].sized else None)) not in self._opened:
                with self._opening:
                    if key not in self._opened:
                        self._opened[key] = self._open_stage(*key, size)
            return self._opened[key]

        return stage


def from_checkpoint(
    spec: ModelSpec, checkpoint: Checkpoint, runtime: TorchRuntime, intercept: Interceptor | None = None
) -> LoadedModel:
    """With `intercept`, each call of a stage goes there in place of the module."""
    load = cache(runtime.load)

    def open_stage(name: str, picture: Size | None, video: Size) -> LoadedStage:
        loaded = load(module := checkpoint.stage(name, picture), spec.stages[name].replayed)
        return (lambda *arguments: intercept(name, picture, module, arguments)) if intercept else loaded

    return LoadedModel(spec, checkpoint.settings, runtime, lambda: checkpoint.digest, open_stage)


def from_export(spec: ModelSpec, runtime: ExportRuntime) -> LoadedModel:
    manifest = runtime.manifest
    try:
        settings = spec.export.read_settings(**manifest.settings)
    except TypeError as error:
        raise WeightsError(f"{runtime.folder} is from another version: {EXPORT_AGAIN}") from error

    def open_stage(name: str, picture: Size | None, video: Size) -> LoadedStage:
        if list(spec.picture_size(settings, video)) not in manifest.sizes:
            raise InputError(f"{runtime.folder} has no stages for this video: export again with --size {video}")
        return runtime.stage(stage_file(name, picture), spec.named_tuples, spec.stages[name].replayed)

    return LoadedModel(spec, settings, runtime, lambda: manifest.weights_digest, open_stage)
