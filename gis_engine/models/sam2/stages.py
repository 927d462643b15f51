"""The model's stages on one grid of H x W = N tokens: stateless, tensors in and tensors out.

Their `features` are those of one frame.
"""

import torch
from torch import Tensor, nn

from gis_engine.models.base import Prediction, Reliability
from gis_engine.models.sam2 import signs
from gis_engine.models.sam2.decoder import DecoderOutputs, choose
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.memory_attention import MemoryAttention
from gis_engine.models.sam2.memory_bank import Entry, MemoryBank, RecentFrames
from gis_engine.models.sam2.network import Grid, Network
from gis_engine.models.sam2.positions import fourier_encoding
from gis_engine.models.sam2.reliability import move_on
from gis_engine.models.sam2.settings import TOKEN_PIXELS
from gis_engine.models.sam2.tokens import Selection, inside_tokens, occupied_tokens
from gis_engine.ops.branches import together

# SAM 2's logit for every pixel of an object that is out of view.
_ABSENT_LOGIT = -1024.0


class Stage(nn.Module):
    def __init__(self, network: Network, grid: Grid) -> None:
        super().__init__()
        self.network, self.grid = network, grid

    def _entry(self, features: Features, memory: Tensor, occupied: Tensor, pointer: Tensor) -> Entry:
        kept = self.grid.memory.prune(occupied)
        keys, thumbnail = signs.describe(features.embedding[0], kept, self.grid.height)
        return Entry(memory, occupied, kept, keys, thumbnail, pointer)


class Decode(Stage):
    def forward(
        self, features: Features, points: Tensor, kinds: Tensor, prior: Tensor, has_prior: Tensor
    ) -> tuple[Tensor, Tensor]:
        """SAM's four masks `[K, 4, 4 H, 4 W]`, and their predicted IoU `[K, 4]`.

        points `[K, P, 2]` are (x, y) from 0 to 1, and kinds `[K, P]` their `PointKind`s. prior `[K, 4 H, 4 W]` is
        a mask's logits, which count where has_prior, bool `[K]`.
        """
        network, grid = self.network, self.grid
        tokens, bias = network.prompts.points(fourier_encoding(points, network.directions), kinds)
        dense = torch.where(has_prior[:, None, None], network.prompts.mask(prior), network.prompts.no_mask)
        decoded = network.decoder(features.embedding + network.no_memory + dense, grid.fourier, tokens, None, bias)
        rows = grid.all_tokens(points.shape[0])
        logits = network.decoder.upscale(decoded.image, features, decoded.hyperweights, grid.height, rows)
        return logits, decoded.predicted_iou


class Condition(Stage):
    def forward(self, features: Features, mask: Tensor) -> MemoryBank:
        """Memorise an annotated frame's mask, bool `[K, 16 H, 16 W]`."""
        network, objects = self.network, mask.shape[0]
        occupied = occupied_tokens(mask, TOKEN_PIXELS)
        present = occupied.any((1, 2))
        probability = mask.to(features.embedding.dtype)
        image = features.embedding + network.prompts.mask(network.shrink_mask(probability[..., None])[..., 0])
        decoded = network.decoder(image, self.grid.fourier, network.prompts.no_points(objects))
        pointer = torch.where(
            present[:, None], choose(decoded, network.absent_pointer)[1].pointer, network.absent_pointer
        )
        embedded = network.memory_encoder.embed(probability)
        memory = network.memory_encoder(features.embedding[0], embedded, present, self.grid.all_tokens(objects))
        return self.grid.memory.start(self._entry(features, memory, occupied, pointer))


class Step(Stage):
    def __init__(self, network: Network, grid: Grid, static_shapes: bool) -> None:
        super().__init__(network, grid)
        shape = grid.height, grid.width
        self.attention = MemoryAttention(network.memory_attention, *shape, grid.memory.window, static_shapes)

    def forward(self, bank: MemoryBank, features: Features, queries: Selection) -> Prediction:
        """Only the tokens of `queries` run."""
        network, grid = self.network, self.grid
        image = self.attention(features.embedding[0], queries, lambda: grid.memory.read(bank))
        decoded = network.decoder(
            image + network.prompts.no_mask,
            queries.look_up(grid.fourier),
            network.prompts.no_points(image.shape[0]),
            queries.key_bias(image.dtype),
        )
        hyperweights, outputs = choose(decoded, network.absent_pointer)
        logits = network.decoder.upscale(decoded.image, features, hyperweights, grid.height, queries)[:, 0]
        return Prediction(logits.masked_fill_(outputs.object_score[:, None, None] <= 0, _ABSENT_LOGIT), outputs)


class Remember(Stage):
    """With `crops`, only the part of a mask that holds its object is embedded, in a shape that follows the data."""

    def __init__(self, network: Network, grid: Grid, static_shapes: bool, crops: bool) -> None:
        super().__init__(network, grid)
        self._static_shapes, self._crops = static_shapes, crops

    def forward(
        self, bank: MemoryBank, features: Features, logits: Tensor, outputs: DecoderOutputs, queries: Selection
    ) -> tuple[RecentFrames, Reliability]:
        """logits `[K, 4 H, 4 W]`."""
        encoder = self.network.memory_encoder

        def encode() -> Tensor:
            embedded = encoder.embed_cropped(logits) if self._crops else encoder.embed_logits(logits)
            return encoder(features.embedding[0], embedded, outputs.object_score > 0, queries)

        def measure() -> tuple[Entry, signs.Signs]:
            # The neighbour holds the place of the memory, which no sign depends on.
            entry = self._entry(features, bank.recent.neighbor, inside_tokens(logits), outputs.pointer)
            return entry, signs.measure(logits, entry, bank, self._static_shapes)

        memory, found = together(encode, measure)
        entry, measured = found
        return move_on(self.grid.memory, bank, entry._replace(memory=memory), measured, outputs)
