"""Fusing the cells of many views into voxels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.pose import inverse
from quorum.geometry.view import DepthView
from quorum.mapping.surface import mappable, resample
from quorum.mapping.views import PackedViews

VOXELS_PER_DEPTH = 64  # at the median depth: about 4 cm in a room, and under 2 cm on a desk
MIN_CELLS = 1.5  # to a voxel's edge at that depth, so that surfaces have no holes
AXIS_BITS = 21  # three indices share one int64
REACH = 2 ** (AXIS_BITS - 1) - 1
DEPTH_TOLERANCE = 0.05  # relative difference in disparity at which a token counts half
BORDER, BORDER_WEIGHT = 0.15, 0.2  # a share of the image, and what a sighting counts at its very edge


@dataclass(frozen=True, eq=False)
class Voxels:
    """Weighted means over the cells in each voxel. Positions are relative to a keyframe and so follow its pose."""

    anchors: Tensor  # (n,) int64: index of the first view that saw the voxel
    positions: Tensor  # (n, 3) float32, in the anchor's camera frame
    colours: Tensor  # (n, 3) uint8 RGB
    sightings: Tensor  # (n,) int32: how many views saw it
    codes: Tensor  # (n, dimensions) float16; (n, 0) without a field

    def centres(self, T_world_camera: Tensor) -> Tensor:
        """Return the float32 world positions (n, 3), given the poses (v, 4, 4) of the views."""
        return _move(T_world_camera[self.anchors], self.positions)


class _Sighting(NamedTuple):
    """What one view shows of the m voxels that it sees."""

    keys: Tensor  # (m,) int64, ascending
    support: Tensor  # (m,) its cells, each counted by its confidence and stability
    points: Tensor  # (m, 3) world positions
    colours: Tensor  # (m, 3)
    places: Tensor  # (m, 2) x and y, as shares of the image
    disparity: Tensor  # (m,)


def fuse(views: PackedViews, camera: Camera, field: Field | None, max_voxels: int) -> tuple[Voxels, float]:
    """Return the voxels that the views see, and their edge length, which grows if there would be too many."""
    masks = mappable(views)
    seen = masks.flatten(1).any(1).nonzero()[:, 0].tolist()
    voxel_size, occupied, rays = 1.0, torch.empty(0, dtype=torch.int64), torch.empty(0)
    if seen:
        grid = camera.resized(masks.shape[2], masks.shape[1])
        rays = grid.rays()
        median_depth = 1 / float(torch.stack([views.disparity[i][masks[i]].median() for i in seen]).median())
        voxel_size = median_depth / min(VOXELS_PER_DEPTH, min(grid.fx, grid.fy) / MIN_CELLS)
        while len(occupied := _occupied(views, masks, rays, voxel_size)) > max_voxels:
            voxel_size *= 1.1 * math.sqrt(len(occupied) / max_voxels)  # the count on a surface goes with 1 / size²

    count = len(occupied)
    anchors, sightings = torch.zeros(count, dtype=torch.int64), torch.zeros(count, dtype=torch.int32)
    sums = torch.zeros(count, 7, dtype=torch.float64)  # support, position, colour
    codes, coded = torch.zeros(count, len(field.decoder().matrix) if field else 0), torch.zeros(count)
    for index in reversed(seen):  # so that the first view to see a voxel has the last word on its anchor
        view = views[index]
        sighting = _sighting(view, masks[index], rays, voxel_size)
        voxels, support = torch.searchsorted(occupied, sighting.keys), sighting.support[:, None]
        anchors[voxels] = index
        sightings[voxels] += 1
        sums.index_add_(
            0, voxels, torch.cat([support, support * sighting.points, support * sighting.colours], 1).double()
        )
        if field and view.frame in field:
            cells = field.codes(view.frame).cpu()
            tokens, weights = _token_weights(sighting, view.disparity, cells.shape[:2])
            codes.index_add_(
                0, voxels, F.embedding_bag(tokens, cells.flatten(0, 1), mode="sum", per_sample_weights=weights)
            )
            coded.index_add_(0, voxels, weights.sum(1))
    centres, colours = (sums[:, 1:] / sums[:, :1]).split(3, 1)
    positions = _move(inverse(views.T_world_camera)[anchors], centres)
    codes /= coded.where(coded > 0, 1)[:, None]
    return Voxels(anchors, positions, colours.round().byte(), sightings, codes.half()), voxel_size


def _locate(
    T_world_camera: Tensor, disparity: Tensor, mask: Tensor, rays: Tensor, size: float
) -> tuple[Tensor, Tensor]:
    """Return the world points (3, h·w) of a view's cells, and the voxel keys (n,) of those that `mask` selects."""
    pose = T_world_camera.float()
    points = (pose[:3, :3] @ rays.view(-1, 3).T).div_(disparity.where(mask, 1).flatten()).add_(pose[:3, 3:])
    x, y, z = (points / size).round_().clamp_(-REACH, REACH).long()
    keys = x + (y << AXIS_BITS) + (z << 2 * AXIS_BITS)
    return points, torch.from_numpy(keys.numpy()[mask.flatten().numpy()])


def _occupied(views: PackedViews, masks: Tensor, rays: Tensor, size: float) -> Tensor:
    """Return the ascending keys of the voxels that any view sees."""
    keys = [
        _distinct(_locate(pose, disparity, mask, rays, size)[1])
        for pose, disparity, mask in zip(views.T_world_camera, views.disparity, masks, strict=True)
    ]
    return _distinct(torch.cat(keys))


def _distinct(keys: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(keys.numpy())).unique_consecutive()  # numpy sorts ten times as fast as torch


def _sighting(view: DepthView, mask: Tensor, rays: Tensor, size: float) -> _Sighting:
    """Average a view's cells within each voxel.

    A voxel covers more cells the nearer it is and the more squarely it faces the camera, so `support` weighs both.
    """
    height, width = mask.shape
    points, keys = _locate(view.T_world_camera, view.disparity, mask, rays, size)
    distinct, voxels = np.unique(keys.numpy(), return_inverse=True)
    cells = np.flatnonzero(mask)
    trust = (view.confidence * resample(view.stability[..., None], mask.shape)[..., 0]).numpy().ravel()[cells]
    colours = cv2.resize(view.image.numpy(), (width, height), interpolation=cv2.INTER_AREA).reshape(-1, 3)
    rows, columns = np.divmod(cells, width)
    grids = *points.numpy(), *colours.T, view.disparity.numpy().ravel()
    values = *(grid[cells] for grid in grids), (columns + 0.5) / width, (rows + 0.5) / height
    support = np.bincount(voxels, trust)
    means = torch.from_numpy(np.stack([np.bincount(voxels, trust * value) / support for value in values], 1)).float()
    xyz, rgb, disparity, places = means.split([3, 3, 1, 2], 1)
    return _Sighting(torch.from_numpy(distinct), torch.from_numpy(support).float(), xyz, rgb, places, disparity[:, 0])


def _token_weights(sighting: _Sighting, disparity: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """Return the four tokens (m, 4) around each voxel in a grid of some shape, and how much each one counts."""
    last = torch.tensor([shape[1], shape[0]]) - 1
    position = (sighting.places * (last + 1) - 0.5).clamp(torch.zeros(2), last)[:, None]
    corners = position.floor() + torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    bilinear = (1 - (position - corners).abs()).prod(-1)
    x, y = corners.long().minimum(last).unbind(-1)
    tokens = y * shape[1] + x
    # A token across a depth edge, or astride one, describes some other thing.
    theirs = resample(disparity.nan_to_num(0, 0, 0)[..., None], shape, "area").flatten()[tokens]
    same_surface = 1 / (1 + ((theirs / sighting.disparity[:, None] - 1) / DEPTH_TOLERANCE).square())
    # What the image's border cuts off is hard to name.
    margin = torch.minimum(sighting.places, 1 - sighting.places).amin(1)
    whole = (BORDER_WEIGHT + margin / BORDER).clamp(max=1)
    return tokens, bilinear * same_surface * (sighting.support * whole)[:, None]


def _move(T_a_b: Tensor, points: Tensor) -> Tensor:
    """Return points (n, 3), each moved by its own pose (n, 4, 4), as float32."""
    return (torch.einsum("nij,nj->ni", T_a_b[:, :3, :3], points.double()) + T_a_b[:, :3, 3]).float()
