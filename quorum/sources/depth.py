"""A depth sensor's images, paired with the colour frames."""

import json
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from quorum.errors import QuorumError
from quorum.sources import replica
from quorum.sources.calibration import same_aspect
from quorum.sources.images import UNIX_TIME, list_images
from quorum.sources.source import Frame
from quorum.sources.text import read_text
from quorum.sources.tum import read_frame_list

DEPTH_LIST = "depth.txt"
TUM_UNITS, MILLIMETRES = 5000.0, 1000.0
MAX_DELAY = 0.02  # seconds between a frame and its depth


class DepthImages:
    """A TUM `depth.txt`, or a folder of images, registered to the colour camera.

    `units` is the value of one metre; by default that of the layout.
    """

    def __init__(self, path: Path, size: tuple[int, int], units: float | None = None) -> None:
        self.path, self._size = path, size
        listing = path if path.is_file() else path / DEPTH_LIST
        if not path.exists():
            raise QuorumError(f"{path}: no such file or folder")
        if listing.is_file():
            entries, usual, timed = sorted(read_frame_list(listing)), TUM_UNITS, True
        elif replica.is_scene(scene := path.parent if path.name == replica.RESULTS else path):
            entries, timed = list_images(scene / replica.RESULTS, replica.DEPTH_PREFIX), False
            usual = units or _replica_units(replica.geometry(scene).intrinsics)
        elif (listed := _listed_in(path)) is not None:
            entries, usual, timed = listed, TUM_UNITS, True
        else:
            entries, usual = list_images(path), MILLIMETRES
            timed = all(UNIX_TIME.fullmatch(file.stem) for _, file in entries)
        self._times, self._files = np.array([time for time, _ in entries]), [file for _, file in entries]
        self.span = (
            (self._times[0] - MAX_DELAY, self._times[-1] + MAX_DELAY) if timed else None
        )  # else it goes by order
        self._units, self._float_units = units or usual, units or 1.0
        self._read(self._files[0])  # what is not depth is refused before any work

    def __len__(self) -> int:
        return len(self._files)

    def of(self, frame: Frame) -> NDArray[np.float32] | None:
        """Return a frame's z in metres, 0 where the sensor has none, or None if it has no depth image."""
        index = frame.position
        if self.span is not None:
            index = int(np.abs(self._times - frame.timestamp).argmin())
            if abs(self._times[index] - frame.timestamp) > MAX_DELAY:
                return None
        return self._read(self._files[index]) if index < len(self) else None

    def _read(self, path: Path) -> NDArray[np.float32]:
        if not path.is_file():
            raise QuorumError(f"the depth image {path} is missing")
        data = np.fromfile(path, np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
        if image is None or image.ndim != 2 or image.dtype == np.uint8:
            raise QuorumError(f"{path} is not a depth image, which has one channel of 16-bit integers or of floats")
        if not same_aspect(size := (image.shape[1], image.shape[0]), self._size):
            raise QuorumError(
                f"{path} is {size[0]}x{size[1]}, but the frames are {self._size[0]}x{self._size[1]}: "
                "depth must be registered to the colour camera"
            )
        if image.dtype == np.uint16:
            image[image == np.iinfo(np.uint16).max] = 0  # some sensors' mark for no return
        return image.astype(np.float32) / np.float32(self._float_units if image.dtype.kind == "f" else self._units)


def _listed_in(folder: Path) -> list[tuple[float, Path]] | None:
    """Return the entries of the TUM list that describes this folder, if there is one."""
    listing = folder.resolve().parent / DEPTH_LIST
    entries = sorted(read_frame_list(listing)) if listing.is_file() else []
    return entries if entries and entries[0][1].resolve().parent == folder.resolve() else None


def _replica_units(camera: Path) -> float:
    try:
        return float(json.loads(read_text(camera))["camera"]["scale"])
    except (ValueError, KeyError, TypeError) as error:
        raise QuorumError(f"{camera} has no camera.scale; give the depth's units with --depth-scale") from error
