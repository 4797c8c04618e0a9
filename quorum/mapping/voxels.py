"""Fusing the cells of many views into voxels."""

import math
import statistics
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.camera import pixel_grid
from quorum.geometry.pose import inverse
from quorum.geometry.view import DepthView
from quorum.mapping.surface import mappable, resample, typical
from quorum.mapping.views import PackedViews
from quorum.passes import each, releasing

VOXELS_PER_DEPTH = 64  # at the median depth: about 4 cm in a room, and under 2 cm on a desk
MIN_CELLS = 1.5  # to a voxel's edge at that depth, so that surfaces have no holes
AXIS_BITS = 21  # three indices share one int64
REACH = 2 ** (AXIS_BITS - 1) - 1
DEPTH_TOLERANCE = 0.05  # relative difference in disparity at which a token counts half
BORDER, BORDER_WEIGHT = 0.15, 0.2  # a share of the image, and what a sighting counts at its very edge
MERGE_EVERY = 64  # views

Keys = NDArray[np.int64]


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
    seen = [index for index, mask in enumerate(releasing(masks)) if mask.numpy().any()]
    voxel_size, occupied, rays = 1.0, torch.empty(0, dtype=torch.int64), torch.empty(0)
    if seen:
        grid = camera.resized(masks.shape[2], masks.shape[1])
        rays = grid.rays()
        levels = [
            typical(views.disparity[i], masks[i]) or float(views.disparity[i][masks[i]][0]) for i in releasing(seen)
        ]
        median_depth = 1 / statistics.median_low(levels)
        voxel_size = median_depth / min(VOXELS_PER_DEPTH, min(grid.fx, grid.fy) / MIN_CELLS)
        while len(occupied := _occupied(views, masks, rays, voxel_size)) > max_voxels:
            voxel_size *= 1.1 * math.sqrt(len(occupied) / max_voxels)  # the count on a surface goes with 1 / size²

    count = len(occupied)
    anchors, sightings = torch.zeros(count, dtype=torch.int64), torch.zeros(count, dtype=torch.int32)
    sums = torch.zeros(count, 7, dtype=torch.float64)  # support, position, colour
    codes, coded = torch.zeros(count, len(field.decoder().matrix) if field else 0), torch.zeros(count)
    seen.reverse()  # so that the first view to see a voxel has the last word on its anchor
    shown = each(lambda index: _sighting(views[index], masks[index], rays, voxel_size), seen)
    for index, sighting in zip(seen, shown, strict=True):
        voxels, support = torch.searchsorted(occupied, sighting.keys), sighting.support[:, None]
        anchors[voxels] = index
        sightings[voxels] += 1
        sums.index_add_(
            0, voxels, torch.cat([support, support * sighting.points, support * sighting.colours], 1).double()
        )
        if field and (frame := int(views.frames[index])) in field:
            cells = field.codes(frame).cpu()
            tokens, weights = _token_weights(sighting, views.disparity[index], cells.shape[:2])
            codes.index_add_(
                0, voxels, F.embedding_bag(tokens, cells.flatten(0, 1), mode="sum", per_sample_weights=weights)
            )
            coded.index_add_(0, voxels, weights.sum(1))
    centres, colours = (sums[:, 1:] / sums[:, :1]).split(3, 1)
    positions = _move(inverse(views.T_world_camera)[anchors], centres)
    codes /= coded.where(coded > 0, 1)[:, None]
    return Voxels(anchors, positions, colours.round().byte(), sightings, codes.half()), voxel_size


def _locate(T_world_camera: Tensor, disparity: Tensor, mask: Tensor, rays: Tensor, size: float) -> tuple[Tensor, Keys]:
    """Return the world points (3, h·w) of a view's cells, and the voxel keys (n,) of those that `mask` selects."""
    pose = T_world_camera.float()
    points = (pose[:3, :3] @ rays.view(-1, 3).T).div_(disparity.where(mask, 1).flatten()).add_(pose[:3, 3:])
    x, y, z = (points / size).round_().clamp_(-REACH, REACH).long()
    keys = x + (y << AXIS_BITS) + (z << 2 * AXIS_BITS)
    return points, keys.numpy()[mask.flatten().numpy()]


def _occupied(views: PackedViews, masks: Tensor, rays: Tensor, size: float) -> Tensor:
    """Return the ascending keys of the voxels that any view sees."""

    def seen(index: int) -> Keys:
        return _distinct(_locate(views.T_world_camera[index], views.disparity[index], masks[index], rays, size)[1])

    found: list[Keys] = []
    for keys in each(seen, range(len(views))):
        found.append(keys)
        if len(found) == MERGE_EVERY:
            found = [_distinct(np.concatenate(found))]
    return torch.from_numpy(_distinct(np.concatenate(found)))


def _distinct(keys: Keys) -> Keys:
    ordered = np.sort(keys[_changes(keys)])  # neighbouring cells mostly share their voxel
    return ordered[_changes(ordered)]


def _changes(keys: Keys) -> NDArray[np.bool_]:
    """Return which keys differ from the one before."""
    changed = np.ones(len(keys), bool)
    changed[1:] = keys[1:] != keys[:-1]
    return changed


def _sighting(view: DepthView, mask: Tensor, rays: Tensor, size: float) -> _Sighting:
    """Average a view's cells within each voxel.

    A voxel covers more cells the nearer it is and the more squarely it faces the camera, so `support` weighs both.
    """
    height, width = mask.shape
    points, keys = _locate(view.T_world_camera, view.disparity, mask, rays, size)
    changed = _changes(keys)
    distinct, voxels = np.unique(keys[changed], return_inverse=True)
    trust = (view.confidence.numpy() * cv2.resize(view.stability.numpy(), (width, height)))[mask.numpy()]
    pooling = coo_array((trust, (voxels[changed.cumsum() - 1], np.flatnonzero(mask))), (len(distinct), height * width))
    colours = cv2.resize(view.image.numpy(), (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)
    table = cv2.merge([*points.view(3, height, width).numpy(), colours, view.disparity.numpy(), _places(height, width)])
    sums = torch.from_numpy(pooling @ table.reshape(height * width, -1))
    support, means = sums[:, -1], sums[:, :-1] / sums[:, -1:]
    xyz, rgb, disparity, places = means.split([3, 3, 1, 2], 1)
    return _Sighting(torch.from_numpy(distinct), support, xyz, rgb, places, disparity[:, 0])


@lru_cache(2)
def _places(height: int, width: int) -> NDArray[np.float32]:
    """Return the x and y of each cell as shares of the image, and 1, (h, w, 3)."""
    return F.pad((pixel_grid(height, width) + 0.5) / torch.tensor([width, height]), (0, 1), value=1).numpy()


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
