"""The stages behind the interface that the rounds use."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gis_engine.masks.canvas import resize
from gis_engine.masks.drawing import labels_from_logits
from gis_engine.masks.views import Plane
from gis_engine.models.base import (
    Annotation,
    AnnotationInput,
    ConditioningFrame,
    Origin,
    Prediction,
    Reliability,
    Routed,
    Runtime,
    Stages,
)
from gis_engine.models.paper.aggregation import aggregate, probabilities, to_own_logits
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.inputs import Canvas, box_mask, object_maps
from gis_engine.models.paper.neighbor import Grids
from gis_engine.models.paper.network import Features, shrink
from gis_engine.models.paper.transfer import Memory
from gis_engine.prompts import Size

MOST_FRAMES = 3
_SURE = 16.0  # the logit of a pixel that the user has decided


class FrameMemory(NamedTuple):
    transfer: Memory  # of this object alone
    probability: Tensor  # [1, h, w]


class Carried(NamedTuple):
    memory: Memory
    neighbor: Grids
    probability: Tensor  # [K, h, w]


class PaperRoute(NamedTuple):
    """See `Route`. The annotated frames that are consulted change along a sweep."""

    frame: int  # the next to segment
    direction: int
    conditioning: Sequence[Mapping[int, ConditioningFrame]]
    assembled: tuple[tuple[int, ...], ...]  # each object's frames in the memory that is carried

    def choice(self) -> tuple[tuple[int, ...], ...]:
        return tuple(consulted(frames, self.frame) for frames in self.conditioning)

    def ahead(self, segmenter: "PaperSegmenter") -> tuple["PaperRoute", Callable[[Carried], Carried] | None]:
        after = self._replace(frame=self.frame + self.direction, assembled=self.choice())
        if after.assembled == self.assembled:
            return after, None
        return after, lambda carried: carried._replace(memory=segmenter.assemble(self))


def consulted(conditioning: Mapping[int, ConditioningFrame], target: int) -> tuple[int, ...]:
    """The frame annotated first, and of the rest the two nearest; of two equally near, the newer."""
    first, *rest = conditioning
    rest.sort(key=lambda frame: (abs(frame - target), -conditioning[frame].turn))
    return tuple(sorted([first, *rest[: MOST_FRAMES - 1]]))


class PaperSegmenter:
    """See `Segmenter`."""

    least_weight = 0.5

    def __init__(self, config: Config, stages: Stages, runtime: Runtime, size: Size) -> None:
        self._config, self._stages, self._size, self._canvas = config, stages, size, Canvas(size)
        self._upload, self._download = runtime.upload, runtime.download
        self.plane = Plane(self._canvas.padded, self._canvas.view)

    def prepare(self, frame: np.ndarray) -> np.ndarray:
        return self._canvas.pad(resize(frame, self._canvas.size))

    def encode(self, image: np.ndarray) -> Features:
        return self._stages("encode")(self._upload(image))

    def encode_many(self, images: Sequence[np.ndarray]) -> list[Features]:
        return [self.encode(image) for image in images]

    def annotate(self, frame: AnnotationInput) -> Annotation:
        """As in the paper, every object in view is read again, prompted or not."""
        prompts, image = frame.prompts, self._upload(self.prepare(frame.picture))
        objects = sorted({*prompts.objects, *(i for i in frame.known if (frame.labels == i).any())})
        if not objects:
            return Annotation(frame.impose(frame.labels), {})
        # Brushes alone change nothing but their pixels.
        given, read_again = prompts.with_masks(frame.labels), not prompts.only_brushes
        planes, memories = [], []
        for object_id in objects:
            maps = object_maps(frame, object_id, self._canvas)
            logits, memory = self._stages("annotate")(image, frame.features, self._upload(maps[None]))
            if object_id in prompts.masks or not read_again:
                logits = (
                    2 * self._on_device(prompts.masks[object_id].full() if read_again else given == object_id) - 1
                ) * _SURE
            elif object_id in prompts.boxes:
                logits = logits.where(self._on_device(box_mask(prompts.boxes[object_id], self._size)) > 0, -_SURE)
            planes.append(logits)
            memories.append(memory)
        log_odds = aggregate(torch.cat(planes))
        shrunk = shrink(probabilities(log_odds)[1:], self._config.shrink).split(1)
        (own,) = self._download(to_own_logits(log_odds))()
        labels = labels_from_logits(objects, own, self.plane.view, self._size)
        by_object = dict(zip(objects, map(FrameMemory, memories, shrunk), strict=True))
        return Annotation(frame.impose(labels if read_again else given), by_object)

    def consults(self, annotated: Sequence[int], origin: int, direction: int) -> Sequence[int]:
        """The choice changes along a sweep, so any may be needed."""
        return annotated

    def begin(self, origin: Origin) -> Routed:
        probability = [
            frames[origin.frame].memory.probability
            if origin.frame in frames
            else shrink(self._on_device(mask.full()), self._config.shrink)
            for mask, frames in zip(origin.masks, origin.conditioning, strict=True)
        ]
        route = PaperRoute(origin.frame + origin.direction, origin.direction, origin.conditioning, ())
        return self._routed(route, origin.features.local, torch.cat(probability))

    def step(self, state: Carried, features: Features) -> Prediction:
        return self._stages("step")(*state, features)

    def blend(self, logits: Tensor, previous: Tensor, weight: Tensor) -> Tensor:
        return self._stages("blend")(logits, previous, weight)

    def remember(
        self, state: Carried, features: Features, logits: Tensor, outputs: Tensor
    ) -> tuple[Carried, Reliability]:
        probability, reliability = self._stages("remember")(logits, outputs)
        return Carried(state.memory, features.local, probability), reliability

    def narrow(self, state: tuple[PaperRoute, Carried], rows: Sequence[int]) -> Routed:
        route, carried = state
        route = route._replace(conditioning=[route.conditioning[row] for row in rows])
        return self._routed(route, carried.neighbor, carried.probability[self._upload(np.array(rows))])

    def join(self, states: Sequence[tuple[PaperRoute, Carried]]) -> Routed:
        (route, carried), conditioning = states[0], [frames for each, _ in states for frames in each.conditioning]
        probability = torch.cat([each.probability for _, each in states])
        return self._routed(route._replace(conditioning=conditioning), carried.neighbor, probability)

    def _routed(self, route: PaperRoute, neighbor: Grids, probability: Tensor) -> Routed:
        return Routed(route._replace(assembled=route.choice()), Carried(self.assemble(route), neighbor, probability))

    def _on_device(self, mask: np.ndarray) -> Tensor:
        """A bool mask at the video's size -> padded, fp32 `[1, H, W]`."""
        return self._upload(self._canvas.pad(self._canvas.fit(mask)[..., None]))[None, ..., 0].float()

    def assemble(self, route: PaperRoute) -> Memory:
        """The objects' memories side by side, so that each annotated frame's attention is computed once."""
        conditioning, choice = route.conditioning, route.choice()
        frames = sorted({frame for frames in choice for frame in frames})
        keys, values = [], []
        for frame in frames:
            held = [each[frame].memory.transfer if frame in each else None for each in conditioning]
            some = next(memory for memory in held if memory is not None)
            channels = some.keys.shape[-1]
            features = [(memory or some).values[..., channels:] for memory in held]
            keys.append(some.keys)
            values.append(torch.cat([some.values[..., :channels], *features], -1))
        usable = np.array([[frame in frames for frames in choice] for frame in frames])
        return Memory(torch.cat(keys), torch.cat(values), self._upload(usable))
