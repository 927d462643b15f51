"""The stages behind the interface that the rounds use."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gis_engine.digests import file_digest
from gis_engine.models.base import (
    Annotation,
    LoadedStage,
    ModuleRuntime,
    Origin,
    Prediction,
    Reliability,
    Remembered,
    Runtime,
    Scene,
)
from gis_engine.models.pictures import resize
from gis_engine.models.sam2 import stages
from gis_engine.models.sam2.annotation import read_marks
from gis_engine.models.sam2.cells import QueryBlocks, dilate, every_cell, occupied_cells
from gis_engine.models.sam2.corrector import Corrector, load_corrector
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.network import Grid, Network
from gis_engine.models.sam2.points import Cue, cue_points
from gis_engine.models.sam2.settings import Settings
from gis_engine.models.sam2.state import MAX_ANCHORS, NEVER, Anchored, Anchors, Cuts, Notes, Recent
from gis_engine.models.sam2.weights import Weights, locate
from gis_engine.patches import Window
from gis_engine.prompts import Size
from gis_engine.torch_private import tree_map


class Trail(NamedTuple):
    anchors: Anchors
    recent: Recent


class LoadedStages(NamedTuple):
    """The stages for pictures of one size, as the runtime executes them."""

    settings: Settings
    size: Size
    encode: LoadedStage
    annotate: LoadedStage
    anchor: LoadedStage
    step: LoadedStage
    remember: LoadedStage


def picture_size(grid: tuple[int, int]) -> Size:
    return Size(16 * grid[0], 16 * grid[1])


class Sam2Segmenter:
    """See `Segmenter`."""

    # Its masks are so sure that at the paper's 1/2 a poor round would overrule a good one right up to its stop.
    least_weight = 0.2

    def __init__(self, loaded: LoadedStages, corrector: Corrector, runtime: Runtime, size: Size) -> None:
        self._stages, self._corrector, self._size = loaded, corrector, size
        self._upload, self._download = runtime.upload, runtime.download
        # A device that works ahead of the host cannot wait to learn which cells matter, so there all run.
        self._margin = None if runtime.asynchronous else loaded.settings.query_margin
        self._blocks = QueryBlocks(loaded.size.height // 16, loaded.size.width // 16)
        self.window = Window()

    def prepare(self, frame: np.ndarray) -> np.ndarray:
        return resize(frame, self._stages.size)

    def encode(self, image: np.ndarray) -> Features:
        return self._stages.encode(self._upload(image))

    def annotate(self, scene: Scene) -> Annotation:
        labels = read_marks(scene, lambda cues: self.decode(scene.features, cues), self._corrector)
        changed = {*scene.marks.objects, *np.unique(scene.labels[scene.labels != labels]).tolist()} - {0}
        return Annotation(labels, {i: self.anchor(scene.features, labels == i) for i in sorted(changed)})

    def decode(self, features: Features, cues: Sequence[Cue]) -> np.ndarray:
        """SAM's logits for each cue, `[K, 4 H, 4 W]`."""
        points, kinds = map(np.stack, zip(*(cue_points(cue, self._size) for cue in cues), strict=True))
        return self._download(self._stages.annotate(features, self._upload(points), self._upload(kinds)))()[0]

    def anchor(self, features: Features, mask: np.ndarray) -> Anchored:
        """Memorise one object's mask, bool `[height, width]`."""
        share = resize(mask.astype(np.float32), self._stages.size)
        # A mask too thin to survive shrinking keeps every pixel that it touches.
        return self._stages.anchor(features, self._upload((share >= 0.5 if share.max() >= 0.5 else share > 0)[None]))

    def begin(self, origin: Origin) -> Trail:
        trails = []
        for mask, anchors in zip(origin.masks, origin.anchors, strict=True):
            start = anchors[origin.frame].anchor if origin.frame in anchors else self.anchor(origin.features, mask)
            trails.append(Trail(self._consulted(anchors, origin), start.recent))
        return tree_map(lambda *rows: torch.cat(rows), *trails)

    def step(self, trail: Trail, features: Features) -> Prediction:
        before = trail.recent.occupied
        if self._margin is None:
            return self._stages.step(*trail, features, every_cell(before))

        def predict(active: Tensor) -> Prediction:
            return self._stages.step(*trail, features, self._blocks.select(active))

        active = dilate(before, self._margin) | ~before.any((1, 2), keepdim=True)
        prediction = predict(active)
        occupied = occupied_cells(prediction.logits > 0, 4)
        if (occupied & ~active).any():
            # The object has outrun the margin, and a stand-in drew it only roughly there.
            return predict(active | dilate(occupied, self._margin))
        return prediction

    def remember(self, trail: Trail, features: Features, odds: Tensor, notes: Notes) -> tuple[Trail, Reliability]:
        if self._margin is None:
            queries = every_cell(trail.recent.occupied)
        else:
            occupied = occupied_cells((odds > 0) & (odds == odds.amax(0)), 4)
            queries = self._blocks.select(dilate(occupied, self._margin - 1))
        recent, reliability = self._stages.remember(*trail, features, odds, notes, queries)
        return Trail(trail.anchors, recent), reliability

    def narrow(self, trail: Trail, rows: Sequence[int]) -> Trail:
        index = self._upload(np.array(rows))
        return tree_map(lambda tensor: tensor[index], trail)

    def _consulted(self, anchors: Mapping[int, Remembered], origin: Origin) -> Anchors:
        """One object's annotated frames for a sweep: the nearest behind, the nearest ahead, the next nearest."""
        ages = {frame: (origin.frame - frame) * origin.direction + 1 for frame in anchors}
        nearest = sorted(anchors, key=lambda frame: abs(ages[frame]))
        behind, ahead = ([frame for frame in nearest if (ages[frame] > 0) == side][:1] for side in (True, False))
        frames = list(dict.fromkeys(behind + ahead + nearest))[:MAX_ANCHORS]
        spare = MAX_ANCHORS - len(frames)
        chosen: list[Anchored] = [anchors[frame].anchor for frame in frames + frames[:1] * spare]
        newest = max(anchors[frame].turn for frame in frames)
        weights = [0 if anchors[frame].turn == newest else -self._stages.settings.outdated for frame in frames]
        value, cells, bias = (torch.stack([a.recent.cuts[part][:, 0] for a in chosen], 1) for part in range(3))
        return Anchors(
            Cuts(value, cells, bias + self._upload(np.array(weights + [-np.inf] * spare, np.float32)[:, None])),
            torch.stack([anchor.keys for anchor in chosen], 1),
            torch.stack([anchor.pointer for anchor in chosen], 1),
            self._upload(np.array([[ages[frame] for frame in frames] + [NEVER] * spare])),
            ~chosen[0].recent.occupied.any((1, 2)),
        )


class Sam2Model:
    def __init__(self, weights: str | os.PathLike[str] | None, settings: Settings, runtime: ModuleRuntime) -> None:
        self._path = locate(weights).absolute()
        self._network = Network(Weights.read(self._path))
        self.corrector = Corrector(runtime, lambda: load_corrector(runtime))
        self._settings, self._runtime = settings, runtime
        self._loaded: dict[tuple[int, int], LoadedStages] = {}

    @cached_property
    def weights_digest(self) -> str:
        return file_digest(self._path)

    def segmenter(self, size: Size) -> Sam2Segmenter:
        shape = self._settings.grid(size)
        if shape not in self._loaded:
            self._loaded[shape] = self._load(shape)
        return Sam2Segmenter(self._loaded[shape], self.corrector, self._runtime, size)

    def _load(self, shape: tuple[int, int]) -> LoadedStages:
        network, settings, runtime = self._network, self._settings, self._runtime
        parts = network, Grid(network, settings, *shape), settings, not runtime.asynchronous
        kinds = stages.Encode, stages.Annotate, stages.Anchor, stages.Step, stages.Remember
        return LoadedStages(settings, picture_size(shape), *(runtime.load(kind(*parts)) for kind in kinds))
