"""What tracking hands to mapping: a posed depth image."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class DepthView:
    """One solved keyframe, on the CPU. Grids are (h, w), one cell per 8x8 working pixels."""

    frame: int  # index in the input, from 0
    timestamp: float
    segment: int
    T_world_camera: Tensor  # (4, 4) float64
    disparity: Tensor  # 1 / z, filled in where it was not measured
    confidence: Tensor  # in [0, 1]: 0 where depth is unobserved, over 0.5 where it is good enough to map
    stability: Tensor  # in [0, 1]: under 0.5 where the cell belongs to something moving
    alpha: Tensor  # the Barron shape that the cell had in bundle adjustment, in [-2, 2]
    image: Tensor  # (4h, 4w, 3) uint8 RGB
