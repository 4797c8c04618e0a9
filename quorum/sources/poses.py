"""Poses from another system, paired with the colour frames."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from quorum.errors import QuorumError
from quorum.geometry.pose import from_twist, inverse, is_rigid, to_twist
from quorum.sources.source import Frame
from quorum.sources.tum import number, read_trajectory, rows

SAME_TIME = 0.002  # seconds; files round their timestamps
MAX_GAP = 0.25  # seconds across which poses are interpolated


class GivenPoses:
    """A TUM trajectory, read at the frames' times, or one row-major 4x4 or 3x4 matrix per line and frame.

    Times that count the `frames` in whole numbers are no clock, and those poses go by order too.
    """

    def __init__(self, path: Path, frames: int | None = None) -> None:
        self.path = path
        first = next(rows(path), None)
        if first is None:
            raise QuorumError(f"{path} lists no poses")
        self.span: tuple[float, float] | None = None  # of the times; without them the poses go by order
        if len(first[1]) not in (12, 16):
            times, poses = read_trajectory(path)
            self._times, order = np.unique(times, return_index=True)
            self._poses = poses[order]
            if not (len(self) == frames and self._times[0] in (0, 1) and (np.diff(self._times) == 1).all()):
                self.span = self._times[0] - SAME_TIME, self._times[-1] + SAME_TIME
        else:
            self._poses = np.stack([_matrix(place, fields) for place, fields in rows(path)])

    def __len__(self) -> int:
        return len(self._poses)

    def of(self, frame: Frame) -> NDArray[np.float64] | None:
        """Return a frame's T_world_camera, or None if the file has none near its time."""
        if self.span is None:
            return self._poses[frame.position] if frame.position < len(self) else None
        times, after = self._times, int(np.searchsorted(self._times, frame.timestamp))
        if 0 < after < len(self) and times[after] - times[after - 1] <= MAX_GAP:
            start, end = torch.from_numpy(self._poses[after - 1 : after + 1])
            share = (frame.timestamp - times[after - 1]) / (times[after] - times[after - 1])
            return (start @ from_twist(float(share) * to_twist(inverse(start) @ end))).numpy()
        nearest = int(np.abs(times - frame.timestamp).argmin())
        return self._poses[nearest] if abs(times[nearest] - frame.timestamp) <= SAME_TIME else None


def _matrix(place: str, fields: list[str]) -> NDArray[np.float64]:
    matrix = np.eye(4)
    if len(fields) not in (12, 16):
        raise QuorumError(f"{place}: expected the 12 or 16 values of a matrix, found {len(fields)}")
    matrix.flat[: len(fields)] = [number(field, place) for field in fields]
    if not is_rigid(matrix):
        raise QuorumError(f"{place}: not a rigid pose, written row by row")
    return matrix
