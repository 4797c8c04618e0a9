"""What movers look like in this video: a linear map from the field to the verdicts so far."""

from collections.abc import Iterable

import torch
from torch import Tensor

RIDGE = 2e-3  # against eigenvalues that add up to 1; firm enough that one view cannot be learnt by heart
# A thing that is seen to move this share of the time is suspected not at all, and fully.
INNOCENT, GUILTY = 0.2, 0.55


def learn(examples: Iterable[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """Return the coefficients (c) that predict `moving` from unit `tokens`, by weighted ridge regression.

    Each example is one keyframe's tokens (rows, columns, c), and its moving and weight (rows, columns).
    """
    tokens, moving, weight = (
        torch.cat([part.flatten(0, 1) for part in parts]) for parts in zip(*examples, strict=True)
    )
    weighted = tokens.T * (weight / (weight.sum() + 1e-6))
    normal = weighted @ tokens + RIDGE * torch.eye(tokens.shape[1], device=tokens.device)
    coefficients: Tensor = torch.linalg.solve_ex(normal, weighted @ moving).result  # `solve` would wait for a GPU
    return coefficients


def suspicion(tokens: Tensor, coefficients: Tensor) -> Tensor:
    """Return how much each token (..., c) resembles what has been moving, in [0, 1]."""
    return ((tokens @ coefficients - INNOCENT) / (GUILTY - INNOCENT)).clamp(0, 1)
