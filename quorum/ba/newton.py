"""The exact Hessian of the edge terms, in the layout of the Gauss-Newton one, so that the same solve inverts it."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from quorum.ba.formulation import EdgeSystem, Formulation, cell_terms
from quorum.ba.kernels import Kernels
from quorum.ba.pieces import pieces
from quorum.ba.problem import Backend, Linearisation, Problem, State
from quorum.ba.projection import Reprojection, twist_of
from quorum.ba.terms import displaced
from quorum.geometry.pose import generators


def gauss_newton_backend(problem: Problem, state: State) -> Backend:
    """Return the kernels, or for float64 cells their twin."""
    return Formulation(problem) if state.disparity.dtype == torch.float64 else Kernels(problem, state)


def _row(output: Tensor, leaves: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(output.sum(), leaves, retain_graph=True, materialize_grads=True)


def _in_position(problem: Problem, position: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Return each edge's cost, and half its gradient in `position`, made linear there to spare the passes after."""
    at = position.detach().requires_grad_()
    cost, gradient, _ = cell_terms(problem, at, valid)
    (by_x,), (by_y,) = (_row(part, [at]) for part in gradient.unbind(1))
    x, y = (position - at.detach()).split(1, 1)
    return cost.detach().sum(1), gradient.detach() + by_x * x + by_y * y


@torch.enable_grad()
def _newton(problem: Problem, state: State) -> EdgeSystem:
    """Differentiate a piece twice. Its edges share no pose or disparity, so one pass gives a row of every block."""
    edges, free = len(problem.source), [n for n in range(6) if problem.free_camera[n]]
    twist, lens = state.poses.new_zeros(edges, 6).requires_grad_(), state.poses.new_zeros(6).requires_grad_()
    shift = torch.zeros_like(state.disparity).flatten(1).requires_grad_()
    moved = displaced(state, (functional.pad(twist, (0, 0, edges, 1)), shift if problem.free_disparity else None))
    intrinsics = state.moved(lens.expand(2 * edges + 1, 6), None).intrinsics if free else state.intrinsics
    seen = Reprojection(replace(moved, intrinsics=intrinsics), problem.source, problem.target, problem.matches)
    cost, pull = _in_position(problem, seen.planes, seen.valid)
    by_twist, by_lens, slope = torch.autograd.grad(
        seen.planes, [twist, lens, shift], pull, create_graph=True, materialize_grads=True
    )

    size = 12 if free else 6
    hessian, coupling = shift.new_zeros(edges, size, size).double(), shift.new_zeros(edges, size, shift.shape[1])
    for n in range(6):
        hessian[:, n, :6], coupling[:, n] = _row(by_twist[:, n], [twist, shift])
    for n in free:  # the edges share the camera, and only their sum matters
        mixed, own, coupling[:, 6 + n] = _row(by_lens[n], [twist, lens, shift])
        hessian[:, 6 + n, :6], hessian[:, :6, 6 + n], hessian[:, 6 + n, 6:] = mixed, mixed, own / edges
    (curvature,) = _row(slope, [shift])
    gradient = torch.cat([by_twist, by_lens.expand(edges, 6) / edges], 1)[:, :size].to(hessian)
    return EdgeSystem(seen.lift(size).detach(), hessian, gradient.detach(), cost, coupling, curvature, slope.detach())


class Newton:
    """The backend whose linearisation holds the true second derivatives, the robust kernel's included."""

    def __init__(self, problem: Problem, state: State) -> None:
        self.problem, self.approximate = problem, gauss_newton_backend(problem, state)

    def eliminate(self, coupling: Tensor, variance: Tensor, slope: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
        """Return the Schur complement's block for each pair of couplings."""
        return self.approximate.eliminate(coupling, variance, slope, pairs)

    def linearise(self, state: State) -> Linearisation:
        """Return half the Hessian and gradient at `state`."""
        like, source = state.disparity.flatten(1), self.problem.source
        edges, (keyframes, cells) = len(source), like.shape
        blocks, coupling = like.new_empty(edges, 19, 19).double(), like.new_zeros(edges + 2 * keyframes, 6, cells)
        curvature, slope = like.new_zeros(2, keyframes, cells)
        basis = generators().to(blocks)
        bracket = twist_of(basis[:, None] @ basis - basis @ basis[:, None])
        for run, piece, there in pieces(self.problem, state):
            system = _newton(piece, there)
            owners, local = source[run].unique(return_inverse=True)
            part = system.linearisation(local, len(owners))
            # The lift is linear, but twists a and c from the two ends of an edge compose to a + c + ½[a, c].
            mixed = (
                0.5 * torch.einsum("ijk,ek->eij", bracket, system.gradient[:, :6]) @ system.lift[:, :6, :6].to(blocks)
            )
            part.blocks[:, 6:12, :6] += mixed
            part.blocks[:, :6, 6:12] += mixed.mT
            blocks[run], coupling[run] = part.blocks, part.coupling[: len(local)]
            coupling[torch.cat([edges + owners, edges + keyframes + owners])] += part.coupling[len(local) :]
            curvature[owners] += part.curvature
            slope[owners] += part.slope
        return Linearisation(blocks, coupling, curvature, slope)
