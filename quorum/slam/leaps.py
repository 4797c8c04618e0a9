"""A change of lens from one frame to the next, which is too large for dense matching."""

import math
from functools import lru_cache

import cv2
from torch import Tensor

from quorum.geometry.keypoints import keypoints
from quorum.geometry.view import Images
from quorum.slam.features import FEATURES, MIN_INLIERS, RATIO

TOLERANCE = 6.0  # pixels, which leaves room for parallax


class Leaps:
    """Compares the sparse features of frames as they were recorded."""

    def __init__(self, images: Images) -> None:
        self.images = images
        self._detected = lru_cache(2)(self._detect)

    def _detect(self, frame: int) -> tuple[Tensor, Tensor]:
        return keypoints(self.images[frame], FEATURES)

    def between(self, first: int, second: int) -> float:
        """Return the log of how much larger things are in the second frame, or 0 if the two do not match."""
        (before, ours), (after, theirs) = self._detected(first), self._detected(second)
        if min(len(before), len(after)) < MIN_INLIERS:
            return 0.0
        cosine, nearest = (ours @ theirs.T).topk(2)
        keep = 1 - cosine[:, 0] < RATIO**2 * (1 - cosine[:, 1])
        if keep.sum() < MIN_INLIERS:
            return 0.0
        points = before[keep].numpy(), after[nearest[keep, 0]].numpy()
        matrix, inliers = cv2.estimateAffinePartial2D(*points, ransacReprojThreshold=TOLERANCE)
        return math.log(math.hypot(*matrix[0, :2]) + 1e-9) if inliers.sum() >= MIN_INLIERS else 0.0
