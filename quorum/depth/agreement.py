"""What other views say about one view's depth."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from quorum.depth.warp import Grid, Warp, look_up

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


def vote(own: Sheet, warp: Warp, others: Iterable[Sheet], later: Iterable[bool]) -> Votes:
    """Look each point of a view up in other views, which were taken `later` than it or not."""
    agreeing, shift, *through = np.zeros((4, *own.disparity.shape), np.float32)
    for seen, other, side in zip(warp(own.disparity), others, later, strict=True):
        trust = look_up(other.trust, seen, cv2.INTER_NEAREST)
        difference = look_up(other.disparity, seen, border=cv2.BORDER_REPLICATE) / seen[2] - 1
        agrees = trust * (np.abs(difference) < TOLERANCE)
        agreeing += agrees
        shift += agrees * difference
        # The nearest of nine, so that a point on the rim of a thing is not seen through for missing it by a pixel.
        nearest = look_up(cv2.dilate(other.disparity, np.ones((3, 3), np.uint8)), seen, cv2.INTER_NEAREST)
        through[side] += trust * (nearest < (1 - CLEARANCE) * seen[2])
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
