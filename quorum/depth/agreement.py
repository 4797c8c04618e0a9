"""What other views say about one view's depth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quorum.depth.warp import MIN_DEPTH_RATIO, Grid, Warp
from quorum.native import grids

TOLERANCE = 0.03  # relative difference in disparity that is still one surface
CLEARANCE = 0.055  # how far behind a point another view must see to have seen through it


class Sheet(NamedTuple):
    """Disparities (h, w), and how far each can be relied on, in [0, 1]."""

    disparity: Grid
    trust: Grid


class Votes(NamedTuple):
    """Sums of the trust of other views, (h, w). A view in which the point is hidden abstains."""

    agreeing: Grid
    shift: Grid  # the agreeing views' relative differences in disparity, each times its trust
    against: Grid  # from views that see through the point, unless it may simply have come or gone


def vote(own: Sheet, warp: Warp, others: Grid, later: Grid) -> Votes:
    """Look each point of a view up in the sheets (n, 2, h, w) of other views, which were taken `later` (n,) or not."""
    agreeing, shift, *through = out = np.empty((4, *own.disparity.shape), np.float32)
    grids.call(
        grids.vote,
        lines=warp.lines(own.disparity.shape),
        min_depth_ratio=MIN_DEPTH_RATIO,
        disparity=own.disparity,
        others=others,
        later=later.astype(np.int64),
        out=out,
        tolerance=TOLERANCE,
        clearance=CLEARANCE,
    )
    # What was measured well and confirmed was there, though it went later. What is absent before and after passed by.
    confirmed = own.trust * np.minimum(agreeing, 1)
    return Votes(agreeing, shift, (through[0] + through[1]) * (1 - confirmed) + 2 * np.minimum(*through))


def borrow(warp: Warp, others: Sequence[Sheet]) -> tuple[Grid, Grid]:
    """Return the median of the surfaces that other views measured, as a view sees them, and how many agree on it.

    `warp` leads from the others to the view.
    """
    height, width = others[0].disparity.shape
    layers = np.zeros((len(others), height, width), np.float32)
    for layer, other, seen in zip(layers, others, warp(np.stack([o.disparity for o in others])[:, None]), strict=True):
        x, y = np.rint(seen[:2])
        landed = (other.trust > 0.3) & (x >= 0) & (y >= 0) & (x < width) & (y < height)
        np.maximum.at(layer.ravel(), (y * width + x)[landed].astype(int), seen[2][landed])
    layers.sort(0)
    middle = len(layers) - 1 - np.count_nonzero(layers, 0) // 2
    median = np.take_along_axis(layers, middle[None], 0)[0]
    return median, (np.abs(layers - median) < TOLERANCE * median).sum(0, dtype=np.float32)
