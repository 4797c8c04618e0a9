"""Find the pose of one frame against keyframes whose depth is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from quorum import ba
from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import thin
from quorum.matching import Matcher, Matches, Reach, SparseMatcher
from quorum.slam import residuals
from quorum.slam.adjustment import KERNEL_SIGMAS, ROTATION, Adjuster, held_depth
from quorum.slam.graph import Batch, Graph, Keyframe, Shot, stacked

ROUNDS, ITERATIONS = 4, 3
SETTLED = 0.7  # rounds end once the residuals shrink by less than this factor
REMATCH_SHIFT = 1.5  # cells that the fit may move from the guess before the matches are redone
# A modest share of the expected support is enough, as long as it is not next to nothing.
MIN_SUPPORT = 0.008
GOOD_SHARE, MIN_SHARE = 0.4, 0.12


class Fit(NamedTuple):
    """A frame's pose, how well its best reference bears it out, and how far it is from the first."""

    pose: Tensor
    support: float  # the share of all cells that are stable, matched and in agreement
    share: float  # the same as a share of those that should have been
    flow: float  # the mean in cells
    overlap: float  # the share of the reference's stable texture that is in view
    shift: float  # the mean distance in cells from the guess
    matches: Matches
    predicted: Tensor  # (references, 3, h, w)
    disparity: Tensor  # (references, h, w), as this frame would have it
    stride: int  # the three above hold every such cell

    @property
    def usable(self) -> bool:
        """Whether the pose can be believed at all."""
        return self.support > MIN_SUPPORT and self.share > MIN_SHARE

    @property
    def good(self) -> bool:
        """Whether there is no need to look for a better one."""
        return self.support > 3 * MIN_SUPPORT and self.share > GOOD_SHARE


class Tracker:
    """Matches a frame and solves its pose. Depth may yield as far as it is uncertain, but is not changed."""

    def __init__(self, graph: Graph, matcher: Matcher, adjuster: Adjuster) -> None:
        self.graph, self.matcher, self.adjuster = graph, matcher, adjuster
        cells = graph.camera.width * graph.camera.height
        self.stride = 2 if isinstance(matcher, SparseMatcher) and cells > residuals.ENOUGH_CELLS else 1

    def match(
        self,
        pairs: Sequence[tuple[Keyframe, Shot]],
        guess: Tensor,
        reach: Reach,
        stride: int,
        hint: Tensor | None = None,
    ) -> Matches:
        """Match `pairs` on every cell, or with `self.stride` on as few as a pose needs."""
        sources, targets = ([pair[side].features for pair in pairs] for side in (0, 1))
        match = self.matcher.match if stride == 1 else cast("SparseMatcher", self.matcher).match_sparse
        return self.graph.framed(pairs, match(sources, targets, guess, reach, None if hint is None else hint - guess))

    def locate(
        self, references: Sequence[Keyframe], shot: Shot, reach: Reach, stride: int = 1, hint: Tensor | None = None
    ) -> Fit:
        """Refine the pose of `shot`. `hint` has other places (references, 2, h, w) to look for the cells."""
        fit = self._fit(references, shot, reach, stride, hint)
        if fit.shift > REMATCH_SHIFT and fit.support > 0:
            again = self._fit(references, replace(shot, pose=fit.pose), Reach.MEDIUM, stride, fit.matches.position)
            return max(fit, again, key=lambda option: option.support)
        return fit

    def _fit(self, references: Sequence[Keyframe], shot: Shot, reach: Reach, stride: int, hint: Tensor | None) -> Fit:
        graph, pairs = self.graph, [(keyframe, shot) for keyframe in references]
        batch = Batch.of(pairs, graph.camera, stride)
        state, guess = batch.state, batch.reproject()[:, :2]
        matches = self.match(pairs, guess, reach, stride, hint)

        stable = stacked((k.stability for k in references), stride)
        weight, solid = stacked((k.weight for k in references), stride), references[0].segment in graph.solid
        free = torch.zeros(len(batch.shots), 6, dtype=torch.bool)
        free[-1] = ROTATION | solid
        problem = ba.Problem(
            batch.source,
            batch.target,
            *matches,
            free_poses=free,
            weight=weight,
            alpha=self.adjuster.alpha(stable),
            free_disparity=solid,
            disparity_prior=held_depth(references, [True] * len(references), state),
        )
        predicted, sigma = guess, torch.inf
        for _ in range(ROUNDS):
            before, squared = sigma, matches.squared_error(predicted)
            sigma = float(residuals.deviation(matches, squared, weight, stride).nan_to_num(1e3).min())
            if sigma > SETTLED * before:
                break
            state = ba.solve(replace(problem, sigma=KERNEL_SIGMAS * sigma), state, ITERATIONS, tolerance=1e-2).state
            predicted = batch.reproject(state)
        else:
            squared = matches.squared_error(predicted)

        return self._assess(pairs, state, matches, guess, predicted, squared, sigma)

    def _assess(
        self,
        pairs: Sequence[tuple[Keyframe, Shot]],
        state: ba.State,
        matches: Matches,
        guess: Tensor,
        predicted: Tensor,
        squared: Tensor,
        sigma: float,
    ) -> Fit:
        """Measure a solved frame against its references. Whatever stands still counts here, however doubted."""
        references = [keyframe for keyframe, _ in pairs]
        graph, height, width, stride = self.graph, self.graph.camera.height, self.graph.camera.width, state.stride
        weight = residuals.trust(stacked((k.stability for k in references), stride))
        # Without depth, parallax is no disagreement.
        tolerance = min(max(sigma, graph.sigma), 3 * graph.sigma) if references[0].segment in graph.solid else 1.0
        found = residuals.say(matches.confidence) * residuals.agreement(squared, tolerance) * weight
        textured = residuals.say(0.5 * stacked((k.texture for k in references), stride)) * weight
        visible = graph.visible(pairs, predicted)
        cells = thin(pixel_grid(height, width, guess.device).movedim(-1, 0), stride).expand_as(guess)
        distances = (predicted[:, :2] - torch.stack([cells, guess])).square().sum(2).sqrt().clamp(max=width)
        planes = torch.stack([found, textured * visible, textured, *(distances * weight * visible), weight * visible])
        support, expected, texture, flow, shift, mass = planes.mean((2, 3)).cpu() + 1e-9
        return Fit(
            state.poses[-1],
            support=float(support.max()),
            share=float((support / (expected + 1e-3)).max()),
            flow=float(flow[0] / mass[0]),
            overlap=float(expected[0] / texture[0]),
            shift=float(shift[0] / mass[0]),
            matches=matches,
            predicted=predicted,
            disparity=state.disparity,
            stride=stride,
        )
