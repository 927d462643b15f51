"""Video files through PyAV. Frame i is the i-th one displayed, however it is reached."""

import gc
import math
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from gis_engine.digests import sampled_digest
from gis_engine.errors import InputError, MissingFileError, UnreadableFrameError
from gis_engine.io.containers import ends_early
from gis_engine.io.contrast import Contrast, as_rgb8, samples
from gis_engine.io.frame_slice import WHOLE, FrameSlice
from gis_engine.io.handles import HoldsHandles
from gis_engine.io.images import check_limit, frame_names, plain_names
from gis_engine.io.orientation import Orientation
from gis_engine.io.packets import Scan, has_index, scan, scan_part, shown_at
from gis_engine.io.spill import Spill
from gis_engine.prompts import Size

# Frames passed on the way to the one wanted are kept up to this size: going backward needs them next.
_PASSED_BYTES = 256 << 20
# Once it is clear that the video is read backward, those that do not fit go to disk, so none is decoded a third time.
_SPILLED_BYTES = 16 << 30
_WORTH_SKIPPING = 500  # frames

# FFmpeg's readers that take everything from the one file. MP4's references to other files are off by default.
_SELF_CONTAINED = "mov,matroska,avi,gif,mpegts,mpeg,flv,ogg,asf,mxf,ivf,h264,hevc,yuv4mpegpipe,apng,png_pipe,jpeg_pipe"
_PYAV = int(av.__version__.split(".")[0])
# Before version 19, which needs Python 3.11 and has no such argument, PyAV fails on a title that is not UTF-8.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if _PYAV < 19 else {}


def _open_container(path: Path, **options: str) -> av.container.InputContainer:
    # A playlist posing as a video must not make FFmpeg reach for the network.
    options["protocol_whitelist"] = "file"
    return av.open(str(path.absolute()), "r", container_options=options, **_ANY_METADATA)


def _refusal(path: Path, otherwise: str) -> InputError:
    return InputError(f"{path} is cut off, and what is left will not play" if ends_early(path) else otherwise)


def _display_matrix(frame: av.VideoFrame) -> list[int]:
    """Its four entries that turn and mirror."""
    # `frame.side_data` would tie the frame into a cycle, which only the garbage collector frees.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    return [1, 0, 0, 1] if matrix is None else np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()


def check_untrusted(path: Path, most_frames: int) -> None:
    """Refuse a file with too many frames; and playlists and the like, which make the decoder open other files."""
    try:
        with _open_container(path, format_whitelist=_SELF_CONTAINED) as container:
            stream = container.streams.best("video")
            packets = container.demux(stream) if isinstance(stream, av.VideoStream) else ()
            if any(packet.size for packet in islice(packets, most_frames, None)):
                raise InputError(f"{path} is over the limit of {most_frames} frames: cut it into parts")
    except av.FFmpegError as error:
        cause = f"{path} is damaged, or is not a video such as MP4, MOV, MKV, WebM, AVI or GIF"
        raise _refusal(path, cause) from error


class VideoFile(HoldsHandles):
    """See `Video`. Opening reads the packets' timestamps and decodes one frame.

    Told which frames are `needed`, it may hold little more than those: its frame 0 is then the file's frame `skipped`.
    """

    _container: av.container.InputContainer | None
    _stream: av.VideoStream
    _reformatter: VideoReformatter
    _decoded: Iterator[tuple[int, av.VideoFrame]]
    _position: int | None  # the next frame that `_decoded` gives
    _passed: OrderedDict[int, av.VideoFrame]
    _spill: Spill

    def __init__(self, path: Path, needed: FrameSlice = WHOLE) -> None:
        super().__init__()
        self.path: Path | None = path.absolute()
        self._keyframes = [(0, 0)]  # (frame number, timestamp to seek to)
        self._spilling, self._last_read = False, 0
        self._deep_format: str | None = None
        try:
            self._index(path, needed)
        except av.FFmpegError as error:
            raise _refusal(path, f"cannot read {path} as a video: {error.strerror}") from error
        finally:
            self._release()

    def __len__(self) -> int:
        return len(self.times)

    @property
    def keyframes(self) -> list[int]:
        return sorted({number for number, _ in self._keyframes if number < len(self)})

    def read(self, index: int) -> np.ndarray:
        with self._lock:
            self._spilling, self._last_read = index == self._last_read - 1, index
            if index in self._spill:
                self._spill.get(index, [picture := np.empty((*self._unturned, 3), np.uint8)])
            else:
                try:
                    picture = self._rgb(self._passed.get(index) or self._decode_to(index))
                except FileNotFoundError as error:
                    raise MissingFileError(f"{self.path} is no longer there") from error
                except av.FFmpegError as error:
                    cause = f"{self._describe(index)} will not decode: {error.strerror}"
                    raise UnreadableFrameError(cause) from error
        return self._orientation.apply(picture)

    def digest(self) -> str:
        return sampled_digest([self.path] if self.path else [])

    def close(self) -> None:
        with self._lock:
            self._release()
        # PyAV 17 holds a decoder in a cycle, which is seldom collected beside torch's many objects.
        if _PYAV < 18:
            gc.collect()

    def as_in_format_1(self, size: Size) -> "VideoFile":
        """A reader that turns frames but never mirrors them, and keeps those beyond a cut. See `format_1`."""
        a, b, _, _ = self._matrix
        orientation = Orientation.of(a, b, -b, a)
        if a == b == 0 and size != self.size:  # PyAV up to 17.0 made a quarter turn of a zero matrix.
            orientation = Orientation.of(0, 1, -1, 0)
        if (orientation, len(self._all_times)) == (self._orientation, len(self)):
            return self
        earlier = copy(self)
        earlier._show(orientation, len(self._all_times))
        return earlier

    def _release(self) -> None:
        self._spill.clear()
        if self._container is not None:
            self._container.close()
        # `_decoded` refers back to this object, so left in place it would keep the decoder and its threads.
        vars(self).update(self._closed())

    def _closed(self) -> dict[str, Any]:
        handles = {"_container": None, "_stream": None, "_reformatter": VideoReformatter(), "_decoded": iter(())}
        return handles | {"_position": None, "_passed": OrderedDict(), "_spill": Spill(_SPILLED_BYTES)}

    def _rgb(self, frame: av.VideoFrame) -> np.ndarray:
        if self._deep_format:
            return as_rgb8(self._pixels(frame, self._deep_format), self._contrast)
        return self._pixels(frame, "rgb24")

    def _pixels(self, frame: av.VideoFrame, format: str) -> np.ndarray:
        return self._reformatter.reformat(frame, self._unturned.width, self._unturned.height, format).to_ndarray()

    def _open(self) -> av.container.InputContainer:
        assert self.path is not None
        if self._container is not None:
            self._container.close()
        self._container = None
        self._container = _open_container(self.path)
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise _refusal(self.path, f"{self.path} has no video stream")
        self._stream = stream
        check_limit(Size(stream.codec_context.height, stream.codec_context.width), str(self.path))
        return self._container

    def _describe(self, index: int) -> str:
        return f"frame {self.skipped + index} of {self.path}"

    def _scan(self, cut_off: bool, needed: FrameSlice) -> Scan:
        container = self._open()
        if needed.start > _WORTH_SKIPPING and not cut_off and has_index(container, self._stream):
            if found := scan_part(container, self._stream, needed.start, needed.stop):
                return found
            container = self._open()
        return scan(container, self._stream, cut_off, needed.stop)

    def _index(self, path: Path, needed: FrameSlice) -> None:
        found, stream = self._scan(ends_early(path), needed), self._stream
        self.skipped, self.byte_range = found.skipped, found.byte_range
        if (first := found.first) is None:
            raise _refusal(path, f"{path} has no frame that decodes")
        self.cut_off, self._coded = found.cut_off, Size(first.height, first.width)
        self._unturned = Size(first.height, round(first.width * (stream.sample_aspect_ratio or 1)))
        check_limit(self._unturned, str(path))

        shown = shown_at(found.packets)
        stamps = sorted({pts for pts in shown if pts is not None})
        # AVI records only the order of decoding, and raw streams no times at all: there, frames are counted.
        reordered_avi = stream.container.format.name == "avi" and stream.codec_context.has_b_frames
        self._numbers: dict[int | None, int] = {}
        if len(stamps) < len(shown) or reordered_avi or first.pts is None or stream.time_base is None:
            rate = stream.guessed_rate or Fraction(24)
            self._all_times = [Fraction(i * rate.denominator, rate.numerator) for i in range(len(shown))]
            # The decoder holds back this many frames to reorder them, so lost ones may belong before these.
            doubtful = found.last_is_partial + stream.codec_context.reorder_depth
            count = max(len(shown) - doubtful, 1) if self.cut_off else len(shown)
        else:
            stamps = [pts for pts in stamps if pts >= first.pts]
            self._numbers = {pts: number for number, pts in enumerate(stamps)}
            tick = Fraction(stream.time_base.numerator, stream.time_base.denominator)
            origin = first.pts if self.skipped else stamps[0]
            self._all_times = [(pts - origin) * tick for pts in stamps]
            keys = (packet.pts for packet in found.packets if packet.is_keyframe)
            self._keyframes += sorted(
                (self._numbers[pts], pts) for pts in keys if pts in self._numbers and pts and pts != origin
            )
            count = found.unbroken(stamps) if self.cut_off else len(stamps)
        self._matrix = _display_matrix(first)
        self._show(Orientation.of(*self._matrix), count)
        # Instruments store 10 or 12 bits in such formats. Deep YUV is ordinary footage, which fills its range.
        if first.format.components[0].bits >= 16 and (first.format.is_rgb or first.format.name.startswith("gray")):
            self._deep_format = "rgb48le" if first.format.is_rgb else "gray16le"
            self._contrast = Contrast.of(self._sampled_keyframes(self._deep_format))

    def _show(self, orientation: Orientation, count: int) -> None:
        self._orientation = orientation
        self.size, self.stored_size = orientation.size(self._unturned), orientation.size(self._coded)
        self.times: Sequence[Fraction] = self._all_times[:count]
        self.names: Sequence[str] = plain_names(numbers := range(self.skipped, self.skipped + count))
        self.file_names: Sequence[str] = frame_names(numbers)

    def _sampled_keyframes(self, format: str) -> Iterator[np.ndarray]:
        for number, _ in samples(self._keyframes[bool(self.skipped) :]):
            with suppress(UnreadableFrameError):
                yield self._pixels(self._decode_to(number), format)

    def _decode_to(self, index: int) -> av.VideoFrame:
        key = bisect_right(self._keyframes, index, key=lambda keyframe: keyframe[0]) - 1
        position, self._position = self._position, None
        if position is not None and self._keyframes[key][0] <= position <= index and (frame := self._run_to(index)):
            return frame
        self._spill.clear()
        # Some containers land a seek past the keyframe asked for; an earlier one, or the start, then serves.
        for attempt in dict.fromkeys([key, max(key - 1, 0), 0]):
            if attempt:
                (self._container or self._open()).seek(self._keyframes[attempt][1], stream=self._stream)
            else:
                self._open()
            self._decoded = self._numbered_frames()
            if frame := self._run_to(index):
                return frame
        raise UnreadableFrameError(f"{self._describe(index)} will not decode: the file is damaged or cut off")

    def _numbered_frames(self) -> Iterator[tuple[int, av.VideoFrame]]:
        assert self._container is not None
        if not self._numbers:
            yield from enumerate(self._container.decode(self._stream))
            return
        for packet in self._container.demux(self._stream):
            # A damaged packet costs its own frame, not the rest of its group.
            with suppress(av.InvalidDataError):
                frames = self._stream.decode(packet)
                yield from ((self._numbers[frame.pts], frame) for frame in frames if frame.pts in self._numbers)

    def _run_to(self, index: int) -> av.VideoFrame | None:
        room = self._spill.room() if self._spilling else 0
        for number, frame in self._decoded:
            if number >= index:
                self._position = number + 1
                return frame if number == index else None
            self._passed[number] = frame
            self._passed.move_to_end(number)
            if len(self._passed) * sum(plane.buffer_size for plane in frame.planes) > _PASSED_BYTES:
                oldest, dropped = self._passed.popitem(last=False)
                # Frames that the spill cannot hold are left for another pass from the keyframe.
                if self._spilling and 0 < (index - oldest) * 3 * math.prod(self._unturned) <= room:
                    self._spill.put(oldest, [self._rgb(dropped)])
        return None
