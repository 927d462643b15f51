"""The memory bank: which frames and tokens a sweep remembers, and how much each of them counts.

It has no weights, and its shapes are fixed. Every tensor's first dimension is the K objects. The grid has
H x W = N tokens, of which a remembered frame keeps S.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.errors import InputError
from gis_engine.models.base import ConditioningFrame, Runtime
from gis_engine.models.sam2.tokens import BLOCK, Selection, TokenSelector
from gis_engine.torch_private import tree_map

# Raise it when a tensor here changes its meaning. Saved work then rebuilds its memory.
STATE_VERSION = 2
# The nearest behind, the nearest ahead and one more, so that a round's cost does not grow with the rounds.
CONDITIONING_SLOTS = 3
# As in SAM 2, which was trained with these two.
RECENT_POINTERS = 15
CONDITIONING_TIME = 6  # the temporal encoding of conditioning frames; 0 to 5 are one to six frames back
# The age of an unused slot: below 1 however long a sweep goes on.
NEVER = -(2**40)
# An object has dwindled if it is this many times smaller than on a conditioning frame.
_DWINDLED = 4


@dataclass(frozen=True)
class MemorySettings:
    """Distances are in tokens. None turns an approximation off."""

    # The side of the window in which the neighbour frame is seen whole. Beyond it, proxies stand for it.
    window: int | None = 13
    # Conditioning frames and older frames keep the tokens this near to the object, up to a number.
    margin: int | None = 1
    tokens: int = 512
    # Frames remembered besides the neighbour. The first is renewed every `older_spacing` sure frames, and each of
    # the others `older_growth` times less often than the one before it.
    older_frames: int = 2
    older_spacing: int = 4
    older_growth: int = 8
    # A frame is sure if the object is in it, with a predicted IoU above this. None remembers every frame.
    sure_iou: float | None = 0.6
    # With fewer tokens in memory than SAM was trained on, the object pointers would weigh too much.
    pointer_bias: float = -1.5
    # A conditioning frame's log weight falls by this much for each unit by which it explains the object worse
    # than the best one does, and by `outdated` if a newer one is consulted.
    distrust: float = 5
    outdated: float = 1

    def __post_init__(self) -> None:
        if self.older_frames < 0 or min(self.older_spacing, self.older_growth) < 1:
            raise InputError("older_frames must be 0 or more, and older_spacing and older_growth 1 or more")

    def kept(self, tokens: int) -> int:
        """How many a remembered frame keeps, on a grid of that many."""
        return tokens if self.margin is None else min(self.tokens, tokens)


class MemoryTokens(NamedTuple):
    """T frames, each pruned to S tokens: those around the object, and proxies."""

    value: Tensor  # [K, T, S, 64]
    tokens: Tensor  # [K, T, S] where each lies in the grid
    bias: Tensor  # [K, T, S] log of how many tokens it stands for; -inf where a slot is unused


class ConditioningFrames(NamedTuple):
    """The A annotated frames that a sweep consults. The first is the nearest behind it."""

    pruned: MemoryTokens
    keys: Tensor  # [K, A, S, 256] the pruned tokens' features, for judging reliability
    pointers: Tensor  # [K, A, 256]
    ages: Tensor  # [K, A] frames from each to the sweep's first step; not positive if ahead or unused
    absent: Tensor  # bool [K] whether the object is absent from the first


class RecentFrames(NamedTuple):
    """The frames that a sweep has just passed, newest first."""

    neighbor: Tensor  # [K, H, W, 64]
    occupied: Tensor  # bool [K, H, W] the tokens that the neighbour's mask touches
    thumbnail: Tensor  # [K, D] of the neighbour
    pruned: MemoryTokens  # the last sure frame, which waits its turn, then the older frames
    pointers: Tensor  # [K, 15, 256] of sure frames
    trust: Tensor  # [K, A] the bias of each conditioning frame, by how well it explained the neighbour
    steps: Tensor  # [K, 2] frames segmented so far, and how many were sure; at 0 the neighbour is the sweep's origin


class MemoryBank(NamedTuple):
    conditioning: ConditioningFrames
    recent: RecentFrames


NAMED_TUPLES = MemoryTokens, ConditioningFrames, RecentFrames, MemoryBank


class Entry(NamedTuple):
    """A segmented frame on its way into the bank."""

    memory: Tensor  # [K, H, W, 64] from the memory encoder
    occupied: Tensor  # bool [K, H, W]
    kept: Selection  # from `MemoryPolicy.prune`
    keys: Tensor  # [K, S, 256]
    thumbnail: Tensor  # [K, D]
    pointer: Tensor  # [K, 256]

    def pruned(self) -> MemoryTokens:
        value = self.kept.gather(self.memory.flatten(1, 2))
        return MemoryTokens(value[:, None], self.kept.tokens[:, None], self.kept.bias[:, None])


class Readout(NamedTuple):
    """What a step attends to: the neighbour's grid, M further tokens, and P object pointers."""

    neighbor: Tensor  # [K, H, W, 64]
    neighbor_time: Tensor  # [K] its temporal encoding
    value: Tensor  # [K, M, 64]
    tokens: Tensor  # [K, M]
    time: Tensor  # [K, M]
    bias: Tensor  # [K, M]; -inf where unused
    pointers: Tensor  # [K, P, 256]
    pointer_ages: Tensor  # [K, P]
    pointer_bias: Tensor  # [K, P]; -inf where unused


class MemoryPolicy(nn.Module):
    """The bank's rules on one grid."""

    full_precision = ("far_bias", "pointer_biases")
    periods: Tensor  # [1 + older frames] every how many sure frames each slot is renewed
    far: Tensor  # [B] the tokens that stand for the neighbour beyond its window
    far_bias: Tensor  # [B]
    increments: Tensor  # [2, 2] of the steps, for a sure frame and for another
    most_steps: Tensor  # [2] the steps beyond which the tables below are the same
    neighbor_times: Tensor  # [2] its temporal encoding: on the first step, and later
    times: Tensor  # [2, M] the same for the M tokens
    pointer_ages: Tensor  # [16, 15] by how many pointers there are; 0 where unused
    pointer_biases: Tensor  # [2] unused, and used

    def __init__(self, settings: MemorySettings, height: int, width: int) -> None:
        super().__init__()
        self._settings, self.selector = settings, TokenSelector(height, width)
        self.window = settings.window or 2 * max(height, width) - 1
        self._kept = settings.kept(height * width)
        if self._kept <= (proxies := len(self.selector.strided)):
            raise InputError(f"the memory needs more than {proxies} tokens a frame on this grid")
        periods = [settings.older_spacing * settings.older_growth**slot for slot in range(settings.older_frames)]
        far = self.selector.strided[: 0 if settings.window is None else None]
        # Frames beyond those that SAM has an encoding for share the oldest.
        older = [min(slot, CONDITIONING_TIME - 1) for slot in range(1, settings.older_frames + 1)]
        frames = torch.tensor([CONDITIONING_TIME] * CONDITIONING_SLOTS + older).repeat_interleave(self._kept)
        neighbor_times = CONDITIONING_TIME, 0
        tables = {
            "periods": torch.tensor([1, *(min(period, -NEVER) for period in periods)]),
            "far": far.clone(),
            "far_bias": torch.full(far.shape, math.log(BLOCK**2), dtype=torch.float32),
            "increments": torch.tensor([[1, 1], [1, 0]]),
            "most_steps": torch.tensor([1, RECENT_POINTERS]),
            "neighbor_times": torch.tensor(neighbor_times),
            "times": torch.stack([F.pad(frames, (0, len(far)), value=time) for time in neighbor_times]),
            "pointer_ages": torch.arange(1, RECENT_POINTERS + 1).repeat(RECENT_POINTERS + 1, 1).tril(-1),
            "pointer_biases": torch.tensor([-torch.inf, settings.pointer_bias], dtype=torch.float32),
        }
        for name, table in tables.items():
            self.register_buffer(name, table)

    def prune(self, occupied: Tensor) -> Selection:
        """The S tokens to keep of a frame in which the objects occupy bool `[K, H, W]`."""
        if self._settings.margin is None:
            return self.selector(torch.ones_like(occupied))
        return self.selector.around(occupied, self._settings.margin, self._kept)

    def start(self, entry: Entry) -> MemoryBank:
        """The bank of a sweep that sets out from an annotated frame, and consults no other."""
        pruned, objects = entry.pruned(), entry.pointer.shape[0]
        steps = torch.zeros(objects, dtype=torch.int64, device=entry.pointer.device)
        conditioning = ConditioningFrames(
            _with_unused(pruned, CONDITIONING_SLOTS - 1),
            entry.keys[:, None].expand(-1, CONDITIONING_SLOTS, -1, -1),
            entry.pointer[:, None].expand(-1, CONDITIONING_SLOTS, -1),
            torch.stack([steps + 1, *[steps + NEVER] * (CONDITIONING_SLOTS - 1)], 1),
            ~entry.occupied.any((1, 2)),
        )
        recent = RecentFrames(
            entry.memory,
            entry.occupied,
            entry.thumbnail,
            MemoryTokens(*(x[:, 1:] for x in _with_unused(pruned, 1 + self._settings.older_frames))),
            entry.pointer.new_zeros(objects, RECENT_POINTERS, entry.pointer.shape[1]),
            pruned.bias.new_zeros(objects, CONDITIONING_SLOTS),
            torch.stack([steps, steps], 1),
        )
        return MemoryBank(conditioning, recent)

    def admit(self, recent: RecentFrames, entry: Entry, misfit: Tensor, confidence: Tensor) -> RecentFrames:
        """Move on past a frame. It always becomes the neighbour, but only a sure one is remembered for longer.

        misfit `[K, A]` is how badly each conditioning frame explains the object in it. confidence `[K]` is the
        predicted IoU, or 0 where the object is missing.
        """
        sure = confidence[:, None] > (-1.0 if self._settings.sure_iou is None else self._settings.sure_iou)
        # Time is counted in sure frames, so the last good views stay for as long as the object is away.
        due = sure & (recent.steps[:, 1:] % self.periods == 0)
        return RecentFrames(
            entry.memory,
            entry.occupied,
            entry.thumbnail,
            MemoryTokens(*(_shifted(*pair, due) for pair in zip(entry.pruned(), recent.pruned, strict=True))),
            _shifted(entry.pointer[:, None], recent.pointers, sure),
            self._settings.distrust * (misfit.amin(1, keepdim=True) - misfit),
            recent.steps + torch.where(sure, self.increments[0], self.increments[1]),
        )

    def has_left(self, bank: MemoryBank) -> Tensor:
        """Whether there is reason for an object to be missing, bool `[K]`.

        It had dwindled when it was last sure, as it does on its way out of view. Or it was marked absent, and has not
        been seen since.
        """
        last, annotated = bank.recent.pruned.bias[:, 0], bank.conditioning.pruned.bias
        # The rows that stand for one token measure the object. Proxies weigh more, and unused rows have no finite bias.
        now, then = (((bias > -torch.inf) & (bias <= 0)).sum(-1) for bias in (last, annotated))
        seen, dwindled = last[:, 0] > -torch.inf, then.amax(1) > _DWINDLED * now
        return (seen & dwindled) | (~seen & bank.conditioning.absent)

    def read(self, bank: MemoryBank) -> Readout:
        conditioning, recent = bank
        ages = conditioning.ages + recent.steps[:, :1]
        # A conditioning frame that is also the neighbour counts once.
        weights = recent.trust.masked_fill(ages == 1, -torch.inf)[..., None]
        weighted = conditioning.pruned._replace(bias=conditioning.pruned.bias + weights)
        far = [recent.neighbor.flatten(1, 2).index_select(1, self.far)]
        far += [table.expand(ages.shape[0], -1) for table in (self.far, self.far_bias)]
        value, tokens, bias = (
            torch.cat([fixed.flatten(1, 2), passed[:, 1:].flatten(1, 2), beyond], 1)
            for fixed, passed, beyond in zip(weighted, recent.pruned, far, strict=True)
        )
        # Not clamped, since TensorRT 10.3 clips no integers.
        under_way, held = torch.minimum(recent.steps, self.most_steps).unbind(1)
        neighbor_time, time = self.neighbor_times[under_way], self.times[under_way]
        ages = torch.cat([ages, self.pointer_ages[held]], 1)
        pointers = torch.cat([conditioning.pointers, recent.pointers], 1)
        pointer_bias = torch.where(ages > 0, self.pointer_biases[1], self.pointer_biases[0])
        return Readout(recent.neighbor, neighbor_time, value, tokens, time, bias, pointers, ages, pointer_bias)


def _shifted(new: Tensor, slots: Tensor, due: Tensor) -> Tensor:
    """Each of the slots `[K, T, ...]` that is due, bool `[K, T]`, takes the one before it, or new `[K, 1, ...]`."""
    return torch.where(due[(..., *[None] * (slots.ndim - 2))], torch.cat([new, slots[:, :-1]], 1), slots)


def _with_unused(pruned: MemoryTokens, slots: int) -> MemoryTokens:
    unused = pruned._replace(bias=torch.full_like(pruned.bias, -torch.inf))
    return MemoryTokens(*(torch.cat(parts, 1) for parts in zip(pruned, *[unused] * slots, strict=True)))


def without_spare_slots(bank: MemoryBank) -> MemoryBank:
    """What is worth keeping of a bank from `start`, until `assemble` needs it."""
    return bank._replace(conditioning=tree_map(lambda x: x[:, :1].clone() if x.ndim > 1 else x, bank.conditioning))


def consulted(annotated: Sequence[int], origin: int, direction: int) -> list[int]:
    """The conditioning frames of a sweep: the nearest behind it, the nearest ahead, then the next nearest."""
    nearest = sorted(annotated, key=lambda frame: abs(_age(frame, origin, direction)))
    behind, ahead = ([t for t in nearest if (_age(t, origin, direction) > 0) == side][:1] for side in (True, False))
    return list(dict.fromkeys(behind + ahead + nearest))[:CONDITIONING_SLOTS]


def assemble(
    frames: Mapping[int, ConditioningFrame],
    held: list[ConditioningFrames],
    origin: int,
    direction: int,
    settings: MemorySettings,
    runtime: Runtime,
) -> ConditioningFrames:
    """What is `held` of one object's `consulted` frames, side by side. Unused slots come last, and repeat the first."""
    spare, newest = CONDITIONING_SLOTS - len(frames), max(frame.turn for frame in frames.values())
    pruned, keys, pointers = tree_map(lambda *slots: torch.cat(slots, 1), *(x[:3] for x in held + held[:1] * spare))
    weights = [0 if frame.turn == newest else -settings.outdated for frame in frames.values()] + [-np.inf] * spare
    ages = [_age(frame, origin, direction) for frame in frames] + [NEVER] * spare
    pruned = pruned._replace(bias=pruned.bias + runtime.upload(np.array(weights, np.float32)[:, None]))
    return ConditioningFrames(pruned, keys, pointers, runtime.upload(np.array([ages], np.int64)), held[0].absent)


def _age(frame: int, origin: int, direction: int) -> int:
    return (origin - frame) * direction + 1
