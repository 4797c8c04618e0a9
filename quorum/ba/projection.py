"""Where each source cell lands in each edge's target, and how that changes. Cells are the last axis throughout."""

import torch
from torch import Tensor
from torch.nn import functional

from quorum.ba.problem import State
from quorum.geometry.camera import MIN_RADIAL_SLOPE, pixel_grid, radial, unproject
from quorum.geometry.pose import generators, inverse

MIN_DEPTH_RATIO = 0.05
MAX_SQUARED_RADIUS = 16


def twist_of(matrix: Tensor) -> Tensor:
    """Return the twists (..., 6) of matrices (..., 4, 4) in the span of the generators."""
    basis = generators().flatten(1).to(matrix)
    return matrix.flatten(-2) @ basis.T / basis.square().sum(1)


def _radial(plane: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the squared radius of image-plane points (..., 2, cells), the lens's factor there, and its slope."""
    squared = (plane * plane).sum(-2, keepdim=True).clamp(max=MAX_SQUARED_RADIUS)
    return squared, *radial(squared, intrinsics)


def _by_plane(plane: Tensor, factor: Tensor, slope: Tensor, intrinsics: Tensor) -> Tensor:
    """Return the derivative (..., 2, 2, cells) of the pixel in the image-plane point."""
    bend = (2 * intrinsics[:2, None] * plane * slope).unsqueeze(-2) * plane.unsqueeze(-3)
    return bend.addcmul(factor.unsqueeze(-2), intrinsics[:2].diag()[..., None])


def _by_camera(plane: Tensor, squared: Tensor, factor: Tensor, intrinsics: Tensor) -> Tensor:
    """Return the derivative (..., 2, 5, cells) of the pixel in log focal, cx, cy, k1 and k2."""
    scaled, eye = intrinsics[:2, None] * plane, torch.eye(2).to(plane)[..., None]
    bent = squared * scaled
    return torch.stack([factor * scaled, eye[0].expand_as(plane), eye[1].expand_as(plane), bent, squared * bent], -2)


class Reprojection:
    """Each source cell in each edge's target, for a rolling shutter that saw it at `matches` (edges, 2, h, w)."""

    def __init__(self, state: State, source: Tensor, target: Tensor, matches: Tensor) -> None:
        like = state.disparity
        height, width = like.shape[1:]
        intrinsics = self.intrinsics = state.intrinsics.to(like)
        self.T_target_source = state.poses[target] @ inverse(state.poses[source])
        self.R, self.t = self.T_target_source[:, :3].to(like).split([3, 1], 2)
        cells = state.stride * pixel_grid(height, width).flatten(0, 1).to(like)
        rays = self.rays = unproject(cells, intrinsics).T.contiguous()
        self.disparity = like.flatten(1).index_select(0, source.to(like.device))[:, None]

        self.rolling = state.velocities is not None
        if state.velocities is not None:
            motion = torch.tensordot(state.velocities.to(like), generators().to(like)[:, :3], 1)
            (self.w_source, self.v_source), (self.w_target, self.v_target) = (
                motion[frames].split([3, 1], 2) for frames in (source, target)
            )
            axis = 0 if height > width else 1  # sensors sweep their shorter side
            self.source_time, self.target_time = (
                ((at + 0.5) / (state.stride * min(height, width)) - 0.5).clamp(-0.5, 0.5)
                for at in (cells[:, axis], matches.flatten(2)[:, axis, None])
            )
            self.source_sweep = self.w_source @ rays.expand(len(source), -1, -1) + self.v_source * self.disparity
            rays = rays + intrinsics[6] * self.source_time * self.source_sweep
        seen = self.point = self.R @ rays.expand(len(source), -1, -1) + self.t * self.disparity
        if self.rolling:
            self.target_sweep = self.w_target @ self.point + self.v_target * self.disparity
            seen = self.point - intrinsics[6] * self.target_time * self.target_sweep

        across, depth = seen.split([2, 1], 1)
        self.nearness = depth.clamp(min=MIN_DEPTH_RATIO).reciprocal()
        self.plane = across * self.nearness
        self.squared, self.factor, self.slope = _radial(self.plane, intrinsics)
        self.planes = self.factor * self.plane * intrinsics[:2, None] + intrinsics[2:4, None]  # (edges, 2, cells)
        with torch.no_grad():
            unfolded = torch.minimum(self.factor, self.factor + 2 * self.squared * self.slope) > MIN_RADIAL_SLOPE
            self.valid = ((depth > MIN_DEPTH_RATIO) & (self.squared < MAX_SQUARED_RADIUS) & unfolded)[:, 0]

    def derivatives(self, *, camera: bool) -> tuple[Tensor, Tensor]:
        """Return the derivatives of `planes` in an edge's own parameters, and in the disparity.

        The first is (edges, 2, n, cells) over the relative pose and, if asked for, the camera.
        """
        intrinsics = self.intrinsics
        by_across = _by_plane(self.plane, self.factor, self.slope, intrinsics) * self.nearness[:, None]
        by_point = by_seen = torch.cat([by_across, -(by_across * self.plane[:, None]).sum(2, keepdim=True)], 2)
        if self.rolling:
            source_delay, target_delay = intrinsics[6] * self.source_time, intrinsics[6] * self.target_time[:, None]
            by_point = by_seen - target_delay * (self.w_target.mT[:, None] @ by_seen)
            along = self.t + source_delay * (self.R @ self.v_source)
            by_disparity = (by_point * along[:, None] - by_seen * (target_delay * self.v_target[:, None])).sum(2)
        else:
            by_disparity = (by_point * self.t[:, None]).sum(2)
        (x, y, z), (a, b, c) = self.point[:, None].split(1, 2), by_point.split(1, 2)
        columns = [by_point * self.disparity[:, None], y * c - z * b, z * a - x * c, x * b - y * a]
        if camera:
            by_ray = by_source = self.R.mT[:, None] @ by_point
            by_readout = torch.zeros_like(a)
            if self.rolling:
                by_ray = by_source + source_delay * (self.w_source.mT[:, None] @ by_source)
                early, late = self.source_time * self.source_sweep, self.target_time * self.target_sweep
                by_readout = (by_source * early[:, None] - by_seen * late[:, None]).sum(2, keepdim=True)
            (by_x, by_y, _), (ray_x, ray_y) = by_ray.split(1, 2), self._rays_by_camera()
            direct = _by_camera(self.plane, self.squared, self.factor, intrinsics)
            columns += [direct + by_x * ray_x + by_y * ray_y, by_readout]
        return torch.cat(columns, 2), by_disparity

    def _rays_by_camera(self) -> Tensor:
        """Return the derivative (2, 5, cells) of the rays, which must go on meeting their cells."""
        plane = self.rays[:2]
        squared, factor, slope = _radial(plane, self.intrinsics)
        by_plane = _by_plane(plane, factor, slope, self.intrinsics)
        by_camera = _by_camera(plane, squared, factor, self.intrinsics)
        return -torch.linalg.solve(by_plane.movedim(-1, 0), by_camera.movedim(-1, 0)).movedim(0, -1).contiguous()

    def lift(self, parameters: int) -> Tensor:
        """Return the map (edges, n, 18) from a step of [source, target, camera] to an edge's own n parameters."""
        T = self.T_target_source[:, None]
        adjoint = twist_of(T @ generators().to(T) @ inverse(T)).mT
        own = torch.eye(parameters, 12).to(T).expand(len(T), -1, -1)
        return torch.cat([functional.pad(-adjoint, (0, 0, 0, parameters - 6)), own], 2)

    @property
    def position(self) -> Tensor:
        """The positions as (edges, cells, 2)."""
        return self.planes.mT

    @property
    def jacobian(self) -> Tensor:
        """Their derivatives (edges, cells, 2, 19) over [source, target, camera, disparity]."""
        own, by_disparity = self.derivatives(camera=True)
        return torch.cat([self.lift(12).to(own).mT[:, None] @ own, by_disparity[:, :, None]], 2).movedim(-1, 1)
