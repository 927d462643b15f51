"""The global transfer from stock torch operations: the CPU's path, and a GPU's last resort.

A block of sources meets all targets, so its softmax is complete and one pass is enough.
"""

import torch
from torch import Tensor

from gis_engine.ops.precision import matmul_dtype, sum_dtype

SOURCES_AT_ONCE = 768
# A bf16 sum is rounded once for each block, so after this many it is handed on to an fp32 sum.
BLOCKS_IN_A_SUM = 12


def run(result: Tensor, source_key: Tensor, target_key: Tensor, value: Tensor) -> None:
    dtype, part_size = matmul_dtype(value), SOURCES_AT_ONCE * BLOCKS_IN_A_SUM
    for image, out in enumerate(result.flatten(1, 2)):
        sources, targets, values = (grid[image].flatten(0, 1).to(dtype) for grid in (source_key, target_key, value))
        if out.dtype == dtype and len(sources) <= part_size:
            _move(out, sources, targets, values)
            continue
        total, moved = torch.zeros_like(out, dtype=sum_dtype(out)), torch.empty_like(out, dtype=dtype)
        for keys, part in zip(sources.split(part_size), values.split(part_size), strict=True):
            total += _move(moved, keys, targets, part)
        out.copy_(total)


def _move(out: Tensor, sources: Tensor, targets: Tensor, values: Tensor) -> Tensor:
    """Fill `out` [targets, D] from sources [n, C], targets [targets, C] and values [n, D]."""
    out.zero_()
    block = sources.new_empty(min(SOURCES_AT_ONCE, len(sources)), len(targets))
    for keys, part in zip(sources.split(SOURCES_AT_ONCE), values.split(SOURCES_AT_ONCE), strict=True):
        logits = torch.mm(keys, targets.T, out=block[: len(keys)])
        if logits.dtype == torch.bfloat16:
            # bf16 rounds a logit of 100 by up to 0.25. Taken again less its row's peak, which is subtracted
            # before the rounding, each logit that matters is near 0 and keeps its precision.
            torch.addmm(-logits.amax(1, keepdim=True), keys, targets.T, out=logits)
        out.addmm_(torch.softmax(logits, 1, out=logits).T, part)
    return out
