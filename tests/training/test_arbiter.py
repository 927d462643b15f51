import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from gis_engine.cli import main
from gis_engine.errors import InputError
from gis_engine.masks.canvas import Canvas
from gis_engine.masks.views import whole
from gis_engine.models.sam2.arbiter import Arbiter
from gis_engine.models.sam2.decoding import Candidate
from gis_engine.models.sam2.evidence import CIRCUMSTANCES, Evidence
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.models.sam2.proposals import ZOOMED_TRAIT, Dispute, Reading, propose
from gis_engine.raster_prompts import NO_PIXELS
from gis_engine.training.arbiter import fit, train_arbiter
from gis_engine.training.placing import Placer
from gis_engine.training.rehearsals import example_of

SIZE = 120, 160
FRAME = Canvas(whole(SIZE), SIZE)


def star(random):
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
    spokes = np.stack([np.cos(angles), np.sin(angles)], 1) * random.uniform(12, 30, (9, 1))
    return (spokes + random.uniform(35, 85, 2)).round().astype(np.float32)


def photo_of(outlines, random):
    photo = random.normal(90, 8, (*SIZE, 3)).astype(np.uint8)
    for outline in outlines:
        cv2.fillPoly(photo, [outline.astype(np.int32)], random.integers(150, 255, 3).tolist())
    return photo


def columns(start, stop):
    mask = np.zeros(SIZE, bool)
    mask[40:80, start:stop] = True
    return mask


def quarrel(random, canvas=FRAME):
    """A bar is too short. Of two candidates that lengthen it, the one with the higher predicted IoU is right."""
    mask, ends = columns(10, 50), random.permutation([75, 110])
    dispute = Dispute(np.array([[60, 60]]), removes=False, depth=11)
    candidates = [
        Candidate(np.where(canvas.shrink(columns(10, end)), 8, -8).astype(np.float32), predicted_iou, 0)
        for end, predicted_iou in zip(ends, (0.9, 0.3), strict=True)
    ]
    standing = PointPrompts(dispute.pixels, NO_PIXELS)
    proposals = propose(canvas, {Reading.ANCHORED: candidates}, mask, dispute, standing)
    picture, corrected = np.zeros((*SIZE, 3), np.uint8), (FRAME, np.zeros(SIZE, np.float32))
    evidence = Evidence(picture, mask, standing, dispute, np.zeros(CIRCUMSTANCES, np.float32), corrected, proposals)
    return evidence, columns(10, ends[0])


def test_outlines_are_placed_on_their_own_photo():
    random = np.random.default_rng(0)
    outlines = [star(random) for _ in range(12)]
    outlines[6][:, 0] += 150 - outlines[6][:, 0].max()
    placer = Placer(outlines)
    assert np.array_equal(placer.on(photo_of(outlines[5:7], random)), outlines[5:7])
    assert not placer.on(photo_of([], random))


def test_a_crop_votes_only_on_what_it_shows():
    crop = Canvas((slice(20, 100), slice(30, 90)), (40, 30))
    exhibits = quarrel(np.random.default_rng(0), crop)[0].on(FRAME)
    shown = np.zeros(SIZE, bool)
    shown[crop.region] = True
    assert (exhibits.seen == shown.ravel()).all() and exhibits.traits[:, ZOOMED_TRAIT].all()
    assert (
        not exhibits.votes[..., ~shown.ravel()].any()
        and (exhibits.votes[..., columns(53, 72).ravel()] > 0.5).mean() > 0.9
    )


def test_an_examples_weights_stand_for_the_pixels_that_were_not_drawn():
    random = np.random.default_rng(0)
    evidence, truth = quarrel(random)
    error, union = np.count_nonzero(truth & ~evidence.mask), np.count_nonzero(truth)
    examples = [example_of(evidence, truth, random) for _ in range(10)]
    estimate = np.mean([each.wrong @ each.weights for each in examples]) * np.sqrt((error + 0.01 * union) * union)
    assert estimate == pytest.approx(error, rel=0.1)


def test_an_arbiter_learns_which_candidate_to_believe():
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    fit(arbiter := Arbiter(), [example_of(*quarrel(random), random) for _ in range(8)], 120)
    for evidence, truth in (quarrel(random) for _ in range(4)):
        assert np.mean(((arbiter.judge(evidence, FRAME) > 0) | evidence.mask) != truth) < 0.01


def write_stills(folder, outlines, drawn):
    (folder / "images").mkdir()
    Image.fromarray(photo_of(drawn, np.random.default_rng(1))).save(folder / "images/0.png")
    (folder / "outlines.json").write_text(json.dumps([outline.ravel().tolist() for outline in outlines]))


def test_the_command_writes_weights_that_load(tmp_path, engine, monkeypatch):
    monkeypatch.setattr("gis_engine.training.arbiter.Engine", lambda **_: engine)
    outlines = [star(np.random.default_rng(0)) + shift for shift in np.array([(-25, 0), (40, 30)])]
    write_stills(tmp_path, outlines, outlines)
    with pytest.raises(SystemExit) as stop:
        main(["train", str(tmp_path), "--model", "arbiter", "--steps", "1", "-o", str(tmp_path / "out.safetensors")])
    assert stop.value.code == 0
    Arbiter().load_state_dict(weights := load_file(tmp_path / "out.safetensors"))
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_outlines_of_other_photos_are_refused(tmp_path):
    write_stills(tmp_path, [star(np.random.default_rng(0))], [])
    with pytest.raises(InputError, match="no outline"):
        next(train_arbiter(tmp_path, tmp_path / "out.safetensors", 1))
