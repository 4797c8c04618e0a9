"""A depth sensor's images as disparity."""

import cv2
import numpy as np

from quorum.depth.agreement import TOLERANCE, Sheet
from quorum.depth.warp import Grid, resized


def sensed(depth: Grid, shape: tuple[int, ...]) -> Sheet:
    """Return a depth image, which has 0 for holes, at a smaller shape and with no depths invented between surfaces."""
    valid = np.isfinite(depth) & (depth > 0)
    disparity = np.divide(1, depth, out=np.zeros(depth.shape, np.float32), where=valid)
    sample, mean = (resized(disparity, shape, method) for method in (cv2.INTER_NEAREST_EXACT, cv2.INTER_AREA))
    return Sheet(
        np.where(np.abs(mean - sample) < TOLERANCE / 2 * sample, mean, sample), (sample > 0).astype(np.float32)
    )


def overlay(front: Sheet, behind: Sheet) -> Sheet:
    """Return `front`, with `behind` in its holes."""
    return Sheet(*(np.where(front.trust > 0, a, b) for a, b in zip(front, behind, strict=True)))
