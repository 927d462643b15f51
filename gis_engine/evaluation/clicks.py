"""How quickly clicks bring one object's mask on one frame to the true one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import cv2
import numpy as np

from gis_engine.engine import Engine
from gis_engine.errors import InputError
from gis_engine.evaluation.click_robots import OBJECT, ClickRobot
from gis_engine.evaluation.davis import Clip
from gis_engine.evaluation.metrics import HARM, region_similarity
from gis_engine.io.video import open_video
from gis_engine.prompts import Click, Scribble

# Takes the next prompt on an object, and gives its mask.
Steer = Callable[[Click | Scribble], np.ndarray]
# Encodes a picture once, and gives a function that starts on a fresh object of it.
Subject = Callable[[np.ndarray], Callable[[], Steer]]

GOALS = 85, 90


class Still(NamedTuple):
    picture: np.ndarray
    truths: dict[int, np.ndarray]  # bool masks, by object id


def stills(clip: Clip, short_side: int | None = None) -> Iterator[Still]:
    """Each object on the first labelled frame that shows it, resized to `short_side` if that is given."""
    with closing(open_video(clip.frames)) as video:
        firsts: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        seen = {0}
        for frame, name in enumerate(video.names):
            if (labels := clip.truth(name, video.size)) is not None:
                for object_id in sorted({*np.unique(labels).tolist()} - seen):
                    firsts[frame][object_id] = labels == object_id
                    seen.add(object_id)
        scale = short_side / min(video.size) if short_side else 1
        size = round(scale * video.size.width), round(scale * video.size.height)
        for frame, truths in firsts.items():
            picture = cv2.resize(
                video.read(frame), size, interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
            )
            resized = {i: cv2.resize(truth.astype(np.float32), size) > 0.5 for i, truth in truths.items()}
            yield Still(picture, {i: truth for i, truth in resized.items() if truth.any()})


def engine_subject(engine: Engine) -> Subject:
    def on_picture(picture: np.ndarray) -> Callable[[], Steer]:
        session = engine.open([picture])

        def start() -> Steer:
            if session.objects:
                session.remove(OBJECT)
            return lambda prompt: session.annotate(0, prompt) == OBJECT

        return start

    return on_picture


def iou_curves(subject: Subject, still: Still, robot: ClickRobot, clicks: int, seed: int) -> dict[int, list[float]]:
    """For each object, the IoU in percent after each prompt."""
    start, curves = subject(still.picture), {}
    for object_id, truth in still.truths.items():
        random = np.random.default_rng([seed, object_id, int(np.count_nonzero(truth))])
        steer, mask, curve = start(), np.zeros_like(truth), []
        for _ in range(clicks):
            if (mask != truth).any():
                mask = steer(robot(mask, truth, random))
            curve.append(100 * region_similarity(mask, truth))
        curves[object_id] = curve
    return curves


def compare(
    subjects: Mapping[str, Subject],
    clips: Sequence[Clip],
    robot: ClickRobot,
    clicks: int,
    short_side: int | None,
    seed: int,
) -> dict[str, Any]:
    """Each subject's figures, ready for JSON. `curves` has each object's IoU by click, under CLIP/ID."""
    curves: dict[str, dict[str, list[float]]] = {name: {} for name in subjects}
    for clip in clips:
        for still in stills(clip, short_side):
            for name, subject in subjects.items():
                found = iou_curves(subject, still, robot, clicks, seed)
                curves[name] |= {f"{clip.name}/{object_id}": curve for object_id, curve in found.items()}
    if not all(curves.values()):
        raise InputError("the annotations hold no object")
    return {name: summarise(list(each.values())) | {"curves": each} for name, each in curves.items()}


def summarise(curves: Sequence[Sequence[float]]) -> dict[str, Any]:
    """An object that never reaches a goal counts as having taken all its clicks."""
    iou = np.array(curves)
    needed = {goal: np.where((iou >= goal).any(1), (iou >= goal).argmax(1) + 1, iou.shape[1]) for goal in GOALS}
    return {
        "objects": len(iou),
        "IoU": iou.mean(0).tolist(),
        "clicks_to": {str(goal): float(counts.mean()) for goal, counts in needed.items()},
        "harmful_clicks": float((np.diff(iou, prepend=0) < -HARM).mean()),
    }
