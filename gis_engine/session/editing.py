"""From prompts to the state that follows them: what a session and a tracker have in common."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from gis_engine.errors import InputError
from gis_engine.masks.drawing import draw_labels
from gis_engine.models.base import AnnotationInput, Features
from gis_engine.prompts import MAX_OBJECTS, Prompt, Size
from gis_engine.raster_prompts import read_prompts
from gis_engine.session.locking import Lock
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.state import SessionState


def annotated(
    state: SessionState,
    frame: int,
    prompts: Prompt | Iterable[Prompt],
    pipeline: Pipeline,
    look: Callable[[], tuple[np.ndarray, Features]],
    size: Size,
    length: int,
    locked: Collection[int] = (),
) -> SessionState:
    """A changed copy of the state of a video of `length` frames. `look` is called once the prompts are found sound."""
    raster = read_prompts(prompts, size)
    if not (objects := {*state.tracks, *raster.objects}):
        raise InputError("the first prompts must mark an object: id 0 is the background")
    if unknown := raster.negatives.keys() - objects:
        raise InputError(f"there is no object {min(unknown)} for a negative prompt to correct: mark it first")
    if len(objects) > MAX_OBJECTS:
        raise InputError(f"that makes {len(objects)} objects; the limit is {MAX_OBJECTS}")
    known = [object_id for object_id, mask in state.masks(frame).items() if mask is not None]
    labels = draw_labels(state.masks(frame), size)
    lock = Lock(locked, labels) if locked else None
    raster = lock.allowed(raster) if lock else raster
    standing = raster.over(state.prompts.get(frame), labels)
    standing = lock.clear_of(standing) if lock else standing
    given, state = AnnotationInput(*look(), labels, known, raster, standing), state.copy()
    annotation = pipeline.segmenter.annotate(given)
    state.record(frame, given, lock.kept_in(annotation) if lock else annotation, length)
    return state


class Noted:
    """Prompts that note their kinds as they are read. There may be too many, or too large ones, to hold in a list."""

    def __init__(self, prompts: Prompt | Iterable[Prompt]) -> None:
        self._prompts = prompts if isinstance(prompts, Iterable) else [prompts]
        self._words: set[str] = set()

    def __iter__(self) -> Iterator[Prompt]:
        for prompt in self._prompts:
            yield prompt  # Its reader checks it first.
            word = type(prompt).__name__.lower() if prompt.id else "erase"
            self._words.add("negative" if getattr(prompt, "negative", False) else word)

    @property
    def action(self) -> str:
        """One word for them, as `Edit.action` has."""
        return min(self._words) if len(self._words) == 1 else "prompts"
