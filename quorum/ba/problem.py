"""What bundle adjustment is given. Distances are in grid cells, with cell centres at integers."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from quorum.geometry.pose import from_twist

MIN_DISPARITY = 1e-3


@dataclass(frozen=True)
class State:
    """The unknowns. The first `len(disparity)` frames are keyframes, and only they can be an edge's source.

    The kernels run on the device of `disparity`. The other tensors may be there or on the CPU, and stay where they are.
    """

    poses: Tensor  # (frames, 4, 4) float64 T_camera_world, at the middle row
    disparity: Tensor  # (keyframes, h, w)
    intrinsics: Tensor  # float64 `fx fy cx cy k1 k2 readout`
    velocities: Tensor | None = None  # (frames, 6) twist per second in each camera's frame; given, not solved
    stride: int = 1  # every grid holds the cells [::stride, ::stride]; positions and intrinsics stay in whole cells

    def moved(self, step: Tensor, disparity_step: Tensor | None) -> "State":
        """Apply a step (frames + 1, 6): a twist per pose, then `log focal, cx, cy, k1, k2, readout`."""
        intrinsics = torch.cat([self.intrinsics[:2] * step[-1, 0].exp(), self.intrinsics[2:] + step[-1, 1:]])
        disparity = self.disparity
        if disparity_step is not None:
            disparity = (disparity + disparity_step.view_as(disparity)).clamp(min=MIN_DISPARITY)
        return State(from_twist(step[:-1]) @ self.poses, disparity, intrinsics, self.velocities, self.stride)

    def rescaled(self, factor: float) -> "State":
        """Return the same scene, `factor` times as large."""
        poses = self.poses.clone()
        poses[:, :3, 3] *= factor
        velocities = (
            None if self.velocities is None else self.velocities * self.velocities.new_tensor([factor] * 3 + [1] * 3)
        )
        return State(poses, self.disparity / factor, self.intrinsics, velocities, self.stride)


class DisparityPrior(NamedTuple):
    """Adds Σ weight · (disparity - mean)². Both broadcast to (keyframes, h, w)."""

    mean: Tensor
    weight: Tensor | float


class CameraPrior(NamedTuple):
    """Adds Σ weight · offset² over the camera's six parameters."""

    intrinsics: Tensor  # (7)
    weight: Tensor  # (6)

    def offset(self, intrinsics: Tensor) -> Tensor:
        """Return how far `intrinsics` are from the prior, in the coordinates of a step."""
        return torch.cat([(intrinsics[:1] / self.intrinsics[:1]).log(), intrinsics[2:] - self.intrinsics[2:]])


class Embedding(NamedTuple):
    """Adds the residual 1 - cosine between a source cell's embedding and the target's at its reprojection."""

    corners: Tensor  # (edges, 13, h, w) from `embedding_corners`
    tokens: tuple[int, int]  # rows and columns of the field
    sigma: float
    weight: float = 1.0

    @property
    def cosine(self) -> Tensor:
        """The cosines (edges, h, w) at the positions for which the corners were made."""
        return self.corners[:, -1]


@dataclass(frozen=True)
class Problem:
    """The energy Σ weight · 2·barron(rᵀ·information·r / sigma², alpha) plus priors, and what may change."""

    source: Tensor  # (edges) int64 keyframe, on the CPU
    target: Tensor  # (edges) int64 frame, on the CPU
    matches: Tensor  # (edges, 2, h, w): where each source cell was found in the target, x first
    information: Tensor  # (edges, 3, h, w): xx, xy, yy
    free_poses: Tensor  # (frames) or (frames, 6) bool, on the CPU
    weight: Tensor | float = 1.0  # broadcasts to (edges, h, w)
    alpha: Tensor | float = 2.0  # Barron's shape, at most 2; broadcasts likewise
    sigma: float = 1.0
    free_disparity: bool = True  # False is the pose-only mode
    free_camera: tuple[bool, ...] = (False,) * 6  # focal, cx, cy, k1, k2, readout
    disparity_prior: DisparityPrior | None = None
    camera_prior: CameraPrior | None = None
    embedding: Embedding | None = None
    # (keyframes, h, w), in units of the information: shortens each disparity's step, and leaves the minimum in place
    disparity_damping: Tensor | None = None

    def per_cell(self, value: Tensor | float) -> Tensor:
        """Return `value` as an (edges, h, w) tensor like the matches."""
        like = self.matches[:, 0]
        return torch.as_tensor(value, dtype=like.dtype, device=like.device).expand_as(like)


class Linearisation(NamedTuple):
    """Half the Gauss-Newton Hessian and gradient of the edge terms."""

    blocks: Tensor  # (edges, 19, 19) float64 over [source, target, camera, residual]; the last entry is the cost
    coupling: Tensor  # (edges + 2·keyframes, 6, cells) with the source's disparities: targets, sources, camera
    curvature: Tensor  # (keyframes, cells)
    slope: Tensor  # (keyframes, cells)


class Backend(Protocol):
    """The per-cell work of one problem."""

    def linearise(self, state: State) -> Linearisation:
        """Return the normal equations at `state`. The next call may overwrite them."""

    def eliminate(self, coupling: Tensor, variance: Tensor, slope: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
        """Return coupling[left] · variance · [coupling[right], slope]ᵀ, (pairs, 6, 7) float64.

        `pairs` holds the indices left, right and keyframe. The last column counts only where left and right are equal.
        """
