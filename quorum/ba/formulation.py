"""Bundle adjustment in plain PyTorch: the gradient path, and the specification of the kernels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from quorum.ba.problem import Embedding, Linearisation, Problem, State
from quorum.ba.projection import Reprojection

INVALID_SQUARED_RESIDUAL = 400
CORNER_PAIRS = [(a, b) for a in range(4) for b in range(a + 1, 4)]

reprojection = Reprojection  # the twin of `quorum.ba.reproject`


def barron(squared: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
    """Return twice Barron's loss of a squared residual, and its derivative."""
    b = (2 - alpha).clamp(min=0.01)
    log = (squared.clamp(min=0) / b).log1p()
    x = 0.5 * alpha * log
    small = x.abs() < 1e-4
    growth = torch.where(small, 1 + x / 2, x.expm1() / torch.where(small, 1, x))
    return b * log * growth, (x - log).exp()


def _to_tokens(position: Tensor, grid: tuple[int, ...], tokens: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return positions (edges, 2, cells) in tokens, and the tokens per cell (2, 1)."""
    scale = position.new_tensor([[tokens[1] / grid[1]], [tokens[0] / grid[0]]])
    return (position + 0.5) * scale - 0.5, scale


def embedding_corners(field: Tensor, source: Tensor, target: Tensor, positions: Tensor) -> Tensor:
    """The twin of the kernel behind `quorum.ba.embedding_corners`."""
    grid, (frames, rows, columns, _) = positions.shape[2:], field.shape
    source, target = source.to(field.device), target.to(field.device)
    own = functional.interpolate(field.index_select(0, source).movedim(-1, 1), grid, mode="bilinear")
    own = own.movedim(1, -1).flatten(0, 2)
    at, _ = _to_tokens(positions.flatten(2), grid, (rows, columns))
    x, y = at[:, 0].clamp(0, columns - 2).long(), at[:, 1].clamp(0, rows - 2).long()
    first, tokens = ((target[:, None] * rows + y) * columns + x).flatten(), field.flatten(0, 2)
    offsets, span = (0, 1, columns, columns + 1), frames * rows * columns - columns - 1
    length = (own * own).sum(-1).add(1e-12).sqrt()
    dots = [(own * tokens.index_select(0, first + offset)).sum(-1) / length for offset in offsets]
    z = [tokens[offset : offset + span] for offset in offsets]
    gram = [(z[a] * z[b]).sum(-1).index_select(0, first) for a, b in CORNER_PAIRS]
    planes = torch.stack([plane.view(-1, *grid).to(field) for plane in (x, y, *dots, *gram)], 1)
    value, _ = cosine(Embedding(planes, (rows, columns), 1.0), positions.flatten(2).mT)
    return torch.cat([planes, value.view_as(planes[:, :1])], 1)


def cosine(embedding: Embedding, position: Tensor) -> tuple[Tensor, Tensor]:
    """Return each cell's cosine (edges, cells) with the target's field at `position`, and its gradient there."""
    planes = embedding.corners.flatten(2).unbind(1)
    dots, upper = planes[2:6], planes[6:12]
    at, scale = _to_tokens(position.mT, embedding.corners.shape[2:], embedding.tokens)
    at = at - embedding.corners[:, :2].flatten(2).detach()
    within = at.clamp(-0.5, 1.5)
    (fx, fy), (gx, gy) = within.unbind(1), (1 - within).unbind(1)
    blend = [gx * gy, fx * gy, gx * fy, fx * fy]
    gram_blend = list(blend)
    for (a, b), gram in zip(CORNER_PAIRS, upper, strict=True):
        gram_blend[a], gram_blend[b] = gram_blend[a] + gram * blend[b], gram_blend[b] + gram * blend[a]
    squared, product = (
        blend[0] * z[0] + blend[1] * z[1] + blend[2] * z[2] + blend[3] * z[3] for z in (gram_blend, dots)
    )
    shrink = (squared + 1e-6).clamp(min=1e-6).rsqrt()
    value = product * shrink
    share = value * shrink
    d0, d1, d2, d3 = (dot - share * gram for dot, gram in zip(dots, gram_blend, strict=True))
    gradient = torch.stack([gy * (d1 - d0) + fy * (d3 - d2), gx * (d2 - d0) + fx * (d3 - d1)], 1)
    return value, (gradient * shrink[:, None] * (scale * (within == at))).mT


def cell_terms(problem: Problem, position: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return each cell's cost, half its gradient in `position` (edges, 2, cells), and its curvature xx, xy, yy."""
    weight, alpha = (problem.per_cell(value).flatten(1) for value in (problem.weight, problem.alpha))
    information = xx, xy, yy = problem.information.flatten(2).unbind(1)
    confidence, counted = 0.5 * (xx + yy), valid.to(weight) * weight
    x, y = (position - problem.matches.flatten(2)).unbind(1)
    pull_x, pull_y = xx * x + xy * y, xy * x + yy * y
    squared = torch.where(valid, (x * pull_x + y * pull_y) / problem.sigma**2, confidence * INVALID_SQUARED_RESIDUAL)
    cost, robust = barron(squared, alpha)
    w = counted * robust / problem.sigma**2
    cost, gradient, curvature = weight * cost, torch.stack([w * pull_x, w * pull_y], 1), [w * i for i in information]
    if (embedding := problem.embedding) is not None:
        value, rise = cosine(embedding, position.mT)
        r = torch.where(valid, 1 - value, 1)
        extra, robust = barron((r / embedding.sigma) ** 2, alpha)
        share = embedding.weight * confidence
        w = counted * share * robust / embedding.sigma**2
        cost, gradient = cost + share * weight * extra, gradient - (w * r)[:, None] * rise.mT
        x, y = rise.mT.unbind(1)
        curvature = [flow + w * a * b for flow, a, b in zip(curvature, (x, x, y), (x, y, y), strict=True)]
    return cost, gradient, curvature


class EdgeSystem(NamedTuple):
    """Half of each edge's Hessian and gradient, in its own n parameters and its source's disparities."""

    lift: Tensor  # (edges, n, 18) float64, from a step of [source, target, camera]
    hessian: Tensor  # (edges, n, n)
    gradient: Tensor  # (edges, n)
    cost: Tensor  # (edges)
    coupling: Tensor  # (edges, n, cells)
    curvature: Tensor  # (edges, cells)
    slope: Tensor  # (edges, cells)

    def blocks(self) -> Tensor:
        """Return the blocks of a `Linearisation`."""
        lift = self.lift.to(self.hessian.device)
        slopes = self.gradient.double()[:, None] @ lift
        top = torch.cat([lift.mT @ self.hessian.double() @ lift, slopes.mT], 2)
        return torch.cat([top, torch.cat([slopes, self.cost.double()[:, None, None]], 2)], 1)

    def linearisation(self, source: Tensor, keyframes: int) -> Linearisation:
        """Sum the edges of each keyframe."""
        by_source, by_target, by_camera = (self.lift.to(self.coupling).mT @ self.coupling).split(6, 1)
        by_source, by_camera, curvature, slope = (
            part.new_zeros(keyframes, *part.shape[1:]).index_add(0, source.to(part.device), part)
            for part in (by_source, by_camera, self.curvature, self.slope)
        )
        return Linearisation(self.blocks(), torch.cat([by_target, by_source, by_camera]), curvature, slope)


def gauss_newton(problem: Problem, state: State) -> EdgeSystem:
    """Return the normal equations of each edge."""
    seen = Reprojection(state, problem.source, problem.target, problem.matches)
    cost, gradient, (xx, xy, yy) = cell_terms(problem, seen.planes, seen.valid)
    own, by_disparity = seen.derivatives(camera=any(problem.free_camera))
    (ju, jv), (du, dv), (gu, gv) = own.unbind(1), by_disparity.unbind(1), gradient.unbind(1)
    wu, wv = xx[:, None] * ju + xy[:, None] * jv, xy[:, None] * ju + yy[:, None] * jv
    pu, pv = xx * du + xy * dv, xy * du + yy * dv
    return EdgeSystem(
        seen.lift(own.shape[2]),
        ju @ wu.mT + jv @ wv.mT,
        (gu[:, None] @ ju.mT + gv[:, None] @ jv.mT)[:, 0],
        cost.sum(1),
        pu[:, None] * ju + pv[:, None] * jv,
        pu * du + pv * dv,
        gu * du + gv * dv,
    )


class Formulation:
    """The differentiable backend. It works in the dtype of the disparities."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def linearise(self, state: State) -> Linearisation:
        """Return the normal equations at `state`."""
        return gauss_newton(self.problem, state).linearisation(self.problem.source, len(state.disparity))

    def eliminate(self, coupling: Tensor, variance: Tensor, slope: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
        """Return the Schur complement's block for each pair of couplings."""
        left, right, keyframe = pairs
        columns = torch.cat([coupling[right], slope[keyframe, None]], 1)
        return ((coupling[left] * variance[keyframe, None]) @ columns.mT).double()
