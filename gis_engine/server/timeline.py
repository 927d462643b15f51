"""An object's lane, in the form that is sent."""

import base64
import hashlib
from collections.abc import Container

import numpy as np

from gis_engine.server.messages import ObjectLane
from gis_engine.session.lanes import Lane


def sent_lane(object_id: int, lane: Lane, known: Container[str]) -> ObjectLane:
    """An edit changes few objects, so one whose digest the client has is sent without its frames."""
    hundredths = np.where(lane.scores > 0, np.rint(100 * lane.scores).clip(1, 100), 0).astype(np.uint8)
    content = hundredths.tobytes() + lane.present.tobytes() + lane.outdated.tobytes()
    if (digest := hashlib.sha256(content).hexdigest()[:12]) in known:
        return ObjectLane(id=object_id, digest=digest)
    return ObjectLane(
        id=object_id,
        digest=digest,
        scores=base64.b64encode(hundredths.tobytes()).decode(),
        present=_stretches(lane.present),
        outdated=_stretches(lane.outdated),
    )


def _stretches(flags: np.ndarray) -> list[list[int]]:
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
