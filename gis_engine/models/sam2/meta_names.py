"""From the names of the tensors in Meta's `.pt` files to those in the hub's safetensors, which the layers read."""

import re
from collections.abc import Callable

import torch
from torch import Tensor

_HEADS = r"(iou_prediction_head|pred_obj_score_head|output_hypernetworks_mlps\.\d|object_pointer_proj)"
_POINT_EMBEDDINGS = [f"prompt_encoder.point_embeddings.{kind}.weight" for kind in range(4)]


def _by_position(prefix: str, *names: str) -> Callable[[re.Match[str]], str]:
    """For layers that Meta numbers in a sequence. Activations, which have no weights, are left unnamed."""
    return lambda match: prefix + names[int(match[1])]


_DOWNSAMPLER = [name for i in range(4) for name in (f"layers.{i}.conv", f"layers.{i}.layer_norm", "")]
# Each is applied in turn.
_RENAMES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^sam_", ""),
    (r"^image_encoder\.trunk", "vision_encoder.backbone"),
    (r"^image_encoder\.(neck\.convs\.\d)\.conv", r"vision_encoder.\1"),
    (r"patch_embed\.proj", "patch_embed.projection"),
    (r"^maskmem_tpos_enc", "memory_temporal_positional_encoding"),
    (r"^no_mem_embed", "no_memory_embedding"),
    (r"^no_mem_pos_enc", "no_memory_positional_encoding"),
    (r"^no_obj_embed_spatial", "occlusion_spatial_embedding_parameter"),
    (r"^no_obj_ptr", "no_object_pointer"),
    (r"^obj_ptr_tpos_proj", "temporal_positional_encoding_projection_layer"),
    (r"^obj_ptr_proj", "object_pointer_proj"),
    (r"^prompt_encoder\.pe_layer\..*", "shared_image_embedding.positional_embedding"),
    (r"^memory_encoder\.out_proj", "memory_encoder.projection"),
    (r"\.pix_feat_proj", ".feature_projection"),
    (r"\.fuser", ".memory_fuser"),
    (r"\.dwconv", ".depthwise_conv"),
    (r"\.pwconv", ".pointwise_conv"),
    (r"\.gamma", ".scale"),
    (r"\.out_proj", ".o_proj"),
    (r"\.norm", ".layer_norm"),
    (r"\.mlp\.layers\.(\d)", _by_position(".mlp.", "proj_in", "proj_out")),
    (rf"{_HEADS}\.layers\.0", r"\1.proj_in"),
    (rf"{_HEADS}\.layers\.1", r"\1.layers.0"),
    (rf"{_HEADS}\.layers\.2", r"\1.proj_out"),
    (r"(?<=mask_downsampler\.)encoder\.(\d+)", _by_position("", *_DOWNSAMPLER, "final_conv")),
    (r"output_upscaling\.(\d)", _by_position("upscale_", "conv1", "layer_norm", "", "conv2")),
    (
        r"mask_downscaling\.(\d)",
        _by_position("mask_embed.", "conv1", "layer_norm1", "", "conv2", "layer_norm2", "", "conv3"),
    ),
]


def hub_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def with_hub_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {hub_name(name): tensor for name, tensor in tensors.items()}
    renamed["prompt_encoder.point_embed.weight"] = torch.cat([renamed.pop(name) for name in _POINT_EMBEDDINGS])
    return renamed
