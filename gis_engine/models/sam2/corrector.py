"""The corrector: a small U-Net that moves a mask's edge to agree with strokes. SAM's decoder is bad at that."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from gis_engine.masks.parts import distance_to
from gis_engine.models.base import Runtime, Stages
from gis_engine.models.trainable import ConvUnit, fold

WEIGHTS = Path(__file__).with_name("corrector.safetensors")
SIZE_MULTIPLE = 16
_WIDTHS = (48, 64, 96, 96)
_DISTANCE_UNIT = 8  # levels of a byte to a pixel


def corrector_input(picture: np.ndarray, mask: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """RGB `[H, W, 3]` and three bool maps `[H, W]` -> uint8 `[H, W, 6]`: RGB, mask, distances to both strokes."""
    distances = (np.minimum(distance_to(strokes), 255 / _DISTANCE_UNIT) for strokes in (inside, outside))
    return np.dstack([picture, mask.view(np.uint8), *((d * _DISTANCE_UNIT).astype(np.uint8) for d in distances)])


def _unit(inputs: int, outputs: int, stride: int = 1) -> ConvUnit:
    return ConvUnit(inputs, outputs, 3, stride, norm=True, relu=True)


def _spread(x: Tensor) -> Tensor:
    """`[B, H, W, 4 C]` -> `[B, 2 H, 2 W, C]`."""
    batch, height, width, _ = x.shape
    return x.reshape(batch, height, width, 2, -1).transpose(2, 3).reshape(batch, 2 * height, 2 * width, -1)


class CorrectorNetwork(nn.Module):
    precision: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("precision", torch.zeros((), dtype=torch.float32), persistent=False)
        widths = (8, *_WIDTHS)
        pairs = list(zip(widths, _WIDTHS, strict=False))
        self.down = nn.ModuleList(
            nn.Sequential(_unit(fine, coarse, 2), _unit(coarse, coarse)) for fine, coarse in pairs
        )
        self.lift = nn.ModuleList(ConvUnit(coarse, 4 * fine, 1) for fine, coarse in pairs[:0:-1])
        self.up = nn.ModuleList(_unit(fine, fine) for fine, _ in pairs[:0:-1])
        self.finish = nn.Sequential(_unit(_WIDTHS[0], _WIDTHS[0]), ConvUnit(_WIDTHS[0], 4, 3))

    def forward(self, planes: Tensor) -> Tensor:
        """`corrector_input`s `[B, H, W, 6]`, with H and W multiples of 16 -> logits, fp32 `[B, H, W]`."""
        colours, mask, distances = planes.to(self.precision.dtype).split([3, 1, 2], -1)
        side = 2 * mask - 1
        strokes = (1 - distances / (2 * _DISTANCE_UNIT)).relu()
        x = torch.cat([colours / 64 - 2, side, 2 * strokes, 1 - distances / 128], -1)
        skips = []
        for down in self.down:
            skips.append(x := down(x))
        for lift, up, skip in zip(self.lift, self.up, skips[-2::-1], strict=True):
            x = up(_spread(lift(x)) + skip)
        return (_spread(self.finish(x)).float() + 2 * side.float())[..., 0]


def load_corrector() -> CorrectorNetwork:
    """The shipped network, folded for inference."""
    # On the meta device, building it draws nothing from the host's random generator.
    with torch.device("meta"):
        network = CorrectorNetwork()
    network.load_state_dict(load_file(WEIGHTS), assign=True)
    network.precision = torch.zeros((), dtype=torch.float32)
    fold(network.float())
    return network


class Corrector:
    def __init__(self, runtime: Runtime, stages: Stages) -> None:
        self._runtime, self._stages = runtime, stages

    def __call__(self, planes: np.ndarray) -> np.ndarray:
        """A `corrector_input` of any size -> logits `[H, W]`."""
        height, width, _ = planes.shape
        padded = np.pad(planes, ((0, -height % SIZE_MULTIPLE), (0, -width % SIZE_MULTIPLE), (0, 0)), "edge")
        (logits,) = self._runtime.download(self._stages("corrector")(self._runtime.upload(padded[None])))()
        return logits[0, :height, :width]
