"""Reading layers out of a checkpoint, and folding linear layers together."""

import torch
from torch import Tensor, nn

from gis_engine.errors import WeightsError
from gis_engine.models.layers import Activation, Conv, Dense, Norm

# Weight `[out, in]` and bias `[out]`.
Affine = tuple[Tensor, Tensor]


def chain(first: Affine, second: Affine) -> Affine:
    """The one linear layer that does `first`, then `second`."""
    return second[0] @ first[0], second[0] @ first[1] + second[1]


def side_by_side(*layers: Affine) -> Affine:
    """The one linear layer whose output is the layers' outputs, concatenated."""
    return torch.cat([weight for weight, _ in layers]), torch.cat([bias for _, bias in layers])


def scaled(layer: Affine, scale: Tensor | float) -> Affine:
    """The layer with its output multiplied by a number or by `[out]`."""
    return (layer[0].T * scale).T, layer[1] * scale


class Weights:
    """The checkpoint's tensors under one prefix."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix

    def __truediv__(self, name: str | int) -> "Weights":
        return Weights(self._tensors, f"{self._prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        key = self._prefix + name
        if key not in self._tensors:
            raise WeightsError(f"the weights lack {key}: they are not those of SAM 2.1")
        return self._tensors[key].float()

    def affine(self, name: str) -> Affine:
        """A linear layer, or a 1x1 convolution as one."""
        return self[f"{name}.weight"].flatten(1), self[f"{name}.bias"]

    def dense(self, name: str, activation: Activation = "none") -> Dense:
        return Dense(*self.affine(name), activation)

    def norm(self, name: str, eps: float = 1e-5) -> Norm:
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"], eps)

    def conv(self, name: str, stride: int, padding: int = 0, groups: int = 1) -> Conv:
        return Conv(self[f"{name}.weight"], self[f"{name}.bias"], stride, padding, groups=groups)

    def head(self, name: str) -> nn.Sequential:
        """One of SAM's three-layer perceptrons."""
        layers = self / name
        return nn.Sequential(
            layers.dense("proj_in", "relu"), layers.dense("layers.0", "relu"), layers.dense("proj_out")
        )
