"""Run bundle adjustment on part of the graph, and keep the result."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from quorum import ba, shelf
from quorum.ba.problem import MIN_DISPARITY
from quorum.config import Config
from quorum.field import residual, stability
from quorum.geometry.grid import fill, sample, thicken, thin
from quorum.matching import Matches
from quorum.slam import advice, residuals
from quorum.slam.graph import HALF_CERTAIN, Batch, Edge, Graph, Keyframe, concatenate, stacked
from quorum.slam.semantics import Semantics

KERNEL_SIGMAS = 1.5  # the robust kernel's scale, in deviations of a match
SMOOTHNESS = 0.5  # the precision, relative to the median disparity, that holds a cell to its surroundings
DISTRUSTED = 0.02  # of a keyframe's largest weight
MAX_CHANGE = 1.25  # a cell that changes by more was wrong on its own, and says little about those beside it
EDGES_AT_ONCE = 128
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


def followed(disparity: Tensor, solved: Tensor, stride: int) -> Tensor:
    """Return a keyframe's disparity, changed as its thinned cells were changed into `solved`."""
    change = (solved / thin(disparity, stride)).clamp(1 / MAX_CHANGE, MAX_CHANGE)
    result = disparity * thicken(change, stride, disparity.shape)
    thin(result, stride).copy_(solved)
    return result


def held_depth(keyframes: Sequence[Keyframe], held: Sequence[bool], state: ba.State) -> ba.DisparityPrior:
    """Return a prior that keeps `held` keyframes to what is known of their depth, and the others loosely."""
    mean, stride = state.disparity.clone(), state.stride
    firm, loose = mean.new_tensor([held, [SMOOTHNESS / k.level**2 for k in keyframes]])[..., None, None]
    weight = loose.addcmul(firm, stacked((k.precision for k in keyframes), stride) / mean.square())
    for n, (k, hold) in enumerate(zip(keyframes, held, strict=True)):
        if k.measured is not None and not hold:  # what is known of a held keyframe includes it
            measured, firmness = (thin(grid, stride) for grid in k.measured.prior(k.disparity, k.certainty))
            weight[n] += firmness
            mean[n] = mean[n].lerp(measured, firmness / weight[n])
    return ba.DisparityPrior(mean, weight * stacked((k.weight for k in keyframes), stride))


class Adjuster:
    """Turns edges into a problem for the solver."""

    def __init__(self, graph: Graph, config: Config, semantics: Semantics | None) -> None:
        self.graph, self.kernel, self.semantics = graph, config.kernel, semantics
        self.residual = config.field.residual

    def alpha(self, stable: Tensor) -> Tensor:
        """Return Barron's shape for cells of this stability."""
        return stability.alpha(stable, self.kernel.alpha)

    def problem(
        self, edges: Sequence[Edge], free: Collection[Keyframe], *, embedding: bool = False, stride: int = 1
    ) -> tuple[Batch, ba.Problem]:
        """Set up `edges` with the poses of `free` unknown. Depth is re-solved where all of its edges take part."""
        graph, batch = self.graph, Batch.of(edges, self.graph.camera, stride)
        pieces = [self._gather(group, stride) for group in shelf.batches(edges, EDGES_AT_ONCE)]
        position, information, landing = pieces[0] if len(pieces) == 1 else map(torch.cat, zip(*pieces, strict=True))
        matches, predicted, source = Matches(position, information), batch.reproject(), batch.source.to(landing.device)
        weight = torch.minimum(stacked((k.weight for k in batch.keyframes), stride)[source], landing)
        deviations = residuals.deviation(matches, matches.squared_error(predicted), weight, stride)
        sigma = float(deviations.nanmedian().nan_to_num(graph.sigma))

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
            alpha=self.alpha(stacked((k.stability for k in batch.keyframes), stride))[source],
            sigma=KERNEL_SIGMAS * sigma,
            disparity_prior=held_depth(batch.keyframes, [not whole for whole in _whole(batch)], batch.state),
            disparity_damping=advice.damping(batch.keyframes, stride),
        )
        return batch, self._with_field(problem, edges, matches, predicted, embedding)

    def _gather(self, edges: Sequence[Edge], stride: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the matches of `edges`, and the weight of the cells where they land."""
        position, information = concatenate((source.edges[target] for source, target in edges), stride)
        return position, information, sample(stacked(target.weight for _, target in edges)[:, None], position)[:, 0]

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
        """Solve to the accuracy that tracking needs."""
        return ba.solve(problem, state, iterations, tolerance=tolerance)

    def keep(self, batch: Batch, problem: ba.Problem, solution: ba.Solution) -> None:
        """Write a solution into the graph."""
        state = solution.state
        for shot, pose, free in zip(batch.shots, state.poses.cpu(), problem.free_poses.any(1).tolist(), strict=True):
            if free:
                shot.pose = pose
        self.graph.camera = self.graph.camera.with_intrinsics(state.intrinsics)
        whole = [n for n, complete in enumerate(_whole(batch)) if complete]
        keyframes = [batch.keyframes[n] for n in whole]
        if state.stride == 1:
            store_depth(keyframes, state.disparity[whole], solution.linearisation.curvature[whole])
        else:
            for keyframe, disparity in zip(keyframes, state.disparity[whole], strict=True):
                keyframe.disparity = followed(keyframe.disparity, disparity, state.stride)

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
