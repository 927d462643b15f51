"""SAM 2.1 in transformers under a click robot, prompted as Meta's own predictor does it."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from gis_engine.errors import WeightsError
from gis_engine.evaluation.clicks import Steer, Subject
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.prompts import Click, Scribble

# Meta's predictor holds the last logits to this range before it feeds them back.
_LOGIT_LIMIT = 32


def baseline_for(model: str, device: torch.device) -> dict[str, Subject]:
    """SAM 2.1 in the same size as the model, or else tiny, by name. It is left out unless the `peer` extra is there."""
    if not (find_spec("transformers") and find_spec("torchvision")):
        return {}
    return {"transformers": TransformersSubject(model if model in VARIANTS else "sam2", device)}


class TransformersSubject:
    """See `Subject`. Each call has all the points so far, and the last logits. A stroke is its ends and its middle."""

    def __init__(self, model: str, device: torch.device) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        repository, revision, _ = VARIANTS[model]
        try:
            self._model: Any = transformers.Sam2Model.from_pretrained(repository, revision=revision)
            self._processor: Any = transformers.Sam2Processor.from_pretrained(repository, revision=revision)
        except OSError as error:
            raise WeightsError(f"transformers cannot load {repository}: connect once") from error
        self._model.to(device)
        self._device = device

    @torch.inference_mode()
    def __call__(self, picture: np.ndarray) -> Callable[[], Steer]:
        pixels = self._processor(images=picture, input_data_format="channels_last", return_tensors="pt").pixel_values
        embeddings = self._model.get_image_embeddings(pixels.to(self._device))
        scale = np.divide(pixels.shape[2:], picture.shape[:2])[::-1]

        def start() -> Steer:
            points: list[np.ndarray] = []
            labels: list[int] = []
            last: dict[str, torch.Tensor] = {}

            @torch.inference_mode()
            def steer(prompt: Click | Scribble) -> np.ndarray:
                path = np.reshape(prompt.point if isinstance(prompt, Click) else prompt.points, (-1, 2))
                new = path[sorted({0, len(path) // 2, len(path) - 1})]
                points.extend((new + 0.5) * scale - 0.5)
                labels.extend([int(not prompt.negative)] * len(new))
                output = self._model(
                    image_embeddings=embeddings,
                    input_points=torch.tensor(np.array(points), dtype=torch.float32, device=self._device)[None, None],
                    input_labels=torch.tensor(labels, device=self._device)[None, None],
                    # One point is ambiguous, so SAM gives three masks, and the surest is taken.
                    multimask_output=len(points) == 1,
                    **last,
                )
                logits = output.pred_masks[:, :, output.iou_scores.argmax()]
                last["input_masks"] = logits.clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT)
                enlarged = torch.nn.functional.interpolate(logits, picture.shape[:2], mode="bilinear")
                return (enlarged[0, 0] > 0).cpu().numpy()

            return steer

        return start
