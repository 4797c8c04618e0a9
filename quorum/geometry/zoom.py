"""One camera for a video whose lens zooms: each frame is rescaled about its centre, and padded if it shrinks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import inside

MARGIN = 0.75  # cells, by which a patch's weight reaches past its centre
PADDING_BLUR = 16  # pixels


def magnified(picture: NDArray[Any], factor: float, interpolation: int = cv2.INTER_LINEAR) -> NDArray[Any]:
    """Return a picture `factor` times as large about its centre, at the same size, with zeros where it has nothing."""
    if factor == 1:
        return picture
    return _warped(picture, factor, interpolation, cv2.BORDER_CONSTANT)


def _warped(picture: NDArray[Any], factor: float, interpolation: int, border: int) -> NDArray[Any]:
    size = picture.shape[1], picture.shape[0]
    matrix = np.column_stack([factor * np.eye(2), (1 - factor) * (np.array(size) - 1) / 2])
    return cv2.warpAffine(picture, matrix, size, flags=interpolation, borderMode=border)


@dataclass
class Zooms:
    """Each frame's focal length as a multiple of the camera's, which is 1 unless `factors` has it."""

    factors: dict[int, float] = field(default_factory=dict)

    def of(self, frame: int) -> float:
        """Return one frame's factor."""
        return self.factors.get(frame, 1.0)

    def set(self, frame: int, factor: float) -> None:
        """Change one frame's factor."""
        self.factors[frame] = factor
        if factor == 1:
            del self.factors[frame]

    def undone(self, frame: int, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return an image as the one camera would have seen it. The padding is a blur, which draws no match."""
        factor, (height, width) = self.of(frame), image.shape[:2]
        if factor == 1:
            return image
        if factor > 1:  # against aliasing
            image = np.asarray(cv2.GaussianBlur(image, (0, 0), 0.4 * (factor**2 - 1) ** 0.5), np.uint8)
        result = _warped(image, 1 / factor, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        if factor > 1:
            padding = ~self.shown(frame, height, width).numpy()
            cv2.copyTo(cv2.blur(result, (2 * PADDING_BLUR + 1,) * 2), padding.view(np.uint8), result)
        return result

    def shown(self, frame: int, height: int, width: int) -> Tensor:
        """Return which elements of a grid over the whole image (height, width) are no padding."""
        rows, columns = ((torch.arange(n) - (n - 1) / 2).abs() < n / 2 / self.of(frame) for n in (height, width))
        return rows[:, None] & columns

    def visible(self, pairs: Sequence[tuple[int, int]], position: Tensor, height: int, width: int) -> Tensor:
        """Return which cells of source frames land in their targets' pictures, and are no padding at either end.

        `position` (pairs, 2 or more, h, w) is on a grid of `height` by `width` cells, and may hold every n-th cell.
        """
        result = inside(position, height, width)
        if not self.factors:
            return result
        factors = position.new_tensor([[self.of(frame) for frame in pair] for pair in pairs])[..., None, None, None]
        half = position.new_tensor([width / 2, height / 2])[:, None, None]
        reach = (half / factors - MARGIN).where(factors > 1, torch.inf)
        rows, columns = position.shape[2:]
        cells = round(width / columns) * pixel_grid(rows, columns, position.device).movedim(-1, 0)
        for side, at in enumerate((cells, position[:, :2])):
            result = result & ((at + 0.5 - half).abs() < reach[:, side]).all(1)
        return result
