"""Repeatable sums by index, and symmetric systems given as triplets."""

from collections.abc import Callable

import scipy.sparse
import scipy.sparse.linalg
import torch
from torch import Tensor

# Past this many unknowns a sparse factorisation on the CPU beats a dense one on the device.
MAX_DENSE = {"cpu": 1500, "cuda": 12000}


def block_places(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat row and column of every entry of blocks with `rows` (n, r) and `columns` (n, c)."""
    grid = torch.broadcast_tensors(rows[:, :, None], columns[:, None, :])
    return grid[0].flatten(), grid[1].flatten()


class IndexSum:
    """Adds rows that share an index, in a fixed order. `index_add` on a GPU would use atomics."""

    def __init__(self, index: Tensor, size: int) -> None:
        self.index, self.size = index, size
        if index.is_cuda:
            ordered, self.order = index.sort(stable=True)
            self.index, self.lengths = ordered.unique_consecutive(return_counts=True)

    def __call__(self, values: Tensor) -> Tensor:
        """Return the (size, ...) sums of `values`."""
        out = values.new_zeros(self.size, *values.shape[1:])
        if not values.is_cuda:
            return out.index_add_(0, self.index, values)
        sums = torch.segment_reduce(values[self.order], "sum", lengths=self.lengths, unsafe=True)
        return out.index_copy_(0, self.index, sums)


class SymmetricSystem:
    """Solves H·x = -g, where [H g] is part of M + Mᵀ and M is a sum of triplets at fixed places.

    Index `unknowns` is the column of g, and `unknowns + 1` takes entries that are to be ignored.
    """

    def __init__(self, rows: Tensor, columns: Tensor, unknowns: int, *, differentiable: bool = False) -> None:
        self.rows, self.columns, self.unknowns, self.side = rows, columns, unknowns, unknowns + 2
        self.dense = differentiable or unknowns <= MAX_DENSE[rows.device.type]
        if self.dense:
            self.sum = IndexSum(rows * self.side + columns, self.side**2)

    def solve(self, values: Tensor) -> Tensor:
        """Return x, or NaN if the factorisation failed."""
        invert, gradient = self.factorise(values)
        return invert(-gradient)

    def factorise(self, values: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """Return a function that applies H⁻¹ to a vector, and g. It gives NaN if the factorisation failed."""
        n = self.unknowns
        if self.dense:
            half = self.sum(values).view(self.side, self.side)
            full = half + half.T
            factor, failed = torch.linalg.cholesky_ex(full[:n, :n])
            gradient, lost = full[:n, n], failed != 0
            return lambda b: torch.cholesky_solve(b[:, None], factor)[:, 0].masked_fill(lost, torch.nan), gradient
        places = self.rows.cpu().numpy(), self.columns.cpu().numpy()
        triplets = scipy.sparse.csc_array((values.cpu().numpy(), places), shape=(self.side, self.side))
        matrix = (triplets + triplets.T).tocsc()
        gradient = torch.from_numpy(matrix[:n, [n]].toarray()[:, 0]).to(values)
        try:
            lu = scipy.sparse.linalg.splu(
                matrix[:n, :n], permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:  # exactly singular
            return lambda b: torch.full_like(b, torch.nan), gradient
        return lambda b: torch.from_numpy(lu.solve(b.cpu().numpy())).to(b), gradient
