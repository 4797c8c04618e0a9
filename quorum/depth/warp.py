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


@dataclass(frozen=True)
class Warp:
    """Takes the pixels of n source views to n target views, on grids of any one shape that cover the image.

    For a pinhole the homogeneous target pixel is linear in disparity. The lens and the shutter are exact at two
    disparities, and the line through those serves for the rest.
    """

    lattice: Grid  # (n, 2, 3, LATTICE, LATTICE): the line's offset and slope, in image sides from its middle

    @classmethod
    def between(cls, camera: Camera, sources: Sequence[Station], targets: Sequence[Station]) -> "Warp":
        """Return the warp from each source to its target."""
        if not sources:
            return cls(np.empty((0, 2, 3, LATTICE, LATTICE), np.float32))
        level = torch.tensor([station.level for station in sources], dtype=torch.float32)[:, None, None]
        far, near = _homogeneous(camera, sources, targets, torch.stack([0.5 * level, 1.5 * level]))
        lines = torch.stack([1.5 * far - 0.5 * near, (near - far) / level], 1)
        return cls(lines.mT.unflatten(-1, (LATTICE, LATTICE)).contiguous().numpy())

    def __getitem__(self, pairs: slice) -> "Warp":
        return Warp(self.lattice[pairs])

    def lines(self, shape: tuple[int, ...]) -> Grid:
        """Return the offset and slope (n, 6, LATTICE, w) in the pixels of a shape, at all its columns."""
        lattice = self.lattice.copy()
        for axis, length in enumerate(shape[1::-1]):
            lattice[:, :, axis] = length * lattice[:, :, axis] + (length - 1) / 2 * lattice[:, :, 2]
        return (lattice.reshape(-1, LATTICE) @ _spread(shape[1]).T).reshape(-1, 6, LATTICE, shape[1])

    def __call__(self, disparity: Grid) -> Grid:
        """Return x, y and disparity in the targets, (n, 3, h, w), of disparities (h, w) or (n, 1, h, w)."""
        lines = _spread(disparity.shape[-2]) @ self.lines(disparity.shape[-2:])
        seen: Grid = lines[:, :3] + lines[:, 3:] * disparity
        nearer = np.reciprocal(np.maximum(seen[:, 2:], np.float32(MIN_DEPTH_RATIO)))
        seen[:, 2:] = disparity
        seen *= nearer
        return seen


def resized(grid: Grid, shape: tuple[int, ...], interpolation: int = cv2.INTER_LINEAR) -> Grid:
    """Return a grid at another shape, covering the same image."""
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=interpolation)


def _homogeneous(camera: Camera, sources: Sequence[Station], targets: Sequence[Station], disparity: Tensor) -> Tensor:
    """Return the lattice in the targets, (k, n, points, 3), at disparities (k, n, 1, 1)."""
    rays, times, low, high = _lattice(camera)
    poses = [torch.stack([station.T_world_camera for station in side]) for side in (sources, targets)]
    T_target_source = (inverse(poses[1]) @ poses[0]).float()

    def drift(stations: Sequence[Station], points: Tensor) -> Tensor:
        shift, turn = torch.stack([station.sweep for station in stations]).float()[None, :, None].split(3, -1)
        return torch.cross(turn, points, -1) + shift * disparity

    def on_sensor(points: Tensor) -> Tensor:
        # Beyond the frame a lens polynomial may fold back into it.
        return (points / points[..., 2:].clamp(min=MIN_DEPTH_RATIO)).clamp(low, high)

    points = rays + times * drift(sources, rays[None, None]) if camera.readout else rays
    points = points @ T_target_source[:, :3, :3].mT + T_target_source[:, None, :3, 3] * disparity
    if camera.readout:
        points = points - _times(camera, camera.project(on_sensor(points))) * drift(targets, points)
    within, depth, unit = on_sensor(points), points[..., 2:], camera.resized(1, 1)
    shares = depth * unit.project(within) + unit.intrinsics()[:2].float() * (points - depth * within)[..., :2]
    return torch.cat([shares, depth], -1)


def _times(camera: Camera, pixels: Tensor) -> Tensor:
    """Return when pixels (..., 2) are read out, from -0.5 to 0.5. Sensors sweep their shorter side."""
    axis = 0 if camera.height > camera.width else 1
    return (pixels[..., axis, None] + 0.5) / min(camera.height, camera.width) - 0.5


@lru_cache(4)
def _lattice(camera: Camera) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the rays and readout times of a lattice from corner to corner of the image, and the rays' bounds."""
    x, y = (torch.linspace(-0.5, n - 0.5, LATTICE) for n in (camera.width, camera.height))
    pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
    rays = camera.unproject(pixels)
    return rays, _times(camera, pixels), rays.amin(0), rays.amax(0)


@lru_cache(8)
def _spread(length: int) -> Grid:
    """Return the matrix (length, LATTICE) of linear interpolation."""
    distance = np.abs((np.arange(length)[:, None] + 0.5) / length * (LATTICE - 1) - np.arange(LATTICE))
    return np.maximum(1 - distance, 0).astype(np.float32)
