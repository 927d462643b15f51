"""COCO's instances. The object's id is each annotation's `track_id`."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gis_engine.errors import InputError
from gis_engine.io.formats._base import Files, Format, is_of_a_video
from gis_engine.io.formats._labels import Labels
from gis_engine.io.shapes import Shape, coco_counts
from gis_engine.io.slits import joined

FILE_NAME = "coco.json"


def write_document(path: Path, places: Mapping[str, int], **lists: list[dict[str, Any]]) -> None:
    categories = [{"id": place + 1, "name": name} for name, place in places.items()]
    path.write_text(json.dumps({"info": {}, **lists, "categories": categories}))


def _segmentations(labels: Labels, frame: int) -> Iterator[tuple[Shape, Any]]:
    if labels.options.polygons:
        for shape, parts in labels.outlined(frame, edges=True):
            yield shape, [joined(part).ravel().tolist() for part in parts]
    else:
        for shape in labels.shapes(frame):
            yield shape, {"size": labels.size, "counts": coco_counts(shape, *labels.size)}


def _write(labels: Labels, path: Path, has_pictures: bool = False) -> None:
    images = []
    annotations: list[dict[str, Any]] = []
    for frame in labels.frames:
        number = labels.number(frame)
        name = labels.picture_name(frame) if has_pictures else labels.video.file_names[frame]
        time = labels.time(frame)
        images.append({"id": number + 1, "file_name": name, "frame_id": number, "time": time, **labels.size._asdict()})
        for shape, segmentation in _segmentations(labels, frame):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": number + 1,
                "category_id": labels.categories[labels.classes[shape.id]] + 1,
                "track_id": shape.id,
                "iscrowd": 0,
                "area": int(shape.pixels.sum()),
                "bbox": [shape.left, shape.top, *shape.pixels.shape[::-1]],
                "segmentation": segmentation,
            }
            annotations.append(annotation)
    write_document(path, labels.categories, images=images, annotations=annotations)


def _folder(labels: Labels) -> Files:
    return {FILE_NAME: partial(_write, labels, has_pictures=labels.options.images is not False)}


def _check(labels: Labels) -> None:
    if labels.options.tolerance is not None and not labels.options.polygons:
        raise InputError("in the format coco, a tolerance goes with --polygons (polygons=True)")


_OPTIONS = "images", "categories", "polygons", "tolerance"
FORMAT = Format(
    _write,
    FILE_NAME,
    default_for=(".json",),
    folder=_folder,
    pictures_in="images/",
    options=_OPTIONS,
    check=_check,
    is_ours=is_of_a_video,
)
