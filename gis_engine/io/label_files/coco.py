"""COCO's instances: run lengths, polygons or boxes."""

from functools import partial
from typing import Any

from gis_engine.classes import DEFAULT_CLASS
from gis_engine.errors import InputError
from gis_engine.io.label_files.found import (
    Figure,
    Instance,
    Picture,
    box_round,
    from_runs,
    polygon_mask,
    stated_size,
    whole_number,
)
from gis_engine.io.shapes import coco_lengths
from gis_engine.masks.views import Crop
from gis_engine.prompts import Size


def read_coco(data: dict[str, Any]) -> list[Picture]:
    names = {each["id"]: str(each["name"]) for each in data.get("categories", [])}
    pictures = {
        image["id"]: Picture(
            str(image["file_name"]),
            [],
            stated_size(image.get("height"), image.get("width")),
            whole_number(image.get("frame_id")),
        )
        for image in data["images"]
    }
    for each in data["annotations"]:
        if each["image_id"] not in pictures:
            raise InputError(f"an annotation has the image_id {each['image_id']!r}, which is not among the images")
        # CVAT keeps the track among the attributes, and CocoVID calls it an instance.
        attributes = each["attributes"] if isinstance(each.get("attributes"), dict) else {}
        track = each.get("track_id", attributes.get("track_id", each.get("instance_id")))
        name = names.get(category := each.get("category_id", DEFAULT_CLASS), str(category))
        pictures[each["image_id"]].instances.append(Instance(name, partial(_draw, each), whole_number(track)))
    return [*pictures.values()]


def _draw(annotation: dict[str, Any], size: Size) -> Figure:
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        if (own := Size(*segmentation["size"])) != size:
            raise InputError(f"a mask is {own}, but the picture is {size}")
        counts = segmentation["counts"]
        lengths = coco_lengths(counts) if isinstance(counts, str) else [*map(int, counts)]
        return Crop.of(from_runs(lengths, size).reshape(size[::-1]).T)
    # One polygon is sometimes written without the list round it.
    listed = segmentation if all(isinstance(ring, list) for ring in segmentation) else [segmentation]
    if rings := [ring for ring in listed if len(ring) >= 6]:
        return polygon_mask(rings, size, edges=True)
    x, y, width, height = map(float, annotation["bbox"])
    return box_round([x, y, x + width, y + height])
