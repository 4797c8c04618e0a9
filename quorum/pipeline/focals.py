"""The file of a run that gives each tracked frame's focal length."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quorum.errors import QuorumError
from quorum.geometry import Camera
from quorum.geometry.zoom import Zooms


def write_focals(path: Path, numbers: NDArray[np.int64], factors: list[float], camera: Camera) -> None:
    """Write a row for each frame: its number in the input, its zoom, and its fx in the source's pixels."""
    table = np.column_stack([numbers, factors, camera.fx * np.array(factors)])
    np.savetxt(path, table, ["%d", "%.9g", "%.2f"], header="frame zoom fx")


def read_zooms(path: Path, frames: NDArray[np.int64]) -> Zooms:
    """Return the zooms of a run's tracked `frames`. Releases 0.1 and 0.2 followed none, and wrote no such file."""
    if not len(frames) or not path.is_file():
        return Zooms()
    try:
        factors = np.loadtxt(path, usecols=1).reshape(len(frames))
    except ValueError:
        factors = np.zeros(1)
    if not (np.isfinite(factors) & (factors > 0)).all():
        raise QuorumError(f"the run in {path.parent} is damaged: {path.name} does not fit it")
    return Zooms(dict(zip(frames[factors != 1].tolist(), factors[factors != 1].tolist(), strict=True)))
