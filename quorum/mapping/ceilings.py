"""Ceilings that were only glimpsed. A blank strip at the top of the image has no depth but that of the wall below."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping.naming import INDEX, best_categories
from quorum.mapping.regions import components

if TYPE_CHECKING:
    from quorum.mapping.map import Map

# Lengths are in voxel edges.
HEADROOM = 4  # above the camera
LINK = 2.5  # between voxels of one ceiling
MIN_VOXELS = 6
LEVEL = 0.3  # the share of a ceiling that is lower than it should be; errors of depth mostly raise it
SLACK, MAX_RISE = 3, 4  # by which surfaces nearby may be higher, and by which most of a level ceiling may
AROUND = 16


def levelled(world: "Map", surface: Tensor, up: Tensor) -> tuple["Map", list[Tensor]]:
    """Return the map with its level ceilings flat, and the voxels of each. `surface` (k,) marks `members` to search."""
    cameras = world.views.T_world_camera[world.voxels.anchors, :3, 3].float() / world.voxel_size
    points = world.centres / world.voxel_size
    heights, rise = points @ up, (points - cameras) @ up
    high = (surface[world.members] & (rise > HEADROOM)).nonzero()[:, 0]
    words = (F.normalize(world.decoder(chunk.float()), dim=1) for chunk in world.voxels.codes[high].split(4096))
    named = torch.cat([best_categories(chunk, str(world.encoder))[1] for chunk in words]) == INDEX["ceiling"]
    voxels, others = high[named], high[~named]
    links = KDTree(points[voxels].numpy()).query_pairs(LINK, output_type="ndarray")
    parts, tree = components(torch.from_numpy(links), len(voxels)), KDTree(points[others].numpy())
    positions, ceilings = world.voxels.positions.clone(), []
    for part in (parts.bincount() >= MIN_VOXELS).nonzero()[:, 0]:
        own = voxels[parts == part]
        level, top = heights[own].quantile(torch.tensor([LEVEL, 0.9]))
        near = others[tree.query_ball_point(points[own].median(0).values.numpy(), AROUND)]
        if top > level + MAX_RISE or (heights[near] > level + SLACK).sum() > len(own) / 4:
            continue
        # Along the ray that saw it. What is lower stays: it may be the top of the wall.
        positions[own] *= (1 - (heights[own] - level).clamp(0, MAX_RISE) / rise[own])[:, None]
        ceilings.append(own[heights[own] > level - 0.5])
    return replace(world, voxels=replace(world.voxels, positions=positions)), ceilings
