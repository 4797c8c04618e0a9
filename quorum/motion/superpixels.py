"""Superpixels on a lattice: one for each tile, made of the pixels nearby that resemble it."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from quorum.geometry.camera import pixel_grid

Array = NDArray[Any]

TILE = 8  # pixels of a mask, which has half the working size
COMPACTNESS = 14.0  # the difference of colour that is worth one tile of distance
STEPS = 2
SHADES = np.array([0.5, 1, 1], np.float32)  # OpenCV stretches L to 255, and shading varies more than hue


def lattice_shape(height: int, width: int) -> tuple[int, int]:
    """Return the rows and columns of tiles of a working frame."""
    return max(height // (2 * TILE), 3), max(width // (2 * TILE), 3)


def resized(grid: Array, shape: tuple[int, ...], interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Return a grid (h, w) or (h, w, c) at another size."""
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=interpolation)


@cache
def pixels(size: tuple[int, int]) -> Array:
    """Return the x and y (h, w, 2) of every pixel. The array is shared."""
    return pixel_grid(*size).numpy()


def carve(lab: Array) -> tuple[Array, Array]:
    """Return the uint16 superpixel of each pixel of a Lab picture made of whole tiles, and their colours (n, 3)."""
    rows, columns = lab.shape[0] // TILE, lab.shape[1] // TILE
    small = resized(lab, (lab.shape[0] // 2, lab.shape[1] // 2), cv2.INTER_AREA)
    colours = small[TILE // 4 :: TILE // 2, TILE // 4 :: TILE // 2].reshape(-1, 3).astype(np.float32)
    channels = small.reshape(-1, 3).T.astype(np.float64)
    for _ in range(STEPS):
        labels = _assign(small, colours.reshape(rows, columns, 3)).ravel()
        count = np.bincount(labels, minlength=len(colours))[:, None]
        totals = np.stack([np.bincount(labels, channel, len(colours)) for channel in channels], 1)
        colours = ((totals + 0.01 * colours) / (count + 0.01)).astype(np.float32)
    return _assign(lab, colours.reshape(rows, columns, 3)), colours * SHADES


def _assign(lab: Array, colours: Array) -> Array:
    """Give each pixel to the best of the four tiles around it."""
    height, width = lab.shape[:2]
    side = height // len(colours)
    padded = cv2.copyMakeBorder((colours + 0.5).astype(np.uint8), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    spread = resized(padded, (height + 2 * side, width + 2 * side), cv2.INTER_NEAREST)
    best = None
    for top, left, labels, distance in _candidates(height, width, side):
        difference = cv2.absdiff(lab, spread[top : top + height, left : left + width])
        cost = cv2.add(cv2.transform(difference, SHADES[None]), distance)
        if best is None:
            best, result = cost, labels.copy()
        else:
            cv2.copyTo(labels, cv2.compare(cost, best, cv2.CMP_LT), result)
            best = cv2.min(best, cost)
    return result


@cache
def _candidates(height: int, width: int, side: int) -> list[tuple[int, int, Array, Array]]:
    y, x = np.mgrid[:height, :width]
    found = []
    for down in (-side // 2, side // 2):
        for right in (-side // 2, side // 2):
            row, column = (
                ((y + down) // side).clip(0, height // side - 1),
                ((x + right) // side).clip(0, width // side - 1),
            )
            squared = ((y + 0.5) / side - row - 0.5) ** 2 + ((x + 0.5) / side - column - 0.5) ** 2
            labels = (row * (width // side) + column).astype(np.uint16)
            found.append((side + down, side + right, labels, (COMPACTNESS * squared).astype(np.uint8)))
    return found
