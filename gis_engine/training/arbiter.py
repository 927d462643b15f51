"""Training the default model's arbiter."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from gis_engine.engine import Engine
from gis_engine.errors import InputError
from gis_engine.masks.canvas import resize
from gis_engine.models.sam2.arbiter import Arbiter, shipped_arbiter
from gis_engine.models.sam2.proposals import ZOOMED_TRAIT
from gis_engine.models.sam2.segmenter import Sam2Segmenter
from gis_engine.prompts import Size
from gis_engine.training.placing import Placer
from gis_engine.training.rehearsals import Example, Rehearsal, example_of
from gis_engine.training.stills import read_stills

# Each visit takes the next of these qualities, one of these scales, and up to this many of the photo's objects.
_QUALITIES, _SCALES, _MOST_OBJECTS = ("fast", "balanced", "balanced"), (0.5, 0.7, 1, 1.3), 5
_BATCH = 32
# A step sees one in this many of each example's pixels.
_THINNING = 4
# The share of examples that are shown without their crop, as they are for a draft.
_UNZOOMED = 0.25
# Without noise on what describes a proposal, the network learns its few examples by heart.
_NOISE = 0.1


def train_arbiter(stills: Path, output: Path, visits: int, device: str = "auto", seed: int = 0) -> Iterator[float]:
    """Rehearses on `visits` photos in turn, and yields the loss of the shipped arbiter, which steers, after each.

    Then it fits a new one to all the examples, and writes its weights.
    """
    photos, outlines = read_stills(stills)
    placer, random, shipped = Placer(outlines), np.random.default_rng(seed), shipped_arbiter()
    labelled = [(photo, placed) for photo in photos if (placed := placer.on(photo))]
    if not labelled:
        raise InputError(f"no outline in {stills / 'outlines.json'} lies on an object of its photos")
    engines = {quality: Engine(quality=quality, device=device) for quality in {*_QUALITIES[:visits]}}
    examples: list[Example] = []
    for visit, quality in zip(range(visits), cycle(_QUALITIES)):
        photo, truths = _scaled(*labelled[visit % len(labelled)], random.choice(_SCALES))
        segmenter = engines[quality]._pipeline(Size(*photo.shape[:2])).segmenter
        assert isinstance(segmenter, Sam2Segmenter)
        rehearsal = Rehearsal(segmenter, photo, shipped, random)
        for number in random.permutation(len(truths))[:_MOST_OBJECTS]:
            disputes = rehearsal.on(truths[number], truths[:number] + truths[number + 1 :])
            examples += [example_of(evidence, truth, random) for evidence, truth in disputes]
        yield loss_on(shipped, examples[-_BATCH:]) if examples else 0
    if not examples:
        raise InputError(f"the robots found nothing to correct in {stills}: it needs more or larger objects")
    torch.manual_seed(seed)
    fit(arbiter := Arbiter(), examples, len(examples))
    save_file(arbiter.state_dict(), output)


def _scaled(photo: np.ndarray, outlines: list[np.ndarray], scale: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """The photo, and each outline as a bool mask."""
    height, width = (round(scale * side) for side in photo.shape[:2])
    masks = []
    for points in outlines:
        # Filling takes in the outline's own pixels, which at four times the size hardly count.
        filled = np.zeros((4 * height, 4 * width), np.uint8)
        cv2.fillPoly(filled, [np.rint(4 * scale * points - 0.5).astype(np.int32)], (255,))
        masks.append(resize(filled, (height, width)) > 127)
    return resize(photo, (height, width)), masks


def _stacked(examples: Sequence[Example]) -> list[Tensor]:
    rows = [(*example.exhibits, example.wrong, example.weights) for example in examples]
    return [torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)]


@torch.no_grad()
def loss_on(arbiter: Arbiter, examples: Sequence[Example]) -> float:
    *exhibits, wrong, weights = _stacked(examples)
    return F.binary_cross_entropy_with_logits(arbiter(*exhibits), wrong, weights, reduction="sum").item() / len(
        examples
    )


def fit(arbiter: Arbiter, examples: Sequence[Example], steps: int) -> None:
    columns = _stacked(examples)
    optimizer = torch.optim.AdamW(arbiter.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps + 1, pct_start=0.1)
    for step in range(steps):
        chosen, some = torch.randint(len(examples), (_BATCH,)), slice(step % _THINNING, None, _THINNING)
        circumstances, traits, seen, votes, cues, wrong, weights = columns
        seen, votes, wrong, weights = (x[..., some][chosen] for x in (seen, votes, wrong, weights))
        shown = 1 - traits[chosen][..., ZOOMED_TRAIT, None] * (torch.rand(_BATCH, 1, 1) < _UNZOOMED)
        described = _blurred(circumstances[chosen]), _blurred(traits[chosen])
        logits = arbiter(*described, seen * shown, votes * shown[:, None], cues[:, some][chosen])
        loss = F.binary_cross_entropy_with_logits(logits, wrong, weights, reduction="sum") * _THINNING / _BATCH
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(arbiter.parameters(), 0.3)
        optimizer.step()
        schedule.step()


def _blurred(values: Tensor) -> Tensor:
    return values + _NOISE * torch.randn_like(values)
