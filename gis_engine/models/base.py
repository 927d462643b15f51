"""What the rounds ask of a model. K is the number of objects; (h, w) is the size of the model's logits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from gis_engine.masks.views import Crop, Plane, View
from gis_engine.prompts import Size
from gis_engine.raster_prompts import RasterPrompts

# A frame's cached tensors, what a model memorises of an annotated frame, and what it carries along a sweep.
# The rounds hold on to all three and never look inside. The last is nested tensors, or `Routed`.
Features = Any
FrameMemory = Any
TrackingState = Any

# A stage goes from tensors, or tuples of them, to tensors. It has no state.
LoadedStage = Callable[..., Any]


class Stages(Protocol):
    def __call__(self, name: str, picture: Size | None = None) -> LoadedStage:
        """A model's stage, loaded on first use. By default it is the one for the video's own working size."""


class Runtime(Protocol):
    """Where stages run."""

    device: torch.device
    dtype: torch.dtype
    precision: str  # names the dtype, or is int8 for matmuls in that
    # Whether shapes must not depend on data: a GPU would have to stop for the host to read it.
    static_shapes: bool
    # How many frames a sweep queues beyond the one that it waits for, to keep the device busy.
    lookahead: int
    # How many frames it pays to encode at once.
    encode_batch: int

    def pin(self, array: np.ndarray) -> Tensor:
        """The host's half of an upload, which any thread may do."""

    def upload(self, array: np.ndarray | Tensor) -> Tensor:
        """Copy an array, or what `pin` made of one, to the device without waiting for the work queued there."""

    def download(self, *tensors: Tensor) -> Callable[[], list[np.ndarray]]:
        """Start copying tensors to the host; the function returned waits for them."""


class AnnotationInput(NamedTuple):
    """A frame that is being annotated. Arrays have the video's size."""

    picture: np.ndarray
    features: Features
    labels: np.ndarray  # before the prompts
    known: Sequence[int]  # the objects that have a result here, even an empty one
    prompts: RasterPrompts  # the new ones
    standing: RasterPrompts  # all that stand on this frame, the new ones too

    def impose(self, labels: np.ndarray) -> np.ndarray:
        """A copy of the label map, int32, in which every pixel that a prompt names is as it says."""
        return replace(self.standing, masks=self.prompts.masks).impose(labels)

    def changed_objects(self, labels: np.ndarray) -> list[int]:
        """Those that were prompted, or that differ in the new label map."""
        denied = self.prompts.negatives.keys() & {*self.known}
        return sorted({*self.prompts.objects, *denied, *np.unique(self.labels[self.labels != labels]).tolist()} - {0})


class Annotation(NamedTuple):
    labels: np.ndarray  # int32, with the prompts imposed
    # For each object that was prompted or changed. Unless a mask prompt set the object, its memory may be None:
    # it is then made from the mask when a sweep needs it, so that a run of clicks does not wait for it each time.
    memories: dict[int, FrameMemory]


class ConditioningFrame(NamedTuple):
    """One object's annotated frame, which later frames are conditioned on."""

    memory: FrameMemory  # None until a sweep needs it, if the model put it off or the work is another model's
    turn: int  # higher for later annotations
    view: View | None = None  # in which a sweep has chosen to follow the object from here
    cropped: FrameMemory = None  # its memory in that view, if that is a crop

    def in_its_view(self) -> "ConditioningFrame":
        return self if self.cropped is None else self._replace(memory=self.cropped)


class Origin(NamedTuple):
    """Where a sweep sets out from."""

    frame: int
    direction: int  # +1 or -1
    features: Features
    masks: Sequence[Crop]  # K of them
    conditioning: Sequence[Mapping[int, ConditioningFrame]]  # for each object, by frame, as `consults` chose them


class Route(Protocol):
    def ahead(self, segmenter: Any) -> tuple["Route", Callable[[TrackingState], TrackingState] | None]:
        """The route past the next frame, and how the tensors must change before that frame, if at all."""


class Routed(NamedTuple):
    """The tracking state of a model that decides something on the host at each frame.

    `step` and `remember` get only its tensors, so that a GPU can replay them as one graph.
    """

    route: Route
    tensors: TrackingState


class Prediction(NamedTuple):
    logits: Tensor  # fp32 [K, h, w]; each object's own, above 0 inside it
    outputs: Any  # whatever else the step found, which is handed back to `remember`


class Reliability(NamedTuple):
    """From 0 (surely wrong) to 1, in fp32."""

    score: Tensor  # [K]
    map: Tensor  # [K, rows, columns], over the same view as the logits


class Segmenter(Protocol):
    """A model set up for frames of one size. It serves one session or tracker."""

    plane: Plane  # of the logits that `step` gives
    # A round's weight against the last one falls from 1, at its annotated frame, to this at the next.
    least_weight: float

    def prepare(self, frame: np.ndarray) -> Any:
        """RGB uint8 `[height, width, 3]` -> the input of `encode`. May run on a reader thread."""

    def encode(self, image: Any) -> Features: ...

    def encode_many(self, images: Sequence[Any]) -> list[Features]:
        """The same for up to the runtime's `encode_batch` images."""

    def annotate(self, frame: AnnotationInput) -> Annotation: ...

    def consults(self, annotated: Sequence[int], origin: int, direction: int) -> Sequence[int]:
        """Which of an object's annotated frames, listed as first annotated, a sweep from `origin` needs."""

    def begin(self, origin: Origin) -> TrackingState: ...

    def step(self, state: TrackingState, features: Features) -> Prediction:
        """Segment the next frame."""

    def blend(self, logits: Tensor, previous: Tensor, weight: Tensor) -> Tensor:
        """This round's logits `[K, h, w]` with the last round's. This round has the weight `[K]`."""

    def remember(
        self, state: TrackingState, features: Features, logits: Tensor, outputs: Any
    ) -> tuple[TrackingState, Reliability]:
        """Judge that frame's final logits `[K, h, w]`, and move on past it."""

    def narrow(self, state: TrackingState, rows: Sequence[int]) -> TrackingState:
        """The state of some of the objects."""

    def join(self, states: Sequence[TrackingState]) -> TrackingState:
        """The state of all the objects of several states, which have reached the same frame."""


class Shortcuts(NamedTuple):
    """The ways in which a model lets the rounds encode less. By default there are none."""

    # The working sizes for crops that follow the objects. With any, the model's segmenters are `Reframing`.
    crops: Sequence[Size] = ()
    # How many more pixels are worth encoding, to shrink a working pixel by as much as an object is thick.
    detail: float = 0
    # The model runs on at least one frame in this many. Those between are filled in if they are calm.
    key_spacing: int = 1
    # The least IoU of the two masks that the key frames on either side carry to a frame, for it to count as calm.
    agreement: float = 1


class Reframing(Segmenter, Protocol):
    """A segmenter that can follow objects in crops. Its `begin` takes memories of any of the working sizes."""

    def at(self, picture: Size) -> "Reframing":
        """The same for pictures of any size, which it brings to this working size."""

    def recall(self, conditioning: Mapping[int, ConditioningFrame], origin: int, direction: int) -> TrackingState:
        """One object's state with nothing but its conditioning frames, to lend to `reframe`."""

    def reframe(self, state: TrackingState, source: View, target: View, lent: TrackingState) -> TrackingState:
        """A state that left off in another view, made fit for a step in `target`, which has this working size.

        `lent`, unless it is None, is an earlier state of the same sweep, whose memories have the target's scale.
        """
