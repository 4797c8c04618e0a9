"""Once metres are known, a thing that is far too small or too large for its name is not what the name says."""

from dataclasses import replace

import torch
from scipy.spatial import KDTree

from quorum.field.vocabulary import CATEGORIES
from quorum.mapping import Map
from quorum.mapping.frame import level_axes
from quorum.mapping.grouping import box_around
from quorum.mapping.naming import INDEX, category_embeddings, identify, kinship, turned
from quorum.mapping.objects import MOVABLE, MapObject
from quorum.mapping.regions import elements

USUAL = torch.tensor([category.metres or torch.nan for category in CATEGORIES])
# Longest sides, in the usual one. The limits are wide, as things vary and may be mostly hidden.
SMALLEST, LARGEST = 0.25, 4.0
SUITED = 2.0  # at most, and its inverse at least, under a new name
PIECE, WHOLE = 0.6, 1.2  # under the first a thing may be a piece of another, if both together stay under the second
LOOSE = 0.3  # in place of PIECE, for things that are moved about: the back of the next chair is another chair

HANDY = 0.3  # metres; larger kinds are never too large, as a row of them may be one object
FAT = 2.0  # voxel edges that estimated depth adds to a side
GAP = 8.0  # voxel edges from a piece to its whole
SAMPLES = 64
FIT = 0.06  # the cosine that a new name needs
LEAD = 0.03  # of the new name over the impossible ones, so that no query for those finds it


def without_misfits(world: Map) -> Map:
    """Return a map in which pieces have joined their wholes, and things of an impossible size are renamed or gone.

    The voxels stay. Movers are left alone, and so is a map in arbitrary units.
    """
    if not world.scale.metric or not world.objects:
        return world
    world = _with_pieces_joined(world)
    judged = {thing.id: _judged(thing, world) for thing in world.objects}
    gone = torch.tensor([number for number, thing in judged.items() if thing is None], dtype=torch.int64)
    members = world.members.masked_fill(torch.isin(world.members, gone), 0)
    return replace(world, members=members, objects=tuple(filter(None, judged.values())))


def _has_size(thing: MapObject) -> bool:
    """Return whether a thing stands still and is of a kind that has a usual size."""
    return not (thing.track or thing.observed.moving or USUAL[INDEX[thing.label]].isnan())


def _with_pieces_joined(world: Map) -> Map:
    things = {thing.id: thing for thing in world.objects}
    groups, members = list(elements(world.members, 1 + max(things))), world.members.clone()
    tree, kin = KDTree(world.centres.numpy()), kinship(str(world.encoder))
    upright = level_axes(world.ground, world.views.T_world_camera)
    for number in sorted(things, key=lambda number: len(groups[number])):
        piece, voxels = things[number], groups[number]
        share = PIECE if piece.movability < MOVABLE else LOOSE
        if not _has_size(piece) or max(piece.box.size) > share * USUAL[INDEX[piece.label]]:
            continue
        near = tree.query_ball_point(
            world.centres[voxels[:: 1 + len(voxels) // SAMPLES]].numpy(), GAP * world.voxel_size
        )
        others, contact = members[sorted(set().union(*near))].unique(return_counts=True)
        for other in others[contact.argsort(descending=True, stable=True)].tolist():
            whole = things.get(other)
            if not whole or len(groups[other]) <= len(voxels) or not _has_size(whole):
                continue
            if kin[INDEX[piece.label], INDEX[whole.label]]:
                both = torch.cat([groups[other], voxels])
                box = box_around(world, both, whole.feature, upright)
                if max(box.size) <= WHOLE * USUAL[INDEX[whole.label]]:
                    things[other], groups[other], members[voxels] = replace(whole, box=box), both, other
                    del things[number]
                    break
    return replace(world, members=members, objects=tuple(things.values()))


def _judged(thing: MapObject, world: Map) -> MapObject | None:
    """Return a thing as it is, or under the best name that suits its size, or None if it is a scrap."""
    if not _has_size(thing):
        return thing
    model, name = str(world.encoder), INDEX[thing.label]
    slack, side = 1 + (world.scale.uncertainty or 0), max(thing.box.size)
    small = side * slack < SMALLEST * USUAL
    large = (side - FAT * world.voxel_size > slack * LARGEST * USUAL) & (USUAL <= HANDY)
    if not (small | large)[name]:
        return thing
    suited = (side < SUITED * USUAL) & (SUITED * side > USUAL)
    if small[name]:  # a car may be a toy car, but a scrap resembles too many small things to be named anew
        suited &= kinship(model)[name]
    fits = (category_embeddings(model) @ thing.feature).masked_fill(~suited, -1)
    if fits.max() < FIT:
        return None
    feature = turned(thing.feature, fits == fits.max(), model)
    feature = turned(feature, ~(small | large), model, LEAD)
    label, movability = identify(feature, model)
    return replace(thing, label=label, feature=feature, movability=movability)
