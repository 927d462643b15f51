"""Four rounds through `Engine` and `Session` give what the authors' code gave."""

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gis_engine import Engine, Scribble
from gis_engine.models.paper import segmenter as paper_model
from gis_engine.models.paper.aggregation import aggregate, probabilities, to_log_odds
from gis_engine.models.paper.spec import PAPER, PaperCheckpoint
from gis_engine.models.trainable import enlarge
from gis_engine.prompts import Size
from gis_engine.runtimes.devices import has_bf16_instructions
from gis_engine.runtimes.exporting.writing import export
from tests.models.paper.made_up import golden_arrays

GOLDEN = golden_arrays()
ANNOTATED = (2, 7, 4, 0)


def line(object_id, start, end):
    """Pixel by pixel, with ties rounded as in the authors' drawing."""
    offset = np.subtract(end, start)
    along = np.linspace(0, 1, np.abs(offset).max() + 1)[:, None] * np.abs(offset)
    return Scribble(object_id, start + np.sign(offset) * np.floor(along + 0.5001))


def strokes(frame):
    first, second = np.array([39 + 9 * frame, 39 + 2 * frame]), np.array([237 - 7 * frame, 114 - 4 * frame])
    lines = [line(1, first, np.add(first, (50, 40))), line(2, second, np.add(second, (34, -27)))]
    return lines if frame == ANNOTATED[0] else [*lines, line(0, (9, 134), (299, 139))]


def watch(network, seen):
    watched = {
        "encoder": network.encoder,
        "sparse_to_dense": network.sparse_to_dense,
        "transfer": network.transfer,
        "neighbor": network.neighbor,
        "classify": network.head.classify,
    }
    for name, module in watched.items():
        module.register_forward_hook(lambda _, inputs, output, name=name: seen[name].append((inputs, output)))


def play(weights, precision, monkeypatch, runtime="torch"):
    """Each round's results, and on torch what passed through the network's parts on the way."""
    seen = defaultdict(list)

    def load_and_watch(*arguments):
        watch((checkpoint := PaperCheckpoint(*arguments)).network, seen)
        return checkpoint

    engine = Engine(replace(PAPER, load=load_and_watch), weights, "cpu", runtime, precision=precision)
    monkeypatch.setattr(paper_model, "aggregate", lambda logits: seen["annotated"].append(logits) or aggregate(logits))
    draw = paper_model.object_maps
    golden_maps = iter(np.concatenate([GOLDEN[f"round{n}_prompt"] for n in (1, 2, 3, 4)]).transpose(0, 2, 3, 1))

    def object_maps(frame, object_id, canvas):
        """Where the two objects tie, rounding decides the last round's mask; go on from the authors' choice."""
        seen["maps"].append(draw(frame, object_id, canvas))
        return canvas.pad(next(golden_maps))

    monkeypatch.setattr(paper_model, "object_maps", object_maps)
    session, rounds = engine.open(GOLDEN["frames"]), []
    merged = torch.zeros(9, 3, 160, 320)
    for frame in ANNOTATED:
        session.annotate(frame, strokes(frame))
        merged[frame] = probabilities(aggregate(*seen["annotated"]))
        # No stage gives an annotated frame's reliability.
        visited, reliability = [frame], [output[1][0] for _, output in seen["transfer"][:1]]
        for result in session.propagate():
            masks = list(session._state.masks(result.frame).values())
            logits = np.stack([mask.logits_on(mask.plane) for mask in masks])
            merged[result.frame] = probabilities(to_log_odds(torch.tensor(logits)))
            visited.append(result.frame)
            reliability.append(torch.tensor(masks[0].reliability).float())
        labels = np.stack([session.labels(t) for t in range(9)])
        rounds.append(
            SimpleNamespace(visited=visited, reliability=reliability, merged=merged.clone(), labels=labels, **seen)
        )
        seen.clear()
    return rounds


@pytest.fixture(scope="module")
def rounds(authors_file):
    with pytest.MonkeyPatch.context() as monkeypatch:
        return play(authors_file, "fp32", monkeypatch)


@pytest.fixture(scope="module")
def exported_rounds(authors_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    export(folder, "paper", authors_file, sizes=[Size(*GOLDEN["frames"].shape[1:3])], objects=2)
    with pytest.MonkeyPatch.context() as monkeypatch:
        return play(folder, "fp32", monkeypatch, "onnx")


def close(ours, name, first=0):
    np.testing.assert_allclose(np.asarray(ours), GOLDEN[name][first:], atol=1e-3, rtol=0, err_msg=name)


@pytest.mark.parametrize("number", [1, 2, 3, 4])
@pytest.mark.parametrize("played", ["rounds", "exported_rounds"], ids=["torch", "onnx"])
def test_round(request, played, number):
    ours, name = request.getfixturevalue(played)[number - 1], f"round{number}"
    assert ours.visited == GOLDEN[f"{name}_visited"].tolist()
    maps, golden_maps = np.stack(ours.maps)[:, 5:-5, 5:-5], GOLDEN[f"{name}_prompt"].transpose(0, 2, 3, 1)
    untied = (maps[..., 0] == golden_maps[..., 0]).all(0)
    assert untied.mean() > 0.9
    np.testing.assert_allclose(maps[:, untied], golden_maps[:, untied], atol=1e-6)
    close(torch.stack(ours.reliability), f"{name}_reliability", first=int(played == "exported_rounds"))

    expected = GOLDEN[f"{name}_probability"]
    error = np.abs(ours.merged[..., ::5, ::5].numpy() - expected).max(1)
    assert (expected[:, 0] > 1e-6).mean() > 0.5
    assert error[expected[:, 0] > 1e-6].max() < 1e-3

    top = ours.merged[..., 5:-5, 5:-5].topk(2, 1).values
    compared = (top[:, 0] - top[:, 1] > 0.1).numpy()
    for frame in ANNOTATED[:number]:
        for stroke in strokes(frame):
            xs, ys = stroke.points.astype(int).T
            # Here we differ on purpose: a stroke's pixels keep the label that the user gave.
            assert (ours.labels[frame, ys, xs] == stroke.id).all()
            compared[frame, ys, xs] = False
    assert compared.mean() > 0.25
    assert (ours.labels == GOLDEN[f"{name}_labels"])[compared].all()


def test_stages(rounds):
    def planes(grid):
        return grid.permute(0, 3, 1, 2)

    third = rounds[2]
    saliency, object_feature = map(torch.cat, zip(*(output for _, output in third.sparse_to_dense), strict=True))
    close(saliency[:, None, ::5, ::5], "stage_saliency_logits")
    close(planes(object_feature)[:, ::16], "stage_object_feature")
    skip, _, feature = rounds[0].encoder[rounds[0].visited.index(3)][1]
    close(planes(feature)[:, ::16], "stage_frame_feature")
    close(planes(skip)[:, ::16, ::3, ::3], "stage_frame_skip")
    # Frame 3 is the first after the two objects' annotation.
    close(planes(third.transfer[2][1][0])[:, ::16], "stage_transferred")
    close(planes(third.neighbor[2][1])[:, ::16], "stage_overlapped")
    (decoded,), logits = third.classify[2]
    close(planes(decoded)[:, ::16, ::3, ::3], "stage_decoded")
    close(planes(enlarge(logits, 4))[..., ::5, ::5], "stage_logits")


def test_each_frame_is_encoded_once(rounds):
    assert [len(getattr(each, "encoder", [])) for each in rounds] == [9, 0, 0, 0]


@pytest.mark.skipif(not has_bf16_instructions(), reason="needs a CPU with bf16 instructions")
def test_bf16(authors_file, monkeypatch):
    for number, ours in enumerate(play(authors_file, "bf16", monkeypatch), 1):
        error = np.abs(ours.merged[..., ::5, ::5].numpy() - GOLDEN[f"round{number}_probability"])
        assert error.mean() < 0.015
        assert np.quantile(error, 0.99) < 0.1
