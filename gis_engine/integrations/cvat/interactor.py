"""An interactor for `cvat-cli function run-agent --function-module gis_engine.integrations.cvat.interactor`."""

from typing import Any

import cvat_sdk.auto_annotation as cvat
from PIL import Image

from gis_engine import Engine
from gis_engine.integrations.cvat.conversions import rgb
from gis_engine.integrations.cvat.interaction import Interaction


class InteractorFunction:
    spec = cvat.InteractionFunctionSpec(min_pos_points=0, min_neg_points=0, min_bounding_boxes=0)

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def preprocess_image(self, context: object, image: Image.Image) -> Interaction:
        """The agent keeps this, so later clicks on the frame correct the mask that the earlier ones made."""
        return Interaction(self._engine, rgb(image))

    def detect(
        self, context: object, frame: Interaction, prompts: cvat.InteractionPrompts
    ) -> list[cvat.InteractionResultShape]:
        masks = frame.answer(prompts.pos_points, prompts.neg_points, prompts.bounding_box)
        return [cvat.InteractionResultShape(type="mask", points=points) for points in masks]


def create(**options: Any) -> InteractorFunction:
    """The agent's `-p` parameters are `Engine`'s arguments."""
    return InteractorFunction(Engine(**options))
