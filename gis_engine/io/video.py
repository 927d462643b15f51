"""Frames by number, from a video file, a folder of images, a stack of pictures or arrays."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from gis_engine.digests import sampled_digest
from gis_engine.errors import CutOffWarning, FrameRangeError, InputError, MissingFileError, UnreadableFrameError
from gis_engine.io.contrast import Contrast, as_rgb8, samples
from gis_engine.io.frame_slice import WHOLE, FrameSlice
from gis_engine.io.images import IMAGE_SUFFIXES, as_frame, check_size, frame_names, plain_names, read_pixels
from gis_engine.io.paths import expand_home
from gis_engine.io.stacks import Stack, open_stack
from gis_engine.prompts import Size


@runtime_checkable
class Video(Protocol):
    """It can be pickled, and read in a forked process."""

    size: Size
    names: Sequence[str]  # one a frame, with no suffix
    file_names: Sequence[str]  # as annotation tools know the frames
    times: Sequence[Fraction]  # when each frame is shown, in seconds from the source's first
    path: Path | None

    def __len__(self) -> int: ...

    def read(self, index: int) -> np.ndarray:
        """RGB uint8 `[height, width, 3]`, as displayed. Safe to call from any thread."""

    def digest(self) -> str:
        """Tells this video from others by samples of its content, wherever it lies."""

    def close(self) -> None: ...


VideoLike = str | os.PathLike[str] | np.ndarray | Iterable[np.ndarray] | Video


def check_frame(video: Video, frame: int) -> int:
    if not isinstance(frame, int | np.integer):
        raise InputError(f"a frame must be an integer, not {frame!r}")
    if not 0 <= frame < len(video):
        raise FrameRangeError(f"frame {frame} is out of range: the video has frames 0 to {len(video) - 1}")
    return int(frame)


def open_video(source: VideoLike, warn: bool = True, frames: FrameSlice = WHOLE) -> Video:
    """Without `warn`, telling the user of a cut-off file is left to the caller."""
    if isinstance(source, Video):
        return source if frames in (WHOLE, frame_slice(source)) else _excerpt(source, frames)
    if not isinstance(source, str | os.PathLike):
        return Arrays(source, frames)
    video = _open_path(expand_home(source), frames)
    if warn and is_cut_off(video):
        warnings.warn(cut_off_notice(video), CutOffWarning, stacklevel=3)
    return video


def frame_slice(video: Video) -> FrameSlice:
    """The part of its source that it was opened on."""
    return getattr(video, "frame_slice", WHOLE)


def source_frames(video: Video) -> range:
    """Each frame's number in the source."""
    return frame_slice(video).numbers(len(video))


def from_source(video: Video, number: int) -> int:
    """The frame that has this number in the source."""
    if frame_slice(video) == WHOLE:
        return check_frame(video, number)
    if number not in (numbers := source_frames(video)):
        chosen = f"{numbers[0]} to {numbers[-1]}" + (f" in steps of {numbers.step}" if numbers.step > 1 else "")
        raise FrameRangeError(f"frame {number} is not among the chosen frames, which are {chosen}")
    return numbers.index(number)


def stored_size(video: Video) -> Size:
    """The size that annotation tools and OpenCV use. Only a file with pixels that are not square has its own."""
    return getattr(video, "stored_size", video.size)


def byte_range(video: Video) -> slice:
    """The stretch of its file that holds its frames."""
    return getattr(video, "byte_range", slice(0, None))


def keyframes(video: Video) -> list[int]:
    """The frames that are much quicker to leap to than the others. Empty if none is."""
    return getattr(video, "keyframes", [])


def is_cut_off(video: Video) -> bool:
    """Whether its file ends early. Its frames are then those before the cut."""
    return getattr(video, "cut_off", False)


def cut_off_notice(video: Video) -> str:
    there = f"its first {len(video)}" if frame_slice(video) == WHOLE else f"{len(video)} of the chosen"
    return f"{video.path} is cut off: only {there} frames are there"


def _open_path(path: Path, frames: FrameSlice) -> Video:
    if not path.exists():
        raise MissingFileError(f"no such video file or folder: {path}")
    if path.is_dir():
        return ImageFiles(path, list_images(path), frames)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        stack = open_stack(path.absolute())
        return _excerpt(StackFile(path, stack), frames) if stack else ImageFiles(path, [path], frames)
    # Imported here so that folders and arrays work on machines without PyAV.
    from gis_engine.io.video_file import VideoFile

    return _excerpt(VideoFile(path, frames), frames)


def _excerpt(video: Video, frames: FrameSlice) -> Video:
    if frame_slice(video) != WHOLE:
        raise InputError(f"the video is open on the frames {frame_slice(video)}, not {frames}")
    return video if frames == WHOLE else Excerpt(video, frames)


def list_images(folder: Path) -> list[Path]:
    """A folder's images in the order a person would count them: img_2 before img_10."""

    def order(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", path.stem.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name

    files = [p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    if not files:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return sorted(files, key=order)


class Excerpt:
    """Part of an open video, which closes with it."""

    def __init__(self, video: Video, frames: FrameSlice) -> None:
        skipped = getattr(video, "skipped", 0)  # See `VideoFile`.
        numbers = frames.among(length := skipped + len(video))
        chosen = slice(numbers.start - skipped, numbers.stop - skipped, numbers.step)
        self._video, self._numbers, self.frame_slice = video, range(len(video))[chosen], frames
        self.size, self.stored_size, self.path = video.size, stored_size(video), video.path
        self.byte_range = byte_range(video)
        self.names, self.file_names, self.times = video.names[chosen], video.file_names[chosen], video.times[chosen]
        self.cut_off = is_cut_off(video) and (frames.stop is None or frames.stop > length)

    def __len__(self) -> int:
        return len(self._numbers)

    def read(self, index: int) -> np.ndarray:
        return self._video.read(self._numbers[index])

    def digest(self) -> str:
        return self._video.digest()

    def close(self) -> None:
        self._video.close()


class Stills:
    """Frames with no timing of their own, taken as 24 a second."""

    def __init__(self, first: np.ndarray, names: list[str], path: Path | None, frames: FrameSlice) -> None:
        self.size, self.frame_slice, numbers = Size(*first.shape[:2]), frames, frames.numbers(len(names))
        self.names: Sequence[str] = names
        self.file_names: Sequence[str] = frame_names(numbers)
        self.times: Sequence[Fraction] = [Fraction(number, 24) for number in numbers]
        self.path = path

    def __len__(self) -> int:
        return len(self.names)

    def close(self) -> None:
        """Nothing is held open."""


class Pictures(Stills):
    """Frames in image files, which may have more than 8 bits."""

    def __init__(self, files: list[Path], names: list[str], path: Path, frames: FrameSlice) -> None:
        self._files = [file.absolute() for file in files]
        super().__init__(self._pixels(0), names, path.absolute(), frames)

    def read(self, index: int) -> np.ndarray:
        try:
            pixels = self._pixels(index)
        except InputError as error:
            raise UnreadableFrameError(f"frame {source_frames(self)[index]}: {error}") from error
        check_size(pixels, self.size, self._describe(index))
        return as_rgb8(pixels, None if pixels.dtype == np.uint8 else self._contrast)

    def digest(self) -> str:
        return sampled_digest(self._files)

    @cached_property
    def _contrast(self) -> Contrast | None:
        def readable() -> Iterable[np.ndarray]:
            for index in samples(range(len(self))):
                with suppress(InputError):
                    yield self._pixels(index)

        return Contrast.of(readable())

    def _pixels(self, index: int) -> np.ndarray:
        raise NotImplementedError

    def _describe(self, index: int) -> str:
        raise NotImplementedError


class ImageFiles(Pictures):
    """A file a frame."""

    def __init__(self, path: Path, files: list[Path], frames: FrameSlice = WHOLE) -> None:
        files = [files[number] for number in frames.among(len(files))]
        by_name: dict[str, Path] = {}
        for file in files:
            if (twin := by_name.setdefault(file.stem, file)) != file:
                raise InputError(f"{path} holds both {twin.name} and {file.name}: keep one image a frame")
        super().__init__(files, list(by_name), path, frames)
        self.file_names = [file.name for file in files]
        if path.is_dir() and (stack := open_stack(files[0])) and stack.count > 1:
            notice = f"{files[0]} holds {stack.count} pictures, but in a folder each file gives only its first"
            warnings.warn(f"{notice}: open the file itself for them all", stacklevel=2)

    def file(self, index: int) -> Path:
        return self._files[index]

    def _pixels(self, index: int) -> np.ndarray:
        return read_pixels(self._files[index])

    def _describe(self, index: int) -> str:
        return str(self._files[index])


class StackFile(Pictures):
    """One image file with several frames."""

    def __init__(self, path: Path, stack: Stack) -> None:
        self._stack = stack
        super().__init__([path], plain_names(range(stack.count)), path, WHOLE)
        self.times, self.cut_off = stack.times or self.times, stack.cut_off

    def close(self) -> None:
        self._stack.close()

    def _pixels(self, index: int) -> np.ndarray:
        return self._stack.read(index)

    def _describe(self, index: int) -> str:
        return f"frame {index} of {self.path}"


class Arrays(Stills):
    def __init__(self, frames: np.ndarray | Iterable[np.ndarray], chosen: FrameSlice = WHOLE) -> None:
        if not isinstance(frames, Iterable):
            raise InputError(f"a video must be a path or RGB uint8 arrays, not {type(frames).__name__}")
        single = isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] == 3
        numbered = islice(enumerate([frames] if single else frames), *chosen)
        self._frames = [as_frame(frame, f"frame {number}") for number, frame in numbered]
        if not self._frames:
            raise InputError("the video has no frames" + (f" from {chosen.start} on" if chosen.start else ""))
        numbers = chosen.numbers(len(self._frames))
        super().__init__(self._frames[0], plain_names(numbers), None, chosen)
        for number, frame in zip(numbers, self._frames, strict=True):
            check_size(frame, self.size, f"frame {number}")

    def read(self, index: int) -> np.ndarray:
        return self._frames[index]

    def digest(self) -> str:
        stride = max(min(self.size) // 32, 1)
        return hashlib.sha256(b"".join(frame[::stride, ::stride].tobytes() for frame in self._frames)).hexdigest()
