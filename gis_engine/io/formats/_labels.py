"""What a format is given to write."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from gis_engine.classes import DEFAULT_CLASS, check_categories
from gis_engine.errors import UnreadableFrameError
from gis_engine.io.formats._options import Options
from gis_engine.io.images import DECODING_ERRORS
from gis_engine.io.masks import resize_labels
from gis_engine.io.outlines import Part, outlines, without_specks
from gis_engine.io.shapes import Shape, shapes_in
from gis_engine.io.slits import bridged
from gis_engine.io.video import ImageFiles, Video, source_frames
from gis_engine.prompts import Size

_JPEG_QUALITY = 95


@dataclass(frozen=True)
class Labels:
    """Each label map is made when its turn comes. A `frame` counts the video's frames; `number` gives the source's."""

    video: Video
    frames: Sequence[int]  # those to write
    size: Size  # of the label maps and the pictures
    classes: Mapping[int, str]  # of the objects to write, by id
    options: Options
    # Of all the objects, at the displayed size. There is none while a destination is only being checked.
    labels_of: Callable[[int], np.ndarray] | None = None
    on_part: Callable[[tuple[str, int]], None] = lambda part: None  # told of each label map and picture, as it begins

    @cached_property
    def categories(self) -> dict[str, int]:
        return check_categories(self.classes.values(), self.options.categories)

    @cached_property
    def note(self) -> str:
        """The classes as JSON, for the comment of a picture or a video; empty if no object has been given one."""
        return json.dumps({"classes": dict(self.classes)}) if {*self.classes.values()} - {DEFAULT_CLASS} else ""

    def number(self, frame: int) -> int:
        return source_frames(self.video)[frame]

    def time(self, frame: int) -> float:
        return float(self.video.times[frame])

    def map(self, frame: int) -> np.ndarray:
        assert self.labels_of is not None
        self.on_part(("map", frame))
        labels = resize_labels(self.labels_of(frame), self.size)
        if self.options.objects:
            labels = labels * np.isin(labels, self.options.objects)
        if not self.options.min_area:
            return labels
        shapes = [*shapes_in(labels)]
        labels = np.zeros_like(labels)
        # Filled holes first, so that an object in another's hole keeps its pixels.
        kept = [without_specks(shape.pixels, self.options.min_area) for shape in shapes]
        for own_only in False, True:
            for shape, pixels in zip(shapes, kept, strict=True):
                left, top, right, bottom = shape.box
                labels[top:bottom, left:right][pixels & shape.pixels if own_only else pixels] = shape.id
        return labels

    def shapes(self, frame: int) -> Iterator[Shape]:
        return shapes_in(self.map(frame))

    def outlined(self, frame: int, edges: bool, in_one_piece: bool = False) -> Iterator[tuple[Shape, list[Part]]]:
        """Each object without its specks, and its simplified outlines: what a trainer or an editor wants."""
        for shape in self.shapes(frame):
            tidies = self.options.min_area is None
            pixels = without_specks(shape.pixels, None) if tidies else shape.pixels
            pixels = bridged(pixels, keeps_all=not tidies) if in_one_piece else pixels
            yield shape.with_pixels(pixels), outlines(shape, self.options.tolerance, edges, pixels)

    def picture(self, frame: int) -> np.ndarray:
        """RGB at the displayed size; black if it will not decode."""
        try:
            return self.video.read(frame)
        except UnreadableFrameError:
            return np.zeros((*self.video.size, 3), np.uint8)

    def picture_name(self, frame: int) -> str:
        name = self.video.file_names[frame]
        if not isinstance(self.video, ImageFiles):
            return f"{Path(name).stem}.jpg"
        is_kept = self.options.images is False or name.lower().endswith((".jpg", ".jpeg", ".png"))
        return name if is_kept else f"{self.video.names[frame]}.png"

    def write_picture(self, frame: int, path: Path) -> None:
        """A file that every reader shows as we do is copied, which loses nothing."""
        self.on_part(("picture", frame))
        if isinstance(self.video, ImageFiles) and self._is_plain(source := self.video.file(frame), path.suffix):
            shutil.copyfile(source, path)
            return
        picture = Image.fromarray(self.picture(frame))
        if self.size != self.video.size:
            picture = picture.resize(self.size[::-1])
        picture.save(path, quality=_JPEG_QUALITY, subsampling="4:4:4", compress_level=1)

    def _is_plain(self, file: Path, suffix: str) -> bool:
        with suppress(*DECODING_ERRORS), Image.open(file) as image:
            # Pillow narrows a 16-bit PNG's colours, which only its raw mode shows.
            is_8_bit = image.mode in ("RGB", "L") and "16" not in str(image.tile[0][3])
            fits = image.format == Image.registered_extensions()[suffix.lower()] and image.size[::-1] == self.size
            image.draft(None, (1, 1))
            image.load()  # A damaged file must not reach a trainer. A JPEG is checked at an eighth of its size.
            return is_8_bit and fits and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return False
