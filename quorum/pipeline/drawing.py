"""Drawing points, lines, text and pictures into RGB arrays."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from quorum.pipeline.palette import MOTION, PAGE, Colour, Pixels

Floats = NDArray[np.floating[Any]]

SPLAT_SIDES = np.array([2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 30, 42, 60, 85])
DEPTH_LEVELS = 2**20
SUBPIXEL_BITS = 4


def splat(pixels: Floats, depth: Floats, sides: Floats | float, size: tuple[int, int]) -> NDArray[np.int64]:
    """Return which point (h, w) is nearest at each pixel, or -1. Points (n, 2) are squares of some side in pixels."""
    (width, height), count = size, len(depth)
    x, y = pixels.round().T
    shown = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    if not len(shown):
        return np.full((height, width), -1)
    cells, depth = y[shown].astype(np.int64) * width + x[shown].astype(np.int64), depth[shown].astype(np.float64)
    # One number holds the depth and the index, so that a minimum filter both grows the points and hides those behind.
    keys = ((depth - depth.min()) * (DEPTH_LEVELS / (np.ptp(depth) or 1))).round() * count + shown
    classes = np.broadcast_to(np.searchsorted(SPLAT_SIDES[:-1], sides), count)[shown]
    empty = float((DEPTH_LEVELS + 1) * count)
    nearest = np.full((height, width), empty)
    for group in np.flatnonzero(np.bincount(classes)):
        chosen, layer = classes == group, np.full((height, width), empty)
        np.minimum.at(layer.reshape(-1), cells[chosen], keys[chosen])
        np.minimum(nearest, cv2.erode(layer, np.ones((SPLAT_SIDES[group],) * 2, np.uint8)), out=nearest)
    return np.where(nearest < empty, nearest.astype(np.int64) % count, -1)


def paint(index: NDArray[np.int64], colours: Pixels, background: Colour) -> Pixels:
    """Return the picture (h, w, 3) of what `splat` found, given the points' colours (n, 3)."""
    return np.concatenate([colours, np.array([background], np.uint8)]).take(index, axis=0)


def stroke(picture: Pixels, lines: Floats, colour: Colour, width: int = 2) -> None:
    """Draw smooth lines through pixels: one (n, 2), or several (k, n, 2)."""
    fixed = (lines.clip(-1e5, 1e5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
    cv2.polylines(
        picture, list(fixed) if fixed.ndim == 3 else [fixed], False, colour, width, cv2.LINE_AA, SUBPIXEL_BITS
    )


def resized(image: Pixels, size: tuple[int, int]) -> Pixels:
    """Return an image at another width and height."""
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=method), np.uint8)


def fitted(size: tuple[int, int], limit: tuple[float, float]) -> tuple[int, int]:
    """Return the largest width and height of the same shape within a limit."""
    scale = min(limit[0] / size[0], limit[1] / size[1])
    return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


def mark_movers(picture: Pixels, mask: Pixels, opacity: float, tint: Colour = MOTION["moving"]) -> None:
    """Tint and outline where a motion mask of any size says that something moves."""
    moving = resized(mask, (picture.shape[1], picture.shape[0])) > 127
    if moving.any():
        tinted = cv2.addWeighted(
            picture, 1 - opacity, np.tile(np.array(tint, np.uint8), (*moving.shape, 1)), opacity, 0
        )
        cv2.copyTo(tinted, moving.view(np.uint8), picture)
        outlines = cv2.findContours(moving.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(picture, outlines, -1, MOTION["moving"], 1, cv2.LINE_AA)


def tag(pen: ImageDraw.ImageDraw, left: float, top: float, text: str, colour: Colour, size: int = 12) -> float:
    """Write on a dark plate, and return its right end."""
    left, top = round(left), round(top)
    right = left + pen.textlength(text, font(size)) + 8
    pen.rounded_rectangle((left, top, right, top + size * 4 // 3), 4, (*PAGE, 200))
    pen.text((left + 4, top + size), text, colour, font(size), "ls")
    return right


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return the typeface that comes with Pillow, which has little more than ASCII."""
    return ImageFont.load_default(size)
