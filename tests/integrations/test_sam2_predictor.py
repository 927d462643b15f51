"""Code written for Meta's video predictor."""

import numpy as np
import pytest
import torch

from gis_engine.errors import InputError
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.integrations.sam2 import SAM2VideoPredictor, build_sam2_video_predictor, predictor
from tests.toy_model import SIDE, row, toy_engine, toy_frames


@pytest.fixture
def toy():
    made = SAM2VideoPredictor(toy_engine())
    return made, made.init_state(toy_frames(8))


def rows_of(logits):
    return [np.unique((plane[0] > 0).nonzero()[:, 0]).tolist() for plane in logits]


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({}, [2, 3, 4, 5, 6, 7]),
        ({"reverse": True}, [2, 1, 0]),
        ({"start_frame_idx": 0, "max_frame_num_to_track": 3}, [0, 1, 2, 3]),
        ({"start_frame_idx": 7, "max_frame_num_to_track": 3, "reverse": True}, [7, 6, 5, 4]),
        ({"start_frame_idx": 0, "reverse": True}, []),
    ],
)
def test_frames_come_in_order_with_every_object(toy, options, frames):
    made, state = toy
    made.add_new_mask(state, 5, "late", row(1, 7).mask)
    made.add_new_mask(state, 2, 0, torch.from_numpy(row(1, 3).mask))
    for _ in range(2):
        found = list(made.propagate_in_video(state, **options))
        assert [frame for frame, _, _ in found] == frames
        assert all(ids == ["late", 0] and rows_of(logits) == [[7], [3]] for _, ids, logits in found)
        assert all(logits.shape == (2, 1, SIDE, SIDE) for _, _, logits in found)


def test_masks_may_overlap_unless_asked_not_to(toy):
    made, state = toy
    made.add_new_mask(state, 0, 1, row(1, 3).mask | row(1, 4).mask)
    made.add_new_mask(state, 0, 2, row(1, 4).mask)
    assert all(rows_of(logits) == [[3, 4], [4]] for _, _, logits in made.propagate_in_video(state))
    made.non_overlap_masks = True
    assert all((logits > 0).sum(0).max() == 1 for _, _, logits in made.propagate_in_video(state))


def test_points_replace_earlier_ones_unless_asked_not_to(toy):
    made, state = toy
    made.add_new_points_or_box(state, 1, 0, [[2, 3]], [1])
    assert rows_of(made.add_new_points_or_box(state, 1, 0, np.array([[2.0, 5]]), np.array([1]))[2]) == [[5]]
    assert rows_of(made.add_new_points(state, 1, 0, [[2, 99]], [1], clear_old_points=False)[2]) == [[5, SIDE - 1]]
    made.add_new_points(state, 1, 1, [[2 / SIDE, 5 / SIDE]], [1], normalize_coords=False)
    assert rows_of(made.add_new_points(state, 1, 0, [[2, 5]], [0], clear_old_points=False)[2]) == [[SIDE - 1], [5]]
    with pytest.raises(ValueError, match="a label each"):
        made.add_new_points(state, 1, 2, [[2, 5]], [1, 1])
    assert state["obj_ids"] == [0, 1]


def test_clearing_removing_and_resetting(toy):
    made, state = toy
    for frame, object_id, y in (0, 1, 2), (4, 1, 3), (0, 2, 6):
        made.add_new_mask(state, frame, object_id, row(1, y).mask)
    assert rows_of(list(made.propagate_in_video(state))[-1][2]) == [[3], [6]]
    made.clear_all_prompts_in_frame(state, 4, 1)
    assert rows_of(list(made.propagate_in_video(state))[-1][2]) == [[2], [6]]
    ids, ((frame, logits),) = made.remove_object(state, 1)
    assert (ids, frame, rows_of(logits)) == ([2], 0, [[6]]) and made.remove_object(state, 9) == ([2], [])
    made.reset_state(state)
    with pytest.raises(RuntimeError, match="add them first"):
        next(made.propagate_in_video(state))


def test_the_size_is_read_from_the_name(monkeypatch):
    models = []
    monkeypatch.setattr(predictor, "Engine", lambda model, *_: models.append(model) or toy_engine())
    overrides = ["++model.non_overlap_masks=true"]
    assert build_sam2_video_predictor(
        "configs/sam2.1/sam2.1_hiera_b+.yaml", hydra_overrides_extra=overrides
    ).non_overlap_masks
    assert not SAM2VideoPredictor.from_pretrained("facebook/sam2.1-hiera-small").non_overlap_masks
    assert models == ["sam2-base-plus", "sam2-small"]
    with pytest.raises(InputError, match="four sizes"):
        build_sam2_video_predictor("sam2_hiera_l.yaml")


def test_a_box_and_a_click_with_the_real_model(engine, clip):
    made, (ys, xs) = SAM2VideoPredictor(engine), np.nonzero(clip.labels[0] == 1)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        state = made.init_state(clip.frames[:2])
        made.add_new_points_or_box(state, 0, 1, box=[xs.min(), ys.min(), xs.max(), ys.max()])
        made.add_new_points_or_box(state, 0, 2, [(2, 2), np.argwhere(clip.labels[0] == 2).mean(0)[::-1]], [0, 1])
        *_, (frame, ids, logits) = made.propagate_in_video(state)
    assert (
        min(
            region_similarity(x[0].cpu().numpy() > 0, clip.labels[frame] == i) for i, x in zip(ids, logits, strict=True)
        )
        > 0.8
    )
