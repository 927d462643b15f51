"""A label map as runs along its rows: small on the wire, and one line to decode in any language."""

from collections.abc import Sequence

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.shapes import value_runs
from gis_engine.prompts import Size


def encode_runs(labels: np.ndarray) -> dict[str, list[int]]:
    ids, lengths = value_runs(labels.ravel())
    return {"ids": ids, "lengths": lengths}


def decode_mask(ids: Sequence[int], lengths: Sequence[int], size: Size) -> np.ndarray:
    """The pixels of the runs whose id is not 0, bool `[height, width]`."""
    if len(ids) != len(lengths):
        raise InputError(f"a mask has {len(ids)} ids but {len(lengths)} lengths")
    if sum(lengths) != size.height * size.width:
        raise InputError(f"a mask's lengths must add up to the {size.height * size.width} pixels of a {size} frame")
    return np.repeat(np.array(ids, bool), lengths).reshape(size)
