"""The memory bank's rules, with no weights: each frame's memory is filled with its number."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine import GisError
from gis_engine.models.base import ConditioningFrame
from gis_engine.models.sam2 import memory_bank
from gis_engine.models.sam2.memory_bank import Entry, MemoryBank, MemoryPolicy, MemorySettings
from gis_engine.torch_private import tree_map

HEIGHT, WIDTH = 12, 16
ON_THE_HOST = SimpleNamespace(upload=torch.from_numpy)


def square(side=3):
    occupied = torch.zeros(1, HEIGHT, WIDTH, dtype=torch.bool)
    occupied[0, 2 : 2 + side, 3 : 3 + side] = True
    return occupied


def entry(policy, number, side=3):
    kept, filled = policy.prune(square(side)), torch.full((1, HEIGHT, WIDTH, 64), float(number))
    keys = torch.zeros(1, kept.tokens.shape[1], 256)
    return Entry(filled, square(side), kept, keys, torch.zeros(1, 8), torch.full((1, 256), float(number)))


def advance(policy, bank, number, misfit=(0.0, 0, 0), confidence=0.9, side=3):
    judged = torch.tensor([misfit]), torch.tensor([confidence])
    return bank._replace(recent=policy.admit(bank.recent, entry(policy, number, side), *judged))


def frames_in(readout):
    """For each frame that is read: its temporal encoding, and how many tokens it stands for."""
    used = readout.bias[0] > -torch.inf
    found = {}
    for number, time, bias in zip(readout.value[0, used, 0], readout.time[0, used], readout.bias[0, used], strict=True):
        found[int(number), int(time)] = found.get((int(number), int(time)), 0) + float(bias.exp())
    return found


@settings(max_examples=25)
@given(st.integers(0, 8), st.integers(1, 4), st.integers(0, 30))
def test_it_fills_and_evicts_with_fixed_shapes(older, spacing, steps):
    rules = MemorySettings(window=None, tokens=48, older_frames=older, older_spacing=spacing, older_growth=1)
    policy = MemoryPolicy(rules, HEIGHT, WIDTH)
    bank = first = policy.start(entry(policy, 0))
    for number in range(1, steps + 1):
        bank = advance(policy, bank, number)
    assert tree_map(torch.Tensor.size, bank) == tree_map(torch.Tensor.size, first)

    readout = policy.read(bank)
    assert (int(readout.neighbor.max()), int(readout.neighbor_time)) == (steps, 0 if steps else 6)
    remembered = [t for t in range(steps - 1, 0, -1) if t % spacing == 0][:older]
    expected = [(0, 6)] * (steps > 0) + [(t, min(slot, 5)) for slot, t in enumerate(remembered, 1)]
    assert frames_in(readout) == pytest.approx(dict.fromkeys(expected, HEIGHT * WIDTH), rel=1e-4)
    used = readout.pointer_bias[0] > -torch.inf
    ages = dict(zip(readout.pointers[0, used, 0].tolist(), readout.pointer_ages[0, used].tolist(), strict=True))
    assert ages == {t: steps + 1 - t for t in [0, *range(max(steps - 14, 1), steps + 1)]}


def older_frames(policy, bank):
    return [number for number, time in frames_in(policy.read(bank)) if 0 < time < 6]


def test_older_frames_lie_at_growing_distances():
    rules = MemorySettings(window=None, tokens=48, older_frames=3, older_spacing=2, older_growth=4)
    policy, ages = MemoryPolicy(rules, HEIGHT, WIDTH), []
    bank = policy.start(entry(policy, 0))
    for number in range(1, 130):
        bank = advance(policy, bank, number)
        ages += [[number - older for older in older_frames(policy, bank)]] * (number > 64)
    assert [(min(slot), max(slot)) for slot in zip(*ages, strict=True)] == [(1, 2), (3, 10), (11, 42)]


@pytest.mark.parametrize("confidence", [0.0, 0.5])
def test_the_last_good_views_stay_while_an_object_is_away_or_doubtful(confidence):
    policy = MemoryPolicy(MemorySettings(window=None, tokens=48), HEIGHT, WIDTH)
    bank = policy.start(entry(policy, 0))
    for number in range(1, 100):
        bank = advance(policy, bank, number, confidence=0.9 if number <= 40 else confidence)
    readout = policy.read(bank)
    assert (int(readout.neighbor.max()), older_frames(policy, bank)) == (99, [36, 28])
    assert readout.pointers[readout.pointer_bias > -torch.inf][:, 0].tolist() == [0, *range(40, 25, -1)]


@pytest.mark.parametrize(
    ("sides", "left"), [((8, 5, 1), True), ((8, 8, 7), False), ((8,), False), ((0,), True), ((0, 0, 6), False)]
)
def test_an_object_has_left_if_it_dwindled_or_was_marked_absent(sides, left):
    policy = MemoryPolicy(MemorySettings(tokens=128), HEIGHT, WIDTH)
    bank = policy.start(entry(policy, 0, sides[0]))
    for number, side in enumerate([*sides[1:], 0, 0], 1):
        bank = advance(policy, bank, number, confidence=float(side > 0), side=side)
    assert policy.has_left(bank).tolist() == [left]


def test_beyond_its_window_the_neighbour_is_seen_through_proxies():
    policy = MemoryPolicy(MemorySettings(tokens=48), HEIGHT, WIDTH)
    readout = policy.read(advance(policy, policy.start(entry(policy, 0)), 1))
    assert frames_in(readout) == pytest.approx({(0, 6): HEIGHT * WIDTH, (1, 0): HEIGHT * WIDTH}, rel=1e-4)


def test_of_an_object_too_large_to_keep_the_inside_goes_first():
    kept = MemoryPolicy(MemorySettings(tokens=12 + 80), HEIGHT, WIDTH).prune(square(8))
    whole = torch.zeros(HEIGHT * WIDTH, dtype=torch.bool)
    whole[kept.tokens[kept.bias == 0]] = True
    whole = whole.view(HEIGHT, WIDTH)
    assert kept.tokens.shape == (1, 92)
    assert whole[[2, 9], 3:11].all() and whole[2:10, [3, 10]].all() and not whole[4:8, 5:8].any()


def test_a_sweep_consults_the_nearest_frame_on_each_side_and_the_next_nearest():
    assert memory_bank.consulted([50, 12, 4, 9, 30], 12, 1) == [12, 30, 9]
    assert memory_bank.consulted([50, 12, 4, 9, 30], 12, -1) == [12, 9, 4]
    assert memory_bank.consulted([7], 7, 1) == [7]


def test_conditioning_frames_count_less_if_outdated_or_a_poor_match():
    policy = MemoryPolicy(rules := MemorySettings(window=None, tokens=48), HEIGHT, WIDTH)
    memories = {t: memory_bank.without_spare_slots(policy.start(entry(policy, t))) for t in (10, 20)}
    frames = {10: ConditioningFrame(memories[10], 2), 20: ConditioningFrame(memories[20], 1)}
    held = [frame.memory.conditioning for frame in frames.values()]
    bank = MemoryBank(memory_bank.assemble(frames, held, 10, 1, rules, ON_THE_HOST), memories[10].recent)
    readout = policy.read(advance(policy, bank, 11, misfit=(0.5, 0.1, 0.5)))
    weights = {frame: torch.tensor(count / (HEIGHT * WIDTH)).log() for (frame, _), count in frames_in(readout).items()}
    assert weights == pytest.approx({10: -0.4 * rules.distrust, 20: -rules.outdated}, abs=1e-3)
    # As in SAM 2, a frame ahead gives no object pointer.
    assert readout.pointers[readout.pointer_bias > -torch.inf][:, 0].tolist() == [10, 11]


@pytest.mark.parametrize("rules", [{"older_frames": -1}, {"older_spacing": 0}, {"older_growth": 0}, {"tokens": 12}])
def test_rules_that_cannot_work_are_refused(rules):
    with pytest.raises(GisError, match=r"or more|more than 12 tokens"):
        MemoryPolicy(MemorySettings(**rules), HEIGHT, WIDTH)
