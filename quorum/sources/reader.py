"""What every kind of input provides."""

from collections.abc import Callable, Generator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
Pictures = Generator[tuple[float, Image | None], None, None]
Warn = Callable[[str, str], None]  # what happened, and to which frame or file

ASSUMED_RATE = 30.0  # frames a second, for inputs that carry no time


class Reader(Protocol):
    """Decodes one input."""

    length_hint: int | None
    listed_times: list[float] | None  # if they are known without decoding
    focal_35mm: float | None

    def read(self, warn: Warn) -> Pictures:
        """Yield each picture's time in seconds and its upright RGB pixels, or None for those, from the start."""
