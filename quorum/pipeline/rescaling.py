"""Putting a run in metres from one distance that the user knows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quorum.errors import QuorumError
from quorum.geometry.similarity import Similarity
from quorum.mapping.frame import Scale
from quorum.metric.measurements import OUTLINE_ERROR
from quorum.metric.scale import MAP_ERROR
from quorum.pipeline.result import Run

MAX_FACTOR = 1e9  # either way; float32 positions still have finite squares
CAMERA_NOISE = 0.25  # in voxels
MAX_UNCERTAINTY = 0.5  # beyond it, the map does not tell the two ends apart


def rescale(
    run: Run,
    metres: float,
    *,
    points: tuple[Sequence[float], Sequence[float]] | None = None,
    objects: tuple[int, int] | None = None,
    frames: tuple[int, int] | None = None,
    height: int | None = None,
) -> Run:
    """Return the run scaled about its origin, so that one distance in it is `metres` long.

    The distance is between two `points` in the run's present frame, the centres of two `objects` by id, or the cameras
    of two `frames` by number in the input; or it is the `height`, from base to top, of the object with that id.
    """
    if not 0 < metres < math.inf:
        raise QuorumError(f"the known distance must be a positive number of metres, not {metres}")
    if sum(given is not None for given in (points, objects, frames, height)) != 1:
        raise QuorumError("say what the distance is with exactly one of --points, --objects, --frames and --height")
    voxel = run.map.voxel_size if len(run.map.members) else 0.0
    if points is not None:
        if any(len(point) != 3 or not np.isfinite(point).all() for point in points):
            raise QuorumError("each of the two points must be three finite numbers")
        length, error, what = math.dist(*points), voxel, "between two points"
    elif objects is not None:
        first, second = map(run.map.object, objects)
        _check_joined(*(int(run.map.views.segments[thing.best_view.view]) for thing in (first, second)))
        length = math.dist(first.box.centre, second.box.centre)
        error = math.hypot(voxel, *(OUTLINE_ERROR * max(thing.box.size) for thing in (first, second)))
        what = f"between objects {first.id} ({first.label}) and {second.id} ({second.label})"
    elif frames is not None:
        rows = [_row(run, frame) for frame in frames]
        _check_joined(*run.segments[rows])
        length, error = math.dist(*run.poses[rows, :3, 3]), CAMERA_NOISE * voxel
        what = f"between the cameras of frames {frames[0]} and {frames[1]}"
    elif height is not None:
        thing = run.map.object(height)
        if run.map.ground is None:
            raise QuorumError("this map does not know which way is up: use --points, --objects or --frames")
        length = float(np.abs(np.array(thing.box.axes) @ run.map.ground.up) @ thing.box.size)
        error, what = math.hypot(voxel, OUTLINE_ERROR * length), f"as the height of object {thing.id} ({thing.label})"
    if error >= MAX_UNCERTAINTY * length:
        raise QuorumError(f"the distance {what} is too short for this map to measure: choose a longer one")
    if not 1 / MAX_FACTOR < metres / length < MAX_FACTOR:
        raise QuorumError(f"{metres:g} m {what} would scale the map by {metres / length:g}, which cannot be right")
    scale = Scale(f"given: {metres:g} m {what}", math.hypot(error / length, MAP_ERROR))
    run = run.transformed(Similarity(scale=metres / length))
    return replace(run, map=replace(run.map, scale=scale), report=replace(run.report, scale_source=scale.source))


def _row(run: Run, frame: int) -> int:
    if not (found := run.input_frames == frame).any():
        raise QuorumError(f"frame {frame} has no pose: frames.txt lists those that have")
    return int(found.argmax())


def _check_joined(first: int, second: int) -> None:
    if first != second:
        raise QuorumError(f"the two ends are in segments {first} and {second}, which were never joined")
