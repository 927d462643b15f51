import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from gis_engine import GisError
from gis_engine.io import video_file
from gis_engine.io.format_1 import as_in_format_1, is_as_in_format_1
from gis_engine.io.video import open_video, stored_size
from gis_engine.prompts import Size

FRAMES = 30


def numbered(number):
    """Five stripes spell the number in binary, in a way that survives compression."""
    bits = (number >> np.arange(5)) & 1
    return np.tile(np.repeat(40 + 170 * bits, 16).astype(np.uint8)[None, :, None], (48, 1, 3))


def number_in(picture):
    return int((picture[24, 8::16, 1] > 128) @ (1 << np.arange(5)))


def write(
    path,
    codec="libx264",
    options=None,
    times=range(FRAMES),
    pixels="yuv420p",
    setup=lambda stream: None,
    draw=numbered,
    muxing=None,
):
    with av.open(str(path), "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, 25, options or {})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 80, 48, pixels
        setup(stream)
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(draw(number), format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:keyint=8:scenecut=0"}
OPEN_GROUPS = {"x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}
KINDS = {
    "b-frames.mp4": {"options": B_FRAMES},
    "open-groups.mp4": {"options": OPEN_GROUPS},
    "open-groups.mkv": {"options": OPEN_GROUPS},
    "b-frames.avi": {"options": B_FRAMES},
    "b-frames.ts": {"options": B_FRAMES},
    "raw.h264": {"options": B_FRAMES},
    "late-and-uneven.mov": {"options": B_FRAMES, "times": [50 + n + n * n // 9 for n in range(FRAMES)]},
    "ten-bit.mp4": {"pixels": "yuv420p10le"},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "7"}},
    "program-stream.mpg": {"codec": "mpeg2video", "options": {"g": "7", "bf": "2"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "9"}},
    "moving.gif": {"codec": "gif", "pixels": "rgb8"},
}


@pytest.mark.parametrize("name", KINDS)
def test_frame_i_is_the_ith_displayed_in_any_order(tmp_path, monkeypatch, name):
    path = write(tmp_path / name, **KINDS[name])
    wanted = [
        *range(FRAMES),
        *reversed(range(FRAMES)),
        *np.random.default_rng(0).permutation(FRAMES).tolist(),
    ]
    for kept_bytes in (0, 1 << 28):
        monkeypatch.setattr(video_file, "_PASSED_BYTES", kept_bytes)
        video = open_video(path)
        assert (len(video), video.size) == (FRAMES, (48, 80))
        assert [number_in(video.read(index)) for index in wanted] == wanted


def test_times_start_at_zero_and_keep_their_gaps(tmp_path):
    video = open_video(write(tmp_path / "a.mkv", times=[10, 11, 15, 30]))
    assert video.times == [Fraction(n, 25) for n in (0, 1, 5, 20)]


def with_matrix(path, a, b, c, d):
    """Rewrites the display matrix in an MP4's track header."""
    data = bytearray(path.read_bytes())
    start = data.index(b"tkhd") + 44
    data[start : start + 36] = struct.pack(">9i", *(x << 16 for x in (a, b, 0, c, d, 0, 0, 0)), any((a, b, c, d)) << 30)
    path.write_bytes(data)
    return path


TURNS = Image.Transpose
MATRICES = {
    (1, 0, 0, 1): None,
    (0, -1, 1, 0): TURNS.ROTATE_90,
    (-1, 0, 0, -1): TURNS.ROTATE_180,
    (0, 1, -1, 0): TURNS.ROTATE_270,
    (-1, 0, 0, 1): TURNS.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): TURNS.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): TURNS.TRANSPOSE,
    (0, -1, -1, 0): TURNS.TRANSVERSE,
    (0, 0, 0, 0): None,
    (1, 1, 1, 1): None,
    (0, 0, 0, -1): None,
}


def lopsided(number):
    """It looks different under each of the eight turns and mirrorings."""
    picture = numbered(number)
    picture[:12, :30] = 255
    return picture


@pytest.mark.parametrize("matrix", MATRICES)
def test_every_display_matrix_is_applied(tmp_path, matrix):
    video = open_video(with_matrix(write(tmp_path / "a.mp4", times=range(4), draw=lopsided), *matrix))
    picture = Image.fromarray(lopsided(3))
    expected = np.asarray(picture if MATRICES[matrix] is None else picture.transpose(MATRICES[matrix]))
    assert video.size == stored_size(video) == expected.shape[:2]
    assert np.abs(video.read(3).astype(int) - expected).mean() < 5


@pytest.mark.parametrize("matrix", list(MATRICES)[:8])
def test_work_of_format_1_gets_its_frames_turned_but_not_mirrored(tmp_path, matrix):
    path = with_matrix(write(tmp_path / "a.mp4", times=range(1), draw=lopsided), *matrix)
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
        expected = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    video = open_video(path)
    earlier = as_in_format_1(video, Size(*expected.shape[:2]))
    assert np.array_equal(earlier.read(0), expected) and earlier.digest() == video.digest()
    assert is_as_in_format_1(earlier) == (matrix[0] * matrix[3] < matrix[1] * matrix[2])
    assert as_in_format_1(earlier, earlier.size) is earlier


def test_work_that_was_saved_sideways_on_a_zero_matrix_stays_so(tmp_path):
    video = open_video(with_matrix(write(tmp_path / "a.mp4", times=range(1), draw=lopsided), 0, 0, 0, 0))
    assert as_in_format_1(video, video.size) is video
    assert np.array_equal(as_in_format_1(video, Size(80, 48)).read(0), np.rot90(video.read(0), 3))


def test_bt709_gives_its_own_colours(tmp_path):
    """Pure red is (63, 102, 240) in BT.709, which BT.601 would take for (233, 0, 2)."""
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, {"x264-params": "colormatrix=bt709"})
        stream.codec_context.width = stream.codec_context.height = 16
        planes = np.repeat(np.uint8([63, 102, 240]), [256, 64, 64]).reshape(24, 16)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")), *stream.encode()])
    assert np.abs(open_video(tmp_path / "a.mp4").read(0).astype(int) - (255, 0, 0)).max() < 6


def test_a_dim_16_bit_video_has_one_contrast(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, {"g": "1"})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 16, 8, "gray16le"
        for bright in (600, 1100):
            levels = np.tile(np.uint16([100, bright]).repeat(8), (8, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(levels, format="gray16le")))
        container.mux(stream.encode())
    video = open_video(tmp_path / "a.mkv")
    assert [video.read(t)[0, ::8, 0].tolist() for t in range(2)] == [[0, 128], [0, 255]]


def test_wide_pixels_are_stretched(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert open_video(write(tmp_path / "a.mp4", setup=widen)).read(0).shape == (48, 120, 3)


@pytest.mark.parametrize("name", ["take:1.mp4", "~old.mp4"])
def test_a_name_like_a_protocol_or_a_home_folder_is_a_file(tmp_path, monkeypatch, name):
    write(tmp_path / "a.mp4").rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(open_video(name)) == FRAMES


def test_a_folder_as_people_keep_it(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(numbered(0)).save(tmp_path / "img_1.JPG")
    Image.fromarray(numbered(1)).convert("L").save(tmp_path / "img_2.png")
    Image.fromarray(numbered(2)).convert("RGBA").save(tmp_path / "IMG_9.png")
    Image.fromarray(numbered(3)[..., 0].astype(np.uint16) * 257).save(tmp_path / "img_10.png")
    Image.fromarray(np.rot90(numbered(4))).save(tmp_path / "img_11.jpeg", exif=turned)
    for stray in ("Thumbs.db", "._img_1.JPG", "notes.txt"):
        (tmp_path / stray).write_text("x")
    video = open_video(tmp_path)
    assert video.names == ["img_1", "img_2", "IMG_9", "img_10", "img_11"]
    for index in range(5):
        assert np.abs(video.read(index).astype(int) - numbered(index)).mean() < 3


def test_bad_files_are_named(tmp_path):
    def refused(source, cause, frame=0):
        with pytest.raises(GisError, match=cause):
            open_video(source).read(frame)

    refused(tmp_path / "missing.mp4", "no such video file or folder: .*missing.mp4")
    refused(tmp_path, "holds no images")
    (tmp_path / "text.mp4").write_text("not a video")
    refused(tmp_path / "text.mp4", "cannot read .*text.mp4 as a video")
    Image.new("RGB", (8, 6)).save(tmp_path / "0.png")
    Image.new("RGB", (9, 6)).save(tmp_path / "1.png")
    refused(tmp_path, "1.png is 9x6, but the video is 8x6", frame=1)
    (tmp_path / "2.png").write_bytes(b"\x89PNG")
    refused(tmp_path, "cannot read .*2.png", frame=2)
    Image.new("RGB", (8, 6)).save(tmp_path / "0.jpg")
    refused(tmp_path, "both 0.jpg and 0.png")


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([], "no frames"),
        (5, "not int"),
        (np.zeros((2, 8, 8, 3)), "RGB uint8"),
        (np.zeros((2, 3, 8, 8), np.uint8), r"\[3, 8, 8\]"),
        ([np.zeros((8, 8, 3), np.uint8), np.zeros((8, 9, 3), np.uint8)], "frame 1 is 9x8"),
        ([np.zeros((1, 20_000, 3), np.uint8)], "the limit"),
    ],
)
def test_bad_arrays_are_named(frames, cause):
    with pytest.raises(GisError, match=cause):
        open_video(frames)
