"""Times the rounds of whichever release is on the path, for test_release.py. It needs only names that all have.

    python time_rounds.py DAVIS QUALITY

Each line in is a clip's name, how many of its frames to take, and whether to run the third round, as JSON.
Each line out is that clip's figures.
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


def three_rounds(engine, folder, truths, changing):
    """From the first frame's true mask, and then from the last frame's, which changes little.

    If `changing`, a third round takes the object's lower part away at both ends, and so changes every frame.
    """
    frames, clock, rounds = len(truths), [time.perf_counter()], []
    upper = {
        t: (truths[t] > 0) & (np.cumsum((truths[t] > 0).sum(1)) < 0.7 * np.count_nonzero(truths[t]))[:, None]
        for t in (0, frames - 1)
    }
    with engine.open(folder) as session:
        for masks in [{0: truths[0] > 0}, {frames - 1: truths[-1] > 0}, upper][: 2 + changing]:
            for frame, mask in masks.items():
                session.annotate(frame, Mask(1, mask))
            clock.append(time.perf_counter())
            rounds.append({result.frame: result.labels for result in session.propagate()})
            clock.append(time.perf_counter())
    opening, tracking, *later = 1e3 * np.diff(clock)
    first, second = (np.mean([object_scores(x[t], truths[t], [1]) for t in range(1, frames - 1)]) for x in rounds[:2])
    times = {"first_pass_ms": (opening + tracking) / frames, "tracking_ms": tracking / (frames - 1)}
    times |= {
        kind: ms / (frames - 2) for kind, ms in zip(("later_round_ms", "changing_round_ms"), later[1::2], strict=False)
    }
    return {"frames": frames, "J&F": first, "J&F after": second, **times}


def main(davis, quality):
    engine = Engine(quality=quality)
    for clip, frames, changing in map(json.loads, sys.stdin):
        paths = sorted(Path(davis, "JPEGImages/480p", clip).glob("*.jpg"))[:frames]
        masks = (Image.open(Path(davis, "Annotations/480p", clip, f"{path.stem}.png")) for path in paths)
        with tempfile.TemporaryDirectory() as folder:
            for path in paths:
                Path(folder, path.name).symlink_to(path.resolve())
            print(json.dumps(three_rounds(engine, folder, [np.array(mask) for mask in masks], changing)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
