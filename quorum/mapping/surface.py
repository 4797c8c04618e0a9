"""From depth views to world points: which cells can be trusted, and where they are.

A cell is an element of a view's disparity: a pixel of its image, or in a map of version 1 a block of them.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry import Camera
from quorum.geometry.pose import transform
from quorum.mapping.views import PackedViews

TRUSTED = 0.5  # least confidence and stability
FAR = 6.0  # in median depths of the view; depth error grows with the square of depth
EDGE_STEP = 0.06  # relative change in disparity between neighbours that may be an occlusion edge
PLANE_BEND = 0.03  # relative second difference of disparity that is still one surface
MEDIAN_SAMPLES = 2000


def resample(grid: Tensor, size: tuple[int, int] | torch.Size, mode: str = "bilinear") -> Tensor:
    """Return an (h, w, c) grid as floats at another size, covering the same image."""
    return F.interpolate(grid.float().permute(2, 0, 1)[None], tuple(size), mode=mode)[0].permute(1, 2, 0)


def enlarge(disparity: Tensor, size: tuple[int, int]) -> Tensor:
    """Return disparities (h, w) at another size, interpolated within surfaces but never across an edge or a NaN."""
    own, smooth = (resample(disparity[..., None], size, mode)[..., 0] for mode in ("nearest-exact", "bilinear"))
    return smooth.where((smooth - own).abs() < EDGE_STEP / 2 * own, own)


def flying(disparity: Tensor) -> Tensor:
    """Return the cells (h, w) that hang between a foreground and its background.

    Such a cell is far from both its neighbours along a row or column. So is a floor seen at a grazing angle, but a
    plane's disparity is linear in the image, over the neighbours as well.
    """
    return _flying_along_columns(disparity) | _flying_along_columns(disparity.T).T


def _flying_along_columns(disparity: Tensor) -> Tensor:
    if len(disparity) < 3:
        return torch.zeros_like(disparity, dtype=torch.bool)
    steps = disparity.diff(dim=0)
    steps = torch.cat([steps[:1], steps[:1], steps, steps[-1:], steps[-1:]])
    sizes, bends = steps.abs(), steps.diff(dim=0).abs()
    apart = torch.minimum(sizes[1:-2], sizes[2:-1]) > EDGE_STEP * disparity
    return apart & (bends[:-2].maximum(bends[1:-1]).maximum(bends[2:]) > PLANE_BEND * disparity)


def mappable(views: PackedViews) -> Tensor:
    """Return the cells (v, h, w) that are measured, static, near enough and on a surface."""
    masks = views.confidence >= TRUSTED
    grids = zip(masks, views.disparity, views.stability, views.T_world_camera, strict=True)
    for mask, disparity, stability, T_world_camera in grids:
        mask &= resample(stability[..., None], mask.shape)[..., 0] >= TRUSTED
        mask &= (disparity > 0) & (disparity < math.inf) & T_world_camera.isfinite().all()
        sample = slice(None, None, 1 + math.isqrt(mask.numel() // MEDIAN_SAMPLES))
        typical = disparity[sample, sample][mask[sample, sample]].median().nan_to_num()
        mask &= (FAR * disparity > typical) & ~flying(disparity)
    return masks


def dense_cloud(views: PackedViews, camera: Camera, limit: int) -> tuple[Tensor, Tensor]:
    """Return at most `limit` points (n, 3) and their uint8 colours, at up to the resolution of the views' images."""
    masks = mappable(views)
    cells = int(masks.count_nonzero())
    if not cells:
        return torch.empty(0, 3), torch.empty(0, 3, dtype=torch.uint8)
    height, width = masks.shape[1:]
    factor = max(1, min(views[0].image.shape[0] // height, math.isqrt(limit // cells)))
    size = factor * height, factor * width
    rays = camera.resized(size[1], size[0]).rays().flatten(0, 1)
    generator, points, colours = torch.Generator().manual_seed(0), [], []
    for view, mask in zip(views, masks, strict=True):
        disparity = view.disparity
        if factor > 1:
            disparity = enlarge(disparity.where(mask, torch.nan), size)
            mask = disparity.isfinite()
        chosen = mask.flatten().nonzero()[:, 0]
        if cells > limit:  # at random, since a stride would draw stripes
            chosen = chosen[torch.randperm(len(chosen), generator=generator)[: len(chosen) * limit // cells]]
        points.append(transform(view.T_world_camera.float(), rays[chosen] / disparity.flatten()[chosen, None]))
        colours.append(resample(view.image, size, "area").flatten(0, 1)[chosen].round().byte())
    return torch.cat(points), torch.cat(colours)
