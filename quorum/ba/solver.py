"""Levenberg-Marquardt around the Schur step."""

from dataclasses import dataclass
from typing import Literal

import torch

from quorum.ba.formulation import Formulation
from quorum.ba.kernels import Kernels
from quorum.ba.problem import Backend, Linearisation, Problem, State
from quorum.ba.schur import Schur

MIN_DAMPING, MAX_DAMPING = 1e-7, 1e3


@dataclass(frozen=True)
class Solution:
    """The best state found. `costs` has the initial cost and then one per accepted step."""

    state: State
    costs: list[float]
    reason: Literal["converged", "iterations", "stalled"]
    linearisation: Linearisation  # at `state`, or within the tolerance of it


def _wants_gradients(*parts: object) -> bool:
    return any(_wants_gradients(*p) if isinstance(p, tuple) else getattr(p, "requires_grad", False) for p in parts)


def solve(
    problem: Problem,
    state: State,
    iterations: int = 10,
    *,
    tolerance: float = 1e-4,
    damping: float = 1e-5,
    differentiable: bool | None = None,
) -> Solution:
    """Minimise the energy, trying at most `iterations` steps and keeping those that lower it.

    Stops when a step changes the cost by less than the share `tolerance`. With `differentiable`, which is
    the default when any input requires a gradient, the PyTorch formulation runs in place of the kernels.
    """
    if differentiable is None:
        differentiable = torch.is_grad_enabled() and _wants_gradients(*vars(problem).values(), *vars(state).values())
    backend: Backend = Formulation(problem) if differentiable else Kernels(problem, state)
    return minimise(
        Schur(problem, state, backend, differentiable=differentiable), state, iterations, tolerance, damping
    )


def minimise(schur: Schur, state: State, iterations: int, tolerance: float, damping: float) -> Solution:
    """Run the loop of `solve` on a system that is already set up."""
    backend = schur.backend
    linear = backend.linearise(state)
    costs = [schur.cost(state, linear)]
    for _ in range(iterations):
        step, disparity_step = schur.step(state, linear, damping)
        if step.isfinite().all():
            trial = state.moved(step, disparity_step)
            linear = backend.linearise(trial)
            cost = schur.cost(trial, linear)
            gain = costs[-1] - cost
            if gain > 0:
                state, damping = trial, max(damping / 5, MIN_DAMPING)
                costs.append(cost)
            if abs(gain) <= tolerance * cost < float("inf"):
                return Solution(state, costs, "converged", linear)
            if gain > 0:
                continue
            linear = backend.linearise(state)  # cheaper than keeping two sets of couplings
        damping = max(damping * 30, 1e-3)
        if damping > MAX_DAMPING:
            return Solution(state, costs, "stalled", linear)
    return Solution(state, costs, "iterations", linear)
