"""A short run on a made-up scene, which calls every stage of a model with example inputs."""

import inspect
from typing import Any, cast

import cv2
import numpy as np
from torch import nn

from gis_engine.models.base import AnnotationInput, Origin, Reframing, Routed, Segmenter
from gis_engine.prompts import Size, masks_from_labels
from gis_engine.raster_prompts import RasterPrompts, read_prompts
from gis_engine.runtimes.loaded_model import LoadedModel


def run_example(model: LoadedModel, size: Size, objects: int, steps: int) -> None:
    """Annotate a frame and step on from it, at each working size. With two objects, no two named lengths are equal."""
    segmenter, whole = model.segmenter(size), model.spec.picture_size(model.settings, size)
    crops = [picture for picture in model.spec.shortcuts(model.settings, size, True).crops if picture != whole]
    for each in segmenter, *(cast(Reframing, segmenter).at(picture) for picture in crops):
        _run(model, each, size, objects, steps)


def _run(model: LoadedModel, segmenter: Segmenter, size: Size, objects: int, steps: int) -> None:
    picture, labels = _discs(size, objects)
    features = segmenter.encode(segmenter.prepare(picture))
    prompts = read_prompts(masks_from_labels(labels), size)
    masks = list(prompts.masks.values())
    frame = AnnotationInput(picture, features, 0 * labels, [], prompts, RasterPrompts())
    state = segmenter.begin(Origin(0, 1, features, masks, model.spec.export.annotate_example(segmenter, frame)))
    state = state.tensors if isinstance(state, Routed) else state
    features = segmenter.encode(segmenter.prepare(np.roll(picture, 3, 1)))
    for _ in range(steps):
        logits, outputs = segmenter.step(state, features)
        segmenter.blend(logits, logits.roll(2, 1), model.runtime.upload(np.full(objects, 0.7, np.float32)))
        state, _ = segmenter.remember(state, features, logits, outputs)


def by_name(stage: nn.Module, arguments: tuple[object, ...]) -> dict[str, Any]:
    return dict(zip(inspect.signature(stage.forward).parameters, arguments, strict=True))


def _discs(size: Size, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """A picture of discs side by side on a mottled ground, and its labels."""
    random = np.random.default_rng(0)
    picture = cv2.resize(random.integers(60, 120, (6, 8, 3), np.uint8), size[::-1], interpolation=cv2.INTER_CUBIC)
    labels = np.zeros(size, np.uint8)
    for index in range(objects):
        centre = size.width * (2 * index + 1) // (2 * objects), size.height // 2
        radius = min(size.width // (3 * objects), size.height // 4)
        cv2.circle(picture, centre, radius, np.roll([250, 150, 30], index).tolist(), -1)
        cv2.circle(labels, centre, radius, [index + 1], -1)
    return picture, labels
