"""SAM 2.1's layers, which all grids share, and the tables that belong to one grid."""

import torch
from torch import Tensor, nn

from gis_engine.models.sam2 import positions
from gis_engine.models.sam2.decoder import MaskDecoder
from gis_engine.models.sam2.encoder import EncoderLayers
from gis_engine.models.sam2.memory_attention import MemoryAttentionLayers
from gis_engine.models.sam2.memory_bank import MemoryPolicy
from gis_engine.models.sam2.memory_encoder import MemoryEncoder
from gis_engine.models.sam2.prompt_encoder import PromptEncoder
from gis_engine.models.sam2.settings import Settings
from gis_engine.models.sam2.tokens import AllTokens
from gis_engine.models.sam2.variants import HieraConfig
from gis_engine.models.sam2.weights import Weights


class Network(nn.Module):
    full_precision = ("directions",)
    directions: Tensor  # [2, 128] of the Fourier encoding
    no_memory: Tensor
    absent_pointer: Tensor

    def __init__(self, weights: Weights, encoder: HieraConfig) -> None:
        super().__init__()
        self.encoder = EncoderLayers(weights, encoder)
        self.prompts = PromptEncoder(weights / "prompt_encoder")
        self.decoder = MaskDecoder(weights / "mask_decoder", weights.head("object_pointer_proj"))
        self.memory_attention = MemoryAttentionLayers(weights)
        self.memory_encoder = MemoryEncoder(weights)
        self.shrink_mask = weights.conv("mask_downsample", stride=4)
        self.register_buffer("directions", weights["shared_image_embedding.positional_embedding"])
        self.register_buffer("no_memory", weights["no_memory_embedding"].flatten())
        self.register_buffer("absent_pointer", weights["no_object_pointer"].flatten())


class Grid(nn.Module):
    """What the stages on a grid of H x W = N tokens share."""

    fourier: Tensor  # [N, 256] the decoder's positional encoding

    def __init__(self, network: Network, settings: Settings, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width
        self.memory = MemoryPolicy(settings.memory, height, width)
        centres = (positions.token_coordinates(height, width) + 0.5) / torch.tensor([width, height])
        self.register_buffer("fourier", positions.fourier_encoding(centres, network.directions.cpu()))

    def all_tokens(self, objects: int) -> AllTokens:
        return AllTokens.of(objects, self.height * self.width, self.fourier.device)
