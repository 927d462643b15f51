"""The arbiter: a tiny network that weighs the proposals for a dispute, and says which pixels are wrong.

It runs on the host, so that it decides alike on every runtime.
"""

from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from gis_engine.masks.canvas import Canvas
from gis_engine.models.sam2.evidence import CIRCUMSTANCES, CUES, Evidence
from gis_engine.models.sam2.proposals import TRAITS

WEIGHTS = Path(__file__).with_name("arbiter.safetensors")
_WIDTH = 32
# Each poll weighs the proposals in its own way. There are this many for each of the two kinds of vote.
_POLLS = 3
# A proposal's log weight stays within this of abstaining's.
_MOST_MERIT = 8
# It learns from rough polygons, on which errors run farther than on exact masks. So a change needs this logit.
_CAUTION = 0.1
# A change leans by up to this logit toward a proposal, as their IoU goes from the first of these to the second.
_LEAN, _ALIKE = 2, (0.4, 0.8)
# A proposal's log weight in that rises by this for each unit of IoU.
_CHOOSINESS = 20


def _perceptron(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Arbiter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rank = _perceptron(TRAITS + CIRCUMSTANCES, _WIDTH, 2 * _POLLS)
        self.decide = _perceptron(2 * _POLLS + CUES + CIRCUMSTANCES, _WIDTH, _WIDTH, 1)

    def forward(self, circumstances: Tensor, traits: Tensor, seen: Tensor, votes: Tensor, cues: Tensor) -> Tensor:
        """A batch of `Exhibits` -> the logit that each pixel is wrong, `[B, P]`."""

        def with_circumstances(*rows: Tensor) -> Tensor:
            return torch.cat([*rows, circumstances[:, None].expand(-1, rows[0].shape[1], -1)], -1)

        merits = _MOST_MERIT * (self.rank(with_circumstances(traits)) * (2 / _MOST_MERIT)).tanh()
        weights = merits.exp().mT.unflatten(1, (2, _POLLS))
        shares = (weights @ votes) / (weights @ seen[:, None] + 1)
        return self.decide(with_circumstances(4 * shares.flatten(1, 2).mT - 2, cues))[..., 0]

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=False)
    def judge(self, evidence: Evidence, canvas: Canvas) -> np.ndarray:
        """Logits on the canvas, above 0 where the mask should change."""
        exhibits = [torch.from_numpy(x) for x in evidence.on(canvas)]
        logits = self(*(x[None] for x in exhibits))[0] - _CAUTION
        if evidence.proposals:
            side = torch.from_numpy(canvas.shrink(evidence.mask) == evidence.dispute.removes).flatten()
            logits += _lean(logits, side, exhibits[3])
        return logits.numpy().reshape(canvas.shape)


def _lean(logits: Tensor, side: Tensor, votes: Tensor) -> Tensor:
    """What to add to the logits `[P]` to follow the proposals most like them. Only the pixels of `side` can change.

    Judged pixel by pixel, a doubtful part comes out ragged.
    """
    wrong, parts = side * (2 * logits).sigmoid(), side * votes[0]
    shared = parts @ wrong
    likeness = shared / (parts.sum(1) + wrong.sum() - shared + 1)
    strength = float(np.interp(likeness.max().item(), _ALIKE, (0, _LEAN)))
    return strength * (2 * (_CHOOSINESS * likeness).softmax(0) @ votes[1] - 1)


@cache
def shipped_arbiter() -> Arbiter:
    # On the meta device, building it draws nothing from the host's random generator.
    with torch.device("meta"):
        arbiter = Arbiter()
    arbiter.load_state_dict(load_file(WEIGHTS), assign=True)
    return arbiter
