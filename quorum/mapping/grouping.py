"""Voxels into objects: patches, then instances, then a name, a box and a best view for each."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry.view import Footage
from quorum.mapping.backdrop import restored
from quorum.mapping.boxes import SAMPLES, fit_box
from quorum.mapping.ceilings import levelled
from quorum.mapping.faces import faces, oriented
from quorum.mapping.frame import level_axes
from quorum.mapping.instances import LIKELY, SURE, absorbed, instances, language, voxels_language
from quorum.mapping.looks import Looks
from quorum.mapping.naming import INDEX, SURFACES, best_categories, category_odds, identify, kinship
from quorum.mapping.objects import Box, MapObject
from quorum.mapping.patches import patches
from quorum.mapping.people import people
from quorum.mapping.regions import Regions, components, elements, totals
from quorum.mapping.rows import parted
from quorum.mapping.sightings import best_view, ranked_views
from quorum.mapping.tabletops import with_small_things
from quorum.mapping.wholes import apart, overlooked, wholes
from quorum.models import Encoder
from quorum.models.encoder import Describer
from quorum.passes import releasing

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MIN_VOXELS = 4
MIN_SURFACE = 40  # voxels: less is a gap between things
PLAIN = 600  # voxels of a surface that needs no crop
CROPS, CROPS_PER_KEYFRAME = 180, 1
SECOND_LOOKS = 0.4  # share of the crops that may go to things overlooked
# The cosine with its category that a thing needs: FIT with SUPPORT voxels seen as often as most, and more with fewer.
FIT, SUPPORT, FIT_PER_DECADE = 0.08, 100, 0.025
FREE, FREE_FIT = 0.7, 0.02  # a thing with this share of its border on walls and floors may fit so much worse
# The box of a small thing leaves out clusters of voxels with under a share of the main one's weight.
SMALL, LINK, OFFCUT = 300, 1.8, 0.5
STRAY = 0.03  # what a voxel that is named otherwise counts in a box


def group(world: "Map", footage: Footage | None = None, encoder: Encoder | None = None) -> "Map":
    """Return the map with its voxels grouped into things and surfaces, numbered from the largest.

    With footage and an encoder that describes crops, things are named from their best views as well as their voxels.
    The voxels of flat surfaces are mended, so their number changes.
    """
    if not world.searchable or len(world.members) < MIN_VOXELS:
        return world
    upright, model = level_axes(world.ground, world.views.T_world_camera), str(world.encoder)
    pieces = patches(world, upright)
    parts = instances(pieces, world, SURE)
    regions = instances(parts, world, LIKELY)
    looks = Looks(world, footage, encoder) if footage and isinstance(encoder, Describer) else None
    if looks:
        regions, features = _look_closer(pieces, parts, regions, looks)
    else:
        features = language(regions, world)

    points = world.centres @ upright.T / world.voxel_size
    joined, features = wholes(regions, features, points, model)
    joined, features = wholes(joined, features, points, model)  # a table that is whole has more legs under it
    joined, features = people(joined, features, points, model)
    real = _real(joined, features, world)
    regions = absorbed(joined, real, world)
    features = joined.pooled(features * real[:, None], regions)  # zeros where no part was real

    surface = SURFACES[best_categories(features, model)[1]]
    rows = parted(pieces, regions, ~surface, points, world.voxels.sightings.float())
    final = faces(pieces, rows, surface[rows.within(regions)])
    hosts, flat = final.within(regions), oriented(language(final, world), final.mean("normal"), model)
    kept = features.any(1)[hosts] & (final.sizes >= torch.where(surface[hosts], MIN_SURFACE, MIN_VOXELS))
    features = flat.where(surface[hosts, None], features[hosts]) * kept[:, None]
    world = replace(world, members=final.of)
    if looks:
        world, features = with_small_things(looks, world, features, upright[2])
    return _with_objects(*_with_surfaces_mended(world, features, upright), upright)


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
    sides, lengths = regions.pairs.T.flatten(), regions.lengths.repeat(2)
    beside = SURFACES[category][regions.pairs.flip(1).T.flatten()]
    free = (totals(lengths * (beside.float() - FREE), sides, len(regions)) > 0) & (support > SUPPORT)
    needed = FIT + FIT_PER_DECADE * (SUPPORT / support).log10() - FREE_FIT * free
    thing = (support.minimum(regions.sizes) >= MIN_VOXELS) & (fit > needed)
    return (regions.sizes >= MIN_SURFACE).where(SURFACES[category], thing)


def _with_surfaces_mended(world: "Map", features: Tensor, upright: Tensor) -> tuple["Map", Tensor]:
    """Return the map and the features (k, d) of its `members`, once ceilings, walls and floors are put right."""
    model = str(world.encoder)
    label, real = best_categories(features, model)[1], features.any(1)
    surface = SURFACES[label] & real
    world, ceilings = levelled(world, surface | ~real, upright[2])
    members, down = world.members.clone(), torch.tensor([[0.0, 0, -1]])
    for voxels in ceilings:
        touched = world.members[voxels].unique()
        members[torch.isin(world.members, touched[label[touched] == INDEX["ceiling"]])] = len(features)
        members[voxels] = len(features)
        own = voxels_language(world, voxels)
        features, surface = torch.cat([features, oriented(own, down, model)]), F.pad(surface, (0, 1), value=True)
    things = best_categories(features, model)[1].where(features.any(1) & ~surface, -1)
    return restored(replace(world, members=members), surface, things), features


def _with_objects(world: "Map", features: Tensor, upright: Tensor) -> "Map":
    sizes = world.members.bincount(minlength=len(features))
    groups, order = elements(world.members, len(features)), sizes.argsort(descending=True, stable=True)
    order = order[(features.any(1) & (sizes >= MIN_VOXELS))[order]]
    members, objects = torch.zeros_like(world.members), []
    views = ranked_views(world, [groups[index] for index in order], 1)
    for number, (index, (view,)) in enumerate(zip(order, releasing(views), strict=True), 1):
        voxels, feature = groups[index], features[index].clone()
        members[voxels] = number
        label, movability = identify(feature, str(world.encoder))
        box = box_around(world, voxels, feature, upright)
        objects.append(MapObject(number, label, box, feature, best_view(world, voxels, view), movability))
    return replace(world, members=members, objects=tuple(objects))


def box_around(world: "Map", voxels: Tensor, feature: Tensor, upright: Tensor) -> Box:
    """Return the box of an object with these voxels (m,) and this feature (d,)."""
    some = voxels[:: 1 + len(voxels) // SAMPLES]
    return fit_box(world.centres[some], _belonging(world, some, feature), upright, world.voxel_size)


def _belonging(world: "Map", voxels: Tensor, feature: Tensor) -> Tensor:
    """Return how much each voxel (m,) counts in its object's box. Estimated depth drags some background along."""
    model, seen = str(world.encoder), world.voxels.sightings[voxels].float()
    category = best_categories(feature[None], model)[1][0]
    if SURFACES[category]:
        return seen
    own = F.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=1)
    weights = seen.square() * (STRAY + category_odds(own, model) @ kinship(model)[category].float())
    if len(voxels) > SMALL:
        return weights
    links = KDTree(world.centres[voxels].numpy()).query_pairs(LINK * world.voxel_size, output_type="ndarray")
    clusters = components(torch.from_numpy(links), len(voxels))
    sums = clusters.bincount(weights)
    return weights * (sums >= OFFCUT * sums.max())[clusters]
