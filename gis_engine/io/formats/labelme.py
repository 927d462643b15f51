"""LabelMe's and X-AnyLabeling's JSON, beside each picture. An object's polygons share its id as `group_id`."""

import json
from functools import partial
from pathlib import Path

from gis_engine.io.formats._base import Files, Format, is_of_a_video
from gis_engine.io.formats._labels import Labels
from gis_engine.io.slits import joined


def _write_frame(labels: Labels, frame: int, path: Path) -> None:
    shapes = [
        {
            "label": labels.classes[shape.id],
            "points": joined(part).astype(float).tolist(),
            "group_id": shape.id,
            "shape_type": "polygon",
            "flags": {},
        }
        for shape, parts in labels.outlined(frame, edges=False)
        for part in parts
    ]
    height, width = labels.size
    picture = {"imagePath": labels.picture_name(frame), "imageData": None, "imageHeight": height, "imageWidth": width}
    path.write_text(json.dumps({"version": "5.0.0", "flags": {}, "shapes": shapes, **picture}))


def _folder(labels: Labels) -> Files:
    names = {frame: f"{Path(labels.picture_name(frame)).stem}.json" for frame in labels.frames}
    return {name: partial(_write_frame, labels, frame) for frame, name in names.items()}


FORMAT = Format(folder=_folder, pictures_in="", options=("images", "tolerance"), is_ours=is_of_a_video)
