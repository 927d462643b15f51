"""Masks drawn over their frames, and frames written as a video."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from gis_engine.prompts import Size

VIDEO_SUFFIXES = frozenset({".mkv", ".mov", ".mp4"})
_COLOURS = np.array(
    [
        (255, 64, 64),
        (40, 220, 90),
        (255, 210, 40),
        (60, 130, 255),
        (230, 80, 255),
        (40, 225, 225),
        (255, 140, 30),
    ],
    np.uint8,
)
_TICK = Fraction(1, 90_000)
_BT709 = 1  # its number among matrices, primaries and transfer curves alike


def draw_overlay(frame: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """frame `[height, width, 3]`, labels `[height, width]` -> the frame with each object tinted and outlined."""
    picture = np.array(frame)
    x, y, width, height = cv2.boundingRect((labels > 0).view(np.uint8))
    if width:
        box = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
        ids, region = labels[box], picture[box]
        colours = _COLOURS.take(ids - 1, axis=0, mode="wrap")
        shades = (ids % 255).astype(np.uint8)
        outline = cv2.morphologyEx(shades, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        tinted = cv2.copyTo(colours, outline, cv2.addWeighted(region, 0.55, colours, 0.45, 0))
        region[:] = cv2.copyTo(tinted, (ids > 0).view(np.uint8), region.copy())
    return picture


def write_video(path: Path, frames: Iterable[np.ndarray], size: Size, times: Sequence[Fraction]) -> None:
    """H.264 in BT.709, with each frame shown at its time in seconds."""
    import av
    from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

    rate = (len(times) - 1) / times[-1] if times[-1] else Fraction(24)
    # With its index first, an MP4 or MOV plays while it downloads.
    options = {} if path.suffix.lower() == ".mkv" else {"movflags": "faststart"}
    with av.open(str(path.absolute()), "w", container_options=options) as container:
        stream = container.add_stream("libx264", rate.limit_denominator(1001), {"crf": "20", "preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        codec, reformatter = stream.codec_context, VideoReformatter()
        codec.height, codec.width = size
        # 4:2:0 plays everywhere but has no odd sizes.
        codec.pix_fmt = "yuv444p" if size.height % 2 or size.width % 2 else "yuv420p"
        codec.time_base = _TICK
        # Players guess the colours of an untagged video from its size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        for picture, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame = reformatter.reformat(
                frame, format=codec.pix_fmt, dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
