"""Consumer 3: the cross-view residual 1 - cosine, which the bundle adjustment kernels minimise."""

from torch import Tensor

WEIGHT = 1.0
MIN_SIGMA = 0.05


def scale(cosine: Tensor, usable: Tensor) -> float:
    """Return the residual's deviation, from the cosines of the cells that are `usable` (same shape)."""
    typical = (1 - cosine[usable]).median().nan_to_num(1.0)
    return max(1.48 * float(typical), MIN_SIGMA)
