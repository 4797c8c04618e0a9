"""Checking what is handed to a session, and bringing it to the size at which it is tracked."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.config import Config
from quorum.errors import QuorumError
from quorum.geometry.pose import is_rigid
from quorum.matching import CELL

MIN_SIDE = 64
MAX_DEPTH = 10_000.0  # metres


def working_size(config: Config, size: tuple[int, int]) -> tuple[int, int]:
    """Return the width and height at which frames of this size are tracked."""
    width, height = size
    scale = min(1.0, math.sqrt(config.tracking.pixels / max(width * height, 1)))
    return CELL * round(scale * width / CELL), CELL * round(scale * height / CELL)


def trackable(config: Config, size: tuple[int, int]) -> tuple[int, int]:
    """Return a width and height, or raise if frames of that size cannot be tracked."""
    if min(*size, *working_size(config, size)) < MIN_SIDE:
        raise QuorumError(
            f"{size[0]}x{size[1]} frames are too small or narrow: each side needs {MIN_SIDE} working pixels"
        )
    return size


def check_frame(
    image: NDArray[np.uint8], timestamp: float, depth: NDArray[np.floating] | None, pose: NDArray[np.float64] | None
) -> None:
    """Raise unless these are what `Session.track` takes."""
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise QuorumError(f"a frame must be uint8 RGB of shape (height, width, 3), not {image.dtype} {image.shape}")
    if not math.isfinite(timestamp):
        raise QuorumError(f"a timestamp must be a finite number of seconds, not {timestamp}")
    if depth is not None and (depth.ndim != 2 or depth.dtype.kind != "f"):
        raise QuorumError(f"depth must be floats in metres of shape (height, width), not {depth.dtype} {depth.shape}")
    if pose is not None and not is_rigid(np.asarray(pose)):
        raise QuorumError("a given pose must be a rigid 4x4 matrix")


def shrunk(
    image: NDArray[np.uint8], depth: NDArray[np.floating] | None, size: tuple[int, int]
) -> tuple[NDArray[np.uint8], Tensor | None]:
    """Return copies of a frame and of its depth at this width and height, with 0 where depth is not valid."""
    working = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
    if depth is None:
        return working, None
    # Averaging would invent surfaces between near and far.
    small = cv2.resize(depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return working, torch.from_numpy(np.where((small > 0) & (small < MAX_DEPTH), small, np.float32(0)))
