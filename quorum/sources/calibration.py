"""`camera.json`."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from quorum.config.schema import CameraConfig
from quorum.errors import QuorumError
from quorum.geometry import Camera
from quorum.sources.text import read_text

# Lens terms that other tools write. Ignoring one would bend the map without any sign of why.
LENS_TERM = re.compile(r"[kps]\d|d|xi|skew|.*(dist|coeff|fisheye).*")
OTHER_PROJECTION = re.compile(r"fisheye|equidistant|equirect|kannala|omni", re.IGNORECASE)
MAX_OFF_CENTRE = 0.12  # of a side; bare numbers that are further off were most likely meant for another size


class _CameraFile(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    w: PositiveInt
    h: PositiveInt
    k1: float = 0.0
    k2: float = 0.0
    readout: float = 0.0

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, values: Any) -> Any:
        """Replica's file keeps the values under "camera"."""
        return values["camera"] if isinstance(values, dict) and isinstance(values.get("camera"), dict) else values


def same_aspect(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Tell whether one (width, height) is the other scaled, give or take the rounding of the smaller."""
    (small_width, small_height), (width, height) = sorted([a, b])
    return abs(small_width * height - small_height * width) <= max(width, height)


def read_camera(path: Path, size: tuple[int, int] | None = None) -> Camera:
    """Return the camera in a file, scaled to frames of `size` (width, height) if that is given."""
    try:
        file = _CameraFile.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise QuorumError(f"{path} is not a calibration with fx fy cx cy w h: {cause}") from error
    unsupported = [key for key, value in (file.model_extra or {}).items() if _changes_the_lens(key.lower(), value)]
    if unsupported:
        raise QuorumError(
            f"{path} sets {', '.join(unsupported)}, but the lens model has only k1 and k2; "
            "undistort the frames first, or remove those terms to accept the error"
        )
    camera = Camera(file.w, file.h, file.fx, file.fy, file.cx, file.cy, file.k1, file.k2, file.readout)
    if size is None or size == (file.w, file.h):
        return camera
    if not same_aspect(size, (file.w, file.h)):
        raise QuorumError(f"{path} calibrates {file.w}x{file.h} images, but the frames are {size[0]}x{size[1]}")
    return camera.resized(*size)


def known_camera(config: CameraConfig, size: tuple[int, int]) -> Camera | None:
    """Return the camera that the settings give for frames of this size, if they give one."""
    if config.intrinsics is None:
        return read_camera(config.calibration, size) if config.calibration else None
    if config.calibration:
        raise QuorumError("camera.intrinsics and camera.calibration are both set; keep one")
    camera = Camera(*size, *config.intrinsics)
    if max(abs(camera.cx / camera.width - 0.5), abs(camera.cy / camera.height - 0.5)) > MAX_OFF_CENTRE:
        raise QuorumError(
            f"the principal point {camera.cx:g}, {camera.cy:g} is far from the middle of these {size[0]}x{size[1]} "
            "frames: give fx,fy,cx,cy in their pixels, or a calibration file that states its image size"
        )
    return camera


def write_camera(path: Path, camera: Camera) -> None:
    """Write a file that `read_camera` accepts."""
    values = {"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy, "w": camera.width, "h": camera.height}
    values |= {"k1": camera.k1, "k2": camera.k2, "readout": camera.readout}
    path.write_text(json.dumps(values, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _changes_the_lens(key: str, value: object) -> bool:
    if key.endswith("model"):
        return bool(OTHER_PROJECTION.search(str(value)))
    return bool(LENS_TERM.fullmatch(key) and np.any(np.array(value, dtype=object)))
