"""The large planes of a view. A plane is the vector p for which the disparity along a ray is p · ray."""

import cv2
import numpy as np

from quorum.depth.warp import Grid

SEED_STEP, SEED_WINDOW = 6, 5  # cells
MIN_SEED_WEIGHT = 4.0
MAX_PLANES = 8
MIN_SHARE = 0.012  # of the view, measured on a plane and on no larger one
DAMPING = 0.02  # cells along one line leave a plane free to turn, so a refit stays near its start


def find_planes(disparity: Grid, weight: Grid, rays: Grid, tolerance: float, known: Grid) -> tuple[Grid, Grid]:
    """Return planes (k, 3), largest first, and how closely each cell lies on each, (k, h, w) in [0, 1].

    Disparities are near 1, and `tolerance` is relative. `known` planes (n, 3) are tried beside local fits.
    """
    scaled = (rays / disparity[..., None]).reshape(-1, 3)
    weighted = weight.reshape(-1, 1) * scaled
    terms = np.hstack([(weighted[:, :, None] * scaled[:, None]).reshape(-1, 9), weighted])

    def closeness(planes: Grid) -> Grid:
        close: Grid = np.maximum(1 - np.square((planes @ scaled.T - 1) / np.float32(tolerance)), 0)
        return close

    window, seeds = (SEED_WINDOW, SEED_WINDOW), (slice(SEED_STEP // 2, None, SEED_STEP),) * 2
    local = cv2.boxFilter(terms.reshape(*weight.shape, 12), -1, window, normalize=False)[seeds]
    local = local[cv2.boxFilter(weight, -1, window, normalize=False)[seeds] > MIN_SEED_WEIGHT]
    planes = np.concatenate([known, _fit(local, np.zeros((len(local), 3)), DAMPING / 200)], dtype=np.float32)
    for _ in range(2):
        planes = _fit(closeness(planes) @ terms, planes, DAMPING)
    close, free = closeness(planes), weight.flatten()
    chosen: list[int] = []
    while len(chosen) < MAX_PLANES and (support := close @ free).max(initial=0) > MIN_SHARE * len(free):
        chosen.append(int(support.argmax()))
        free *= close[chosen[-1]] == 0
    return planes[chosen], close[chosen].reshape(-1, *weight.shape)


def _fit(sums: Grid, start: Grid, damping: float) -> Grid:
    """Return the least-squares planes (k, 3) of summed normal equations (k, 12)."""
    matrix = sums[:, :9].reshape(-1, 3, 3) + damping * np.eye(3)
    return np.linalg.solve(matrix, (sums[:, 9:] + damping * start)[..., None])[..., 0].astype(np.float32)
