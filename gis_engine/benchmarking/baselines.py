"""What the engine is compared with: SAM 2.1 in transformers, and our own layers with every approximation off.

Both are slow, so they run on a clip's first frames only. Their cost grows until their memory holds seven frames
and then stays level, so the frames from there on give their speed on a clip of any real length.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from gis_engine.benchmarking.rounds import confirm_last_frame
from gis_engine.benchmarking.workload import Workload
from gis_engine.engine import Engine
from gis_engine.errors import BackendError, WeightsError
from gis_engine.io.video import Video
from gis_engine.models.sam2.settings import PUBLISHED
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.models.spec import WeightsPath
from gis_engine.prompts import Mask, Size
from gis_engine.raster_prompts import read_prompts
from gis_engine.runtimes.devices import PRECISIONS, choose_device, has_bf16_instructions

FRAMES_IN_MEMORY = 7


class Timing(NamedTuple):
    """A baseline's run. Times are seconds."""

    precision: str
    labels: list[np.ndarray]  # the first pass's, from frame 0
    setup: float  # for each frame, before tracking starts
    first_pass: list[float]  # for each tracked frame, in order
    later_round: list[float]

    def figures(self) -> dict[str, Any]:
        """On a clip too short to fill the memory, all frames count, which flatters the baseline."""

        def rate(seconds: list[float], setup: float) -> dict[str, Any]:
            counted = seconds[FRAMES_IN_MEMORY - 1 :] or seconds
            found = {"fps": 1 / (setup + mean(counted)), "frames": len(counted), "frame_seconds": seconds}
            return found | {"memory_full": len(seconds) >= FRAMES_IN_MEMORY}

        rates = {"first_pass": rate(self.first_pass, self.setup), "later_round": rate(self.later_round, 0)}
        return {"precision": self.precision, **rates}


class TransformersBaseline:
    """SAM 2.1 in transformers, keeping every frame's features, in bf16 unless the CPU would have to emulate that."""

    def __init__(self, model: str = "sam2", weights: WeightsPath = None, device: str = "auto") -> None:
        """`weights` serve if they are a copy of the model's hub repository."""
        try:
            import torchvision  # noqa: F401
            import transformers
        except ImportError as error:
            raise BackendError("SAM 2.1 needs transformers: in a clone, pip install '.[peer]'") from error
        transformers.logging.disable_progress_bar()
        self._device = choose_device(device)
        self._precision = "bf16" if self._device.type == "cuda" or has_bf16_instructions() else "fp32"
        self._dtype = PRECISIONS[self._precision]
        repository, revision, _ = VARIANTS[model]
        source = str(weights) if weights and Path(weights, "config.json").is_file() else repository
        try:
            self._model: Any = transformers.Sam2VideoModel.from_pretrained(source, revision=revision)
            self._processor: Any = transformers.Sam2VideoProcessor.from_pretrained(source, revision=revision)
        except OSError as error:
            raise WeightsError(f"transformers cannot load {source}: connect once, or pass its folder") from error
        self._model.to(self._device, self._dtype)

    def track(self, video: Video, masks: dict[int, np.ndarray]) -> Iterator[np.ndarray]:
        """Label maps from frame 0 on. Every frame is read and resized before this returns, as it requires."""
        return self._round(self._open(video, 1), video.size, 0, masks)

    def time(self, workload: Workload) -> Timing:
        """The prompts must be masks. The later round goes back from the last frame, over features that it has kept."""
        with closing(workload._replace(frames=2).open()) as video:
            masks = {i: mask.full() for i, mask in read_prompts(workload.prompts, video.size).masks.items()}
            list(self.track(video, masks))
        start = time.perf_counter()
        with closing(workload.open()) as video:
            session = self._open(video, len(video))
        setup = (time.perf_counter() - start) / workload.frames
        labels, first_pass = _each_timed(self._round(session, video.size, 0, masks))
        last = {i: labels[-1] == i for i in masks}
        _, later_round = _each_timed(self._round(session, video.size, workload.frames - 1, last))
        return Timing(self._precision, labels, setup, first_pass[1:], later_round[1:-1])

    def _open(self, video: Video, frames_cached: int) -> Any:
        return self._processor.init_video_session(
            video=np.stack([video.read(index) for index in range(len(video))]),
            inference_device=self._device,
            max_vision_features_cache_size=frames_cached,
            dtype=self._dtype,
        )

    def _round(self, session: Any, size: Size, frame: int, masks: dict[int, np.ndarray]) -> Iterator[np.ndarray]:
        """Forward from frame 0, and backward from any other."""
        self._processor.add_inputs_to_inference_session(session, frame, [*masks], input_masks=[*masks.values()])
        ids = np.array([0, *masks], np.int32)

        def labels(output: Any) -> np.ndarray:
            (logits,) = self._processor.post_process_masks([output.pred_masks], [size], binarize=False)
            best, row = logits[:, 0].max(0)
            return ids[((row + 1) * (best > 0)).cpu().numpy()]

        return map(labels, self._model.propagate_in_video_iterator(session, start_frame_idx=frame, reverse=frame > 0))


class DenseBaseline:
    """Our own layers at 1024x1024, on every token and with SAM 2.1's full memory. It still caches features."""

    def __init__(self, **arguments: Any) -> None:
        """`arguments` are those of `Engine`, but for the quality."""
        self._engine = Engine(**arguments, quality=PUBLISHED)

    def time(self, workload: Workload) -> Timing:
        with self._engine.open(workload.open()) as session:
            session.annotate(0, workload.prompts)
            list(islice(session.propagate(), 1))
        with self._engine.open(workload.open()) as session:
            first = session.annotate(0, workload.prompts)
            labels, first_pass = _each_timed(result.labels for result in session.propagate())
            confirm_last_frame(session)
            _, later_round = _each_timed(result.labels for result in session.propagate())
        return Timing(self._engine.precision, [first, *labels], 0, first_pass, later_round)


def from_masks(workload: Workload, frames: int, labels: np.ndarray, objects: Iterable[int]) -> Workload:
    """A baseline's share of a workload: its first frames, and the same masks to start from."""
    return Workload(workload.path, min(frames, workload.frames), [Mask(i, labels == i) for i in objects])


def _each_timed(labels: Iterable[np.ndarray]) -> tuple[list[np.ndarray], list[float]]:
    found, clock = [], [time.perf_counter()]
    for each in labels:
        found.append(each)
        clock.append(time.perf_counter())
    return found, np.diff(clock).tolist()
