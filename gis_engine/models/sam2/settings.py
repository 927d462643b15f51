"""The approximations of SAM 2.1 as published, and the presets that trade them against accuracy."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gis_engine.errors import InputError
from gis_engine.models.base import Shortcuts
from gis_engine.models.sam2.memory_bank import MemorySettings
from gis_engine.models.sam2.variants import HieraConfig
from gis_engine.prompts import Size

TOKEN_PIXELS = 16


def picture_of(grid: tuple[int, int]) -> Size:
    return Size(TOKEN_PIXELS * grid[0], TOKEN_PIXELS * grid[1])


@dataclass(frozen=True)
class Settings:
    """Distances are in tokens of 16 pixels. None turns an approximation off."""

    # The working sizes on offer, as (height, width) in tokens. Each is moved to the nearest that the encoder takes.
    grids: tuple[tuple[int, int], ...]
    # The same for a zoomed crop, on which small objects and small corrections are decoded.
    zoom_grid: tuple[int, int] = (28, 42)
    # The same for crops that follow the objects. With none, every frame is encoded whole.
    crop_grids: tuple[tuple[int, int], ...] = ()
    # See `Shortcuts`, though `detail` counts tokens here.
    detail: float = 8500
    key_spacing: int = 1
    agreement: float = 0.9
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
    def from_fields(cls, zoom_grid: list[int], memory: dict[str, Any], **fields: Any) -> "Settings":
        """The inverse of `dataclasses.asdict`."""
        fields |= {name: tuple(map(tuple, grids)) for name, grids in fields.items() if name.endswith("grids")}
        return cls(zoom_grid=(zoom_grid[0], zoom_grid[1]), memory=MemorySettings(**memory), **fields)

    def fitted_to(self, encoder: HieraConfig) -> "Settings":
        legal = partial(encoder.legal_grid, whole_windows=self.coarse_context)
        grids, crop_grids = tuple(map(legal, self.grids)), tuple(dict.fromkeys(map(legal, self.crop_grids)))
        return replace(self, grids=grids, zoom_grid=legal(self.zoom_grid), crop_grids=crop_grids)

    def shortcuts(self, video: Size, few_sizes: bool) -> Shortcuts:
        whole, crops = self.picture_size(video), list(map(picture_of, self.crop_grids))
        if crops and few_sizes:
            # Prompts need these two anyway.
            crops = [picture_of(self.zoom_grid), whole]
        # None may cost more than the whole frame, and a memory can move only to a grid on which it keeps as much.
        tokens, kept = {x: x.height * x.width // TOKEN_PIXELS**2 for x in (whole, *crops)}, self.memory.kept
        crops = [x for x in crops if tokens[x] <= tokens[whole] and kept(tokens[x]) == kept(tokens[whole])]
        return Shortcuts([*dict.fromkeys(crops)], self.detail * TOKEN_PIXELS**3, self.key_spacing, self.agreement)

    def picture_sizes(self) -> list[Size]:
        return list(map(picture_of, self.grids))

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
    "fast": Settings(
        grids=((28, 42), (42, 28)),
        crop_grids=((28, 28), (28, 42), (42, 28)),
        detail=4000,
        key_spacing=8,
        agreement=0.87,
        query_margin=2,
        memory=MemorySettings(tokens=448),
    ),
    "balanced": Settings(
        grids=((42, 56), (56, 42)),
        zoom_grid=(42, 42),
        crop_grids=((28, 28), (28, 42), (42, 28), (42, 42)),
        key_spacing=8,
        agreement=0.91,
        memory=MemorySettings(tokens=640),
    ),
    "high": Settings(
        grids=((70, 70),),
        zoom_grid=(56, 56),
        crop_grids=((42, 42), (42, 56), (56, 42), (56, 56), (56, 70), (70, 56)),
        detail=45000,
        query_margin=5,
        memory=MemorySettings(margin=2, tokens=1764, older_frames=5, older_spacing=2, older_growth=2, pointer_bias=0),
    ),
}
