"""A pose from sparse features, for when there is no guess close enough for dense matching."""

from functools import lru_cache

import cv2
import numpy as np
from torch import Tensor

from quorum.geometry.keypoints import keypoints
from quorum.geometry.pose import from_parts
from quorum.geometry.view import Images
from quorum.matching import CELL
from quorum.slam.graph import Graph, Keyframe

FEATURES = 1000
RATIO = 0.85
MIN_INLIERS = 10
TOLERANCE = 0.75  # cells
CACHED_FRAMES = 256


class Features:
    """RootSIFT matches to a keyframe's depth, and RANSAC over them."""

    def __init__(self, graph: Graph, spool: Images) -> None:
        self.graph, self.spool = graph, spool
        self._detected = lru_cache(CACHED_FRAMES)(self._detect)

    def _detect(self, frame: int, shrink: int, _zoom: float) -> tuple[Tensor, Tensor]:
        """Return positions (n, 2) in cells and unit descriptors (n, 128)."""
        image = cv2.resize(self.spool[frame], None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        pixels, descriptors = keypoints(np.asarray(image, np.uint8), FEATURES)
        return (pixels + 0.5) * (shrink / CELL) - 0.5, descriptors

    def pose(self, keyframe: Keyframe, frame: int, *, quick: bool = False) -> Tensor | None:
        """Return T_camera_world of `frame` in the keyframe's segment, or None if the two do not match.

        A `quick` look, at half the size, costs a quarter and suits a search that will come round again.
        """
        shrink, zooms = 2 if quick else 1, self.graph.zooms
        (known, ours), (seen, theirs) = (self._detected(n, shrink, zooms.of(n)) for n in (keyframe.frame, frame))
        if min(len(known), len(seen)) < MIN_INLIERS:
            return None
        camera = self.graph.camera
        likeness = ours @ theirs.T
        cosine, nearest = likeness.topk(2)
        x, y = (
            known[:, axis].round().long().clamp(0, size - 1) for axis, size in enumerate((camera.width, camera.height))
        )
        keep = (1 - cosine[:, 0] < RATIO**2 * (1 - cosine[:, 1])) & (keyframe.stability.cpu()[y, x] > 0.5)
        keep &= likeness.amax(0)[nearest[:, 0]] == cosine[:, 0]  # RANSAC is slowest on chance matches, seldom mutual
        if keep.sum() < MIN_INLIERS:
            return None
        points = camera.unproject(known) / (keyframe.disparity.cpu()[y, x, None] / keyframe.level).clamp(min=0.05)
        rays = camera.unproject(seen[nearest[:, 0]])[:, :2]
        found, rotation, shift, inliers = cv2.solvePnPRansac(
            points[keep].double().numpy(),
            rays[keep].double().numpy(),
            np.eye(3),
            np.zeros(4),
            iterationsCount=500,
            reprojectionError=TOLERANCE / camera.fx,
            flags=cv2.SOLVEPNP_AP3P,
        )
        if not found or len(inliers) < MIN_INLIERS or not np.isfinite(shift).all():
            return None
        return from_parts(cv2.Rodrigues(rotation)[0], shift / keyframe.level) @ keyframe.pose
