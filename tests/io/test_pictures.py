"""Pictures of more than 8 bits, and files that hold many."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from gis_engine.digests import sampled_digest
from gis_engine.io.format_1 import as_in_format_1, is_as_in_format_1
from gis_engine.io.video import open_video
from tests.io.test_video import number_in, numbered

# Three frames whose right half brightens, as shares of the whole video's span.
SHARES = np.array([np.tile(np.repeat([0, share], 8), (12, 1)) for share in (0.25, 0.5, 1)])
DEPTHS = {
    "10-bit": (np.uint16, 0, 1020),
    "12-bit": (np.uint16, 200, 4000),
    "dim 16-bit": (np.uint16, 30_000, 30_400),
    "signed": (np.int16, -1000, 3000),
    "signed bytes": (np.int8, -100, 100),
    "32-bit": (np.int32, -70_000, 90_000),
    "float": (np.float32, 0, 1),
    "double": (np.float64, -0.002, 0.001),
}


def deep(depth):
    dtype, low, high = DEPTHS[depth]
    return (low + SHARES * (high - low)).astype(dtype)


def assert_one_contrast(video, shares=SHARES[..., None]):
    pictures = np.stack([video.read(t) for t in (2, 0, 1)])
    assert pictures.dtype == np.uint8 and pictures.shape == (3, 12, 16, 3)
    assert np.abs(pictures - 255 * shares[[2, 0, 1]]).max() <= 1


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"byteorder": ">"}])
def test_deep_tiffs_share_one_contrast(tmp_path, depth, options):
    (tmp_path / "frames").mkdir()
    for t, picture in enumerate(deep(depth)):
        tifffile.imwrite(tmp_path / f"frames/{t}.tif", picture, **options)
    tifffile.imwrite(tmp_path / "stack.tif", deep(depth), photometric="minisblack", **options)
    assert_one_contrast(open_video(tmp_path / "frames"))
    assert_one_contrast(open_video(tmp_path / "stack.tif"))


@pytest.mark.parametrize(("suffix", "depth"), [("png", "12-bit"), ("tif", "12-bit"), ("tif", "float")])
def test_deep_colour(tmp_path, suffix, depth):
    for t, picture in enumerate(deep(depth)):
        dark = np.full_like(picture, picture.min())
        cv2.imwrite(
            str(tmp_path / f"{t}.{suffix}"), np.dstack([dark, dark, picture]), [cv2.IMWRITE_TIFF_COMPRESSION, 1]
        )
    assert_one_contrast(open_video(tmp_path), SHARES[..., None] * (1, 0, 0))


def test_hot_pixels_and_holes_do_not_set_the_contrast(tmp_path):
    stack = deep("float")
    stack[:, 3, 12], stack[:, 5, 3], stack[:, 8, 12] = 900, np.nan, np.inf
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack")
    shares = SHARES.copy()
    shares[:, 3, 12] = shares[:, 8, 12] = 1
    assert_one_contrast(open_video(tmp_path / "a.tif"), shares[..., None])


def save_animation(path, **options):
    first, *rest = (Image.fromarray(numbered(t)) for t in range(6))
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.apng", "a.webp"])
def test_every_picture_of_a_file_is_a_frame(tmp_path, name):
    video = open_video(save_animation(tmp_path / name, duration=[40, 40, 120, 40, 80, 40]))
    wanted = [0, 1, 2, 3, 4, 5, 4, 3, 2, 1, 0, 5, 2, 4]
    assert [number_in(video.read(t)) for t in wanted] == wanted
    assert video.names == [f"{t:05d}" for t in range(6)]
    timed = [Fraction(t, 25) for t in (0, 1, 2, 5, 6, 8)]
    assert video.times == ([Fraction(t, 24) for t in range(6)] if name == "a.tif" else timed)


def test_previews_are_no_frames(tmp_path):
    video = open_video(save_animation(tmp_path / "a.png", default_image=True))
    assert [number_in(video.read(t)) for t in range(len(video))] == [1, 2, 3, 4, 5]
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    assert len(open_video(tmp_path / "a.jpg")) == 1
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for t in range(2):
            tiff.write(numbered(t))
            tiff.write(numbered(t)[::4, ::4], subfiletype=t)
    video = open_video(tmp_path / "a.tif")
    assert [number_in(video.read(t)) for t in range(len(video))] == [0, 1]


def test_pictures_that_are_left_out_or_mixed_get_a_warning(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 2, 8, 8), np.uint8), imagej=True, metadata={"axes": "TCYX"})
    with pytest.warns(UserWarning, match="2 channels, 1 slices and 5 times"):
        assert len(open_video(tmp_path / "a.tif")) == 10
    save_animation(tmp_path / "a.tif")
    with pytest.warns(UserWarning, match="holds 6 pictures"):
        assert len(open_video(tmp_path)) == 1


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_work_of_format_1_has_a_stack_as_its_first_picture(tmp_path, name):
    video = open_video(save_animation(tmp_path / name))
    earlier = as_in_format_1(video, video.size)
    assert (earlier.names, number_in(earlier.read(0))) == (["a"], 0)
    assert earlier.digest() == video.digest() == sampled_digest([tmp_path / name])
    assert is_as_in_format_1(earlier) and not is_as_in_format_1(video)
