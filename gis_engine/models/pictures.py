"""Bringing pictures to a model's range."""

import torch
from torch import Tensor


def imagenet_range(pixels: int = 1) -> tuple[Tensor, Tensor]:
    """The scale and shift `[3 x pixels]` that normalise a row of RGB bytes as ImageNet models expect."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype=torch.float32).tile(pixels)
    return 1 / (255 * deviation), -mean / deviation
