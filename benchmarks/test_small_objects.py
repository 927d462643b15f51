"""A DAVIS clip shrunk to 214x120, tracked by itself and set inside a 1080p picture."""

import cv2
import numpy as np
import pytest

from benchmarks.footage import DAVIS, SMALL, WEIGHTS
from gis_engine import Engine, Mask
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.io.images import read_frame
from gis_engine.io.masks import read_labels
from gis_engine.io.video import list_images

pytestmark = pytest.mark.skipif(not DAVIS.is_dir(), reason="needs DAVIS clips in GIS_BENCH_DAVIS")

FRAMES = 3 if SMALL else 24
INSET = slice(500, 620), slice(1100, 1314)


@pytest.fixture(scope="module")
def engine():
    return Engine(weights=WEIGHTS)


def mean_j(engine, frames, truths):
    with engine.open(frames) as session:
        session.annotate(0, Mask(1, truths[0]))
        return 100 * np.mean([region_similarity(x.labels == 1, truths[x.frame]) for x in session.propagate()])


def set_inside(small, large):
    large = large.copy()
    large[INSET] = small
    return large


@pytest.mark.parametrize("clip", ["dog"] if SMALL else ["dog", "breakdance", "drift-straight"])
def test_inset(benchmark, engine, clip):
    paths = list_images(DAVIS / "JPEGImages/480p" / clip)[:FRAMES]
    frames = [cv2.resize(read_frame(path), (214, 120), interpolation=cv2.INTER_AREA) for path in paths]
    masks = (read_labels(DAVIS / "Annotations/480p" / clip / f"{path.stem}.png") > 0 for path in paths)
    truths = [cv2.resize(mask.astype(np.float32), (214, 120), interpolation=cv2.INTER_AREA) > 0.5 for mask in masks]
    ground = cv2.resize(read_frame(list_images(DAVIS / "JPEGImages/480p/kite-surf")[0]), (1920, 1080))
    large = [set_inside(x, ground) for x in frames], [set_inside(x, np.zeros((1080, 1920), bool)) for x in truths]
    inside, alone = benchmark.pedantic(mean_j, (engine, *large)), mean_j(engine, frames, truths)
    benchmark.extra_info.update({"J alone": alone, "J inside 1080p": inside})
    assert inside > alone - 3
