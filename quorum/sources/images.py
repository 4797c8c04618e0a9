"""Frames from image files."""

import re
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import IFD, Base

from quorum.errors import QuorumError
from quorum.sources.reader import ASSUMED_RATE, Image, Pictures, Warn

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
UNIX_TIME = re.compile(r"\d{10}\.\d+")


def list_images(folder: Path, prefix: str = "") -> list[tuple[float, Path]]:
    """Return a folder's images in natural order, timed by their names if those are Unix times."""
    paths = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    paths = [path for path in paths if path.name.startswith(prefix)]
    if not paths:
        raise QuorumError(f"{folder} holds neither an rgb.txt nor images ({' '.join(SUFFIXES)})")
    if all(UNIX_TIME.fullmatch(path.stem) for path in paths):
        return sorted((float(path.stem), path) for path in paths)
    return [(index / ASSUMED_RATE, path) for index, path in enumerate(sorted(paths, key=_natural_order))]


class ImageReader:
    """Reads a list of timed image files, passing over those that cannot be decoded."""

    def __init__(self, entries: list[tuple[float, Path]]) -> None:
        self._entries = entries
        self.length_hint: int | None = len(entries)
        self.listed_times: list[float] | None = [time for time, _ in entries]
        self.focal_35mm = _exif_focal(entries[0][1])

    def read(self, warn: Warn) -> Pictures:
        for timestamp, path in self._entries:
            image = _decode(path)
            if image is None:
                warn("skipped missing or unreadable images", str(path))
            yield timestamp, image


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], path.name


def _decode(path: Path) -> Image | None:
    """OpenCV applies the EXIF rotation and brings grey, alpha and 16-bit images to three 8-bit channels."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, ValueError, cv2.error):
        return None
    return None if image is None else np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)


def _exif_focal(path: Path) -> float | None:
    try:
        with PIL.Image.open(path) as image:
            focal = image.getexif().get_ifd(IFD.Exif).get(Base.FocalLengthIn35mmFilm)
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        return None
    return float(focal) if isinstance(focal, int) and focal > 0 else None
