"""Videos as they were read when saved work had format 1, so that such work still lies on its frames.

Then a stack or an animation gave its first picture alone, a mirrored video was turned instead of mirrored, and a
cut-off one kept its last frames, whatever was lost before them.
"""

from gis_engine.io.video import ImageFiles, StackFile, Video
from gis_engine.prompts import Size


def as_in_format_1(video: Video, size: Size) -> Video:
    """The video itself if nothing differs. Otherwise it is closed, and another reader takes its place.

    `size` is the one that the work was saved with.
    """
    earlier = video
    if isinstance(video, StackFile) and video.path:
        earlier = ImageFiles(video.path, [video.path])
    elif convert := getattr(video, "as_in_format_1", None):  # `VideoFile` is imported only where PyAV is needed.
        earlier = convert(size)
    if earlier is not video:
        video.close()
        vars(earlier)["in_format_1"] = True
    return earlier


def is_as_in_format_1(video: Video) -> bool:
    """Whether work on this reader must be opened through `as_in_format_1` again, whatever format it is saved in."""
    return getattr(video, "in_format_1", False)
