import math

import pytest
import torch

from gis_engine.errors import InputError
from gis_engine.ops import global_transfer, local_distance, neighborhood_attention

GRID, MASK = torch.zeros(2, 3, 4, 8), torch.zeros(2, 1, 3, 4, dtype=torch.bool)
EXTRAS = {"extra_key": torch.zeros(2, 5, 8), "extra_value": torch.zeros(2, 5, 8)}
SOUND = {
    neighborhood_attention: {"query": GRID, "key": GRID, "value": GRID},
    local_distance: {"target": GRID, "neighbor": GRID, "mask": MASK},
    global_transfer: {"source_key": GRID, "target_key": GRID, "value": GRID},
}
FAULTS = {
    neighborhood_attention: [
        ({"query": GRID.numpy()}, "query must be a tensor, not ndarray"),
        ({"query": GRID[0]}, "query must have shape [B, H, W, C], not [3, 4, 8]"),
        ({"query": GRID.long()}, "not torch.int64"),
        ({"query": GRID[..., :0]}, "query has no channels"),
        ({"key": GRID[:1]}, "key must have shape [2, 3, 4, 8], not [1, 3, 4, 8]"),
        ({"key": GRID.half()}, "key must be torch.float32, not torch.float16"),
        ({"value": GRID.to("meta")}, "value is on meta, but the other tensors are on cpu"),
        ({"value": GRID[:, :2]}, "value must have shape [2, 3, 4, D]"),
        *(({"window": window}, "window must be an odd positive integer") for window in (4, -1, 3.0, 2**64 + 1)),
        *(({"scale": scale}, "scale must be a finite number") for scale in (math.nan, math.inf, "1")),
        ({"normalize": "rows"}, 'normalize must be "query" or "key"'),
        ({"active": MASK}, "active must have shape [2, 3, 4]"),
        ({"active": MASK[:, 0].byte()}, "active must be torch.bool"),
        ({"extra_key": EXTRAS["extra_key"]}, "need both extra_key and extra_value"),
        ({"extra_bias": torch.zeros(2, 5)}, "need both extra_key and extra_value"),
        ({**EXTRAS, "normalize": "key"}, 'extra keys need normalize="query"'),
        ({**EXTRAS, "extra_key": torch.zeros(2, 5, 7)}, "extra_key must have shape [2, M, 8]"),
        ({**EXTRAS, "extra_value": torch.zeros(2, 4, 8)}, "extra_value must have shape [2, 5, 8]"),
        ({**EXTRAS, "extra_bias": torch.zeros(5)}, "extra_bias must have shape [2, 5]"),
    ],
    local_distance: [
        ({"neighbor": GRID[..., :4]}, "neighbor must have shape [2, 3, 4, 8]"),
        ({"mask": MASK[:, 0]}, "mask must have shape [2, K, 3, 4]"),
        ({"mask": MASK.float()}, "mask must be torch.bool"),
        ({"window": 0}, "window must be an odd positive integer"),
    ],
    global_transfer: [
        ({"target_key": GRID[..., :4]}, "target_key must have shape [2, H, W, 8]"),
        ({"value": GRID[:, :1]}, "value must have shape [2, 3, 4, D]"),
        ({"source_key": GRID[:, :0], "value": GRID[:, :0]}, "source_key has no tokens"),
    ],
}


@pytest.mark.parametrize(
    ("operation", "change", "message"),
    [pytest.param(operation, *fault, id=fault[1]) for operation, faults in FAULTS.items() for fault in faults],
)
def test_a_bad_argument_is_named_in_one_line(operation, change, message):
    with pytest.raises(InputError) as caught:
        operation(**SOUND[operation] | change)
    assert message in str(caught.value) and "\n" not in str(caught.value)


def test_the_torch_op_checks_for_itself():
    with pytest.raises(InputError, match="neighbor must have shape"):
        torch.ops.gis_engine.local_distance(GRID, GRID[:1], MASK)


def test_nothing_in_gives_nothing_out():
    assert neighborhood_attention(GRID[:0], GRID[:0], GRID[:0]).shape == (0, 3, 4, 8)
    assert neighborhood_attention(GRID, GRID, GRID[..., :0]).shape == (2, 3, 4, 0)
    assert local_distance(GRID, GRID, MASK[:, :0]).shape == (2, 0, 3, 4)
    assert global_transfer(GRID, GRID[:, :0], GRID).shape == (2, 0, 4, 8)
