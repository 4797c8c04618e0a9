"""Rival explanations of a star of views around one keyframe, which is at the origin."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum import ba
from quorum.geometry import Camera
from quorum.geometry.camera import pixel_grid
from quorum.geometry.pose import from_parts, inverse
from quorum.matching import Matches
from quorum.slam import residuals
from quorum.slam.adjustment import ROTATION, SMOOTHNESS
from quorum.slam.calibration import Calibration

SIGMA = 0.03  # cells; all rivals are judged on one scale
RANSAC_POINTS = 400
MIN_RANSAC_POINTS = 20


class Hypothesis(NamedTuple):
    """A solved star."""

    solution: ba.Solution
    agreeing: Tensor  # (h, w) in [0, 1]: all views agree, weighted by how much the cell has to say
    score: float

    @property
    def direction(self) -> Tensor:
        """The unit translation of the last view."""
        return torch.nn.functional.normalize(self.solution.state.poses[-1, :3, 3], dim=0)


class Star:
    """Matches from one keyframe to several views, of which the last has the most parallax.

    `poses` (views + 1, 4, 4) are rotations. With a `calibration`, the lens is solved for as well.
    """

    def __init__(
        self, matches: Matches, poses: Tensor, trust: Tensor, camera: Camera, calibration: Calibration | None
    ) -> None:
        self.matches, self.trust, self.camera, self.calibration = matches, trust, camera, calibration
        self.say = residuals.say(matches.confidence)
        self.flat = ba.State(poses, torch.ones_like(trust)[None], camera.intrinsics())
        self.problem = ba.Problem(
            torch.zeros(len(poses) - 1, dtype=torch.int64),
            torch.arange(1, len(poses)),
            *matches,
            free_poses=torch.arange(len(poses)) > 0,
            weight=trust,
            alpha=-2.0,
            sigma=SIGMA,
            disparity_prior=ba.DisparityPrior(self.flat.disparity, SMOOTHNESS * trust),
        )

    def reproject(self, state: ba.State) -> Tensor:
        """Return where `state` puts each cell in each view."""
        return ba.reproject(state, self.problem.source, self.problem.target)

    def rivals(self) -> list[Hypothesis]:
        """Return the solutions from flat depth, from two views in several image parts, and from the best's twin."""
        rivals = [self._refine(self.flat, torch.ones_like(self.trust))]
        rivals += [self._refine(*self._triangulate(pose)) for pose in self._two_view_poses()]
        best = max(rivals, key=lambda rival: rival.score)
        return [*rivals, self._refine(necker_twin(best.solution.state, self.camera), best.agreeing)]

    def parallax(self, hypothesis: Hypothesis) -> tuple[float, float]:
        """Return the last view's median error on the agreeing cells: under the best pure rotation, and as solved."""
        free = self.problem.free_poses[:, None] & ROTATION
        turning = replace(
            self.problem, free_poses=free, free_disparity=False, weight=hypothesis.agreeing, alpha=0.0, sigma=0.1
        )
        states = ba.solve(self._calibrating(turning), self.flat).state, hypothesis.solution.state
        turned, solved = (median_distance(self.matches, self.reproject(state), hypothesis.agreeing) for state in states)
        return turned, solved

    def _calibrating(self, problem: ba.Problem) -> ba.Problem:
        if self.calibration is None:
            return problem
        return self.calibration.tentative(problem, float(self.matches.confidence.sum()))

    def _two_view_poses(self) -> Iterator[Tensor]:
        """Yield the last view's pose by the five-point method, for image parts of which a mover rarely fills all."""
        height, width = self.trust.shape
        cells, found = pixel_grid(height, width), self.matches.position[-1].movedim(0, -1).cpu()
        first, last = (self.camera.unproject(at.double())[..., :2].flatten(0, 1).numpy() for at in (cells, found))
        xx, xy, yy = self.matches.information[-1]
        corner = (self.trust * (xx * yy - xy * xy)).flatten().cpu().numpy() > 1e-3
        x, y = (cells / torch.tensor([width, height])).flatten(0, 1).T.numpy()
        border = np.maximum(abs(x - 0.5), abs(y - 0.5)) > 0.3
        for part in (x >= 0, border, x < 0.4, x > 0.6, y < 0.4, y > 0.6):
            chosen = np.flatnonzero(part & corner)
            chosen = chosen[:: 1 + len(chosen) // RANSAC_POINTS]
            if len(chosen) < MIN_RANSAC_POINTS:
                continue
            points = first[chosen], last[chosen], np.eye(3)
            essential, inliers = cv2.findEssentialMat(*points, cv2.USAC_FAST, 0.99, 3 * SIGMA / self.camera.fx, 300)
            if essential is not None:
                _, rotation, shift, *_ = cv2.recoverPose(essential, *points, distanceThresh=1e4, mask=inliers)
                yield from_parts(rotation, 0.05 * shift)

    def _triangulate(self, pose: Tensor) -> tuple[ba.State, Tensor]:
        """Find depth with the last view at `pose`. Return all views placed by the cells that fit, and those cells."""
        problem, state = self.problem, replace(self.flat, poses=torch.cat([self.flat.poses[:-1], pose[None]]))
        last = (problem.target == problem.target[-1]).to(self.trust)[:, None, None] * self.trust
        state = ba.solve(
            replace(problem, weight=last, alpha=2.0, free_poses=problem.free_poses & False), state, 2
        ).state
        squared = self.matches.squared_error(self.reproject(state))[-1]
        fitting = residuals.agreement(squared, SIGMA) * self.say[-1] * (state.disparity[0] > 0.01)
        state = state.rescaled(max(_median(state.disparity[0], fitting), 0.01))
        placing = replace(problem, weight=self.trust * fitting, alpha=1.0, free_disparity=False)
        return ba.solve(placing, state, 5, tolerance=1e-2).state, fitting

    def _refine(self, state: ba.State, fitting: Tensor) -> Hypothesis:
        loose = replace(self.problem, weight=self.trust * fitting, alpha=0.0, sigma=2 * SIGMA)
        state = ba.solve(loose, state, 8, tolerance=3e-3).state
        solution = ba.solve(self._calibrating(self.problem), state, 12, tolerance=1e-3)
        return Hypothesis(solution, *self.score(solution.state))

    def score(self, state: ba.State) -> tuple[Tensor, float]:
        """Return the cells (h, w) that `state` explains in all views, and what they are worth together."""
        typical = (self.matches.squared_error(self.reproject(state)) * self.say).sum(0) / (self.say.sum(0) + 1e-6)
        agreeing = self.trust * self.say[-1] * (state.disparity[0] > 2e-3) / (1 + typical / (2 * SIGMA) ** 2)
        # The world is what surrounds the movers, so cells count for more when they are spread out.
        cells = pixel_grid(self.camera.height, self.camera.width, agreeing.device).flatten(0, 1)
        spread = torch.cov(cells.T, aweights=agreeing.flatten() + 1e-9, correction=0).det().clamp(min=0).sqrt()
        return agreeing, float(agreeing.sum() * spread)


def median_distance(matches: Matches, predicted: Tensor, weight: Tensor) -> float:
    """Return the last edge's weighted median error in cells, along the directions that its matches fix."""
    return _median((matches.squared_error(predicted)[-1] / (matches.confidence[-1] + 1e-9)).sqrt(), weight)


def _median(values: Tensor, weight: Tensor) -> float:
    ordered, order = values.flatten().cpu().sort()
    total = weight.flatten().cpu()[order].cumsum(0)
    return float(ordered[torch.searchsorted(total, total[-1] / 2)])


def necker_twin(state: ba.State, camera: Camera) -> ba.State:
    """Return the scene turned inside out, which looks the same to a narrow lens.

    Each camera mirrors it in the plane that faces the camera through one pivot, amid the first view.
    """
    first = inverse(state.poses[0].cpu())
    pivot = state.poses.cpu() @ (first[:, 3] + first[:, 2] / float(state.disparity[0].median()))
    plane = pivot[:, :3] / pivot[:, :3].square().sum(1, keepdim=True)  # of the points X with plane · X = 1
    mirrors = torch.eye(4, dtype=torch.float64).repeat(len(plane), 1, 1)
    mirrors[:, :3, :3] -= 2 * pivot[:, :3, None] * plane[:, None]
    mirrors[:, :3, 3] = 2 * pivot[:, :3]
    poses = mirrors @ state.poses.cpu() @ first @ mirrors[0] @ state.poses[0].cpu()
    middle = (
        (camera.rays() @ plane[: len(state.disparity)].T.float()).movedim(-1, 0).to(state.disparity).clamp(min=1e-2)
    )
    return replace(state, poses=poses, disparity=torch.maximum(2 * middle - state.disparity, 0.1 * middle))
