"""The clip that the engine's benchmarks run on.

It is DAVIS's `dog` if GIS_BENCH_DAVIS (default ../shared/data/davis) holds it, and a made-up clip otherwise.
GIS_BENCH_SMALL=1 shrinks everything, to check the benchmarks themselves.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gis_engine.benchmarking.workload import to_and_fro
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.io.images import read_frame
from gis_engine.io.masks import read_labels
from gis_engine.io.video import list_images
from gis_engine.prompts import Size

SMALL = os.environ.get("GIS_BENCH_SMALL") == "1"
DAVIS = Path(os.environ.get("GIS_BENCH_DAVIS", Path(__file__).parents[2] / "shared/data/davis"))
WEIGHTS = os.environ.get("GIS_BENCH_WEIGHTS")  # a copy of the default model's hub folder, for offline machines


class Footage(NamedTuple):
    name: str
    folder: Path  # JPEG frames
    labels: np.ndarray  # [T, height, width]


def footage(folder: Path, frames: int, objects: int = 1) -> Footage:
    source = DAVIS / "JPEGImages/480p/dog"
    if objects == 1 and source.is_dir() and not SMALL:
        paths = list_images(source)[:frames]
        pictures = [read_frame(path) for path in paths]
        name, labels = (
            "dog",
            np.stack([read_labels(DAVIS / f"Annotations/480p/dog/{p.stem}.png") for p in paths]),
        )
    else:
        made = aquarium(min(frames, 60), Size(96, 160) if SMALL else Size(480, 854), objects)
        name, pictures, labels = "aquarium", list(made.frames), made.labels
    # A clip that is too short plays to and fro.
    order = to_and_fro(len(pictures), frames)
    for index, t in enumerate(order):
        Image.fromarray(pictures[t]).save(folder / f"{index:05d}.jpg", quality=95)
    return Footage(name, folder, labels[order])
