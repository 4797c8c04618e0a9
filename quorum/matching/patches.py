"""The weights-free matcher: coarse-to-fine patch alignment around the geometric guess."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.matching.protocol import CELL, Matches, Reach, distinct
from quorum.native import kernels
from quorum.native.kernels import BORDER

LEVELS = 4
# The first level, and the radius of an exhaustive search there in steps of 1.5 of its pixels.
START = {Reach.NEAR: (1, 0), Reach.MEDIUM: (3, 0), Reach.FAR: (3, 4)}
SMOOTHING = 0.7  # pixels; bilinear sampling is biased on anything sharper
FLOOR = 0.15  # pixels: the deviation of a perfect match
MIN_CORRELATION = 0.7
INHERITED = 0.25  # the share of a coarser level's information that a faint patch may take


def _level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    return [(height >> level, width >> level) for level in range(LEVELS)]


class PatchMatcher:
    """Aligns a 16x16 patch per cell, and weights it by its structure tensor and residual."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def describe(self, image: NDArray[np.uint8]) -> Tensor:
        """Return the grey pyramid as one vector of bytes, each level with a border."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        levels = []
        for height, width in _level_sizes(*grey.shape):
            grey = cv2.GaussianBlur(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA), (5, 5), SMOOTHING)
            levels.append(cv2.copyMakeBorder(grey, BORDER, BORDER, BORDER, BORDER, cv2.BORDER_REPLICATE).ravel())
        return torch.from_numpy(np.concatenate(levels)).to(self.device)

    def match(
        self,
        sources: Sequence[Tensor],
        targets: Sequence[Tensor],
        guess: Tensor,
        reach: Reach,
        hint: Tensor | None = None,
    ) -> Matches:
        """Match each pair of pyramids, from `guess` (edges, 2, h, w) and also from `guess + hint`."""
        (images, source, target), guess = distinct(sources, targets), guess.contiguous()
        edges, _, height, width = guess.shape
        sizes = _level_sizes(CELL * height, CELL * width)
        areas = [(h + 2 * BORDER) * (w + 2 * BORDER) for h, w in sizes]
        if images.shape[1] != sum(areas):
            raise ValueError(f"the images do not have the {width}x{height} cells of the guess")

        top, search = START[reach]
        out = guess.new_empty(edges, kernels.MATCH_PLANES, 0, 0)
        for level in range(top, -1, -1):
            parent, out = out, guess.new_empty(edges, kernels.MATCH_PLANES, -(-height >> level), -(-width >> level))
            kernels.align(
                images=images,
                source=source,
                target=target,
                guess=guess,
                hint=guess[:0] if hint is None else hint.contiguous(),
                parent=parent,
                out=out,
                level=level,
                level_start=sum(areas[:level]),
                level_height=sizes[level][0],
                level_width=sizes[level][1],
                search=search if level == top else 0,
                has_hint=hint is not None,
                floor=FLOOR,
                min_correlation=MIN_CORRELATION,
                inherited=INHERITED,
            )
        return Matches(guess + out[:, :2], out[:, 2:5].contiguous())
