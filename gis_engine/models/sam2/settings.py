"""The approximations of SAM 2.1 as published, and the presets that trade them against accuracy."""

from dataclasses import dataclass, replace
from typing import Any

from gis_engine.errors import InputError
from gis_engine.models.sam2.memory_bank import MemorySettings
from gis_engine.models.sam2.variants import HieraConfig
from gis_engine.prompts import Size

TOKEN_PIXELS = 16


@dataclass(frozen=True)
class Settings:
    """Distances are in tokens of 16 pixels. None turns an approximation off."""

    # The working sizes on offer, as (height, width) in tokens. Each is moved to the nearest that the encoder takes.
    grids: tuple[tuple[int, int], ...]
    # The same for a zoomed crop, on which small objects and small corrections are decoded.
    zoom_grid: tuple[int, int] = (28, 42)
    # The encoder's global attention sees beyond a token's own window at half the resolution.
    coarse_context: bool = True
    # On a CPU, tokens run when they are this near to the last mask; a mask that outruns them is redone.
    query_margin: int | None = 3
    # See `Segmenter`. Masks are so sure that at the paper's 1/2 a poor round would overrule a good one.
    least_weight: float = 0.2
    memory: MemorySettings = MemorySettings()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        if not self.grids or (self.query_margin is not None and self.query_margin < 1):
            raise InputError("settings need at least one grid, and a query_margin of 1 or more, or None")

    @classmethod
    def from_fields(
        cls, grids: list[list[int]], zoom_grid: list[int], memory: dict[str, Any], **fields: Any
    ) -> "Settings":
        """The inverse of `dataclasses.asdict`."""
        return cls(
            tuple((height, width) for height, width in grids),
            (zoom_grid[0], zoom_grid[1]),
            memory=MemorySettings(**memory),
            **fields,
        )

    def fitted_to(self, encoder: HieraConfig) -> "Settings":
        zoom_grid, *grids = (encoder.legal_grid(grid, self.coarse_context) for grid in (self.zoom_grid, *self.grids))
        return replace(self, grids=tuple(grids), zoom_grid=zoom_grid)

    def picture_sizes(self) -> list[Size]:
        return [Size(TOKEN_PIXELS * height, TOKEN_PIXELS * width) for height, width in self.grids]

    def picture_size(self, video: Size) -> Size:
        """The working size nearest in shape to the video."""

        def stretch(picture: Size) -> tuple[float, Size]:
            ratio = (picture.height * video.width) / (picture.width * video.height)
            return max(ratio, 1 / ratio), picture

        return min(self.picture_sizes(), key=stretch)


PUBLISHED = Settings(
    grids=((64, 64),),
    coarse_context=False,
    query_margin=None,
    least_weight=1,
    memory=MemorySettings(
        window=None,
        margin=None,
        older_frames=5,
        older_spacing=1,
        older_growth=1,
        sure_iou=None,
        pointer_bias=0,
        distrust=0,
        outdated=0,
    ),
)

QUALITIES = {
    "fast": Settings(grids=((28, 42), (42, 28)), query_margin=2, memory=MemorySettings(tokens=448)),
    "balanced": Settings(grids=((42, 56), (56, 42)), zoom_grid=(42, 42), memory=MemorySettings(tokens=640)),
    "high": Settings(
        grids=((70, 70),),
        zoom_grid=(56, 56),
        query_margin=5,
        memory=MemorySettings(margin=2, tokens=2048, older_frames=5, older_spacing=2, older_growth=2, pointer_bias=0),
    ),
}
