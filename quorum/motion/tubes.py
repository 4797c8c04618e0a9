"""Moving superpixels into tubes: pieces of one mover that hang together in the picture and through time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from quorum.motion.lattice import neighbours
from quorum.motion.probes import MOVABILITY, TRUST, Probe, Probes
from quorum.motion.superpixels import Array

MOVING = 0.5
MOVABLE = 0.55  # blank walls take on some of the movability of what stands before them
ABSENT = 0.3  # the share of a superpixel that proves it movable
SHADE = 6.0  # the difference of colour that halves the affinity of neighbours
WINDOW = 128  # probes clustered at once
SLIP = 0.12  # tiles: the difference of flow that halves the affinity of neighbours
SHEAR = 0.3  # and the share of their own flow that is allowed on top
THRESHOLDS = (0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5, 0.45, 0.4, 0.35, 0.35, 0.3, 0.3, 0.3, 0.3)
SCEPTICISM = 0.3  # edges of no affinity that two clusters start with, per superpixel of the thinner
REPULSION = 0.3  # the weight of an edge between superpixels that nothing connects


@dataclass
class Tube:
    """Some superpixels of some probes."""

    nodes: dict[int, Array]  # by probe index

    @property
    def size(self) -> int:
        """How many superpixels it has."""
        return sum(map(len, self.nodes.values()))


# Which superpixels of a probe take part, and how alike each is to its neighbours, (offsets, n) in [0, 1].
Criterion = Callable[[Probe, tuple[int, int]], tuple[Array, Array]]


def by_motion(probe: Probe, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Choose what moves, and join what moves together."""
    other, flow, speed = neighbours(shape)[0], probe["static"] + probe["own"], np.linalg.norm(probe["own"], axis=1)
    slip = np.linalg.norm(flow[other] - flow, axis=2) / (SLIP + SHEAR * np.minimum(speed[other], speed))
    return probe["moving"] > MOVING, np.sqrt(probe["kinship"]) / (1 + slip**2)


def by_kind(probe: Probe, shape: tuple[int, int], tracked: Array) -> tuple[Array, Array]:
    """Choose what could move and is clear of what is `tracked`, and join what is alike in the field and in colour."""
    taken = cv2.dilate(tracked.astype(np.uint8).reshape(shape), np.ones((3, 3), np.uint8)).ravel() > 0
    movable = probe["carried"][:, MOVABILITY] > MOVABLE * probe["carried"][:, TRUST] + 0.02
    unlike = probe["colour"][neighbours(shape)[0]] - probe["colour"]
    return (movable | (probe["absent"] > ABSENT)) & ~taken, probe["kinship"] / (
        1 + np.einsum("knc,knc->kn", unlike, unlike) / SHADE**2
    )


def find_tubes(probes: Probes, criterion: Criterion) -> Iterator[Tube]:
    """Yield the tubes of all runs, chapter by chapter."""
    for run in probes.runs:
        for _, members in groupby(run, probes.chapter):
            chapter = list(members)
            for start in range(0, len(chapter), WINDOW):
                yield from _window(probes, chapter[start : start + WINDOW], criterion)


def _window(probes: Probes, window: Sequence[int], criterion: Criterion) -> Iterator[Tube]:
    edges, owners, nodes, count = [], [], [], 0
    earlier = np.full(probes.shape[0] * probes.shape[1], -1)
    for index in window:
        probe = probes[index]
        eligible, affinity = criterion(probe, probes.shape)
        chosen = np.flatnonzero(eligible & (probe["area"] > 0))
        number = np.full_like(earlier, -1)
        number[chosen] = count + np.arange(len(chosen))
        if len(chosen):
            edges += _edges(probes.shape, probe, affinity, chosen, number, earlier)
        owners.append(np.full(len(chosen), index))
        nodes.append(chosen)
        earlier, count = number, count + len(chosen)
    if not count:
        return
    owner, node = np.concatenate(owners), np.concatenate(nodes)
    a, b, affinities, weights = map(np.concatenate, zip(*edges, strict=True))
    cluster = agglomerate(a, b, affinities, weights, owner)
    order = np.argsort(cluster, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(cluster[order])) + 1):
        indices, starts = np.unique(owner[members], return_index=True)
        yield Tube(dict(zip(indices.tolist(), np.split(node[members], starts[1:]), strict=True)))


def _edges(
    shape: tuple[int, int], probe: Probe, affinity: Array, chosen: Array, number: Array, earlier: Array
) -> list[tuple[Array, ...]]:
    """Return the ends, affinities and weights of a probe's edges: to neighbours, to strangers, and back in time."""
    other, exists = (part[:, chosen] for part in neighbours(shape))
    offset, slot = np.nonzero(exists & (number[other] >= 0))
    a, b = chosen[slot], other[offset, slot]
    beside = number[a], number[b], affinity[offset, a], np.full(len(a), 0.5)

    first = number[chosen[0]]
    graph = coo_array((np.ones(len(a)), (number[a] - first, number[b] - first)), (len(chosen),) * 2)
    piece = connected_components(graph, directed=False)[1]
    stranger = np.random.default_rng(0).permutation(len(chosen))
    (lone,) = np.nonzero(piece != piece[stranger])
    apart = first + lone, first + stranger[lone], np.zeros(len(lone)), np.full(len(lone), REPULSION)

    source, strength = earlier[probe["link"][0, chosen]], probe["strength"][0, chosen]
    slot, which = np.nonzero((source >= 0) & (strength > 0.1))
    return [
        beside,
        apart,
        (
            first + slot,
            source[slot, which],
            np.minimum(1.2 * probe["strength"][0, chosen].sum(1)[slot] ** 4, 1),
            strength[slot, which],
        ),
    ]


def agglomerate(a: Array, b: Array, affinity: Array, weight: Array, time: Array) -> Array:
    """Return each node's cluster. In every round each cluster joins the one with which its mean affinity is highest.

    Two things that touch for a moment are kept apart by all the other moments, which no single frame could do.
    """
    size: Array = np.ones(len(time))
    cluster, first, last = np.arange(len(time)), time, time
    a, b, sums = np.r_[a, b], np.r_[b, a], np.tile(affinity * weight + 1j * weight, 2)
    for threshold in THRESHOLDS:
        count = len(size)
        graph = coo_array((sums[a != b], (a[a != b], b[a != b])), (count, count)).tocsr().tocoo()
        a, b, sums = graph.row, graph.col, graph.data
        width = size / (last - first + 1)
        mean = sums.real / (sums.imag + SCEPTICISM * np.minimum(width[a], width[b]))
        best = np.full(count, threshold)
        np.maximum.at(best, a, mean)
        joined = mean >= best[a]
        count, merged = connected_components(coo_array((mean[joined], (a[joined], b[joined])), (count, count)), False)
        cluster, a, b, size = merged[cluster], merged[a], merged[b], np.bincount(merged, size)
        starts, stops = np.full(count, time.max()), np.zeros(count, time.dtype)
        np.minimum.at(starts, merged, first)
        np.maximum.at(stops, merged, last)
        first, last = starts, stops
    return cluster
