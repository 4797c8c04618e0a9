"""Filling a grid with a thin plate that may break at edges. A plane's disparity is linear, so it costs nothing."""

from collections import defaultdict

import numpy as np

from quorum.depth.warp import Grid
from quorum.native.grids import solve_banded

STIFFNESS = 1.0
TENSION = 0.004  # levels off a slope that runs on far past its last measurement
ANCHOR = 1e-7  # keeps the system definite where nothing is measured


def plate(values: Grid, weights: Grid, right: Grid, down: Grid) -> Grid:
    """Return the surface (h, w) nearest to weighted values that bends least.

    `right` (h, w - 1) and `down` (h - 1, w) in [0, 1] say how firmly adjacent cells are joined.
    """
    height, width = values.shape
    if width > height:  # the band of the matrix is two rows wide
        return np.ascontiguousarray(plate(values.T, weights.T, down.T, right.T).T)
    diagonals = defaultdict(lambda: np.zeros((height, width)), {0: weights.astype(np.float64) + ANCHOR})

    def penalise(strength: Grid, *stencil: tuple[int, int, float]) -> None:
        rows, columns = strength.shape
        for n, (y, x, a) in enumerate(stencil):
            for v, u, b in stencil[n:] if strength.size else ():
                diagonals[(v - y) * width + u - x][y : y + rows, x : x + columns] += a * b * strength

    penalise(TENSION * right, (0, 0, 1), (0, 1, -1))
    penalise(TENSION * down, (0, 0, 1), (1, 0, -1))
    penalise(STIFFNESS * np.minimum(right[:, 1:], right[:, :-1]), (0, 0, 1), (0, 1, -2), (0, 2, 1))
    penalise(STIFFNESS * np.minimum(down[1:], down[:-1]), (0, 0, 1), (1, 0, -2), (2, 0, 1))
    square = np.minimum(np.minimum(right[1:], right[:-1]), np.minimum(down[:, 1:], down[:, :-1]))
    penalise(2 * STIFFNESS * square, (0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1))
    band = np.stack(list(diagonals.values())).reshape(-1, height * width)
    surface = solve_banded(list(diagonals), band, ((weights + ANCHOR) * values).ravel())
    return surface.reshape(height, width).astype(np.float32)
