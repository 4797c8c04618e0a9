"""Images as files in memory."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


def compress(image: NDArray[Any], quality: int) -> bytes:
    """Return an RGB image (h, w, 3) as JPEG, or one of 8 or 16 bits (h, w) without loss."""
    if image.ndim == 2:
        return cv2.imencode(".png", image)[1].tobytes()
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[
        1
    ].tobytes()


def decompress(file: NDArray[np.uint8]) -> NDArray[Any]:
    """Return the image that `compress` was given, or raise ValueError."""
    image = cv2.imdecode(file, cv2.IMREAD_UNCHANGED) if len(file) else None
    if image is None:
        raise ValueError("not an image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.ndim == 3 else image
