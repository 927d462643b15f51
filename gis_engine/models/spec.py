"""All that the engine, the runtimes and the exporter know of a model. docs/architecture.md says how to add one."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import nn

from gis_engine.choices import check_choice
from gis_engine.models.base import AnnotationInput, ConditioningFrame, Runtime, Segmenter, Shortcuts, Stages
from gis_engine.prompts import Size

WeightsPath = str | os.PathLike[str] | None
# A model's own frozen dataclass, which `dataclasses.asdict` turns into JSON.
Settings = Any


class Checkpoint(Protocol):
    """A model's layers, built from its weights in fp32 on the CPU."""

    settings: Settings  # as they apply to these weights

    @property
    def digest(self) -> str:
        """Tells these weights from any others."""

    def stage(self, name: str, picture: Size | None) -> nn.Module:
        """A stage for pictures of one size. A module that serves several sizes is the same object each time."""


class StageSpec(NamedTuple):
    results: Sequence[str]  # their names; an export's outputs put `new.` before them
    # From an input's flat name to its axes whose lengths vary, with the name of each length.
    varying: Callable[[str], dict[int, str]] = lambda tensor: {}
    sized: bool = True  # there is one for each picture size; otherwise one serves all
    replayed: bool = True  # its shapes repeat, so that a GPU gains by capturing it as a graph


class ExportSpec(NamedTuple):
    preprocessing: Mapping[str, str]  # in words, for the manifest
    read_settings: Callable[..., Settings]  # from the manifest's fields
    default_sizes: Callable[[Settings], Sequence[Size]]
    # Given the most objects: for each named length, the least, a usual value and the most.
    limits: Callable[[Settings, int], dict[str, list[int]]]
    # Calls every stage that serves an annotated frame, on an example whose prompts are masks.
    # It gives each object's conditioning frames.
    annotate_example: Callable[[Any, AnnotationInput], Sequence[Mapping[int, ConditioningFrame]]]


@dataclass(frozen=True)
class ModelSpec:
    name: str
    qualities: Mapping[str, Settings]
    # Reads the weights. The last argument asks for stages whose shapes never depend on data.
    load: Callable[[WeightsPath, Settings, bool], Checkpoint]
    picture_size: Callable[[Settings, Size], Size]  # what a video's frames are brought to
    segmenter: Callable[[Settings, Stages, Runtime, Size], Segmenter]
    stages: Mapping[str, StageSpec]
    named_tuples: Sequence[type]  # those in the stages' results, the frames' memories and the tracking state
    # Raise it when the memories or the tracking state change their meaning. Saved work then rebuilds them.
    state_version: int
    # Whether `auto` takes int8 on a CPU that has it. With None, a trial on the first frame decides.
    int8_by_default: bool | None
    export: ExportSpec
    # Whether a step weighs its objects against each other. Otherwise their disputes are settled as labels are drawn.
    objects_compete: bool = False
    # For a video of some size. The last argument asks for few working sizes.
    shortcuts: Callable[[Settings, Size, bool], Shortcuts] = lambda settings, size, few_sizes: Shortcuts()

    def settings(self, quality: str | Settings) -> Settings:
        """A named quality's settings. Settings given in its place pass through."""
        if type(quality) in map(type, self.qualities.values()):
            return quality
        check_choice("quality", quality, list(self.qualities))
        return self.qualities[quality]
