"""Sparse features, for when there is no guess close enough for dense matching."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def keypoints(image: NDArray[np.uint8], limit: int) -> tuple[Tensor, Tensor]:
    """Return the pixels (n, 2) and unit RootSIFT descriptors (n, 128) of an RGB image."""
    sift = cv2.SIFT.create(limit, contrastThreshold=0.01)
    points, descriptors = sift.detectAndCompute(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None)
    if not points:
        return torch.empty(0, 2), torch.empty(0, 128)
    unit = torch.nn.functional.normalize(torch.from_numpy(descriptors), p=1).sqrt()
    return torch.tensor([point.pt for point in points]), unit
