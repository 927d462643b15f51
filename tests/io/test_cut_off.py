"""A file that ends early is named as such, and the frames that it keeps have their true numbers."""

import warnings

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from gis_engine.errors import CutOffWarning, InputError
from gis_engine.io.format_1 import as_in_format_1
from gis_engine.io.video import is_cut_off, open_video
from tests.io.test_video import B_FRAMES, FRAMES, number_in, numbered, write

H264 = {"options": B_FRAMES}
CONTAINERS = {
    "a.mp4": H264 | {"muxing": {"movflags": "faststart"}},
    "fragments.mp4": H264 | {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mkv": H264,
    "live.mkv": H264 | {"muxing": {"live": "1", "cluster_time_limit": "200"}},
    "a.webm": {"codec": "libvpx"},
    "a.avi": {"codec": "mpeg4"},
    "b-frames.avi": H264,
    "a.ts": H264,
    "a.m2ts": H264,
    "a.mpg": {"codec": "mpeg2video"},
    "a.flv": H264,
    "a.ogv": {"codec": "libvpx", "options": {"g": "5"}},
    "a.wmv": {"codec": "wmv2"},
    "a.mxf": {"codec": "mpeg2video"},
    "a.ivf": {"codec": "libvpx"},
    "a.y4m": {"codec": "rawvideo"},
    "a.h264": H264,
    "a.nut": {"codec": "mpeg4"},
    "a.gif": {"codec": "gif", "pixels": "rgb8"},
}


def grainy(number):
    """Frames then outweigh a file's headers, so that a cut falls among them."""
    picture = numbered(number)
    picture[:16] = np.random.default_rng(number).integers(0, 256, (16, 80, 1))
    return picture


def cut(path, share):
    part = path.with_stem("part")
    part.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    return part


def check(path, shares=(0.55, 0.71, 0.83)):
    with warnings.catch_warnings():
        warnings.simplefilter("error", CutOffWarning)
        assert len(open_video(path)) == FRAMES
    for share in shares:
        with pytest.warns(CutOffWarning, match=r"part\.\w+ is cut off"):
            video = open_video(cut(path, share))
        assert int(4 * share) < len(video) < FRAMES and is_cut_off(video)
        assert [number_in(video.read(t)) for t in range(len(video))] == list(range(len(video)))


@pytest.mark.parametrize("name", CONTAINERS)
def test_videos(tmp_path, name):
    check(write(tmp_path / name, **CONTAINERS[name], draw=grainy))


def test_a_cut_among_the_first_reordered_frames(tmp_path):
    check(write(tmp_path / "a.mkv", **H264, draw=grainy), (0.15, 0.18))


@pytest.mark.parametrize("name", ["a.png", "a.apng", "a.tif"])
def test_stacks(tmp_path, name):
    first, *rest = (Image.fromarray(grainy(t)) for t in range(FRAMES))
    first.save(tmp_path / name, save_all=True, append_images=rest)
    check(tmp_path / name)


def test_a_stack_whose_list_of_pages_is_lost(tmp_path):
    """ImageJ writes that list last."""
    tifffile.imwrite(tmp_path / "a.tif", np.stack([grainy(t)[..., 0] for t in range(FRAMES)]), imagej=True)
    with pytest.warns(CutOffWarning):
        assert number_in(open_video(cut(tmp_path / "a.tif", 0.5)).read(0)) == 0


@pytest.mark.parametrize("name", ["a.mp4", "a.webp", "a.png", "a.jpg", "a.tif", "a.bmp"])
def test_a_file_with_nothing_left_to_show_is_refused_as_cut_off(tmp_path, name):
    if name == "a.mp4":
        write(tmp_path / name, draw=grainy)
    else:
        Image.fromarray(grainy(0)).save(tmp_path / name)
    with pytest.raises(InputError, match="is cut off"):
        open_video(cut(tmp_path / name, 0.6))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.gif"])
def test_what_a_camera_appends_is_no_cut(tmp_path, name):
    path = write(tmp_path / name, **CONTAINERS[name])
    path.write_bytes(path.read_bytes() + b"SEFH and the maker's own notes")
    assert not is_cut_off(open_video(path))


def test_work_of_format_1_keeps_the_frames_beyond_the_cut(tmp_path):
    path = write(tmp_path / "a.mp4", **CONTAINERS["a.mp4"], draw=grainy)
    with av.open(str(part := cut(path, 0.71))) as container:
        packets = sum(packet.size > 0 for packet in container.demux())
    video = open_video(part, warn=False)
    assert len(video) < len(as_in_format_1(video, video.size)) == packets
