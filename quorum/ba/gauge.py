"""Choose one solution where the energy leaves the world's place or scale open, so that it has a derivative."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from quorum.ba.problem import Problem, State
from quorum.ba.terms import Term, residuals
from quorum.geometry.pose import from_twist, inverse

ANY_TWIST, ANY_SCALE = (0.3, -0.5, 0.4, 0.2, 0.3, -0.1), 1.5
UNCHANGED = 1e-4


def _free(problem: Problem, state: State) -> tuple[Tensor, Tensor]:
    """Return which pose coordinates (frames, 6) are unknown, and which frames are on an edge."""
    frames = len(state.poses)
    used = torch.cat([problem.source, problem.target]).bincount(minlength=frames) > 0
    return problem.free_poses.reshape(frames, -1).expand(frames, 6).clone(), used


def _blind(terms: Sequence[Term], state: State, changed: State) -> bool:
    """Return whether the terms cannot tell two states apart."""
    costs = ([float(residuals([term], s).square().sum()) for s in (state, changed)] for term in terms)
    rounding = torch.finfo(state.disparity.dtype).eps
    return all(abs(after - before) <= UNCHANGED * before + rounding for before, after in costs)


def _scaled(state: State, origin: int, factor: Tensor | float) -> State:
    """Return the scene enlarged about one camera."""
    t = (state.poses @ inverse(state.poses[origin]))[:, :3, 3:]
    t = t * (torch.arange(len(t)) != origin).to(t)[:, None, None]
    shift = torch.nn.functional.pad((torch.as_tensor(factor).to(t) - 1) * t, (3, 0, 0, 1))
    return replace(state, poses=state.poses + shift, disparity=state.disparity / factor)


def anchored(problem: Problem, state: State, terms: Sequence[Term]) -> Tensor:
    """Return `free_poses`, with the first pose held if nothing else keeps the world in place."""
    free, used = _free(problem, state)
    if free[used].all():
        elsewhere = replace(state, poses=state.poses @ from_twist(state.poses.new_tensor(ANY_TWIST)))
        if _blind(terms, state, elsewhere):
            free[used.nonzero()[0]] = False
    return free


def scale_origin(problem: Problem, state: State, terms: Sequence[Term]) -> int | None:
    """Return the camera about which the scene can grow at no cost, if there is one."""
    free, used = _free(problem, state)
    held, prior = (used & ~free[:, :3].all(1)).nonzero()[:, 0].tolist(), problem.disparity_prior
    weighted = prior is not None and bool(torch.as_tensor(prior.weight).any())
    timed = state.velocities is not None and bool(state.intrinsics[6] * state.velocities[:, :3].abs().sum())
    if not problem.free_disparity or weighted or timed or len(held) != 1:
        return None
    return held[0] if _blind(terms, state, _scaled(state, held[0], ANY_SCALE)) else None


def without_scale(problem: Problem, state: State, origin: int) -> Tensor:
    """Return `free_poses` without the coordinate that scale moves most, which makes the Hessian regular."""
    free, used = _free(problem, state)
    lever = (state.poses @ inverse(state.poses[origin]))[:, :3, 3].abs().cpu() * used[:, None]
    free[divmod(int(lever.argmax()), 3)] = False
    return free


def at_scale_of(start: State, state: State, origin: int, observed: Tensor, free: Tensor) -> State:
    """Return `state` with the mean disparity that `start` has over the `observed` cells. The others keep theirs."""
    if not observed.any():
        return state
    scaled = _scaled(state, origin, state.disparity[observed].mean() / start.disparity[observed].mean())
    moves = free[:, :3].all(1).to(state.poses.device)[:, None, None]
    poses, disparity = scaled.poses.where(moves, state.poses), scaled.disparity.where(observed, state.disparity)
    return replace(state, poses=poses, disparity=disparity)
