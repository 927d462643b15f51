"""One call of neighbourhood attention, laid out for a GPU kernel of either kind."""

import torch
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.attention.call import AttentionCall

MOST_SPLITS = 16
FEWEST_KEYS_IN_SPLIT = 128


class LaunchPlan:
    """The inputs as rows, and the scratch tensors.

    One small image has far fewer tiles than a GPU has multiprocessors. So where extra keys make a tile's work
    long, its keys are dealt out to `splits` blocks, whose `partials` a second kernel merges by `log_totals`.
    """

    def __init__(self, blocks_per_multiprocessor: int, call: AttentionCall) -> None:
        query, window = call.query, call.window
        self.grid, self.window, self.depth = query, window, call.value.shape[3]
        self.scale, self.normalize_keys = float(call.logit_scale), call.normalize == "key"
        self.query, self.key, self.value = map(gpu.as_rows, (query, call.key, call.value))
        self.active = None if call.active is None else gpu.as_bytes(call.active)
        self.extra_key: tuple[Tensor | None, int, int] = (None, 0, 0)
        self.extra_value: tuple[Tensor | None, int, int] = (None, 0, 0)
        self.extra_bias = self.partials = self.log_totals = None
        self.extras, self.splits = call.extras, 1
        batch, tokens = self.query[0].shape[:2]
        if call.extra_key is not None and call.extra_value is not None and self.extras:
            self.extra_key, self.extra_value = gpu.as_rows(call.extra_key), gpu.as_rows(call.extra_value)
            bias = query.new_zeros(batch, self.extras) if call.extra_bias is None else call.extra_bias
            self.extra_bias = bias.float().contiguous()
            room = gpu.card_of(query.device).multiprocessors * blocks_per_multiprocessor
            keys = self.extras + min((gpu.TILE + window - 1) ** 2, tokens)
            self.splits = gpu.count_splits(gpu.count_tiles(query), room, min(keys // FEWEST_KEYS_IN_SPLIT, MOST_SPLITS))
            self.partials = query.new_empty((batch, self.splits, tokens, self.depth), dtype=torch.float32)
        if self.extras or self.normalize_keys:
            self.log_totals = query.new_empty((batch, self.splits, tokens), dtype=torch.float32)
