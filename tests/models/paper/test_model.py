"""What the golden values do not cover."""

import cv2
import numpy as np
import pytest
import torch

from gis_engine import Absent, Box, Click, Engine, Mask, Scribble
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.masks.drawing import labels_from_logits
from gis_engine.models.base import ConditioningFrame
from gis_engine.models.paper import stages
from gis_engine.models.paper.checkpoint import save_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.inputs import Canvas
from gis_engine.models.paper.neighbor import neighbor_module
from gis_engine.models.paper.network import Network
from gis_engine.models.paper.segmenter import consulted
from gis_engine.models.paper.transfer import Memory, Transfer
from gis_engine.prompts import Size


@pytest.mark.parametrize(
    ("size", "padded", "corner"),
    [((480, 854), (512, 864), (16, 5)), ((33, 64), (64, 96), (15, 16)), ((5, 31), (32, 32), (13, 0))],
)
def test_padding_reflects_and_comes_off_exactly(size, padded, corner):
    canvas, mask = Canvas(Size(*size)), np.random.default_rng(0).random(size) < 0.5
    top, left = corner
    margins = top, padded[0] - size[0] - top, left, padded[1] - size[1] - left
    expected = cv2.copyMakeBorder(mask.view(np.uint8), *margins, cv2.BORDER_REFLECT_101)
    assert np.array_equal(canvas.pad(mask[..., None])[..., 0], expected)
    assert (labels_from_logits([1], 8.0 * expected[None] - 4, canvas.view, Size(*size)) == mask).all()


def test_large_videos_work_at_480p():
    assert Canvas(Size(2160, 3840)).size == (480, 853)
    assert Canvas(Size(1920, 1080)).size == (853, 480)


def test_the_first_annotated_frame_and_the_two_nearest_are_consulted():
    frames = {frame: ConditioningFrame(None, turn) for turn, frame in enumerate([50, 12, 4, 9, 30])}
    assert consulted(frames, 28) == (12, 30, 50)
    assert consulted(frames, 8) == (4, 9, 50)
    frames[12] = ConditioningFrame(None, 9)
    assert consulted(frames, 8) == (9, 12, 50)


def test_r_score():
    remember, reliability = (
        stages.Remember(Network(Config(width=4))),
        torch.tensor([[[0.2, 0.4], [0.6, 1.0]]] * 2),
    )
    logits = torch.full((2, 16, 16), -5.0)
    assert remember(logits, reliability)[1].score.tolist() == pytest.approx([0.55] * 2)
    logits[0, :8, :8] = logits[1, :8, 8:] = 5
    assert remember(logits, reliability)[1].score.tolist() == pytest.approx([(0.55 + 0.3) / 2] * 2)


@pytest.mark.parametrize("kind", ["ldm", "ltm"])
def test_local_modules_follow_the_supplement(kind):
    torch.manual_seed(0)
    neighbor, target, probability = (
        0.3 * torch.randn(1, 9, 16, 8),
        0.3 * torch.randn(1, 9, 16, 8),
        torch.rand(2, 9, 16) ** 9,
    )
    tokens = torch.cartesian_prod(torch.arange(9), torch.arange(16))
    near = (tokens[:, None] - tokens).abs().amax(-1) <= 6
    p, q, values = target.view(-1, 8), neighbor.view(-1, 8), probability.flatten(1)
    if kind == "ldm":
        distance = 1 - 2 / (1 + torch.cdist(p, q).square().exp())
        expected = distance.where(near & (values[:, None] > 0.5), 1).amin(-1)
    else:
        expected = values @ (p @ q.T).where(near, -torch.inf).softmax(0).T
    result = neighbor_module(Config(kind, width=4))((neighbor,), (target,), probability)
    torch.testing.assert_close(result.flatten(1), expected, atol=1e-5, rtol=0)


@torch.no_grad()
def test_objects_that_consult_different_frames_do_not_disturb_each_other():
    torch.manual_seed(0)
    transfer, keys, features = Transfer(8, 4), torch.randn(3, 1, 5, 6, 4), torch.randn(2, 2, 5, 6, 8)
    both = Memory(*map(torch.cat, zip(*map(transfer.memorise, keys[:2], features), strict=True)))
    together = transfer(both._replace(usable=torch.eye(2, dtype=torch.bool)), keys[2], keys[2])
    for k in range(2):
        alone = transfer(transfer.memorise(keys[k], features[k, k, None]), keys[2], keys[2])
        torch.testing.assert_close([x[k] for x in together], [x[0] for x in alone])


@pytest.mark.parametrize("kind", ["iap", "ldm", "ltm"])
def test_every_prompt_works_with_every_variant(tmp_path, kind):
    torch.manual_seed(0)
    save_network(Network(Config(kind, width=4)), tmp_path / "a.safetensors")
    engine, clip = Engine("paper", tmp_path / "a.safetensors"), aquarium(5, Size(45, 71))
    session, given = engine.open(clip.frames), clip.labels[2] == 1
    labels = session.annotate(
        2, [Mask(3, given), Box(17, (1, 30, 20, 44)), Click(700, (60, 40)), Scribble(9, [(2, 2), (9, 2)])]
    )
    assert ((labels == 3) == given).all()
    assert (labels[40, 60], labels[2, 5]) == (700, 9)
    assert not (labels[:29] == 17).any()
    assert [result.frame for result in session.propagate()] == [1, 0, 3, 4]
    assert 3 not in session.annotate(4, Absent(3))
    assert all(0 <= result.score <= 1 for result in session.propagate())
    assert engine.track(clip.frames[0], clip.labels[0]).step(clip.frames[1]).labels.shape == (45, 71)
