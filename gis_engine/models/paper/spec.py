"""The paper's network as the engine, the runtimes and the exporter see it."""

from torch import nn

from gis_engine.digests import file_digest
from gis_engine.io.paths import expand_home
from gis_engine.models.base import AnnotationInput, ConditioningFrame, Prediction, Reliability, Routed
from gis_engine.models.paper import stages
from gis_engine.models.paper.checkpoint import load_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.inputs import Canvas
from gis_engine.models.paper.network import Features
from gis_engine.models.paper.segmenter import MOST_FRAMES, Carried, FrameMemory, PaperRoute, PaperSegmenter
from gis_engine.models.paper.transfer import Memory
from gis_engine.models.spec import ExportSpec, ModelSpec, StageSpec, WeightsPath
from gis_engine.models.trainable import fold
from gis_engine.prompts import Size


class PaperCheckpoint:
    """See `Checkpoint`. The file says which variant it holds, and every shape is static."""

    def __init__(self, weights: WeightsPath, settings: None, static_shapes: bool) -> None:
        self.network = load_network(weights)
        # Now, since a training run may replace the file.
        self.digest = file_digest(expand_home(weights or ""))
        self.settings = self.network.config
        fold(self.network)
        kinds = stages.Encode, stages.Annotate, stages.Step, stages.Blend, stages.Remember
        self._stages = {kind.__name__.lower(): kind(self.network) for kind in kinds}

    def stage(self, name: str, picture: Size | None) -> nn.Module:
        return self._stages[name]


def _by_object(tensor: str) -> dict[int, str]:
    if tensor.startswith(("features.", "neighbor.")):
        return {}
    memory = {
        "memory.keys": {0: "frames"},
        "memory.values": {0: "frames", 4: "value_channels"},
        "memory.usable": {0: "frames", 1: "objects"},
    }
    return memory.get(tensor, {0: "objects"})


def _limits(config: Config, objects: int) -> dict[str, list[int]]:
    counts = [1, min(2, objects), objects]
    return {
        "objects": counts,
        "frames": [1, 2, MOST_FRAMES * objects],
        "value_channels": [2 * config.width + 4 * config.width * count for count in counts],
    }


def _annotate_example(segmenter: PaperSegmenter, frame: AnnotationInput) -> list[dict[int, ConditioningFrame]]:
    first, *others = (ConditioningFrame(memory, 1) for memory in segmenter.annotate(frame).memories.values())
    # Three frames beside two objects, so that the tracer can tell the two lengths apart.
    return [dict.fromkeys([0, 5, 9] if others else [0], first), *({0: other} for other in others)]


PAPER = ModelSpec(
    name="paper",
    qualities={"balanced": None},
    load=PaperCheckpoint,
    picture_size=lambda config, size: Canvas(size).padded,
    segmenter=PaperSegmenter,
    stages={
        "encode": StageSpec(["features"]),
        "annotate": StageSpec(["logits", "memory"]),
        "step": StageSpec(["prediction"], _by_object),
        "blend": StageSpec(["logits"], _by_object),
        "remember": StageSpec(["probability", "reliability"], _by_object),
    },
    named_tuples=[Features, Memory, FrameMemory, Routed, PaperRoute, Carried, Prediction, Reliability],
    state_version=1,
    # The authors' checkpoint has never been tried in int8.
    int8_by_default=None,
    objects_compete=True,
    export=ExportSpec(
        preprocessing={
            "image": "RGB uint8 [height, width, 3]; the graph normalises it",
            "resize": "bilinear, keeping the aspect ratio, down to a short side of 480 and 552960 pixels at most",
            "padding": "by reflection, to the next larger multiple of 32; half of it, rounded down, at top and left",
            "masks": "logits cover the padded picture, at its size",
        },
        read_settings=Config,
        default_sizes=lambda config: [Size(480, 854)],
        limits=_limits,
        annotate_example=_annotate_example,
    ),
)
