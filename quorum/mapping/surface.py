"""From depth views to world points: which cells can be trusted, and where they are."""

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


def resample(grid: Tensor, size: tuple[int, int] | torch.Size, mode: str = "bilinear") -> Tensor:
    """Return an (h, w, c) grid as floats at another size, covering the same image."""
    return F.interpolate(grid.float().permute(2, 0, 1)[None], tuple(size), mode=mode)[0].permute(1, 2, 0)


def flying(disparity: Tensor) -> Tensor:
    """Return the cells (h, w) that hang between a foreground and its background.

    Such a cell is far from both its neighbours along a row or column. So is a floor seen at a grazing angle, but a
    plane's disparity is linear in the image, over the neighbours as well.
    """
    return _flying_along_rows(disparity) | _flying_along_rows(disparity.T).T


def _flying_along_rows(disparity: Tensor) -> Tensor:
    if disparity.shape[1] < 3:
        return torch.zeros_like(disparity, dtype=torch.bool)
    steps = F.pad(disparity.diff(dim=1), (2, 2), mode="replicate")
    apart = torch.minimum(steps[:, 1:-2].abs(), steps[:, 2:-1].abs()) > EDGE_STEP * disparity
    bend = steps.diff(dim=1).abs().unfold(1, 3, 1).amax(-1)
    return apart & (bend > PLANE_BEND * disparity)


def mappable(views: PackedViews) -> Tensor:
    """Return the cells (v, h, w) that are measured, static, near enough and on a surface."""
    masks = views.confidence >= TRUSTED
    for mask, stability in zip(masks, views.stability, strict=True):
        mask &= resample(stability[..., None], mask.shape)[..., 0] >= TRUSTED
    for mask, disparity, T_world_camera in zip(masks, views.disparity, views.T_world_camera, strict=True):
        mask &= disparity.isfinite() & (disparity > 0) & T_world_camera.isfinite().all()
        mask &= (FAR * disparity > disparity[mask].median()) & ~flying(disparity)
    return masks


def world_points(T_world_camera: Tensor, rays: Tensor, disparity: Tensor, mask: Tensor) -> Tensor:
    """Return the float32 points (n, 3) of the cells of one view that `mask` selects."""
    return transform(T_world_camera.float(), rays[mask] / disparity[mask][:, None])


def dense_cloud(views: PackedViews, camera: Camera, limit: int) -> tuple[Tensor, Tensor]:
    """Return at most `limit` points (n, 3) and their uint8 colours, at up to the resolution of the views' images."""
    masks = mappable(views)
    cells = int(masks.sum())
    if not cells:
        return torch.empty(0, 3), torch.empty(0, 3, dtype=torch.uint8)
    height, width = masks.shape[1:]
    factor = max(1, min(views[0].image.shape[0] // height, math.isqrt(limit // cells)))
    size, stride = (factor * height, factor * width), math.ceil(cells / limit)
    rays = camera.resized(size[1], size[0]).rays()
    points, colours = [], []
    for view, mask in zip(views, masks, strict=True):
        own = resample(view.disparity[..., None], size, "nearest")[..., 0]
        smooth = resample((view.disparity.where(mask, torch.nan))[..., None], size)[..., 0]
        # Interpolating across an edge or into a rejected cell would make new flying points.
        disparity = smooth.where((smooth - own).abs() < EDGE_STEP / 2 * own, own)
        selected = resample(mask[..., None], size, "nearest")[..., 0].bool()
        points.append(world_points(view.T_world_camera, rays, disparity, selected))
        colours.append(resample(view.image, size, "area")[selected].round().byte())
    return torch.cat(points)[::stride].contiguous(), torch.cat(colours)[::stride].contiguous()
