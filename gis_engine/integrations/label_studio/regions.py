"""A task's regions as the objects of a session: a person's key frames in, a key frame for every frame out."""

import math
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from gis_engine import Absent, Box, Session
from gis_engine.errors import InputError
from gis_engine.hosting import MAX_OBJECTS, shapes_in, without_specks
from gis_engine.integrations.label_studio.messages import KeyFrame, Region

# The editor seeks to a frame's time rounded up to this, and containers round their times too.
_SEEK_SECONDS = 0.002
_MOST_FRAMES = 1_000_000


class _Object(NamedTuple):
    id: int
    told: dict[int, Box | Absent]  # by the session's frame


class Regions:
    """*Steps* are the editor's frames, which count from 1 at its own frame rate."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._objects: dict[int, _Object] = {}  # by place among the regions
        self._by_region: dict[str, _Object] = {}
        self._ids, self._regions = count(1), list[Region]()
        self._frames = list[int]()  # the session's frame at each step
        self._rate = 0.0
        self._boxes: dict[int, dict[int, list[int]]] = {}  # by frame, then by object

    def tell(self, regions: list[Region], frame_rate: float) -> list[int]:
        """Bring the session up to date with the person's key frames. Returns the frames that the regions span."""
        if len(regions) > MAX_OBJECTS:
            raise InputError(f"there are {len(regions)} regions; the limit is {MAX_OBJECTS}")
        self._regions, self._rate, self._boxes = regions, frame_rate, {}
        self._frames = self._frames_at(frame_rate)
        names = [region.id or f"#{place}" for place, region in enumerate(regions)]
        if len(set(names)) < len(names):
            raise InputError("two regions have the same id")
        for name in self._by_region.keys() - names:
            self._drop(name)
        for name, region in zip(names, regions, strict=True):
            self._tell(name, self._drawn(region))
        self._objects = {place: self._by_region[name] for place, name in enumerate(names) if name in self._by_region}
        return sorted({self._frames[step] for place in self._objects for step in self._lifespan(regions[place])})

    def measure(self, frame: int, labels: np.ndarray) -> None:
        """Take the boxes from a frame's label map. A stray speck would stretch one."""
        shapes = (shape.with_pixels(without_specks(shape.pixels, None)) for shape in shapes_in(labels))
        self._boxes[frame] = {shape.id: shape.box for shape in shapes}

    def tracked(self) -> list[Region]:
        """The regions that `tell` was given. A person's key frames stand as they came."""
        finished = set(self.session.finished)
        regions = [region.model_copy(deep=True) for region in self._regions]
        for place, own in self._objects.items():
            value = regions[place].value
            drawn = [key for key in value.sequence if not key.is_ours]
            earlier, found = {key.frame: key for key in value.sequence if key.is_ours}, {}
            lifespan = self._lifespan(regions[place])
            for step in set(lifespan) - {key.frame for key in drawn}:
                key = self._key_frame(own.id, step)
                # Until a round reaches a frame, it keeps what an earlier request gave it.
                found[step] = key or (None if self._frames[step] in finished else earlier.get(step))
            shown = {step for step, key in found.items() if key} | {key.frame for key in drawn}
            ours = [
                key.model_copy(update={"enabled": step + 1 in shown}).signed() for step, key in found.items() if key
            ]
            value.sequence = sorted([*drawn, *ours], key=lambda key: key.frame)
        return regions

    def _frames_at(self, frame_rate: float) -> list[int]:
        times = np.array(self.session.video.times, float)
        duration = times[-1] + (times[-1] - times[-2] if len(times) > 1 else 1 / frame_rate)
        if (steps := math.ceil((duration - _SEEK_SECONDS) * frame_rate)) > _MOST_FRAMES:
            raise InputError(f"the video has {steps} frames at this frame rate; the limit is {_MOST_FRAMES}")
        moments = (np.arange(max(steps, 1) + 1) - 1).clip(0) / frame_rate + _SEEK_SECONDS
        return (np.searchsorted(times, moments, "right") - 1).clip(0).tolist()

    def _drawn(self, region: Region) -> dict[int, tuple[float, ...] | None]:
        """The person's boxes, by the session's frame. The editor may count a step more than the video has."""
        keys = (key for key in region.value.sequence if not key.is_ours)
        return {self._frames[min(key.frame, len(self._frames) - 1)]: key.box(self.session.size) for key in keys}

    def _lifespan(self, region: Region) -> list[int]:
        """The steps from each of the person's key frames to the next, unless they ended the region there."""
        keys = sorted((key.frame, key.enabled) for key in region.value.sequence if not key.is_ours)
        end = len(self._frames)
        spans = (
            range(step, min(stop, end)) for (step, enabled), (stop, _) in pairwise([*keys, (end, False)]) if enabled
        )
        return [step for span in spans for step in span if step]

    def _tell(self, name: str, boxes: dict[int, tuple[float, ...] | None]) -> None:
        if name in self._by_region and not self._by_region[name].told.keys() <= boxes.keys():
            self._drop(name)
        if not any(boxes.values()):
            return self._drop(name)
        own = self._by_region.get(name) or self._by_region.setdefault(name, _Object(next(self._ids), {}))
        for frame, box in sorted(boxes.items(), key=lambda each: each[1] is None):
            if own.told.get(frame) != (prompt := Box(own.id, box) if box else Absent(own.id)):
                self.session.annotate(frame, prompt)
                own.told[frame] = prompt

    def _drop(self, name: str) -> None:
        if (own := self._by_region.pop(name, None)) and own.id in self.session.objects:
            self.session.remove(own.id)

    def _key_frame(self, object_id: int, step: int) -> KeyFrame | None:
        if (frame := self._frames[step]) not in self._boxes:
            self.measure(frame, self.session.labels(frame))
        if not (box := self._boxes[frame].get(object_id)):
            return None
        (x, y), (right, bottom) = 100 * np.reshape(box, (2, 2)) / self.session.size[::-1]
        place = {"x": x, "y": y, "width": right - x, "height": bottom - y}
        rounded = {name: round(float(number), 3) for name, number in place.items()}
        return KeyFrame.model_validate({"frame": step, "time": step / self._rate, "rotation": 0, **rounded})
