"""Sampling and filling grids of cells, whose centres are at integers."""

import torch
from torch import Tensor
from torch.nn import functional


def sample(grids: Tensor, position: Tensor) -> Tensor:
    """Return grids (n, c, h, w) at positions (n, 2, ...), bilinearly, with the border repeated outside."""
    height, width = grids.shape[2:]
    unit = torch.stack([position[:, 0] * (2 / (width - 1)) - 1, position[:, 1] * (2 / (height - 1)) - 1], -1)
    return functional.grid_sample(grids, unit, padding_mode="border", align_corners=True)


def inside(position: Tensor, height: int, width: int) -> Tensor:
    """Return which positions (n, 2 or more, ...) lie on a grid."""
    x, y = position[:, 0], position[:, 1]
    return (x > -0.5) & (y > -0.5) & (x < width - 0.5) & (y < height - 0.5)


def resize(grids: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return grids (n, c, h, w) resampled bilinearly, which averages 2x2 cells when the size halves."""
    return functional.interpolate(grids, size, mode="bilinear")


def thin(grids: Tensor, stride: int) -> Tensor:
    """Return every `stride`-th row and column of grids (..., h, w), from the first."""
    return grids if stride == 1 else grids[..., ::stride, ::stride]


def thicken(grids: Tensor, stride: int, size: tuple[int, ...]) -> Tensor:
    """Return thinned grids at their full `size` again, with each value repeated."""
    return grids.repeat_interleave(stride, -2).repeat_interleave(stride, -1)[..., : size[0], : size[1]]


def fill(values: Tensor, trust: Tensor) -> Tensor:
    """Blend values (n, h, w) towards their trusted surroundings, as far as `trust` in [0, 1] falls short of 1."""
    trust = trust.clamp(min=1e-6)
    levels = [torch.stack([values * trust, trust], 1)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(functional.avg_pool2d(levels[-1], 2, ceil_mode=True))
    result = levels[-1][:, :1] / levels[-1][:, 1:]
    for depth in range(len(levels) - 2, -1, -1):
        total, mass = levels[depth].split(1, 1)
        result = torch.lerp(resize(result, mass.shape[2:]), total / mass, (mass * 2**depth).clamp(max=1))
    return result[:, 0]
