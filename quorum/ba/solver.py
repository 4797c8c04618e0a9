"""Levenberg-Marquardt around the Schur step."""

from dataclasses import dataclass
from typing import Literal

import torch

from quorum.ba.descent import Descent
from quorum.ba.formulation import Formulation
from quorum.ba.problem import Linearisation, Problem, State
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
    if differentiable:
        schur = Schur(problem, state, Formulation(problem), differentiable=True)
        return minimise(schur, state, iterations, tolerance, damping)
    descent = Descent(problem, state)
    solution = minimise(descent, descent.start, iterations, tolerance, damping)
    poses, intrinsics = solution.state.poses.to(state.poses.device), solution.state.intrinsics.to(state.poses.device)
    solved = State(poses, solution.state.disparity, intrinsics, state.velocities, state.stride)
    return Solution(solved, solution.costs, solution.reason, solution.linearisation)


def minimise(system: Schur | Descent, state: State, iterations: int, tolerance: float, damping: float) -> Solution:
    """Run the loop of `solve` on a system that is already set up."""
    linear, cost = system.evaluate(state)
    costs = [cost]
    for _ in range(iterations):
        if (trial := system.propose(state, linear, damping)) is not None:
            linear, cost = system.evaluate(trial)
            gain = costs[-1] - cost
            if gain > 0:
                state, damping = trial, max(damping / 5, MIN_DAMPING)
                costs.append(cost)
            if abs(gain) <= tolerance * cost < float("inf"):
                return Solution(state, costs, "converged", linear)
            if gain > 0:
                continue
            linear, _ = system.evaluate(state)  # cheaper than keeping two sets of couplings
        damping = max(damping * 30, 1e-3)
        if damping > MAX_DAMPING:
            return Solution(state, costs, "stalled", linear)
    return Solution(state, costs, "iterations", linear)
