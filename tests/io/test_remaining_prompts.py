import numpy as np

from gis_engine.io.remaining_prompts import read_remaining, write_remaining
from gis_engine.prompts import Box, Click, Mask, Scribble


def test_every_written_kind_of_prompt_reads_back(tmp_path):
    (work := tmp_path / "a.gis").write_text("work")
    mask, points = np.eye(3, 4, dtype=bool), np.array([[1.0, 2], [3, 0]])
    assert write_remaining(
        work, [{}, {7: [Click(0, [1, 2]), Box(2, [0, 0, 2, 3]), Scribble(0, points), Mask(3, mask)]}]
    )
    first, second = read_remaining(work)
    *drawn, read = second.pop(7)
    assert drawn == [Click(0, [1, 2]), Box(2, [0, 0, 2, 3]), Scribble(0, points.tolist())]
    assert read.id == 3 and np.array_equal(read.mask, mask)
    assert first == second == {}
