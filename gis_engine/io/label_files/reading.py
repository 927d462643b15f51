"""Label files as prompts for a video."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gis_engine.classes import check_class
from gis_engine.errors import InputError
from gis_engine.io.label_files.finding import find_pictures
from gis_engine.io.label_files.found import Figure, Picture, box_round, parsing
from gis_engine.io.label_files.linking import Sighting, link
from gis_engine.io.label_files.matching import by_frame
from gis_engine.io.masks import resize_labels
from gis_engine.io.video import Video, source_frames, stored_size
from gis_engine.masks.views import Crop, crops_by_id
from gis_engine.prompts import Absent, Box, Labelled, Mask, Prompt, Size
from gis_engine.raster_prompts import read_prompts


class _Part(NamedTuple):
    layer: int
    figure: Figure


class _Object(NamedTuple):
    class_name: str
    id: int | None
    figure: Figure | None  # at the displayed size


def read_label_files(paths: Sequence[Path], video: Video, taken: Iterable[int] = ()) -> Labelled:
    """An object that the files give no id gets one that is not `taken`."""
    pictures: dict[int, list[Picture]] = defaultdict(list)
    for path in paths:
        found = find_pictures(path)
        with parsing(f"{path} does not fit the video"):
            for frame, same in by_frame(found, video).items():
                pictures[frame] += same
    source, objects = ", ".join(map(str, paths)), {}
    left_out = Counter(kind for same in pictures.values() for picture in same for kind in picture.left_out)
    for frame, same in pictures.items():
        with parsing(f"{source}, {same[0].name or f'frame {source_frames(video)[frame]}'}"):
            objects[frame] = _objects_on(same, video, left_out)
    if left_out:
        counts = ", ".join(f"{kind} ({number})" for kind, number in left_out.items())
        warnings.warn(f"{source} has shapes that enclose nothing, and are left out: {counts}", stacklevel=2)

    seen = [(frame, each) for frame in sorted(objects) for each in objects[frame]]
    with parsing(source):
        ids = link([_sighting(frame, each) for frame, each in seen], taken, video.read)
    listed = [(frame, i, each) for i, (frame, each) in zip(ids, seen, strict=True)]
    classes = {i: each.class_name for _, i, each in listed if each.figure is not None}
    if not classes:
        raise InputError(f"{source} holds nothing that encloses an object on these frames")
    prompts: dict[int, list[Prompt]] = defaultdict(list)
    for frame, i, each in listed:
        if i in classes:
            prompts[frame].append(_prompt(i, each.figure))
    return Labelled(dict(prompts), dict(sorted(classes.items())))


def _objects_on(pictures: list[Picture], video: Video, left_out: Counter[str]) -> list[_Object]:
    """Parts are joined, and a mask is preferred to a box."""
    size = next((picture.size for picture in pictures if picture.size), stored_size(video))
    parts: dict[tuple[str, int | None, object], list[_Part]] = {}
    for each in (each for picture in pictures for each in picture.instances):
        group = None if each.id is not None else object() if each.group is None else each.group
        own = parts.setdefault((check_class(each.class_name), each.id, group), [])
        if each.draw and _has_area(figure := each.draw(size)):
            own.append(_Part(each.layer, figure))
        elif each.draw:
            left_out["empty"] += 1
            own.append(_Part(each.layer, []))
    masks = _without_overlaps([*parts.values()], size, video.size)
    scale, objects = np.tile(np.divide(video.size, size)[::-1], 2), []
    for place, ((name, object_id, _), own) in enumerate(parts.items(), 1):
        if place in masks or not own:
            objects.append(_Object(name, object_id, masks.get(place)))
        elif boxes := [part.figure for part in own if isinstance(part.figure, list) and part.figure]:
            box = (scale * box_round(boxes)).tolist()
            objects.append(_Object(name, object_id, [*read_prompts(Box(place, box), video.size).boxes[place]]))
    return objects


def _has_area(figure: Figure) -> bool:
    return bool(figure.pixels.any()) if isinstance(figure, Crop) else figure[0] < figure[2] and figure[1] < figure[3]


def _without_overlaps(objects: list[list[_Part]], size: Size, displayed: Size) -> dict[int, Crop]:
    """By each object's place, from 1. Within a layer the smaller covers the larger, as a tie does its wearer."""
    masks = [
        (layer, mask, place)
        for place, parts in enumerate(objects, 1)
        for layer, mask in parts
        if isinstance(mask, Crop)
    ]
    if not masks:
        return {}
    canvas = np.zeros(size, np.min_scalar_type(len(objects)))
    for _, mask, place in sorted(masks, key=lambda each: (each[0], -np.count_nonzero(each[1].pixels))):
        mask.paint(canvas, place)
    return crops_by_id(resize_labels(canvas, displayed))


def _sighting(frame: int, each: _Object) -> Sighting:
    if not isinstance(each.figure, Crop):
        return Sighting(frame, each.class_name, each.id, None if each.figure is None else tuple(each.figure))
    rows, columns = each.figure.region
    return Sighting(frame, each.class_name, each.id, (columns.start, rows.start, columns.stop, rows.stop))


def _prompt(object_id: int, figure: Figure | None) -> Prompt:
    if figure is None:
        return Absent(object_id)
    return Mask(object_id, figure) if isinstance(figure, Crop) else Box(object_id, figure)
