"""Consumer 4: the views vote on every cell, and the verdict shapes its robust kernel."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from quorum.geometry.camera import pixel_grid

MOVING, STABLE = 0.35, 0.75  # stabilities at which α reaches -2 and its largest value
REGION_TOKENS = 32
REGION_SHARPNESS = 8.0  # per unit of cosine
REGION_RADIUS = 0.25  # as a share of the image's diagonal


def stability(agreement: Tensor, say: Tensor) -> Tensor:
    """Return mean · (1 - variance) of the agreement in [0, 1] over views, each weighted by its `say`.

    Both arguments are (views, h, w). Variance is what catches an object displaced between visits.
    """
    total = say.sum(0) + 1e-6
    mean = (say * agreement).sum(0) / total
    return mean * (1 - (say * (agreement - mean).square()).sum(0) / total)


def alpha(stability: Tensor, stable_alpha: float) -> Tensor:
    """Return Barron's shape: -2 for movers, rising linearly to `stable_alpha`."""
    return ((stability - MOVING) / (STABLE - MOVING)).clamp(0, 1) * (stable_alpha + 2) - 2


class Affinity(NamedTuple):
    """For each token, the tokens of a view that belong to the same thing."""

    token: Tensor  # (tokens, k)
    weight: Tensor  # (tokens, k), 1 for a token's twin

    @classmethod
    def between(cls, tokens: Tensor, others: Tensor, radius: float = REGION_RADIUS) -> "Affinity":
        """Link unit tokens (rows, columns, c) to similar `others` in the same part of the image."""
        rows, columns = tokens.shape[:2]
        nearness = _nearness(rows, columns, radius, tokens.device)
        score = nearness.addmm(tokens.flatten(0, 1), others.flatten(0, 1).T, alpha=REGION_SHARPNESS)
        best, index = score.topk(min(REGION_TOKENS, rows * columns), sorted=False)
        return cls(index.int(), best.exp())

    def pool(self, planes: Tensor) -> Tensor:
        """Return each token's weighted mean of planes (c, rows, columns)."""
        gathered = planes.flatten(1).index_select(1, self.token.flatten()).view(len(planes), *self.token.shape)
        return ((gathered * self.weight).sum(-1) / (self.weight.sum(-1) + 1e-3)).view_as(planes)


@lru_cache(2)
def _nearness(rows: int, columns: int, radius: float, device: torch.device) -> Tensor:
    """Return the logarithm (tokens, tokens) of the weight that two unrelated tokens have by their places."""
    place = pixel_grid(rows, columns, device).flatten(0, 1) / (radius * (rows**2 + columns**2) ** 0.5)
    return torch.cdist(place, place).square_().mul_(-0.5).sub_(REGION_SHARPNESS)
