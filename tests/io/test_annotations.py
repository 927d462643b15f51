import json

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from gis_engine import GisError
from gis_engine.io.export import Export
from gis_engine.io.masks import PALETTE, read_labels, write_labels
from gis_engine.io.scribbles import read_scribbles
from gis_engine.io.video import open_video
from gis_engine.prompts import Size
from tests.io.test_video import write
from tests.toy_model import row, toy_session

ONE = cv2.circle(np.zeros((60, 80), np.uint8), (25, 30), 18, 1, -1)
TWO = cv2.rectangle(ONE.copy(), (55, 10), (75, 40), 2, -1)


def colours(*table):
    return Image.fromarray(np.array(table, np.uint8)[TWO])


def indexed(indexes, palette, **info):
    image = Image.fromarray(indexes.astype(np.uint8))
    image.putpalette(np.uint8(palette).tobytes())
    image.info.update(info)
    return image


def cut_out(picture, opacity):
    return Image.fromarray(np.dstack([picture, opacity]))


VOID = np.where(cv2.dilate(TWO, np.ones((5, 5), np.uint8)) > TWO, 255, TWO).astype(np.uint8)
PHOTO = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8), (0, 0), 1)
EVERY_ID = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(3, 0).repeat(3, 1)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(ONE * 255), ONE),
        (Image.fromarray(ONE > 0), ONE),
        (Image.fromarray(ONE * 255).convert("RGB"), ONE),
        (Image.fromarray(ONE * 255).convert("P"), ONE),
        (Image.fromarray(ONE.astype(np.uint16) * 65535), ONE),
        (Image.fromarray(np.dstack([ONE * 0] * 3 + [ONE * 255])), ONE),
        (Image.fromarray(np.dstack([ONE * 0 + 200, ONE * 0, ONE * 0, ONE * 128])), ONE),
        (Image.fromarray(TWO), TWO),
        (colours((0, 0, 0), (128, 0, 0), (0, 128, 0)), TWO),
        (colours((0, 0, 0), (0, 90, 250), (250, 10, 10)), TWO),
        (indexed(VOID, PALETTE), TWO),
        (indexed(VOID, PALETTE).convert("RGB"), TWO),
        (Image.fromarray(VOID), TWO),
        (indexed(EVERY_ID, PALETTE), EVERY_ID),
        (indexed(1 - ONE, [(255, 255, 255), (0, 0, 0)]), ONE),
        (indexed(2 - TWO, [(250, 10, 10), (0, 90, 250), (0, 0, 0)]), TWO),
        (indexed(1 - ONE, [(0, 0, 0), (255, 255, 255)], transparency=1), ONE),
        (indexed(TWO, [(255, 255, 255), (200, 0, 0), (0, 200, 0)]), TWO),
        (cut_out(PHOTO, ONE * 255), ONE),
        (cut_out(PHOTO, ONE * 255).convert("LA"), ONE),
        (cut_out(colours((9, 9, 9), (0, 90, 250), (250, 10, 10)), np.uint8(TWO > 0) * 255), TWO),
    ],
)
def test_masks_as_people_save_them(tmp_path, image, expected):
    image.save(tmp_path / "mask.png")
    assert (read_labels(tmp_path / "mask.png") == expected).all()


@pytest.mark.parametrize(("name", "mode"), [("soft.png", "L"), ("soft.jpg", "RGB"), ("soft.png", "P")])
def test_smoothed_white_on_black_is_one_object(tmp_path, name, mode):
    Image.fromarray(cv2.GaussianBlur(ONE * 255, (0, 0), 1)).convert(mode).save(tmp_path / name)
    assert (read_labels(tmp_path / name) != ONE).sum() < 20


def test_smoothed_colours_are_refused(tmp_path):
    colours((0, 0, 0), (0, 90, 250), (250, 10, 10)).resize((120, 90)).save(tmp_path / "mask.png")
    with pytest.raises(GisError, match="smoothed"):
        read_labels(tmp_path / "mask.png")


@pytest.mark.parametrize("labels", [TWO * 17, TWO.astype(np.int32) * 700, ONE * 255, VOID])
def test_written_labels_read_back(tmp_path, labels):
    write_labels(tmp_path / "labels.png", labels)
    assert (np.asarray(Image.open(tmp_path / "labels.png")) == labels).all()
    assert (read_labels(tmp_path / "labels.png") == labels).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scribble_files_as_editors_save_them(tmp_path, encoding):
    content = {"scribbles": [[], [{"object_id": 2.0, "path": [[0, 0], [0.5, 1]]}]]}
    (tmp_path / "s.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    ((frame, (stroke,)),) = read_scribbles(tmp_path / "s.json", Size(51, 101)).items()
    assert isinstance(stroke.id, int)
    assert (frame, stroke.id, stroke.points.tolist()) == (1, 2, [[0, 0], [50, 50]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not a DAVIS scribble file"),
        ("{}", "no 'scribbles'"),
        ('{"scribbles": [[]]}', "no strokes"),
        ('{"scribbles": [[{"object_id": 1, "path": [[300, 200]]}]]}', "from 0 to 1"),
        ('{"scribbles": [[{"object_id": 1.5, "path": [[0, 0]]}]]}', r"s\.json has the object_id 1\.5"),
        ('{"scribbles": [[{"object_id": "a", "path": [[0, 0]]}]]}', r"s\.json has the object_id 'a'"),
    ],
)
def test_bad_scribble_files(tmp_path, text, cause):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(GisError, match=cause):
        read_scribbles(tmp_path / "s.json", Size(10, 10))


def test_export_replaces_only_its_own_files_unasked(tmp_path):
    session, _ = toy_session(2)
    for y in (3, 4):
        session.annotate(1, row(5, y))
        list(session.propagate())
        session.export(tmp_path)
        assert read_labels(tmp_path / "00001.png")[y].all()
    (tmp_path / "00000.png").write_text("retouched")
    for writer in (session, toy_session(2)[0]):
        with pytest.raises(GisError, match=r"00000\.png exists"):
            writer.export(tmp_path)
    assert (tmp_path / "00000.png").read_text() == "retouched"
    session.export(tmp_path, overwrite=True)
    assert (read_labels(tmp_path / "00000.png") == session.labels(0)).all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00000.png", "00001.png"]


def test_export_never_replaces_its_input(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "0.png")
    for source in (tmp_path, write(tmp_path / "a.mp4")):
        with pytest.raises(GisError, match="the input"):
            Export(source, None, open_video(source), {1: "object"}, overwrite=True)


def test_a_failed_export_leaves_the_old_files(tmp_path):
    session, _ = toy_session(3)
    session.export(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(IndexError):
        Export(tmp_path, None, session.video, {1: "object"}, overwrite=True).write([ONE, ONE].__getitem__)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_overlay_tints_the_objects_and_keeps_the_timing(tmp_path):
    video = open_video(write(tmp_path / "in.mkv", times=[3, 4, 9, 20]))
    Export(tmp_path / "out.mp4", None, video, {1: "object"}, False).write(lambda frame: ONE[:48])
    with av.open(str(tmp_path / "out.mp4")) as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.24, 0.68])
    change = np.abs(frames[0].to_ndarray(format="rgb24").astype(int) - video.read(0)).max(2)
    assert change[30, 25] > 50
    assert change[:, 60:].max() < 12
