"""Run bundle adjustment on part of the graph, and keep the result."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from quorum import ba
from quorum.ba.problem import MIN_DISPARITY
from quorum.config import Config
from quorum.field import residual, stability
from quorum.geometry.grid import fill, sample
from quorum.matching import Matches
from quorum.slam import advice, residuals
from quorum.slam.graph import HALF_CERTAIN, Batch, Edge, Graph, Keyframe, concatenate
from quorum.slam.semantics import Semantics

KERNEL_SIGMAS = 1.5  # the robust kernel's scale, in deviations of a match
SMOOTHNESS = 0.5  # the precision, relative to the median disparity, that holds a cell to its surroundings
DISTRUSTED = 0.02  # of a keyframe's largest weight
DEVICE_SOLVE_KEYFRAMES = 48  # smaller systems are solved sooner on the CPU than a GPU is launched
ROTATION = torch.tensor([False] * 3 + [True] * 3)


def fill_layers(disparity: Tensor, known: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Fill the disparities (n, h, w) that are not `known`: from trusted cells alone, and each from its own kind.

    A wall that a passer-by uncovers must not take the passer-by's depth, nor the reverse.
    """
    trusted = weight / weight.amax((1, 2), keepdim=True)
    both = fill(disparity.clamp(min=MIN_DISPARITY).log().repeat(2, 1, 1), torch.cat([known * trusted, known]))
    background, everything = both.exp().chunk(2)
    return background, torch.where(trusted > DISTRUSTED, background, everything)


def store_depth(keyframes: Sequence[Keyframe], disparity: Tensor, curvature: Tensor) -> None:
    """Give keyframes their solved disparities, with poorly known cells filled in from around them."""
    weight = torch.stack([k.weight for k in keyframes])
    # A suspect cell keeps its best static explanation, or it could never clear its name.
    disparity, curvature = disparity.clone(), curvature.view_as(disparity) / weight
    before = disparity.new_tensor([k.level for k in keyframes])[:, None, None]
    for n, keyframe in enumerate(keyframes):
        if (measured := keyframe.measured) is not None:
            matched = curvature[n] * disparity[n].square() > HALF_CERTAIN
            if measured.gain is None or not measured.sensor:
                measured.fit(disparity[n], matched & (keyframe.stability > 0.5))
            disparity[n], curvature[n] = measured.complete(disparity[n], curvature[n], matched)
    known = (curvature * before.square() / HALF_CERTAIN).clamp(max=1)
    background, surroundings = fill_layers(disparity, known, weight)
    levels = background.flatten(1).median(1).values
    precision = curvature * torch.minimum(disparity, 2 * levels[:, None, None]).square()
    for keyframe, *grids, level in zip(
        keyframes, surroundings.lerp(disparity, known), precision, levels.tolist(), strict=True
    ):
        keyframe.disparity, keyframe.precision, keyframe.level = grids[0].clone(), grids[1].clone(), level


def held_depth(keyframes: Sequence[Keyframe], held: Sequence[bool], disparity: Tensor) -> ba.DisparityPrior:
    """Return a prior that keeps `held` keyframes to what is known of their depth, and the others loosely."""
    means, weights = list(disparity), []
    for n, (k, hold) in enumerate(zip(keyframes, held, strict=True)):
        weight = (
            k.precision / k.disparity.square() if hold else torch.zeros_like(k.disparity)
        ) + SMOOTHNESS / k.level**2
        if k.measured is not None and not hold:  # what is known of a held keyframe includes it
            mean, firmness = k.measured.prior(k.disparity, k.certainty)
            weight = weight + firmness
            means[n] = means[n].lerp(mean, firmness / weight)
        weights.append(weight * k.weight)
    return ba.DisparityPrior(torch.stack(means), torch.stack(weights))


class Adjuster:
    """Turns edges into a problem for the solver."""

    def __init__(self, graph: Graph, config: Config, semantics: Semantics | None) -> None:
        self.graph, self.kernel, self.semantics = graph, config.kernel, semantics
        self.residual = config.field.residual

    def alpha(self, stable: Tensor) -> Tensor:
        """Return Barron's shape for cells of this stability."""
        return stability.alpha(stable, self.kernel.alpha)

    def problem(
        self, edges: Sequence[Edge], free: Collection[Keyframe], *, embedding: bool = False
    ) -> tuple[Batch, ba.Problem]:
        """Set up `edges` with the poses of `free` unknown. Depth is re-solved where all of its edges take part."""
        graph, batch = self.graph, Batch.of(edges, self.graph.camera)
        matches = concatenate(source.edges[target] for source, target in edges)
        predicted = batch.reproject()
        stable = torch.stack([source.stability for source, _ in edges])
        landing = sample(torch.stack([target.weight for _, target in edges])[:, None], matches.position)[:, 0]
        weight = torch.minimum(torch.stack([source.weight for source, _ in edges]), landing)
        sigma = float(
            residuals.deviation(matches, matches.squared_error(predicted), weight).nanmedian().nan_to_num(graph.sigma)
        )

        free_poses = torch.zeros(len(batch.shots), 6, dtype=torch.bool)
        for row, shot in zip(free_poses, batch.shots, strict=True):
            if isinstance(shot, Keyframe) and shot in free:
                row.copy_(ROTATION | (shot.segment in graph.solid))
        problem = ba.Problem(
            batch.source,
            batch.target,
            *matches,
            free_poses=free_poses,
            weight=weight,
            alpha=self.alpha(stable),
            sigma=KERNEL_SIGMAS * sigma,
            disparity_prior=held_depth(batch.keyframes, [not whole for whole in _whole(batch)], batch.state.disparity),
            disparity_damping=advice.damping(batch.keyframes),
        )
        return batch, self._with_field(problem, edges, matches, predicted, embedding)

    def _with_field(
        self, problem: ba.Problem, edges: Sequence[Edge], matches: Matches, predicted: Tensor, embedding: bool
    ) -> ba.Problem:
        embedding, per_edge = embedding and self.residual, self.kernel.mode == "per_edge"
        if self.semantics is None or not (embedding or per_edge):
            return problem
        term = self.semantics.compare(edges, predicted[:, :2])
        if per_edge:
            problem = replace(problem, alpha=self.alpha(term.cosine))
        if embedding:
            sigma = residual.scale(term.cosine[:, ::4, ::4], matches.confidence[:, ::4, ::4] > residuals.CLEAR)
            problem = replace(problem, embedding=term._replace(sigma=sigma, weight=residual.WEIGHT))
        return problem

    def solve(self, problem: ba.Problem, state: ba.State, iterations: int, tolerance: float = 1e-3) -> ba.Solution:
        """Solve, with a large reduced system kept on the device of the cells."""
        if len(state.disparity) > DEVICE_SOLVE_KEYFRAMES:
            device = state.disparity.device
            state = replace(state, poses=state.poses.to(device), intrinsics=state.intrinsics.to(device))
            if (prior := problem.camera_prior) is not None:
                problem = replace(problem, camera_prior=ba.CameraPrior(*(part.to(device) for part in prior)))
        return ba.solve(problem, state, iterations, tolerance=tolerance)

    def keep(self, batch: Batch, problem: ba.Problem, solution: ba.Solution) -> None:
        """Write a solution into the graph."""
        state = solution.state
        for shot, pose, free in zip(batch.shots, state.poses.cpu(), problem.free_poses.any(1).tolist(), strict=True):
            if free:
                shot.pose = pose
        whole = [n for n, complete in enumerate(_whole(batch)) if complete]
        store_depth(
            [batch.keyframes[n] for n in whole], state.disparity[whole], solution.linearisation.curvature[whole]
        )
        self.graph.camera = self.graph.camera.with_intrinsics(state.intrinsics)

    def triangulate(self, keyframe: Keyframe) -> None:
        """Solve a keyframe's depth alone, however far off it starts, by tightening the kernel in stages."""
        batch, problem = self.problem([(keyframe, target) for target in keyframe.edges], free=())
        state = batch.state
        for widening in (30, 6, 1):
            solution = ba.solve(
                replace(problem, alpha=0.0, sigma=widening * KERNEL_SIGMAS * self.graph.sigma), state, 2
            )
            state = solution.state
        self.keep(batch, problem, solution)

    def adjust(
        self, edges: Sequence[Edge], free: Collection[Keyframe], iterations: int, *, embedding: bool = False
    ) -> float:
        """Solve for the poses of `free` and the depths, keep them, and return the deviation of a match before."""
        batch, problem = self.problem(edges, free, embedding=embedding)
        self.keep(batch, problem, self.solve(problem, batch.state, iterations))
        return problem.sigma / KERNEL_SIGMAS


def _whole(batch: Batch) -> list[bool]:
    """Return for each source whether the batch has all of its edges."""
    return [count == len(k.edges) for k, count in zip(batch.keyframes, batch.source.bincount().tolist(), strict=True)]
