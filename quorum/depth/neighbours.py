"""Which views to compare each view with."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from quorum.depth.warp import Station

NEARBY = 24  # candidates from anywhere in the video, by where they stand and look
ADJACENT = 4  # candidates on either side in time
COUNT = 6
BEST_PARALLAX = 0.1  # baseline over depth
ALONG_AXIS = 0.8  # the worth of travel along the axis, which gives less parallax
MIN_PARALLAX = 0.004
MAX_SHIFT = 0.5  # between the points that two views look at, over depth
PATIENCE = 8.0  # keyframes; things move and light changes, so a view this long after counts for a little less


def neighbours(stations: Sequence[Station]) -> list[list[int]]:
    """Return for each view of one segment those that overlap it with parallax, best first, on different sides."""
    poses = np.stack([station.T_world_camera.numpy() for station in stations])
    levels = np.array([station.level for station in stations])
    centres = poses[:, :3, 3]
    aims = centres + poses[:, :3, 2] / levels[:, None]
    places = np.hstack([centres, 2 * aims])
    nearby = KDTree(places).query(places, list(range(1, min(NEARBY, len(places)) + 1)))[1]
    result = []
    for index, level in enumerate(levels):
        others = np.union1d(nearby[index], np.arange(max(index - ADJACENT, 0), min(index + ADJACENT + 1, len(levels))))
        baselines = level * (centres[others] - centres[index]) @ poses[index, :3, :3]
        baselines[:, 2] *= ALONG_AXIS
        parallax = np.linalg.norm(baselines, axis=1).clip(1e-9)
        facing = (poses[others, :3, 2] @ poses[index, :3, 2]).clip(0)
        shift = level * np.linalg.norm(np.cross(aims[index] - centres[others], poses[others, :3, 2]), axis=1)
        merit = np.exp(-0.5 * np.log(parallax / BEST_PARALLAX) ** 2 - 2 * (shift / MAX_SHIFT) ** 2) * facing**4
        merit *= (parallax > MIN_PARALLAX) * (1 + 1 / (1 + np.abs(others - index) / PATIENCE))
        directions = baselines / parallax[:, None]
        chosen: list[int] = []
        while len(chosen) < COUNT and merit.max() > 1e-3:
            best = merit.argmax()
            chosen.append(int(others[best]))
            merit *= 1 - 0.6 * (directions @ directions[best]).clip(0) ** 2
            merit[best] = 0
        result.append(chosen)
    return result
