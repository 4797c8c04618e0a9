"""A user's own residuals, differentiated by autograd."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from quorum.ba.problem import State
from quorum.ba.schur import Step
from quorum.errors import QuorumError

Term = Callable[[State], Tensor]  # adds the sum of its squares to the energy
PROBES = 8


def pack(step: Step) -> Tensor:
    """Return a step as one float64 vector, on the device of the poses."""
    return torch.cat([part.flatten().to(step[0]) for part in step if part is not None])


def unpack(vector: Tensor, state: State) -> Step:
    """Invert `pack`."""
    size = 6 * (len(state.poses) + 1)
    cells = vector[size:].to(state.disparity).view(len(state.disparity), -1) if len(vector) > size else None
    return vector[:size].view(-1, 6), cells


def displaced(state: State, step: Step) -> State:
    """Return `state.moved(*step)` without the bound on disparity, which would hide the slope of a cell on it."""
    moved = state.moved(step[0], None)
    return moved if step[1] is None else replace(moved, disparity=state.disparity + step[1].view_as(state.disparity))


def residuals(terms: Sequence[Term], state: State) -> Tensor:
    """Return all residuals as one float64 vector."""
    parts = [term(state) for term in terms]
    for term, part in zip(terms, parts, strict=True):
        if not isinstance(part, Tensor):
            raise QuorumError(f"a term must return one tensor of residuals; {term!r} returned {type(part).__name__}")
    return torch.cat([state.poses.new_zeros(0), *(part.flatten().to(state.poses) for part in parts)])


class LinearisedTerms:
    """Products with the terms' derivatives at one state. Like the edges', they are of half the energy."""

    @torch.enable_grad()
    def __init__(self, terms: Sequence[Term], state: State, size: int, *, exact: bool) -> None:
        self.exact, self.step = exact, state.poses.new_zeros(size).requires_grad_()
        self.residuals = residuals(terms, displaced(state, unpack(self.step, state))) + 0 * self.step[0]
        self.gradient = self._pull(self.residuals, graph=True)
        if not exact:  # Jᵀu is linear in u, so its derivative there is the product with J
            self.dummy = torch.zeros_like(self.residuals, requires_grad=True)
            self.transposed = self._pull(self.dummy, graph=True)

    def _pull(self, weights: Tensor, *, graph: bool = False) -> Tensor:
        return torch.autograd.grad(self.residuals, self.step, weights, retain_graph=True, create_graph=graph)[0]

    def times(self, vector: Tensor, *, graph: bool = False) -> Tensor:
        """Return the Hessian, exact or Gauss-Newton, times `vector`."""
        if self.exact:
            return torch.autograd.grad(self.gradient, self.step, vector, retain_graph=True, create_graph=graph)[0]
        (change,) = torch.autograd.grad(self.transposed, self.dummy, vector, retain_graph=True, create_graph=graph)
        return self._pull(change, graph=graph)

    def diagonal(self) -> Tensor:
        """Estimate the diagonal of JᵀJ from random signs. It is exact for an unknown that is in one residual."""
        signs = torch.randint(2, (PROBES, len(self.residuals)), generator=torch.Generator().manual_seed(0))
        return torch.stack([self._pull(2 * row.to(self.residuals) - 1).square() for row in signs]).mean(0)
