"""Uploaded label maps as prompts: PNGs named after their frames, or a TIFF stack with a page for each frame."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from gis_engine.classes import DEFAULT_CLASS, check_class
from gis_engine.errors import InputError
from gis_engine.io.images import check_size, reading
from gis_engine.io.label_files.found import Instance, Picture
from gis_engine.io.label_files.matching import by_frame
from gis_engine.io.masks import read_labels, resize_labels
from gis_engine.io.stacks import TiffStack
from gis_engine.io.video import Video, stored_size
from gis_engine.prompts import MAX_OBJECTS, Absent, Labelled, Prompts, masks_from_labels
from gis_engine.server.uploads import checked_picture


def read_pngs(folder: Path, video: Video) -> Labelled:
    something = [Instance(DEFAULT_CLASS, None)]
    pictures = [Picture(file.relative_to(folder).as_posix(), something) for file in folder.rglob("*") if file.is_file()]
    files = {frame: folder / picture.name for frame, (picture, *_) in by_frame(pictures, video).items()}
    for file in files.values():
        checked_picture(file)
    maps = ((frame, file.name, read_labels(file)) for frame, file in files.items())
    return _labelled(maps, video, _noted_classes(next(iter(files.values()))))


def read_stack(file: Path, video: Video) -> Labelled:
    def pages(stack: TiffStack) -> Iterator[tuple[int, str, np.ndarray]]:
        for frame in range(stack.count):
            page = np.atleast_3d(stack.read(frame))
            if (page != page[..., :1]).any():
                raise InputError(f"{file.name} is in colour, but a label map has each object's id as its grey level")
            yield frame, f"page {frame} of {file.name}", page[..., 0]

    with reading(file), closing(TiffStack(file)) as stack:
        if stack.count != len(video):
            raise InputError(f"{file.name} has {stack.count} pages, but the video has {len(video)} frames")
        return _labelled(pages(stack), video, _noted_classes(file))


def _labelled(maps: Iterable[tuple[int, str, np.ndarray]], video: Video, classes: dict[int, str]) -> Labelled:
    """A label map covers its whole frame, so an object that it lacks is absent there."""
    prompts: Prompts = {}
    ids: set[int] = set()
    for frame, name, labels in maps:
        labels = resize_labels(labels, video.size) if labels.shape == stored_size(video) else labels
        prompts[frame] = [*masks_from_labels(labels, name)] if check_size(labels, video.size, name).any() else []
        if len(ids := ids | {each.id for each in prompts[frame]}) > MAX_OBJECTS:
            raise InputError(f"the label maps hold over {MAX_OBJECTS} objects, the limit")
    if not ids:
        raise InputError("the label maps hold only background")
    for listed in prompts.values():
        listed += map(Absent, sorted(ids - {each.id for each in listed}))
    return Labelled(prompts, {i: classes.get(i, DEFAULT_CLASS) for i in sorted(ids)})


def _noted_classes(file: Path) -> dict[int, str]:
    """Our own exports name the classes in a note. Other programs keep other things there."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError), Image.open(file) as image:
        note = image.info.get("Description") or image.getexif()[ExifTags.Base.ImageDescription]
        return {int(i): check_class(name) for i, name in json.loads(note)["classes"].items()}
    return {}
