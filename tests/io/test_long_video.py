"""Part of a long file has the frames that the whole has there, and is opened without the rest."""

import av
import pytest

from gis_engine.errors import FrameRangeError
from gis_engine.integrations.batch.record import content_digest
from gis_engine.io.frame_slice import FrameSlice
from gis_engine.io.video import byte_range, is_cut_off, open_video
from tests.io.test_video import B_FRAMES, OPEN_GROUPS, number_in, numbered, write

LENGTH = 800
PICTURES = [*map(numbered, range(31))]
KINDS = {
    "b-frames.mp4": {"options": B_FRAMES},
    "open-groups.mp4": {"options": OPEN_GROUPS, "muxing": {"movflags": "negative_cts_offsets"}},
    "late-and-uneven.mov": {"options": B_FRAMES, "times": [50 + n + n * n // 900 for n in range(LENGTH)]},
    "trimmed.mp4": {"options": OPEN_GROUPS, "times": range(-5, LENGTH - 5)},
    "fragments.mp4": {"options": B_FRAMES, "muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "open-groups.mkv": {"options": OPEN_GROUPS},
    "b-frames.avi": {"options": B_FRAMES},
}


def long_file(path):
    settings = {"times": range(LENGTH), **KINDS[path.name]}
    settings["options"] = {**settings["options"], "preset": "superfast"}
    return write(path, draw=lambda number: PICTURES[number % 31], **settings)


@pytest.mark.parametrize("name", KINDS)
def test_a_part_has_the_whole_s_frames_names_and_times(tmp_path, name):
    whole = open_video(path := long_file(tmp_path / name))
    for chosen in (3, 9, 2), (600, 610, 1), (605, 640, 7), (790, None, 1), (780, 999, 5):
        part, numbers = open_video(path, frames=FrameSlice(*chosen)), range(len(whole))[slice(*chosen)]
        assert (part.times, part.file_names) == (whole.times[slice(*chosen)], whole.file_names[slice(*chosen)])
        assert [number_in(part.read(t)) for t in reversed(range(len(part)))] == [
            number_in(whole.read(number)) for number in reversed(numbers)
        ]
    with pytest.raises(FrameRangeError, match=f"has frames 0 to {len(whole) - 1}"):
        open_video(path, frames=FrameSlice(5000))


def test_only_the_part_s_bytes_matter(tmp_path):
    path, frames = long_file(tmp_path / "b-frames.mp4"), FrameSlice(600, 610)
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0) if packet.size]
    held = byte_range(part := open_video(path, frames=frames))
    assert places[500] < held.start < places[600] < places[610] < held.stop < places[700]
    digests = [content_digest(part)]
    for place in places[300], places[604]:
        with path.open("r+b") as file:
            file.seek(place + 6)
            file.write(b"\xaa\x55")
        digests.append(content_digest(open_video(path, frames=frames)))
    assert digests[0] == digests[1] != digests[2]


def test_a_cut_beyond_the_part_does_not_matter(tmp_path):
    path = long_file(tmp_path / "open-groups.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    cuts = [is_cut_off(open_video(path, warn=False, frames=FrameSlice(10, stop))) for stop in (20, 700, None)]
    assert cuts == [False, True, True]
