"""Objects' tracking states, regrouped and reframed as their views change."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from gis_engine.masks.views import View
from gis_engine.models.base import Reframing, TrackingState
from gis_engine.runtimes.frame_graph import unpacked
from gis_engine.session.framing import Bearing, blur
from gis_engine.session.pipeline import Pipeline

# The model copes with a view whose edges have moved by this many of its working pixels, besides following.
_DRIFT = 48
# It looks for things of the size that it remembers, so beyond this change of scale it needs other memories.
_RESCALING = 1.5


class Group(NamedTuple):
    """Objects that shared a view on the frame just passed. They are the rows of the tracking state."""

    view: View
    objects: tuple[int, ...]
    tracking: TrackingState

    def only(self, objects: Sequence[int], pipeline: Pipeline) -> "Group":
        if len(objects) == len(self.objects):
            return self
        rows = [self.objects.index(i) for i in objects]
        return Group(self.view, tuple(objects), pipeline.segmenter.narrow(unpacked(self.tracking), rows))


class Followed(NamedTuple):
    """Where objects stand. Of an object that is in several groups, the last one counts."""

    groups: tuple[Group, ...]
    bearings: Mapping[int, Bearing]  # an object that has none stays in the whole frame
    # By object, and by whether it is of the whole frame or of a crop: its state when it last left that scale.
    parked: Mapping[tuple[int, bool], TrackingState]

    def joined(self, newer: "Followed") -> "Followed":
        replaced = {i for group in newer.groups for i in group.objects}
        groups = [group for group in self.groups if not replaced.issuperset(group.objects)]
        bearings = {i: bearing for i, bearing in self.bearings.items() if i not in replaced}
        parked = {key: state for key, state in self.parked.items() if key[0] not in replaced}
        return Followed((*groups, *newer.groups), {**bearings, **newer.bearings}, {**parked, **newer.parked})

    def unpacked(self) -> "Followed":
        return self._replace(groups=tuple(group._replace(tracking=unpacked(group.tracking)) for group in self.groups))

    def gathered(self, objects: Collection[int], pipeline: Pipeline, gap: int) -> Group:
        """Some of the objects, fit for a step in the pipeline's view that many frames on."""
        parts = [part for group in self._holding(objects, pipeline) for part in self._reframed(group, pipeline, gap)]
        if len(parts) == 1:
            return parts[0]
        tracking = pipeline.segmenter.join([unpacked(part.tracking) for part in parts])
        return Group(pipeline.view, tuple(i for part in parts for i in part.objects), tracking)

    def past(self, groups: Sequence[Group], bearings: Mapping[int, Bearing], pipeline: Pipeline) -> "Followed":
        """After a step that has left the objects in those groups."""
        views = {i: group.view for group in groups for i in group.objects}
        parked = {key: state for key, state in self.parked.items() if key[0] in views}
        for object_id, group in self._homes().items():
            if object_id in views and _rescales(group.view, views[object_id], pipeline):
                parked[object_id, group.view == pipeline.whole] = unpacked(group.only([object_id], pipeline).tracking)
        return Followed(tuple(groups), bearings, parked)

    def _homes(self) -> dict[int, Group]:
        return {i: group for group in self.groups for i in group.objects}

    def _holding(self, objects: Collection[int], pipeline: Pipeline) -> list[Group]:
        homes = self._homes()
        held = (([i for i in group.objects if i in objects and homes[i] is group], group) for group in self.groups)
        return [group.only(ids, pipeline) for ids, group in held if ids]

    def _reframed(self, group: Group, pipeline: Pipeline, gap: int) -> list[Group]:
        if group.view == (view := pipeline.view):
            return [group]
        moves = [self.bearings[i].velocity for i in group.objects if i in self.bearings] or [(0, 0)]
        source, reframe = group.view.moved(gap * np.mean(moves, 0)), cast(Reframing, pipeline.segmenter).reframe
        if _rescales(group.view, view, pipeline):
            states = {i: unpacked(group.only([i], pipeline).tracking) for i in group.objects}
            lent = {i: self.parked.get((i, view == pipeline.whole)) for i in group.objects}
            return [Group(view, (i,), reframe(states[i], source, view, lent[i])) for i in group.objects]
        if source.picture == view.picture and source.drift(view) <= _DRIFT:
            return [group._replace(view=view)]
        return [Group(view, group.objects, reframe(unpacked(group.tracking), source, view, None))]


NOTHING_FOLLOWED = Followed((), {}, {})


def _rescales(source: View, target: View, pipeline: Pipeline) -> bool:
    """Whether one is the whole frame, and the other a much closer crop."""
    return pipeline.whole in (source, target) and blur(pipeline.whole) > _RESCALING * min(blur(source), blur(target))
