from pathlib import Path

import numpy as np
import pytest

from gis_engine import GisError
from gis_engine.io.remaining_prompts import read_remaining, write_remaining
from gis_engine.io.video import open_video
from gis_engine.io.written_prompts import WrittenPrompts
from gis_engine.prompts import Absent, Box, Brush, Click, Mask, Scribble
from gis_engine.unattended import plan_rounds
from tests.toy_model import toy_frames


def test_every_written_kind_of_prompt_reads_back(tmp_path):
    (work := tmp_path / "a.gis").write_text("work")
    mask, points = np.eye(3, 4, dtype=bool), np.array([[1.0, 2], [3, 0]])
    assert write_remaining(
        work,
        [
            {},
            {
                7: [
                    Click(1, [1, 2], True),
                    Brush(1, [[0, 1]], 2.5),
                    Box(2, [0, 0, 2, 3]),
                    Scribble(0, points),
                    Absent(4),
                    Mask(3, mask),
                ]
            },
        ],
        {3: "犬"},
    )
    (first, second), classes = read_remaining(work)
    assert classes == {3: "犬"}
    *drawn, read = second.pop(7)
    assert drawn == [
        Click(1, [1, 2], True),
        Brush(1, [[0, 1]], 2.5),
        Box(2, [0, 0, 2, 3]),
        Scribble(0, points.tolist()),
        Absent(4),
    ]
    assert read.id == 3 and np.array_equal(read.mask, mask)
    assert first == second == {}


def test_negative_clicks_and_brushes_are_read_and_wait_for_the_masks_that_they_correct():
    video = open_video(toy_frames(4))
    written = WrittenPrompts(["0:1:2,2"], [], [], [], Path(), ["1:1:3, 4"], ["2:1:1.5:1,2, 5,6", "3:2:0:7,7"])
    assert plan_rounds(written.read(video)) == [
        {0: [Click(1, [2, 2])], 3: [Brush(2, [(7, 7)], 0)]},
        {1: [Click(1, [3, 4], negative=True)], 2: [Brush(1, [(1, 2), (5, 6)], 1.5)]},
    ]
    with pytest.raises(GisError, match=r"--brush takes FRAME:ID:RADIUS:X,Y,\.\.\., not"):
        written._replace(brush=["2:1:3:1,2,5"]).read(video)
