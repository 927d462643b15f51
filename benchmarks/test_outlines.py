"""How near simplified outlines come to DAVIS's masks, as supervision reads them back."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.footage import DAVIS, SMALL
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.io.export import Export
from gis_engine.io.masks import read_labels
from gis_engine.io.video import open_video

pytestmark = pytest.mark.skipif(not DAVIS.is_dir(), reason="needs DAVIS clips in GIS_BENCH_DAVIS")
STEP, LEAST_AREA = 40 if SMALL else 4, 1000


def read_back(format, folder):
    data_sets, images = pytest.importorskip("supervision").DetectionDataset, str(folder / "images")
    if format == "yolo":
        return data_sets.from_yolo(images, str(folder / "labels"), str(folder / "data.yaml"))
    if format == "coco":
        return data_sets.from_coco(images, str(folder / "coco.json"), force_masks=True, mask_rasterizer="pycocotools")
    return data_sets.from_labelme(str(folder), str(folder))


def overlaps(clip, format, folder):
    video = open_video(DAVIS / "JPEGImages/480p" / clip.name)
    truth = {name: read_labels(clip / f"{name}.png") for name in video.names[::STEP]}
    classes = {int(i): str(i) for labels in truth.values() for i in np.unique(labels) if i}
    export = Export(folder, format, video, classes, False, **({"polygons": True} if format == "coco" else {}))
    export.write(lambda frame: truth[video.names[frame]], range(0, len(video), STEP))
    for path, _, found in (data := read_back(format, folder)):
        for i, name in classes.items():
            if (mask := truth[Path(path).stem] == i).sum() > LEAST_AREA:
                yield region_similarity(found.mask[found.class_id == data.classes.index(name)].any(0), mask)


@pytest.mark.parametrize("format", ["yolo", "coco", "labelme"])
def test_overlap(benchmark, tmp_path, format):
    clips = sorted((DAVIS / "Annotations/480p").iterdir())
    found = np.array(benchmark.pedantic(lambda: [x for c in clips for x in overlaps(c, format, tmp_path / c.name)]))
    benchmark.extra_info.update(
        objects=len(found), mean=found.mean(), least=found.min(), under_97=int((found < 0.97).sum())
    )
