"""The graph of a probe's superpixels: neighbours within the picture, and links to the probes before and after."""

from functools import cache

import numpy as np

from quorum.motion.superpixels import Array
from quorum.native.grids import solve_banded

OFFSETS = ((0, 1), (1, -1), (1, 0), (1, 1), (0, 2), (2, 0))  # rows and columns
CUTS, STEP = 2, 0.3  # rounds of reweighting, and the change across an edge that leaves its weight about the same
LINKS = 4
LINK_REACH = 0.6  # tiles
LINK_COLOUR = 9.0  # the difference that quarters a link


@cache
def neighbours(shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the node at each offset from each node, (offsets, n), and whether there is one."""
    rows, columns = shape
    node = np.arange(rows * columns)
    down, right = np.array(OFFSETS).T[:, :, None]
    row, column = node // columns + down, node % columns + right
    real = (row < rows) & (column >= 0) & (column < columns)
    return np.where(real, row * columns + column, node), real


def smooth(shape: tuple[int, int], weights: Array, mass: Array, totals: Array) -> Array:
    """Return the x (n, ...) that minimises Σ mass·(x - totals / mass)² + Σ weights·(x - neighbour's x)².

    This fills blank surfaces from their outline, and stops where the weights (offsets, n) are low.
    """
    steps, count = [down * shape[1] + right for down, right in OFFSETS], len(mass)
    band = np.concatenate([mass[None], -weights], dtype=np.float64)
    band[0] -= band[1:].sum(0)
    for step, weight in zip(steps, weights, strict=True):
        band[0, step:] += weight[: count - step]
    return solve_banded([0, *steps], band, totals)


def cut(shape: tuple[int, int], weights: Array, mass: Array, totals: Array) -> Array:
    """Like `smooth`, for values in [0, 1], but a change is made in one step, where the weights are lowest."""
    values, other = smooth(shape, weights, mass, totals), neighbours(shape)[0]
    for _ in range(CUTS if values.max() > 0.4 else 0):
        change = np.abs(values[other] - values)
        change = change if change.ndim == 2 else change.max(2)
        values = smooth(shape, weights * (STEP / (change + STEP / 10)), mass, totals)
    return values


def link(shape: tuple[int, int], landing: Array, colour: Array, centres: Array, colours: Array) -> tuple[Array, Array]:
    """Return the nodes (n, LINKS) of another probe that those at `landing` become, and how surely, in [0, 1] in all."""
    rows, columns = shape
    corner = np.floor(landing - 0.5).astype(np.intp)
    row, column = corner[:, 1:] + [0, 0, 1, 1], corner[:, :1] + [0, 1, 0, 1]
    node = row.clip(0, rows - 1) * columns + column.clip(0, columns - 1)
    apart, unlike = centres[node] - landing[:, None], colours[node] - colour[:, None]
    strength = np.exp(-np.einsum("nkc,nkc->nk", apart, apart) / (2 * LINK_REACH**2))
    strength /= (1 + np.einsum("nkc,nkc->nk", unlike, unlike) / LINK_COLOUR**2) ** 2
    return node, strength / (strength.sum(1, keepdims=True) + 0.03)


def carry(node: Array, strength: Array, values: Array) -> Array:
    """Return the values (n, c) of another probe along links. They fade where the links are unsure."""
    return (strength[:, None] @ values[node])[:, 0]
