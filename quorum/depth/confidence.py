"""How far each pixel's depth can be believed."""

from typing import NamedTuple

import cv2
import numpy as np

from quorum.depth.agreement import Sheet
from quorum.depth.cells import Cells
from quorum.depth.warp import Grid

OWN_SAY = 2.0  # of a view's own measurement, against 1 for another view's
FILLED_SAY = 0.4  # of another view that only filled the point in
ENOUGH = 1.0  # the net say for a confidence of one half
GUESSED = 0.05  # the confidence of a depth that nothing supports
MAX_CLIMB = 0.12  # relative change in disparity from the middle of a gap to its rim
HANGING = 0.025  # relative distance from both the nearest and the farthest surface in the window
BENT = 0.25  # of that distance
WINDOW = np.ones((5, 5), np.uint8)


class Drafts(NamedTuple):
    """The depth of some views at every pixel, each (v, h, w)."""

    disparity: Grid
    say: Grid  # uint8: 255 times what a pixel counts in another view, and 0 if it may not be static surface


def say(trust: Grid, eligible: Grid) -> Grid:
    """Return the `say` of pixels, of which only the `eligible` may be static surface."""
    result: Grid = cv2.convertScaleAbs(trust, alpha=255 * (1 - FILLED_SAY), beta=255 * FILLED_SAY) * eligible
    return result


def confidence(cells: Cells, index: int, drafts: Drafts) -> Grid:
    """Return a view's confidence at every pixel, from its own measurements and the other views' depth."""
    counts = drafts.say[index]
    own = Sheet(drafts.disparity[index], np.maximum(counts / np.float32(255) - FILLED_SAY, 0) / (1 - FILLED_SAY))
    sheets = np.empty((len(cells.others[index]), 2, *counts.shape), np.float32)
    for sheet, other in zip(sheets, cells.others[index], strict=True):
        sheet[0] = drafts.disparity[other]
        np.multiply(drafts.say[other], np.float32(1 / 255), out=sheet[1])
    votes = cells.votes(index, own, sheets)
    support = np.maximum(OWN_SAY * own.trust + votes.agreeing - votes.against, 0) * (counts > 0)
    result: Grid = np.maximum(support / (support + ENOUGH), GUESSED)
    return result


def bridges(cells: Sheet) -> Grid:
    """Return the filled cells that climb from one surface to another. Other views fill them alike, and as wrongly."""
    gap = cv2.distanceTransform((cells.trust < 0.1).view(np.uint8), cv2.DIST_L2, 3).clip(max=max(cells.trust.shape))
    slope = np.hypot(*np.gradient(np.log(cells.disparity)))
    climbing: Grid = (gap > 0) & (slope * cv2.dilate(gap, WINDOW) > MAX_CLIMB)
    return climbing


def hanging(disparity: Grid) -> Grid:
    """Return the pixels between a nearer and a farther surface. A floor at a grazing angle is too, but is not bent."""
    apart = np.minimum(cv2.dilate(disparity, WINDOW) - disparity, disparity - cv2.erode(disparity, WINDOW))
    bend = cv2.dilate(np.abs(disparity - cv2.blur(disparity, WINDOW.shape)), WINDOW)
    # Disparity is about as noisy far away as near, so the far scene is held to the measure of the middle distance.
    measure = np.maximum(disparity, np.median(disparity[::4, ::4]))
    result: Grid = (apart > HANGING * measure) & (bend > BENT * apart)
    return result
