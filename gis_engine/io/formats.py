"""The formats that hold a whole video's labels in one file."""

import json
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from gis_engine.errors import UnreadableFrameError
from gis_engine.io.masks import write_labels
from gis_engine.io.overlay import draw_overlay, write_video
from gis_engine.io.shapes import Shape, coco_counts, polygons, runs, shapes_in
from gis_engine.io.video import Video, source_frames, stored_size

LABEL = "object"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Labels:
    """The label maps to write, each made when its turn comes. Frames that are left out keep the others' numbers."""

    frames: Sequence[int]
    draw: Callable[[int], np.ndarray]

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((frame, self.draw(frame)) for frame in self.frames)


def write_overlay(path: Path, video: Video, labels: Labels) -> None:
    def picture(index: int) -> np.ndarray:
        try:
            return video.read(index)
        except UnreadableFrameError:
            return np.zeros((*video.size, 3), np.uint8)

    times = [video.times[frame] - video.times[labels.frames[0]] for frame in labels.frames]
    write_video(path, (draw_overlay(picture(frame), each) for frame, each in labels), video.size, times)


def write_zip(path: Path, video: Video, labels: Labels) -> None:
    """The PNGs of the format `davis`."""
    with zipfile.ZipFile(path, "w") as archive:
        for frame, each in labels:
            write_labels(png := BytesIO(), each)
            # A zip's names are UTF-8, which a file's need not be.
            archive.writestr(f"{video.names[frame]}.png".encode(errors="backslashreplace").decode(), png.getvalue())


def write_coco(path: Path, video: Video, labels: Labels) -> None:
    """One category; the object's id is each annotation's `track_id`."""
    height, width = stored_size(video)
    numbers = source_frames(video)
    images = [
        {
            "id": numbers[frame] + 1,
            "file_name": video.file_names[frame],
            "frame_id": numbers[frame],
            "height": height,
            "width": width,
        }
        for frame in labels.frames
    ]
    shapes = ((frame, shape) for frame, each in labels for shape in shapes_in(each))
    annotations = [
        {
            "id": number,
            "image_id": numbers[frame] + 1,
            "category_id": 1,
            "track_id": shape.id,
            "iscrowd": 0,
            "area": int(shape.pixels.sum()),
            "bbox": [shape.left, shape.top, *shape.pixels.shape[::-1]],
            "segmentation": {"size": [height, width], "counts": coco_counts(shape, height, width)},
        }
        for number, (frame, shape) in enumerate(shapes, 1)
    ]
    categories = [{"id": 1, "name": LABEL}]
    path.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}))


def write_cvat(path: Path, video: Video, labels: Labels) -> None:
    """CVAT for images 1.1. CVAT has no mask tracks, so the object's id is each mask's `group_id`."""
    root, size = Element("annotations"), stored_size(video)
    SubElement(root, "version").text = "1.1"
    label = SubElement(SubElement(SubElement(SubElement(root, "meta"), "task"), "labels"), "label")
    SubElement(label, "name").text = LABEL

    def add(parent: Element, tag: str, **attributes: object) -> Element:
        return SubElement(parent, tag, {key: _NOT_IN_XML.sub("\ufffd", str(x)) for key, x in attributes.items()})

    for frame, each in labels:
        image = add(
            root,
            "image",
            id=source_frames(video)[frame],
            name=video.file_names[frame],
            width=size.width,
            height=size.height,
        )
        for shape in shapes_in(each):
            height, width = shape.pixels.shape
            place = {"left": shape.left, "top": shape.top, "width": width, "height": height}
            rle = ", ".join(map(str, runs(shape.pixels.ravel())))
            add(image, "mask", label=LABEL, source="auto", occluded=0, rle=rle, **place, z_order=0, group_id=shape.id)
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)


def write_boxes(path: Path, video: Video, labels: Labels) -> None:
    _write_by_frame(path, video, labels, lambda shape: {"box": shape.box})


def write_polygons(path: Path, video: Video, labels: Labels) -> None:
    _write_by_frame(path, video, labels, lambda shape: {"box": shape.box, "parts": polygons(shape)})


def _write_by_frame(path: Path, video: Video, labels: Labels, describe: Callable[[Shape], dict[str, Any]]) -> None:
    """A frame at a time, since outlines take many times their size as Python lists."""
    height, width = stored_size(video)
    with path.open("w") as file:
        file.write(f'{{"width": {width}, "height": {height}, "frames": [')
        for frame, each in labels:
            objects = [{"id": shape.id, **describe(shape)} for shape in shapes_in(each)]
            entry = {
                "frame": source_frames(video)[frame],
                "name": video.file_names[frame],
                "time": float(video.times[frame]),
                "objects": objects,
            }
            file.write(f"{',' if frame != labels.frames[0] else ''}\n{json.dumps(entry)}")
        file.write("\n]}\n")
