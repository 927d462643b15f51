"""With the savings off, our layers compute what transformers' Sam2VideoModel does."""

import cv2
import numpy as np
import pytest
import torch

from gis_engine.evaluation.made_clips import aquarium
from gis_engine.models.base import Origin, Remembered
from gis_engine.models.sam2.model import Sam2Model
from gis_engine.models.sam2.network import Grid, Network
from gis_engine.models.sam2.points import Cue, cue_points
from gis_engine.models.sam2.settings import PUBLISHED
from gis_engine.models.sam2.stages import Annotate
from gis_engine.models.sam2.weights import REPOSITORY, Weights
from gis_engine.prompts import Size
from gis_engine.runtimes.torch_runtime import TorchRuntime
from gis_engine.torch_private import tree_map

transformers = pytest.importorskip("transformers")
SIZE = Size(1024, 1024)


@pytest.fixture(scope="module")
def oracle():
    return transformers.Sam2VideoModel.from_pretrained(REPOSITORY).eval()


@pytest.fixture(scope="module")
def square_clip():
    return aquarium(4, SIZE, fish=1)


@pytest.fixture(scope="module")
def ours(weights, square_clip):
    segmenter = Sam2Model(weights, PUBLISHED, TorchRuntime("cpu", "fp32")).segmenter(SIZE)
    return segmenter, [segmenter.encode(frame) for frame in square_clip.frames]


def oracle_session(frames):
    processor = transformers.Sam2VideoProcessor.from_pretrained(REPOSITORY)
    return processor, processor.init_video_session(video=frames, dtype=torch.float32)


def round_memories(tensor):
    """The oracle stores its memories in bf16, whatever its own precision."""
    return tensor.bfloat16().float() if tensor.ndim == 4 else tensor


def test_tracking_from_a_mask(oracle, ours, square_clip):
    mask = square_clip.labels[0] == 1
    processor, session = oracle_session(square_clip.frames)
    # It counts pointers' ages against the clip's length up to 16 frames; we always count against 16.
    session.processed_frames.update(dict.fromkeys(range(4, 16)))
    processor.add_inputs_to_inference_session(session, frame_idx=0, obj_ids=[1], input_masks=mask)
    expected = [oracle(session, frame_idx=t).pred_masks[0].float() for t in range(4)]

    segmenter, features = ours
    anchors = [{0: Remembered(segmenter.anchor(features[0], mask), 1)}]
    trail = segmenter.begin(Origin(0, 1, features[0], mask[None], anchors))
    for t in range(1, 4):
        trail = tree_map(round_memories, trail)
        prediction = segmenter.step(trail, features[t])
        assert (expected[t] > 0).sum() > 500
        torch.testing.assert_close(prediction.logits, expected[t], atol=0.03, rtol=0)
        trail, _ = segmenter.remember(trail, features[t], 2 * prediction.logits, prediction.notes)


@pytest.mark.parametrize("kind", ["click", "clicks", "box"])
def test_prompts_give_the_oracles_mask_among_our_candidates(
    weights, oracle, ours, square_clip, kind, first_frame_session
):
    x, y, width, height = cv2.boundingRect(square_clip.labels[0])
    centre, nothing = np.array([[x + width // 2, y + height // 2]]), np.zeros((0, 2), int)
    cue = {
        "click": Cue(centre, nothing, None),
        "clicks": Cue(np.concatenate([centre, centre + np.array([70, 5])]), np.array([[900, 100]]), None),
        "box": Cue(nothing, nothing, (x, y, x + width, y + height)),
    }[kind]
    points, kinds = cue_points(cue, SIZE)
    processor, session = first_frame_session
    session.reset_tracking_data()
    processor.add_inputs_to_inference_session(
        session,
        frame_idx=0,
        obj_ids=[1],
        input_points=[[(points[kinds < 4] * 1024 - 0.5).tolist()]],
        input_labels=[[kinds[kinds < 4].tolist()]],
    )
    expected = oracle(session, frame_idx=0, run_mem_encoder=False).pred_masks[0]
    network = Network(Weights.read(weights))
    stage = Annotate(network, Grid(network, PUBLISHED, 64, 64), PUBLISHED, trim=True)
    prompts = torch.from_numpy(points)[None], torch.from_numpy(kinds)[None]
    candidates, _ = stage.candidates(ours[1][0], *prompts, network.prompts.no_mask)
    assert (expected > 0).any()
    assert (candidates[0] - expected).abs().amax((1, 2)).min() < 2e-3


@pytest.fixture(scope="module")
def first_frame_session(square_clip):
    return oracle_session(square_clip.frames[:1])
