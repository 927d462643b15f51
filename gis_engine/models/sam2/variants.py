"""The sizes of SAM 2.1. They differ only in their Hiera image encoders, so a new size is one more row here."""

from itertools import accumulate
from typing import NamedTuple


class HieraConfig(NamedTuple):
    """Hiera has four stages, at strides 4, 8, 16 and 32. Each doubles the channels and the heads."""

    width: int  # of the first stage
    heads: int  # of the first stage
    depths: tuple[int, int, int, int]  # blocks in each stage
    global_blocks: tuple[int, ...]  # these attend to the whole frame; all are in the third stage
    window: int  # the third stage's, in tokens a side; the fourth stage's is half of it

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def stage_starts(self) -> list[int]:
        """The blocks that open the second, third and fourth stage."""
        return list(accumulate(self.depths[:3]))

    def legal_grid(self, grid: tuple[int, int], whole_windows: bool) -> tuple[int, int]:
        """The nearest grid that the encoder takes: its sides are even, or with `whole_windows` fill the windows."""
        step = self.window if whole_windows else 2
        height, width = (max((side + step // 2) // step, 1) * step for side in grid)
        return height, width


class Variant(NamedTuple):
    repository: str  # on the Hugging Face hub
    revision: str
    encoder: HieraConfig


VARIANTS = {
    "sam2": Variant(
        "facebook/sam2.1-hiera-tiny",
        "de431c4043854a71d8101e17995dfe596bf101a5",
        HieraConfig(96, 1, (1, 2, 7, 2), (5, 7, 9), 14),
    ),
    "sam2-small": Variant(
        "facebook/sam2.1-hiera-small",
        "ee5bba1d82bb8749febdf90f45e84b687142ba03",
        HieraConfig(96, 1, (1, 2, 11, 2), (7, 10, 13), 14),
    ),
    "sam2-base-plus": Variant(
        "facebook/sam2.1-hiera-base-plus",
        "b7320756a13354e7530a63935656d35b2f91a290",
        HieraConfig(112, 2, (2, 3, 16, 3), (12, 16, 20), 14),
    ),
    "sam2-large": Variant(
        "facebook/sam2.1-hiera-large",
        "665f8e2ad61cf5f53d65644ff27c8ee525124610",
        HieraConfig(144, 2, (2, 6, 36, 4), (23, 33, 43), 16),
    ),
}
