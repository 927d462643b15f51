"""Which frame of a video each labelled picture is."""

import re
import warnings
from collections import defaultdict
from pathlib import PurePosixPath
from unicodedata import normalize

from gis_engine.errors import InputError
from gis_engine.io.images import IMAGE_SUFFIXES
from gis_engine.io.label_files.found import Picture
from gis_engine.io.video import ImageFiles, Video, frame_slice, list_images, source_frames, stored_size

# Roboflow turns `a.jpg` into `a_jpg.rf.DIGEST.jpg`.
_ROBOFLOW = re.compile(r"_(jpe?g|png|bmp|webp)\.rf\.\w+$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})")
_AFTER_THE_OWNER = re.compile(r"([-_.](mp4|mov|mkv|avi|webm))?[-_. ]*(frame[-_]?)?$", re.IGNORECASE)


def by_frame(pictures: list[Picture], video: Video) -> dict[int, list[Picture]]:
    """Those of the frames that are open. Labels of other videos, and of frames outside the part, are passed over."""
    owner = normalize("NFC", (video.path.name if video.path.is_dir() else video.path.stem) if video.path else "")
    labelled = [picture for picture in pictures if picture.instances or picture.left_out]
    own = [picture for picture in labelled if owner and _belongs(picture, owner)] or labelled
    find = _by_name if isinstance(video, ImageFiles) else _by_number
    frames, open_numbers = defaultdict(list), source_frames(video)
    numbers = find(own, video, owner)
    for picture, number in zip(own, numbers, strict=True):
        if number is not None and number in open_numbers:
            if picture.size not in (None, video.size, stored_size(video)):
                name = picture.name or f"frame {number}"
                raise InputError(f"{name} was labelled at {picture.size}, but the video is {stored_size(video)}")
            frames[open_numbers.index(number)].append(picture)
    for frame, same in frames.items():
        if len(names := sorted({picture.name for picture in same} - {""})) > 1:
            raise InputError(f"both {names[0]} and {names[1]} would be frame {open_numbers[frame]}: keep one")
    if not frames:
        found = sorted(number for number in numbers if number is not None)
        raise InputError(
            f"it labels frames from {found[0]} to {found[-1]}, but none of the frames {frame_slice(video)}"
        )
    return dict(sorted(frames.items()))


def _path(picture: Picture) -> PurePosixPath:
    return PurePosixPath(normalize("NFC", picture.name).replace("\\", "/"))


def _stem(picture: Picture) -> str:
    path = _path(picture)
    return _ROBOFLOW.sub("", path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name)


def _series(picture: Picture) -> str:
    """`dog` of `dog_frame_000012.jpg`."""
    return _AFTER_THE_OWNER.sub("", _stem(picture).rstrip("0123456789"), 1)


def _belongs(picture: Picture, owner: str) -> bool:
    return owner == _series(picture) or owner in _path(picture).parts[:-1]


def _by_name(pictures: list[Picture], video: Video, owner: str) -> list[int | None]:
    assert video.path is not None
    files = list_images(video.path) if video.path.is_dir() else [video.path]
    known = {normalize("NFC", file.stem): number for number, file in enumerate(files)}
    # A gathered data set puts the video's name before each picture's.
    known = {f"{owner}_{stem}": number for stem, number in known.items()} | known
    numbers = [known.get(_stem(picture)) if picture.name else picture.number for picture in pictures]
    _check_within(numbers, range(len(files)))
    if strangers := [picture.name for picture, number in zip(pictures, numbers, strict=True) if number is None]:
        if len(strangers) == len(pictures):
            raise InputError(f"it labels pictures such as {strangers[0]}, but the video's are such as {files[0].name}")
        notice = f"{len(strangers)} labelled pictures, such as {strangers[0]}, are not in {video.path}"
        warnings.warn(f"{notice}: their labels are left out", stacklevel=2)
    return numbers


def _by_number(pictures: list[Picture], video: Video, owner: str) -> list[int | None]:
    named = [picture for picture in pictures if picture.name]
    if len(series := sorted({*map(_series, named)})) > 1:
        raise InputError(
            f"it labels several videos, such as {series[0]!r} and {series[1]!r}, and none is called {owner!r}"
        )
    digits = {picture.name: match[2] for picture in named if (match := _NUMBERED.fullmatch(_stem(picture)))}
    # ultralytics saves its predictions on a video as VIDEO_1.txt, VIDEO_2.txt and so on.
    predicted = re.compile(rf"{re.escape(owner)}_[1-9]\d*")
    first = int(all(each.may_count_from_1 and predicted.fullmatch(_stem(each)) for each in pictures))
    numbers: list[int | None] = []
    for picture in pictures:
        if picture.number is None and picture.name not in digits:
            raise InputError(f"the name {picture.name} ends in no frame's number, as frame_000012 does")
        numbers.append(int(digits[picture.name]) - first if picture.number is None else picture.number)
    chosen, stop = source_frames(video), frame_slice(video).stop
    if stop is None or chosen.stop < stop:  # Otherwise the source may go on beyond the part.
        _check_within(numbers, chosen)
    return numbers


def _check_within(numbers: list[int | None], frames: range) -> None:
    if (last := max(number or 0 for number in numbers)) >= frames.stop:
        raise InputError(f"it labels frame {last}, but the video's frames count from 0 and end at {frames[-1]}")
