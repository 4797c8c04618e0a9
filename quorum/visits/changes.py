"""What became of each object between two maps in one frame."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from quorum.mapping import Map, MapObject
from quorum.mapping.naming import is_surface, topics
from quorum.mapping.objects import MOVABLE, Status
from quorum.visits.presence import Sight, sight

Presence = Literal["there", "gone", "unseen"]

MIN_SEEN = 0.2  # of a thing's voxels
GONE, FIXTURE_GONE = 0.5, 0.75  # the share of those that must be missing, if it could move and if not
SAME_THING, CERTAINLY_SAME = 1.0, 0.5  # the cost of a pairing, if the old place was seen empty and if it was not seen
UNLIKE_FEATURE, UNLIKE_COLOUR, UNLIKE_SIZE = 0.25, 90.0, 2.0  # differences that each cost 1


@dataclass(frozen=True)
class Comparison:
    """The verdicts on both maps."""

    statuses: dict[int, Status]  # by earlier id
    successors: dict[int, int]  # the later id of each displaced thing, by earlier id
    arrivals: dict[int, Presence]  # by later id: whether the earlier views show it
    earlier_voxels: Sight  # in the later views


def compare(earlier: Map, later: Map) -> Comparison:
    """Look for each map's things in the other's views, and pair those that left with those that arrived."""
    forwards = sight(earlier.centres, earlier.colours, later)
    before = _presence(earlier, forwards, later)
    after = _presence(later, sight(later.centres, later.colours, earlier), earlier)
    left = [thing for thing in earlier.objects if before[thing.id] != "there" and not is_surface(thing.label)]
    came = [thing for thing in later.objects if after[thing.id] != "there" and not is_surface(thing.label)]
    successors = {}
    if left and came:
        gone = torch.tensor([before[thing.id] == "gone" or not thing.present for thing in left])[:, None]
        new = torch.tensor([after[thing.id] == "gone" for thing in came])
        limit = torch.where(gone & new, SAME_THING, CERTAINLY_SAME * (gone | new))
        gains = (limit - _unlikeness(earlier, left, later, came)).clamp(min=0).numpy()
        pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
        successors = {left[row].id: came[column].id for row, column in pairs if gains[row, column] > 0}
    names: dict[Presence, Status] = {"there": "unchanged", "gone": "removed", "unseen": "not_observed"}
    statuses = {number: "displaced" if number in successors else names[seen] for number, seen in before.items()}
    return Comparison(statuses, successors, after, forwards)


def _presence(world: Map, voxels: Sight, other: Map) -> dict[int, Presence]:
    size = 1 + max((thing.id for thing in world.objects), default=0)
    everything = torch.ones_like(voxels.seen)
    total, seen, missing = (
        world.members[chosen].bincount(minlength=size).tolist()
        for chosen in (everything, voxels.seen, voxels.seen & ~voxels.same)
    )
    verdicts: dict[int, Presence] = {}
    for thing in world.objects:
        number = thing.id
        if not total[number]:
            verdicts[number] = _mover_presence(thing, other) if thing.present else "unseen"
        elif seen[number] < MIN_SEEN * total[number]:
            verdicts[number] = "unseen"
        else:
            needed = 1 if is_surface(thing.label) else GONE if thing.movability >= MOVABLE else FIXTURE_GONE
            verdicts[number] = "gone" if missing[number] > needed * seen[number] else "there"
    return verdicts


def _mover_presence(thing: MapObject, other: Map) -> Presence:
    """A mover has no voxels and no one place, so only whether its place was in view can be told."""
    centre = torch.tensor([thing.box.centre], dtype=torch.float32)
    return "gone" if sight(centre, torch.zeros(1, 3, dtype=torch.uint8), other).seen else "unseen"


def _unlikeness(earlier: Map, left: list[MapObject], later: Map, came: list[MapObject]) -> Tensor:
    """Return the cost (left, came) of taking two things for one."""
    features = [torch.stack([thing.feature for thing in things]) for things in (left, came)]
    kinds = [topics(feature, str(earlier.encoder)) for feature in features]
    colours = [
        torch.stack([world.colours[world.members == thing.id].float().mean(0) for thing in things])
        for world, things in ((earlier, left), (later, came))
    ]
    sizes = [torch.tensor([np.linalg.norm(thing.box.size) for thing in things]).log() for things in (left, came)]
    return (
        0.5 * (1 - features[0] @ features[1].T) / UNLIKE_FEATURE
        + 0.25 * (1 - kinds[0] @ kinds[1].T)
        + (colours[0][:, None] - colours[1]).norm(dim=-1).nan_to_num() / UNLIKE_COLOUR / 2
        + (sizes[0][:, None] - sizes[1]).abs() / UNLIKE_SIZE
    )
