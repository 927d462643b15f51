"""Times two rounds of whichever release is on the path, for test_release.py. It needs only names that all have.

    python two_rounds.py DAVIS QUALITY

Each line in is a clip's name and how many of its frames to take, as JSON. Each line out is that clip's figures.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from gis_engine import Engine, Mask
from gis_engine.evaluation.metrics import object_scores


def two_rounds(engine, folder, truths):
    """From the first frame's true mask, and then from the last frame's."""
    clock, frames = [time.perf_counter()], len(truths)
    with engine.open(folder) as session:
        rounds = []
        for frame in 0, frames - 1:
            session.annotate(frame, Mask(1, truths[frame] > 0))
            clock.append(time.perf_counter())
            rounds.append({result.frame: result.labels for result in session.propagate()})
            clock.append(time.perf_counter())
    opening, tracking, _, later = 1e3 * np.diff(clock)
    first, second = (np.mean([object_scores(x[t], truths[t], [1]) for t in range(1, frames - 1)]) for x in rounds)
    times = {"first_pass_ms": (opening + tracking) / frames, "tracking_ms": tracking / (frames - 1)}
    return {"frames": frames, "J&F": first, "J&F after": second, **times, "later_round_ms": later / (frames - 2)}


def main(davis, quality):
    engine = Engine(quality=quality)
    for clip, frames in map(json.loads, sys.stdin):
        paths = sorted(Path(davis, "JPEGImages/480p", clip).glob("*.jpg"))[:frames]
        masks = (Image.open(Path(davis, "Annotations/480p", clip, f"{path.stem}.png")) for path in paths)
        with tempfile.TemporaryDirectory() as folder:
            for path in paths:
                Path(folder, path.name).symlink_to(path.resolve())
            print(json.dumps(two_rounds(engine, folder, [np.array(mask) for mask in masks])), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
