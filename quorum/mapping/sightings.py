"""Which keyframes show a set of voxels best, and where in them it is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.mapping.objects import BestView
from quorum.passes import releasing

if TYPE_CHECKING:
    from quorum.mapping.map import Map

SAMPLES = 48  # voxels that stand for a set
CANDIDATES = 48  # views tried for a set, beside those that first saw it, so that long videos cost no more for each
HIDDEN = 0.04  # a voxel is hidden by what is nearer by this share of its depth, and by its own edge
MARGIN = 0.02  # share of the image, at each border, in which a thing counts as cut off


def ranked_views(world: "Map", sets: Sequence[Tensor], count: int) -> list[list[int]]:
    """Return up to `count` views, and at least one, for each set of voxel indices: whole, unhidden and large first."""
    poses = world.views.T_world_camera
    depths = 1 / torch.stack([disparity[::4, ::4].nanmedian() for disparity in releasing(world.views.disparity)])
    looked_at = KDTree((poses[:, :3, 3] + depths[:, None] * poses[:, :3, 2]).nan_to_num(1e30, 1e30, 1e30).numpy())
    ranked = []
    for voxels in releasing(sets):
        sample = voxels[torch.linspace(0, len(voxels) - 1, min(SAMPLES, len(voxels))).long()]
        points, anchors = world.centres[sample], world.voxels.anchors[sample]
        near = looked_at.query(points.mean(0).numpy(), range(1, 1 + min(CANDIDATES, len(poses))))[1]
        views = torch.cat([torch.from_numpy(near), anchors]).unique()
        places, depth, seen = shown(world, points, views)
        whole = (seen & ((places - 0.5).abs() < 0.5 - MARGIN).all(-1)).float().mean(1)
        nearness = (seen / depth).nan_to_num(0).mean(1) * world.voxel_size
        quality = (whole + 0.05).square() * nearness
        best = quality.argsort(descending=True, stable=True)[:count]
        ranked.append(views[best[quality[best] > 0.5 * quality.max()]].tolist() or [int(anchors[0])])
    return ranked


def best_view(world: "Map", voxels: Tensor, view: int) -> BestView:
    """Return the rectangle around the voxels that a view shows."""
    places, radius = _visible(world, voxels, view)
    left, top = (places.amin(0) - radius).clamp(0, 1).tolist()
    right, bottom = (places.amax(0) + radius).clamp(0, 1).tolist()
    return BestView(view, (left, top, right, bottom))


def silhouette(world: "Map", voxels: Tensor, view: int, height: int, width: int) -> Tensor:
    """Return the pixels (height, width) of a view that the voxels cover. There is always one."""
    places, radius = _visible(world, voxels, view)
    size = torch.tensor([width, height])
    x, y = (places * size).long().minimum(size - 1).T
    mask = np.zeros((height, width), np.uint8)
    mask[y.numpy(), x.numpy()] = 1
    across, down = (2 * (radius.clamp(max=0.5) * size).round().long() + 1).tolist()
    return torch.from_numpy(cv2.dilate(mask, np.ones((down, across), np.uint8))).bool()


def _visible(world: "Map", voxels: Tensor, view: int) -> tuple[Tensor, Tensor]:
    """Return where a view shows voxels (m, 2), and half a voxel's size there (2,), in shares of the image."""
    (places,), (depth,), (seen,) = shown(world, world.centres[voxels], torch.tensor([view]))
    kept = seen if seen.any() else ~seen
    camera = world.camera
    focal = torch.tensor([camera.fx / camera.width, camera.fy / camera.height])
    return places[kept].clamp(0, 1), 0.5 * world.voxel_size * focal / depth[kept].median()


def located(world: "Map", points: Tensor, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return, for points (m, 3) in views (v,): shares of the image (v, m, 2), depths, and whether they are in it."""
    poses, camera = world.views.T_world_camera[views].float(), world.camera
    local = (points - poses[:, None, :3, 3]) @ poses[:, :3, :3]
    pixels, inside = camera.sees(local)
    places = (pixels + 0.5) / torch.tensor([camera.width, camera.height])
    return places, local[..., 2].clamp(min=world.voxel_size), inside


def sampled(grids: Tensor, views: Tensor, places: Tensor) -> Tensor:
    """Return the values (v, m) that the grids (n, h, w) of some views (v,) have at shares of the image (v, m, 2)."""
    size = torch.tensor(grids.shape[:0:-1])
    x, y = (places.clamp(0, 1) * size).long().minimum(size - 1).unbind(-1)
    return grids[views[:, None], y, x]


def shown(world: "Map", points: Tensor, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `located` does, but with only the points that nothing hides."""
    places, depth, inside = located(world, points, views)
    measured = 1 / sampled(world.views.disparity, views, places)
    # Behind a mover the depth may be that of the background, but the picture is not.
    still = sampled(world.views.stability, views, places) >= 0.5
    return places, depth, inside & still & (measured > (1 - HIDDEN) * depth - world.voxel_size)
