"""Frames written as a video."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gis_engine.prompts import Size

_TICK = Fraction(1, 90_000)
_BT709 = 1  # its number among matrices, primaries and transfer curves alike


class Codec(NamedTuple):
    name: str
    pixels: str
    options: Mapping[str, str]


H264 = Codec("libx264", "yuv420p", {"crf": "20", "preset": "veryfast"})
PRORES_4444 = Codec("prores_ks", "yuva444p10le", {"profile": "4444", "qmin": "4", "qmax": "4"})
VP9_ALPHA = Codec("libvpx-vp9", "yuva420p", {"crf": "15", "b": "0", "cpu-used": "5", "row-mt": "1"})


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    size: Size,
    times: Sequence[Fraction],
    kind: Codec = H264,
    comment: str = "",
) -> None:
    """RGB or RGBA frames, in BT.709. Each is shown at its time in seconds, counted from the first."""
    import av
    from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

    rate = (len(times) - 1) / (times[-1] - times[0]) if times[-1] > times[0] else Fraction(24)
    # With its index first, an MP4 or MOV plays while it downloads.
    options = {"movflags": "faststart"} if path.suffix.lower() in (".mp4", ".mov") else {}
    with av.open(str(path.absolute()), "w", container_options=options) as container:
        container.metadata.update({"comment": comment} if comment else {})
        stream = container.add_stream(kind.name, max(rate.limit_denominator(1001), Fraction(1, 1001)), {**kind.options})
        assert isinstance(stream, av.VideoStream)
        codec, reformatter = stream.codec_context, VideoReformatter()
        codec.height, codec.width = size
        # H.264's 4:2:0 plays everywhere but has no odd sizes.
        codec.pix_fmt = "yuv444p" if kind == H264 and (size.height % 2 or size.width % 2) else kind.pixels
        codec.time_base = _TICK
        # Players guess the colours of an untagged video from its size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        for picture, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="rgba" if picture.shape[2] == 4 else "rgb24")
            frame = reformatter.reformat(
                frame, format=codec.pix_fmt, dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            frame.pts, frame.time_base = round((time - times[0]) / _TICK), _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
