"""The weights-free matcher: coarse-to-fine patch alignment around the geometric guess."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.matching.protocol import CELL, Matches, Reach
from quorum.native import Scattered, kernels
from quorum.native.kernels import BORDER, LEVELS

# The first level, and the radius of an exhaustive search there in steps of 1.5 of its pixels.
START = {Reach.NEAR: (1, 0), Reach.MEDIUM: (3, 0), Reach.FAR: (3, 4)}
SMOOTHING = 0.7  # pixels; bilinear sampling is biased on anything sharper
FLOOR = 0.15  # pixels: the deviation of a perfect match
MIN_CORRELATION = 0.7
INHERITED = 0.25  # the share of a coarser level's information that a faint patch may take


def _level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    return [(height >> level, width >> level) for level in range(LEVELS)]


def _pyramid_shape(height: int, width: int) -> tuple[int, int]:
    """Return the shape in which an image's pyramid is kept. No two image sizes share one."""
    pitch = width + 2 * BORDER
    return -(-sum((h + 2 * BORDER) * (w + 2 * BORDER) for h, w in _level_sizes(height, width)) // pitch), pitch


@cache
def _image_size(pyramid: tuple[int, ...], height: int, width: int, stride: int) -> tuple[int, int]:
    """Return the pixels of the image that has this pyramid, and this many cells at multiples of `stride`."""
    for spare_rows, spare_columns in product(range(stride), repeat=2):
        size = CELL * (stride * height - spare_rows), CELL * (stride * width - spare_columns)
        if _pyramid_shape(*size) == pyramid:
            return size
    raise ValueError(f"the images do not have the {width}x{height} cells of the guess")


def _align(
    sources: Sequence[Tensor], targets: Sequence[Tensor], guess: Tensor, reach: Reach, hint: Tensor | None, stride: int
) -> Matches:
    guess, (edges, _, height, width), (top, search) = guess.contiguous(), guess.shape, START[reach]
    image_height, image_width = _image_size(sources[0].shape, height, width, stride)
    matches = Matches(torch.empty_like(guess), guess.new_empty(edges, 3, height, width))
    kernels.align(
        sources=Scattered(sources),
        targets=Scattered(targets),
        guess=guess,
        hint=guess[:0] if hint is None else hint.contiguous(),
        coarse=guess.new_empty(2, edges, kernels.MATCH_PLANES, (height + 1) // 2, (width + 1) // 2),
        position=matches.position,
        information=matches.information,
        stride=stride,
        image_height=image_height,
        image_width=image_width,
        top=top,
        search=search,
        has_hint=hint is not None,
        floor=FLOOR,
        min_correlation=MIN_CORRELATION,
        inherited=INHERITED,
    )
    return matches


class PatchMatcher:
    """Aligns a 16x16 patch per cell, and weights it by its structure tensor and residual."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def describe(self, image: NDArray[np.uint8]) -> Tensor:
        """Return the grey pyramid as bytes: one level after the other, each with a border."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        pyramid, start = np.zeros(_pyramid_shape(*grey.shape), np.uint8), 0
        for height, width in _level_sizes(*grey.shape):
            grey = cv2.GaussianBlur(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA), (5, 5), SMOOTHING)
            level = cv2.copyMakeBorder(grey, BORDER, BORDER, BORDER, BORDER, cv2.BORDER_REPLICATE).ravel()
            pyramid.ravel()[start : start + len(level)] = level
            start += len(level)
        return torch.from_numpy(pyramid).to(self.device)

    def match(
        self,
        sources: Sequence[Tensor],
        targets: Sequence[Tensor],
        guess: Tensor,
        reach: Reach,
        hint: Tensor | None = None,
    ) -> Matches:
        """Match each pair of pyramids, from `guess` (edges, 2, h, w) and also from `guess + hint`."""
        return _align(sources, targets, guess, reach, hint, 1)

    def match_sparse(
        self,
        sources: Sequence[Tensor],
        targets: Sequence[Tensor],
        guess: Tensor,
        reach: Reach,
        hint: Tensor | None = None,
    ) -> Matches:
        """Do the same for the cells [::2, ::2] alone, with the same patches."""
        return _align(sources, targets, guess, reach, hint, 2)
