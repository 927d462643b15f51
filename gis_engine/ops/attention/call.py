"""The arguments of one call, by name."""

from typing import NamedTuple

from torch import Tensor


class AttentionCall(NamedTuple):
    """See `neighborhood_attention`. Back ends are given these by position."""

    query: Tensor
    key: Tensor
    value: Tensor
    window: int = 13
    scale: float | None = None
    normalize: str = "query"
    extra_key: Tensor | None = None
    extra_value: Tensor | None = None
    extra_bias: Tensor | None = None
    active: Tensor | None = None

    @property
    def logit_scale(self) -> float:
        return self.query.shape[3] ** -0.5 if self.scale is None else self.scale

    @property
    def extras(self) -> int:
        """The number of extra keys."""
        return 0 if self.extra_key is None else self.extra_key.shape[1]
