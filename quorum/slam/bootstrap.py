"""Initialisation: wait for parallax, let rival explanations of it compete, and accept only a clear winner."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum import ba
from quorum.geometry.camera import pixel_grid
from quorum.geometry.pose import from_twist, inverse, to_twist
from quorum.matching import Matches
from quorum.slam import residuals
from quorum.slam.adjustment import ROTATION, SMOOTHNESS, store_depth
from quorum.slam.calibration import DISTORTION, FOCAL, Calibration
from quorum.slam.consensus import Consensus
from quorum.slam.graph import Graph, Keyframe, Shot, concatenate
from quorum.slam.tracker import Fit
import os
VIEWS = 6
MIN_PARALLAX = float(os.environ.get("MP",0.3))  # cells that rotation cannot explain, at the median of the cells that agree
WANTED_PARALLAX = float(os.environ.get("WP",0.7))  # what is waited for while the anchor stays in view
RETRY = 1.3  # growth of the parallax between attempts
MIN_AGREEING = 0.4
RIVAL_ANGLE, RIVAL_SCORE = 20.0, 0.97
SIGMA = 0.03
RANSAC_POINTS = 400


class Hypothesis(NamedTuple):
    """A solved star of views around the anchor, which is at the origin."""

    solution: ba.Solution
    agreeing: Tensor  # (h, w) in [0, 1]: all views agree, weighted by how much the cell has to say
    score: float

    @property
    def direction(self) -> Tensor:
        """The unit translation of the last view."""
        return torch.nn.functional.normalize(self.solution.state.poses[-1, :3, 3], dim=0)


class Bootstrap:
    """Follows the cells of one anchor keyframe through the frames after it."""

    def __init__(self, graph: Graph, anchor: Keyframe, calibration: Calibration, consensus: Consensus) -> None:
        self.graph, self.anchor, self.calibration, self.consensus = graph, anchor, calibration, consensus
        self.views: list[tuple[Shot, Matches]] = []
        self.needed = WANTED_PARALLAX

    def add(self, shot: Shot, fit: Fit, *, last_chance: bool) -> bool:
        """Take a frame fitted by rotation alone. On success, set the anchor's depth and the pose of `shot`."""
        self.views.append((shot, fit.matches))
        if len(self.views) > VIEWS:  # drop the view whose neighbours are closest in time
            frames = np.array([self.anchor.frame, *(view.frame for view, _ in self.views)])
            del self.views[int(np.argmin(frames[2:] - frames[:-2]))]
        if len(self.views) < 2 and not last_chance:
            return False
        weight = residuals.trust(self.anchor.stability) * residuals.say(fit.matches.confidence[0])
        parallax = _median(_distance(fit.matches, fit.predicted), weight)
        if parallax < (MIN_PARALLAX if last_chance else self.needed):
            return False
        self.needed = RETRY * parallax
        return self._attempt(weight, last_chance=last_chance)

    def _attempt(self, weight: Tensor, *, last_chance: bool) -> bool:
        anchor, views, camera = self.anchor, len(self.views), self.graph.camera
        matches = concatenate(matches for _, matches in self.views)
        poses = torch.stack([anchor.pose, *(shot.pose for shot, _ in self.views)]) @ inverse(anchor.pose)
        flat = ba.State(poses, torch.ones_like(anchor.disparity)[None], camera.intrinsics())
        problem = ba.Problem(
            torch.zeros(views, dtype=torch.int64),
            torch.arange(1, views + 1),
            *matches,
            free_poses=torch.arange(views + 1) > 0,
            weight=residuals.trust(anchor.stability),
            alpha=-2.0,
            sigma=SIGMA,
            disparity_prior=ba.DisparityPrior(flat.disparity, SMOOTHNESS),
        )
        if not self.graph.solid and self.calibration.free:
            lens = FOCAL | DISTORTION if DISTORTION in self.calibration.untried else self.calibration.free
            # A short baseline says little about the camera, so the prior is firm.
            self.with_camera = lambda p: self.calibration.freeing(p, lens, 20 * float(matches.confidence.sum()))
        else:
            self.with_camera = lambda p: p

        rivals = [self._refine(problem, *start) for start in self._starts(problem, flat, matches, weight)]
        best = max(rivals, key=lambda rival: rival.score)
        rivals.append(self._refine(problem, _reversed(best.solution.state), best.agreeing))
        best = max(rivals, key=lambda rival: rival.score)

        turning = replace(problem, free_poses=problem.free_poses[:, None] & ROTATION, free_disparity=False)
        turning = self.with_camera(replace(turning, weight=best.agreeing, alpha=0.0, sigma=0.1))
        turned = ba.reproject(ba.solve(turning, flat).state, [0], [views])
        parallax = _median(_distance(self.views[-1][1], turned), best.agreeing)
        agreeing = float(best.agreeing.sum() / weight.sum())
        apart = float(np.cos(np.radians(RIVAL_ANGLE)))
        contested = any(r.score > RIVAL_SCORE * best.score and r.direction @ best.direction < apart for r in rivals)
        if os.environ.get("V"): print(" boot",anchor.frame,self.views[-1][0].frame,"par %.2f agr %.2f"%(parallax,agreeing),contested,last_chance,best.solution.state.intrinsics.numpy().round(2),[(round(r.score/best.score,2),int(np.degrees(np.arccos(min(1,float(r.direction@best.direction)))))) for r in rivals])
        if parallax < MIN_PARALLAX or not (last_chance or (agreeing > MIN_AGREEING and not contested)):
            return False
        self._accept(problem, matches, best.solution)
        return True

    def _starts(self, problem: ba.Problem, flat: ba.State, matches: Matches, weight: Tensor) -> Iterator[tuple[ba.State, Tensor]]:
        """Yield states to refine, each with the cells that it rests on: flat depth, then two-view solutions."""
        yield flat, torch.ones_like(weight)
        height, width = weight.shape
        cells = pixel_grid(height, width)
        found = matches.position[-1].movedim(0, -1).cpu()
        first, last = (self.graph.camera.unproject(at.double())[..., :2].flatten(0, 1).numpy() for at in (cells, found))
        xx, xy, yy = matches.information[-1]
        quality = (weight * (xx * yy - xy * xy)).flatten().cpu().numpy()
        x, y = (cells / torch.tensor([width, height])).flatten(0, 1).T.numpy()
        border = np.maximum(abs(x - 0.5), abs(y - 0.5)) > 0.3
        for part in (x >= 0, border, x < 0.4, x > 0.6, y < 0.4, y > 0.6):  # a mover is rarely in all of them
            chosen = np.flatnonzero(part & (quality > 1e-3))
            chosen = chosen[:: 1 + len(chosen) // RANSAC_POINTS]
            if len(chosen) < 20:
                continue
            threshold = 3 * SIGMA / self.graph.camera.fx
            essential, inliers = cv2.findEssentialMat(first[chosen], last[chosen], np.eye(3), cv2.USAC_FAST, 0.99, threshold, 300)
            if essential is None:
                continue
            _, rotation, shift, _, _ = cv2.recoverPose(essential, first[chosen], last[chosen], np.eye(3), distanceThresh=1e4, mask=inliers)
            pose = torch.eye(4, dtype=torch.float64)
            pose[:3, :3], pose[:3, 3] = torch.from_numpy(rotation), torch.from_numpy(0.05 * shift[:, 0])
            yield self._from_two_views(problem, flat, matches, pose)

    def _from_two_views(self, problem: ba.Problem, flat: ba.State, matches: Matches, pose: Tensor) -> tuple[ba.State, Tensor]:
        """Triangulate with the last view at `pose`, and place the other views by the cells that fit."""
        views = len(self.views)
        state = replace(flat, poses=torch.cat([flat.poses[:-1], pose[None]]))
        last = (torch.arange(views, device=flat.disparity.device) == views - 1).float()[:, None, None]
        state = ba.solve(replace(problem, weight=last, alpha=2.0, free_poses=problem.free_poses & False), state, 2).state
        squared = matches.squared_error(ba.reproject(state, problem.source, problem.target))[-1]
        fitting = residuals.agreement(squared, SIGMA) * residuals.say(matches.confidence[-1]) * (state.disparity[0] > 0.01)
        state = _rescaled(state, max(_median(state.disparity[0], fitting), 1e-2))
        placing = replace(problem, weight=problem.weight * fitting, alpha=1.0, free_disparity=False)
        return ba.solve(placing, state, 5, tolerance=1e-2).state, fitting

    def _refine(self, problem: ba.Problem, state: ba.State, fitting: Tensor) -> Hypothesis:
        loose = replace(problem, weight=problem.weight * fitting, alpha=0.0, sigma=2 * SIGMA)
        state = ba.solve(loose, state, 8, tolerance=3e-3).state
        solution = ba.solve(self.with_camera(problem), state, 12, tolerance=1e-3)
        matches = Matches(problem.matches, problem.information)
        squared = matches.squared_error(ba.reproject(solution.state, problem.source, problem.target))
        say = residuals.say(matches.confidence)
        typical = (squared * say).sum(0) / (say.sum(0) + 1e-6)
        agreeing = problem.weight * say[-1] / (1 + typical / (2 * SIGMA) ** 2) * (solution.state.disparity[0] > 2e-3)
        # The world is what surrounds the movers, so cells count for more when they are spread out.
        cells = pixel_grid(*agreeing.shape, agreeing.device).flatten(0, 1)
        spread = torch.cov(cells.T, aweights=agreeing.flatten() + 1e-9, correction=0).det().clamp(min=0).sqrt()
        return Hypothesis(solution, agreeing, float(agreeing.sum() * spread) * self.calibration.plausible(solution.state))

    def _accept(self, problem: ba.Problem, matches: Matches, solution: ba.Solution) -> None:
        anchor, graph, level = self.anchor, self.graph, self.anchor.level
        predicted = ba.reproject(solution.state, problem.source, problem.target)
        before = anchor.stability.expand_as(predicted[:, 0])
        store_depth([anchor], solution.state.disparity, solution.linearisation.curvature)
        self.consensus.judge(anchor, *self.consensus.geometric(matches, predicted, before))
        factor = anchor.level / level  # the segment keeps the scale that it was started with
        anchor.rescale(factor)
        for (shot, _), pose in zip(self.views, _rescaled(solution.state, factor).poses[1:], strict=True):
            shot.pose = pose @ anchor.pose
        graph.camera = graph.camera.with_intrinsics(solution.state.intrinsics)
        graph.solid.add(anchor.segment)


def _distance(matches: Matches, predicted: Tensor) -> Tensor:
    """Return the first edge's error in cells (h, w), along the directions that its matches fix."""
    return (matches.squared_error(predicted) / (matches.confidence + 1e-9)).sqrt()[0]


def _median(values: Tensor, weight: Tensor) -> float:
    ordered, order = values.flatten().sort()
    total = weight.flatten()[order].cpu().cumsum(0)
    return float(ordered[int(torch.searchsorted(total, total[-1] / 2))])


def _rescaled(state: ba.State, factor: float) -> ba.State:
    poses = state.poses.clone()
    poses[:, :3, 3] *= factor
    return replace(state, poses=poses, disparity=state.disparity / factor)


def _reversed(state: ba.State) -> ba.State:
    """Return the Necker twin, in which near and far swap and a turn makes up for the opposite sideways step."""
    middle = float(state.disparity.median())
    twist = to_twist(state.poses)
    twist[:, 3] -= 2 * middle * twist[:, 1]
    twist[:, 4] += 2 * middle * twist[:, 0]
    twist[:, :2] *= -1
    return replace(state, poses=from_twist(twist), disparity=(2 * middle - state.disparity).clamp(min=0.1 * middle))
