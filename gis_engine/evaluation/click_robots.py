"""Simulated users who steer one object's mask on one frame, a prompt at a time."""

from collections.abc import Callable

import cv2
import numpy as np

from gis_engine.prompts import Click, Scribble

OBJECT = 1
# Takes the mask and the true mask, both bool `[height, width]`, which differ.
ClickRobot = Callable[[np.ndarray, np.ndarray, np.random.Generator], Click | Scribble]

# The sloppy robot aims anywhere that is at least this share as deep in the error as its middle.
_LEAST_DEPTH = 0.4
# Its strokes are from one to this many times as long as the error is deep, and bend by this many radians a step.
_LONGEST, _WOBBLE, _STEPS = 4, 0.5, 6
# They end once they are this many pixels past the true edge.
_OVERSHOOT = 1.5


def careful(mask: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> Click:
    """The usual protocol: a click on the pixel that lies deepest in an error."""
    depth, negative = _deepest_error(mask, truth)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return Click(OBJECT, (int(x), int(y)), negative)


def sloppy(mask: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> Click | Scribble:
    """On the same error, an off-centre click or else a short, wobbly stroke, which may touch the true edge."""
    depth, negative = _deepest_error(mask, truth)
    _, parts = cv2.connectedComponents((depth > 0).view(np.uint8))
    aimed = (parts == parts.flat[depth.argmax()]) & (depth >= _LEAST_DEPTH * depth.max())
    path = [random.choice(np.argwhere(aimed))[::-1].astype(float)]
    if random.random() < 0.5:
        return Click(OBJECT, path[0], negative)
    astray = cv2.distanceTransform((truth == negative).view(np.uint8), cv2.DIST_L2, 3)
    step, angle = max(random.uniform(1, _LONGEST) * depth.max() / _STEPS, 1), random.uniform(0, 2 * np.pi)
    for _ in range(_STEPS):
        angle += random.normal(0, _WOBBLE)
        line = np.linspace(path[-1], path[-1] + step * np.array([np.cos(angle), np.sin(angle)]), int(step) + 2)
        xs, ys = line.clip(0, np.subtract(mask.shape[::-1], 1)).astype(int).T
        if (astray[ys, xs] > _OVERSHOOT).any():
            break
        path.append(np.array([xs[-1], ys[-1]], float))
    return Scribble(OBJECT, np.array(path), negative)


def _deepest_error(mask: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each pixel's depth in what is missing or in what is too much, whichever is deeper; and whether it is too much."""
    missing, excess = (
        cv2.distanceTransform(np.pad(error, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
        for error in (truth & ~mask, mask & ~truth)
    )
    return (excess, True) if excess.max() > missing.max() else (missing, False)


CLICK_ROBOTS: dict[str, ClickRobot] = {"careful": careful, "sloppy": sloppy}
