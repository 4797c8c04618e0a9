"""The motion that best takes one set of points to another."""

import torch
from torch import Tensor


def nearest_rotation(correlation: Tensor) -> Tensor:
    """Return the rotations R (..., 3, 3), never reflections, that maximise trace(Rᵀ · correlation)."""
    left, _, right = torch.linalg.svd(correlation)
    signs = torch.ones_like(left[..., :1, :])
    signs[..., 0, 2] = torch.linalg.det(left @ right).sign()
    return (left * signs) @ right


def register(source: Tensor, target: Tensor, weight: Tensor | None = None, *, scaled: bool = False) -> Tensor:
    """Return the least-squares motions (..., 4, 4) from points (..., n, 3) to others, with a scale if `scaled`."""
    share = torch.ones_like(source[..., :1]) if weight is None else weight[..., None].to(source)
    share = share / share.sum(-2, keepdim=True).clamp(min=1e-12)
    origin, destination = (share * source).sum(-2, keepdim=True), (share * target).sum(-2, keepdim=True)
    correlation = (share * (target - destination)).mT @ (source - origin)
    linear = nearest_rotation(correlation)
    if scaled:
        spread = (share * (source - origin).square()).sum((-2, -1), keepdim=True)
        linear = linear * (linear * correlation).sum((-2, -1), keepdim=True) / spread.clamp(min=1e-20)
    upper = torch.cat([linear, (destination - origin @ linear.mT).mT], -1)
    return torch.cat([upper, upper.new_tensor([0, 0, 0, 1]).expand_as(upper[..., :1, :])], -2)
