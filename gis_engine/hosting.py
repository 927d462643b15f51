"""Public helpers for code that fits the engine into another tool. docs/hosts.md describes each."""

from gis_engine.io.images import check_limit
from gis_engine.io.outlines import outlines, without_specks
from gis_engine.io.shapes import Shape, runs, shapes_in
from gis_engine.io.slits import joined
from gis_engine.io.video import Video, VideoLike, check_frame
from gis_engine.masks.identity import shared_area
from gis_engine.masks.views import Crop
from gis_engine.prompts import MAX_OBJECTS, MAX_STROKE_POINTS, Prompt, Size

__all__ = [
    "MAX_OBJECTS",
    "MAX_STROKE_POINTS",
    "Crop",
    "Prompt",
    "Shape",
    "Size",
    "Video",
    "VideoLike",
    "check_frame",
    "check_limit",
    "joined",
    "outlines",
    "runs",
    "shapes_in",
    "shared_area",
    "without_specks",
]
