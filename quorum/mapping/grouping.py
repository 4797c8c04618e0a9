"""Voxels into objects: patches, then instances, then a name, a box and a best view for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.mapping import sightings
from quorum.mapping.crops import embed_crops
from quorum.mapping.faces import faces, oriented
from quorum.mapping.instances import LIKELY, SURE, instances, language
from quorum.mapping.naming import SURFACES, category_embeddings, category_odds, identify
from quorum.mapping.objects import Box, MapObject, vector
from quorum.mapping.patches import patches
from quorum.mapping.regions import Regions, totals
from quorum.mapping.wholes import apart, overlooked, wholes
from quorum.models import Encoder
from quorum.models.encoder import Describer

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MIN_VOXELS = 4
MIN_SURFACE = 60  # voxels: less is a gap between things
MIN_FIT = 0.065  # cosine with the best category, under which a small region is clutter or noise
VIEWS = 2  # cropped of each thing, while the budget lasts
CROPS, CROPS_PER_KEYFRAME = 180, 1.0
SECOND_LOOKS = 0.45  # share of the crops that may go to things overlooked
SURE_SURFACE = 0.9
SMALL = 100  # voxels, under which a thing's own tokens say more about its surroundings than about it
TRIM = 0.03  # share of the voxels that may lie beyond each face of a box

Look = Callable[[Sequence[Tensor], int], Tensor]


def group(world: "Map", footage: Footage | None, field: Field | None, encoder: Encoder | None) -> "Map":
    """Return the map with its voxels grouped into things and surfaces, numbered from the largest.

    With footage and an encoder that describes crops, things are named from their best views as well as their voxels.
    """
    if not world.searchable or len(world.members) < MIN_VOXELS:
        return world
    upright, model = _upright(world), str(world.encoder)
    pieces = patches(world, upright)
    parts = instances(pieces, world, SURE)
    regions = instances(parts, world, LIKELY)
    if footage and isinstance(encoder, Describer):
        look, budget = partial(_look, world, footage, encoder), CROPS + CROPS_PER_KEYFRAME * len(world.views)
        finer, suspects = overlooked(pieces, parts, regions, world)
        suspects = suspects[finer.sizes[suspects] >= MIN_VOXELS][: int(SECOND_LOOKS * budget)]
        own = suspects[apart(finer, _features(finer, suspects, world, look, len(suspects)), regions, world)[suspects]]
        regions = finer.joined(finer.within(regions).index_put_((own,), len(regions) + own))
        budget = int(budget) - len(suspects)
        features = _features(regions, _worth_a_look(regions, world)[:budget], world, look, budget)
    else:
        features = language(regions, world)
    joined = regions.joined(wholes(regions, features, world.centres @ upright.T / world.voxel_size, model))
    features = F.normalize(totals(features * regions.sizes[:, None], regions.within(joined), len(joined)), dim=1)
    surface = category_odds(features, model) @ SURFACES.float() > 0.5
    whole, joined = joined, faces(pieces, joined, surface)
    hosts = joined.within(whole)
    flat = oriented(language(joined, world), joined.mean("normal"), model)
    features = flat.where(surface[hosts, None], features[hosts])

    fit, category = (features @ category_embeddings(model).T).max(1)
    needed = torch.where(SURFACES[category] | (fit < MIN_FIT), MIN_SURFACE, MIN_VOXELS)
    order = joined.sizes.argsort(descending=True, stable=True)
    order, elements = order[(joined.sizes >= needed)[order]], joined.elements()
    members, objects = torch.zeros_like(world.members), []
    shots = sightings.ranked_views(world, [elements[index] for index in order], 1)
    for number, (index, (view,)) in enumerate(zip(order, shots, strict=True), 1):
        voxels, feature = elements[index], features[index].clone()
        members[voxels] = number
        label, movability = identify(feature, model)
        box = fit_box(world.centres[voxels], world.voxels.sightings[voxels], upright, world.voxel_size)
        objects.append(MapObject(number, label, box, feature, sightings.best_view(world, voxels, view), movability))
    return replace(world, members=members, objects=tuple(objects))


def fit_box(points: Tensor, weights: Tensor, upright: Tensor, padding: float) -> Box:
    """Return the box of least footprint around points (n, 3), less a few strays. The last row of `upright` is up."""
    points = points[torch.searchsorted(weights.cumsum(0) / weights.sum(), (torch.arange(1000) + 0.5) / 1000)]
    local = (points - points.mean(0)) @ upright.T
    yaws = torch.arange(60) * (math.pi / 60)
    along = local[:, :2] @ torch.stack([yaws.cos(), yaws.sin()])
    widths = along.quantile(torch.tensor([TRIM, 1 - TRIM]), 0).diff(dim=0)[0] + padding
    yaw = float(yaws[(widths[:30] * widths[30:]).argmin()])
    cos, sin = math.cos(yaw), math.sin(yaw)
    axes = torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ upright
    low, high = (points @ axes.T).quantile(torch.tensor([TRIM, 1 - TRIM]), 0)
    x, y, z = map(vector, axes)
    return Box(vector((low + high) / 2 @ axes), vector(high - low + padding / 2), (x, y, z))


def _upright(world: "Map") -> Tensor:
    """Return a right-handed frame as rows (3, 3), the last of them up. Without a ground, cameras are held level."""
    up = torch.tensor(world.ground.up) if world.ground else -world.views.T_world_camera[:, :3, 1].nansum(0).float()
    up = F.normalize(up, dim=0) if up.any() else torch.eye(3)[2]
    second = F.normalize(torch.linalg.cross(up, torch.eye(3)[up.abs().argmin()]), dim=0)
    return torch.stack([torch.linalg.cross(second, up), second, up])


def _worth_a_look(regions: Regions, world: "Map") -> Tensor:
    """Return the regions that are neither specks nor large, plain surfaces, the largest first."""
    plain = category_odds(language(regions, world), str(world.encoder)) @ SURFACES.float() > SURE_SURFACE
    worth = (regions.sizes >= MIN_VOXELS) & ~(plain & (regions.sizes > 10 * MIN_SURFACE))
    order = regions.sizes.argsort(descending=True, stable=True)
    return order[worth[order]]


def _features(regions: Regions, chosen: Tensor, world: "Map", look: Look, budget: int) -> Tensor:
    """Return the regions' unit embeddings (r, d): from their voxels, and for the chosen ones also from crops."""
    elements, weights = regions.elements(), 1 + 2 * SMALL / (SMALL + regions.sizes[chosen, None])
    cropped = weights * look([elements[index] for index in chosen], budget)
    return F.normalize(language(regions, world).index_add(0, chosen, cropped), dim=1)


def _look(world: "Map", footage: Footage, encoder: Describer, sets: Sequence[Tensor], budget: int) -> Tensor:
    """Return unit embeddings (s, d) of sets of voxels from their best views: one each, then more for the last sets."""
    if not sets:
        return torch.empty(0, len(world.decoder.offset))
    ranked = list(enumerate(sightings.ranked_views(world, sets, VIEWS)))[::-1]
    shots = [(views[rank], index) for rank in range(VIEWS) for index, views in ranked if rank < len(views)]
    shots, size = sorted(shots[:budget]), (footage.camera.height, footage.camera.width)
    image = lru_cache(1)(lambda view: footage.images[int(world.views.frames[view])])
    crops = ((image(view), sightings.silhouette(world, sets[index], view, *size)) for view, index in shots)
    return F.normalize(totals(embed_crops(encoder, crops), torch.tensor(shots)[:, 1], len(sets)), dim=1)
