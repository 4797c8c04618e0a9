"""A plausible depth for things that move, which one camera cannot triangulate."""

import cv2
import numpy as np
from scipy import ndimage

from quorum.depth.warp import Grid, resized

UNEXPLAINED = 6.0  # grey levels of mismatch with the static scene in other views
CONTACT = 97  # the percentile of what a mover hides that it stands on
CUT_OFF = 1.6  # how much nearer a thing is guessed to be when its foot is below the frame


def place_movers(static: Grid, mismatch: Grid, moving: Grid) -> Grid:
    """Return disparities (h, w) with each mover standing upright on the nearest static surface that it hides.

    `moving` marks cells, generously: pixels in them that look like the `static` scene keep its depth.
    """
    if not moving.any():
        return static
    within = resized(moving.astype(np.float32), static.shape) > 0.5
    labels, _ = ndimage.label(within & (cv2.medianBlur(mismatch, 5) > UNEXPLAINED))
    result = static.copy()
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        mover = labels[box] == label
        contact = np.percentile(static[box][mover], CONTACT)
        result[box][mover] = contact * (CUT_OFF if box[0].stop == len(static) else 1)
    return result
