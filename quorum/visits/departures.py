"""Which things of one map are no longer in another. Leaving together also tells what belongs together."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping import Map, MapObject, sightings
from quorum.mapping.boxes import fit_box
from quorum.mapping.crops import embed_crops
from quorum.mapping.frame import level_axes
from quorum.mapping.naming import identify, is_surface
from quorum.mapping.objects import MOVABLE
from quorum.mapping.regions import components
from quorum.models.encoder import Describer
from quorum.visits.presence import Sight, sight

Presence = Literal["there", "gone", "unseen"]

MIN_SEEN = 0.15  # of a thing's voxels
GONE, FIXTURE_GONE = 0.5, 0.75  # the share of those that must be missing, if it could move and if not
LINK = 1.8  # voxel edges
WHOLE, MIN_WHOLE = 0.3, 25  # of the largest thing that it left with, and in voxels: less is a part
SEPARATE = 0.6  # of the known things beside it: a larger gap is not just more of them
EXPLAINED = 0.3  # the share of a gap that a small known thing must fill to be its owner
MIN_GAP = 12  # voxels
MIN_HOLLOW = 0.25  # of the looks at a gap must pass through it; a shadow only changes colour
# The share of the map's own looks that may pass through a gap before it is taken for an error of depth, and how far
# that rises with the share of the other map's looks that see something else there.
MAX_FAULTY, EXCUSED = 0.045, 0.3


@dataclass(frozen=True)
class Departures:
    """A map, regrouped by what left, with a verdict on each of its objects."""

    world: Map
    verdicts: dict[int, Presence]
    voxels: Sight  # in the other map's views


def departures(world: Map, other: Map, describer: Describer | None) -> Departures:
    """Look for a map's things in the views of another in the same frame.

    A gap in something that stayed was a thing of its own, such as a book on a table, and becomes an object.
    """
    theirs, own = (sight(world.centres, world.colours, views) for views in (other, world))
    verdicts = _verdicts(world, theirs, other)
    gone = torch.tensor([number for number, verdict in verdicts.items() if verdict == "gone"], dtype=torch.long)
    left = torch.isin(world.members, gone)
    sure = own.confirmed > own.passed + 1
    missing = sure & theirs.seen & (4 * theirs.confirmed <= theirs.recoloured + theirs.passed)
    members, objects = world.members.clone(), {thing.id: thing for thing in world.objects}
    missing &= (theirs.passed > 0) | ~_on_surface(world)
    for gap in _connected(world, (left | missing).nonzero()[:, 0]):
        ids, sizes = world.members[gap[left[gap]]].unique(return_counts=True)
        wholes = ids[sizes >= max(MIN_WHOLE, WHOLE * float(sizes.max()))] if len(ids) else ids
        explained = torch.isin(world.members[gap], wholes)
        held = gap[explained]
        for rest in _connected(world, gap[~explained]):
            if len(rest) > SEPARATE * len(held) and _was_solid(rest, theirs, own):
                known = world.members[rest[left[rest]]]
                number = int(known.mode().values) if len(known) > EXPLAINED * len(rest) else max(objects, default=0) + 1
                if number not in objects:
                    objects[number], verdicts[number] = _thing(number, world, rest, describer), "gone"
                members[rest] = number
            elif len(held):
                rest = rest[left[rest] | (2 * theirs.differing[rest] > theirs.looks[rest])]
                members[rest] = members[held[KDTree(world.centres[held].numpy()).query(world.centres[rest].numpy())[1]]]
            else:  # too slight to tell from noise
                verdicts |= {n: "unseen" for n in ids.tolist() if (world.members == n).sum() < MIN_WHOLE}
    for number in world.members.unique().tolist():
        if number and not (members == number).any():
            objects[number] = replace(objects[number], part_of=int(members[world.members == number].mode().values))
    return Departures(replace(world, members=members, objects=tuple(objects.values())), verdicts, theirs)


def _verdicts(world: Map, voxels: Sight, other: Map) -> dict[int, Presence]:
    size = 1 + max((thing.id for thing in world.objects), default=0)
    total, seen, missing = (
        world.members[chosen].bincount(minlength=size).tolist()
        for chosen in (slice(None), voxels.seen, voxels.seen & ~voxels.same)
    )
    verdicts: dict[int, Presence] = {}
    for thing in world.objects:
        number = thing.id
        if not total[number]:  # a mover has no voxels and no one place, so only whether that was in view can be told
            centre = torch.tensor([thing.box.centre], dtype=torch.float32)
            in_view = thing.present and thing.track and sight(centre, torch.zeros_like(centre), other).seen
            verdicts[number] = "gone" if in_view else "unseen"
        elif seen[number] < MIN_SEEN * total[number]:
            verdicts[number] = "unseen"
        else:
            needed = 1 if is_surface(thing.label) else GONE if thing.movability >= MOVABLE else FIXTURE_GONE
            verdicts[number] = "gone" if missing[number] > needed * seen[number] else "there"
    return verdicts


def _on_surface(world: Map) -> Tensor:
    surfaces = [thing.id for thing in world.objects if is_surface(thing.label)]
    return torch.isin(world.members, torch.tensor(surfaces, dtype=torch.long))


def _connected(world: Map, voxels: Tensor) -> tuple[Tensor, ...]:
    pairs = KDTree(world.centres[voxels].numpy()).query_pairs(LINK * world.voxel_size, output_type="ndarray")
    groups = components(torch.from_numpy(pairs), len(voxels))
    return voxels[groups.argsort(stable=True)].split(groups.bincount().tolist()) if len(voxels) else ()


def _was_solid(voxels: Tensor, theirs: Sight, own: Sight) -> bool:
    hollow, differing = (
        count[voxels].sum() / theirs.looks[voxels].sum() for count in (theirs.passed, theirs.differing)
    )

    faulty = own.passed[voxels].sum() / own.looks[voxels].sum()
    return bool(len(voxels) >= MIN_GAP and hollow >= MIN_HOLLOW and faulty <= MAX_FAULTY + EXCUSED * differing)


def _thing(number: int, world: Map, voxels: Tensor, describer: Describer | None) -> MapObject:
    ((view,),) = sightings.ranked_views(world, [voxels], 1)
    feature = F.normalize(world.decoder(world.voxels.codes[voxels].float().mean(0)), dim=0)
    if describer is not None:  # its tokens mostly tell what it stood on, or it would have been an object already
        image = world.views[view].image
        crop = image.numpy(), sightings.silhouette(world, voxels, view, *image.shape[:2])
        feature = F.normalize(feature + 2 * embed_crops(describer, [crop])[0], dim=0)
    label, movability = identify(feature, str(world.encoder), thing=True)
    axes = level_axes(world.ground, world.views.T_world_camera)
    box = fit_box(world.centres[voxels], world.voxels.sightings[voxels].square(), axes, world.voxel_size)
    return MapObject(number, label, box, feature, sightings.best_view(world, voxels, view), movability)
