"""One pass over a video stream's packets: when each frame is shown, and whether the stream is cut off."""

import math
from contextlib import nullcontext, suppress
from itertools import islice, pairwise
from statistics import median
from typing import Any, NamedTuple

import av

# These state no lengths, so only decoding the last frame shows whether all of it is there.
_WITHOUT_LENGTHS = frozenset({"h264", "hevc", "m4v", "mpeg", "mpegts", "mpegvideo", "nut"})
# That takes every packet since the last keyframe. More than this many would make opening slow.
_LONGEST_CHECKED_GROUP = 300
# Their readers pass on what there is of the last frame, and do not mark it as corrupt.
_UNMARKED_PARTS = frozenset({"asf", "gif", "mpegts", "mxf"})
# No frame is stored this far from its place in the showing. H.264 and HEVC allow 16.
_MOST_REORDERED = 64


class Packet(NamedTuple):
    pts: int | None  # when its frame is shown
    dts: int | None  # when it is decoded
    duration: int | None
    is_keyframe: bool
    is_discard: bool


class Scan(NamedTuple):
    packets: list[Packet]  # in the file's order
    first: av.VideoFrame | None
    last_is_partial: bool
    cut_off: bool
    byte_range: slice = slice(0, None)  # where the packets lie in the file
    skipped: int = 0  # how many frames are shown before those of `packets`

    def unbroken(self, stamps: list[int]) -> int:
        """How many of a cut-off stream's sorted timestamps come before its first lost frame.

        Frames are stored out of order, so the last ones in the file may be shown after some that are lost.
        """
        last = self.packets[-1]
        if self.last_is_partial and last.pts in stamps[1:]:
            stamps = stamps[: stamps.index(last.pts)]
        if len(stamps) < 2:
            return len(stamps)
        usual = min(median(b - a for a, b in pairwise(stamps)), last.duration or math.inf)
        decoded = stamps[0] if last.dts is None else last.dts
        # No frame is shown before it is decoded, so none is missing up to the last time of decoding.
        gaps = (n for n, (a, b) in enumerate(pairwise(stamps), 1) if b > decoded and b - a > 1.5 * usual)
        return next(gaps, len(stamps))


def scan(
    container: av.container.InputContainer,
    stream: av.VideoStream,
    cut_off: bool,
    stop: int | None = None,
    first: av.VideoFrame | None = None,
) -> Scan:
    """`cut_off` is what the container's headers have shown already. It reads little more than `stop` frames."""
    packets, shown, start = [], 0, None
    group: list[av.Packet] = []  # since the last keyframe
    last = None
    with suppress(av.FFmpegError) if cut_off else nullcontext():
        for packet in container.demux(stream):
            if packet.size:
                packets.append(Packet(packet.pts, packet.dts, packet.duration, packet.is_keyframe, packet.is_discard))
                last, start = packet, packet.pos if last is None else start
                shown += first is not None and not packet.is_discard
                if stop is not None and shown > stop + _MOST_REORDERED:
                    return Scan(packets, first, False, False, slice(start, packet.pos))
                if container.format.name in _WITHOUT_LENGTHS:
                    is_short = 0 < len(group) < _LONGEST_CHECKED_GROUP
                    group = [packet] if packet.is_keyframe else [*group, packet] if is_short else []
            first = first or next(iter(stream.decode(packet)), None)
    if last is None:
        return Scan(packets, first, False, cut_off)
    partial = last.is_corrupt or (cut_off and container.format.name in _UNMARKED_PARTS) or _last_fails(stream, group)
    # Y4M's reader drops a partial frame, and nothing else can follow the last one.
    left_over = container.format.name == "yuv4mpegpipe" and (last.pos or 0) + last.size < (container.size or 0)
    return Scan(packets, first, partial, cut_off or partial or left_over, slice(start, None))


def has_index(container: av.container.InputContainer, stream: av.VideoStream) -> bool:
    """Whether the file lists every packet. An MP4 or MOV does, unless it is in fragments or was cut by an edit list."""
    return container.format.name.startswith("mov") and 0 < stream.frames == len(stream.index_entries)


def scan_part(
    container: av.container.InputContainer, stream: av.VideoStream, start: int, stop: int | None
) -> Scan | None:
    """From a keyframe before frame `start`, in a whole file that `has_index`. None if the frames must be counted."""
    head = scan(container, stream, False, 0)
    if head.first is None or head.first.pts not in (stamps := shown_at(head.packets)) or None in stamps:
        return None
    entries = stream.index_entries[: start - _MOST_REORDERED]
    # The last but one, since some keyframes need a run-up.
    if len(keys := [*islice((entry for entry in reversed(entries) if entry.is_keyframe), 2)]) < 2:
        return None
    container.seek(keys[1].timestamp, stream=stream)
    landed = next(container.demux(stream))
    place = next((n for n in reversed(range(len(entries))) if entries[n].pos == landed.pos), 0)
    if place < _MOST_REORDERED or landed.is_discard or landed.pts is None:
        return None
    # Those that come before the first frame that decodes are never shown.
    before = sum(entry.size > 0 and not entry.is_discard for entry in entries[:place])
    before -= sum(pts < head.first.pts for pts in stamps)
    container.seek(keys[1].timestamp, stream=stream)
    part = scan(container, stream, False, stop and stop - before, head.first)
    stamps = shown_at(part.packets)
    if None in stamps or len({*stamps}) < len(stamps):
        return None
    # Some frames are stored after a keyframe but shown before it.
    packets = [packet for packet in part.packets if packet.pts is not None and packet.pts >= landed.pts]
    return part._replace(packets=packets, skipped=before + len(stamps) - len(shown_at(packets)))


def shown_at(packets: list[Packet]) -> list[Any]:
    """The timestamps of those that are shown. Some containers have None."""
    return [packet.pts for packet in packets if not packet.is_discard]


def _last_fails(stream: av.VideoStream, group: list[av.Packet]) -> bool:
    if not group:
        return False
    decoder = av.CodecContext.create(stream.codec_context.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.extradata, decoder.options = stream.codec_context.extradata, {"err_detect": "explode"}
    decoder.thread_count = 1  # so that an error comes with the packet that caused it
    try:
        for packet in group:
            decoder.decode(packet)
    except av.FFmpegError:
        # After an earlier failure, the last frame's own would prove nothing.
        return packet is group[-1]
    return False
