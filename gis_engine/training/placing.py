"""Finding which of a list of outlines were drawn on a photo. The list keeps each photo's outlines together."""

import cv2
import numpy as np

_SAMPLES = 96
# An outline is compared with itself moved by each of these (x, y), which wind outward from 6 to 22 pixels.
_TURNS = 2.4 * np.arange(16)
_SHIFTS = np.stack([np.cos(_TURNS), np.sin(_TURNS)], 1) * np.linspace(6, 22, len(_TURNS))[:, None]
# An outline fits if it beats those by this many deviations. A run of them must gain this much more in all.
_FITS, _SURE = 1.4, 4.4


class Placer:
    def __init__(self, outlines: list[np.ndarray]) -> None:
        """Each is a polygon `[P, 2]` of (x, y), in its own photo's pixels."""
        self._outlines = outlines
        self._points, ahead, behind = (np.stack([_along(each, lead) for each in outlines]) for lead in (0, 2, -2))
        self._directions = np.arctan2(*(ahead - behind).transpose(2, 0, 1)[::-1])

    def on(self, photo: np.ndarray) -> list[np.ndarray]:
        """The run of outlines that follows the photo's edges best, if there is a clear one."""
        size, edges = np.array(photo.shape[1::-1]), _edges(photo)
        # Along the photo's border, an outline follows no edge.
        clear = ((self._points > 3) & (self._points < size - 4)).all(2)
        across = -np.exp(-2j * self._directions).astype(np.complex64) * clear

        def agreement(shift: np.ndarray) -> np.ndarray:
            xs, ys = (self._points + shift).astype(int).clip(0, size - 1).transpose(2, 0, 1)
            return (edges[ys, xs] * across).real.mean(1)

        moved = np.stack([agreement(shift) for shift in _SHIFTS])
        fits = (agreement(np.zeros(2)) - moved.mean(0)) / (moved.std(0) + 0.05) - _FITS
        fits[(self._points > size + 0.5).any((1, 2))] = -2 * _SURE
        totals = np.concatenate([[0], fits.cumsum()])
        gains = totals - np.minimum.accumulate(totals)
        run = range(int(totals[: gains.argmax() + 1].argmin()), int(gains.argmax()))
        return [self._outlines[number] for number in run if fits[number] > 0 and gains.max() > _SURE]


def _along(polygon: np.ndarray, lead: float) -> np.ndarray:
    """Evenly spaced points on it, each moved on by `lead` pixels."""
    closed = np.concatenate([polygon, polygon[:1]])
    lengths = np.concatenate([[0], np.hypot(*np.diff(closed, axis=0).T).cumsum()])
    where = ((np.arange(_SAMPLES) + 0.5) / _SAMPLES * lengths[-1] + lead) % lengths[-1]
    return np.stack([np.interp(where, lengths, axis) for axis in closed.T], 1)


def _edges(photo: np.ndarray) -> np.ndarray:
    """Each pixel's gradient as a complex number, at twice its angle so that its sign is lost, and locally scaled."""
    smooth = cv2.GaussianBlur(photo.astype(np.float32), (0, 0), 1.5)
    gradient = cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1)
    edges = (gradient**2).sum(2) / (cv2.blur((abs(gradient) ** 2).sum(2), (15, 15)) + 100)
    return edges / (np.sqrt(abs(edges)) + 1e-3)
