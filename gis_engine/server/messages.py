"""What clients send and receive. The OpenAPI document is made from these."""

from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from gis_engine.errors import FrameRangeError, InputError
from gis_engine.io.formats import FORMATS
from gis_engine.prompts import (
    MAX_ID,
    MAX_OBJECTS,
    MAX_STROKE_POINTS,
    Absent,
    Box,
    Brush,
    Click,
    Mask,
    Prompt,
    Scribble,
    Size,
)
from gis_engine.server.limits import MAX_MASK_PIXELS, MAX_PROMPTS
from gis_engine.server.runs import decode_mask
from gis_engine.session.guidance import Reason

Point = Annotated[list[float], Field(min_length=2, max_length=2, description="[x, y] in the frame's pixels.")]
Counts = Annotated[list[NonNegativeInt], Field(fail_fast=True)]
Format = Enum("Format", {name: name for name in FORMATS})  # type: ignore[misc]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Runs(Strict):
    """A label map, row after row from the top left: `lengths[i]` pixels of the object `ids[i]`."""

    ids: Counts
    lengths: Counts


class ObjectPrompt(Strict):
    id: int = Field(description="Any positive integer of yours, or 0 for the background.")


class StrokePrompt(ObjectPrompt):
    negative: bool = Field(default=False, description="It lies off this object, and says nothing of the others.")


class ScribblePrompt(StrokePrompt):
    type: Literal["scribble"]
    points: list[Point] = Field(max_length=MAX_STROKE_POINTS, fail_fast=True)

    def read(self, size: Size) -> Prompt:
        return Scribble(self.id, self.points, self.negative)


class ClickPrompt(StrokePrompt):
    type: Literal["click"]
    point: Point

    def read(self, size: Size) -> Prompt:
        return Click(self.id, self.point, self.negative)


class BrushPrompt(ObjectPrompt):
    type: Literal["brush"]
    points: list[Point] = Field(max_length=MAX_STROKE_POINTS, fail_fast=True)
    radius: float = Field(description="Exactly the pixels this near to the line are set, or with id 0 erased.")

    def read(self, size: Size) -> Prompt:
        return Brush(self.id, self.points, self.radius)


class BoxPrompt(ObjectPrompt):
    type: Literal["box"]
    box: list[float] = Field(min_length=4, max_length=4, description="[x0, y0, x1, y1].")

    def read(self, size: Size) -> Prompt:
        return Box(self.id, self.box)


class MaskPrompt(ObjectPrompt):
    type: Literal["mask"]
    mask: Runs = Field(description="The object is every run whose id is not 0.")

    def read(self, size: Size) -> Prompt:
        return Mask(self.id, decode_mask(self.mask.ids, self.mask.lengths, size))


class AbsentPrompt(ObjectPrompt):
    type: Literal["absent"]

    def read(self, size: Size) -> Prompt:
        return Absent(self.id)


AnyPrompt = Annotated[
    ScribblePrompt | ClickPrompt | BoxPrompt | BrushPrompt | MaskPrompt | AbsentPrompt, Field(discriminator="type")
]


class Annotation(Strict):
    frame: int
    prompts: list[AnyPrompt] = Field(min_length=1, max_length=MAX_PROMPTS, fail_fast=True)
    locked: list[Annotated[int, Field(ge=1, le=MAX_ID)]] = Field(
        default=[], max_length=MAX_OBJECTS, description="Objects that must keep their pixels."
    )

    def read(self, size: Size) -> list[Prompt]:
        most = MAX_MASK_PIXELS // (size.height * size.width)
        if sum(isinstance(prompt, MaskPrompt | AbsentPrompt) for prompt in self.prompts) > most:
            raise InputError(f"at {size}, the limit for one request is {most} masks and absences")
        return [prompt.read(size) for prompt in self.prompts]


class Focus(Strict):
    frame: int | None = Field(default=None, description="The frame in view, to be encoded first.")
    drawing: bool = Field(default=False, description="A stroke is on its way: keep the model free for it.")
    watching: bool = Field(default=False, description="Frames are being played: leave the processor to them.")


class ObjectChange(Strict):
    class_name: str = Field(description="What kind of thing the object is, such as `dog`.")


class NewObject(BaseModel):
    id: int


class FrameRange(BaseModel):
    start: int = Field(default=0, description="The first frame.")
    stop: int | None = Field(default=None, description="The frame after the last; by default the video's end.")

    def frames(self, length: int) -> range:
        if not 0 <= self.start < (stop := length if self.stop is None else self.stop) <= length:
            raise FrameRangeError(f"start={self.start} and stop={stop} are no range within {length} frames")
        return range(self.start, stop)


class TimelineQuery(FrameRange):
    count: int = Field(default=4, ge=0, le=100, description="How many frames to advise on.")
    known: list[str] = Field(default=[], description="The digests of lanes that need not be sent again.")


class ExportQuery(FrameRange):
    """A format refuses the options that it does not have."""

    format: Format = Format["davis"]
    partial: bool = Field(default=False, description="Leave out the frames that await a round, or would not decode.")
    objects: list[int] | None = Field(default=None, description="Only these ids.")
    min_area: int | None = Field(default=None, description="Drop parts and fill holes of fewer pixels than this.")
    tolerance: float | None = Field(default=None, description="How many pixels an outline may stray.")
    categories: list[str] | None = Field(default=None, description="All the class names, in the order to number them.")
    images: bool | None = Field(default=None, description="Whether to include the pictures.")
    polygons: bool | None = Field(default=None, description="COCO's polygons in place of run lengths.")
    feather: float | None = Field(default=None, description="How many pixels a cut-out's soft edge may reach.")
    separate: bool | None = Field(default=None, description="A cut-out of each object.")

    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"format", "partial", "start", "stop"})


class Effort(BaseModel):
    rounds: int = Field(default=0, description="Finished rounds.")
    seconds: float = Field(default=0, description="Time at work on the video. Pauses of over 30 s are left out.")


class Summary(Effort):
    id: str
    name: str
    frames: int
    width: int
    height: int
    fps: float = Field(description="The mean rate.")
    added: float = Field(description="Unix time.")
    cut_off: bool = Field(default=False, description="The file ends early: `frames` counts those before the cut.")


class Progress(Effort):
    revision: int = Field(description="Grows whenever a mask may have changed.")
    pending: int = Field(description="Results that a round has yet to give.")
    propagating: bool
    encoded: int = Field(description="Frames that are ready for a quick round.")
    save_error: str | None = Field(description="Why the last save failed, if it did.")


class TrackedObject(BaseModel):
    id: int
    class_name: str = Field(description="`object`, until it is given another.")
    annotated: list[int] = Field(description="The frames on which prompts have set it.")


class Advice(BaseModel):
    frame: int
    object_id: int = Field(description="The object that has the most to gain there.")
    reason: Reason


class Revision(BaseModel):
    revision: int | None = Field(description="As in the state; null if the video has not been open in this run.")
    propagating: bool = False


class ObjectLane(BaseModel):
    """Only `id` and `digest`, if that digest is known. A stretch is a first frame and the one after its last."""

    id: int
    digest: str
    scores: str | None = Field(default=None, description="In base64, a byte a frame: the R-score in hundredths.")
    present: list[list[int]] | None = Field(default=None, description="The stretches in which it is in view.")
    outdated: list[list[int]] | None = Field(default=None, description="The stretches that await a round.")


class Timeline(BaseModel):
    lanes: list[ObjectLane]
    advice: list[Advice]


class Edit(BaseModel):
    action: str = Field(description="A prompt's type; or `erase`, `negative`, `prompts`, `series` or `remove`.")
    frames: list[int] = Field(description="Those that it annotated.")
    objects: list[int] = Field(description="Those that it changed.")
    propagated: bool = Field(description="Whether results of rounds go, or come back, with it.")
    obstacle: str | None = Field(description="Why it would be refused, if another author's work is in the way.")


class State(Summary, Progress):
    objects: list[TrackedObject]
    next_object: int = Field(description="The id that a new object would be given now.")
    scores: list[float] = Field(description="Each frame's R-score, from 0 to 1; 0 if not yet reached.")
    suggestions: list[int] = Field(description="Up to four frames to fix next, best first.")
    advice: list[Advice] = Field(description="The same frames, each with the object that it is for, and why.")
    can_undo: bool
    can_redo: bool
    undo: Edit | None = Field(description="What this author's undo would take back.")
    redo: Edit | None
    unreadable: list[int] = Field(description="Frames that a round had to pass over. The next one tries them again.")


class AnnotatedFrame(BaseModel):
    mask: Runs
    video: State


class FrameEvent(BaseModel):
    event: Literal["frame"] = "frame"
    frame: int
    score: float
    pending: int
    mask: Runs


class SkippedEvent(BaseModel):
    """A frame would not decode. It keeps its mask, and the round goes on and tries it again at the end."""

    event: Literal["skipped"] = "skipped"
    detail: str


class EndEvent(BaseModel):
    """The last line, sent once the work is on disk."""

    event: Literal["end"] = "end"
    finished: bool = Field(description="False if the round was stopped or failed; the next one goes on from there.")
    error: str | None
    video: State


Event = FrameEvent | SkippedEvent | EndEvent


class ProgressEvent(BaseModel):
    event: Literal["progress"] = "progress"
    share: float | None = Field(description="From 0 to 1; null while it waits for its turn.")


class ExportEnd(BaseModel):
    event: Literal["end"] = "end"
    error: str | None = None
    url: str | None = Field(default=None, description="From the server's root. Good once, for 60 s, with no token.")
    name: str | None = None


class ImportEnd(BaseModel):
    event: Literal["end"] = "end"
    error: str | None
    frames: int = Field(description="How many were annotated.")
    objects: list[int]
    notes: list[str] = Field(description="What was left out.")
    video: State


class Refusal(BaseModel):
    detail: str


def as_line(event: BaseModel) -> bytes:
    return event.model_dump_json().encode() + b"\n"
