"""Choosing frames: of the source as it opens, and of a round."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from gis_engine.errors import InputError
from tests.io.test_video import B_FRAMES, number_in, numbered, write
from tests.toy_model import all_labels, row, toy_engine, toy_frames, toy_resume, toy_session


def source_of(kind, folder):
    if kind == "folder":
        for number in range(30):
            Image.fromarray(numbered(number)).save(folder / f"{number:05d}.png")
        return folder
    if kind == "stack":
        tifffile.imwrite(folder / "a.tif", np.stack([*map(numbered, range(30))]), photometric="rgb")
        return folder / "a.tif"
    return [*map(numbered, range(30))] if kind == "arrays" else write(folder / "a.mp4", options=B_FRAMES)


@pytest.mark.parametrize("kind", ["file", "folder", "stack", "arrays"])
def test_calls_count_the_chosen_frames_and_exports_keep_the_source_s(tmp_path, kind):
    source = source_of(kind, tmp_path)
    session = toy_engine().open(source, start=11, stop=99, step=5)
    session.save(tmp_path / "work.gis")
    for each in session, toy_resume(tmp_path / "work.gis", source if kind == "arrays" else None):
        assert [number_in(each.frame(t)) for t in range(len(each))] == [*each.source_frames] == [11, 16, 21, 26]
    session.export(tmp_path / "masks")
    assert sorted(file.stem for file in (tmp_path / "masks").iterdir()) == ["00011", "00016", "00021", "00026"]
    session.export(tmp_path / "boxes.json", "boxes")
    entry = json.loads((tmp_path / "boxes.json").read_text())["frames"][1]
    assert (entry["frame"], entry["time"]) == (16, 16 / (25 if kind == "file" else 24))


def test_frames_outside_the_part_are_not_touched(tmp_path):
    source_of("folder", tmp_path)
    (tmp_path / "00000.png").write_bytes(b"damaged")
    assert len(toy_engine().open(tmp_path, 1)) == 29
    frames = iter(toy_frames(9))
    assert len(toy_engine().open(frames, 2, 5)) == 3 and len([*frames]) == 4


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ({"start": 30}, "start at 30, but the video has frames 0 to 29"),
        ({"start": -1}, "start must be an integer from 0"),
        ({"start": 5, "stop": 5}, "stop must be an integer from 6"),
        ({"step": 0}, "step must be an integer from 1"),
        ({"stop": 2.5}, "not 2.5"),
    ],
)
def test_an_impossible_part_is_refused(tmp_path, chosen, cause):
    with pytest.raises(InputError, match=cause):
        toy_engine().open(write(tmp_path / "a.mp4"), **chosen)


@pytest.mark.parametrize("lookahead", [0, 2])
def test_a_round_does_only_the_frames_asked_for(tmp_path, lookahead):
    session, model = toy_session(20, lookahead=lookahead)
    session.annotate(5, row(1, 1))
    assert [result.frame for result in session.propagate(frames=range(3, 9))] == [4, 3, 6, 7, 8]
    assert [result.frame for result in session.propagate(frames=[16, 12, 7])] == [12, 16]
    assert [frame for frame, _ in model.steps] == [4, 3, 6, 7, 8, 12, 16]
    assert (session.finished, session.pending) == ([3, 4, 5, 6, 7, 8, 12, 16], 12)
    session.save(tmp_path / "work.gis")
    for each in session, toy_resume(tmp_path / "work.gis", toy_frames(20)):
        assert sorted(result.frame for result in each.propagate()) == [0, 1, 2, 9, 10, 11, 13, 14, 15, 17, 18, 19]
        assert (all_labels(each)[:, 1] == 1).all()


def test_a_round_in_pieces_keeps_its_memory(monkeypatch):
    session, model = toy_session(9, lookahead=2)
    session.annotate(0, row(1, 1))
    next(session.propagate())
    monkeypatch.setattr(model, "begin", None)
    assert [[result.frame for result in session.propagate(piece)] for piece in ([3, 2], [], range(9))] == [
        [2, 3],
        [],
        [4, 5, 6, 7, 8],
    ]
    for frames, cause in (range(5, 10**12), "frame 9 is out of range"), (4, "such as range"), ([0.5], "integer"):
        with pytest.raises(InputError, match=cause):
            session.propagate(frames)
