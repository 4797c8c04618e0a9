"""From what the visits showed of each object to a belief in its change rate. Time is counted in visits."""

from collections.abc import Sequence

import numpy as np

from quorum.attention.rates import Belief, Floats
from quorum.mapping.objects import MapObject

MOVABLE_RATE = 0.5  # changes per visit of a kind of thing whose movability is 1
LEAST_MOVABILITY = 0.02  # even a fixture can be replaced
PRIOR_VISITS = 2.0  # κ


def prior_rates(things: Sequence[MapObject]) -> Floats:
    """Return the changes per visit that each thing's kind suggests."""
    return MOVABLE_RATE * np.array([thing.movability for thing in things]).clip(LEAST_MOVABILITY)


def recall(things: Sequence[MapObject], visits: int, censored: bool = True) -> tuple[Belief, Floats]:
    """Return the belief in each thing's rate, and how many visits old its last sighting will be at the next."""
    intervals, changed = np.zeros((visits, len(things))), np.zeros((visits, len(things)), bool)
    ages = np.empty(len(things))
    for index, thing in enumerate(things):
        # Being seen to move is one change. It takes the row of the first visit, which has none to compare with.
        intervals[0, index] = changed[0, index] = thing.observed.moving
        last, status = 0, None
        for change in thing.history:
            if change.status == "not_observed":
                continue
            if change.visit > last and (status or change.status != "new"):  # a first sighting only starts the clock
                intervals[change.visit, index] = change.visit - last
                still_gone = change.status == status == "removed"
                changed[change.visit, index] = change.status != "unchanged" and not still_gone
            last, status = change.visit, change.status
        ages[index] = visits - last
    belief = Belief.prior(prior_rates(things), PRIOR_VISITS)
    for interval, differs in zip(intervals, changed, strict=True):
        belief.update(interval > 0, interval[interval > 0], differs[interval > 0], censored)
    return belief, ages
