"""The text files of the TUM RGB-D layout: frame lists and trajectories."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quorum.errors import QuorumError
from quorum.geometry.pose import from_vectors, to_vectors
from quorum.sources.text import read_text

FRAME_LIST = "rgb.txt"
COLUMNS = "timestamp tx ty tz qx qy qz qw"
SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
QUATERNION_TOLERANCE = 0.05  # files round to a few digits; more than this means other columns


def read_frame_list(path: Path) -> list[tuple[float, Path]]:
    """Return the timestamp and file of each `timestamp filename` line, in the order listed."""
    entries = []
    for place, fields in rows(path, max_splits=1):
        if len(fields) != 2:
            raise QuorumError(f"{place}: expected a timestamp and a file name, found {fields[0][:40]!r}")
        entries.append((number(fields[0], place), path.parent / fields[1].replace("\\", "/")))
    if not entries:
        raise QuorumError(f"{path} lists no frames")
    return entries


def read_trajectory(path: Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the timestamps (n,) and poses `T_world_camera` (n, 4, 4) of a trajectory, in the order listed."""
    values = []
    for place, fields in rows(path):
        if len(fields) != len(COLUMNS.split()):
            raise QuorumError(f"{place}: expected `{COLUMNS}` with decimal points, found {len(fields)} values")
        values.append([number(field, place) for field in fields])
        if abs(math.hypot(*values[-1][4:]) - 1) > QUATERNION_TOLERANCE:
            raise QuorumError(f"{place}: qx qy qz qw is not a unit quaternion")
    if not values:
        return np.empty(0), np.empty((0, 4, 4))
    table = np.array(values)
    return table[:, 0], from_vectors(table[:, 1:])


def write_trajectory(path: Path, timestamps: NDArray[np.float64], poses: NDArray[np.float64]) -> None:
    """Write timestamps (n,) and poses `T_world_camera` (n, 4, 4)."""
    vectors = to_vectors(poses) if len(poses) else np.empty((0, 7))
    np.savetxt(path, np.column_stack([timestamps, vectors]), fmt=["%.6f"] + ["%.9f"] * 7, header=COLUMNS)


def rows(path: Path, max_splits: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Yield where each data line is, and its fields."""
    for index, line in enumerate(read_text(path).split("\n"), 1):
        content = re.sub(r"(^|\s)#.*", "", line.replace('"', "")).strip().rstrip(",; \t")
        if content:
            yield f"{path}, line {index}", SEPARATOR.split(content, maxsplit=max_splits)


def number(text: str, place: str) -> float:
    """Return a field as a finite number."""
    try:
        value = float(text)
    except ValueError:
        raise QuorumError(f"{place}: {text[:40]!r} is not a number; headers and comments start with #") from None
    if not math.isfinite(value):
        raise QuorumError(f"{place}: {text[:40]!r} is not a finite number")
    return value
