"""Meta's video predictor: its methods, their arguments and what they return."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from gis_engine import Engine
from gis_engine.errors import InputError
from gis_engine.hosting import Crop, VideoLike, check_frame
from gis_engine.integrations.sam2.layers import Layers
from gis_engine.integrations.sam2.points import Outliner, as_array, read_points

State = dict[str, Any]
# The frame, the objects' ids, and their logits `[N, 1, height, width]`.
Output = tuple[int, list[Hashable], Tensor]

# By the end of a config's or a repository's name.
_MODELS = {"t|tiny": "sam2", "s|small": "sam2-small", r"b\+|base.plus": "sam2-base-plus", "l|large": "sam2-large"}


def build_sam2_video_predictor(
    config_file: str | os.PathLike[str],
    ckpt_path: str | os.PathLike[str] | None = None,
    device: str | torch.device = "auto",
    mode: str = "eval",
    hydra_overrides_extra: Sequence[str] = (),
    apply_postprocessing: bool = True,
    vos_optimized: bool = False,
    **options: Any,
) -> "SAM2VideoPredictor":
    """Only the config's name is read, for the model's size. Further `options` go to `Engine`."""
    name = os.fspath(config_file)
    model = next((x for size, x in _MODELS.items() if re.search(rf"2\.1.hiera.({size})(\.yaml)?$", name)), None)
    if model is None:
        raise InputError(f"{name} is not one of SAM 2.1's four sizes, such as sam2.1_hiera_t.yaml")
    overrides = dict(each.lstrip("+").partition("=")[::2] for each in hydra_overrides_extra)
    apart = options.pop("non_overlap_masks", overrides.get("model.non_overlap_masks", "").lower() == "true")
    return SAM2VideoPredictor(Engine(model, ckpt_path, device, **options), apart)


class SAM2VideoPredictor:
    """With `non_overlap_masks`, each pixel's logits are above 0 for one object at most."""

    def __init__(self, engine: Engine, non_overlap_masks: bool = False) -> None:
        self._engine, self.non_overlap_masks, self.device = engine, non_overlap_masks, engine.device

    @classmethod
    def from_pretrained(cls, model_id: str, **options: Any) -> "SAM2VideoPredictor":
        """`model_id` is such as `facebook/sam2.1-hiera-tiny`."""
        return build_sam2_video_predictor(model_id, **options)

    def init_state(
        self,
        video_path: VideoLike,
        offload_video_to_cpu: bool = False,
        offload_state_to_cpu: bool = False,
        async_loading_frames: bool = False,
    ) -> State:
        """Frames are read when they are needed and results are kept on the host, whatever the three options say."""
        layers = Layers(lambda: self._engine.open(video_path))
        (height, width), frames = layers.sessions[0].size, len(layers.sessions[0])
        sizes = {"num_frames": frames, "video_height": height, "video_width": width}
        return {**sizes, "device": self.device, "obj_ids": [], "_layers": layers, "_points": {}, "_last": (None,) * 3}

    def add_new_points_or_box(
        self,
        inference_state: State,
        frame_idx: int,
        obj_id: Hashable,
        points: Any = None,
        labels: Any = None,
        clear_old_points: bool = True,
        normalize_coords: bool = True,
        box: Any = None,
    ) -> Output:
        """Without `normalize_coords`, coordinates go from 0 to 1."""
        state, layers = inference_state, inference_state["_layers"]
        session, key = layers.sessions[0], (obj_id, check_frame(layers.sessions[0].video, frame_idx))
        if (points is None) != (labels is None) or (points is None and box is None):
            raise InputError("give points with their labels, or a box, or both")
        if box is not None and not clear_old_points:
            raise InputError("a box must come before any points: pass clear_old_points=True")
        new = read_points(points, labels, box, session.size, normalize_coords)
        if key in state["_points"]:
            base, old = state["_points"][key]
        else:
            known = layers.logits(frame_idx, obj_id) > 0 if obj_id in layers.given else np.zeros(session.size, bool)
            base, old = Crop.of(known), []
        everything = new if clear_old_points else old + new
        # A run of clicks on one frame encodes it once, and reads each click once.
        last_frame, encoded, outliner = state["_last"]
        encoded = encoded if last_frame == frame_idx else self._engine.encode(session.frame(frame_idx))
        if outliner is None or outliner.base is not base or outliner.read != everything[: len(outliner.read)]:
            outliner = Outliner(self._engine.track(encoded), base)
        mask = outliner.outline(everything)
        state["_last"], state["_points"][key] = (frame_idx, encoded, outliner), (base, everything)
        return self._give(state, frame_idx, obj_id, mask)

    add_new_points = add_new_points_or_box

    def add_new_mask(self, inference_state: State, frame_idx: int, obj_id: Hashable, mask: Any) -> Output:
        """mask `[height, width]`; one of another size is resized."""
        session, shares = inference_state["_layers"].sessions[0], (as_array(mask) > 0).astype(np.float32)
        if shares.ndim != 2 or not shares.size:
            raise InputError(f"a mask must be [height, width], not {list(shares.shape)}")
        inference_state["_points"].pop((obj_id, check_frame(session.video, frame_idx)), None)
        pixels = cv2.resize(shares, session.size[::-1], interpolation=cv2.INTER_AREA) >= 0.5
        return self._give(inference_state, frame_idx, obj_id, Crop.of(pixels))

    def propagate_in_video(
        self,
        inference_state: State,
        start_frame_idx: int | None = None,
        max_frame_num_to_track: int | None = None,
        reverse: bool = False,
    ) -> Iterator[Output]:
        """From the start frame, which is by default the first with a prompt, and which is yielded too."""
        layers, length = inference_state["_layers"], inference_state["num_frames"]
        if not layers.given or not all(layers.given.values()):
            raise RuntimeError("every object needs points or a mask, and there must be one: add them first")
        start = min(map(min, layers.given.values())) if start_frame_idx is None else start_frame_idx
        start = check_frame(layers.sessions[0].video, start)
        # As in SAM 2, going back from frame 0 gives nothing.
        frames = (range(start, -1, -1) if start else range(0)) if reverse else range(start, length)
        for frame in layers.track(frames[: length if max_frame_num_to_track is None else max_frame_num_to_track + 1]):
            yield self._output(inference_state, frame)

    def clear_all_prompts_in_frame(
        self, inference_state: State, frame_idx: int, obj_id: Hashable, need_output: bool = True
    ) -> Output | None:
        inference_state["_points"].pop((obj_id, frame_idx), None)
        inference_state["_layers"].given.get(obj_id, {}).pop(frame_idx, None)
        return self._output(inference_state, frame_idx) if need_output else None

    def remove_object(
        self, inference_state: State, obj_id: Hashable, strict: bool = False, need_output: bool = True
    ) -> tuple[list[Hashable], list[tuple[int, Tensor]]]:
        """The ids that are left, and their logits on each frame where this object had prompts."""
        state, layers = inference_state, inference_state["_layers"]
        if obj_id not in layers.given:
            if strict:
                raise RuntimeError(f"there is no object {obj_id!r}; the objects are {state['obj_ids']}")
            return state["obj_ids"], []
        frames = sorted(layers.given[obj_id])
        layers.remove(obj_id)
        state["obj_ids"] = list(layers.given)
        state["_points"] = {key: value for key, value in state["_points"].items() if key[0] != obj_id}
        return state["obj_ids"], [self._output(state, frame)[::2] for frame in frames if need_output and layers.given]

    def reset_state(self, inference_state: State) -> None:
        """Forget every object. Encoded frames are kept."""
        for obj_id in list(inference_state["obj_ids"]):
            self.remove_object(inference_state, obj_id, need_output=False)

    def _apply_non_overlapping_constraints(self, pred_masks: Tensor) -> Tensor:
        """Meta's own tools call this. Of logits `[N, 1, H, W]`, all but each pixel's highest fall to -10 or less."""
        rows = torch.arange(len(pred_masks), device=pred_masks.device).view(-1, 1, 1, 1)
        return pred_masks.where(rows == pred_masks.max(0).indices, pred_masks.clamp(max=-10))

    def _give(self, state: State, frame: int, obj_id: Hashable, mask: Crop) -> Output:
        state["_layers"].given.setdefault(obj_id, {})[int(frame)] = mask
        state["obj_ids"] = list(state["_layers"].given)
        return self._output(state, frame)

    def _output(self, state: State, frame: int) -> Output:
        planes = [torch.from_numpy(state["_layers"].logits(frame, obj_id)) for obj_id in state["obj_ids"]]
        logits = torch.empty(
            len(planes), 1, state["video_height"], state["video_width"], dtype=torch.float32, device=self.device
        )
        for row, plane in zip(logits, planes, strict=True):
            row[0] = plane
        apart = self.non_overlap_masks and len(planes) > 1
        return frame, state["obj_ids"], self._apply_non_overlapping_constraints(logits) if apart else logits
