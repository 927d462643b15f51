"""CVAT for images 1.1. CVAT has no mask tracks, so the object's id is each mask's `group_id`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.shapes import runs

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {key: _NOT_IN_XML.sub("\ufffd", str(x)) for key, x in attributes.items()})


@contextmanager
def document(labels: Labels, path: Path) -> Iterator[Element]:
    """The root to add to. It is written afterwards."""
    root = Element("annotations")
    add(root, "version").text = "1.1"
    listed = add(task := add(add(root, "meta"), "task"), "labels")
    for name in labels.categories:
        add(add(listed, "label"), "name").text = name
    size = add(task, "original_size")
    add(size, "height").text, add(size, "width").text = map(str, labels.size)
    yield root
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)


def _write(labels: Labels, path: Path) -> None:
    with document(labels, path) as root:
        for frame in labels.frames:
            name = labels.video.file_names[frame]
            image = add(root, "image", id=labels.number(frame), name=name, **labels.size._asdict())
            for shape in labels.shapes(frame):
                height, width = shape.pixels.shape
                place = {"left": shape.left, "top": shape.top, "width": width, "height": height}
                label, rle = labels.classes[shape.id], ", ".join(map(str, runs(shape.pixels.ravel())))
                add(
                    image,
                    "mask",
                    label=label,
                    source="auto",
                    occluded=0,
                    rle=rle,
                    **place,
                    z_order=0,
                    group_id=shape.id,
                )


FORMAT = Format(_write, "annotations.xml", default_for=(".xml",))
