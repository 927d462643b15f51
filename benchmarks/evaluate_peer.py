"""Scores SAM 2.1 tiny in transformers as `gis-engine evaluate --json` scores the engine, and prints the same JSON.

python -m benchmarks.evaluate_peer DAVIS [CLIP ...] > peer.json
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.footage import WEIGHTS
from gis_engine.benchmarking.baselines import TransformersBaseline
from gis_engine.evaluation.davis import find_clips
from gis_engine.evaluation.metrics import object_scores
from gis_engine.evaluation.tracking import Tracked, together
from gis_engine.io.video import open_video
from gis_engine.prompts import masks_from_labels


def track_clip(peer, clip):
    start, video = time.perf_counter(), open_video(clip.frames)
    masks = {each.id: each.mask.full() for each in masks_from_labels(clip.required_truth(video.names[0], video.size))}
    labels = list(peer.track(video, masks))
    seconds = time.perf_counter() - start
    pairs = [(found, clip.truth(name, video.size)) for found, name in zip(labels, video.names, strict=True)][1:-1]
    j, f = np.mean([object_scores(found, truth, [*masks]) for found, truth in pairs if truth is not None], 0).T.tolist()
    return Tracked(clip.name, tuple(j), tuple(f), len(video), seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("clips", nargs="*")
    options = parser.parse_args()
    clips, peer = find_clips(options.folder, options.clips), TransformersBaseline(weights=WEIGHTS)
    rows = [track_clip(peer, clip) for clip in clips]
    print(json.dumps({"clips": {row.name: row.summary() for row in rows}, "mean": together(rows).summary()}, indent=2))


if __name__ == "__main__":
    main()
