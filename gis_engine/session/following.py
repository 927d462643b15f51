"""Carrying objects from frame to frame, each in a view that follows it: what a round and the tracker have in common."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np

from gis_engine.masks.identity import pixels_on
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Crop, Plane, View
from gis_engine.models.base import ConditioningFrame, Features, FrameMemory, Origin, Reframing, TrackingState
from gis_engine.session.cuts import doubted
from gis_engine.session.framing import Bearing, Framing, Shot
from gis_engine.session.groups import Followed, Group
from gis_engine.session.last_round import LastRound
from gis_engine.session.pipeline import Pipeline

Masks = dict[int, PredictedMask]  # by object id
# For some objects, and the plane of their logits.
Earlier = Callable[[Sequence[int], Plane], LastRound | None]
_Run = Callable[[View, tuple[int, ...]], tuple[Group, Callable[[], Masks]]]

# A tiny object is sought this many times as far round where it was, since the whole frame may not show it.
_SEARCH = 3
# After a leap over more frames than this, an object could be anywhere.
_FARTHEST_GAP = 8


class Frame(Protocol):
    @property
    def encoded(self) -> Sequence[View]:
        """The views that are worth using again."""

    def picture(self) -> np.ndarray: ...

    def features(self, view: View) -> Features: ...


class _Found(NamedTuple):
    group: Group
    mask: PredictedMask
    bearing: Bearing | None


class Follower:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._size, self.whole = pipeline, pipeline.size, pipeline.whole
        self.framing = Framing(pipeline.size, pipeline.whole.picture, pipeline.shortcuts)

    def first_views(self, masks: Mapping[int, Crop], encoded: Sequence[View] = ()) -> dict[int, View]:
        """The view in which to memorise each of a frame's masks."""
        return {i: shot.view for shot in self._plan(masks, self._bearings(masks), encoded) for i in shot.objects}

    def memorised(self, known: ConditioningFrame, frame: Frame, mask: Crop, view: View) -> ConditioningFrame:
        """A conditioning frame with its memories: of the whole frame, and of a view of it."""

        def memory(view: View) -> FrameMemory:
            return self.pipeline.on(view).memorise(frame.picture()[view.region], frame.features(view), view.crop(mask))

        whole = memory(self.whole) if known.memory is None else known.memory
        return ConditioningFrame(whole, known.turn, view, None if view == self.whole else memory(view))

    def begin(
        self,
        number: int,
        direction: int,
        frame: Frame,
        masks: Mapping[int, Crop],
        conditioning: Mapping[int, Mapping[int, ConditioningFrame]],
        coming: Collection[View],
    ) -> Followed:
        """Set out from a frame, toward one of which the `coming` views are encoded.

        The objects' conditioning frames have been `memorised`.
        """
        views = {i: view for i in masks if number in conditioning[i] and (view := conditioning[i][number].view)}
        views |= self.first_views({i: mask for i, mask in masks.items() if i not in views}, frame.encoded)
        if self.whole in coming and set(self.first_views(masks, [self.whole]).values()) == {self.whole}:
            views = dict.fromkeys(masks, self.whole)
        groups, parked = [], dict[tuple[int, bool], TrackingState]()
        for view in dict.fromkeys(views[i] for i in masks):
            objects, whole = tuple(i for i in masks if views[i] == view), view == self.whole
            close = {i: {t: each.in_its_view() for t, each in conditioning[i].items()} for i in objects}
            used, spare = (conditioning, close) if whole else (close, conditioning)
            for i in objects:
                if not whole or any(each.cropped is not None for each in conditioning[i].values()):
                    parked[i, not whole] = cast(Reframing, self.pipeline.segmenter).recall(spare[i], number, direction)
            cropped = [view.crop(masks[i]) for i in objects]
            origin = Origin(number, direction, frame.features(view), cropped, [used[i] for i in objects])
            groups.append(Group(view, objects, self.pipeline.on(view).segmenter.begin(origin)))
        return Followed(tuple(groups), self._bearings(masks), parked)

    def step(
        self,
        state: Followed,
        objects: Collection[int],
        frame: Frame,
        gap: int = 1,
        earlier: Earlier | None = None,
        cut: bool = False,
    ) -> tuple[Followed, Callable[[], Masks]]:
        """Queue the work on a frame that lies `gap` frames on. Returns the state past it, and a wait for its masks.

        Objects that have bearings are waited for here, since their masks decide what is encoded. After a `cut`, they
        could be anywhere.
        """

        def run(view: View, ids: tuple[int, ...]) -> tuple[Group, Callable[[], Masks]]:
            _, ids, tracking = state.gathered(ids, pipeline := self.pipeline.on(view), gap * (gap <= _FARTHEST_GAP))
            last_round = earlier(ids, pipeline.plane) if earlier else None
            tracking, wait = pipeline.step(tracking, frame.features(view), last_round)
            return Group(view, ids, tracking), lambda: dict(zip(ids, wait(), strict=True))

        bearings = {i: state.bearings[i] for i in objects if i in state.bearings}
        if not bearings:
            group, wait = run(self.whole, tuple(objects))
            return Followed((group,), {}, {}), wait

        wanted = {i: self.framing.everywhere(x) if cut else self._expected(x, gap) for i, x in bearings.items()}
        found = self._sought(objects, wanted, frame.encoded, run)
        for object_id, last in bearings.items():
            if seen := found[object_id].bearing:
                bearings[object_id] = seen if cut else seen.after(last, gap)
            else:
                bearings[object_id] = last._replace(velocity=(0, 0), away=True)
        groups = {id(each.group): each.group for each in found.values()}.values()
        kept = [group.only([i for i in group.objects if found[i].group is group], self.pipeline) for group in groups]
        masks = {i: doubted(each.mask) if cut else each.mask for i, each in found.items()}
        return state.past(kept, bearings, self.pipeline), lambda: masks

    def _sought(
        self, objects: Collection[int], wanted: dict[int, Bearing], encoded: Collection[View], run: _Run
    ) -> dict[int, _Found]:
        """Look where each object is wanted, and then more widely, until its view has missed none of it."""
        found: dict[int, _Found] = {}
        again = False
        while objects:
            shots, objects = self._plan(objects, wanted, encoded), []
            for view, ids, _ in shots:
                group, wait = run(view, ids)
                for object_id, mask in wait().items():
                    seen = Bearing.of(mask, self._size)
                    # If a wider look finds nothing either, the first one disturbs the memory less.
                    if seen or object_id not in found:
                        found[object_id] = _Found(group, mask, seen)
                    if wider := self._second_look(wanted.get(object_id), view, mask, seen, again):
                        wanted[object_id], objects = wider, [*objects, object_id]
            again, encoded = True, {self.whole}.intersection([*encoded, *(shot.view for shot in shots)])
        return found

    def _bearings(self, masks: Mapping[int, Crop]) -> dict[int, Bearing]:
        """For the objects that crops are to follow."""
        if not self.pipeline.shortcuts.crops:
            return {}
        bearings = {i: Bearing.of(mask, self._size) or Bearing.nowhere(self._size) for i, mask in masks.items()}
        # A device that works ahead gains more from that than from crops, so there they serve accuracy alone.
        return {i: x for i, x in bearings.items() if not self.pipeline.runtime.lookahead or self.framing.is_small(x)}

    def _plan(self, objects: Collection[int], wanted: Mapping[int, Bearing], encoded: Collection[View]) -> list[Shot]:
        if wanted.keys().isdisjoint(objects):
            return [Shot(self.whole, tuple(objects), 0)]
        anywhere = self.framing.everywhere(Bearing.nowhere(self._size))
        return self.framing.plan({i: wanted.get(i, anywhere) for i in objects}, encoded)

    def _expected(self, bearing: Bearing, gap: int) -> Bearing:
        if gap > _FARTHEST_GAP:
            return self.framing.everywhere(bearing)
        if not bearing.away:
            return bearing.ahead(gap)
        return self._searching(bearing) if self.framing.is_tiny(bearing) else self.framing.everywhere(bearing)

    def _searching(self, bearing: Bearing, view: View | None = None) -> Bearing:
        span = bearing.span if view is None else (view.height, view.width)
        return bearing._replace(span=span).widened(_SEARCH)

    def _second_look(
        self, wanted: Bearing | None, view: View, mask: PredictedMask, seen: Bearing | None, again: bool
    ) -> Bearing | None:
        """Where to look next, if the view may have missed some of an object, or all of it."""
        if wanted is None or view[:4] == self.whole[:4]:
            return None
        if seen and not view.cuts(pixels_on(mask, mask.plane), self._size):
            return None
        if again or not (seen or (self.framing.is_tiny(wanted) and not wanted.away)):
            return self.framing.everywhere(wanted)
        if not seen:
            return self._searching(wanted, view)
        return seen._replace(span=(max(2 * seen.extent[0], view.height), max(2 * seen.extent[1], view.width)))
