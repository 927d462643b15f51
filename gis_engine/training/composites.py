"""Examples for the corrector: outlines filled with pieces of photos, so that the true mask is exact."""

from pathlib import Path

import cv2
import numpy as np

from gis_engine.evaluation.robot import centre_lines
from gis_engine.models.sam2.corrector import corrector_input
from gis_engine.training.stills import read_stills

SIDE = 96


class Composites:
    def __init__(self, folder: Path, seed: int) -> None:
        self._photos, outlines = read_stills(folder)
        self._outlines = [(points - points.mean(0)) / np.ptp(points, axis=0).max() for points in outlines]
        self._random = np.random.default_rng(seed)

    def example(self) -> np.ndarray:
        """uint8 `[SIDE, SIDE, 7]`: the corrector's input, then the true mask."""
        while True:
            picture, truth, layers = self._scene()
            mask = self._mistaken(truth, layers)
            inside, outside = self._strokes(truth & ~mask, truth), self._strokes(mask & ~truth, ~truth)
            if inside.any() or outside.any():
                return np.dstack([corrector_input(picture, mask, inside, outside), truth.view(np.uint8)])

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _scene(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Shapes in layers, some of them parts of the object: the picture, its mask, each pixel's layer."""
        random = self._random
        home = self._photos[random.integers(len(self._photos))]
        picture, layers = self._texture(home), np.zeros((SIDE, SIDE), np.uint8)
        belongs = np.array([False, self._chance(0.3), True, *(random.random(random.integers(4)) < 0.7)])
        paint = self._texture(home)
        for layer in range(1, len(belongs)):
            if not (belongs[layer] and belongs[layer - 1] and self._chance(0.5)):
                paint = self._texture(home if self._chance(0.4) else self._photos[random.integers(len(self._photos))])
            cover = self._shape(large=layer == 2)
            layers[cover > 0.5] = layer
            cover = cv2.GaussianBlur(cover, (0, 0), random.uniform(0.4, 1.3))[..., None]
            picture += (paint - picture) * cover * (1 if self._chance(0.8) else random.uniform(0.35, 1))
        if self._chance(0.25):
            length = int(random.choice([3, 5, 7]))
            picture = cv2.blur(picture, (length, 1) if self._chance(0.5) else (1, length))
        picture += random.standard_normal(picture.shape, np.float32) * random.uniform(0, 4)
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(50, 98))]
        compressed = cv2.imencode(".jpg", picture.clip(0, 255).astype(np.uint8), quality)[1]
        return np.asarray(cv2.imdecode(compressed, cv2.IMREAD_COLOR)), belongs[layers], layers

    def _texture(self, photo: np.ndarray) -> np.ndarray:
        random = self._random
        side = min(int(SIDE * np.exp(random.uniform(-1.3, 0.4))), *photo.shape[:2])
        y, x = (random.integers(length - side + 1) for length in photo.shape[:2])
        piece = cv2.resize(photo[y : y + side, x : x + side], (SIDE, SIDE)).astype(np.float32)
        return piece * np.float32(random.uniform(0.6, 1.15))

    def _shape(self, large: bool) -> np.ndarray:
        """How much of each pixel an outline or a thin limb covers, fp32."""
        random, canvas = self._random, np.zeros((2 * SIDE, 2 * SIDE), np.uint8)
        if not large and self._chance(0.3):
            points = random.uniform(0, 2 * SIDE, (random.integers(2, 4), 2)).astype(np.int32)
            cv2.polylines(canvas, [points], False, (255,), int(np.exp(random.uniform(1, 3))))
        else:
            outline = self._outlines[random.integers(len(self._outlines))]
            outline = outline * np.exp(random.uniform(4.8, 6.4) if large else random.uniform(3.6, 5.8))
            angle = random.uniform(0, 2 * np.pi)
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            points = (outline - outline[random.integers(len(outline))]) @ turn + random.uniform(0.4, 1.6, 2) * SIDE
            cv2.fillPoly(canvas, [points.astype(np.int32)], (255,))
        smooth = cv2.GaussianBlur(canvas, (0, 0), random.uniform(0.5, 2))
        return cv2.resize((smooth > 127).astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)

    def _field(self, cells: int) -> np.ndarray:
        noise = self._random.standard_normal((cells, cells), np.float32)
        return cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)

    def _mistaken(self, truth: np.ndarray, layers: np.ndarray) -> np.ndarray:
        """The mask as a tracker gets it wrong: parts lost or gained, edges adrift, detail smoothed away."""
        random, mask = self._random, truth.copy()
        for layer in range(1, layers.max() + 1):
            if self._chance(0.1 if layer == 2 else 0.3):
                mask ^= (layers == layer) & (self._chance(0.6) or self._field(3) > 0)
        for gained in (True, False):
            if self._chance(0.2):
                mask[self._field(int(random.integers(4, 9))) > random.uniform(0.8, 1.6)] = gained
        drift = np.exp(random.uniform(-1.2, 1.0))
        ys, xs = np.indices(mask.shape, np.float32) + np.float32(drift) * np.stack([self._field(7), self._field(7)])
        moved = cv2.remap(mask.astype(np.float32), xs, ys, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        level = (0.5 + random.uniform(0, 0.15) * self._field(5)).clip(0.1, 0.9)
        return cv2.GaussianBlur(moved, (0, 0), np.exp(random.uniform(0, 1.5))) > level

    def _strokes(self, error: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Strokes along the error: whole, cut short, shaky, or a lone click."""
        random, canvas = self._random, np.zeros((SIDE, SIDE), np.uint8)
        for path in centre_lines(error, int(random.choice([0, 1, 1, 2, 4]))):
            if self._chance(0.12):
                path = path[[len(path) // 2] * 2]
            elif self._chance(0.3):
                cut = random.integers(len(path) // 3 + 1, size=2)
                path = path[cut[0] : len(path) - cut[1]]
            if self._chance(0.25):
                path = np.concatenate([path[::8], path[-1:]])
                path = np.rint(path + random.normal(0, 1.2, path.shape))
            cv2.polylines(canvas, [path.astype(np.int32)], False, (1,), 1 if self._chance(0.9) else 4)
        return canvas.view(bool) & allowed
