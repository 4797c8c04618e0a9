"""How large residuals usually are, and how much a match counts."""

import torch
from torch import Tensor

from quorum.geometry.grid import thin
from quorum.matching import Matches

MIN_SIGMA = 0.008  # cells
CLEAR = 0.15  # the confidence from which a match has a full say
AGREEMENT_SIGMAS = 3.5
MIN_WEIGHT = 1e-3
ENOUGH_CELLS = 2000  # a grid with more loses little by thinning, as its patches overlap


def say(confidence: Tensor) -> Tensor:
    """Return how much a match counts in a vote, in [0, 1]. Rich texture buys no extra votes."""
    return (confidence / CLEAR).clamp(max=1)


def trust(stability: Tensor) -> Tensor:
    """Return a cell's weight in the energy. Movers keep a trace, which counts only when nothing else is seen."""
    return (stability / 0.9).clamp(max=1).pow(3).clamp(min=MIN_WEIGHT)


def deviation(matches: Matches, squared: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """Return each edge's robust deviation of a match with unit information, or NaN if it has none to judge by.

    Every second cell is enough, unless the grids have a `stride` already.
    """
    step = 1 + (stride == 1)
    mass = (say(thin(matches.confidence, step)) * thin(weight, step)).flatten(1)
    usable = mass > 0.3 * mass.amax(1, keepdim=True)
    errors = torch.where(usable, thin(squared, step).flatten(1), torch.nan)
    return errors.nanmedian(1).values.sqrt().clamp(min=MIN_SIGMA)


def agreement(squared: Tensor, sigma: Tensor | float) -> Tensor:
    """Return about 1 for a residual that noise explains, and about 0 for one that it does not."""
    return 1 / (1 + (squared / (AGREEMENT_SIGMAS * sigma) ** 2).square())
