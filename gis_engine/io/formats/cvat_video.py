"""CVAT for video 1.1: a track of polygons for each object."""

from pathlib import Path
from xml.etree.ElementTree import Element

from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.formats.cvat import add, document
from gis_engine.io.slits import joined


def _write(labels: Labels, path: Path) -> None:
    tracks: dict[int, Element] = {}
    before: dict[int, str] = {}
    written = set(labels.frames)
    with document(labels, path) as root:
        for frame in range(len(labels.video)):
            now = {
                shape.id: ";".join(f"{x},{y}" for x, y in joined([ring for part in parts for ring in part]).tolist())
                for shape, parts in (labels.outlined(frame, edges=True) if frame in written else ())
            }
            # CVAT shows a track's last shape until one says that the object is outside.
            for i, points in (before | now).items():
                if i not in tracks:
                    tracks[i] = add(root, "track", id=i - 1, label=labels.classes[i], source="auto", group_id=i)
                marks = {"keyframe": 1, "outside": int(i not in now), "occluded": 0}
                add(tracks[i], "polygon", frame=labels.number(frame), **marks, points=points, z_order=0)
            before = now


FORMAT = Format(_write, "tracks.xml", options=("tolerance",))
