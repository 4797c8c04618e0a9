"""Points from their observations, with the cameras held fixed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quorum.geometry import Camera

OBSERVATION = np.dtype([("point", "i4"), ("image", "i4"), ("pixel", "f4", 2), ("colour", "u1", 3)])
POINT = np.dtype([("position", "f8", 3), ("colour", "u1", 3), ("error", "f8"), ("length", "u8")])

MAX_ERROR = 2.0  # pixels; half of what COLMAP allows
MIN_ANGLE = np.radians(1.5)  # between a point's rays, as in COLMAP
MIN_LENGTH = 3  # two views cannot show an error along the epipolar line
ROUNDS = 4
BATCH = 20_000  # tracks


def triangulate(
    observations: NDArray[Any], cameras: Sequence[Camera], poses: NDArray[np.float64]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the POINTs of tracks, and the OBSERVATIONs that support them, ordered by the index of their point."""
    observations = observations[np.argsort(observations["point"], kind="stable")]
    lenses = np.array([(camera.fx, camera.fy, camera.cx, camera.cy) for camera in cameras])
    firsts = np.arange(0, observations["point"].max(initial=0) + BATCH + 1, BATCH)
    points, kept, count = [np.empty(0, POINT)], [observations[:0]], 0
    for start, end in pairwise(np.searchsorted(observations["point"], firsts)):
        if end > start:
            found, support = _solve(observations[start:end], lenses, poses, min(MIN_LENGTH, max(len(poses), 2)))
            support["point"] += count
            points, kept, count = [*points, found], [*kept, support], count + len(found)
    return np.concatenate(points), np.concatenate(kept)


def _solve(
    seen: NDArray[Any], lenses: NDArray[np.float64], poses: NDArray[np.float64], min_length: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    _, starts, track = np.unique(seen["point"], return_index=True, return_inverse=True)
    (focal, centre), axes = np.split(lenses[seen["image"]], 2, 1), poses[seen["image"], :3, :3].swapaxes(1, 2)
    plane, origins = (seen["pixel"] - centre) / focal, poses[seen["image"], :3, 3]
    # Each row, times the way from the camera to the point, is the error in one image axis times the point's depth.
    rows = focal[..., None] * (axes[:, :2] - plane[..., None] * axes[:, 2:])
    squares = rows.swapaxes(1, 2) @ rows
    pulls, weights = (squares @ origins[..., None])[..., 0], np.ones(len(seen))
    for _ in range(ROUNDS):
        normal = np.add.reduceat(weights[:, None, None] * squares, starts)
        normal += 1e-12 * np.trace(normal, axis1=1, axis2=2)[:, None, None] * np.eye(3)  # a lone ray has no depth
        positions = np.linalg.solve(normal, np.add.reduceat(weights[:, None] * pulls, starts)[..., None])[..., 0]
        ways = positions[track] - origins
        depths = (ways * axes[:, 2]).sum(1).clip(1e-30)
        errors = np.linalg.norm(rows @ ways[..., None], axis=(1, 2)) / depths
        nearness = np.minimum.reduceat(depths, starts)[track] / depths
        weights = (nearness**2 / (1 + (2 * errors / MAX_ERROR) ** 2)).clip(1e-9)

    good = (errors < MAX_ERROR) & (depths > 1e-30)
    directions = ways / np.linalg.norm(ways, axis=1, keepdims=True).clip(1e-30)
    earliest = np.minimum.reduceat(np.where(good, np.arange(len(seen)), len(seen) - 1), starts)
    wide = good & ((directions * directions[earliest[track]]).sum(1) < np.cos(MIN_ANGLE))
    lengths = np.bincount(track, good)
    sound = (lengths >= min_length) & (np.bincount(track, wide) > 0)

    points = np.empty(np.count_nonzero(sound), POINT)
    points["position"], points["length"] = positions[sound], lengths[sound]
    points["error"] = np.bincount(track, errors * good)[sound] / lengths[sound]
    colours = np.add.reduceat(seen["colour"] * good[:, None].astype(float), starts)
    points["colour"] = (colours[sound] / lengths[sound, None]).round()
    support = seen[good & sound[track]]
    support["point"] = (sound.cumsum() - 1)[track[good & sound[track]]]
    return points, support
