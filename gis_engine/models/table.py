"""The models, by the names that users give."""

from gis_engine.choices import check_choice
from gis_engine.models.paper.spec import PAPER
from gis_engine.models.sam2.spec import SAM2_SPECS
from gis_engine.models.spec import ModelSpec

MODELS = {spec.name: spec for spec in (*SAM2_SPECS, PAPER)}


def find_model(model: str | ModelSpec) -> ModelSpec:
    if isinstance(model, ModelSpec):
        return model
    check_choice("model", model, MODELS)
    return MODELS[model]
