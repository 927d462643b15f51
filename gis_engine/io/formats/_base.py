"""What a format says of itself."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gis_engine.io.formats._labels import Labels

# What writes each file of a folder, by its path there. They are called in this order.
Files = dict[str, Callable[[Path], object]]


@dataclass(frozen=True)
class Format:
    """It is one file, a folder, or either. A folder can also be written as a zip."""

    write: Callable[[Labels, Path], None] | None = None  # as one file
    file_name: str = ""  # that file's in a folder. Without it, only `suffixes` are written as one file.
    suffixes: tuple[str, ...] = ()  # those that the one file must have, if it cannot have any
    default_for: tuple[str, ...] = ()  # the suffixes that choose this format
    folder: Callable[[Labels], Files] | None = None
    pictures_in: str | None = None  # where its folder has the frames themselves, if it has them
    options: tuple[str, ...] = ()
    displayed: bool = False  # whether it has the video's displayed size, and not the stored one
    check: Callable[[Labels], None] = lambda labels: None  # refuses what it cannot hold
    is_ours: Callable[[Path], bool] = lambda file: False  # of an older file that is named like those of its folder

    def has_pictures(self, labels: Labels) -> bool:
        return self.pictures_in is not None and labels.options.images is not False

    def files(self, labels: Labels) -> Files:
        if not self.folder:
            assert self.write is not None
            return {self.file_name: partial(self.write, labels)}
        frames = labels.frames if self.has_pictures(labels) else ()
        pictures: Files = {
            f"{self.pictures_in}{labels.picture_name(frame)}": partial(labels.write_picture, frame) for frame in frames
        }
        return pictures | self.folder(labels)


def is_of_a_video(file: Path) -> bool:
    """Whether it is named after a video's frame. A picture under another name may be someone's only copy."""
    return bool(re.fullmatch(r"frame_\d{6,}", file.stem))
