"""Bundle adjustment in plain PyTorch: the gradient path, and the specification of the kernels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cross, vecdot
from torch.nn import functional

from quorum.ba.problem import Embedding, Linearisation, Problem, State
from quorum.geometry.camera import MIN_RADIAL_SLOPE, pixel_grid, radial, unproject
from quorum.geometry.pose import inverse

MIN_DEPTH_RATIO = 0.05
MAX_SQUARED_RADIUS = 16
INVALID_SQUARED_RESIDUAL = 400


def barron(squared: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
    """Return twice Barron's loss of a squared residual, and its derivative."""
    b = (2 - alpha).clamp(min=0.01)
    log = (squared.clamp(min=0) / b).log1p()
    x = 0.5 * alpha * log
    small = x.abs() < 1e-4
    growth = torch.where(small, 1 + x / 2, x.expm1() / torch.where(small, 1, x))
    return b * log * growth, (x - log).exp()


def _planes_last(planes: Tensor) -> Tensor:
    return planes.flatten(2).mT


def _lens(plane: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pixels of image-plane points, and their derivatives in the point (2, 2) and camera (2, 5)."""
    squared = plane.square().sum(-1, keepdim=True).clamp(max=MAX_SQUARED_RADIUS)
    factor, slope = radial(squared, intrinsics)
    eye = torch.eye(2).to(plane)
    by_point = factor[..., None] * eye + 2 * slope[..., None] * plane[..., :, None] * plane[..., None, :]
    scaled = intrinsics[:2] * plane
    columns = [factor * scaled, eye[0].expand_as(plane), eye[1].expand_as(plane), squared * scaled, squared**2 * scaled]
    return factor * scaled + intrinsics[2:4], intrinsics[:2, None] * by_point, torch.stack(columns, -1)


class Reprojection(NamedTuple):
    """Each source cell in each edge's target."""

    position: Tensor  # (edges, cells, 2)
    valid: Tensor  # (edges, cells)
    jacobian: Tensor  # (edges, cells, 2, 19) over [source, target, camera, disparity]


def reprojection(state: State, source: Tensor, target: Tensor, matches: Tensor) -> Reprojection:
    """Reproject every source cell, for a rolling shutter that saw it at `matches` (edges, 2, h, w)."""
    like = state.disparity
    height, width = like.shape[1:]
    intrinsics = state.intrinsics.to(like)
    T_target_source = (state.poses[target] @ inverse(state.poses[source])).to(like)
    R, t = T_target_source[:, :3, :3], T_target_source[:, None, :3, 3]
    velocities = like.new_zeros(len(state.poses), 6) if state.velocities is None else state.velocities.to(like)
    (v_source, w_source), (v_target, w_target) = (velocities[frames, None].split(3, -1) for frames in (source, target))

    cells = pixel_grid(height, width).flatten(0, 1).to(like)
    rays, disparity = unproject(cells, intrinsics)[None], like[source].flatten(1)[..., None]
    axis = 0 if height > width else 1  # sensors sweep their shorter side
    source_time, target_time = (
        ((at[..., axis, None] + 0.5) / min(height, width) - 0.5).clamp(-0.5, 0.5)
        for at in (cells[None], _planes_last(matches))
    )
    source_delay, target_delay = intrinsics[6] * source_time, intrinsics[6] * target_time
    source_sweep = cross(w_source, rays) + v_source * disparity
    point = (rays + source_delay * source_sweep) @ R.mT + t * disparity
    target_sweep = cross(w_target, point) + v_target * disparity
    seen = point - target_delay * target_sweep

    depth = seen[..., 2:].clamp(min=MIN_DEPTH_RATIO)
    plane = seen[..., :2] / depth
    position, by_plane, by_camera = _lens(plane, intrinsics)
    squared = plane.square().sum(-1)
    factor, slope = radial(squared, intrinsics)
    unfolded = (factor + 2 * squared * slope > MIN_RADIAL_SLOPE) & (factor > MIN_RADIAL_SLOPE)
    valid = (seen[..., 2] > MIN_DEPTH_RATIO) & (squared < MAX_SQUARED_RADIUS) & unfolded

    # From here the two image axes lead, so that each row of the Jacobian broadcasts against the points.
    by_seen = (torch.cat([by_plane, -by_plane @ plane[..., None]], -1) / depth[..., None]).movedim(-2, 0)
    by_point = by_seen - target_delay * cross(by_seen, w_target[None])
    by_source = by_point @ R
    shift, turn = by_point * disparity, cross(point[None], by_point)
    by_ray = by_source + source_delay * cross(by_source, w_source[None])
    _, ray_by_plane, ray_by_camera = _lens(rays[0, :, :2], intrinsics)
    through_ray = torch.einsum("aecx,cxk->aeck", by_ray[..., :2], -torch.linalg.solve(ray_by_plane, ray_by_camera))
    by_readout = vecdot(by_source, source_time * source_sweep) - vecdot(by_seen, target_time * target_sweep)
    by_disparity = vecdot(by_point, t) + vecdot(by_source, source_delay * v_source)
    by_disparity = by_disparity - vecdot(by_seen, target_delay * v_target)
    columns = [-shift @ R, (cross(t[None], shift) - turn) @ R, shift, turn, by_camera.movedim(-2, 0) + through_ray]
    jacobian = torch.cat([*columns, by_readout[..., None], by_disparity[..., None]], -1)
    return Reprojection(position, valid, jacobian.movedim(0, -2))


def _to_tokens(position: Tensor, grid: tuple[int, ...], tokens: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    scale = position.new_tensor([tokens[1] / grid[1], tokens[0] / grid[0]])
    return (position + 0.5) * scale - 0.5, scale


def embedding_corners(field: Tensor, source: Tensor, target: Tensor, positions: Tensor) -> Tensor:
    """The differentiable twin of `quorum.ba.embedding_corners`."""
    grid, tokens = positions.shape[2:], field.shape[1:3]
    own = functional.normalize(functional.interpolate(field.movedim(-1, 1), grid, mode="bilinear"), dim=1)
    at, _ = _to_tokens(positions.movedim(1, -1), grid, tokens)
    x, y = (at[..., axis].clamp(0, tokens[1 - axis] - 2).long() for axis in (0, 1))
    z = [field[target.to(x.device)[:, None, None], y + down, x + right] for down in (0, 1) for right in (0, 1)]
    dots = [vecdot(own[source].movedim(1, -1), corner) for corner in z]
    gram = [vecdot(z[a], z[b]) for a in range(4) for b in range(a + 1, 4)]
    planes = torch.stack([x.to(field), y.to(field), *dots, *gram], 1)
    value, _ = cosine(Embedding(planes, (tokens[0], tokens[1]), 1.0), _planes_last(positions))
    return torch.cat([planes, value.view_as(planes[:, :1])], 1)


def cosine(embedding: Embedding, position: Tensor) -> tuple[Tensor, Tensor]:
    """Return each cell's cosine (edges, cells) with the target's field at `position`, and its gradient there."""
    corner, dots, upper = _planes_last(embedding.corners[:, :12]).split([2, 4, 6], -1)
    at, scale = _to_tokens(position, embedding.corners.shape[2:], embedding.tokens)
    within = (at - corner).clamp(-0.5, 1.5)
    fx, fy = within.unbind(-1)
    blend = torch.stack([(1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy], -1)
    a, b = torch.triu_indices(4, 4, 1, device=blend.device)
    gram_blend = blend.index_add(-1, a, upper * blend[..., b]).index_add(-1, b, upper * blend[..., a])
    norm = (vecdot(blend, gram_blend) + 1e-6).clamp(min=1e-6).sqrt()
    value = vecdot(blend, dots) / norm
    d0, d1, d2, d3 = ((dots - (value / norm)[..., None] * gram_blend) / norm[..., None]).unbind(-1)
    gradient = torch.stack([(1 - fy) * (d1 - d0) + fy * (d3 - d2), (1 - fx) * (d2 - d0) + fx * (d3 - d1)], -1)
    return value, gradient * scale * (within == at - corner)


class Formulation:
    """The differentiable backend. It works in the dtype of the disparities."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def _terms(self, seen: Reprojection) -> tuple[Tensor, Tensor, Tensor]:
        """Return each cell's cost, and its gradient (2) and curvature (2, 2) in the reprojected position."""
        problem = self.problem
        weight, alpha = (problem.per_cell(value).flatten(1) for value in (problem.weight, problem.alpha))
        information = _planes_last(problem.information)[..., [0, 1, 1, 2]].unflatten(-1, (2, 2))
        confidence = 0.5 * (information[..., 0, 0] + information[..., 1, 1])
        residual = seen.position - _planes_last(problem.matches)
        pull = vecdot(information, residual[..., None, :])
        squared = torch.where(
            seen.valid, vecdot(residual, pull) / problem.sigma**2, confidence * INVALID_SQUARED_RESIDUAL
        )
        cost, robust = barron(squared, alpha)
        w = (seen.valid * weight * robust / problem.sigma**2)[..., None]
        cost, gradient, curvature = weight * cost, w * pull, w[..., None] * information
        if (embedding := problem.embedding) is not None:
            value, rise = cosine(embedding, seen.position)
            r = torch.where(seen.valid, 1 - value, 1)
            extra, robust = barron((r / embedding.sigma) ** 2, alpha)
            share = embedding.weight * weight * confidence
            w = (seen.valid * share * robust / embedding.sigma**2)[..., None]
            cost, gradient = cost + share * extra, gradient - w * r[..., None] * rise
            curvature = curvature + (w * rise)[..., None] * rise[..., None, :]
        return cost, gradient, curvature

    def linearise(self, state: State) -> Linearisation:
        """Return the normal equations at `state`."""
        problem = self.problem
        seen = reprojection(state, problem.source, problem.target, problem.matches)
        cost, gradient, curvature = self._terms(seen)
        weighted, jacobian = curvature @ seen.jacobian, seen.jacobian[..., :18]
        hessian = torch.einsum("ecai,ecaj->eij", jacobian, weighted[..., :18])
        slopes = torch.einsum("ecai,eca->ei", jacobian, gradient)
        last_row = torch.cat([slopes, cost.sum(1, keepdim=True)], 1)
        blocks = torch.cat([torch.cat([hessian, slopes[..., None]], 2), last_row[:, None]], 1)

        by_disparity = seen.jacobian[..., 18]
        rows = torch.einsum("ecai,eca->eic", torch.cat([weighted, gradient[..., None]], -1), by_disparity)
        source = problem.source.to(rows.device)
        total = rows.new_zeros(len(state.disparity), *rows.shape[1:]).index_add(0, source, rows)
        coupling = torch.cat([rows[:, 6:12], total[:, :6], total[:, 12:18]])
        return Linearisation(blocks.double(), coupling, total[:, 18], total[:, 19])

    def eliminate(self, coupling: Tensor, variance: Tensor, slope: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
        """Return the Schur complement's block for each pair of couplings."""
        left, right, keyframe = pairs
        columns = torch.cat([coupling[right], slope[keyframe, None]], 1)
        return ((coupling[left] * variance[keyframe, None]) @ columns.mT).double()
