"""Putting labels that other tools wrote into a session."""

import os
from typing import TYPE_CHECKING

from gis_engine.errors import InputError
from gis_engine.io.label_files.reading import read_label_files
from gis_engine.io.paths import expand_home
from gis_engine.prompts import MAX_OBJECTS
from gis_engine.unattended import annotate_all

if TYPE_CHECKING:
    from gis_engine.session.session import Session


def import_labels(session: "Session", path: str | os.PathLike[str]) -> list[int]:
    """Annotate each frame that a COCO, CVAT XML, LabelMe or YOLO file, folder or zip labels, and name the classes.

    Returns those frames; `propagate` spreads their labels. Labels that do not fit the video change nothing.
    """
    prompts, classes = read_label_files([expand_home(path)], session.video, session.objects)
    if (count := len({*session.objects, *classes})) > MAX_OBJECTS:
        raise InputError(f"with those of {path} there would be {count} objects; the limit is {MAX_OBJECTS}")
    frames = sorted(prompts)
    annotate_all(session, prompts, classes)
    return frames
