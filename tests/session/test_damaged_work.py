"""Damaged or edited work is refused as it opens, or else it can be worked on."""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch

from gis_engine import Box, Brush, Click, Mask
from gis_engine.errors import InputError
from gis_engine.session.archive import Archive, Part
from tests.session.test_saving import worked_on
from tests.toy_model import all_labels, row, toy_frames, toy_resume

FORMAT_1 = Path(__file__).with_name("format-1") / "toy.gis"
FRAMES = toy_frames(6)
ODD_VALUES = [None, -1, 0, 1, 2, 5, 6, 3.5, 10**9, 10**30, float("nan"), True, "x", [], [1], [[0, 0]], {}]


@pytest.fixture
def path(tmp_path):
    session = worked_on(6)
    session.annotate(4, [Box(9, (1, 1, 5, 5)), Brush(3, [(8, 8)], 1), Click(3, (0, 4), negative=True)])
    next(session.propagate())
    session.save(tmp_path / "a.gis", compress=False)
    return tmp_path / "a.gis"


def opened(path):
    try:
        return toy_resume(path, FRAMES)
    except InputError as error:
        assert "\n" not in str(error)
        return None


def work_on(session):
    for frame in range(len(session)):
        assert session.labels(frame).shape == session.reliability(frame).shape == (12, 12)
    assert np.isfinite(session.scores).all() and session.suggest(2)
    if session.objects:
        list(session.propagate())
    for frame in 1, 4:
        session.annotate(frame, [Click(3, (8, 8)), row(5, 11)])
    list(session.propagate())
    assert session.finished == list(range(6))


def seal(path, parts):
    """As a program would that knows the checksums."""
    Archive().write(path, {name: Part(lambda data=data: data) for name, data in parts.items()}, False)


def edited(tree, random):
    """A copy of some JSON with one value changed or left out."""
    if not isinstance(tree, dict | list) or not tree or random.random() < 0.1:
        return ODD_VALUES[random.integers(len(ODD_VALUES))]
    tree, keys = tree.copy(), list(tree) if isinstance(tree, dict) else range(len(tree))
    key = "objects" if "objects" in keys and random.random() < 0.6 else keys[random.integers(len(keys))]
    if random.random() < 0.05:
        del tree[key]
    else:
        tree[key] = edited(tree[key], random)
    return tree


@pytest.mark.parametrize("version", [1, 2])
def test_a_flipped_bit_is_refused_or_changes_no_mask(path, version):
    whole, random = (FORMAT_1 if version == 1 else path).read_bytes(), np.random.default_rng(0)
    path.write_bytes(whole)
    expected, refused = all_labels(opened(path)), 0
    # Most of a small database is empty, and the headers matter most.
    for place in [*range(0, 120, 2), *random.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 240)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(random.integers(8))
        path.write_bytes(damaged)
        if (session := opened(path)) is None:
            refused += 1
        else:
            assert np.array_equal(all_labels(session), expected)
            work_on(session)
    assert 50 < refused < 300


@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_head_is_refused_or_can_be_worked_on(path, version):
    random, refused = np.random.default_rng(0), 0
    with zipfile.ZipFile(FORMAT_1) as old:
        parts = {name: old.read(name) for name in old.namelist()} if version == 1 else Archive().read(path)
    for _ in range(250):
        changed = parts | {"work.json": json.dumps(edited(json.loads(parts["work.json"]), random)).encode()}
        if version == 1:
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in changed.items():
                    archive.writestr(name, data)
        else:
            seal(path, changed)
        if (session := opened(path)) is None:
            refused += 1
        else:
            work_on(session)
    assert 100 < refused < 250


def test_edited_arrays_are_refused_or_can_be_worked_on(path):
    parts, random, refused = Archive().read(path), np.random.default_rng(0), 0
    for name in random.choice([name for name in parts if name.startswith(("pr", "masks"))], 300):
        if not (arrays := {key: x.copy() for key, x in sorted(safetensors.numpy.load(parts[name]).items())}):
            continue
        key = random.choice(list(arrays))
        if arrays[key].size and random.random() < 0.8:
            odd = [-1, 0, 1, 11, 13, 200, 2**31 - 1] + [np.nan, 1e-9] * (arrays[key].dtype == float)
            with np.errstate(over="ignore"):
                arrays[key].flat[random.integers(arrays[key].size)] = random.choice(odd).astype(arrays[key].dtype)
        else:
            arrays[key] = [arrays[key][1:], arrays[key][None], arrays[key].astype(np.int8)][random.integers(3)]
        seal(path, parts | {name: safetensors.numpy.save(arrays)})
        if (session := opened(path)) is None:
            refused += 1
        else:
            work_on(session)
    assert 100 < refused < 300


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM parts WHERE name LIKE 'predictions/%'",
        "UPDATE parts SET data = zeroblob(9) WHERE name = 'masks/3/1'",
        "INSERT INTO parts SELECT * FROM parts",
        "ALTER TABLE parts RENAME TO old; CREATE VIEW parts AS SELECT * FROM old",
        "PRAGMA application_id = 1",
        "PRAGMA user_version = 4",
    ],
)
def test_an_edited_database_is_refused(path, edit):
    with closing(sqlite3.connect(path, isolation_level=None)) as file:
        file.executescript(edit)
    with pytest.raises(InputError, match="newer gis-engine" if "version" in edit else "damaged"):
        toy_resume(path, FRAMES)


def test_huge_stated_sizes_are_refused_before_anything_is_made_of_them(path):
    parts = Archive().read(path)
    head = json.loads(parts["work.json"])
    head["objects"][0]["awaits"] = [[-1], [2**31 - 2]]
    for frames, cause in (6, "length is out of range"), (2**31 - 2, "another video"):
        head["video"]["frames"] = frames
        seal(path, parts | {"work.json": json.dumps(head).encode()})
        with pytest.raises(InputError, match=cause):
            toy_resume(path, FRAMES)


def test_an_edited_sweep_is_dropped_or_finishes_the_round(path):
    parts, random = Archive().read(path), np.random.default_rng(0)
    nesting, tensors = parts["state/sweep"].split(b"\n", 1)
    expected = all_labels(whole := opened(path))
    assert whole._sweep is not None
    for _ in range(150):
        changed = json.dumps(edited(json.loads(nesting), random)).encode()
        seal(path, parts | {"state/sweep": changed + b"\n" + tensors})
        session = toy_resume(path, FRAMES)
        assert np.array_equal(all_labels(session), expected) and session.pending == whole.pending
        work_on(session)


def test_memories_that_do_not_fit_the_model_are_rebuilt(engine, clip, tmp_path):
    session = engine.open(clip.frames[:2])
    session.annotate(0, Mask(1, clip.labels[0] == 1))
    session.save(path := tmp_path / "a.gis")
    parts = Archive().read(path)
    nesting, tensors = parts["state/1/0"].split(b"\n", 1)
    cut = {name: x[..., :1].contiguous() for name, x in safetensors.torch.load(tensors).items()}
    seal(path, parts | {"state/1/0": nesting + b"\n" + safetensors.torch.save(cut)})
    (result,), (expected,) = engine.resume(path, clip.frames[:2]).propagate(), session.propagate()
    assert expected.labels.any() and np.array_equal(result.labels, expected.labels)
