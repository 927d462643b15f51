"""The paper's soft aggregation, which weighs all the objects of a pixel against each other.

It gives log odds against the background, z = log(P(object) / P(background)), fp32 `[K, h, w]`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# Probabilities are held to [1e-7, 1 - 1e-7], as near as fp32 gets to it.
_LIMIT = math.log(2**23 - 1)


def aggregate(logits: Tensor) -> Tensor:
    """From the network's logits to the log odds. The background is where no object is."""
    log_background = F.logsigmoid(-logits).sum(0)
    background = log_background - torch.log(-torch.expm1(log_background))
    return logits.clamp(-_LIMIT, _LIMIT) - background.clamp(-_LIMIT, _LIMIT)


def to_own_logits(log_odds: Tensor) -> Tensor:
    """Each object's logits for itself, which give the same labels, and stay true when another object is removed.

    Aggregating adds about the best object's logit to every object's, and so doubles the best one's.
    """
    return log_odds - log_odds.amax(0) / 2


def to_log_odds(own_logits: Tensor) -> Tensor:
    """The inverse of `to_own_logits`."""
    return own_logits + own_logits.amax(0)


def probabilities(log_odds: Tensor) -> Tensor:
    """`[K, h, w]` -> `[1 + K, h, w]`, the background first."""
    return F.pad(log_odds, (0, 0, 0, 0, 1, 0)).softmax(0)


def blend(new: Tensor, old: Tensor, weight: Tensor) -> Tensor:
    """weight x new + (1 - weight) x old, as probabilities, for two sets of log odds; weight is `[K]`."""
    new, old, weight = probabilities(new), probabilities(old), weight[:, None, None]
    return (torch.lerp(old[1:], new[1:], weight) / torch.lerp(old[:1], new[:1], weight)).log()
