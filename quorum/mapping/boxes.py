"""Upright boxes around voxels."""

import torch
from torch import Tensor

from quorum.mapping.objects import Box, vector

TRIM = 0.03  # share of the weight that may lie beyond each face
SAMPLES = 1000
HEADINGS = 30  # in a quarter turn


def fit_box(points: Tensor, weights: Tensor, upright: Tensor, edge: float) -> Box:
    """Return the box of least footprint around voxels (n, 3) of some edge, less strays of little weight (n,).

    The last row of `upright` (3, 3) is up.
    """
    shares = (torch.arange(SAMPLES) + 0.5) / SAMPLES
    points = points[torch.searchsorted(weights.cumsum(0) / weights.sum(), shares)]
    yaws = torch.arange(2 * HEADINGS) * (torch.pi / 2 / HEADINGS)
    axes = torch.cat([torch.stack([yaws.cos(), yaws.sin()], 1) @ upright[:2], upright[2:]])
    low, high = (points @ axes.T).quantile(torch.tensor([TRIM, 1 - TRIM]), 0)
    sizes = high - low + edge / 2
    best = int((sizes[:HEADINGS] * sizes[HEADINGS:-1]).argmin())
    chosen = [best, best + HEADINGS, -1]
    x, y, z = map(vector, axes[chosen])
    return Box(vector((low + high)[chosen] / 2 @ axes[chosen]), vector(sizes[chosen]), (x, y, z))
