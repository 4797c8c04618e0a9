"""How well a depth image explains the colours that other views saw."""

from collections.abc import Sequence

import cv2
import numpy as np

from quorum.depth.warp import Grid, Warp, look_up, resized

WORST = 15.0  # grey levels; also the cost where no view sees the point
MAX_EXPOSURE_CHANGE = 40
EXPOSURE_WINDOW = 15  # cells
EXPLAINED, UNEXPLAINED = 2.5, 6.0  # a mismatch that is noise, and one that is another surface
BEST_SHARE = 0.6  # of the best view in the cost; the second best has the rest


def with_alpha(image: Grid) -> Grid:
    """Return an RGB image with a fourth channel of 255, by which it differs from anything outside another image."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)


def difference(a: Grid, b: Grid) -> Grid:
    """Return the uint8 sum of absolute differences (h, w) between images of four channels."""
    return cv2.transform(cv2.absdiff(a, b), np.ones((1, 4), np.float32))


class PhotoCost:
    """Compares one image with others through a depth image. Only the best two count, as the rest may be occluded."""

    def __init__(self, image: Grid, others: Sequence[Grid], warp: Warp, disparity: Grid, trust: Grid) -> None:
        """Learn each image's exposure through a rough `disparity` (h, w), where the cells' `trust` is high."""
        self.others, self.warp, self.references = others, warp, []
        window = (EXPOSURE_WINDOW, EXPOSURE_WINDOW)
        for other, seen in zip(others, warp(disparity), strict=True):
            found, own = (resized(picture, trust.shape, cv2.INTER_NEAREST) for picture in (look_up(other, seen), image))
            alike = difference(found, own) < 3 * MAX_EXPOSURE_CHANGE
            weight: Grid = cv2.merge([alike * (trust + np.float32(0.05))] * 4)
            change = cv2.blur(weight * (found.astype(np.float32) - own), window) / (cv2.blur(weight, window) + 1e-3)
            change[..., 3] = 0
            self.references.append(cv2.add(image, resized(change, image.shape), dtype=cv2.CV_8U))

    def mismatch(self, disparity: Grid) -> Grid:
        """Return the mismatch (h, w) with the best view alone, without the thin lines that outlines leave in it."""
        return cv2.medianBlur(self(disparity, best_share=1), 5)

    def __call__(self, disparity: Grid, best_share: float = BEST_SHARE) -> Grid:
        """Return the mismatch (h, w) in grey levels."""
        best: Grid = np.full(disparity.shape, round(3 * WORST), np.uint8)
        second = best
        for other, reference, seen in zip(self.others, self.references, self.warp(disparity), strict=True):
            cost = difference(look_up(other, seen), reference)
            best, second = cv2.min(best, cost), cv2.min(second, cv2.max(best, cost))
        return cv2.addWeighted(best, best_share / 3, second, (1 - best_share) / 3, 0, dtype=cv2.CV_32F)
