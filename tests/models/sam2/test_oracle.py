"""With every approximation off, the engine computes what transformers' Sam2VideoModel does.

Both sides work at 384 pixels, where a frame's memory attention costs a fiftieth of that at 1024, and the encoder's
windows still need padding. GIS_ORACLE_MODELS and GIS_ORACLE_SIDE choose other models and another size.
"""

import os
from dataclasses import replace
from functools import cache
from itertools import islice

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gis_engine import Engine, Mask
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.models.sam2.points import PointPrompts, point_arrays
from gis_engine.models.sam2.settings import PUBLISHED
from gis_engine.models.sam2.spec import Sam2Checkpoint
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.prompts import Size
from gis_engine.raster_prompts import NO_PIXELS

transformers = pytest.importorskip("transformers")
MODELS = os.environ.get("GIS_ORACLE_MODELS", "sam2 sam2-base-plus").split()
SIDE = int(os.environ.get("GIS_ORACLE_SIDE", "384"))
SIZE, SETTINGS = Size(SIDE, SIDE), replace(PUBLISHED, grids=((SIDE // 16,) * 2,))
TRACKED, LAST = 10, 21


@cache
def oracle(model):
    repository, revision, _ = VARIANTS[model]
    config = transformers.Sam2VideoConfig.from_pretrained(repository, revision=revision)
    config.image_size = config.prompt_encoder_config.image_size = SIDE
    config.memory_attention_rope_feat_sizes = [SIDE // 16] * 2
    config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
    return transformers.Sam2VideoModel.from_pretrained(repository, revision=revision, config=config).eval()


def oracle_session(frames):
    pixels = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return transformers.Sam2VideoInferenceSession((pixels - mean) / deviation, SIDE, SIDE, dtype=torch.float32)


@pytest.fixture(scope="module")
def square_clip():
    return aquarium(LAST + 1, SIZE)


@pytest.mark.parametrize("model", MODELS)
def test_two_objects_between_two_prompted_frames(model, square_clip, monkeypatch):
    """The memory holds six recent frames, so it is full from frame 7 and evicts from frame 8."""
    session = Engine(model, device="cpu", quality=SETTINGS, precision="fp32").open(square_clip.frames)
    for frame in LAST, 0:
        session.annotate(frame, [Mask(k, square_clip.labels[frame] == k) for k in (1, 2)])
    results = list(islice(session.propagate(), TRACKED))
    assert [result.frame for result in results] == list(range(1, TRACKED + 1))

    network, theirs = oracle(model), oracle_session(square_clip.frames)
    # It rounds its memories to bf16, whatever its own precision.
    monkeypatch.setattr(torch, "bfloat16", torch.float32)
    for frame in LAST, 0:
        for k in 1, 2:
            mask = torch.from_numpy(square_clip.labels[frame] == k).float()[None, None]
            theirs.add_mask_inputs(theirs.obj_id_to_idx(k), frame, mask)
        theirs.obj_with_new_inputs = [1, 2]
        network(theirs, frame_idx=frame)
    for result in results:
        # Stored logits lie between -10 and 16.4, and are cropped to where they pass -5.
        expected = network(theirs, frame_idx=result.frame).pred_masks.clamp(-10, 32767 / 2000)
        for k, plane in enumerate(F.interpolate(expected, SIZE, mode="bilinear")[:, 0].numpy(), 1):
            assert (plane > 0).sum() > 500
            np.testing.assert_allclose(result.logits(k)[plane > -4], plane[plane > -4], atol=0.01, rtol=0)
            assert (result.logits(k)[plane <= -4] < -3.9).all()


@pytest.fixture(scope="module")
def first_frame(weights, square_clip):
    checkpoint = Sam2Checkpoint("sam2", weights, SETTINGS, False)
    features = checkpoint.stage("encode", SIZE)(torch.from_numpy(square_clip.frames[0])[None])
    return checkpoint.stage("decode", SIZE), features, oracle_session(square_clip.frames[:1])


@pytest.mark.parametrize("kind", ["click", "clicks", "box"])
def test_prompts_give_the_oracles_mask_among_our_candidates(square_clip, first_frame, kind):
    x, y, width, height = cv2.boundingRect((square_clip.labels[0] == 1).view(np.uint8))
    centre = np.array([[x + width // 2, y + height // 2]])
    prompts = {
        "click": PointPrompts(centre, NO_PIXELS),
        "clicks": PointPrompts(np.concatenate([centre, centre + np.array([26, 2])]), np.array([[340, 40]])),
        "box": PointPrompts(NO_PIXELS, NO_PIXELS, (x, y, x + width, y + height)),
    }[kind]
    points, kinds = map(torch.from_numpy, point_arrays(prompts, SIZE))
    stage, features, theirs = first_frame
    theirs.reset_tracking_data()
    given = {"point_coords": points[None, None, kinds < 4] * SIDE - 0.5, "point_labels": kinds[None, None, kinds < 4]}
    theirs.add_point_inputs(theirs.obj_id_to_idx(1), 0, given)
    theirs.obj_with_new_inputs = [1]
    expected = oracle("sam2")(theirs, frame_idx=0, run_mem_encoder=False).pred_masks[0]
    candidates, _ = stage(
        features, points[None], kinds[None], torch.zeros(1, SIDE // 4, SIDE // 4), torch.tensor([False])
    )
    assert (expected > 0).any()
    assert (candidates[0] - expected).abs().amax((1, 2)).min() < 2e-3
