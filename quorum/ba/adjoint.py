"""Gradients of one step, for both kinds of differentiation.

A step δ solves F = g + A·δ = 0. So for a loss with gradient v in δ, the gradient in anything else is that of λᵀF,
where λ = -A⁻¹v. Unrolling does this for each step with its damped Gauss-Newton matrix. Implicit differentiation does
it once, for a step of zero at the minimum, with the exact Hessian.
"""

import warnings

import torch
from torch import Tensor

from quorum.ba.formulation import gauss_newton
from quorum.ba.newton import Newton, gauss_newton_backend
from quorum.ba.pieces import deferred, gradients, inputs, mapped
from quorum.ba.problem import Problem, State
from quorum.ba.schur import Step
from quorum.ba.system import System, prior_gradient
from quorum.ba.terms import LinearisedTerms, pack, unpack

OFF_EDGE = ("disparity_prior", "camera_prior", "disparity_damping")  # inputs that autograd follows by itself
RESCUE_DAMPINGS = (1e-6, 1e-4, 1e-2, 1.0)  # the first only makes up for rounding


class ConvergenceWarning(RuntimeWarning):
    """A gradient is approximate, because something that it rests on has not converged."""


def _of_edges(problem: Problem, run: slice, step: Step) -> tuple[Tensor, Tensor | None]:
    """Return a step as each edge of a run sees it: (edges, 18, 1) and (edges, cells)."""
    (poses, cells), source = step, problem.source[run]
    own = torch.cat([poses[source], poses[problem.target[run]], poses[-1].expand(len(source), 6)], 1)
    return own[..., None], None if cells is None else cells[source]


def _pairing(
    problem: Problem,
    state: State,
    adjoint: tuple[Tensor, Tensor | None],
    step: tuple[Tensor, Tensor | None] | None,
    damping: float,
) -> Tensor:
    """Return the edges' part of λᵀF."""
    system = gauss_newton(problem, state)
    like, (poses, cells) = system.slope, adjoint
    own = (system.lift @ poses).to(like).mT
    total = (own[:, 0] * system.gradient).sum() + (0 if cells is None else (cells * system.slope).sum())
    if step is None:
        return total
    blocks, ahead = system.blocks()[:, :-1, :-1].to(poses), step[0]
    total = total + (poses * (blocks @ ahead + damping * blocks.diagonal(0, 1, 2)[..., None] * ahead)).sum().to(like)
    if cells is None or step[1] is None:
        return total
    back, forth = (torch.cat([own, (system.lift @ ahead).to(like).mT], 1) @ system.coupling).unbind(1)
    return total + (back * step[1] + cells * (forth + (1 + damping) * system.curvature * step[1])).sum()


def _multiplier(
    system: System, state: State, terms: LinearisedTerms | None, damping: float, gradient: Tensor
) -> Tensor:
    """Return λ, from a damped matrix if that is the only way."""
    # A backend of its own, as the forward pass has handed out the buffers of the system's.
    linear = (Newton if system.exact else gauss_newton_backend)(system.problem, state).linearise(state)
    for extra in (0.0, *RESCUE_DAMPINGS):
        adjoint, accurate = system.solve(state, linear, terms, damping + extra, gradient)
        if adjoint.isfinite().all():
            if extra > RESCUE_DAMPINGS[0]:
                _warn(f"the solution is not a strict minimum, so its gradient is damped by {extra:g}")
            elif not accurate:
                _warn("conjugate gradients did not converge, so the gradient is approximate; soften the stiffest term")
            return adjoint
    _warn("the Hessian cannot be factorised, so no gradient passes through the solver")
    return torch.zeros_like(gradient)


def _warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


def advance(system: System, problem: Problem, state: State, step: Step | None = None, damping: float = 0.0) -> State:
    """Return `state` after a step that `system` found, with gradients. Without a step, `state` is its minimum.

    `problem` is the system's, but with the tensors that want gradients.
    """
    terms, outside = system.linearise_terms(state), prior_gradient(problem, state, step, damping)
    value = torch.zeros_like(outside) if step is None else pack(step)
    if terms is not None:
        outside = outside + terms.gradient + (0 if step is None else (1 + damping) * terms.times(value, graph=True))
    wanted = {
        name: x for name, x in inputs(problem, state).items() if x.requires_grad and not name.startswith(OFF_EDGE)
    }
    names, (problem, at) = list(wanted), mapped(problem, state, Tensor.detach)

    def pullback(gradient: Tensor) -> list[Tensor]:
        vector = _multiplier(system, at, terms, damping, gradient)
        adjoint = unpack(vector, at)

        def pairing(run: slice, piece: Problem, there: State) -> Tensor:
            ahead = None if step is None else _of_edges(problem, run, step)
            return _pairing(piece, there, _of_edges(problem, run, adjoint), ahead, damping)

        return [vector, *gradients(problem, at, names, pairing)]

    return state.moved(*unpack(deferred(value, [outside, *wanted.values()], pullback), state))
