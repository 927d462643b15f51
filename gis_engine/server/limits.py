"""How much the server takes on."""

from typing import NamedTuple

MAX_JSON_BYTES = 8 << 20
MAX_PICTURE_BYTES = 64 << 20  # another tool's request, which may hold a picture
MAX_PARSED_BYTES = 1 << 30  # X-AnyLabeling's frames, which are read into memory
MAX_LABEL_BYTES = 512 << 20
MAX_PROMPTS = 1000
MAX_MASK_PIXELS = 1 << 30  # of all the mask prompts in one request
MAX_NAME_LENGTH = 255


class Limits(NamedTuple):
    upload_bytes: int = 4096 << 20
    upload_frames: int = 200_000
    stored_videos: int = 1000
    open_videos: int = 4
    idle_seconds: float = 3  # an open video unused for this long gives way to another
