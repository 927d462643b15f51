"""SAM 2.1 as the engine, the runtimes and the exporter see it: one spec for each size."""

from functools import cached_property, partial

import cv2
import numpy as np
from torch import nn

from gis_engine.digests import file_digest
from gis_engine.masks.views import whole
from gis_engine.models.base import AnnotationInput, ConditioningFrame, Prediction, Reliability
from gis_engine.models.blending import Blend
from gis_engine.models.sam2 import memory_bank, stages
from gis_engine.models.sam2.checkpoint import locate, read_weights
from gis_engine.models.sam2.corrector import load_corrector
from gis_engine.models.sam2.decoder import DecoderOutputs
from gis_engine.models.sam2.encoder import Features, ImageEncoder
from gis_engine.models.sam2.network import Grid, Network
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.models.sam2.segmenter import Sam2Segmenter
from gis_engine.models.sam2.settings import QUALITIES, TOKEN_PIXELS, Settings
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.models.spec import ExportSpec, ModelSpec, StageSpec, WeightsPath
from gis_engine.prompts import Size
from gis_engine.raster_prompts import NO_PIXELS

# Corrections work at a diagonal of 980 pixels at most.
_CORRECTOR_SIDES = [16, 128, 1024]


class Sam2Checkpoint:
    """See `Checkpoint`."""

    def __init__(self, model: str, weights: WeightsPath, settings: Settings, static_shapes: bool) -> None:
        self._path, encoder = locate(weights, model).absolute(), VARIANTS[model].encoder
        self._network = Network(read_weights(self._path, model), encoder)
        self.settings, self._static_shapes = settings.fitted_to(encoder), static_shapes
        self._grids: dict[Size, Grid] = {}

    @cached_property
    def digest(self) -> str:
        return file_digest(self._path)

    def stage(self, name: str, picture: Size | None) -> nn.Module:
        if picture is None:
            return load_corrector()
        network, settings, static = self._network, self.settings, self._static_shapes
        shape = picture.height // TOKEN_PIXELS, picture.width // TOKEN_PIXELS
        if picture not in self._grids:
            self._grids[picture] = Grid(network, settings, *shape)
        grid, crops = self._grids[picture], not static and settings.query_margin is not None
        return {
            "encode": lambda: ImageEncoder(network.encoder, *shape, settings.coarse_context),
            "decode": lambda: stages.Decode(network, grid),
            "condition": lambda: stages.Condition(network, grid),
            "step": lambda: stages.Step(network, grid, static),
            "blend": lambda: Blend(),
            "remember": lambda: stages.Remember(network, grid, static, crops),
        }[name]()


def _by_object(tensor: str) -> dict[int, str]:
    if tensor in ("queries.tokens", "queries.bias"):
        return {0: "objects", 1: "rows"}
    return {} if tensor.startswith("features.") else {0: "objects"}


def _limits(settings: Settings, objects: int) -> dict[str, list[int]]:
    tokens = max(height * width for height, width in settings.grids)
    sides = dict.fromkeys(["height", "width"], _CORRECTOR_SIDES)
    return {"objects": [1, min(2, objects), objects], "rows": [1, tokens, tokens], **sides}


def _annotate_example(segmenter: Sam2Segmenter, frame: AnnotationInput) -> list[dict[int, ConditioningFrame]]:
    masks = [mask.full() for mask in frame.prompts.masks.values()]
    looks, points = segmenter.looks(frame), PointPrompts(np.argwhere(masks[0])[:, ::-1], NO_PIXELS)
    for look in looks.whole, looks.crop(whole(looks.size)):
        look.decode(points, look.decode(points)[0].logits)
    planes = np.dstack([frame.picture, masks[0], 255 - frame.picture[..., :2]])
    segmenter.corrector(cv2.resize(planes, (80 + 16 * len(masks), 64), interpolation=cv2.INTER_NEAREST))
    return [{0: ConditioningFrame(segmenter.memorise(frame.features, mask), 1)} for mask in masks]


_STAGES = {
    "encode": StageSpec(["features"]),
    "decode": StageSpec(["logits", "predicted_iou"]),
    "condition": StageSpec(["bank"]),
    "step": StageSpec(["prediction"], _by_object),
    "blend": StageSpec(["logits"], _by_object),
    "remember": StageSpec(["bank.recent", "reliability"], _by_object),
    "corrector": StageSpec(["logits"], lambda tensor: {1: "height", 2: "width"}, sized=False, replayed=False),
}
_EXPORT = ExportSpec(
    preprocessing={
        "image": "RGB uint8 [1, height, width, 3]; the graph normalises it",
        "resize": "bilinear, halving as often as needed, to the size nearest in shape; the aspect ratio is not kept",
        "masks": "logits cover the whole frame, at a quarter of the size",
    },
    read_settings=Settings.from_fields,
    default_sizes=Settings.picture_sizes,
    limits=_limits,
    annotate_example=_annotate_example,
)
SAM2_SPECS = [
    ModelSpec(
        name=name,
        qualities=QUALITIES,
        load=partial(Sam2Checkpoint, name),
        picture_size=Settings.picture_size,
        segmenter=Sam2Segmenter.for_video,
        stages=_STAGES,
        named_tuples=[Features, Prediction, DecoderOutputs, Reliability, *memory_bank.NAMED_TUPLES],
        state_version=memory_bank.STATE_VERSION,
        int8_by_default=True,
        export=_EXPORT,
        shortcuts=Settings.shortcuts,
    )
    for name in VARIANTS
]
