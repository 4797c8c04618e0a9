"""The large planes around a view, and the blank regions that lie on them.

A plane is the vector p for which p · point = 1 in the view's frame, so its disparity along a ray is p · ray.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from quorum.depth.agreement import Sheet
from quorum.depth.warp import Grid

MEASURED = 0.3  # the trust under which a cell is blank
POINTS = 1200
TRIALS, TRIAL_REACH = 160, 10  # triples of cells, and how far apart they are
DRAWS = 12  # cells drawn to find three that are measured
MAX_PLANES = 8
MIN_SHARE = 0.02  # of the points, on a plane and on no larger one

MIN_REGION = 12  # cells
MIN_JOINT = 0.3
RIM = 2  # cells wide
MIN_RIM = 4  # its cells squared, over the region's: a short rim does not fix a plane far from it
BEHIND_COST = 1.5  # of a rim cell behind a plane, in cells on it
MIN_RIM_SHARE, MIN_EXPLAINED = 0.08, 0.5  # of a rim: on each plane, and on all
SQUARE_TO, SQUARE_TRIALS = 2, 24  # the largest planes, and the planes tried at right angles to each
PAIRS = np.random.default_rng(0).random((2, SQUARE_TO, SQUARE_TRIALS))  # of points, as shares of the way through them
SQUARE_MERIT = 0.6  # against a plane that was found at large
FARTHEST = 0.3  # a plane is not followed past this share of the disparity around it
PLANE_TRUST = 0.6


class Planes(NamedTuple):
    """Planes (k, 3) around a view, largest first, and the rays (h, w, 3) of its cells."""

    vectors: Grid
    rays: Grid
    thickness: float  # how far off a plane a point on it may be, in relative disparity

    def disparity(self) -> Grid:
        """Return each plane's disparity at every cell, (k, h, w)."""
        return np.moveaxis(self.rays @ self.vectors.T, -1, 0)


def find_planes(points: Sequence[Grid], trusts: Sequence[Grid], known: Grid, thickness: float) -> Grid:
    """Return planes (k, 3), largest first, through the cells of several views: points (h, w, 3) in one frame.

    The points are about 1 away. `known` planes (n, 3) are tried beside those through random triples of nearby cells.
    """
    cloud, measured = np.stack(points), np.stack(trusts) > MEASURED
    cells, random = np.flatnonzero(measured), np.random.default_rng(0)
    if not len(cells):
        return np.empty((0, 3), np.float32)
    reach = np.array([0, TRIAL_REACH, TRIAL_REACH])
    near = np.stack(np.unravel_index(random.choice(cells, (TRIALS, 1)), measured.shape), -1)
    near = near + random.integers(-reach, reach + 1, (TRIALS, DRAWS, 3))
    index = tuple(np.moveaxis(near.clip(0, np.array(measured.shape) - 1), -1, 0))
    first = np.argsort(~measured[index], 1, kind="stable")[:, :3, None]
    triples = np.take_along_axis(cloud[index], first, 1).astype(np.float64)
    planes = np.concatenate([known, _solve(triples.transpose(0, 2, 1) @ triples, triples.sum(1))])
    sample = cloud.reshape(-1, 3)[random.choice(cells, POINTS)]
    squares = (sample[:, :, None] * sample[:, None]).reshape(-1, 9)
    across = np.ascontiguousarray(sample.T)
    for slack in (2, 1):
        close = closeness(planes @ across, slack * thickness)
        planes = _solve((close @ squares).reshape(-1, 3, 3), close @ sample)
    close, free = closeness(planes @ across, thickness), np.ones(POINTS, np.float32)
    chosen: list[int] = []
    while len(chosen) < MAX_PLANES and (support := close @ free).max() > MIN_SHARE * POINTS:
        chosen.append(int(support.argmax()))
        free *= close[chosen[-1]] == 0
    return planes[chosen]


def closeness(ratio: Grid, thickness: float) -> Grid:
    """Return how closely points lie on a plane, in [0, 1], given its disparity over theirs."""
    close: Grid = ratio - 1
    close *= close
    close *= np.float32(-1 / thickness**2)
    close += 1
    return np.maximum(close, 0, out=close)


def span_blanks(cells: Sheet, planes: Planes, joined: Sequence[Grid], moving: Grid) -> Sheet:
    """Return the cells with each blank region laid on the planes that its rim lies on, if there are such.

    A region's rim is its own outline or that of something in front of it, so little of it can lie behind a plane.
    Where several planes share a region, as in the corner of a room, the nearest is the one that is seen.
    """
    if not len(planes.vectors):
        return cells
    blank = (cells.trust < MEASURED) & ~moving
    for axis, joint in enumerate(joined):
        blank &= np.insert(joint, 0, 1, axis) > MIN_JOINT
    labels = cv2.connectedComponents(blank.view(np.uint8), connectivity=4)[1]
    disparity, trust = cells.disparity.copy(), cells.trust.copy()
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:] >= MIN_REGION) + 1:
        region = labels == label
        rim = (cv2.dilate(region.view(np.uint8), np.ones((2 * RIM + 1,) * 2, np.uint8)) > 0) & (cells.trust >= MEASURED)
        if rim.sum() ** 2 < MIN_RIM * region.sum():
            continue
        chosen, explained = _explain(planes.rays[rim] / cells.disparity[rim][:, None], planes)
        if explained > MIN_EXPLAINED:
            nearest = (planes.rays @ chosen.T).max(-1)
            region &= nearest > FARTHEST * cells.disparity[rim].min()
            disparity[region], trust[region] = nearest[region], PLANE_TRUST * explained**2
    return Sheet(disparity, trust)


def _explain(rim: Grid, planes: Planes) -> tuple[Grid, float]:
    """Return the few planes (k, 3) that hold most of a rim's points (n, 3) with few behind, and the share they hold."""
    candidates = np.concatenate([planes.vectors, _square_to(planes.vectors[:SQUARE_TO], rim)])
    merit = np.where(np.arange(len(candidates)) < len(planes.vectors), 1, SQUARE_MERIT)
    beyond = (candidates @ rim.T - 1) / planes.thickness
    on, behind = np.abs(beyond) < 1, BEHIND_COST * (beyond > 2).sum(1)
    free, chosen = np.ones(len(rim), bool), []
    while (gain := merit * (on & free).sum(1) - behind).max() > max(MIN_RIM_SHARE * len(rim), 3):
        chosen.append(gain.argmax())
        free &= ~on[chosen[-1]]
    return candidates[chosen], 1 - float(free.mean())


def _square_to(planes: Grid, points: Grid) -> Grid:
    """Return planes (n, 3) through random pairs of points at right angles to other planes, as fronts are to floors."""
    a, b = points[(PAIRS[:, : len(planes)] * len(points)).astype(np.intp)]
    normals = np.cross(b - a, planes[:, None]).reshape(-1, 3)
    offsets = (normals * a.reshape(-1, 3)).sum(1, keepdims=True)
    squared: Grid = np.divide(normals, offsets, out=np.zeros_like(normals), where=offsets != 0)
    return squared


def _solve(matrix: Grid, vector: Grid) -> Grid:
    """Return the planes (k, 3) of normal equations, which points along one line leave singular."""
    return np.linalg.solve(matrix + 1e-6 * np.eye(3), vector[..., None])[..., 0].astype(np.float32)
