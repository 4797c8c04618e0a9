"""What every kind of input provides."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quorum.errors import QuorumError

Image = NDArray[np.uint8]
Size = tuple[int, int]  # width, height
Warn = Callable[[str, str], None]  # what happened, and to which frame or file
Mark = tuple[int, float]  # a frame's position and timestamp

ASSUMED_RATE = 30.0  # frames a second, for inputs that carry no time
MAX_SIDE, MAX_PIXELS = 16384, 150_000_000
LIMITS = f"frames may have up to {MAX_SIDE} pixels a side and {MAX_PIXELS // 10**6} million in all"
# Equivalent focal lengths match diagonals, which makes the long side 36 mm at 3:2 and 34.6 mm at 4:3.
# Video is cropped from such a sensor at the top and bottom, so the long side is what carries over.
EQUIVALENT_LONG_SIDE_MM = 35.0


@dataclass(frozen=True)
class Picture:
    """A frame of the input, whose pixels cost nothing until they are asked for."""

    position: int
    timestamp: float
    # Given the size that is wanted, returns the picture's own upright size and its RGB pixels, already scaled as far
    # as that comes cheaply; or None, after a warning, if it cannot be read.
    decode: Callable[[Size | None], tuple[Size, Image] | None]
    size: Size | None = None  # if it is known to be readable without `decode`


@dataclass(frozen=True)
class Cue:
    """Where a pass begins. A reader may leave out the pictures before it."""

    position: int = 0
    timestamp: float = -np.inf
    after: Mark | None = None  # a frame that an earlier pass gave


Pictures = Generator[Picture, None, None]


class Reader:
    """Decodes one input."""

    live = False
    length_hint: int | None = None
    rate: float | None = None  # frames a second, on average
    listed_times: list[float] | None = None  # if they are known without decoding
    focal: float | None = None  # from metadata, as a share of the longer side
    dropped = 0

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def read(self, warn: Warn, cue: Cue) -> Pictures:
        """Yield the pictures in order."""
        raise NotImplementedError

    def survey(self, warn: Warn) -> Pictures:
        """Yield the first picture at least, without using up those of a live input."""
        return self.read(warn, Cue())

    def close(self) -> None:
        """Let go of a camera or a connection."""


def within_limits(size: Size) -> bool:
    """Tell whether frames of this size are accepted."""
    return min(size) > 0 and max(size) <= MAX_SIDE and size[0] * size[1] <= MAX_PIXELS


def check_size(name: str | Path, size: Size) -> None:
    """Raise unless frames of this size are accepted."""
    if not within_limits(size):
        raise QuorumError(f"{name} is {size[0]}x{size[1]}; {LIMITS}")
