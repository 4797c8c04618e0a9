"""Where the pixels of one view fall in others, at any disparity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.geometry import Camera
from quorum.geometry.pose import inverse, to_twist
from quorum.geometry.view import Footage

Grid = NDArray[Any]

LATTICE = 13  # points a side at which the lens and the shutter are evaluated; both are smooth
MIN_DEPTH_RATIO = 0.05


@dataclass(frozen=True)
class Station:
    """Where a view was taken from."""

    T_world_camera: Tensor
    sweep: Tensor  # (6,) the camera's twist over one readout
    level: float  # the typical disparity of what it sees


def sweep(frame: int, footage: Footage) -> Tensor:
    """Return the twist (6,) by which the camera moved while the shutter read a frame out."""
    segment, clock = footage.segments.get(frame), footage.timestamps
    run = [n for n in (frame - 1, frame, frame + 1) if n in footage.poses and footage.segments[n] == segment]
    if not footage.camera.readout or not run or clock[run[-1]] <= clock[run[0]]:
        return torch.zeros(6, dtype=torch.float64)
    twist = to_twist(inverse(footage.poses[run[0]]) @ footage.poses[run[-1]])
    return twist * footage.camera.readout / (clock[run[-1]] - clock[run[0]])


class Warp:
    """Takes the pixels of n source views to n target views, on grids of one shape that cover the image.

    For a pinhole the homogeneous target pixel is linear in disparity. The lens and the shutter are exact at two
    disparities, and the line through those serves for the rest.
    """

    def __init__(
        self, camera: Camera, sources: Sequence[Station], targets: Sequence[Station], shape: tuple[int, ...]
    ) -> None:
        camera = camera.resized(shape[1], shape[0])
        level = torch.tensor([station.level for station in sources], dtype=torch.float64)[:, None, None]
        far, near = _homogeneous(camera, sources, targets, torch.stack([0.5 * level, 1.5 * level]))
        lines = torch.stack([1.5 * far - 0.5 * near, (near - far) / level]).mT.unflatten(-1, (LATTICE, LATTICE))
        self.offset, self.slope = _spread(shape[0]) @ (lines.float().numpy() @ _spread(shape[1]).T)

    def __call__(self, disparity: Grid) -> Grid:
        """Return x, y and disparity in the targets, (n, 3, h, w), of disparities (h, w) or (n, 1, h, w)."""
        seen: Grid = self.slope * disparity
        seen += self.offset
        nearer = np.reciprocal(np.maximum(seen[:, 2:], np.float32(MIN_DEPTH_RATIO)))
        seen[:, 2:] = disparity
        seen *= nearer
        return seen


def look_up(image: Grid, seen: Grid, interpolation: int = cv2.INTER_LINEAR, border: int = cv2.BORDER_CONSTANT) -> Grid:
    """Return an image at the positions of one pair of a warp, by default 0 outside it."""
    return cv2.remap(image, seen[0], seen[1], interpolation, borderMode=border)


def resized(grid: Grid, shape: tuple[int, ...], interpolation: int = cv2.INTER_LINEAR) -> Grid:
    """Return a grid at another shape, covering the same image."""
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=interpolation)


def _homogeneous(camera: Camera, sources: Sequence[Station], targets: Sequence[Station], disparity: Tensor) -> Tensor:
    """Return the lattice in the targets, (k, n, points, 3), at disparities (k, n, 1, 1)."""
    rays, times = _lattice(camera)
    T_target_source = inverse(torch.stack([s.T_world_camera for s in targets])) @ torch.stack(
        [s.T_world_camera for s in sources]
    )

    def drift(stations: Sequence[Station], points: Tensor) -> Tensor:
        shift, turn = torch.stack([station.sweep for station in stations])[None, :, None].split(3, -1)
        return torch.cross(turn, points, -1) + shift * disparity

    def on_sensor(points: Tensor) -> Tensor:
        # Beyond the frame a lens polynomial may fold back into it.
        return (points / points[..., 2:].clamp(min=MIN_DEPTH_RATIO)).clamp(rays.amin(0), rays.amax(0))

    points = rays + times * drift(sources, rays[None, None])
    points = points @ T_target_source[:, :3, :3].mT + T_target_source[:, None, :3, 3] * disparity
    if camera.readout:
        points = points - _times(camera, camera.project(on_sensor(points))) * drift(targets, points)
    within, depth = on_sensor(points), points[..., 2:]
    pixels = depth * camera.project(within) + camera.intrinsics()[:2] * (points - depth * within)[..., :2]
    return torch.cat([pixels, depth], -1)


def _times(camera: Camera, pixels: Tensor) -> Tensor:
    """Return when pixels (..., 2) are read out, from -0.5 to 0.5. Sensors sweep their shorter side."""
    axis = 0 if camera.height > camera.width else 1
    return (pixels[..., axis, None] + 0.5) / min(camera.height, camera.width) - 0.5


@lru_cache(4)
def _lattice(camera: Camera) -> tuple[Tensor, Tensor]:
    """Return the rays and readout times of a lattice that runs from corner pixel to corner pixel."""
    x, y = (torch.linspace(0, n - 1, LATTICE, dtype=torch.float64) for n in (camera.width, camera.height))
    pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
    return camera.unproject(pixels), _times(camera, pixels)


@lru_cache(8)
def _spread(length: int) -> Grid:
    """Return the matrix (length, LATTICE) of linear interpolation."""
    distance = np.abs(np.linspace(0, LATTICE - 1, length)[:, None] - np.arange(LATTICE))
    return np.maximum(1 - distance, 0).astype(np.float32)
