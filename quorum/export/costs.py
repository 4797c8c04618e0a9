"""The map from above, as a grid of path costs that keeps further from what moves than from what cannot."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation

from quorum.errors import QuorumError
from quorum.export.free_space import FreeSpace
from quorum.geometry.pose import from_parts
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping import Map
from quorum.mapping.objects import MotionClass
from quorum.mapping.views import main_views
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import Run

FILE_NAMES = ("costs.npy", "occupancy.pgm", "occupancy.yaml", "costs.pgm", "costs.yaml")
OCCUPIED, UNKNOWN = 1.0, -1.0
# The cost beside a thing, and the distance in metres over which it falls to 1/e.
CLEARANCES: dict[MotionClass, tuple[float, float]] = {
    "static": (0.6, 0.25),
    "movable_static": (0.75, 0.45),
    "moving": (0.95, 0.8),
}
BAND = (0.1, 1.5)  # metres above the floor
RESOLUTION = 0.05  # metres
MIN_SIGHTINGS = 2  # over the voxels of a cell; one voxel seen once is as likely a wrong depth
DEPTH_MARGIN = 0.1  # of a voxel's depth, by which a keyframe must see past it to speak against it
MAX_WITNESSES = 256  # keyframes that are asked
PROBE = 0.1  # metres above the band's lower end: a cell is free if a camera saw through it at this height
RANGE = 15.0  # metres up to which a camera does that
CAMERA_RADIUS = 0.2  # metres of the camera's own path, which it never sees
MAX_STEP = 0.5  # metres between keyframes, beyond which the camera may not have gone straight
MARGIN = 0.5  # metres of grid around everything
MAX_CELLS = 25_000_000
YAML = """image: {image}
mode: {mode}
resolution: {resolution:.6f}
origin: [{x:.6f}, {y:.6f}, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
# From the trajectory's frame to this map's, row by row. Map servers ignore it.
T_map_world: [{matrix}]
"""


@dataclass(frozen=True, eq=False)
class CostGrid:
    """Cell [row, column] has its lower corner at `origin + resolution · (column, row)` in the level frame."""

    costs: NDArray[np.float32]  # in [0, 1) where free, else OCCUPIED or UNKNOWN
    origin: NDArray[np.float64]  # (2,) metres
    resolution: float
    T_map_world: NDArray[np.float64]  # (4, 4) to the level frame, which has the floor at z = 0

    def cells(self, points: NDArray[np.floating]) -> NDArray[np.int32]:
        """Return the column and row (n, 2) of points (n, 2 or 3) of the level frame."""
        return np.floor((points[:, :2] - self.origin) / self.resolution).astype(np.int32)


def export_costs(
    run: Run,
    folder: str | Path,
    overwrite: bool = False,
    *,
    resolution: float | None = None,
    band: tuple[float, float] = BAND,
    floor: float | None = None,
) -> Path:
    """Write `cost_grid` as two ROS map_server maps and an array, and return the path of `costs.yaml`."""
    folder = Path(folder)
    check_writable(folder, FILE_NAMES, overwrite)
    grid = cost_grid(run.map, resolution, band, floor)
    costs, (x, y) = grid.costs, grid.origin
    matrix = ", ".join(f"{value:.9f}" for value in grid.T_map_world.ravel())
    images = {
        "occupancy": ("trinary", np.select([costs == OCCUPIED, costs == UNKNOWN], [0, 205], 254)),
        "costs": ("raw", np.where(costs == UNKNOWN, 255, np.round(100 * costs))),
    }
    with staged(folder, FILE_NAMES) as scratch:
        np.save(scratch / "costs.npy", costs)
        for name, (mode, values) in images.items():
            (scratch / f"{name}.pgm").write_bytes(cv2.imencode(".pgm", values[::-1].astype(np.uint8))[1].tobytes())
            text = YAML.format(image=f"{name}.pgm", mode=mode, resolution=grid.resolution, x=x, y=y, matrix=matrix)
            (scratch / f"{name}.yaml").write_text(text, encoding="utf-8")
    return folder / FILE_NAMES[-1]


def cost_grid(
    world: Map, resolution: float | None = None, band: tuple[float, float] = BAND, floor: float | None = None
) -> CostGrid:
    """Return the costs for a robot that fills the heights `band`, over the map's largest segment.

    Lengths are in metres. `resolution` is by default 5 cm, or a voxel if that is larger. `floor` is the floor's height
    along the map's up, in place of the one that was seen.
    """
    if not 0 <= band[0] < band[1] < math.inf:
        raise QuorumError(f"the robot's band must rise from a height of 0 or more, not from {band[0]} to {band[1]}")
    if resolution is not None and not 0 < resolution < math.inf:
        raise QuorumError(f"the resolution must be a positive number of metres, not {resolution}")
    level = _levelling(world, floor)
    world, views = world.transformed(level), main_views(world.views.segments)
    things = [thing for thing in world.objects if views[thing.best_view.view]]
    gone = torch.tensor([thing.id for thing in things if not thing.present], dtype=torch.int64)
    space, keyframes = FreeSpace(world), views.nonzero()[:, 0].tolist()
    absent = torch.isin(world.members, gone) | _contradicted(world, space, keyframes)
    world = world.keeping(views[world.voxels.anchors] & ~absent)
    movers = [thing for thing in things if thing.present and thing.motion == "moving"]
    tracks = [np.array([point.centre for point in thing.track] or [thing.box.centre]) for thing in movers]
    points, path = world.centres.numpy(), world.views.T_world_camera[views, :3, 3].numpy()
    grid = _empty_grid(np.concatenate([points, path, *tracks]), resolution or max(RESOLUTION, world.voxel_size), level)

    def count(voxels: NDArray[np.bool_]) -> NDArray[np.int64]:
        total, (columns, rows) = np.zeros(grid.costs.shape, np.int64), grid.cells(points[voxels]).T
        np.add.at(total, (rows, columns), world.voxels.sightings.numpy()[voxels])
        return total

    in_band = (points[:, 2] >= band[0]) & (points[:, 2] <= band[1])
    occupied = count(in_band) >= MIN_SIGHTINGS
    if (gap := round(world.voxel_size / grid.resolution)) > 1:  # cells finer than voxels would leave holes in walls
        occupied = cv2.dilate(occupied.astype(np.uint8), np.ones((gap | 1, gap | 1), np.uint8)) > 0
    walks = np.split(path, 1 + np.flatnonzero(np.linalg.norm(np.diff(path, axis=0), axis=1) > MAX_STEP))
    free = (count(np.abs(points[:, 2]) < band[0]) > 0) | _swept(grid, walks, CAMERA_RADIUS)
    free |= _seen_through(grid, space, keyframes, min(band[0] + PROBE, band[1]))
    for motion, (peak, reach) in CLEARANCES.items():
        ids = [thing.id for thing in things if thing.motion == motion]
        sources = occupied if motion == "static" else count(in_band & np.isin(world.members.numpy(), ids)) > 0
        if motion == "moving":  # where a mover went is likely to be crossed again, but is not blocked
            for thing, track in zip(movers, tracks, strict=True):
                half = thing.box.extent[2] / 2
                if track[:, 2].min() - half <= band[1] and track[:, 2].max() + half >= band[0]:
                    sources |= _swept(grid, [track], max(thing.box.size[:2]) / 2)
        if sources.any():
            distance = grid.resolution * distance_transform_edt(~sources)
            np.maximum(grid.costs, peak * np.exp(-distance / reach), out=grid.costs)
    return replace(grid, costs=np.select([occupied, ~free], [OCCUPIED, UNKNOWN], grid.costs).astype(np.float32))


def _levelling(world: Map, floor: float | None) -> Similarity:
    """Return the least change that makes z up with the floor at 0."""
    if not len(world.members):
        raise QuorumError("the map has no points: depth needs a camera that moves, not one that only turns")
    if world.ground is None:
        raise QuorumError("this map does not know which way is up: run its video again with this release")
    if not world.scale.metric:
        raise QuorumError("a cost grid needs metres, and this map's units are arbitrary: set them with `quorum scale`")
    floor = world.ground.floor if floor is None else floor
    if floor is None or not math.isfinite(floor):
        raise QuorumError("a cost grid needs the floor, and none was seen: film it, or give its height with --floor")
    rotation = Rotation.align_vectors([(0, 0, 1)], [world.ground.up])[0]
    return Similarity(from_parts(rotation.as_matrix(), (0, 0, -floor)))


def _empty_grid(points: NDArray[np.floating], resolution: float, level: Similarity) -> CostGrid:
    origin = resolution * np.floor((points[:, :2].min(0) - MARGIN) / resolution)
    width, height = ((points[:, :2].max(0) + MARGIN - origin) // resolution + 1).tolist()
    if width * height > MAX_CELLS:
        raise QuorumError(f"the grid would have {width:.0f} x {height:.0f} cells: choose a coarser resolution")
    return CostGrid(np.zeros((int(height), int(width)), np.float32), origin, resolution, level.T_new_old.numpy())


def _swept(grid: CostGrid, paths: list[NDArray[Any]], radius: float) -> NDArray[np.bool_]:
    """Return the cells that a disc covers on its way along each path (n, 3)."""
    canvas = np.zeros(grid.costs.shape, np.uint8)
    corners = [grid.cells(np.concatenate([path[:1], path])) for path in paths]  # a lone point would draw nothing
    cv2.polylines(canvas, corners, False, (1,), min(max(1, round(2 * radius / grid.resolution)), 32767))
    return canvas > 0


def _contradicted(world: Map, space: FreeSpace, views: list[int]) -> torch.Tensor:
    """Return the voxels (n,) that more keyframes saw past than saw: wrong depths, and what movers left behind."""
    views = [view for view in views if world.views.frames[view] != EARLIER_VISIT]  # those saw past whatever is new
    step = max(1, math.ceil(len(views) / MAX_WITNESSES))
    passed = sum(space.passes(view, world.centres, DEPTH_MARGIN).int() for view in views[::step])
    return step * passed > world.voxels.sightings


def _seen_through(grid: CostGrid, space: FreeSpace, views: list[int], height: float) -> NDArray[np.bool_]:
    """Return the cells in which some keyframe saw past the point at that height."""
    free = np.zeros(grid.costs.shape, np.bool_)
    for view in views:
        corners = grid.cells(space.bounds(view, RANGE).numpy())
        (left, bottom), (right, top) = corners.clip(0, np.array(free.shape[::-1]) - 1)
        rows, columns = np.mgrid[bottom : top + 1, left : right + 1].reshape(2, -1)
        xy = grid.origin + grid.resolution * (np.column_stack([columns, rows]) + 0.5)
        free[rows, columns] |= space.passes(view, torch.from_numpy(np.insert(xy, 2, height, 1))).numpy()
    return free
