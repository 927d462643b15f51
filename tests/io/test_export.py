"""What an export leaves at its destination."""

import json
import zipfile
from fractions import Fraction
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from PIL import Image

from gis_engine.errors import InputError
from gis_engine.io.encoding import write_video
from gis_engine.io.export import Export
from gis_engine.io.masks import read_labels, write_labels
from gis_engine.io.video import open_video
from gis_engine.io.written_prompts import WrittenPrompts
from gis_engine.prompts import Size
from tests.io.test_video import write

LABELS = np.eye(8, dtype=np.uint8)


def export(path, frames, format=None, overwrite=False, inputs=()):
    video = open_video(np.zeros((frames, 8, 8, 3), np.uint8))
    Export(path, format, video, {1: "object"}, overwrite, inputs).write(lambda frame: LABELS * (frame + 1))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_overwriting_with_fewer_frames_leaves_none_of_the_old_masks(tmp_path):
    export(tmp_path, 5)
    write_labels(tmp_path / "other_7.png", LABELS)
    Image.new("RGB", (8, 8)).save(tmp_path / "00009.png")
    export(tmp_path, 2, overwrite=True, inputs=[tmp_path / "00003.png"])
    assert names_in(tmp_path) == ["00000.png", "00001.png", "00003.png", "00009.png", "other_7.png"]


def test_overwriting_nothing_removes_nothing(tmp_path):
    write_labels(tmp_path / "00007.png", LABELS)
    export(tmp_path, 1, overwrite=True)
    assert names_in(tmp_path) == ["00000.png", "00007.png"]


def test_a_name_like_a_file_is_that_file(tmp_path):
    export(tmp_path / "one.png", 1)
    assert (read_labels(tmp_path / "one.png") == LABELS).all()
    export(tmp_path / "all.ZIP", 2)
    with zipfile.ZipFile(tmp_path / "all.ZIP") as archive:
        assert archive.namelist() == ["00000.png", "00001.png"]
        assert (np.asarray(Image.open(archive.open("00001.png"))) == 2 * LABELS).all()


@pytest.mark.parametrize("name", ["masks.v2", "take.001", "clip.avi/", "my.results"])
def test_other_names_are_folders(tmp_path, name):
    export(f"{tmp_path}/{name}", 1)
    assert names_in(tmp_path / name) == ["00000.png"]


@pytest.mark.parametrize(
    ("name", "format", "cause"),
    [
        ("out.png", None, "can hold one frame, not 2"),
        ("out.avi", None, "end a folder's name with /"),
        ("out.npy", None, "end a folder's name with /"),
        ("out.json", "davis", "end a folder's name with /"),
        ("out.avi", "overlay", "must end in"),
        ("out.zip", "cvat", r"not written as a \.zip"),
    ],
)
def test_a_file_that_cannot_hold_the_format_is_refused(tmp_path, name, format, cause):
    with pytest.raises(InputError, match=cause):
        export(tmp_path / name, 2, format)
    assert not names_in(tmp_path)


def test_exports_of_wide_pixels_fit_the_stored_size_and_can_be_prompts(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    video, shown = open_video(write(tmp_path / "a.mp4", times=range(1), setup=widen)), np.zeros((48, 120), np.uint8)
    shown[10:20, 30:60] = 1
    for format in ("davis", "coco", "cvat", "boxes", "overlay"):
        Export(tmp_path, format, video, {1: "object"}, False).write(lambda frame: shown)
    assert np.array_equal(read_labels(tmp_path / "00000.png"), np.pad(np.ones((10, 20)), ((10, 28), (20, 40))))
    (annotation,) = json.loads((tmp_path / "coco.json").read_text())["annotations"]
    assert (annotation["bbox"], annotation["segmentation"]["size"]) == ([20, 10, 20, 10], [48, 80])
    image = ElementTree.parse(tmp_path / "annotations.xml").find("image")
    assert (image.get("width"), image[0].get("left")) == ("80", "20")
    boxes = json.loads((tmp_path / "boxes.json").read_text())
    assert (boxes["width"], boxes["frames"][0]["objects"][0]["box"]) == (80, [20, 10, 40, 20])
    assert open_video(tmp_path / "overlay.mp4").size == (48, 120)
    (prompt,) = WrittenPrompts([], [], ["0:00000.png"], [], tmp_path).read(video)[0]
    assert np.array_equal(prompt.mask, shown)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_an_overlay_is_bt709_with_its_index_first(tmp_path, name):
    write_video(tmp_path / name, [np.full((16, 16, 3), (255, 0, 0), np.uint8)], Size(16, 16), [Fraction(0)])
    with av.open(str(tmp_path / name)) as container:
        frame = next(container.decode(video=0))
        codec = container.streams.video[0].codec_context
        assert (codec.colorspace, codec.color_primaries, codec.color_trc) == (1, 1, 1)
        assert abs(int(frame.to_ndarray()[0, 0]) - 63) <= 2  # BT.601 would make it 81.
    data = (tmp_path / name).read_bytes()
    assert name == "a.mkv" or data.index(b"moov") < data.index(b"mdat")
