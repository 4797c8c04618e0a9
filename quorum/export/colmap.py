"""A sparse model in COLMAP's binary format, with its images and masks."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quorum.errors import QuorumError
from quorum.export.capture import COLMAP_INDEX, Capture
from quorum.export.corners import follow_corners
from quorum.export.ply import write_ply
from quorum.export.triangulation import triangulate
from quorum.geometry.pose import inverse, to_vectors
from quorum.pipeline.result import Run

MODEL = Path(COLMAP_INDEX).parent
# COLMAP would do without rigs and frames, and splatting trainers make the PLY themselves. But both prefer such a file
# to the rest once it exists, so one that a reader had added would outlive the model that it describes.
FILES = ("cameras.bin", "rigs.bin", "frames.bin", "points3D.bin", "points3D.ply", "images.bin")
PINHOLE, CAMERA_SENSOR = 1, 0
HALF_PIXEL = 0.5  # COLMAP counts from the corner of the first pixel, and QUORUM from its centre
POINT_2D = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])


def export_colmap(
    run: Run,
    folder: str | Path,
    overwrite: bool = False,
    *,
    source: str | Path | None = None,
    every: int | None = None,
    segment: int | None = None,
    from_map: bool = False,
) -> Path:
    """Write `sparse/0`, `images` and `masks`, and return the folder. `Capture` explains the options."""
    folder, capture = Path(folder), Capture(run, source, every, segment, from_map)
    with capture.staged(folder, [(MODEL / name).as_posix() for name in FILES], overwrite) as scratch:
        found = np.concatenate(list(follow_corners(capture.write(scratch))))
        points, observations = triangulate(found, capture.cameras, capture.poses.numpy())
        if not len(points):
            raise QuorumError(
                f"no point could be triangulated from {len(capture.frames)} images: "
                "they need texture, overlap and a camera that moves"
            )
        _write_cameras(scratch / MODEL, capture)
        _write_points(scratch / MODEL, points, observations, _write_images(scratch / MODEL, capture, observations))
    return folder


def _camera_ids(capture: Capture) -> list[int]:
    ids = {camera: number for number, camera in enumerate(dict.fromkeys(capture.cameras), 1)}
    return [ids[camera] for camera in capture.cameras]


def _write_cameras(model: Path, capture: Capture) -> None:
    """Write the cameras, each a rig of its own."""
    distinct = dict(zip(_camera_ids(capture), capture.cameras, strict=True))
    cameras = [
        struct.pack("<IiQQ4d", number, PINHOLE, c.width, c.height, c.fx, c.fy, c.cx + HALF_PIXEL, c.cy + HALF_PIXEL)
        for number, c in distinct.items()
    ]
    rigs = [struct.pack("<IIiI", number, 1, CAMERA_SENSOR, number) for number in distinct]
    for name, records in (("cameras.bin", cameras), ("rigs.bin", rigs)):
        (model / name).write_bytes(struct.pack("<Q", len(records)) + b"".join(records))


def _write_images(model: Path, capture: Capture, observations: NDArray[Any]) -> NDArray[np.uint32]:
    """Write the images, each a frame of its own, and return each observation's index in its image."""
    poses = to_vectors(inverse(capture.poses).numpy())[:, [6, 3, 4, 5, 0, 1, 2]]
    counts = np.bincount(observations["image"], minlength=len(poses))
    groups = np.split(np.argsort(observations["image"], kind="stable"), counts.cumsum()[:-1])
    indices = np.empty(len(observations), np.uint32)
    with (model / "images.bin").open("wb") as images, (model / "frames.bin").open("wb") as frames:
        for file in (images, frames):
            file.write(struct.pack("<Q", len(poses)))
        rows = zip(capture.names, _camera_ids(capture), poses, groups, strict=True)
        for number, (name, camera, pose, own) in enumerate(rows, 1):
            indices[own], listed = np.arange(len(own)), np.empty(len(own), POINT_2D)
            listed["pixel"], listed["point"] = observations["pixel"][own] + HALF_PIXEL, observations["point"][own] + 1
            images.write(struct.pack("<I7dI", number, *pose, camera) + name.encode() + b"\0")
            images.write(struct.pack("<Q", len(own)) + listed.tobytes())
            frames.write(struct.pack("<II7dIiIQ", number, camera, *pose, 1, CAMERA_SENSOR, camera, number))
    return indices


def _write_points(model: Path, points: NDArray[Any], observations: NDArray[Any], indices: NDArray[np.uint32]) -> None:
    elements = np.stack([observations["image"] + 1, indices], 1, dtype="<u4", casting="unsafe")
    with (model / "points3D.bin").open("wb") as file:
        file.write(struct.pack("<Q", len(points)))
        for number, (point, end) in enumerate(zip(points, points["length"].cumsum().tolist(), strict=True), 1):
            position, colour, error, length = point.tolist()
            file.write(struct.pack("<Q3d3BdQ", number, *position, *colour, error, length))
            file.write(elements[end - length : end].tobytes())
    normals = dict.fromkeys(("nx", "ny", "nz"), np.zeros(len(points), np.float32))  # those trainers insist on them
    write_ply(model / "points3D.ply", points["position"], points["colour"], **normals)
