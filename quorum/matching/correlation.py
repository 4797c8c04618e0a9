"""Correlations between source cells and the target around their matches, without the volume of all pairs."""

import torch
from torch import Tensor
from torch.nn import functional

from quorum.native import kernels
from quorum.native.kernels import WINDOW

LEVELS = 4
CHANNELS = LEVELS * WINDOW**2
SCALE = 1 / 16


class Correlation:
    """Looks up the edges `source` to `target`, which index `features` (frames, channels, h, w).

    Averaging the target's features equals averaging its correlations, so only the features have a pyramid.
    """

    def __init__(self, features: Tensor, source: Tensor, target: Tensor) -> None:
        if min(features.shape[2:]) < 2 ** (LEVELS - 1):
            raise ValueError(f"{LEVELS} levels need {2 ** (LEVELS - 1)} cells a side, not {tuple(features.shape[2:])}")
        self.source, self.target = source, target
        pooled = (functional.avg_pool2d(features.float(), 2**level) for level in range(LEVELS))
        self.pyramid = [level.movedim(1, -1).contiguous() for level in pooled]

    def __call__(self, position: Tensor) -> Tensor:
        """Return (edges, 196, h, w) around `position` (edges, 2, h, w): channel 49·level + 7·(dx + 3) + (dy + 3)."""
        out = position.new_empty(len(position), *position.shape[2:], LEVELS, WINDOW**2)
        for level, pooled in enumerate(self.pyramid):
            kernels.correlate(
                features=self.pyramid[0],
                pooled=pooled,
                source=self.source,
                target=self.target,
                positions=position.contiguous(),
                out=out,
                level=level,
                scale=SCALE,
            )
        return out.flatten(3).movedim(-1, 1)


def correlate(sources: Tensor, targets: Tensor, position: Tensor) -> Tensor:
    """Return the same from the full volume of `sources` and `targets` (edges, channels, h, w).

    This is the kernel's specification, and the differentiable form to train the network with.
    """
    edges, _, height, width = position.shape
    volume = SCALE * torch.einsum("ecn,echw->enhw", sources.flatten(2), targets).reshape(-1, 1, height, width)
    steps = torch.arange(WINDOW).to(position) - WINDOW // 2
    window = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)
    centres, windows = position.movedim(1, -1).reshape(-1, 1, 1, 2), []
    for level in range(LEVELS):
        pooled = functional.avg_pool2d(volume, 2**level)
        unit = (2 * (centres / 2**level + window) + 1) / position.new_tensor(pooled.shape[:1:-1]) - 1
        windows.append(functional.grid_sample(pooled, unit, align_corners=False).view(edges, height, width, -1))
    return torch.cat(windows, -1).movedim(-1, 1)
