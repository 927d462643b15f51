import cv2
import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from gis_engine.masks.drawing import draw_logits, labels_from_logits
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import FrameView, Plane
from gis_engine.models.blending import Blend
from gis_engine.models.paper.aggregation import aggregate, probabilities, to_log_odds, to_own_logits
from gis_engine.prompts import Size

sides = st.integers(1, 70)


@given(sides, sides, sides, sides, st.integers(1, 3), st.integers(0, 99))
def test_cropped_drawing_matches_enlarging_everything(rows, columns, height, width, objects, seed):
    coarse = torch.randn(1, objects, 4, 4, generator=torch.Generator().manual_seed(seed))
    odds = (6 * F.interpolate(coarse, (rows, columns), mode="bicubic") - 4.5).clamp(-15, 15)
    enlarged = F.pad(F.interpolate(odds, (height, width), mode="bilinear")[0], (0, 0, 0, 0, 1, 0))
    top = enlarged.topk(2, 0).values
    labels = labels_from_logits(range(1, objects + 1), odds[0].numpy(), FrameView(), Size(height, width))
    # OpenCV 4 places a sample only to a 32nd of a cell, across which two planes can differ by 60 / 32 more.
    margin = 0.5 + 60 / 32 * cv2.__version__.startswith("4.")
    assert (labels == enlarged.argmax(0).numpy())[(top[0] - top[1] > margin).numpy()].all()


@given(st.integers(1, 5), st.integers(0, 99))
def test_the_papers_aggregation_is_by_odds(objects, seed):
    logits = 8 * torch.randn(objects, 6, 6, generator=torch.Generator().manual_seed(seed))
    logits[0, 0, :2] = torch.tensor([-1024, 1024])
    alone = logits.double().sigmoid()
    everything = torch.cat([(1 - alone).prod(0, keepdim=True), alone]).clamp(2**-23, 1 - 2**-23)
    odds = everything / (1 - everything)
    np.testing.assert_allclose(
        probabilities(to_log_odds(to_own_logits(aggregate(logits)))), odds / odds.sum(0), atol=1e-5
    )


shares = st.floats(-0.3, 0.4)
views = st.builds(FrameView, st.tuples(shares, shares), st.tuples(st.floats(0.3, 1.5), st.floats(0.3, 1.5)))
planes = st.builds(Plane, st.tuples(st.integers(8, 40), st.integers(8, 40)), views)


def centres(plane):
    """Each sample's y and x, in shares of the frame."""
    steps = [(np.arange(n) + 0.5) / n for n in plane.shape]
    return np.meshgrid(*(a + b * step for a, b, step in zip(*plane.view, steps, strict=True)), indexing="ij")


@given(planes, planes)
def test_a_prediction_means_the_same_in_any_view(source, target):
    (ys, xs), (target_ys, target_xs) = centres(source), centres(target)
    found = PredictedMask.of((3 * ys - 2 * xs + 1).astype(np.float32), source).logits_on(target)
    within = (ys.min() < target_ys) & (target_ys < ys.max()) & (xs.min() < target_xs) & (target_xs < xs.max())
    np.testing.assert_allclose(found[within], (3 * target_ys - 2 * target_xs + 1)[within], atol=0.02)
    (top, left), (height, width) = source.view
    beyond = (abs(target_ys - top - height / 2) > height / 2 + 1e-6) | (
        abs(target_xs - left - width / 2) > width / 2 + 1e-6
    )
    assert (found[beyond] == -10).all()


def test_a_zoomed_prediction_is_drawn_where_its_view_lies():
    mask = PredictedMask.of(np.full((32, 32), 3, np.float32), Plane((32, 32), FrameView((0.5, 0.25), (0.1, 0.2))))
    expected = np.zeros((100, 200), bool)
    expected[50:60, 50:90] = True
    assert ((draw_logits({1: mask}, 1, Size(100, 200)) > 0) == expected).all()


@given(st.integers(0, 99))
def test_blending_mixes_each_objects_probabilities_by_itself(seed):
    new, old = 7 * torch.randn(2, 3, 5, 5, generator=torch.Generator().manual_seed(seed)).clamp(-2, 2)
    weight = torch.tensor([0.2, 0.7, 1])
    inside, outside = (
        torch.lerp((sign * old.double()).sigmoid(), (sign * new.double()).sigmoid(), weight[:, None, None].double())
        for sign in (2, -2)
    )
    torch.testing.assert_close(Blend()(new, old, weight), ((inside / outside).log() / 2).float(), atol=1e-3, rtol=0)
