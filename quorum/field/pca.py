"""Principal components of a stream of vectors."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class AffineMap:
    """The map `x @ matrix + offset`, from (..., m) to (..., n)."""

    matrix: Tensor  # (m, n)
    offset: Tensor  # (n,)

    def __call__(self, values: Tensor) -> Tensor:
        return values @ self.matrix + self.offset


@dataclass(frozen=True)
class Basis:
    """Orthonormal directions about a mean, those of most variance first."""

    mean: Tensor  # (d,)
    components: Tensor  # (d, k)
    lost: float  # mean squared length, outside the components, of the vectors it was fitted to

    def encode(self, vectors: Tensor) -> Tensor:
        """Return the centred codes (..., k) of vectors (..., d)."""
        return (vectors - self.mean) @ self.components

    def change_from(self, old: "Basis") -> AffineMap:
        """Return the map from codes in an older basis to codes in this one."""
        return AffineMap(old.components.T @ self.components, self.encode(old.mean))


class Moments:
    """Running first and second moments, which are all that PCA needs of its data."""

    def __init__(self, size: int, device: torch.device | str = "cpu") -> None:
        self._count = 0.0
        self._sum = torch.zeros(size, dtype=torch.float64, device=device)
        self._products = torch.zeros(size, size, dtype=torch.float64, device=device)

    def add(self, vectors: Tensor, weight: float = 1.0) -> None:
        """Take in float32 vectors (n, d), each counting `weight` times."""
        self._count += weight * len(vectors)
        self._sum.add_(vectors.sum(0), alpha=weight)
        self._products.add_(vectors.T @ vectors, alpha=weight)

    def fit(self, dimensions: int) -> Basis:
        """Return the best basis of at most `dimensions` components for everything added so far."""
        mean = self._sum / self._count
        covariance = self._products / self._count - torch.outer(mean, mean)
        variances, directions = torch.linalg.eigh(covariance.float())
        components = directions[:, -dimensions:].flip(1)
        signs = components.gather(0, components.abs().argmax(0, keepdim=True)).sign()  # solvers differ in sign
        return Basis(mean.float(), components * signs, float(variances[:-dimensions].sum().clamp(min=0)))
