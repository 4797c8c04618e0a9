"""Principal components of a stream of vectors."""

from dataclasses import dataclass

import torch
from torch import Tensor

BAND = 192  # rows of the moments that are computed at once
PROBES, POWERS = 32, 2  # random directions beside an earlier basis, and how often the covariance multiplies them all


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

    def decode(self, codes: Tensor) -> Tensor:
        """Return the vectors (..., d) that codes (..., k) stand for."""
        return codes @ self.components.T + self.mean

    def change_from(self, old: "Basis") -> AffineMap:
        """Return the map from codes in an older basis to codes in this one."""
        return AffineMap(old.components.T @ self.components, self.encode(old.mean))


class Moments:
    """Running first and second moments, which are all that PCA needs of its data."""

    def __init__(self, size: int, device: torch.device | str = "cpu") -> None:
        self._count = 0.0
        self._sum = torch.zeros(size, dtype=torch.float64, device=device)
        self._products = torch.zeros(size, size, dtype=torch.float64, device=device)  # valid up to the diagonal

    def add(self, vectors: Tensor, weight: float = 1.0) -> None:
        """Take in float32 vectors (n, d), each counting `weight` times."""
        self._count += weight * len(vectors)
        self._sum.add_(vectors.sum(0), alpha=weight)
        for start in range(0, len(self._sum), BAND):
            end = start + BAND
            self._products[start:end, :end].add_(vectors[:, start:end].T @ vectors[:, :end], alpha=weight)

    def fit(self, dimensions: int, near: Basis | None = None) -> Basis:
        """Return the best basis of at most `dimensions` components for everything added so far.

        Subspace iteration from an earlier basis that is `near` it loses about 1% more, in a third of the time.
        """
        mean = self._sum / self._count
        lower = torch.addr(self._products, mean, mean, beta=1 / self._count, alpha=-1).float()
        covariance = lower.tril() + lower.tril(-1).T
        if near is None:
            variances, directions = torch.linalg.eigh(covariance)
        else:
            probes = torch.randn(len(mean), PROBES, generator=torch.Generator().manual_seed(0))
            span = torch.cat([near.components, probes.to(mean.device)], 1)
            for _ in range(POWERS):
                span = torch.linalg.qr(covariance @ span).Q
            variances, within = torch.linalg.eigh(span.T @ covariance @ span)
            directions = span @ within
        components = directions[:, -dimensions:].flip(1)
        signs = components.gather(0, components.abs().argmax(0, keepdim=True)).sign()  # solvers differ in sign
        lost = covariance.trace() - variances[-dimensions:].sum()
        return Basis(mean.float(), components * signs, max(0.0, float(lost)))
