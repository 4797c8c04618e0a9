"""The layout of NICE-SLAM's Replica renders."""

from pathlib import Path
from typing import NamedTuple

from quorum.errors import QuorumError
from quorum.sources.images import list_images

RESULTS, POSES, CAMERA = "results", "traj.txt", "cam_params.json"
FRAME_PREFIX, DEPTH_PREFIX = "frame", "depth"


class Geometry(NamedTuple):
    """The files of a scene that `quorum.run` takes under the same names."""

    intrinsics: Path
    depth: Path
    poses: Path


def is_scene(folder: Path) -> bool:
    """Tell whether a folder has Replica's colour frames."""
    return any((folder / RESULTS).glob(f"{FRAME_PREFIX}*.jpg"))


def list_frames(scene: Path) -> list[tuple[float, Path]]:
    """Return the times and files of a scene's colour frames."""
    return list_images(scene / RESULTS, FRAME_PREFIX)


def find_camera(scene: Path) -> Path | None:
    """Return the calibration in a scene's folder or beside it."""
    return next((path for path in (scene / CAMERA, scene.resolve().parent / CAMERA) if path.is_file()), None)


def geometry(scene: Path) -> Geometry:
    """Return where a scene's true calibration, depth and poses are."""
    if (camera := find_camera(scene)) is None:
        raise QuorumError(f"there is no {CAMERA} in {scene} or beside it")
    return Geometry(camera, scene / RESULTS, scene / POSES)
