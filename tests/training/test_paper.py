import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gis_engine import Engine
from gis_engine.cli import main
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.evaluation.metrics import object_scores
from gis_engine.models.paper.checkpoint import load_network, save_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.network import Network
from gis_engine.prompts import Size
from gis_engine.training.backbone import start_from_resnet
from tests.made_davis import write_davis

SIZE = Size(48, 112)
SMALL = ["--width", "8", "--from-scratch", "--crop", "48", "--length", "3", "--device", "cpu"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_davis(tmp_path_factory.mktemp("davis"), range(4), 12, SIZE, fish=1)


def train(folder, output, *options):
    with pytest.raises(SystemExit) as stop:
        main(["train", str(folder), "-o", str(output), *map(str, options)])
    return stop.value.code


def unseen_j(weights):
    clip = aquarium(8, SIZE, 1, seed=99)
    session = Engine("paper", weights, "cpu", precision="fp32").open(clip.frames)
    session.annotate(0, clip.scribbles)
    return np.mean([object_scores(r.labels, clip.labels[r.frame], [1])[0, 0] for r in session.propagate()])


@pytest.mark.parametrize("kind", ["iap", "ldm", "ltm"])
def test_each_variant_learns_to_segment(folder, tmp_path, kind):
    torch.manual_seed(0)
    save_network(Network(Config(kind, width=8)), tmp_path / "start.safetensors")
    recipe = ["--neighbor", kind, "--epochs", 1, "--steps", 70, "--batch", 3, "--learning-rate", 6e-3]
    assert train(folder, tmp_path / "end.safetensors", *SMALL, *recipe) == 0
    start, end = unseen_j(tmp_path / "start.safetensors"), unseen_j(tmp_path / "end.safetensors")
    print(kind, start, end)
    assert end > max(55, start + 40)


def test_a_resumed_run_ends_like_an_unbroken_one(folder, tmp_path, capsys):
    whole, broken = tmp_path / "whole.safetensors", tmp_path / "broken.safetensors"
    recipe = [*SMALL, "--steps", 1, "--batch", 2, "--decay-every", 1, "--learning-rate", 1e-3]
    assert train(folder, whole, *recipe, "--epochs", 2) == 0
    assert train(folder, broken, *recipe, "--epochs", 1) == 0
    halfway = load_network(broken).head.query.conv.weight.clone()
    assert train(folder, broken, *recipe) == 1
    assert "--resume" in capsys.readouterr().err
    assert train(folder, broken, "--resume", "--epochs", 2, "--device", "cpu") == 0
    torch.testing.assert_close(load_file(broken), load_file(whole))
    assert not torch.equal(load_network(broken).head.query.conv.weight, halfway)


@torch.no_grad()
def test_the_encoders_start_as_resnet_50():
    torchvision = pytest.importorskip("torchvision")
    from gis_engine.models.hub import hub_file
    from gis_engine.training.backbone import REPOSITORY, REVISION

    resnet = torchvision.models.resnet50().eval()
    resnet.load_state_dict(load_file(hub_file(REPOSITORY, REVISION, "")))
    network, image = Network(Config()).eval(), torch.randn(1, 64, 96, 6)
    start_from_resnet(network)
    stem = resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(image[..., :3].permute(0, 3, 1, 2)))))
    stride8 = resnet.layer2(resnet.layer1(stem))
    close = {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(network.encoder(image[..., :3])[1].permute(0, 3, 1, 2), stride8, **close)
    stride16 = network.sparse_to_dense.encoder(image)[2].permute(0, 3, 1, 2)
    torch.testing.assert_close(stride16, resnet.layer3(stride8), **close)
