"""What became of each object between two maps in one frame."""

from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from quorum.mapping import Map, MapObject
from quorum.mapping.naming import is_surface
from quorum.mapping.objects import Status
from quorum.models.encoder import Describer
from quorum.visits.departures import Departures, Presence, departures

SAME_THING, CERTAINLY_SAME = 0.9, 0.5  # the most that a pairing may cost, if both places were seen twice and if one was
UNLIKE_FEATURE, UNLIKE_COLOUR, UNLIKE_SIZE = 0.25, 200.0, 2.0  # differences that each cost 1
STATUSES: dict[Presence, Status] = {"there": "unchanged", "gone": "removed", "unseen": "not_observed"}


@dataclass(frozen=True)
class Comparison:
    """The verdicts on both maps. An arrival is a departure seen from the later one."""

    earlier: Departures
    later: Departures
    successors: dict[int, int]  # the later id of each displaced thing, by earlier id

    def status(self, thing: MapObject) -> Status:
        """Return what became of an earlier object."""
        number = thing.part_of or thing.id
        return "displaced" if number in self.successors else STATUSES[self.earlier.verdicts[number]]


def compare(earlier: Map, later: Map, describer: Describer | None) -> Comparison:
    """Look for each map's things in the other's views, and pair those that left with those that arrived."""
    before, after = departures(earlier, later, describer), departures(later, earlier, describer)
    left, came = (
        [t for t in side.world.objects if side.verdicts[t.id] != "there" and not (t.part_of or is_surface(t.label))]
        for side in (before, after)
    )
    if not (left and came):
        return Comparison(before, after, {})
    gone = torch.tensor([before.verdicts[thing.id] == "gone" or not thing.present for thing in left])[:, None]
    new = torch.tensor([after.verdicts[thing.id] == "gone" for thing in came])
    limit = torch.where(gone & new, SAME_THING, CERTAINLY_SAME * (gone | new))
    gains = (limit - _unlikeness(_looks(before.world, left), _looks(after.world, came))).clamp(min=0).numpy()
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return Comparison(before, after, {left[a].id: came[b].id for a, b in pairs if gains[a, b] > 0})


def _looks(world: Map, things: list[MapObject]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the things' features, mean colours, which are NaN without voxels, and log sizes."""
    colours = [world.colours[world.members == thing.id].float().mean(0) for thing in things]
    sizes = torch.tensor([thing.box.size for thing in things]).norm(dim=1, keepdim=True).log()
    return torch.stack([thing.feature for thing in things]), torch.stack(colours), sizes


def _unlikeness(ours: tuple[Tensor, Tensor, Tensor], theirs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """Return the cost of taking each of some things for each of some others."""
    feature, colour, size = ((a[:, None] - b).norm(dim=-1) for a, b in zip(ours, theirs, strict=True))
    return feature.square() / 2 / UNLIKE_FEATURE + colour.nan_to_num() / UNLIKE_COLOUR + size / UNLIKE_SIZE
