"""A TIFF stack of label maps, as napari and Fiji read."""

from pathlib import Path

import numpy as np
import tifffile

from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels

# An ordinary TIFF ends at 4 GiB. Label maps shrink by far more than this assumes.
_BIG_BYTES = 16 << 30


def _write(labels: Labels, path: Path) -> None:
    dtype, shape = np.min_scalar_type(max(labels.classes, default=0)), (len(labels.frames), *labels.size)
    facts = {
        "axes": "TYX",
        "classes": dict(labels.classes),
        "frames": [*map(labels.number, labels.frames)],
        "times": [*map(labels.time, labels.frames)],
    }
    with tifffile.TiffWriter(path, bigtiff=bool(np.prod(shape) * dtype.itemsize > _BIG_BYTES), ome=False) as file:
        maps = (labels.map(frame).astype(dtype) for frame in labels.frames)
        file.write(maps, shape=shape, dtype=dtype, photometric="minisblack", compression="zlib", metadata=facts)


FORMAT = Format(_write, "labels.tif", default_for=(".tif", ".tiff"))
