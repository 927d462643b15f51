"""Neighbourhood attention through csrc/attention.cu."""

from typing import Any

from torch import Tensor

from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.attention.plan import LaunchPlan
from gis_engine.ops.cuda_library import launch

BLOCKS_PER_MULTIPROCESSOR = 2


def run(result: Tensor, *arguments: Any) -> None:
    plan = LaunchPlan(BLOCKS_PER_MULTIPROCESSOR, AttentionCall(*arguments))
    launch("neighborhood_attention", result=result, **vars(plan))
