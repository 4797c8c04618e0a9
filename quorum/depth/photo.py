"""How well a depth image explains the colours that other views saw."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from quorum.depth.agreement import Sheet
from quorum.depth.planes import FARTHEST
from quorum.depth.warp import MIN_DEPTH_RATIO, Grid, Warp, resized
from quorum.native import grids

WORST = 15.0  # grey levels; also the cost where no view sees the point
MAX_EXPOSURE_CHANGE = 40
UNLIKE = np.array([1, 1, 1, 40], np.float32)  # by channel; alpha is 0 outside the other image
EXPOSURE_WINDOW = 15  # cells
EXPLAINED, UNEXPLAINED = 2.5, 6.0  # a mismatch that is noise, and one that is another surface
BEST_SHARE = 0.6  # of the best view in the cost; the second best has the rest
SAME = 0.005  # relative difference in disparity that the other views cannot tell
# Costs are in grey levels of mismatch with other views.
COLOUR_COST, MAX_COLOUR = 0.1, 40.0  # per grey level between a pixel and the cell that a surface comes from
NEARNESS_COST, MAX_NEARNESS = 2.0, 0.15  # per unit of log disparity: the error is nearly always on the near side


class Proposal(NamedTuple):
    """A surface for every pixel, the colour where it comes from, and its cost; at any size."""

    disparity: Grid
    colour: Grid
    cost: Grid


def with_alpha(image: Grid) -> Grid:
    """Return an RGB image with a fourth channel of 255, so that a pixel is one word."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)


class PhotoCost:
    """Compares one image with others through a depth image. Only the best two count, as the rest may be occluded."""

    def __init__(self, image: Grid, others: Sequence[Grid], warp: Warp, cells: Sheet) -> None:
        """Learn each RGBA image's exposure through the disparity of `cells`, where their trust is high."""
        self.image, self.others, self.lines = image, np.stack(others), warp.lines(image.shape)
        self.references, window = np.empty_like(self.others), (EXPOSURE_WINDOW, EXPOSURE_WINDOW)
        own = resized(image, cells.trust.shape, cv2.INTER_AREA).astype(np.float32)
        for other, reference, (x, y, _) in zip(others, self.references, warp(cells.disparity), strict=True):
            change = cv2.remap(resized(other, own.shape, cv2.INTER_AREA), x, y, cv2.INTER_LINEAR) - own
            alike = np.abs(change) @ UNLIKE < 3 * MAX_EXPOSURE_CHANGE
            change[..., 3] = 1
            sums = cv2.blur(change * (alike * (cells.trust + np.float32(0.05)))[..., None], window)
            biased = cv2.convertScaleAbs(sums / (sums[..., 3:] + 1e-3), beta=128)
            cv2.addWeighted(image, 1, resized(biased, image.shape), 1, -128, reference)

    def mismatch(self, disparity: Grid) -> Grid:
        """Return the mismatch (h, w) with the best view alone, without the thin lines that outlines leave in it."""
        return cv2.medianBlur(self.choose([Proposal(disparity, self.image, np.zeros_like(disparity))], 1.0)[1], 5)

    def choose(self, proposals: Sequence[Proposal], best_share: float = BEST_SHARE) -> Grid:
        """Return each pixel's cheapest disparity and its cost, (2, h, w). The first proposal is the one to beat."""
        height, width = self.image.shape[:2]
        candidates, priors = np.empty((2, len(proposals), height, width), np.float32)
        colours, out = np.empty((*priors.shape, 4), np.uint8), np.empty((2, height, width), np.float32)
        stacks: list[Grid] = [candidates, colours, priors]
        for stack, parts in zip(stacks, zip(*proposals, strict=True), strict=True):
            for layer, part in zip(stack, parts, strict=True):
                cv2.resize(part.astype(stack.dtype, copy=False), (width, height), layer)
        grids.call(
            grids.choose,
            lines=self.lines,
            min_depth_ratio=MIN_DEPTH_RATIO,
            others=self.others,
            references=self.references,
            image=self.image,
            candidates=candidates,
            colours=colours,
            priors=priors,
            out=out,
            worst=WORST,
            best_share=best_share,
            same=SAME,
            farthest=FARTHEST,
            nearness_cost=NEARNESS_COST,
            max_nearness=MAX_NEARNESS,
            colour_cost=COLOUR_COST,
            max_colour=MAX_COLOUR,
        )
        return out
