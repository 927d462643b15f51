"""The network as stateless stages. Pictures are padded to H x W; h x w is the grid at stride 8."""

import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.models.base import Prediction, Reliability
from gis_engine.models.paper.aggregation import aggregate, blend, probabilities, to_log_odds, to_own_logits
from gis_engine.models.paper.neighbor import Grids
from gis_engine.models.paper.network import Features, Network
from gis_engine.models.paper.transfer import Memory


class Stage(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network


class Encode(Stage):
    def forward(self, image: Tensor) -> Features:
        """image: RGB uint8 `[H, W, 3]`."""
        return self.network.encode(image[None])


class Annotate(Stage):
    def forward(self, image: Tensor, features: Features, maps: Tensor) -> tuple[Tensor, Memory]:
        """maps `[K, H, W, 3]` -> logits `[K, H, W]`, and the frame as a memory."""
        logits, _, memory = self.network.annotate(image[None], features, maps)
        return logits, memory


class Step(Stage):
    def forward(self, memory: Memory, neighbor: Grids, probability: Tensor, features: Features) -> Prediction:
        """The other output is the reliability map."""
        logits, reliability = self.network.step(memory, neighbor, probability, features)
        return Prediction(to_own_logits(aggregate(logits)), reliability)


class Blend(Stage):
    def forward(self, logits: Tensor, previous: Tensor, weight: Tensor) -> Tensor:
        """As in the paper, the aggregated probabilities are blended. Both are `[K, H, W]`, and weight is `[K]`."""
        return to_own_logits(blend(to_log_odds(logits), to_log_odds(previous), weight))


class Remember(Stage):
    def forward(self, logits: Tensor, reliability: Tensor) -> tuple[Tensor, Reliability]:
        """logits `[K, H, W]`, reliability map `[K, h, w]` -> the next step's probabilities, and the R-score."""
        occupied = F.avg_pool2d((logits.amax(0) > 0).float()[None], 8) > 0.5
        tokens, overall = occupied.sum(), reliability.mean((1, 2))
        on_objects = ((reliability * occupied).sum((1, 2)) / tokens.clamp(min=1)).where(tokens > 0, overall)
        probability = self.network.shrink(probabilities(to_log_odds(logits))[1:])
        return probability, Reliability((overall + on_objects) / 2, reliability)
