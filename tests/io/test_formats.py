"""Other tools read our exports back to the same masks."""

import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import label, points_in_poly

from gis_engine.io.export import Export
from gis_engine.io.formats.polygons import polygons
from gis_engine.io.shapes import coco_counts, shapes_in
from gis_engine.io.video import open_video

NAMES = ['a<b>&"c\x01.png', "naïve 2.JPG", "naïve 10.png"]


@st.composite
def masks(draw):
    height, width = draw(st.integers(1, 40)), draw(st.integers(1, 40))
    coarse = np.random.default_rng(draw(st.integers(0, 999))).random((draw(st.integers(1, 40)),) * 2)
    mask = cv2.resize(coarse, (width, height)) > draw(st.floats(0, 0.9))
    mask[draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))] = True
    return mask


@pytest.fixture
def labels():
    """A ring with an island and a speck; an object in the corner; an empty frame."""
    labels = np.zeros((3, 50, 70), np.int32)
    cv2.circle(labels[0], (25, 25), 15, 3, 5)
    labels[0, 24:27, 24:27] = labels[0, 2, 60] = labels[2, :5, :9] = 3
    labels[0, 40:, 55:] = labels[2, 10:20, 30:] = 70_000
    return labels


@pytest.fixture
def exported(tmp_path, labels):
    (tmp_path / "frames").mkdir()
    for name in NAMES:
        Image.new("RGB", (70, 50)).save(tmp_path / "frames" / name)

    def export(name, format=None):
        destination = Export(
            tmp_path / name, format, open_video(tmp_path / "frames"), {3: "object", 70_000: "object"}, False
        )
        destination.write(labels.__getitem__)
        return destination.path

    return export


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_reads_coco(exported, labels):
    coco = pytest.importorskip("pycocotools.coco")
    dataset, read = coco.COCO(exported("out.json")), np.zeros_like(labels)
    for annotation in dataset.anns.values():
        read[dataset.imgs[annotation["image_id"]]["frame_id"]][dataset.annToMask(annotation) > 0] = annotation[
            "track_id"
        ]
        assert coco.maskUtils.toBbox(annotation["segmentation"]).tolist() == annotation["bbox"]
        assert coco.maskUtils.area(annotation["segmentation"]) == annotation["area"]
    assert (read == labels).all()
    assert [image["file_name"] for image in dataset.imgs.values()] == NAMES


@given(masks(), st.integers(0, 300))
def test_run_lengths_match_pycocotools(mask, margin):
    tools = pytest.importorskip("pycocotools.mask")
    mask = np.pad(mask, margin % 3 * margin)
    (shape,) = shapes_in(mask.view(np.uint8))
    assert coco_counts(shape, *mask.shape) == tools.encode(np.asfortranarray(mask))["counts"].decode()


def test_cvat_sdk_reads_cvat(exported, labels):
    sdk = pytest.importorskip("cvat_sdk.masks")
    images, read = ElementTree.parse(exported("folder", "cvat")).findall("image"), np.zeros_like(labels)
    for image in images:
        for mask in image:
            left, top, width, height = (int(mask.get(key)) for key in ("left", "top", "width", "height"))
            points = [*map(int, mask.get("rle").split(",")), left, top, left + width - 1, top + height - 1]
            read[int(image.get("id"))][sdk.decode_mask(points, image_width=70, image_height=50)] = int(
                mask.get("group_id")
            )
    assert (read == labels).all()
    assert [image.get("name") for image in images] == [name.replace("\x01", "\ufffd") for name in NAMES]


def filled(parts, shape):
    centres = np.argwhere(np.ones(shape))[:, ::-1] + 0.5
    mask = np.zeros(len(centres), bool)
    for part in parts:
        holes = [points_in_poly(centres, hole) for hole in part["holes"]]
        mask |= points_in_poly(centres, part["outline"]) & ~np.any(holes, 0)
    return mask.reshape(shape)


@given(masks())
def test_polygons_enclose_exactly_the_mask(mask):
    (shape,) = shapes_in(mask.view(np.uint8))
    parts = polygons(shape)
    assert len(parts) == label(mask).max()
    assert all(len(ring) >= 4 for part in parts for ring in (part["outline"], *part["holes"]))
    assert (filled(parts, mask.shape) == mask).all()


def test_boxes_and_polygons(exported, labels):
    boxes, outlines = (
        json.loads(exported(f"{kind}.json", kind).read_text())["frames"] for kind in ("boxes", "polygons")
    )
    assert [frame["name"] for frame in boxes] == NAMES
    assert boxes[1]["objects"] == []
    assert boxes[2]["objects"] == [
        {"id": 3, "class": "object", "box": [0, 0, 9, 5]},
        {"id": 70_000, "class": "object", "box": [30, 10, 70, 20]},
    ]
    parts = outlines[0]["objects"][0]["parts"]
    assert sorted(len(part["holes"]) for part in parts) == [0, 0, 1]
    assert (filled(parts, (50, 70)) == (labels[0] == 3)).all()
