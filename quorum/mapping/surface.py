"""From depth views to world points: which cells can be trusted, and where they are.

A cell is an element of a view's disparity: a pixel of its image, or in a map of version 1 a block of them.
"""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from quorum.geometry import Camera
from quorum.geometry.pose import transform
from quorum.mapping.views import PackedViews
from quorum.passes import each, releasing, stacked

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
    return torch.from_numpy(_flying_along_columns(disparity.numpy()) | _flying_along_columns(disparity.numpy().T).T)


@np.errstate(invalid="ignore")
def _flying_along_columns(disparity: NDArray[np.float32]) -> NDArray[np.bool_]:
    if len(disparity) < 3:
        return np.zeros(disparity.shape, bool)
    steps = np.diff(disparity, axis=0)
    steps = np.concatenate([steps[:1], steps[:1], steps, steps[-1:], steps[-1:]])
    sizes, bends = np.abs(steps), np.abs(np.diff(steps, axis=0))
    apart = np.minimum(sizes[1:-2], sizes[2:-1]) > EDGE_STEP * disparity
    return apart & (np.maximum(np.maximum(bends[:-2], bends[1:-1]), bends[2:]) > PLANE_BEND * disparity)


def mappable(views: PackedViews) -> Tensor:
    """Return the cells (v, h, w) that are measured, static, near enough and on a surface."""

    def cells(index: int) -> Tensor:
        disparity = views.disparity[index]
        grid, stability = disparity.numpy(), cv2.resize(views.stability[index].float().numpy(), disparity.shape[::-1])
        mask = (
            (np.minimum(views.confidence[index].float().numpy(), stability) >= TRUSTED) & (grid > 0) & (grid < math.inf)
        )
        mask &= (FAR * grid > typical(disparity, torch.from_numpy(mask))) & ~flying(disparity).numpy()
        return torch.from_numpy(mask & bool(views.T_world_camera[index].isfinite().all()))

    return stacked(each(cells, range(len(views))), views.disparity.shape, torch.bool)


def typical(disparity: Tensor, mask: Tensor) -> float:
    """Return about the median of the disparities (h, w) that a mask selects, or 0 if it has next to none."""
    sample = slice(None, None, 1 + math.isqrt(mask.numel() // MEDIAN_SAMPLES))
    return float(disparity[sample, sample][mask[sample, sample]].median().nan_to_num())


def dense_cloud(views: PackedViews, camera: Camera, limit: int) -> tuple[Tensor, Tensor]:
    """Return at most `limit` points (n, 3) and their uint8 colours, at up to the resolution of the views' images."""
    masks = mappable(views)
    cells = sum(int(mask.count_nonzero()) for mask in releasing(masks))
    if not cells:
        return torch.empty(0, 3), torch.empty(0, 3, dtype=torch.uint8)
    height, width = masks.shape[1:]
    factor = max(1, min(views[0].image.shape[0] // height, math.isqrt(limit // cells)))
    size = factor * height, factor * width
    rays = camera.resized(size[1], size[0]).rays().flatten(0, 1)
    generator, points, colours = torch.Generator().manual_seed(0), [], []
    for view, mask in zip(views, releasing(masks), strict=True):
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
