"""The four sizes: their encoders against transformers' with made-up weights, and their checkpoints."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from gis_engine import Engine, GisError
from gis_engine.models.sam2.checkpoint import read_weights
from gis_engine.models.sam2.encoder import EncoderLayers, ImageEncoder
from gis_engine.models.sam2.settings import QUALITIES
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.models.sam2.weights import Weights


@pytest.mark.parametrize("model", VARIANTS)
@torch.inference_mode()
def test_an_encoder_is_that_of_the_hubs_config_and_takes_batches(model):
    transformers = pytest.importorskip("transformers")
    repository, revision, config = VARIANTS[model]
    vision = transformers.Sam2VideoConfig.from_pretrained(repository, revision=revision).vision_config
    with torch.device("meta"):
        oracle = transformers.Sam2VisionModel(vision)
    # Slices of one buffer, since drawing 200 million numbers would take longer than the comparison.
    noise = 0.04 * torch.randn(6 << 20, generator=torch.Generator().manual_seed(0))
    made_up = {name: noise[i:][: x.numel()].view(x.shape) for i, (name, x) in enumerate(oracle.state_dict().items())}
    made_up |= {name: x + 1 for name, x in made_up.items() if re.search(r"norm\d\.weight", name)}
    oracle.load_state_dict(made_up, assign=True)
    tensors = {f"vision_encoder.{name}": x for name, x in made_up.items()}
    for name, count in ("conv_s0", 32), ("conv_s1", 64):
        tensors |= {
            f"mask_decoder.{name}.weight": torch.eye(count, 256),
            f"mask_decoder.{name}.bias": torch.zeros(count),
        }

    images = (noise[: 2 * 64 * 288 * 3] * 1500 + 128).clamp(0, 255).byte().view(2, 64, 288, 3)
    found = ImageEncoder(EncoderLayers(Weights(tensors), config), 4, 18, False)(images)
    pixels = (images / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    stride4, stride8, stride16 = oracle(pixels.permute(0, 3, 1, 2)).fpn_hidden_states
    # A token's first position in each skip is its top left one.
    expected = stride16, stride8[:, :64, ::2, ::2], stride4[:, :32, ::4, ::4]
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours[..., : theirs.shape[1]], theirs.flatten(2).mT, atol=2e-3, rtol=2e-3)


def test_grids_fill_each_encoders_windows():
    assert QUALITIES["balanced"].fitted_to(VARIANTS["sam2-base-plus"].encoder) == QUALITIES["balanced"]
    fitted = [settings.fitted_to(VARIANTS["sam2-large"].encoder).grids[0] for settings in QUALITIES.values()]
    assert fitted == [(32, 48), (48, 64), (64, 64)]


# What Meta's code calls the hub's layers. The first pattern that matches a name's start applies.
META_NAMES = {
    r"vision_encoder.backbone.patch_embed.projection": "image_encoder.trunk.patch_embed.proj",
    r"vision_encoder.backbone": "image_encoder.trunk",
    r"vision_encoder.(neck.convs.\d)": r"image_encoder.\1.conv",
    r"memory_temporal_positional_encoding": "maskmem_tpos_enc",
    r"no_memory_embedding": "no_mem_embed",
    r"no_memory_positional_encoding": "no_mem_pos_enc",
    r"no_object_pointer": "no_obj_ptr",
    r"occlusion_spatial_embedding_parameter": "no_obj_embed_spatial",
    r"object_pointer_proj": "obj_ptr_proj",
    r"temporal_positional_encoding_projection_layer": "obj_ptr_tpos_proj",
    r".*shared_.*": "sam_prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    r"prompt_encoder.mask_embed.conv(\d)": lambda m: f"sam_prompt_encoder.mask_downscaling.{3 * int(m[1]) - 3}",
    r"prompt_encoder.mask_embed.layer_norm(\d)": lambda m: f"sam_prompt_encoder.mask_downscaling.{3 * int(m[1]) - 2}",
    r"mask_decoder.upscale_conv(\d)": lambda m: f"sam_mask_decoder.output_upscaling.{3 * int(m[1]) - 3}",
    r"mask_decoder.upscale_layer_norm": "sam_mask_decoder.output_upscaling.1",
    r"(mask_decoder|prompt_encoder)": r"sam_\1",
    r"(.*downsampler).layers.(\d).(\w+)": lambda m: f"{m[1]}.encoder.{3 * int(m[2]) + (m[3] != 'conv')}",
    r"(.*downsampler).final_conv": r"\1.encoder.12",
    r"memory_encoder.feature_projection": "memory_encoder.pix_feat_proj",
    r"memory_encoder.projection": "memory_encoder.out_proj",
}
META_WORDS = {"layer_norm": "norm", "o_proj": "out_proj", "memory_fuser": "fuser", ".scale": ".gamma"}
META_WORDS |= {"depthwise_conv": "dwconv", "pointwise_conv": "pwconv", "mlp.proj_out": "mlp.layers.1"}


def as_meta_saves(tensors):
    renamed = {}
    for name, tensor in tensors.items():
        if pattern := next((pattern for pattern in META_NAMES if re.match(pattern, name)), None):
            name = re.sub(pattern, META_NAMES[pattern], name, count=1)
        name = re.sub(r"layers\.0\.(weight|bias)", r"layers.1.\1", name)
        for ours, theirs in (META_WORDS | {"proj_in": "layers.0", "proj_out": "layers.2"}).items():
            name = name.replace(ours, theirs)
        renamed[name] = tensor
    for kind, row in enumerate(renamed.pop("sam_prompt_encoder.point_embed.weight").split(1)):
        renamed[f"sam_prompt_encoder.point_embeddings.{kind}.weight"] = row
    return {"model": renamed}


def test_metas_file_gives_the_hubs_tensors(weights, tmp_path):
    expected = load_file(weights)
    torch.save(as_meta_saves(expected), tmp_path / "sam2.1_hiera_tiny.pt")
    found = read_weights(tmp_path / "sam2.1_hiera_tiny.pt")
    del expected["prompt_encoder.shared_embedding.positional_embedding"]  # the hub holds it twice
    assert all(torch.equal(found[name], tensor) for name, tensor in expected.items())


class RunsCode:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint ran code",)


def test_other_files_are_named_for_what_they_are(weights, tmp_path):
    def refused(cause, path, model="sam2"):
        with pytest.raises(GisError, match=cause) as error:
            Engine(model, path)
        assert "\n" not in str(error.value)

    refused("holds sam2, not sam2-large: pass --model sam2", weights, "sam2-large")
    older = {name: x[:1] if x.ndim > 1 else x for name, x in load_file(weights).items() if "occlusion" not in name}
    save_file(older, tmp_path / "older.safetensors")
    refused(r"is SAM 2\.0", tmp_path / "older.safetensors")
    for content in torch.zeros(3), {"state_dict": {}}, {"model": {"x": torch.zeros(3)}}, RunsCode():
        torch.save(content, tmp_path / "other.pt")
        refused("not one of Meta's", tmp_path / "other.pt")
    for content in b"", b"<html>", (tmp_path / "other.pt").read_bytes()[:200]:
        (tmp_path / "cut.pt").write_bytes(content)
        refused("cut off", tmp_path / "cut.pt")
