"""Frames from image files."""

import io
import re
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import IFD, Base

from quorum.errors import QuorumError
from quorum.sources.reader import (
    ASSUMED_RATE,
    EQUIVALENT_LONG_SIDE_MM,
    LIMITS,
    Cue,
    Image,
    Picture,
    Pictures,
    Reader,
    Size,
    Warn,
    check_size,
    within_limits,
)

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
UNIX_TIME = re.compile(r"\d{10}\.\d+")
REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    1: cv2.IMREAD_COLOR,
}


def is_image(path: Path) -> bool:
    """Tell by its name whether a file is one of a folder's images."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def list_images(folder: Path, prefix: str = "") -> list[tuple[float, Path]]:
    """Return a folder's images in natural order, timed by their names if those are Unix times."""
    paths = [path for path in folder.iterdir() if is_image(path) and path.name.startswith(prefix)]
    if not paths:
        raise QuorumError(f"{folder} holds neither an rgb.txt nor images ({' '.join(SUFFIXES)})")
    if all(UNIX_TIME.fullmatch(path.stem) for path in paths):
        return sorted((float(path.stem), path) for path in paths)
    return [(index / ASSUMED_RATE, path) for index, path in enumerate(sorted(paths, key=natural_order))]


class ImageReader(Reader):
    """Reads timed image files, which `listing` names if there is such a file."""

    def __init__(self, entries: list[tuple[float, Path]], listing: Path | None = None) -> None:
        super().__init__(([listing] if listing else []) + [path for _, path in entries])
        self._entries = entries
        self.length_hint, self.listed_times = len(entries), [time for time, _ in entries]
        self.focal = _inspect(entries[0][1])

    def read(self, warn: Warn, cue: Cue) -> Pictures:
        for position, (timestamp, path) in enumerate(self._entries):
            yield Picture(position, timestamp, partial(_read, path, warn))


def decode_image(data: bytes, wanted: Size | None) -> tuple[Size, Image] | None:
    """Return an image file's upright size and RGB pixels, which a JPEG gives reduced as far as `wanted` allows.

    OpenCV applies the EXIF rotation and brings grey, alpha and 16-bit images to three 8-bit channels. What is damaged
    gives None, and so does what is too large, by its header alone.
    """
    try:
        with PIL.Image.open(io.BytesIO(data)) as header:
            size, jpeg = header.size, header.format in ("JPEG", "MPO")
        if not within_limits(size):
            return None
        # A factor that does not divide a side would pad it, and so move the image's centre.
        spare = max(1, min(min(size) // min(wanted), max(size) // max(wanted))) if wanted and jpeg else 1
        factor = next(n for n in REDUCTIONS if n <= spare and size[0] % n == size[1] % n == 0)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), REDUCTIONS[factor])
    except (OSError, ValueError, cv2.error, PIL.Image.DecompressionBombError):
        return None
    if image is None:
        return None
    rgb = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)
    return (factor * rgb.shape[1], factor * rgb.shape[0]), rgb


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """Return the key that sorts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], path.name


def _read(path: Path, warn: Warn, wanted: Size | None) -> tuple[Size, Image] | None:
    try:
        decoded = decode_image(path.read_bytes(), wanted)
    except (OSError, ValueError):
        decoded = None
    if decoded is None:
        warn("skipped images that are missing, unreadable or beyond the limits on size", str(path))
    return decoded


def _inspect(path: Path) -> float | None:
    """Refuse an image's size from its header, and return its focal length as a share of the longer side."""
    try:
        with PIL.Image.open(path) as image:
            check_size(path, image.size)
            exif = PIL.Image.Image.getexif(image)  # a PNG's own method decodes the pixels to look behind them
            focal = exif.get_ifd(IFD.Exif).get(Base.FocalLengthIn35mmFilm)
    except PIL.Image.DecompressionBombError:
        raise QuorumError(f"{path} is too large; {LIMITS}") from None
    except (OSError, ValueError):
        return None
    return focal / EQUIVALENT_LONG_SIDE_MM if isinstance(focal, int) and focal > 0 else None
