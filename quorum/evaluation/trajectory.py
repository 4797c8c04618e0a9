"""Absolute trajectory error."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from quorum.errors import QuorumError
from quorum.geometry.registration import nearest_rotation

Array = NDArray[np.float64]
Trajectory = tuple[Array, Array]  # timestamps (n,) and T_world_camera (n, 4, 4)

MAX_GAP_S = 0.02
MIN_POSES = 3  # a similarity maps any two points exactly
MIN_TRUE_SPREAD_M = 1e-4  # the last digit of TUM's ground truth
MIN_ESTIMATED_SPREAD = 1e-9


@dataclass(frozen=True)
class Score:
    """A figure that the paths do not determine is None, and `notes` says why."""

    ate_cm: float | None  # RMSE after a similarity
    ate_rigid_cm: float  # RMSE after a rigid motion
    scale: float | None  # from estimate to truth
    rotation_deg: float  # RMS after one constant rotation
    tracked: float  # share of the frames that have a pose
    notes: list[str]
    truth: Array  # (m, 3) positions that were compared
    aligned: Array  # (m, 3) the estimates of those, in the truth's frame

    def to_json(self) -> dict[str, Any]:
        """Return the figures without the paths."""
        figures = {key: value for key, value in vars(self).items() if not isinstance(value, np.ndarray)}
        return figures | {"matched": len(self.truth)}


def score_trajectory(estimate: Trajectory, truth: Trajectory, frame_times: Array) -> Score:
    """Score each estimated pose against the nearest true one within 20 ms."""
    if not len(estimate[0]):
        raise QuorumError("the estimate has no poses")
    ours, theirs = associate(estimate[0], truth[0])
    if not len(ours):
        raise QuorumError(f"no pose is within {1000 * MAX_GAP_S:.0f} ms of the ground truth; are the clocks the same?")
    poses, true_poses = estimate[1][ours], truth[1][theirs]
    target = true_poses[:, :3, 3]
    centre = target.mean(0)
    centred, true_centred = poses[:, :3, 3] - poses[:, :3, 3].mean(0), target - centre
    rotated = centred @ nearest_rotation(torch.from_numpy(true_centred.T @ centred)).numpy().T
    true_spread = np.linalg.svd(true_centred, compute_uv=False) / np.sqrt(len(target))

    notes, scale, ate, aligned = [], None, None, rotated
    if len(target) < MIN_POSES:
        notes.append(f"ATE and scale are undefined: fewer than {MIN_POSES} poses have ground truth")
    elif true_spread[0] < MIN_TRUE_SPREAD_M:
        notes.append("ATE and scale are undefined: the true camera does not move, so any path shrinks onto it")
    else:
        if _rms(centred) < MIN_ESTIMATED_SPREAD:
            notes.append("scale is undefined: the estimated camera does not move")
        else:
            scale = float((rotated * true_centred).sum() / np.square(rotated).sum())
            aligned = scale * rotated
        if true_spread[1] < MIN_TRUE_SPREAD_M:
            notes.append("the alignment's roll is undefined: the true path is straight; no figure depends on it")
        ate = 100 * _rms(aligned - true_centred)

    offsets = Rotation.from_matrix(true_poses[:, :3, :3] @ poses[:, :3, :3].transpose(0, 2, 1))
    rotation = _rms((offsets * offsets.mean().inv()).as_rotvec(degrees=True))
    tracked = len(associate(frame_times, estimate[0])[0]) / len(frame_times)
    return Score(ate, 100 * _rms(rotated - true_centred), scale, rotation, tracked, notes, target, aligned + centre)


def associate(times: Array, reference: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the times that have a reference time within 20 ms, and of the nearest of those."""
    if not len(reference):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    order = np.argsort(reference, kind="stable")
    after = np.searchsorted(reference[order], times)
    candidates = order[np.clip([after - 1, after], 0, len(order) - 1)]
    gaps = np.abs(reference[candidates] - times)
    matched = np.flatnonzero(gaps.min(0) <= MAX_GAP_S)
    return matched, candidates[gaps.argmin(0)[matched], matched]


def _rms(vectors: Array) -> float:
    return float(np.sqrt(np.square(vectors).sum(1).mean()))
