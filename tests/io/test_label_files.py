"""Labels that other tools wrote, as prompts."""

import base64
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from PIL import Image

from gis_engine import Absent, Box, Mask, import_labels
from gis_engine.errors import GisError
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.io.export import Export
from gis_engine.io.frame_slice import FrameSlice
from gis_engine.io.label_files.reading import read_label_files
from gis_engine.io.shapes import coco_lengths, runs
from gis_engine.io.video import open_video
from tests.io.test_formats import masks
from tests.io.test_read_back import CLASSES, LABELS, PICTURES
from tests.io.test_video import write
from tests.toy_model import toy_session

BLANK = np.zeros((40, 50, 100, 3), np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(files, target="", video=BLANK, frames=":", taken=()):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(content) if isinstance(content, dict | list) else content
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_label_files([tmp_path / target], open_video(video, frames=FrameSlice.parse(frames)), taken)

    return read


def extent(prompt):
    """A box's corners; a mask's, and its area."""
    if isinstance(prompt, Box):
        return [round(value, 3) for value in prompt.box]
    ys, xs = np.nonzero(np.asarray(prompt.mask))
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, len(xs)]


def coco(*annotations, name="frame_000004.jpg", **image):
    return {
        "images": [{"id": 9, "file_name": name, "height": 50, "width": 100, **image}],
        "annotations": [{"image_id": 9, "category_id": 5, **each} for each in annotations],
        "categories": [{"id": 5, "name": "dog"}],
    }


BOX = {"bbox": [10, 5, 20, 30]}


@pytest.mark.parametrize(
    ("format", "name"),
    [("coco", "a.json"), ("coco", "a"), ("cvat", "a.xml"), ("cvat-video", "a"), ("labelme", "a"), ("yolo", "a.zip")],
)
def test_an_export_comes_back_as_it_went(tmp_path, format, name):
    Export(tmp_path / name, format, open_video(PICTURES), CLASSES, False).write(LABELS.__getitem__)
    session, _ = toy_session(PICTURES)
    assert import_labels(session, tmp_path / name) == ([0, 1, 2] if format == "cvat-video" else [0, 2])
    assert sorted(session.classes.values()) == sorted(CLASSES.values())
    ids = {name: i for i, name in session.classes.items()}
    assert format in ("yolo", "cvat-video") or session.classes == CLASSES
    for frame, i in (0, 3), (0, 7), (2, 3):
        overlap = region_similarity(session.labels(frame) == ids[CLASSES[i]], LABELS[frame] == i)
        assert overlap >= (1 if format in ("coco", "cvat") else 0.97)


@given(masks())
def test_run_lengths_of_pycocotools_are_read(mask):
    counts = pytest.importorskip("pycocotools.mask").encode(np.asfortranarray(mask))["counts"].decode()
    assert coco_lengths(counts) == runs(mask.T.ravel())


def test_coco_s_boxes_polygons_and_plain_runs(read):
    plain = {"size": [50, 100], "counts": [4900, 10, 90]}
    polygon = {"segmentation": [[40, 0, 90, 0, 90, 50, 40, 50]], "attributes": {"track_id": 4}}
    within = {"segmentation": [50, 10, 60, 10, 60, 20, 50, 20], "track_id": 1}
    data = coco(BOX | {"track_id": 0}, polygon, within, {"segmentation": plain, "iscrowd": 1})
    prompts, classes = read({"a.json": json.dumps(data, indent=1).replace("\n", "\r\n").encode("utf-8-sig")}, taken=[3])
    assert {each.id: extent(each) for each in prompts[4]} == {
        1: [10, 5, 30, 35],
        5: [40, 0, 90, 50, 2400],
        2: [50, 10, 60, 20, 100],
        4: [98, 0, 99, 10, 10],
    }
    assert set(classes.values()) == {"dog"}


def test_cvat_s_tracks_give_their_key_frames_and_absences(read):
    def box(frame, more=""):
        return f'<box frame="{frame}" xtl="10" ytl="20" xbr="30" ybr="26" {more}/>'

    text = f"""<annotations><track id="0" label="car">{box(2, 'keyframe="1" outside="0" rotation="90"')}
        {box(3, 'keyframe="0"')}{box(9, 'keyframe="1" outside="1"')}</track>
        <track id="1" label="ball"><ellipse frame="5" outside="0" cx="50" cy="25" rx="20" ry="10"/>
        <ellipse frame="6" outside="1" cx="50" cy="25" rx="20" ry="10"/></track>
        <track id="2" label="lane"><polyline frame="5" points="1,1;5,5"/></track></annotations>"""
    with pytest.warns(UserWarning, match=r"left out: polyline \(1\)"):
        prompts, classes = read({"a.xml": text})
    assert (classes, [*prompts], prompts[9]) == ({1: "car", 2: "ball"}, [2, 5, 9], [Absent(1)])
    assert extent(*prompts[2]) == [17, 13, 23, 33]
    assert extent(*prompts[5]) == pytest.approx([30, 15, 70, 35, np.pi * 200], rel=0.01)


def test_cvat_s_groups_of_one_picture_join_parts_and_are_no_ids(read):
    def image(number, group):
        parts = (f'<polygon label="a" group_id="{group}" points="{x},0;{x + 5},0;{x + 5},5;{x},5"/>' for x in (0, 9))
        return f'<image id="0" name="frame_{number:06d}" width="100" height="50">{"".join(parts)}</image>'

    prompts, classes = read({"a.xml": f"<annotations>{image(3, 7)}{image(20, 8)}</annotations>"})
    assert classes == {1: "a"} and extent(*prompts[3]) == extent(*prompts[20]) == [0, 0, 14, 5, 50]


def test_labelme_s_shapes_beside_their_pictures(read, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for name in "cat.png", "é 2.JPG":
        Image.fromarray(BLANK[0]).save(folder / name)
    Image.new("L", (4, 3), 1).save(png := io.BytesIO(), "PNG")
    shapes = [
        {"label": "a", "shape_type": "rectangle", "points": [[30, 20], [10, 5]], "group_id": 1},
        {"label": "b", "shape_type": "circle", "points": [[50, 25], [50, 35]], "group_id": 1},
        {
            "label": "c",
            "shape_type": "mask",
            "points": [[80, 1], [83, 3]],
            "mask": base64.b64encode(png.getvalue()).decode(),
        },
    ]
    files = {"frames/e\u0301 2.json": {"imagePath": "old.jpg", "shapes": shapes}, "frames/._x.json": b"\0\5"}
    prompts, classes = read(files, "frames", folder)
    assert classes == {1: "a", 2: "b", 3: "c"}
    assert [extent(each)[:4] for each in prompts[1]] == [[10, 5, 30, 20], [40, 15, 61, 36], [80, 1, 84, 4]]


@pytest.mark.parametrize(("ending", "object_id"), [("", 1), (" 0.91", 1), (" 6", 6), (" 0.91 6", 6), (" 0.91 1", 1)])
def test_a_detector_s_boxes_count_from_1(read, tmp_path, ending, object_id):
    video = write(tmp_path / "clip.mp4")
    prompts, classes = read({"runs/clip_3.txt": f"16 0.5 0.5 0.25 0.5{ending}\r\n\r\n"}, "runs", video)
    assert (classes, extent(*prompts[2])) == ({object_id: "16"}, [30, 12, 50, 36])


@pytest.mark.parametrize("target", ["", "data.yaml", "labels/train", "labels/train/x_frame_000007.txt", "set.zip"])
def test_yolo_s_names_are_found_and_stay_text(read, tmp_path, target):
    files = {
        "data.yaml": "nc: 2\nnames: [no, 010]\n".encode("utf-8-sig"),
        "train.txt": "images/train/x_frame_000007.jpg",
        "labels/train/x_frame_000007.txt": "0 .1 .1 .1 .1\n1 0.5 0.5 0.9 0.5 0.9 1 0.5 1".encode("utf-16"),
    }
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    prompts, classes = read({} if target == "set.zip" else files, target)
    assert [(classes[each.id], type(each)) for each in prompts[7]] == [("no", Box), ("010", Mask)]


def test_objects_without_ids_are_linked_by_class_and_place(read):
    left, right, cat = "0 0.2 0.5 0.1 0.2\n", "0 0.8 0.5 0.1 0.2\n", "1 0.2 0.5 0.1 0.2\n"
    moved = "0 0.7 0.4 0.1 0.2\n"
    prompts, _ = read({"0.txt": left + right, "10.txt": cat + moved, "20.txt": moved + left + cat})
    assert {frame: [each.id for each in listed] for frame, listed in prompts.items()} == {
        0: [1, 2],
        10: [3, 2],
        20: [2, 1, 3],
    }


def test_objects_that_change_places_are_told_by_their_colours(read):
    video = BLANK[:2].copy()
    video[0, 10:40, 30:45, 0] = video[1, 10:40, 55:70, 0] = video[0, 10:40, 55:70, 2] = video[1, 10:40, 30:45, 2] = 255
    prompts, _ = read(dict.fromkeys(["0.txt", "1.txt"], "0 0.375 0.5 0.15 0.6\n0 0.625 0.5 0.15 0.6"), video=video)
    assert [[each.id for each in listed] for listed in prompts.values()] == [[1, 2], [2, 1]]


def test_only_this_video_s_open_frames_are_read(read, tmp_path):
    files = {
        f"set/{name}_frame_{n:06d}.txt": "0 0.5 0.5 0.2 0.2" for name, n in [("a", 1), ("a", 6), ("a", 7), ("a_2", 8)]
    }
    assert [*read(files, "set", write(tmp_path / "a.mp4"), "2:20:2").prompts] == [2]
    with pytest.raises(GisError, match="several videos, such as 'a' and 'a_2', and none is called 'b'"):
        read({}, "set", shutil.copy(tmp_path / "a.mp4", tmp_path / "b.mp4"))
    with pytest.raises(GisError, match="frames from 1 to 7, but none of the frames 10:20:1"):
        read({}, "set", tmp_path / "a.mp4", "10:20")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", coco(BOX, width=200), "was labelled at 200x50, but the video is 100x50"),
        ("a.json", coco(BOX, name="40.jpg"), "labels frame 40, but the video's frames count from 0 and end at 39"),
        ("a.json", coco(BOX, name="dog.jpg"), "dog.jpg ends in no frame's number"),
        ("a.json", coco({"bbox": [300, 5, 20, 30]}), "frame_000004.jpg: .* mostly outside the 100x50"),
        ("a.json", coco({"segmentation": [[300, 5, 320, 5, 320, 30]]}), "mostly outside the 100x50"),
        ("a.json", coco({"segmentation": {"size": [50, 100], "counts": [1, 10**15]}}), "do not fill its 100x50"),
        ("a.json", coco({"segmentation": {"size": [5, 10], "counts": [50]}}), "a mask is 10x5"),
        ("a.json", coco({"bbox": [1, 1, 0, 0]}), "holds nothing that encloses an object"),
        ("a.json", coco({}), "'bbox' is missing"),
        ("a.json", coco(BOX | {"image_id": 1}), "image_id 1, which is not among the images"),
        ("a.json", coco(*[BOX] * 256), "256 objects, and the limit is 255"),
        ("a.json", json.dumps(coco(BOX))[:-9], "a.json: .* line 1 column"),
        ("a.json", '{"shapes": "é"}'.encode("latin-1"), "not UTF-8"),
        ("a.json", [BOX], "holds no masks, polygons or boxes"),
        ("a.xml", "<annotations><image", "a.xml: unclosed token"),
        ("a.zip", "PK", "not a zip"),
        ("3.txt", "0 50 25 10 10", "line 1 must be .* shares from 0 to 1"),
        ("3.txt", "0 0.5 0.5 0.1", "line 1 must be"),
        ("3.txt", "0 0.5 0.5 0.1 nan", "line 1 must be"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*left out")
def test_labels_that_do_not_fit_get_the_cause(read, name, content, cause):
    with pytest.raises(GisError, match=cause) as refusal:
        read({name: content}, name)
    assert name in str(refusal.value) and "\n" not in str(refusal.value)


def test_a_folder_must_agree_with_itself(read):
    with pytest.raises(GisError, match="line 1 has the class 2, but only 2 classes are named"):
        read({"classes.txt": "a\nb\n", "1.txt": "2 .5 .5 .1 .1"})
    with pytest.raises(GisError, match="both COCO and YOLO"):
        read({"1.txt": "1 .5 .5 .1 .1", "a.json": coco(BOX)})
