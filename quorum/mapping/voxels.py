"""Fusing the cells of many views into voxels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.pose import inverse
from quorum.mapping.surface import mappable, resample, world_points
from quorum.mapping.views import PackedViews

VOXELS_PER_DEPTH = 40  # a voxel is a little larger than a cell at the median depth, so surfaces have no holes
AXIS_BITS = 21  # three indices share one int64


@dataclass(frozen=True, eq=False)
class Voxels:
    """Means over the cells that fell in each voxel. Positions are relative to a keyframe and so follow its pose."""

    anchors: Tensor  # (n,) int64: index of the first view that saw the voxel
    positions: Tensor  # (n, 3) float32, in the anchor's camera frame
    colours: Tensor  # (n, 3) uint8 RGB
    sightings: Tensor  # (n,) int32: how many views saw it
    codes: Tensor  # (n, dimensions) float16; (n, 0) without a field

    def centres(self, T_world_camera: Tensor) -> Tensor:
        """Return the float32 world positions (n, 3), given the poses (v, 4, 4) of the views."""
        return _move(T_world_camera[self.anchors], self.positions)


def fuse(views: PackedViews, camera: Camera, field: Field | None, max_voxels: int) -> tuple[Voxels, float]:
    """Return the voxels that the views see, and their edge length, which grows if there would be too many."""
    masks = mappable(views)
    seen = masks.flatten(1).any(1).nonzero()[:, 0].tolist()
    size = masks.shape[1:]
    rays = camera.resized(size[1], size[0]).rays() if seen else torch.empty(0)
    points = [world_points(views.T_world_camera[i], rays, views.disparity[i], masks[i]) for i in seen]
    median_depth = 1 / float(views.disparity[masks].median()) if seen else 1.0
    voxel_size, count, members = _assign(points, median_depth / VOXELS_PER_DEPTH, max_voxels)

    anchors, sightings = torch.full((count,), len(views)), torch.zeros(count, dtype=torch.int32)
    sums = torch.zeros(count, 7, dtype=torch.float64)  # cells, position, colour
    codes, coded = torch.zeros(count, len(field.decoder().matrix) if field else 0), torch.zeros(count, 1)
    for index, xyz, voxel in zip(seen, points, members, strict=True):
        view, mask, touched = views[index], masks[index], voxel.unique()
        anchors[touched] = anchors[touched].clamp(max=index)
        sightings[touched] += 1
        ones = torch.ones(len(voxel), 1)
        sums.index_add_(0, voxel, torch.cat([ones, xyz, resample(view.image, size, "area")[mask]], 1).double())
        if field and view.frame in field:
            codes.index_add_(0, voxel, resample(field.codes(view.frame).cpu(), size)[mask])
            coded.index_add_(0, voxel, ones)
    centres, colours = (sums[:, 1:] / sums[:, :1]).split(3, 1)
    positions = _move(inverse(views.T_world_camera)[anchors], centres)
    return Voxels(anchors, positions, colours.round().byte(), sightings, codes.div_(coded.clamp(1)).half()), voxel_size


def _assign(points: list[Tensor], voxel_size: float, max_voxels: int) -> tuple[float, int, list[Tensor]]:
    """Return the edge length used, the number of voxels, and the voxel of each point of each view."""
    if not points:
        return voxel_size, 0, []
    strides = 2 ** (AXIS_BITS * torch.arange(3))
    reach = 2 ** (AXIS_BITS - 1) - 1
    while True:
        keys = [((xyz / voxel_size).round().clamp(-reach, reach).long() * strides).sum(1) for xyz in points]
        occupied = torch.cat([key.unique() for key in keys]).unique()
        if len(occupied) <= max_voxels:
            return voxel_size, len(occupied), [torch.searchsorted(occupied, key) for key in keys]
        voxel_size *= 1.1 * math.sqrt(len(occupied) / max_voxels)  # the count on a surface goes with 1 / size²


def _move(T_a_b: Tensor, points: Tensor) -> Tensor:
    """Return points (n, 3), each moved by its own pose (n, 4, 4), as float32."""
    return (torch.einsum("nij,nj->ni", T_a_b[:, :3, :3], points.double()) + T_a_b[:, :3, 3]).float()
