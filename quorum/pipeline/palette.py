"""The colours that every picture of a run shares. All are uint8 RGB."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from quorum.field.pca import Moments
from quorum.mapping import Map

Colour = tuple[int, int, int]
Pixels = NDArray[np.uint8]

PAGE, PANEL, INK, FAINT = (16, 18, 23), (27, 31, 39), (232, 235, 240), (150, 158, 172)
MOTION: dict[str, Colour] = {"static": (205, 213, 225), "movable_static": (255, 200, 70), "moving": (255, 96, 86)}
MOTION_WORDS = {"static": "static", "movable_static": "could move", "moving": "moving"}
PATHS: tuple[Colour, ...] = ((56, 200, 255), (130, 230, 130), (215, 140, 255), (255, 150, 200))  # by segment, in turn
TRUST: tuple[Colour, ...] = ((215, 40, 50), (250, 150, 80), (250, 240, 190), (130, 190, 225), (50, 100, 190))
FIELD_SAMPLES, CHUNK = 20_000, 16_384


def ramp(shares: NDArray[np.floating], stops: Sequence[Colour]) -> Pixels:
    """Return the colours (..., 3) of shares in [0, 1] along evenly spaced stops."""
    places = np.linspace(0, 255, len(stops))
    table = np.stack([np.interp(np.arange(256), places, channel) for channel in zip(*stops, strict=True)], 1)
    return table.round().astype(np.uint8).take(_levels(shares), axis=0)


def depth_colours(disparity: NDArray[np.floating], far: float, near: float) -> Pixels:
    """Return a picture (h, w, 3) of disparities between two limits, bright where near."""
    shares = (disparity - far) / (near - far) if near > far else np.full_like(disparity, 0.5)
    return np.ascontiguousarray(cv2.applyColorMap(_levels(0.12 + 0.88 * shares), cv2.COLORMAP_MAGMA)[..., ::-1])


def field_colours(world: Map) -> Pixels:
    """Return the three principal components of the voxels' embeddings as colours (n, 3)."""
    codes = world.voxels.codes
    if not codes.numel():
        return np.full((len(codes), 3), FAINT, np.uint8)
    step, moments = 1 + len(codes) // FIELD_SAMPLES, Moments(codes.shape[1])
    moments.add(codes[::step].float())
    basis = moments.fit(3)
    values = torch.cat([basis.encode(chunk.float()) for chunk in codes.split(CHUNK)]).numpy()
    low, high = np.percentile(values[::step], [2, 98], axis=0)
    shares = 0.1 + 0.9 * (values - low) / np.where(high > low, high - low, 1)
    return _levels(shares[:, np.arange(3) % shares.shape[1]])


def css(colour: Colour) -> str:
    """Return a colour as a page writes it."""
    return f"#{bytes(colour).hex()}"


def _levels(shares: NDArray[np.floating]) -> Pixels:
    return (255 * np.nan_to_num(shares).clip(0, 1)).round().astype(np.uint8)
