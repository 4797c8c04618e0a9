"""A plausible depth for things that move, which one camera cannot triangulate."""

import cv2
import numpy as np

from quorum.depth.borders import flood
from quorum.depth.photo import EXPLAINED, UNEXPLAINED
from quorum.depth.warp import Grid, resized

MARGIN = 6  # pixels by which the cells marked as moving may overhang the mover
CONTACT = 99.5  # the percentile of what a mover hides that it stands on
IN_FRONT = 1.1  # tracking fills a mover's cells from the scene behind, and other views repeat that too
CUT_OFF = 2.0  # a thing whose foot is below the frame is put halfway to the nearest surface that it hides


def place_movers(image: Grid, static: Grid, mismatch: Grid, moving: Grid, repeated: Grid) -> Grid:
    """Return disparities (h, w) with each mover standing upright on the nearest static surface that it hides.

    `moving` marks cells, generously: pixels in them with little `mismatch` keep the `static` scene's depth. A thing
    that waits, or was marked in error, keeps the disparity that several views `repeated` in its cells.
    """
    within = resized(moving.view(np.uint8), static.shape, cv2.INTER_NEAREST)
    waiting = resized(repeated, static.shape, cv2.INTER_NEAREST)
    waits = waiting > IN_FRONT * static
    core = (cv2.erode(within, np.ones((2 * MARGIN + 1,) * 2, np.uint8)) > 0) & (waits | (mismatch > UNEXPLAINED))
    scene = (within == 0) | ((mismatch < EXPLAINED) & ~core)
    basins = (flood(image, scene + 2 * core) == 2).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(basins, connectivity=4)
    result = static.copy()
    for label, (left, top, width, height, _) in enumerate(stats[1:].tolist(), 1):
        box = slice(top, top + height), slice(left, left + width)
        mover = labels[box] == label
        contact = np.percentile(static[box][mover], CONTACT)
        result[box][mover] = contact * (CUT_OFF if top + height == len(static) else 1)
    return np.where((labels > 0) & waits, waiting, result)
