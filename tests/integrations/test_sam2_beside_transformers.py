"""One script written for Meta's predictor, run on ours and on SAM 2.1 in transformers."""

import numpy as np
import pytest
import torch

from gis_engine.evaluation.made_clips import aquarium
from gis_engine.integrations.sam2 import SAM2VideoPredictor
from gis_engine.models.sam2.variants import VARIANTS

transformers = pytest.importorskip("transformers")

from tests.models.sam2.test_oracle import SIDE, SIZE, oracle, oracle_session  # noqa: E402


class TransformersPredictor:
    """Meta's names for transformers' calls. The order of frames, the ids and the logits are all its own."""

    def __init__(self):
        repository, revision, _ = VARIANTS["sam2"]
        self.processor = transformers.Sam2VideoProcessor.from_pretrained(repository, revision=revision)
        self.model, self.processor.target_size = oracle("sam2"), SIDE
        self.init_state = oracle_session

    def add_new_mask(self, state, frame_idx, obj_id, mask):
        return self._add(state, frame_idx, obj_id, input_masks=mask)

    def add_new_points_or_box(self, state, frame_idx, obj_id, box):
        return self._add(state, frame_idx, obj_id, input_boxes=[[box]])

    def propagate_in_video(self, state, **options):
        return map(self._output, self.model.propagate_in_video_iterator(state, **options))

    def _add(self, state, frame, object_id, **inputs):
        self.processor.add_inputs_to_inference_session(state, frame, object_id, **inputs)
        return self._output(self.model(state, frame_idx=frame))

    def _output(self, output):
        (logits,) = self.processor.post_process_masks([output.pred_masks], [SIZE], binarize=False)
        return output.frame_idx, output.object_ids, logits


def script(predictor, clip):
    state, (ys, xs) = predictor.init_state(clip.frames), np.nonzero(clip.labels[1] == 2)
    yield predictor.add_new_mask(state, frame_idx=1, obj_id=7, mask=clip.labels[1] == 1)
    box = [int(x) for x in (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)]
    yield predictor.add_new_points_or_box(state, frame_idx=1, obj_id=0, box=box)
    yield from predictor.propagate_in_video(state)
    yield from predictor.propagate_in_video(state, reverse=True)
    yield from predictor.propagate_in_video(state, start_frame_idx=1, max_frame_num_to_track=1)
    yield from predictor.propagate_in_video(state, start_frame_idx=0, reverse=True)


def test_the_same_frames_ids_and_shapes(engine):
    clip = aquarium(4, SIZE)
    with torch.inference_mode():
        ours, theirs = (
            [(frame, list(ids), logits.cpu()) for frame, ids, logits in script(predictor, clip)]
            for predictor in (SAM2VideoPredictor(engine), TransformersPredictor())
        )
    assert [frame for frame, _, _ in theirs] == [1, 1, 1, 2, 3, 1, 0, 1, 2]
    for (*said, logits), (*expected, reference) in zip(ours, theirs, strict=True):
        assert (said, logits.shape, logits.dtype) == (expected, reference.shape, reference.dtype)
        shared, either = (logits > 0) & (reference > 0), (logits > 0) | (reference > 0)
        assert (shared.sum((1, 2, 3)) / either.sum((1, 2, 3))).min() > 0.85
