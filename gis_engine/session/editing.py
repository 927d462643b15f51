"""From prompts to the state that follows them: what a session and a tracker have in common."""

from collections.abc import Callable, Iterable

import numpy as np

from gis_engine.errors import InputError
from gis_engine.masks.drawing import draw_labels
from gis_engine.models.base import AnnotationInput, Features
from gis_engine.prompts import MAX_OBJECTS, Prompt, Size
from gis_engine.raster_prompts import read_prompts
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
    standing = raster.over(state.prompts.get(frame), labels := draw_labels(state.masks(frame), size))
    given, state = AnnotationInput(*look(), labels, known, raster, standing), state.copy()
    state.record(frame, given, pipeline.segmenter.annotate(given), length)
    return state
