"""Voxels into objects: patches, then instances, then a name, a box and a best view for each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.mapping import sightings
from quorum.mapping.crops import embed_crops
from quorum.mapping.instances import instances, language
from quorum.mapping.naming import SURFACES, category_odds, identify
from quorum.mapping.objects import Box, MapObject, vector
from quorum.mapping.patches import patches
from quorum.mapping.regions import totals
from quorum.models import Encoder
from quorum.models.encoder import Describer

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MIN_VOXELS = 4
VIEWS = 2
TRIM = 0.01


def group(world: "Map", footage: Footage | None, field: Field | None, encoder: Encoder | None) -> "Map":
    """Return the map with its voxels grouped into things and surfaces, numbered from the largest.

    With footage and an encoder that describes crops, things are named from their best views as well as their voxels.
    """
    if not world.searchable or len(world.members) < MIN_VOXELS:
        return world
    upright, model = _upright(world), str(world.encoder)
    regions = instances(patches(world, upright), world)
    order = regions.sizes.argsort(descending=True, stable=True)[: int((regions.sizes >= MIN_VOXELS).sum())]
    parts = regions.of.argsort(stable=True).split(regions.sizes.long().tolist())
    sets, features = [parts[index] for index in order], language(regions, world)[order]
    views = sightings.ranked_views(world, sets, VIEWS)
    if footage and isinstance(encoder, Describer):
        things = (category_odds(features, model) @ SURFACES.float() < 0.9).nonzero()[:, 0].tolist()
        shots = [(index, view) for index in things for view in views[index]]
        if shots:
            features = F.normalize(features + _described(world, footage, encoder, sets, shots), dim=1)
    members, objects = torch.zeros_like(world.members), []
    for number, (voxels, feature, (view, *_)) in enumerate(zip(sets, features, views, strict=True), 1):
        members[voxels] = number
        label, movability = identify(feature, model)
        box = fit_box(world.centres[voxels], upright, world.voxel_size)
        objects.append(MapObject(number, label, box, feature, sightings.best_view(world, voxels, view), movability))
    return replace(world, members=members, objects=tuple(objects))


def fit_box(points: Tensor, upright: Tensor, padding: float) -> Box:
    """Return the box of least footprint around points (n, 3), less a few strays, standing on the last row of `upright`."""
    local = (points - points.mean(0)) @ upright.T
    yaw = math.radians(cv2.minAreaRect(local[:, :2].contiguous().numpy())[2])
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


def _described(
    world: "Map", footage: Footage, encoder: Describer, sets: Sequence[Tensor], shots: Sequence[tuple[int, int]]
) -> Tensor:
    """Return each set's unit embedding (s, d) from crops, given as pairs of a set and a view; zeros if it has none."""
    size = footage.camera.height, footage.camera.width
    crops = (
        (footage.images[int(world.views.frames[view])], sightings.silhouette(world, sets[index], view, *size))
        for index, view in shots
    )
    return F.normalize(totals(embed_crops(encoder, crops), torch.tensor(shots)[:, 0], len(sets)), dim=1)
