"""Let an old keyframe stand in for a new one, so that the graph grows with the place and not with the time."""

from quorum.matching import Reach
from quorum.slam.graph import Keyframe, Shot
from quorum.slam.linking import Linker
from quorum.slam.loops import SMALL_DRIFT
from quorum.slam.tracker import Tracker

# Keyframes within the usual spacing of a view: enough if it still looks as it did, and enough in any case.
FAMILIAR, CROWDED = 3, 5
CLOSE = 0.7  # of the usual spacing
UNCHANGED = 0.6  # the share of an old keyframe's stable cells that must be found again


def stand_in(shot: Shot, reference: Keyframe, spacing: float, linker: Linker, tracker: Tracker) -> Keyframe | None:
    """Return a keyframe that would serve as well as one made of `shot`. `spacing` is the usual flow between two."""
    others = linker.graph.segment(reference.segment)
    flow = linker.flows(shot.pose, reference.disparity, others)
    crowd, nearest = int((flow < spacing).sum()), others[int(flow.argmin())]
    if crowd < FAMILIAR or flow.min() > CLOSE * spacing or (nearest is reference and crowd < CROWDED):
        return None
    fit = tracker.locate([nearest], shot, Reach.MEDIUM, tracker.stride)
    sound = fit.share > UNCHANGED or (crowd >= CROWDED and fit.usable)
    return nearest if sound and fit.shift < SMALL_DRIFT else None  # more drift is for a new keyframe's loop to mend
