"""What a benchmark runs on: the start of a video, and prompts on its first frame."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.errors import InputError
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.io.encoding import write_video
from gis_engine.io.images import check_limit
from gis_engine.io.paths import expand_home
from gis_engine.io.video import Video, open_video, stored_size
from gis_engine.io.written_prompts import WrittenPrompts
from gis_engine.prompts import Box, Prompt, Size
from gis_engine.raster_prompts import read_prompts

FEWEST_FRAMES = 3  # a later round runs between two annotated frames
MADE_SIZE = Size(480, 854)
_MADE_BYTES = 512 << 20  # A longer made clip plays this much to and fro.


class Excerpt:
    """A `Video` of another's first frames."""

    def __init__(self, video: Video, length: int) -> None:
        self._video, self.size, self.path = video, video.size, video.path
        self.stored_size = stored_size(video)
        self.names, self.file_names, self.times = video.names[:length], video.file_names[:length], video.times[:length]

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int) -> np.ndarray:
        return self._video.read(index)

    def digest(self) -> str:
        return self._video.digest()

    def close(self) -> None:
        self._video.close()


class Workload(NamedTuple):
    path: Path
    frames: int
    prompts: Sequence[Prompt]

    def open(self) -> Video:
        """Afresh, so that no pass finds frames that an earlier one decoded."""
        return Excerpt(open_video(self.path), self.frames)


def write_clip(path: Path, pictures: Iterable[np.ndarray], size: Size, frames: int) -> None:
    """An MP4 of `frames` pictures, each brought to `size`."""
    check_limit(size, "the size")
    resized = (cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA) for picture in pictures)
    write_video(path, resized, size, [Fraction(t, 24) for t in range(frames)])


def to_and_fro(length: int, frames: int) -> list[int]:
    """`frames` frame numbers of a clip that is played forward, backward, and so on."""
    period = max(2 * length - 2, 1)
    return [min(t % period, period - t % period) for t in range(frames)]


def made_workload(folder: Path, frames: int, size: Size | None, objects: int) -> Workload:
    """A drawn clip, written into `folder`, with a scribble on each fish."""
    check_limit(size := size or MADE_SIZE, "the size")
    clip = aquarium(min(frames, max(_MADE_BYTES // (4 * size.height * size.width), 2)), size, objects)
    write_clip(folder / "made.mp4", (clip.frames[t] for t in to_and_fro(len(clip.frames), frames)), size, frames)
    return Workload(folder / "made.mp4", frames, clip.scribbles)


def own_workload(
    folder: Path, path: Path, frames: int, size: Size | None, objects: int, written: WrittenPrompts
) -> Workload:
    """A user's video. At another `size` it is copied into `folder`. Without prompts, objects are boxes in a row."""
    with closing(open_video(path)) as video:
        if (frames := min(frames, len(video))) < FEWEST_FRAMES:
            raise InputError(f"a benchmark needs {FEWEST_FRAMES} frames or more, and {path} has {len(video)}")
        if size and size != video.size:
            write_clip(path := folder / "resized.mp4", map(video.read, range(frames)), size, frames)
    with closing(open_video(path)) as video:
        prompts = written.read(video) or {0: _boxes_in_a_row(video.size, objects)}
        if later := max(prompts):
            raise InputError(f"a benchmark starts from frame 0, but there is a prompt on frame {later}")
        if not read_prompts(prompts[0], video.size).objects:
            raise InputError("the prompts must mark an object: id 0 is the background")
    return Workload(expand_home(path).absolute(), frames, prompts[0])


def _boxes_in_a_row(size: Size, count: int) -> list[Prompt]:
    edges = np.linspace(0.25, 0.75, count + 1) * size.width
    return [Box(k + 1, (edges[k], 0.25 * size.height, edges[k + 1], 0.75 * size.height)) for k in range(count)]
