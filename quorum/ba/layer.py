"""Bundle adjustment as a layer of a network."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from quorum.ba import gauge
from quorum.ba.adjoint import ConvergenceWarning, advance
from quorum.ba.pieces import deferred, inputs, mapped, with_inputs
from quorum.ba.problem import MIN_DISPARITY, Problem, State
from quorum.ba.solver import MIN_DAMPING, Solution, minimise
from quorum.ba.system import System
from quorum.ba.terms import Term, pack, residuals
from quorum.errors import QuorumError
from quorum.geometry.pose import inverse

MODES = ("implicit", "unrolled")
NEWTON_TOLERANCE = 1e-8
ROUNDING = 100  # a step of fewer epsilons than this is noise


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def _prepared(problem: Problem, state: State) -> tuple[Problem, State]:
    """Check the shapes, and give every tensor the dtype that the solver expects of it."""
    like, edges, frames = state.disparity, len(problem.source), len(state.poses)
    if like.ndim != 3 or like.dtype not in (torch.float32, torch.float64):
        raise QuorumError(
            f"disparity must be float32 or float64 (keyframes, h, w), not {like.dtype} {tuple(like.shape)}"
        )
    grid, values = tuple(like.shape[1:]), inputs(problem, state)
    shapes = {"poses": (frames, 4, 4), "intrinsics": (7,), "velocities": (frames, 6)}
    shapes |= {name: (edges, n, *grid) for name, n in (("matches", 2), ("information", 3), ("embedding.corners", 13))}
    for name, value in values.items():
        if name in shapes and value.shape != shapes[name]:
            raise QuorumError(f"{name} must have shape {shapes[name]}, not {tuple(value.shape)}")
        if name in ("weight", "alpha") and not _broadcasts(value.shape, (edges, *grid)):
            raise QuorumError(f"{name} must broadcast to {(edges, *grid)}, which {tuple(value.shape)} does not")
        of_poses = name in ("poses", "intrinsics") or name.startswith("camera_prior")
        values[name] = value.to(state.poses.device, torch.float64) if of_poses else value.to(like)
    source, target = problem.source.cpu().long(), problem.target.cpu().long()
    if not edges or len(target) != edges or min(source.min(), target.min()) < 0:
        raise QuorumError("source and target must list the same number of frames, at least one, none negative")
    if source.max() >= len(like) or target.max() >= frames:
        raise QuorumError(f"sources must be among the {len(like)} keyframes, and targets among the {frames} poses")
    if problem.free_poses.shape not in ((frames,), (frames, 6)):
        raise QuorumError(f"free_poses must have shape ({frames},) or ({frames}, 6)")
    problem, state = with_inputs(problem, state, values)
    if problem.free_disparity:
        state = replace(state, disparity=state.disparity.clamp(min=MIN_DISPARITY))
    weight, alpha, free = problem.per_cell(problem.weight), problem.per_cell(problem.alpha), problem.free_poses.cpu()
    return replace(problem, source=source, target=target, weight=weight, alpha=alpha, free_poses=free.bool()), state


def _constant(problem: Problem, state: State) -> tuple[Problem, State]:
    """Return both without gradients, and with the plain numbers that the kernels take."""
    problem, state = mapped(problem, state, Tensor.detach)
    if (embedding := problem.embedding) is not None:
        embedding = embedding._replace(sigma=float(embedding.sigma), weight=float(embedding.weight))
    return replace(problem, sigma=float(problem.sigma), embedding=embedding), state


def _carried(start: State, end: State) -> State:
    """Return `end` as a fixed change of `start`, so that what the solver holds passes its gradient on."""
    change = [now - now.detach() for now in (start.poses, start.disparity, start.intrinsics)]
    zoom = torch.cat([end.intrinsics[:2] / start.intrinsics[:2].detach(), end.intrinsics.new_ones(5)])
    poses = end.poses + end.poses @ inverse(start.poses.detach()) @ change[0]
    return replace(
        start, poses=poses, disparity=end.disparity + change[1], intrinsics=end.intrinsics + zoom * change[2]
    )


def _attached(state: State, sources: Sequence[Tensor]) -> State:
    """Return `state` as a function of `sources` whose gradient is zero."""
    zero = deferred(state.poses.new_zeros(()), sources, lambda _: [torch.zeros_like(x) for x in sources])
    disparity = state.disparity + zero.to(state.disparity)
    return replace(state, poses=state.poses + zero, disparity=disparity, intrinsics=state.intrinsics + zero)


class BundleAdjustment(nn.Module):
    """Minimises a `Problem` from a `State`, and passes gradients back to every floating-point tensor of both.

    `mode="implicit"` differentiates the minimum, and needs the solver to reach it. `mode="unrolled"` differentiates the
    steps that were taken, however few. A term is any function from a `State` to a tensor, whose squares are added to
    the energy; those that are modules have their parameters registered here.
    """

    def __init__(
        self,
        mode: Literal["implicit", "unrolled"] = "implicit",
        iterations: int = 50,
        *,
        tolerance: float = 1e-6,
        damping: float = 1e-5,
        terms: Iterable[Term] = (),
    ) -> None:
        super().__init__()
        if mode not in MODES:
            raise QuorumError(f"unknown mode {mode!r}; use implicit or unrolled")
        self.mode, self.iterations, self.tolerance, self.damping = mode, iterations, tolerance, damping
        terms = list(terms)
        self.terms = nn.ModuleList(term for term in terms if isinstance(term, nn.Module))
        self.functions = [term for term in terms if not isinstance(term, nn.Module)]

    def extra_repr(self) -> str:
        """Return the settings."""
        return f"mode={self.mode!r}, iterations={self.iterations}, tolerance={self.tolerance:g}"

    def forward(self, problem: Problem, state: State, terms: Iterable[Term] = ()) -> Solution:
        """Solve, with `terms` added for this call alone. The solution's `state` carries the gradients."""
        if torch.is_inference_mode_enabled():  # terms and the exact Hessian need autograd even then
            with torch.inference_mode(False), torch.no_grad():
                problem = replace(problem, source=problem.source.clone(), target=problem.target.clone())
                return self.forward(*mapped(problem, state, Tensor.clone), terms)
        with torch.autocast(state.disparity.device.type, enabled=False):
            return self._solve(*_prepared(problem, state), [*self.terms, *self.functions, *terms])

    def _solve(self, problem: Problem, start: State, terms: Sequence[Term]) -> Solution:
        sources = [x for x in (*inputs(problem, start).values(), residuals(terms, start)) if x.requires_grad]
        wanted = torch.is_grad_enabled() and bool(sources)
        with torch.no_grad():
            plain, state = _constant(problem, start)
            plain = replace(plain, free_poses=gauge.anchored(plain, state, terms))
            system = System(plain, state, terms)
            tried = system.tried = [] if wanted and self.mode == "unrolled" else None
            solution = minimise(system, state, self.iterations, self.tolerance, self.damping)
            origin = gauge.scale_origin(plain, solution.state, terms)
            if self.mode == "implicit":
                system, solution = self._settled(system, solution, origin)

        state = solution.state
        if tried is not None:
            state, following = start, [*(before for before, _, _ in tried), solution.state][1:]
            for (before, step, damping), after in zip(tried, following, strict=True):
                if after is not before:
                    state = advance(system, problem, state, step, damping)
            if state is start:  # no step was taken, but a training loop still calls backward
                state = _attached(state, sources)
        elif wanted:
            if solution.reason != "converged":
                warnings.warn(
                    f"bundle adjustment did not converge (reason: {solution.reason}), so the implicit gradient is "
                    f"approximate; allow more than {self.iterations} iterations, or use mode='unrolled'",
                    ConvergenceWarning,
                    stacklevel=2,
                )
            state = advance(system, problem, _carried(start, state))
        if origin is not None:
            observed = solution.linearisation.curvature.view_as(state.disparity) != 0
            state = gauge.at_scale_of(start, state, origin, observed, plain.free_poses)
        return replace(solution, state=state)

    def _settled(self, system: System, solution: Solution, origin: int | None) -> tuple[System, Solution]:
        """Return the system of the exact Hessian, and the solution as close to a minimum as its dtype allows."""
        problem, state = replace(system.problem, disparity_damping=None), solution.state
        if origin is not None:
            problem = replace(problem, free_poses=gauge.without_scale(problem, state, origin))
        exact = System(problem, state, system.terms, exact=True)
        if state.disparity.dtype == torch.float64:  # under a robust kernel, Gauss-Newton would take hundreds of steps
            earlier, solution = solution, minimise(exact, state, self.iterations, NEWTON_TOLERANCE, MIN_DAMPING)
            if solution.reason == "converged":  # the last step gains too little for the cost to show it
                last = exact.step(solution.state, exact.backend.linearise(solution.state), 0.0)
                if pack(last).abs().max() < NEWTON_TOLERANCE**0.5:
                    solution = replace(solution, state=solution.state.moved(*last))
            system, solution = exact, replace(solution, costs=earlier.costs[:-1] + solution.costs)
        if solution.reason != "converged":  # a cost of nearly zero never settles, relative to itself
            step = pack(system.step(solution.state, solution.linearisation, self.damping))
            if step.abs().max() < ROUNDING * torch.finfo(state.disparity.dtype).eps:
                solution = replace(solution, reason="converged")
        return exact, solution
