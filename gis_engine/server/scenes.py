"""Several frames' pictures and masks in one reply. A request for each would cost more than making them."""

import numpy as np

from gis_engine.errors import UnreadableFrameError
from gis_engine.io.video import Video, check_frame
from gis_engine.server.pictures import divided, jpeg, resized
from gis_engine.server.runs import encode_runs
from gis_engine.session.view import SessionView


def packed_scene(work: SessionView, viewer: Video, frame: int, shrink: int) -> bytes:
    """In little-endian uint32: the number of runs, the JPEG's length, the ids and the lengths. Then the JPEG.

    A frame that will not decode has an empty JPEG.
    """
    size = divided(viewer.size, shrink)
    try:
        picture = jpeg(resized(viewer.read(check_frame(viewer, frame)), size), None)
    except UnreadableFrameError:
        picture = b""
    ids, lengths = encode_runs(work.preview(frame, size)).values()
    return np.array([len(ids), len(picture), *ids, *lengths], "<u4").tobytes() + picture
