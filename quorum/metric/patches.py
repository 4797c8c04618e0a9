"""Small flat pieces of the scene, each with its place and the way that it faces."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.grid import sample
from quorum.geometry.pose import transform
from quorum.geometry.view import DepthView
from quorum.mapping.surface import TRUSTED

CELLS = 64  # along the longer side of a view: the grid on which tracking measures depth
WINDOW, STRIDE = 4, 2  # in cells
MIN_TRUSTED = 0.7  # share of a window
ROUGHNESS = 0.3  # scatter about the plane over scatter along its shorter side, at which a window is no longer flat


@dataclass(frozen=True)
class Patches:
    """Windows of equal size in the image, so that near surfaces, which are measured best, count most."""

    points: Tensor  # (n, 3) float32, in the world
    normals: Tensor  # (n, 3), unit, on the side from which the patch was seen
    codes: Tensor  # (n, dimensions) of the field; (n, 0) without one
    windows: int  # how many were tried


def flat_patches(views: Sequence[DepthView], camera: Camera, field: Field | None) -> Patches:
    """Return the measured, static and flat windows of one or more views."""
    shrink = CELLS / max(camera.width, camera.height)
    size = max(WINDOW, round(shrink * camera.height)), max(WINDOW, round(shrink * camera.width))
    rays = camera.resized(size[1], size[0]).rays().permute(2, 0, 1)
    points, normals, codes, windows = [], [], [], 0
    for view in views:
        disparity, confidence, stability = (
            F.adaptive_avg_pool2d(grid[None].float(), size)[0]
            for grid in (view.disparity, view.confidence, view.stability)
        )
        trusted = (confidence >= TRUSTED) & (stability >= TRUSTED) & disparity.isfinite() & (disparity > 0)
        centres, facing, flat = _fit_planes(rays / disparity.where(trusted, 1), trusted)
        T_world_camera = view.T_world_camera.float()
        points.append(transform(T_world_camera, centres[flat]))
        normals.append(facing[flat] @ T_world_camera[:3, :3].T)
        codes.append(_codes(field, view.frame, camera, centres[flat]))
        windows += len(flat)
    return Patches(torch.cat(points), torch.cat(normals), torch.cat(codes), windows)


def _fit_planes(points: Tensor, trusted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the centre, the normal and whether it is flat for each window of camera-frame points (3, h, w)."""
    cells = F.unfold(torch.cat([points, trusted[None]]), WINDOW, stride=STRIDE).unflatten(0, (4, -1)).permute(2, 1, 0)
    xyz, weights = cells.split(3, -1)
    count = weights.sum(1)
    centres = (weights * xyz).sum(1) / count.clamp(min=1)
    offsets = weights * (xyz - centres[:, None]) / centres[:, None, 2:].clamp(min=1e-20)
    variances, axes = torch.linalg.eigh(offsets.mT @ offsets)
    normals = axes[..., 0] * -(axes[..., 0] * centres).sum(1, keepdim=True).sign()
    flat = (count[:, 0] >= MIN_TRUSTED * WINDOW**2) & (variances[:, 0] < ROUGHNESS**2 * variances[:, 1])
    return centres, normals, flat


def _codes(field: Field | None, frame: int, camera: Camera, points: Tensor) -> Tensor:
    if field is None or not field.version:
        return torch.empty(len(points), 0)
    if frame not in field:
        return torch.zeros(len(points), len(field.decoder().matrix))
    grid = field.codes(frame).cpu()
    cells = camera.resized(grid.shape[1], grid.shape[0]).project(points)
    return sample(grid.permute(2, 0, 1)[None], cells.T[None, :, None])[0, :, 0].T
