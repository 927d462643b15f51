"""Long clips with exits, returns and twins, pasted together from the objects of short labelled ones.

    python -m gis_engine.evaluation.long_scenes DAVIS OUT --actors breakdance dog --backdrop car-shadow

OUT gets DAVIS's layout, for `gis-engine evaluate`. The labels are as exact as the source's, and its licence applies.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import typer
from PIL import Image

from gis_engine.errors import InputError
from gis_engine.evaluation.davis import Clip, find_clips
from gis_engine.io.masks import write_labels
from gis_engine.io.video import open_video
from gis_engine.masks.canvas import resize
from gis_engine.masks.views import crop_box
from gis_engine.prompts import Size

_SIZE = Size(360, 640)
# An actor's usual longer side, in pixels.
_ACTOR_SIDE = 170
# DAVIS has 24 frames a second, and a scene has 30.
_PACE = 24 / 30


class Role(NamedTuple):
    """Later roles stand in front. Places are in shares of the picture, and times in shares of the scene."""

    actor: int
    times: Sequence[float]
    xs: Sequence[float]
    y: float


SCENES = {
    # One leaves on the left, and comes back on the right.
    "return": [
        Role(0, (0, 0.1, 0.3, 0.65, 0.6501, 0.85, 1), (0.3, 0.35, -0.3, -0.3, 1.3, 0.75, 0.7), 0.55),
        Role(1, (0, 0.5, 1), (0.75, 0.5, 0.25), 0.62),
    ],
    # One leaves, and its twin walks to where it was.
    "twin-leaves": [
        Role(0, (0, 0.1, 0.3, 0.65, 0.85, 1), (0.25, 0.3, -0.3, -0.3, 0.2, 0.3), 0.55),
        Role(0, (0, 0.25, 0.5, 0.8, 1), (0.75, 0.65, 0.3, 0.65, 0.75), 0.6),
    ],
    # Twins pass each other twice.
    "twins-cross": [Role(0, (0, 0.5, 1), (0.2, 0.8, 0.2), 0.52), Role(0, (0, 0.5, 1), (0.8, 0.2, 0.8), 0.62)],
}


def cut_out(clip: Clip) -> list[np.ndarray]:
    """The clip's labelled pixels on each frame that has any, as RGBA uint8 `[height, width, 4]`."""
    with closing(open_video(clip.frames)) as video:
        masks = ((t, labels > 0) for t, labels in clip.truths(video.names, video.size) if labels.any())
        poses = [np.dstack([video.read(t), mask * np.uint8(255)])[crop_box(mask)].copy() for t, mask in masks]
    if not poses:
        raise InputError(f"the annotations of {clip.name} hold no object")
    scale = _ACTOR_SIDE / np.median([max(pose.shape[:2]) for pose in poses])
    return [resize(pose, tuple(max(round(scale * side), 1) for side in pose.shape[:2])) for pose in poses]


def empty_backdrop(clip: Clip) -> np.ndarray:
    """The clip's first frame with its objects painted out, a little wider than a scene."""
    with closing(open_video(clip.frames)) as video:
        holes = (clip.required_truth(video.names[0], video.size) > 0).view(np.uint8)
        picture = cv2.inpaint(video.read(0), cv2.dilate(holes, np.ones((9, 9), np.uint8)), 3, cv2.INPAINT_TELEA)
    return resize(picture, (_SIZE.height, _SIZE.width * 9 // 8))


def play(
    roles: Sequence[Role], actors: Sequence[Sequence[np.ndarray]], backdrop: np.ndarray, frames: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each frame's picture and label map. The camera pans, and each actor plays its poses to and fro."""
    for t, time in enumerate(np.linspace(0, 1, frames)):
        pan = round(np.sin(np.pi * time) ** 2 * (backdrop.shape[1] - _SIZE.width))
        picture, labels = backdrop[:, pan : pan + _SIZE.width].astype(np.float32), np.zeros(_SIZE, np.uint8)
        for object_id, role in enumerate(roles, 1):
            poses = [*actors[role.actor], *actors[role.actor][-2:0:-1]]
            # Twins are out of step.
            pose = poses[(int(t * _PACE) + (object_id - 1) * len(poses) // 5) % len(poses)]
            left = np.interp(time, role.times, role.xs) * _SIZE.width - pose.shape[1] / 2
            shift = np.array([[1, 0, left], [0, 1, role.y * _SIZE.height - pose.shape[0] / 2]])
            layer = cv2.warpAffine(pose, shift, _SIZE[::-1])
            picture += layer[..., 3:] / 255 * (layer[..., :3] - picture)
            labels[layer[..., 3] > 127] = object_id
        yield picture.round().astype(np.uint8), labels


def write_scenes(source: Path, out: Path, actors: tuple[str, str], backdrop: str, frames: int) -> None:
    """`actors` and `backdrop` name clips in `source`."""
    if out.exists():
        raise InputError(f"{out} exists: write elsewhere")
    cast = [cut_out(find_clips(source, [name])[0]) for name in actors]
    scenery = empty_backdrop(find_clips(source, [backdrop])[0])
    for name, roles in SCENES.items():
        pictures, annotations = (out / kind / name for kind in ("JPEGImages", "Annotations"))
        pictures.mkdir(parents=True)
        annotations.mkdir(parents=True)
        for t, (picture, labels) in enumerate(play(roles, cast, scenery, frames)):
            Image.fromarray(picture).save(pictures / f"{t:05d}.jpg", quality=92)
            write_labels(annotations / f"{t:05d}.png", labels)


def _main(
    source: Path,
    out: Path,
    actors: tuple[str, str] = ("breakdance", "dog"),
    backdrop: str = "car-shadow",
    frames: int = typer.Option(900, min=2),
) -> None:
    write_scenes(source, out, actors, backdrop, frames)


if __name__ == "__main__":
    typer.run(_main)
