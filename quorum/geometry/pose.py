"""Rigid motions as 4x4 matrices. Twists are translation then rotation; all functions broadcast."""

from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor


def generators() -> Tensor:
    """Return the six generators of SE(3), (6, 4, 4) float64."""
    result = torch.zeros(6, 4, 4, dtype=torch.float64)
    for axis in range(3):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        result[axis, axis, 3] = result[3 + axis, b, a] = 1
        result[3 + axis, a, b] = -1
    return result


@cache
def _basis(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the generators, flattened, and the identity."""
    with torch.inference_mode(False):  # cached tensors must stay usable by autograd
        return generators().flatten(1).to(device, dtype), torch.eye(4, dtype=dtype, device=device)


def from_twist(twist: Tensor) -> Tensor:
    """Return the motions (..., 4, 4) of twists (..., 6) by the Cayley map.

    It agrees with the exponential to second order, is exactly rigid, and has no branch at zero.
    """
    basis, identity = _basis(twist.dtype, twist.device)
    half = (0.5 * twist @ basis).unflatten(-1, (4, 4))
    return torch.linalg.solve_ex(identity - half, identity + half).result


def to_twist(T: Tensor) -> Tensor:
    """Invert `from_twist`, for rotations under half a turn."""
    basis, identity = _basis(T.dtype, T.device)
    half = torch.linalg.solve_ex(T + identity, T - identity).result
    return 2 * half.flatten(-2) @ basis.T / basis.square().sum(1)


def inverse(T: Tensor) -> Tensor:
    """Return `T_b_a` given `T_a_b`."""
    return torch.linalg.inv_ex(T).inverse


def turned_at(T_camera_world: Tensor, other: Tensor) -> Tensor:
    """Return a world-to-camera pose that faces as the first does, and stands where `other` does."""
    result = T_camera_world.clone()
    result[:3, 3] = result[:3, :3] @ -inverse(other)[:3, 3]
    return result


def transform(T_a_b: Tensor, points: Tensor) -> Tensor:
    """Return points (..., n, 3) of frame b in frame a."""
    return points @ T_a_b[..., :3, :3].mT + T_a_b[..., None, :3, 3]


def from_parts(rotation: ArrayLike, translation: ArrayLike) -> Tensor:
    """Return the float64 pose of a 3x3 rotation and three numbers."""
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = rotation, np.ravel(translation)
    return torch.from_numpy(T)


def is_rigid(T: NDArray[np.float64]) -> bool:
    """Tell whether a matrix is a finite 4x4 rigid motion, give or take the rounding of a text file."""
    if T.shape != (4, 4) or not np.isfinite(T).all() or not np.allclose(T[3], [0, 0, 0, 1]):
        return False
    return bool(np.allclose(T[:3, :3] @ T[:3, :3].T, np.eye(3), atol=0.01) and np.linalg.det(T[:3, :3]) > 0)


def to_vectors(T: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the rows `tx ty tz qx qy qz qw` (n, 7) of poses (n, 4, 4)."""
    return np.concatenate([T[:, :3, 3], Rotation.from_matrix(T[:, :3, :3]).as_quat(canonical=True)], 1)


def from_vectors(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Invert `to_vectors`."""
    T = np.tile(np.eye(4), (len(vectors), 1, 1))
    T[:, :3, :3], T[:, :3, 3] = Rotation.from_quat(vectors[:, 3:]).as_matrix(), vectors[:, :3]
    return T
