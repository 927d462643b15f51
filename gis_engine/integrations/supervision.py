"""Results as `supervision.Detections`, and detections as prompts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gis_engine.classes import DEFAULT_CLASS, check_categories, check_class
from gis_engine.errors import BackendError, InputError
from gis_engine.io.shapes import shapes_in
from gis_engine.prompts import Box, Mask

if TYPE_CHECKING:
    from supervision import Detections

    from gis_engine import Result

_CLASS_NAME = "class_name"  # supervision's key in `data`


def to_detections(
    result: "Result | np.ndarray", classes: Mapping[int, str] | None = None, categories: Sequence[str] | None = None
) -> "Detections":
    """The objects that a `Result` or a label map shows. Each one's id is its `tracker_id`.

    `classes` is `session.classes`. A `class_id` is the name's place in `categories`, by default in the alphabet's
    order as in the exports. A result's score is each detection's `confidence`.
    """
    try:
        from supervision import Detections
    except ImportError as error:
        raise BackendError("to_detections needs supervision: in a clone, pip install '.[supervision]'") from error

    labels, score = (result, None) if isinstance(result, np.ndarray) else (result.labels, result.score)
    shapes = [*shapes_in(labels)]
    named = {shape.id: DEFAULT_CLASS for shape in shapes} | dict(classes or {})
    places, names = check_categories(named.values(), categories), [named[shape.id] for shape in shapes]
    masks = np.zeros((len(shapes), *labels.shape), bool)
    for mask, shape in zip(masks, shapes, strict=True):
        left, top, right, bottom = shape.box
        mask[top:bottom, left:right] = shape.pixels
    return Detections(
        np.array([shape.box for shape in shapes], np.float32).reshape(-1, 4),
        mask=masks,
        confidence=None if score is None else np.full(len(shapes), score, np.float32),
        class_id=np.array([places[name] for name in names], int),
        tracker_id=np.array([shape.id for shape in shapes], int),
        data={_CLASS_NAME: np.array(names, str)},
    )


def from_detections(
    detections: "Detections", ids: Iterable[int] | None = None
) -> tuple[list[Box | Mask], dict[int, str]]:
    """A prompt for each detection, and the class names by id. A mask is preferred to a box.

    By default the ids are the `tracker_id`s, or else count from 1.
    """
    if ids is None:
        ids = range(1, len(detections) + 1) if detections.tracker_id is None else detections.tracker_id.tolist()
    if len({*(ids := [*ids])}) != len(detections) or len(ids) != len(detections) or min(ids, default=1) < 1:
        raise InputError(f"the {len(detections)} detections need as many different ids from 1, not {ids}: pass `ids`")
    prompts: list[Box | Mask] = []
    for row, object_id in enumerate(ids):
        mask = np.asarray([] if detections.mask is None else detections.mask[row])
        prompts.append(Mask(object_id, mask) if mask.any() else Box(object_id, detections.xyxy[row].tolist()))
    names = detections.data.get(_CLASS_NAME, detections.class_id)
    return prompts, {} if names is None else {i: check_class(str(name)) for i, name in zip(ids, names, strict=True)}
