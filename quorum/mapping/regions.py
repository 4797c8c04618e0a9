"""A graph of regions that grows by joining neighbours. All that a region or a border knows is a sum over its parts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F


def totals(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the sums (count, ...) of `values` (n, ...) within their `groups` (n,)."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct keys in order, and where each key is among them. Several times as fast as torch's."""
    values, places = np.unique(keys.numpy(), return_inverse=True)
    return torch.from_numpy(values), torch.from_numpy(places)


def elements(groups: Tensor, count: int) -> tuple[Tensor, ...]:
    """Return the indices that each of `count` numbers has in `groups` (n,)."""
    return groups.argsort(stable=True).split(groups.bincount(minlength=count).tolist())


def components(pairs: Tensor, count: int) -> Tensor:
    """Return the number (count,) of the connected group that each node is in, given pairs (e, 2) of linked nodes."""
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T.numpy())), shape=(count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


@dataclass(frozen=True, eq=False)
class Regions:
    """A partition of n elements into r regions, with e borders between them."""

    of: Tensor  # (n,) int64: the region of each element
    sizes: Tensor  # (r,) elements in each region
    sums: Mapping[str, Tensor]  # (r, ...)
    pairs: Tensor  # (e, 2) int64: the regions on both sides of a border
    lengths: Tensor  # (e,) links across each border
    border_sums: Mapping[str, Tensor]  # (e, ...)

    @classmethod
    def of_elements(
        cls, count: int, values: Mapping[str, Tensor], links: Tensor, link_values: Mapping[str, Tensor]
    ) -> "Regions":
        """Return the partition in which every element is alone."""
        return cls(torch.arange(count), torch.ones(count), values, links, torch.ones(len(links)), link_values)

    def __len__(self) -> int:
        return len(self.sizes)

    def mean(self, name: str) -> Tensor:
        """Return the regions' means (r, k) of a value."""
        return self.sums[name] / self.sizes[:, None]

    def border_mean(self, name: str) -> Tensor:
        """Return the borders' means (e,) of a value."""
        return self.border_sums[name] / self.lengths

    def by_size(self) -> Tensor:
        """Return `pairs` with the smaller region first."""
        sizes = self.sizes[self.pairs]
        return self.pairs.where(sizes[:, :1] <= sizes[:, 1:], self.pairs.flip(1))

    def elements(self) -> tuple[Tensor, ...]:
        """Return the indices of each region's elements."""
        return elements(self.of, len(self))

    def within(self, coarser: "Regions") -> Tensor:
        """Return the region (r,) of a coarser partition in which each of these lies."""
        return self.of.new_zeros(len(self)).scatter_(0, self.of, coarser.of)

    def pooled(self, vectors: Tensor, coarser: "Regions") -> Tensor:
        """Return the directions (c, d) of the sums of vectors (r, d) within the regions of a coarser partition."""
        return F.normalize(totals(vectors, self.within(coarser), len(coarser)), dim=1)

    def joined(self, groups: Tensor) -> "Regions":
        """Return the partition in which regions with the same number in `groups` (r,) are one."""
        kept, groups = distinct(groups)
        count, (first, second) = len(kept), groups[self.pairs].T
        outer = (first != second).nonzero()[:, 0]
        keys, borders = distinct((first.minimum(second) * count + first.maximum(second))[outer])
        return Regions(
            groups[self.of],
            totals(self.sizes, groups, count),
            {name: totals(values, groups, count) for name, values in self.sums.items()},
            torch.stack([keys // count, keys % count], 1),
            totals(self.lengths[outer], borders, len(keys)),
            {name: totals(values[outer], borders, len(keys)) for name, values in self.border_sums.items()},
        )

    def grown(self, gains: Tensor) -> "Regions":
        """Let each region join the larger neighbour across its best border, if that has a positive gain (e,).

        A region that is leaving takes in no other. So one call never builds a chain, along which unlike regions
        would leak into each other.
        """
        count, own = len(self), torch.arange(len(self))
        good = gains > 0
        pairs, gains = self.pairs[good], gains[good].repeat(2)
        sources, targets = pairs.T.flatten(), pairs.flip(1).T.flatten()
        best = gains == gains.new_zeros(count).scatter_reduce_(0, sources, gains, "amax")[sources]
        choice = own.scatter_reduce(0, sources[best], targets[best], "amin", include_self=False)
        rank = self.sizes.double() + own * 0.6180339887498949 % 1  # scatters ties, which in order would form chains
        leaving = rank[choice] > rank
        return self.joined(choice.where(leaving & ~leaving[choice], own))
