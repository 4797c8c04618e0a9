"""Self-calibration: each part of the camera model is freed only once it explains the matches clearly better."""

from dataclasses import replace

import torch

from quorum import ba
from quorum.config.schema import CameraConfig
from quorum.geometry import Camera
from quorum.slam.adjustment import Adjuster

FOCAL, CENTRE, DISTORTION, READOUT = frozenset({0}), frozenset({1, 2}), frozenset({3, 4}), frozenset({5})
MIN_GAIN = 0.01  # the share of the cost that a part must remove
# A parameter this far from its start must have removed PRIOR_SHARE of the cost: log focal, centre as a share of
# the width, k1, k2 and seconds. Residuals are too correlated for a prior of fixed weight to mean anything.
SPREAD = (0.3, 0.03, 0.03, 0.3, 0.3, 0.05)
PRIOR_SHARE = 0.005
MAX_FOCAL_RATIO = 4.0
FIRMNESS = 20.0  # the cost per match that stands in for the real one while the baseline is short
MIN_READOUT, MAX_READOUT = 0.002, 0.07
TRIAL_ITERATIONS = 5


class Calibration:
    """Remembers where the camera started and which of its parts the data has supported so far."""

    def __init__(self, start: Camera, config: CameraConfig, *, known: bool) -> None:
        self.start, self.config, self.known = start, config, known
        self.reset()

    def reset(self) -> Camera:
        """Forget what has been supported, and return the camera to start from."""
        self.free = frozenset() if self.known else FOCAL
        lens = [DISTORTION, CENTRE] if self.config.distortion and not self.known else []
        self.untried = ([READOUT] if self.config.rolling_shutter and not self.start.readout else []) + lens
        return self.start

    def _freeing(self, problem: ba.Problem, parts: frozenset[int], cost: float) -> ba.Problem:
        """Return `problem` with these camera parameters unknown, under a prior that suits a cost of this size."""
        spread = torch.tensor(SPREAD, dtype=torch.float64)
        spread[1:3] *= self.start.width
        prior = ba.CameraPrior(self.start.intrinsics(), PRIOR_SHARE * cost / spread**2)
        return replace(problem, free_camera=tuple(n in parts for n in range(6)), camera_prior=prior)

    def tentative(self, problem: ba.Problem, matches: float) -> ba.Problem:
        """Return `problem` with the lens unknown, under the firm prior that this many short-baseline matches need."""
        return self._freeing(
            problem, self.free | (DISTORTION if DISTORTION in self.untried else set()), FIRMNESS * matches
        )

    def plausible(self, state: ba.State) -> bool:
        """Return whether a solved camera could be real."""
        camera = self.start.with_intrinsics(state.intrinsics)
        # A lens polynomial often folds in the last pixels of the corners, which costs no more than those cells.
        corners = torch.tensor([[0.07], [0.93]], dtype=torch.float64) * torch.tensor([camera.width, camera.height])
        invertible = self.known or torch.allclose(camera.project(camera.unproject(corners)), corners, atol=0.01)
        ratio, readout = camera.fx / self.start.fx, abs(camera.readout - self.start.readout)
        return invertible and 1 / MAX_FOCAL_RATIO < ratio < MAX_FOCAL_RATIO and readout < MAX_READOUT

    def solve(self, adjuster: Adjuster, problem: ba.Problem, state: ba.State, iterations: int) -> ba.Solution:
        """Solve with the supported parts free, then try each of the others."""
        if DISTORTION in self.untried:  # whatever initialisation made of it has to be earned
            state = _without(state, DISTORTION)
        cost = adjuster.solve(problem, state, 0).costs[0]
        best = adjuster.solve(self._freeing(problem, self.free, cost), state, iterations, 3e-4)
        if not self.plausible(best.state):
            return adjuster.solve(problem, state, iterations)
        for part in list(self.untried):
            # Further steps alone lower the cost a little; that is not to the new part's credit.
            drift = (
                TRIAL_ITERATIONS * (best.costs[-2] - best.costs[-1])
                if best.reason == "iterations" and len(best.costs) > 1
                else 0
            )
            trial = adjuster.solve(self._freeing(problem, self.free | part, cost), best.state, TRIAL_ITERATIONS, 5e-4)
            if trial.costs[-1] + drift < (1 - MIN_GAIN) * best.costs[-1] and self.plausible(trial.state):
                best, self.free = trial, self.free | part
                self.untried.remove(part)
        if self.free >= READOUT and abs(best.state.intrinsics[6]) < MIN_READOUT:  # it only stood in for the lens
            self.free, self.untried = self.free - READOUT, [*self.untried, READOUT]
            return replace(best, state=_without(best.state, READOUT))
        return best


def _without(state: ba.State, part: frozenset[int]) -> ba.State:
    """Return `state` with one part of the camera at zero. The two focal lengths are one parameter."""
    return replace(
        state, intrinsics=state.intrinsics * state.intrinsics.new_tensor([n - 1 not in part for n in range(7)])
    )
