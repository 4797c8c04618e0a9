"""Depth from a sensor or a network, as a prior on a keyframe's disparity."""

import math
import statistics
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from quorum.geometry.grid import fill
from quorum.matching import CELL

SENSOR_PRECISION, NETWORK_PRECISION = 1 / 0.02**2, 1 / 0.1**2  # of a disparity, relative to its value
MIN_VALID = 0.5  # of a cell's pixels
EDGE_SPREAD = 0.05  # the deviation of log depth within a cell that halves its precision
MIN_CELLS = 20
OUTLIER = 3.0  # deviations between the prior and well-known depth that halve the prior's weight


@dataclass
class Measured:
    """Inverse metres (h, w), filled in where `precision` is 0.

    Tracking has units of its own, and `gain` takes inverse metres to its disparities. A sensor has one gain for a
    whole segment. A network's scale wavers from image to image, so each keyframe has its own.
    """

    inverse_depth: Tensor
    precision: Tensor
    sensor: bool
    gain: float | None = None  # until there is depth to compare with

    @classmethod
    def of(cls, depth: Tensor, *, sensor: bool) -> "Measured | None":
        """Pool z in metres at the working size, 0 where there is none, into cells. None if too little is there."""
        valid = depth > 0
        log = depth.where(valid, 1).log()
        share, first, second = functional.avg_pool2d(torch.stack([valid.to(log), log, log.square()]), CELL)
        mean, usable = first / share.clamp(min=1e-6), share > MIN_VALID
        if usable.sum() < MIN_CELLS:
            return None
        variance = (second / share.clamp(min=1e-6) - mean.square()).clamp(min=0)
        precision = usable * (SENSOR_PRECISION if sensor else NETWORK_PRECISION) / (1 + variance / EDGE_SPREAD**2)
        return cls(fill(-mean[None], usable[None].to(mean))[0].exp(), precision, sensor)

    def fit(self, disparity: Tensor, known: Tensor) -> None:
        """Set the gain from the cells whose disparity is `known` from matches, if there are enough."""
        ratios = (disparity / self.inverse_depth)[known & (self.precision > 0)]
        if len(ratios) >= MIN_CELLS:
            self.gain = float(ratios.median())

    def prior(self, disparity: Tensor, certainty: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and weight of the prior. It yields where matches firmly say otherwise."""
        if self.gain is None:
            return disparity, torch.zeros_like(disparity)
        mean = self.gain * self.inverse_depth
        surprise = certainty * self.precision * (disparity / mean).log().square() / OUTLIER**2
        return mean, self.precision / (1 + surprise) / mean.square()

    def complete(self, disparity: Tensor, curvature: Tensor, matched: Tensor) -> tuple[Tensor, Tensor]:
        """Return solved disparities and their curvature, with the cells that are not `matched` taken from here.

        A network's errors are smooth, so its depth is first bent to meet the matched cells.
        """
        if self.gain is None:
            return disparity, curvature
        guide = self.gain * self.inverse_depth
        if not self.sensor and matched.any():
            guide = guide * fill((disparity / guide).log()[None], matched[None].to(guide))[0].exp()
        return disparity.where(matched | (self.precision == 0), guide), curvature + self.precision / guide.square()


def common_gain(measurements: list[Measured]) -> tuple[float, float] | None:
    """Return the metres in one of tracking's units, and the deviation of its logarithm from keyframe to keyframe."""
    logs = [math.log(item.gain) for item in measurements if item.gain is not None]
    return (math.exp(statistics.median(logs)), statistics.pstdev(logs)) if logs else None
