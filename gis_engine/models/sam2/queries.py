"""Which tokens run in a step: on a CPU those near the objects, and on a GPU all of them."""

from collections.abc import Callable
from functools import cache

from torch import Tensor

from gis_engine.models.base import Prediction
from gis_engine.models.sam2.tokens import AllTokens, Selection, TokenSelector, dilate, inside_tokens, rows_needed

Step = Callable[[Selection], Prediction]

# Kept for good, since a graph that reads them may outlive any one video.
_all_tokens = cache(AllTokens.of)


class DenseQueries:
    """Every token runs, so shapes are fixed and nothing waits for the device."""

    def predict(self, step: Step, occupied: Tensor) -> Prediction:
        """Run a step, for objects that occupied the tokens bool `[K, H, W]` in the frame before."""
        return step(_all_tokens(len(occupied), occupied[0].numel(), occupied.device))

    def for_memory(self, logits: Tensor) -> Selection:
        """The tokens that the memory encoder runs on, given the logits `[K, 4 H, 4 W]`."""
        return _all_tokens(len(logits), logits[0].numel() // 16, logits.device)


class SparseQueries(DenseQueries):
    """The tokens within `margin` of an object run, and proxies run for the rest."""

    def __init__(self, height: int, width: int, margin: int) -> None:
        self._selector, self._margin = TokenSelector(height, width), margin

    def predict(self, step: Step, occupied: Tensor) -> Prediction:
        # An object that is away could come back anywhere.
        chosen = dilate(occupied, self._margin) | ~occupied.any((1, 2), keepdim=True)
        prediction = step(self._select(chosen))
        found = inside_tokens(prediction.logits)
        if (outran := (found & ~chosen).any((1, 2), keepdim=True)).any():
            # The object has outrun the margin, and a proxy drew it only roughly there. The others keep their tokens.
            return step(self._select(chosen | (outran & dilate(found, self._margin))))
        return prediction

    def for_memory(self, logits: Tensor) -> Selection:
        # The mask is known by now, so a narrower margin does.
        return self._select(dilate(inside_tokens(logits), self._margin - 1))

    def _select(self, chosen: Tensor) -> Selection:
        selection = self._selector.forward(chosen)
        return selection.first(rows_needed(selection.bias))
