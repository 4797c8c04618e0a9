"""What to check at the next visit to a map, and from where."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from quorum.attention.history import prior_rates, recall
from quorum.attention.importance import importance
from quorum.attention.policies import Policy, Scheduler
from quorum.attention.viewpoints import Viewpoint, find_viewpoints
from quorum.errors import QuorumError
from quorum.mapping import Map
from quorum.mapping.naming import is_surface
from quorum.mapping.query import Hit


@dataclass(frozen=True)
class Reason:
    """Why an object is worth a check."""

    id: int
    importance: float  # to the task, in (0, 1]
    rate: float  # expected changes per visit
    age: int  # at the next visit, how many it will have been since the object was seen


@dataclass(frozen=True)
class Plan:
    """Objects, most urgent first and scored against the most urgent, with a reason each, and views that cover them."""

    objects: list[Hit]
    viewpoints: list[Viewpoint]
    reasons: list[Reason]

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON values."""
        return {
            "objects": [hit.to_json() for hit in self.objects],
            "viewpoints": [viewpoint.to_json() for viewpoint in self.viewpoints],
            "reasons": [asdict(reason) for reason in self.reasons],
        }


def attend(world: Map, budget: int, task: str | None = None, policy: Policy = "whittle", censored: bool = True) -> Plan:
    """Return up to `budget` objects to check at the next visit, weighted by their importance to `task` if there is one.

    Removed objects are left out, and so are walls, floors and other surfaces. Without `censored`, rates are the
    paper's count of changes.
    """
    if budget < 1:
        raise QuorumError(f"The budget must be at least 1 object, not {budget}.")
    if task is not None and world.encoder is None:
        raise QuorumError("This map has no embeddings to relate a task to: run again without `--config geometry`.")
    things = [t for t in world.objects if t.present and (t.motion != "static" or not is_surface(t.label))]
    weights = np.ones(len(things))
    if task is not None and things:
        weights = importance(torch.stack([t.feature for t in things]), task, str(world.encoder)).double().numpy()
    belief, ages = recall(things, world.visits, censored)
    random = np.random.default_rng(world.visits)  # Thompson's draws differ between visits, not between calls
    urgency = Scheduler(policy, weights, prior_rates(things), belief, ages, random).urgency()
    # Policies that go by age alone tie after every full visit.
    order = np.lexsort((-weights * belief.rate, -urgency))[:budget]
    return Plan(
        [Hit.of(things[i], float(urgency[i] / urgency[order[0]])) for i in order],
        find_viewpoints(world, [things[i] for i in order]),
        [Reason(things[i].id, float(weights[i]), float(belief.rate[i]), int(ages[i])) for i in order],
    )
