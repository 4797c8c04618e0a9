"""The map as a coloured point cloud."""

from pathlib import Path

import numpy as np

from quorum.errors import QuorumError
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import Run

FILE_NAME = "map.ply"
VERTEX = np.dtype([("position", "<f4", 3), ("colour", "u1", 3)])
HEADER = """ply
format binary_little_endian 1.0
element vertex {count}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
end_header
"""


def export_ply(run: Run, folder: str | Path, overwrite: bool = False) -> Path:
    """Write `map.ply`, in the trajectory's frame, and return its path."""
    folder = Path(folder)
    check_writable(folder, [FILE_NAME], overwrite)
    xyz, rgb = run.map.points()
    if not len(xyz):
        raise QuorumError("the map has no points: depth needs a camera that moves, not one that only turns")
    vertices = np.empty(len(xyz), VERTEX)
    vertices["position"], vertices["colour"] = np.asarray(xyz), np.asarray(rgb)
    with staged(folder, [FILE_NAME]) as scratch:
        (scratch / FILE_NAME).write_bytes(HEADER.format(count=len(vertices)).encode() + vertices.tobytes())
    return folder / FILE_NAME
