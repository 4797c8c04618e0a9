"""Voxels into objects: patches, then instances, then a name, a box and a best view for each."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.mapping.boxes import SAMPLES, fit_box
from quorum.mapping.faces import faces, oriented
from quorum.mapping.frame import level_axes
from quorum.mapping.instances import LIKELY, SURE, absorbed, instances, language
from quorum.mapping.looks import Looks
from quorum.mapping.naming import SURFACES, best_categories, category_odds, identify, kinship
from quorum.mapping.objects import MapObject
from quorum.mapping.patches import patches
from quorum.mapping.regions import Regions, totals
from quorum.mapping.rows import parted
from quorum.mapping.sightings import best_view, ranked_views
from quorum.mapping.wholes import apart, overlooked, wholes
from quorum.models import Encoder
from quorum.models.encoder import Describer

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MIN_VOXELS = 4
MIN_SURFACE = 40  # voxels: less is a gap between things
PLAIN = 600  # voxels of a surface that needs no crop
CROPS, CROPS_PER_KEYFRAME = 180, 1
SECOND_LOOKS = 0.4  # share of the crops that may go to things overlooked
# The cosine with its category that a thing needs: FIT with SUPPORT voxels seen as often as most, and more with fewer.
FIT, SUPPORT, FIT_PER_DECADE = 0.08, 100, 0.025
STRAY = 0.03  # what a voxel that is named otherwise counts in a box


def group(world: "Map", footage: Footage | None, field: Field | None, encoder: Encoder | None) -> "Map":
    """Return the map with its voxels grouped into things and surfaces, numbered from the largest.

    With footage and an encoder that describes crops, things are named from their best views as well as their voxels.
    The voxels carry all that is needed of `field`.
    """
    if not world.searchable or len(world.members) < MIN_VOXELS:
        return world
    upright, model = level_axes(world.ground, world.views.T_world_camera), str(world.encoder)
    pieces = patches(world, upright)
    parts = instances(pieces, world, SURE)
    regions = instances(parts, world, LIKELY)
    if footage and isinstance(encoder, Describer):
        regions, features = _look_closer(pieces, parts, regions, Looks(world, footage, encoder))
    else:
        features = language(regions, world)

    points = world.centres @ upright.T / world.voxel_size
    joined, features = wholes(regions, features, points, model)
    joined, features = wholes(joined, features, points, model)  # a table that is whole has more legs under it
    real = _real(joined, features, world)
    regions = absorbed(joined, real, world)
    features = joined.pooled(features * real[:, None], regions)  # zeros where no part was real

    surface = SURFACES[best_categories(features, model)[1]]
    rows = parted(pieces, regions, ~surface, points, world.voxels.sightings.float())
    final = faces(pieces, rows, surface[rows.within(regions)])
    hosts, flat = final.within(regions), oriented(language(final, world), final.mean("normal"), model)
    kept = features.any(1)[hosts] & (final.sizes >= torch.where(surface[hosts], MIN_SURFACE, MIN_VOXELS))
    return _with_objects(world, final, flat.where(surface[hosts, None], features[hosts]), kept, upright)


def _look_closer(pieces: Regions, parts: Regions, regions: Regions, looks: Looks) -> tuple[Regions, Tensor]:
    """Return the instances, with those that crops show to be hidden in others, and their features."""
    world = looks.world
    budget = CROPS + CROPS_PER_KEYFRAME * len(world.views)
    finer, suspects = overlooked(pieces, parts, regions, world)
    suspects = suspects[finer.sizes[suspects] >= MIN_VOXELS][: int(SECOND_LOOKS * budget)]
    features = looks.features(finer, suspects, len(suspects))
    own = suspects[(apart(finer, features, regions, world) & _real(finer, features, world))[suspects]]
    regions = finer.joined(finer.within(regions).index_put_((own,), len(regions) + own))

    plain = SURFACES[best_categories(language(regions, world), str(world.encoder))[1]] & (regions.sizes > PLAIN)
    order = regions.sizes.argsort(descending=True, stable=True)
    worth = (regions.sizes >= MIN_VOXELS) & ~plain
    return regions, looks.features(regions, order[worth[order]], budget - len(suspects))


def _real(regions: Regions, features: Tensor, world: "Map") -> Tensor:
    """Return which regions (r,) are objects. Errors of depth leave specks, seldom seen and like nothing much."""
    fit, category = best_categories(features, str(world.encoder))
    support = totals(world.voxels.sightings.float(), regions.of, len(regions))
    support /= world.voxels.sightings.float().mean()
    thing = (support.minimum(regions.sizes) >= MIN_VOXELS) & (fit > FIT + FIT_PER_DECADE * (SUPPORT / support).log10())
    return (regions.sizes >= MIN_SURFACE).where(SURFACES[category], thing)


def _with_objects(world: "Map", regions: Regions, features: Tensor, kept: Tensor, upright: Tensor) -> "Map":
    order, elements = regions.sizes.argsort(descending=True, stable=True), regions.elements()
    order = order[kept[order]]
    members, objects = torch.zeros_like(world.members), []
    views = ranked_views(world, [elements[index] for index in order], 1)
    for number, (index, (view,)) in enumerate(zip(order, views, strict=True), 1):
        voxels, feature = elements[index], features[index].clone()
        members[voxels] = number
        label, movability = identify(feature, str(world.encoder))
        some = voxels[:: 1 + len(voxels) // SAMPLES]
        box = fit_box(world.centres[some], _belonging(world, some, feature), upright, world.voxel_size)
        objects.append(MapObject(number, label, box, feature, best_view(world, voxels, view), movability))
    return replace(world, members=members, objects=tuple(objects))


def _belonging(world: "Map", voxels: Tensor, feature: Tensor) -> Tensor:
    """Return how much each voxel (m,) counts in its object's box. Estimated depth drags some background along."""
    model, seen = str(world.encoder), world.voxels.sightings[voxels].float()
    category = best_categories(feature[None], model)[1][0]
    if SURFACES[category]:
        return seen
    own = F.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=1)
    return seen.square() * (STRAY + category_odds(own, model) @ kinship(model)[category].float())
