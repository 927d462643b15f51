"""Each format is read back by the library that its users have."""

import csv
import json
import zipfile
from xml.etree import ElementTree

import av
import cv2
import numpy as np
import pytest
import tifffile
import yaml
from hypothesis import given
from PIL import Image
from skimage.draw import polygon2mask

from gis_engine.errors import InputError
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.io.export import Export
from gis_engine.io.formats import FORMATS
from gis_engine.io.frame_slice import FrameSlice
from gis_engine.io.matting import cut_out
from gis_engine.io.outlines import fill, outlines
from gis_engine.io.shapes import shapes_in
from gis_engine.io.slits import bridged, joined
from gis_engine.io.video import open_video
from tests.io.test_formats import masks

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SIZE, NUMBERS = (120, 160), [2, 5, 8]
CLASSES = {3: "=\"a\"; <b>&'c', #: ../犬😀", 7: "no"}


def drawn():
    """A ring with a speck, and an object in two parts that touches the edge; then nothing; then the ring alone."""
    labels = np.zeros((3, *SIZE), np.uint8)
    cv2.circle(labels[0], (50, 50), 30, 3, 22)
    cv2.ellipse(labels[0], (140, 100), (35, 25), 30, 0, 360, 7, -1)
    cv2.circle(labels[0], (125, 45), 14, 7, -1)
    cv2.circle(labels[2], (70, 60), 30, 3, 22)
    labels[0, 115, 3] = 3
    return labels


LABELS = drawn()
PICTURES = np.where(LABELS[..., None] > 0, np.uint8([200, 60, 40]), np.uint8([20, 90, 160]))


@pytest.fixture
def export(tmp_path):
    def export(name, format=None, frames=None, overwrite=False, **options):
        video = open_video(PICTURES.repeat(3, 0), frames=FrameSlice(2, None, 3))
        destination = Export(tmp_path / name, format, video, CLASSES, overwrite, **options)
        destination.write(LABELS.__getitem__, frames)
        return destination.path

    return export


def assert_near(found):
    """`found` has each frame's masks by class name."""
    for masks_by_class, labels in zip(found, LABELS, strict=True):
        assert masks_by_class.keys() == {name for i, name in CLASSES.items() if i in labels}
        for i, name in CLASSES.items():
            assert i not in labels or region_similarity(masks_by_class[name], labels == i) >= 0.97


def in_data_set(data):
    for (_, picture, found), expected in zip(sorted(data, key=lambda entry: entry[0]), PICTURES, strict=True):
        assert np.abs(picture[..., ::-1].astype(int) - expected).mean() < 3
        yield {data.classes[i]: found.mask[found.class_id == i].any(0) for i in found.class_id}


@pytest.fixture(scope="module")
def data_sets():
    return pytest.importorskip("supervision").DetectionDataset


def test_supervision_reads_yolo(export, data_sets):
    folder = export("set", "yolo")
    assert_near(in_data_set(data_sets.from_yolo(*(str(folder / x) for x in ("images", "labels", "data.yaml")))))
    lines = (folder / "labels/frame_000002.txt").read_text().splitlines()
    assert len(lines) == 2 and all(len(line.split()) < 400 for line in lines)
    assert yaml.safe_load((folder / "data.yaml").read_bytes())["names"] == dict(enumerate(CLASSES.values()))


@pytest.mark.parametrize("polygons", [False, True])
def test_supervision_and_pycocotools_read_coco(export, data_sets, polygons):
    folder = export("set", "coco", polygons=polygons)
    places = str(folder / "images"), str(folder / "coco.json")
    assert_near(in_data_set(data_sets.from_coco(*places, force_masks=True, mask_rasterizer="pycocotools")))
    data = pytest.importorskip("pycocotools.coco").COCO(folder / "coco.json")
    assert_near(
        {data.cats[each["category_id"]]["name"]: data.annToMask(each) > 0 for each in data.imgToAnns[number + 1]}
        for number in NUMBERS
    )


def test_supervision_reads_labelme(export, data_sets):
    folder = export("set", "labelme")
    assert_near(in_data_set(data_sets.from_labelme(str(folder), str(folder))))


def test_labelme_reads_labelme(export):
    labelme = pytest.importorskip("labelme", reason="labelme brings Qt, so it is not among the development tools")
    found = []
    for file in sorted(export("set", "labelme").glob("*.json")):
        shapes = labelme.LabelFile(str(file)).shapes
        assert all(CLASSES[shape["group_id"]] == shape["label"] for shape in shapes)
        ids, _ = labelme.utils.shapes_to_label(SIZE, shapes, {name: i for i, name in CLASSES.items()})
        found.append({name: ids == i for i, name in CLASSES.items() if i in ids})
    assert_near(found)


def test_trackeval_reads_mots(export, tmp_path):
    datasets, tools = pytest.importorskip("trackeval.datasets"), pytest.importorskip("pycocotools.mask")
    folder = export("ours/data", "mots")
    places = {"TRACKERS_FOLDER": tmp_path, "GT_LOC_FORMAT": str(folder / "mots.txt"), "SKIP_SPLIT_FOL": True}
    data = datasets.MOTSChallenge({**places, "SEQ_INFO": {"mots": 9}}).get_raw_seq_data("ours", "mots")
    names = dict(line.split(" ", 1) for line in (folder / "classes.txt").read_text("utf-8").splitlines())
    read = np.zeros((9, *SIZE), np.uint8)
    for frame, entries in enumerate(zip(*(data[f"tracker_{key}"] for key in ("ids", "classes", "dets")), strict=True)):
        for object_id, category, mask in zip(*entries, strict=True):
            read[frame][tools.decode(mask) > 0] = object_id
            assert names[str(category)] == CLASSES[object_id]
    assert np.array_equal(read[NUMBERS], LABELS)


def test_cvat_tracks_end_where_their_objects_do(export):
    root, found = ElementTree.parse(export("a.xml", "cvat-video")), {number: {} for number in NUMBERS}
    for track in root.iter("track"):
        for shape in track.findall("polygon[@outside='0'][@keyframe='1']"):
            points = np.array([pair.split(",")[::-1] for pair in shape.get("points").split(";")], float)
            found[int(shape.get("frame"))][track.get("label")] = polygon2mask(SIZE, points - [0.5, 0.4999])
    assert_near(found.values())
    assert [[shape.get("outside") for shape in track] for track in root.iter("track")] == [[*"010"], [*"01"]]
    assert [name.text for name in root.iter("name")] == [*CLASSES.values()]


def test_tifffile_reads_tiff(export):
    with tifffile.TiffFile(export("a.tif")) as file:
        assert np.array_equal(file.asarray(), LABELS)
        facts = file.shaped_metadata[0]
    assert (facts["frames"], facts["classes"]["3"]) == (NUMBERS, CLASSES[3])


def test_a_table_holds_measures_and_no_formula(export):
    with export("a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [*csv.DictReader(file)]
    assert [(row["frame"], row["class"]) for row in rows] == [
        ("2", f"'{CLASSES[3]}"),
        ("2", "no"),
        ("8", f"'{CLASSES[3]}"),
    ]
    ys, xs = np.nonzero(LABELS[0] == 7)
    measures = [2 / 24, xs.mean() + 0.5, ys.mean() + 0.5, len(xs), xs.min(), ys.min(), 160, 120]
    keys = "time", "x", "y", "area", "x0", "y0", "x1", "y1"
    assert [float(rows[1][key]) for key in keys] == pytest.approx(measures, abs=1e-3)


@pytest.mark.parametrize(("name", "codec"), [("a.mov", "prores"), ("a.webm", "libvpx-vp9")])
def test_ffmpeg_reads_cutouts(export, name, codec):
    # FFmpeg's own VP9 decoder drops the alpha.
    decoder = av.CodecContext.create(codec, "r")
    with av.open(str(export(name, "cutout"))) as container:
        packets = [*container.demux(video=0)]
        frames = [frame for each in packets for frame in (each.decode() if codec == "prores" else decoder.decode(each))]
        assert [float(each.pts * each.time_base) for each in packets[:3]] == pytest.approx([0, 1 / 8, 1 / 4], abs=1e-3)
    pixels = np.stack([frame.to_ndarray(format="rgba") for frame in frames])
    assert region_similarity(pixels[..., 3] > 127, LABELS > 0) > 0.999
    assert np.abs(pixels[LABELS > 0][:, :3] - [200, 60, 40]).mean() < 3


def test_each_object_s_cutouts_go_in_a_folder_with_a_safe_name(export):
    folder = export("out", "cutout", separate=True)
    assert sorted(each.name for each in folder.iterdir()) == ["3-a_b_c_.._犬", "7-no"]
    assert np.array_equal(np.asarray(Image.open(folder / "7-no/00002.png"))[..., 3] > 127, LABELS[0] == 7)


def test_a_cutout_s_edge_follows_the_picture_and_has_no_fringe():
    rows, columns = np.indices((400, 400))
    alpha = ((120 + 2 * np.sin(rows / 3) - np.hypot(rows - 200, columns - 200)) / 2 + 0.5).clip(0, 1)
    picture = np.rint(alpha[..., None] * [220, 40, 40] + (1 - alpha[..., None]) * [20, 200, 20]).astype(np.uint8)
    coarse = np.hypot(rows - 200, columns - 200) < 120
    cutout = cut_out(picture, coarse, 6)
    assert np.abs(cutout[..., 3] / 255 - alpha).sum() < np.abs(coarse - alpha).sum() / 3
    assert np.percentile(cutout[(cutout[..., 3] > 50) & (cutout[..., 3] < 200)][:, 1], 90) < 70
    assert np.array_equal(cut_out(picture, coarse, 0)[..., 3], coarse * 255)


@given(masks())
def test_one_ring_can_cover_exactly_any_mask(mask):
    (shape,) = shapes_in(mask.view(np.uint8))
    ring = joined([ring for part in outlines(shape, 0, edges=True) for ring in part])
    assert np.array_equal(fill([ring], mask.shape, edges=True), mask)
    (rings,) = outlines(shape, 0, edges=False, traced=bridged(shape.pixels, keeps_all=True))
    assert fill([joined(rings)], mask.shape, edges=False)[mask].all()


def test_specks_stretch_no_box(export):
    def first_box(name, format, **options):
        data = json.loads(export(name, format, **options).read_text())
        return data["annotations"][0]["bbox"] if format == "coco" else data["frames"][0]["objects"][0]["box"]

    assert first_box("exact.json", "boxes") == [3, 9, 92, 116]
    assert first_box("least.json", "boxes", min_area=2) == [9, 9, 92, 92]
    assert first_box("trainer.json", "coco", polygons=True) == [9, 9, 83, 83]
    assert first_box("kept.json", "coco", polygons=True, min_area=0) == [3, 9, 89, 107]


@pytest.mark.parametrize("format", FORMATS)
def test_a_partial_export_reads_only_its_frames(tmp_path, format):
    asked = set()
    destination = Export(tmp_path, format, open_video(PICTURES), CLASSES, False)
    files = destination.write(lambda frame: asked.add(frame) or LABELS[frame], [0, 2])
    assert asked == {0, 2}
    assert {*files} == {file for file in tmp_path.rglob("*") if file.is_file()}
    assert not [file for file in files if "00001" in file.name]


def test_a_data_set_goes_in_a_zip_with_the_categories_asked_for(export):
    with zipfile.ZipFile(export("a.zip", "yolo", categories=["x", "no"], objects=[7])) as archive:
        assert yaml.safe_load(archive.read("data.yaml"))["names"] == {0: "x", 1: "no"}
        assert [line[:2] for line in archive.read("labels/frame_000002.txt").splitlines()] == [b"1 "]
        assert Image.open(archive.open("images/frame_000008.jpg")).size == SIZE[::-1]


def test_plain_pictures_are_copied_and_overwriting_deletes_none_of_them(tmp_path):
    (source := tmp_path / "in").mkdir()
    for number, picture in enumerate(PICTURES):
        Image.fromarray(picture).save(source / f"a{number}.JPG")
    Export(tmp_path / "out", "yolo", open_video(source), CLASSES, False).write(LABELS.__getitem__)
    original = (source / "a2.JPG").read_bytes()
    (source / "a2.JPG").unlink()
    Export(tmp_path / "out", "yolo", open_video(source), CLASSES, True).write(LABELS.__getitem__)
    assert (tmp_path / "out/images/a2.JPG").read_bytes() == original


@pytest.mark.parametrize(
    ("name", "format", "options", "cause"),
    [
        ("a", "davis", {"tolerance": 1}, "no option tolerance"),
        ("a", "yolo", {"min_area": -1}, "min_area must be from 0"),
        ("a", "yolo", {"categories": ["no"]}, "not among the categories"),
        ("a", "yolo", {"objects": [4]}, "no object 4"),
        ("a.json", None, {"images": True}, "name a folder or a .zip"),
        ("a.mp4", "cutout", {}, r"\.mov, \.webm"),
        ("a", "yolov8", {}, "format must be"),
    ],
)
def test_what_a_format_cannot_do_is_refused(export, tmp_path, name, format, options, cause):
    with pytest.raises(InputError, match=cause):
        export(name, format, **options)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(("format", "place"), [("coco", ""), ("yolo", ""), ("labelme", "images")])
def test_labels_can_be_written_round_pictures_that_are_in_place(tmp_path, format, place):
    (source := tmp_path / "images").mkdir()
    Image.fromarray(PICTURES[0]).save(source / "a.bmp")
    files = Export(tmp_path / place, format, open_video(source), CLASSES, False).write(LABELS.__getitem__)
    assert [file.suffix for file in files] == ([".txt", ".yaml"] if format == "yolo" else [".json"])
    assert format == "yolo" or '"a.bmp"' in files[0].read_text()


def test_parts_are_joined_by_the_shortest_lines_unless_a_line_is_longer_than_its_part():
    mask = np.zeros((20, 90), bool)
    mask[:, :20] = mask[5:9, 25:30] = mask[0:6, 40:46] = mask[19, 85:] = True
    for keeps_all, added in (False, 5 + 10 - 5), (True, 5 + 10 + 39):
        whole = bridged(mask, keeps_all)
        assert cv2.connectedComponents(whole.view(np.uint8))[0] == 2
        assert whole.sum() - mask.sum() == added
