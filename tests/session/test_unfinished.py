"""Nothing half done passes for done: rounds that are pending, and frames that could not be read."""

import json
import zipfile
from contextlib import suppress
from itertools import islice
from xml.etree import ElementTree

import av
import pytest

from gis_engine.errors import InputError, UnreadableFrameError
from gis_engine.io.video import Arrays
from gis_engine.unattended import run_rounds, shortfall
from tests.toy_model import all_labels, row, toy_frames, toy_resume, toy_session


class Flaky(Arrays):
    """`failures` says how many more times each frame fails."""

    def __init__(self, length):
        super().__init__(toy_frames(length))
        self.failures = {}

    def read(self, index):
        if self.failures.get(index):
            self.failures[index] -= 1
            raise UnreadableFrameError(f"frame {index}: I/O error")
        return super().read(index)


def in_second_round(lookahead=0):
    session, _ = toy_session(video := Flaky(8), cache_bytes=0, lookahead=lookahead)
    session.annotate(0, row(1, 1))
    list(session.propagate())
    session.annotate(0, row(1, 4))
    return session, video


def rows(session):
    return all_labels(session)[:, :, 0].argmax(1).tolist()


def frames_in(file, format):
    if format == "davis":
        return [int(name[:5]) for name in zipfile.ZipFile(file).namelist()]
    if format == "cvat":
        return [int(image.get("id")) for image in ElementTree.parse(file).iter("image")]
    if format == "overlay":
        with av.open(str(file)) as container:
            return [2 + round(24 * frame.time) for frame in container.decode(video=0)]
    data = json.loads(file.read_text())
    if format == "coco":
        assert [each["image_id"] for each in data["annotations"]] == [image["id"] for image in data["images"]]
        return [image["frame_id"] for image in data["images"]]
    return [entry["frame"] for entry in data["frames"]]


@pytest.mark.parametrize("format", ["davis", "coco", "cvat", "boxes", "polygons", "overlay"])
def test_only_a_partial_export_is_made_of_unfinished_work(tmp_path, format):
    session, _ = toy_session(video := Flaky(8))
    video.failures = {3: 99}
    session.annotate(5, row(1, 1))
    list(islice(session.propagate(on_unreadable=lambda error: None), 2))
    output = tmp_path / {"davis": "masks.zip", "coco": "coco.json"}.get(format, "")
    with pytest.raises(InputError, match=r"5 of 8 frames await a round.*partial=True"):
        session.export(output, format)
    assert not list(tmp_path.iterdir())
    session.export(output, format, partial=True)
    assert frames_in(*tmp_path.iterdir(), format) == session.finished == [2, 4, 5]


def test_a_partial_export_leaves_no_outdated_mask_in_its_folder(tmp_path):
    session, _ = toy_session(4)
    session.annotate(0, row(1, 1))
    list(session.propagate())
    session.export(tmp_path)
    session.annotate(0, row(1, 4))
    next(session.propagate())
    session.export(tmp_path, partial=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["00000.png", "00001.png"]
    session.annotate(3, row(2, 7))
    with pytest.raises(InputError, match="no frame is finished"):
        session.export(tmp_path, partial=True)


def test_a_picture_that_fails_once_keeps_its_mask_and_is_tried_again():
    session, video = in_second_round()
    video.failures = {3: 1}
    with pytest.raises(UnreadableFrameError, match="frame 3"):
        list(session.propagate())
    assert (rows(session), session.unreadable) == ([4, 4, 4, 1, 1, 1, 1, 1], [3])
    assert [result.frame for result in session.propagate()] == [4, 5, 6, 7, 3]
    assert (rows(session), session.unreadable, session.pending) == ([4] * 8, [], 0)


def test_an_unattended_run_is_complete_if_the_second_try_succeeds():
    session, _ = toy_session(video := Flaky(4))
    video.failures = {2: 1}
    errors = run_rounds(session, [{0: [row(1, 1)]}])
    assert (len(errors), shortfall(session, errors), rows(session)) == (1, "", [1] * 4)


def until_nothing_is_pending(session):
    for _ in range(20):
        if not session.pending:
            return
        with suppress(UnreadableFrameError):
            list(session.propagate())
    pytest.fail("it does not end")


def until_nothing_is_raised(session):
    for _ in range(20):
        with suppress(UnreadableFrameError):
            list(session.propagate())
            return
    pytest.fail("it does not end")


@pytest.mark.parametrize("lookahead", [0, 1])
@pytest.mark.parametrize("program", [until_nothing_is_pending, until_nothing_is_raised])
def test_a_lasting_error_ends_the_round_and_leaves_the_frames_to_do(tmp_path, program, lookahead):
    session, video = in_second_round(lookahead)
    video.failures = dict.fromkeys(range(2, 8), 999)
    next(session.propagate())
    video.failures |= {0: 999, 1: 999}
    program(session)
    assert session.pending == 0 and session.unreadable == [2, 3, 4, 5, 6, 7] and rows(session) == [4, 4] + [1] * 6
    with pytest.raises(InputError, match=r"could not be read.*partial"):
        session.export(tmp_path / "masks")
    session.save(tmp_path / "a.gis")
    video.failures = {}
    for each in session, toy_resume(tmp_path / "a.gis", video):
        assert each.unreadable
        list(each.propagate())
        assert (rows(each), each.finished) == ([4] * 8, list(range(8)))


def test_a_frame_that_was_passed_over_does_not_stop_a_later_round():
    session, video = in_second_round()
    video.failures = {2: 999}
    until_nothing_is_raised(session)
    session.annotate(7, row(1, 6))
    assert [result.frame for result in session.propagate(on_unreadable=lambda error: None)] == [6, 5, 4, 3, 1]
