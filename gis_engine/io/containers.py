"""Whether a file is shorter than its own headers say.

FFmpeg takes such an end for the true one in most containers, and says so at most in its process-wide log.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

# Given the bytes at the start of a part of the file, its whole length; or 0 if they start no known part.
PartLength = Callable[[bytes], int]

_HEADER_BYTES = 300  # Ogg's, the longest, has up to 282
_PACK, _LONGEST_PACK = b"\0\0\1\xba", 1 << 17


def ends_early(path: Path) -> bool:
    """False if the container states no lengths."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        if start.startswith(b"GIF8"):
            file.seek(max(size - 64, 0))
            return b"\0;" not in file.read()
        # An MPEG transport stream is packets of one length, each with a sync byte.
        for length, sync in ((188, 0), (192, 4)):
            if start[sync::length] == b"GG":
                file.seek(max(size // length - 1, 0) * length + sync)
                return size % length > sync and file.read(length + 1)[::length] == b"GG"
        if start.startswith(_PACK):
            # A program stream has too many parts to walk them all, but each pack stands alone.
            file.seek(tail := max(size - _LONGEST_PACK, 0))
            last = file.read().rfind(_PACK)
            return last >= 0 and _overruns(file, size, _mpeg_part, tail + last)
        part_length = next((reader for magic, reader in _CONTAINERS if re.match(magic, start, re.DOTALL)), None)
        return part_length is not None and _overruns(file, size, part_length)


def _overruns(file: BinaryIO, size: int, part_length: PartLength, position: int = 0) -> bool:
    while position < size:
        file.seek(position)
        if not (length := part_length(file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0"))):
            return False
        position += length
    return position > size


def _mp4_box(header: bytes) -> int:
    # Cameras append data of their own, which must not pass for a box.
    if not re.fullmatch(rb"ftyp|styp|moov|moof|mdat|sidx|free|skip|wide|uuid|meta", header[4:8]):
        return 0
    length = int.from_bytes(header[:4], "big")
    return int.from_bytes(header[8:16], "big") if length == 1 else length


def _matroska_element(header: bytes) -> int:
    # The file's header, a segment, the segment's children, and what a cluster holds.
    known = rb"[\x10-\x1f][\x43-\x54][\x80-\xdf\x40-\x6f].|[\xa0\xa3\xa7\xab\xbf\xe7\xec]"
    if not (name := re.match(known, header, re.DOTALL)) or not header[name.end()]:
        return 0
    width = 9 - header[name.end()].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(header[name.end() : name.end() + width], "big") & unknown
    # A live recording gives no length for a segment or a cluster, so its children are walked in its place.
    return name.end() + width + (0 if length == unknown else length)


def _riff_chunk(header: bytes) -> int:
    length = int.from_bytes(header[4:8], "little")
    return 8 + length if header.startswith(b"RIFF") and length != 0xFFFFFFFF else 0


def _asf_object(header: bytes) -> int:
    return int.from_bytes(header[16:24], "little") if header[1:4] == b"\x26\xb2\x75" else 0


def _ogg_page(header: bytes) -> int:
    return 27 + header[26] + sum(header[27 : 27 + header[26]]) if header.startswith(b"OggS") else 0


def _mxf_item(header: bytes) -> int:
    if not header.startswith(b"\x06\x0e\x2b\x34"):
        return 0
    width = max(header[16] - 0x80, 0)
    return 17 + width + (int.from_bytes(header[17 : 17 + width], "big") if width else header[16])


def _mpeg_part(header: bytes) -> int:
    if header.startswith(_PACK):
        return 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12  # MPEG-2's, or MPEG-1's
    return 6 + int.from_bytes(header[4:6], "big") if header.startswith(b"\0\0\1") and header[3] > 0xBA else 0


def _png_chunk(header: bytes) -> int:
    if header.startswith(b"\x89PNG"):
        return 8
    return 12 + int.from_bytes(header[:4], "big") if header[4:8].isalpha() and header[4:8] != b"IEND" else 0


def _flv_tag(header: bytes) -> int:
    if header.startswith(b"FLV"):
        return int.from_bytes(header[5:9], "big") + 4
    return 15 + int.from_bytes(header[1:4], "big") if header[0] in (8, 9, 18) else 0


_CONTAINERS: list[tuple[bytes, PartLength]] = [
    (rb"....(ftyp|moov|mdat|wide|free)", _mp4_box),
    (rb"\x1a\x45\xdf\xa3", _matroska_element),
    (rb"RIFF", _riff_chunk),
    (rb"\x30\x26\xb2\x75", _asf_object),
    (rb"OggS", _ogg_page),
    (rb"\x06\x0e\x2b\x34", _mxf_item),
    (rb"FLV", _flv_tag),
    (rb"\x89PNG", _png_chunk),
]
