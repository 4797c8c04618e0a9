"""A run seen from outside: where its room is, where a ceiling would hide it, and a picture of it."""

import math
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from quorum.geometry import Camera
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping.frame import level_axes
from quorum.mapping.objects import Box
from quorum.mapping.voxels import VOXELS_PER_DEPTH
from quorum.pipeline.drawing import Floats, paint, splat
from quorum.pipeline.palette import PANEL, Pixels

if TYPE_CHECKING:
    from quorum.pipeline.result import Run

SAMPLES = 50_000
OUTLIER_PERCENT, MARGIN = 1, 0.06
PLAN_CELLS, LAYERS = 48, 40
COVER = 0.08  # of the map's footprint: what may hang over the camera before it counts as a ceiling
PATH_POINTS = 2000
OVERLAP = 1.2  # the side of a drawn voxel, in voxels: their centres are not on a lattice
CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
EDGES = CORNERS[[(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]]
SHADOW, SHADOW_DEPTH, SHADOW_BLUR = 0.45, 25.0, 6.0  # the darkest share, and pixels of depth and of reach


@dataclass(frozen=True)
class Room:
    """The bulk of a map, with the camera's path."""

    axes: Floats  # (3, 3): level rows in the world's frame, the last of them up
    low: Floats  # (3,) along `axes`
    high: Floats
    roof: float  # the height from which a ceiling hides the rest; infinite without one
    facing: Floats  # (3,) level and unit, in the world's frame: where the camera mostly looked

    @classmethod
    def of(cls, run: "Run") -> "Room":
        """Measure a run, in a time that does not grow with it."""
        world = run.map
        axes = level_axes(world.ground, world.views.T_world_camera).double().numpy()
        poses = run.poses if len(run.poses) else np.eye(4)[None]
        path, points = poses[:, :3, 3] @ axes.T, world.centres[:: 1 + len(world.centres) // SAMPLES].numpy() @ axes.T
        bulk = np.percentile(points, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], axis=0) if len(points) else path
        low, high = np.minimum(bulk.min(0), path.min(0)), np.maximum(bulk.max(0), path.max(0))
        margin = MARGIN * float((high - low).max()) or 1.0
        low, high = low - margin, high + margin
        ahead = poses[:, :3, 2].mean(0) @ axes.T
        heading = math.atan2(ahead[1], ahead[0])
        facing = math.cos(heading) * axes[0] + math.sin(heading) * axes[1]
        return cls(axes, low, high, _roof(points, low, high, float(path[:, 2].max())), facing)

    @property
    def centre(self) -> Floats:
        """The middle, in the world's frame."""
        return (self.low + self.high) / 2 @ self.axes

    @property
    def radius(self) -> float:
        """Half the diagonal."""
        return float(np.linalg.norm(self.high - self.low)) / 2

    def holds(self, points: Floats) -> NDArray[np.bool_]:
        """Return which world points (n, 3) are inside, and under the roof."""
        x, y, z = self.axes.astype(points.dtype) @ points.T
        (left, front, floor), (right, back, top) = self.low, self.high
        return (x >= left) & (x <= right) & (y >= front) & (y <= back) & (z >= floor) & (z <= min(top, self.roof))

    def tilted(self, degrees: float) -> Floats:
        """Return right, down and forward as rows (3, 3), for a camera that looks along `facing` and so far down."""
        forward = math.cos(math.radians(degrees)) * self.facing - math.sin(math.radians(degrees)) * self.axes[2]
        right = np.cross(self.facing, self.axes[2])
        return np.stack([right, np.cross(forward, right), forward])


def _roof(points: Floats, low: Floats, high: Floats, eye: float) -> float:
    """Return the height above the camera at which the map begins to hide more of itself than its walls do."""
    cells = ((points - low) / (high - low) * (PLAN_CELLS, PLAN_CELLS, LAYERS)).astype(np.int64)
    filled = np.zeros((PLAN_CELLS, PLAN_CELLS, LAYERS), bool)
    filled[tuple(cells[((cells >= 0) & (cells < filled.shape)).all(1)].T)] = True
    step = (high[2] - low[2]) / LAYERS
    # A camera near the floor, or under what it films, must not cut most of the map away.
    first = min(int((max(eye, np.median(points[:, 2]) if len(points) else eye) - low[2]) / step) + 1, LAYERS - 1)
    covered = np.logical_or.accumulate(filled[filled[..., :first].any(2), first:], axis=1).sum(0)
    over = np.flatnonzero(covered > covered[0] + COVER * filled.any(2).sum())
    return float(low[2] + (first + over[0] - 1) * step) if len(over) else math.inf


class Overview:
    """A parallel projection that fits a run into a picture. `axes` are its right, down and forward."""

    def __init__(self, run: "Run", room: Room, axes: Floats, size: tuple[int, int]) -> None:
        centres = run.map.centres.numpy()
        self.voxels, self.size = np.flatnonzero(room.holds(centres)), size
        turned = centres[self.voxels] @ axes.T
        flat = np.concatenate([turned, run.poses[:, :3, 3] @ axes.T, [axes @ room.centre]])[:, :2].T.copy()
        low, high = flat.min(1), flat.max(1)
        self.scale = float((size / (high - low + 2 * MARGIN * room.radius)).min())  # pixels to a unit
        self._matrix, self._offset = self.scale * axes[:2].T, np.divide(size, 2) - self.scale * (low + high) / 2
        self._pixels, self._depth = self.scale * turned[:, :2] + self._offset, self.scale * turned[:, 2]
        self._side, self._colours = OVERLAP * self.scale * run.map.voxel_size, run.map.colours.numpy()[self.voxels]

    def project(self, points: Floats) -> Floats:
        """Return the pixels (..., 2) of world points (..., 3)."""
        return points @ self._matrix + self._offset

    def render(self, chosen: NDArray[np.bool_] | slice = slice(None)) -> Pixels:
        """Return the picture of some of `voxels`, shaded beside whatever stands nearer."""
        depth = self._depth[chosen]
        index = splat(self._pixels[chosen], depth, self._side, self.size)
        seen = (index >= 0).astype(np.float32)
        distance = np.append(depth - self._depth[:1], 0).astype(np.float32).take(index)
        around, weight = (cv2.GaussianBlur(grid, (0, 0), SHADOW_BLUR) for grid in (distance, seen))
        light = 1 - SHADOW * seen * ((distance - around / (weight + 1e-6)) / SHADOW_DEPTH).clip(0, 1)
        return (paint(index, self._colours[chosen], PANEL) * light[..., None]).astype(np.uint8)


def paths(run: "Run") -> dict[int, NDArray[np.int64]]:
    """Return, for each segment, enough of its places in `run.poses` to draw its path."""
    step = 1 + len(run.poses) // PATH_POINTS
    places = {int(segment): np.flatnonzero(run.segments == segment) for segment in np.unique(run.segments)}
    return {segment: np.append(own[::step], own[-1]) for segment, own in places.items()}


def nearest_view(run: "Run", place: int) -> int | None:
    """Return this visit's keyframe that looks most like a place in `run.poses`. It may be far away in time."""
    views, pose = run.map.views, run.poses[place]
    own = np.flatnonzero((views.frames.numpy() != EARLIER_VISIT) & (views.segments.numpy() == run.segments[place]))
    if not len(own):
        return None
    offsets = views.T_world_camera.numpy()[own, :3] - pose[:3]
    turn, shift = np.linalg.norm(offsets[..., :3], axis=(1, 2)), np.linalg.norm(offsets[..., 3], axis=1)
    wait = np.abs(views.frames.numpy()[own] - run.frames[place])  # settles it for a still camera
    return int(own[(turn + shift / (VOXELS_PER_DEPTH * run.map.voxel_size) + 1e-6 * wait).argmin()])


def edges(box: Box) -> Floats:
    """Return the edges (12, 2, 3) of a box."""
    return box.centre + (EDGES * box.size) @ np.array(box.axes)


def frusta(T_world_camera: Floats, camera: Camera, depth: float) -> Floats:
    """Return the edges (8n, 2, 3) of the pyramids that cameras (n, 4, 4) see, out to some depth."""
    x, y = camera.width / camera.fx / 2, camera.height / camera.fy / 2
    corners = depth * np.array([[0, 0, 0], [-x, -y, 1], [x, -y, 1], [x, y, 1], [-x, y, 1]])
    placed = corners @ T_world_camera[:, :3, :3].swapaxes(1, 2) + T_world_camera[:, None, :3, 3]
    return placed[:, [[0, 1], [0, 2], [0, 3], [0, 4], [1, 2], [2, 3], [3, 4], [4, 1]]].reshape(-1, 2, 3)
