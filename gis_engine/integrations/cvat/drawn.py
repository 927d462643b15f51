"""The shapes that people drew in a job, and which object each is of. They reach the session as CVAT's XML."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from gis_engine.integrations.cvat.job import Json
from gis_engine.integrations.cvat.ownership import is_ours

ENCLOSING = "mask", "polygon", "rectangle", "ellipse"
_FIRST_NAMED = 1000  # Ids below this are left for the objects that the engine matches by their looks.


class Drawn(NamedTuple):
    """A shape, or a track's key frame."""

    shape: Json
    label_id: int
    group: int  # its own, or else the one that masks made from it get
    is_named: bool  # whether that group says which object it is; if not, the engine matches it by its looks
    attributes: dict[int, str]

    @property
    def frame(self) -> int:
        return self.shape["frame"]

    @property
    def is_outside(self) -> bool:
        """A track is out of sight from here to its next key frame."""
        return self.shape.get("outside", False)

    @property
    def box(self) -> np.ndarray:
        """(x0, y0, x1, y1), before any rotation."""
        points, kind = np.array(self.shape["points"], float), self.shape["type"]
        if kind == "mask":
            return points[-4:] + np.array([0, 0, 1, 1])
        if kind == "ellipse":
            points = np.concatenate([2 * points[:2] - points[2:], points[2:]])
        return np.concatenate([points.reshape(-1, 2).min(0), points.reshape(-1, 2).max(0)])


def drawn_in(annotations: Json, labels: Mapping[int, Json]) -> Iterator[Drawn]:
    groups = {shape.get("group") for shape in annotations["shapes"]}
    for shape in annotations["shapes"]:
        if not is_ours(shape, labels[shape["label_id"]]):
            group = shape.get("group") or _group_for("shape", shape["id"])
            yield Drawn(shape, shape["label_id"], group, group in groups, _attributes(shape))
    for track in annotations["tracks"]:
        group, attributes = track.get("group") or _group_for("track", track["id"]), _attributes(track)
        for shape in sorted(track["shapes"], key=lambda each: each["frame"]):
            attributes = attributes | _attributes(shape)
            yield Drawn(shape, track["label_id"], group, True, attributes)


def as_xml(drawn: Sequence[Drawn], places: Mapping[int, int]) -> tuple[ElementTree, dict[int, tuple[int, int]]]:
    """A track for each, with label ids as class names; and each named object's label and group, by its session id.

    `places` gives the session's number for each of CVAT's frames.
    """
    named = sorted({(each.label_id, each.group) for each in drawn if each.is_named})
    numbers, root = {key: number for number, key in enumerate(named, _FIRST_NAMED - 1)}, Element("annotations")
    for each in drawn:
        track = SubElement(root, "track", id=str(numbers.get((each.label_id, each.group), 0)), label=str(each.label_id))
        tag, geometry = _geometry(each)
        facts = {name: each.shape.get(name) or 0 for name in ("z_order", "rotation")}
        facts |= {"frame": places[each.frame], "outside": 0}
        SubElement(track, tag, {name: str(value) for name, value in (facts | geometry).items()})
        if not each.is_named:  # This is how CVAT writes a shape that belongs to no track.
            SubElement(track, tag, frame=str(places[each.frame] + 1), outside="1")
    return ElementTree(root), dict(enumerate(named, _FIRST_NAMED))


def _group_for(kind: str, number: int) -> int:
    """The same in every run, so that a mask that has been edited is still known as that shape's or track's object.

    It lies far from the editor's own numbers, which count from 1.
    """
    return 2**20 + zlib.crc32(f"{kind} {number}".encode()) % 2**30


def _attributes(annotation: Json) -> dict[int, str]:
    return {each["spec_id"]: each["value"] for each in annotation.get("attributes", [])}


def _geometry(drawn: Drawn) -> tuple[str, Json]:
    kind, points = drawn.shape["type"], drawn.shape["points"]
    if kind == "polygon":
        return kind, {"points": ",".join(map(str, points))}
    left, top, right, bottom = drawn.box.tolist()
    width, height = right - left, bottom - top
    if kind == "mask":
        place = {"left": int(left), "top": int(top), "width": int(width), "height": int(height)}
        return kind, {"rle": ",".join(str(int(run)) for run in points[:-4]), **place}
    if kind == "ellipse":
        return kind, {"cx": points[0], "cy": points[1], "rx": width / 2, "ry": height / 2}
    return "box", {"xtl": left, "ytl": top, "xbr": right, "ybr": bottom}
