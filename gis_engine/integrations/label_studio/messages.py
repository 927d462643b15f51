"""What Label Studio sends: its labeling config, tasks, and regions with their key frames."""

import math
import zlib
from typing import Annotated, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from gis_engine.errors import InputError
from gis_engine.hosting import Size

_DEFAULT_FRAME_RATE, _MOST_FRAME_RATE = 24, 1000
_END = "-end"
PerCent = Annotated[float, Field(ge=-1e6, le=1e6)]


class KeyFrame(BaseModel, extra="allow"):
    """A box in per cent, turned clockwise about its corner. Unless `enabled`, its region ends with this frame."""

    frame: Annotated[int, Field(ge=0)]  # from 1
    x: PerCent
    y: PerCent
    width: PerCent
    height: PerCent
    rotation: FiniteFloat = 0
    enabled: bool = True
    # The editor carries unknown keys along, even into edited and new key frames, so ours hold a checksum.
    tracked: str | None = None

    @property
    def is_ours(self) -> bool:
        return self.tracked == self._signature()

    def signed(self) -> "KeyFrame":
        return self.model_copy(update={"tracked": self._signature()})

    def as_meant(self) -> "KeyFrame":
        """One that a person has edited loses our mark. If we had ended the region there, they mean it to go on."""
        if self.tracked is None or self.is_ours:
            return self
        fields = self.model_dump(exclude_unset=True, exclude={"tracked"})
        return KeyFrame.model_validate(fields | {"enabled": self.enabled or self.tracked.endswith(_END)})

    def box(self, size: Size) -> tuple[float, ...] | None:
        """The upright box round it, in pixels and within the picture. None if nothing of it is."""
        scale, angle = np.divide(size[::-1], 100), math.radians(self.rotation)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        corners = (np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (self.width, self.height) * scale) @ turn
        corners = (corners + scale * (self.x, self.y)).clip(0, size[::-1])
        return (*corners.min(0).tolist(), *corners.max(0).tolist()) if (np.ptp(corners, axis=0) >= 1).all() else None

    def _signature(self) -> str:
        numbers = self.frame, self.x, self.y, self.width, self.height, self.rotation
        return f"{zlib.crc32(' '.join(f'{number:.4f}' for number in numbers).encode()):08x}" + _END * (not self.enabled)


class Value(BaseModel, extra="allow"):
    sequence: list[KeyFrame] = []


class Region(BaseModel, extra="allow"):
    id: str | None = None
    type: str
    to_name: str | None = None
    value: Value = Value()


class Regions(BaseModel):
    result: list[Region] = []
    id: int = 0
    was_cancelled: bool = False


class Task(BaseModel):
    id: int
    data: dict[str, Any]
    annotations: list[Regions] = []


class Params(BaseModel):
    context: Regions | None = None  # what is in the editor, if the request comes from there


class PredictRequest(BaseModel):
    tasks: list[Task]
    label_config: str
    params: Params = Params()

    def regions(self, task: Task) -> list[Region]:
        """The boxes in the editor, or else those of the task's latest annotation, unless they have all been tracked."""
        kept = (each for each in task.annotations if not each.was_cancelled)
        found = (self.params.context or max(kept, key=lambda each: each.id, default=Regions())).result
        boxes = [each for each in found if each.type == "videorectangle"]
        # Label Studio asks for a prediction whenever a task without one is opened, and waits for it.
        if not self.params.context and all(any(key.is_ours for key in each.value.sequence) for each in boxes):
            return []
        for each in boxes:
            each.value.sequence = [key.as_meant() for key in each.value.sequence]
        return boxes


class VideoTag(NamedTuple):
    link: str
    frame_rate: float  # the editor's, which need not be the file's


def video_tag(config: str, name: str | None, data: dict[str, Any]) -> VideoTag:
    try:
        tags = ElementTree.fromstring(config).iter("Video")
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"the labeling config is not XML: {error}") from error
    if (tag := next((each for each in tags if each.get("name") == name), None)) is None:
        raise InputError(f"the labeling config has no Video tag named {name!r}")
    stated = {key.lower(): data.get(text[1:]) if text.startswith("$") else text for key, text in tag.attrib.items()}
    if not isinstance(link := stated.get("value"), str):
        raise InputError(f"the task's data has no {tag.get('value')}")
    try:
        rate = float(stated.get("framerate") or 0) or _DEFAULT_FRAME_RATE
    except (TypeError, ValueError):
        rate = _DEFAULT_FRAME_RATE
    # The editor takes a number below 1 for a frame's duration.
    if not 1 <= (rate := 1 / rate if rate < 1 else rate) <= _MOST_FRAME_RATE:
        raise InputError(f"the frame rate must be from 1 to {_MOST_FRAME_RATE}, not {rate:g}")
    return VideoTag(link, rate)
