"""A depth sensor's images as disparity."""

import cv2
import numpy as np

from quorum.depth.agreement import TOLERANCE, Sheet
from quorum.depth.warp import Grid, resized


def sensed(depth: Grid, shape: tuple[int, ...]) -> Sheet:
    """Return a depth image, which has 0 for holes, at a smaller shape."""
    return shrunk(np.divide(1, depth, out=np.zeros(depth.shape, np.float32), where=depth > 0), shape)


def shrunk(disparity: Grid, shape: tuple[int, ...]) -> Sheet:
    """Return disparities, 0 for holes, at a smaller shape: averaged within a surface, but never between two."""
    sample, mean = (resized(disparity, shape, method) for method in (cv2.INTER_NEAREST_EXACT, cv2.INTER_AREA))
    smooth = np.abs(mean - sample) < TOLERANCE / 2 * sample
    return Sheet(np.where(smooth, mean, sample), (sample > 0).astype(np.float32))


def overlay(front: Sheet, behind: Sheet) -> Sheet:
    """Return `front`, with `behind` in its holes."""
    return Sheet(*(np.where(front.trust > 0, a, b) for a, b in zip(front, behind, strict=True)))
