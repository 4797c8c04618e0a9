"""A whole surface on the grid of cells, from the cells that were measured."""

import cv2
import numpy as np

from quorum.depth.agreement import TOLERANCE, Sheet
from quorum.depth.plate import plate
from quorum.depth.warp import Grid, resized

OWN_PULL = 20.0  # of a measured cell on the plate
BORROWED_PULL = 0.07  # of each other view, whose cells may land on something that hides them
COLOUR_STEP = 12.0  # grey levels between cells, at which their joint loosens
CODE_STEP = 0.3  # the same for the field
DISPARITY_STEP = 0.03  # and for relative disparity
OUTLIER = 0.02  # relative distance from the plate at which a measurement's pull halves
LOOSEST, BEHIND_MOVERS = 0.003, 0.3  # joints
ROUNDS = 3
WITNESS_TRUST, MAX_BORROWED_TRUST = 0.25, 0.7
MAX_REACH = 1.5  # how far the fill may go beyond the nearest and farthest measurement, as a ratio


def joints(image: Grid, codes: Grid | None, moving: Grid) -> list[Grid]:
    """Return how likely each cell is to share a surface with the one below it, and with the one to its right."""
    colours = resized(image, moving.shape, cv2.INTER_AREA).astype(np.float32)
    result = []
    for axis in (0, 1):
        joint = 1 / (1 + np.square(np.diff(colours, axis=axis)).mean(-1) / COLOUR_STEP**2) ** 2
        if codes is not None:
            steps = np.diff(codes, axis=axis)
            joint /= 1 + np.einsum("...c,...c", steps, steps) / CODE_STEP**2
        # A mover's outline says nothing about the surface behind it.
        joint[np.delete(moving, 0, axis) | np.delete(moving, -1, axis)] = BEHIND_MOVERS
        result.append(joint + LOOSEST)
    return result


def fill(own: Sheet, borrowed: Grid, witnesses: Grid, joined: list[Grid]) -> Sheet:
    """Return the static surface at every cell, trusted where it is what this view or others measured.

    Disparities are near 1. `borrowed` is what as many other views as `witnesses` measured.
    """
    values = np.stack([own.disparity, borrowed])
    pulls = np.stack([OWN_PULL * own.trust, BORROWED_PULL * witnesses * (1 - own.trust) ** 2])
    if not pulls.any():
        return own
    limits = values[pulls > 0].min() / MAX_REACH, values[pulls > 0].max() * MAX_REACH
    weights, (down, right) = pulls, joined
    for _ in range(ROUNDS):
        total = weights.sum(0) + 1e-9
        surface = plate(((weights * values).sum(0) + 1e-9) / total, total, right, down).clip(*limits)
        misfit = np.abs(values / surface - 1)
        weights = pulls / (1 + np.square(misfit / OUTLIER))
        down, right = (
            j / (1 + np.square(np.diff(np.log(surface), axis=n) / DISPARITY_STEP)) for n, j in enumerate(joined)
        )
    kept, confirmed = (misfit < TOLERANCE) * np.stack(
        [own.trust, np.minimum(WITNESS_TRUST * witnesses, MAX_BORROWED_TRUST)]
    )
    # The plate rounds corners that were measured sharp.
    return Sheet(surface + np.minimum(2 * kept, 1) * (own.disparity - surface), np.maximum(kept, confirmed))
