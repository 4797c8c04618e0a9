"""The Schur step with what training adds: a user's terms, the bound on disparity, and the exact Hessian."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from quorum.ba.linear import IndexSum
from quorum.ba.newton import Newton, gauss_newton_backend
from quorum.ba.problem import MIN_DISPARITY, Linearisation, Problem, State
from quorum.ba.schur import Schur, Step
from quorum.ba.terms import LinearisedTerms, Term, pack, residuals, unpack

MAX_CG_ITERATIONS = 500
CG_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-11}
BASIN = 0.02  # the share of a disparity over which the curvature of its robust cost changes


def prior_gradient(problem: Problem, state: State, step: Step | None = None, damping: float = 0.0) -> Tensor:
    """Return half the priors' gradient as a vector, or what the damped equations expect of it after `step`."""
    poses = state.poses.new_zeros(len(state.poses) + 1, 6)
    if (camera := problem.camera_prior) is not None:
        poses[-1] = camera.weight * (camera.offset(state.intrinsics) + (0 if step is None else step[0][-1]))
    if not problem.free_disparity:
        return pack((poses, None))
    cells = torch.zeros_like(state.disparity)
    ahead = cells if step is None or step[1] is None else (1 + damping) * step[1].view_as(cells)
    if (prior := problem.disparity_prior) is not None:
        cells = prior.weight * (state.disparity - prior.mean + ahead)
    if problem.disparity_damping is not None:
        cells = cells + problem.disparity_damping / problem.sigma**2 * ahead
    return pack((poses, cells))


def _conjugate_gradients(
    gradient: Tensor, stepper: Callable[[Tensor], Tensor], rest: Callable[[Tensor], Tensor], tolerance: float
) -> tuple[Tensor, bool]:
    """Solve (P + rest)·x = -gradient, where `stepper` applies -P⁻¹. Return x, and whether it met the tolerance.

    P itself is never applied: its product with the direction follows the same recurrence as the direction does.
    """
    x, direction, pushed = torch.zeros_like(gradient), stepper(gradient), -gradient
    energy = first = float(-gradient @ direction)
    for _ in range(MAX_CG_ITERATIONS):
        if abs(energy) <= tolerance**2 * first:
            return x, True
        product = pushed + rest(direction)
        if not (curvature := float(direction @ product)) > 0:
            return torch.full_like(x, torch.nan), False
        x, gradient = x + energy / curvature * direction, gradient + energy / curvature * product
        step = stepper(gradient)
        before, energy = energy, float(-gradient @ step)
        direction, pushed = step + energy / before * direction, energy / before * pushed - gradient
    return x, False


class System(Schur):
    """Terms may couple any unknowns, so with them the Schur solve is the preconditioner of conjugate gradients."""

    def __init__(self, problem: Problem, state: State, terms: Sequence[Term], *, exact: bool = False) -> None:
        super().__init__(problem, state, (Newton if exact else gauss_newton_backend)(problem, state))
        self.terms, self.exact = terms, exact
        self.size = 6 * (len(state.poses) + 1) + problem.free_disparity * state.disparity.numel()
        self.tried: list[tuple[State, Step, float]] | None = None  # if a list, it collects every step and its damping

    def cost(self, state: State, linear: Linearisation) -> float:
        """Return the energy at the state of `linear`."""
        return super().cost(state, linear) + float(residuals(self.terms, state).square().sum())

    def linearise_terms(self, state: State) -> LinearisedTerms | None:
        """Return the user's terms at `state`, if there are any."""
        return LinearisedTerms(self.terms, state, self.size, exact=self.exact) if self.terms else None

    def _gradient(self, state: State, linear: Linearisation, terms: LinearisedTerms | None) -> Tensor:
        problem, frames = self.problem, len(state.poses)
        nodes = torch.stack([problem.source, problem.target, torch.full_like(problem.source, frames)], 1)
        slopes = linear.blocks[:, -1, :-1].reshape(-1, 6).to(state.poses)
        poses = IndexSum(nodes.flatten().to(slopes.device), frames + 1)(slopes)
        gradient = pack((poses, linear.slope if problem.free_disparity else None)) + prior_gradient(problem, state)
        return gradient if terms is None else gradient + terms.gradient

    def _guarded(self, state: State, linear: Linearisation, slope: Tensor, extra: Tensor | float) -> Linearisation:
        """Hold the cells that press on their bound, and keep the curvature of the others positive."""
        disparity, curvature = state.disparity.flatten(1), linear.curvature
        if isinstance(self.backend, Newton):
            if (prior := self.problem.disparity_prior) is not None:
                extra = extra + (torch.zeros_like(state.disparity) + prior.weight).flatten(1)
            # A cell that is still sliding may be at an inflection, whose inverse curvature would swamp the rest.
            # As in cubic regularisation, this floor vanishes with the slope, so it leaves a minimum exact.
            usual = self.backend.approximate.linearise(state).curvature + extra
            floor = (usual * slope.abs() / (BASIN * disparity)).sqrt().minimum(usual)
            curvature = (curvature + extra).abs().maximum(floor) - extra
        pressed = (disparity <= MIN_DISPARITY) & (slope > 0)
        return linear._replace(curvature=curvature.masked_fill(pressed, torch.inf))

    def solve(
        self,
        state: State,
        linear: Linearisation,
        terms: LinearisedTerms | None,
        damping: float,
        gradient: Tensor | None = None,
    ) -> tuple[Tensor, bool]:
        """Return the step for a gradient, by default the energy's, and whether it was solved for accurately."""
        own = self._gradient(state, linear, terms)
        diagonal = torch.zeros_like(own) if terms is None else terms.diagonal()
        (_, slope), (of_poses, of_cells) = unpack(own, state), unpack(diagonal, state)
        if slope is not None and of_cells is not None:
            linear = self._guarded(state, linear, slope, of_cells)
            linear = linear._replace(curvature=linear.curvature + of_cells)
        stepper = self.stepper(state, linear, damping, (1 + damping) * of_poses)
        gradient = own if gradient is None else gradient
        if terms is None:
            return pack(stepper(unpack(gradient, state))), True
        return _conjugate_gradients(
            gradient,
            lambda vector: pack(stepper(unpack(vector, state))),
            lambda vector: (1 + damping) * (terms.times(vector) - diagonal * vector),
            CG_TOLERANCE[state.disparity.dtype],
        )

    def step(self, state: State, linear: Linearisation, damping: float) -> Step:
        """Return the step that the damped equations ask for."""
        if self.terms or self.exact:
            step = unpack(self.solve(state, linear, self.linearise_terms(state), damping)[0], state)
        else:
            if self.problem.free_disparity and state.disparity.min() <= MIN_DISPARITY:
                _, slope = unpack(self._gradient(state, linear, None), state)
                linear = linear if slope is None else self._guarded(state, linear, slope, 0.0)
            step = super().step(state, linear, damping)
        if self.tried is not None:
            self.tried.append((state, step, damping))
        return step
