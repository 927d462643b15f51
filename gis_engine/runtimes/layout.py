"""Several tensors in one buffer of bytes, which one copy moves."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

# TensorRT asks this of every tensor that it is given.
ALIGNMENT = 256


class Layout:
    def __init__(self, like: Sequence[Tensor]) -> None:
        self._kinds = [(x.dtype, x.shape) for x in like]
        self.gaps = [-x.nbytes % ALIGNMENT for x in like]
        *starts, self.nbytes = accumulate((x.nbytes + gap for x, gap in zip(like, self.gaps, strict=True)), initial=0)
        self._spans = [slice(start, start + x.nbytes) for start, x in zip(starts, like, strict=True)]

    def tensors(self, flat: Tensor) -> list[Tensor]:
        """Views of uint8 `[nbytes]`."""
        return [
            flat[span].view(dtype).view(shape) for span, (dtype, shape) in zip(self._spans, self._kinds, strict=True)
        ]

    def arrays(self, flat: np.ndarray, dtypes: Sequence[np.dtype]) -> list[np.ndarray]:
        """The same on the host, where numpy's views cost a tenth of torch's."""
        parts = zip(self._spans, self._kinds, dtypes, strict=True)
        return [flat[span].view(dtype).reshape(shape) for span, (_, shape), dtype in parts]

    def pieces(self, tensors: Sequence[Tensor], zeros: Tensor) -> list[Tensor]:
        """What to concatenate to make the buffer. `zeros` is uint8 `[ALIGNMENT]`."""
        parts = (
            (x.contiguous().view(-1).view(torch.uint8), zeros[:gap]) for x, gap in zip(tensors, self.gaps, strict=True)
        )
        return [piece for part in parts for piece in part if len(piece)]
