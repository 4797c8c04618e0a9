"""The embedding term as a differentiable function of the field."""

from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from quorum.ba import formulation, kernels
from quorum.ba.pieces import deferred, runs
from quorum.ba.problem import Embedding

CHANNELS_PER_CELL = 32  # this many channels take about the memory of one cell of the solver


def embedding_corners(
    field: Tensor | Sequence[Tensor], source: ArrayLike, target: ArrayLike, positions: Tensor
) -> Tensor:
    """Return what the embedding residual needs near `positions` (edges, 2, h, w), as (edges, 13, h, w).

    `field` is (frames, rows, columns, channels) with unit tokens, or a list of its frames, and gets gradients. The last
    plane is the cosine at `positions`.
    """
    if field[0].dtype != torch.float64 and not (torch.is_grad_enabled() and any(f.requires_grad for f in field)):
        return kernels.embedding_corners(field, source, target, positions)
    return _trainable(field if isinstance(field, Tensor) else torch.stack(list(field)), source, target, positions)


def _trainable(field: Tensor, source: ArrayLike, target: ArrayLike, positions: Tensor) -> Tensor:
    frames, at = torch.stack([torch.as_tensor(source), torch.as_tensor(target)]), positions.detach().to(field)
    parts = runs(len(at), at[0, 0].numel() * -(-field.shape[-1] // CHANNELS_PER_CELL), field.device)

    @torch.enable_grad()
    def recompute(run: slice) -> tuple[Tensor, Tensor, Tensor]:
        used, numbers = frames[:, run].unique(return_inverse=True)
        tokens = field.detach()[used].requires_grad_()
        return used, tokens, formulation.embedding_corners(tokens, numbers[0], numbers[1], at[run])

    def pullback(gradient: Tensor) -> list[Tensor]:
        total = torch.zeros_like(field)
        for run in parts:
            used, tokens, corners = recompute(run)
            total[used] += torch.autograd.grad(corners, tokens, gradient[run])[0]
        return [total]

    if field.dtype == torch.float64:
        return deferred(torch.cat([recompute(run)[2].detach() for run in parts]), [field], pullback)
    return deferred(kernels.embedding_corners(field.detach(), source, target, at), [field], pullback)


def embedding_term(
    field: Tensor, source: ArrayLike, target: ArrayLike, positions: Tensor, sigma: float, weight: float = 1.0
) -> Embedding:
    """Return the term for a field (frames, rows, columns, channels) of any length, valid near `positions`."""
    corners = embedding_corners(functional.normalize(field.to(positions), dim=-1), source, target, positions.detach())
    return Embedding(corners, (field.shape[1], field.shape[2]), sigma, weight)
