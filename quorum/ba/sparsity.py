"""Which blocks of the reduced system are filled, and from what. A node is a frame or, last, the camera."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from quorum.ba.problem import Problem, State
from quorum.native import indices

# Tracking asks for the same few small graphs at every frame, and a global solve for its own several times in a row.
REMEMBERED = 8

Numbers = NDArray[np.int64]


def _key(values: ArrayLike) -> bytes:
    return np.asarray(values.numpy() if isinstance(values, Tensor) else values, np.int64).tobytes()


@lru_cache(4 * REMEMBERED)
def _numbers(key: bytes, device: torch.device) -> Tensor:
    return indices(np.frombuffer(key, np.int64), device)


def numbers(values: ArrayLike, device: torch.device) -> Tensor:
    """Return a list of frames as `indices` that are shared with other callers, and must not be changed."""
    return _numbers(_key(values), device)


def free_nodes(problem: Problem, frames: int) -> NDArray[np.bool_]:
    """Return which parameters (frames + 1, 6) are unknown."""
    free = np.empty((frames + 1, 6), bool)
    free[:-1], free[-1] = problem.free_poses.numpy().reshape(frames, -1), problem.free_camera
    return free


def couplings(source: Numbers, target: Numbers, keyframes: int, movable: NDArray[np.bool_]) -> tuple[Numbers, ...]:
    """Return each slot's keyframe and node, the movable slots by keyframe, and the pairs that share a keyframe."""
    own = np.arange(keyframes)
    owner, node = np.concatenate([source, own, own]), np.concatenate([target, own, np.full_like(own, len(movable) - 1)])
    slots = np.flatnonzero(movable[node])
    slots = slots[np.argsort(owner[slots], kind="stable")]
    position = np.arange(len(slots))
    partners = np.searchsorted(owner[slots], owner[slots], side="right") - position
    first = np.repeat(position, partners)
    second = first + np.arange(len(first)) - (np.cumsum(partners) - partners)[first]
    return owner, node, slots, slots[first], slots[second]


def layout(problem: Problem, state: State) -> dict[str, Tensor]:
    """Return the index arguments of the kernel `descent`. They are shared, and must not be changed."""
    keys = _key(problem.source), _key(problem.target), free_nodes(problem, state.poses.shape[0]).tobytes()
    return _layout(*keys, state.disparity.shape[0], problem.free_disparity, state.disparity.device)


@lru_cache(REMEMBERED)
def _layout(
    sources: bytes, targets: bytes, unknown: bytes, keyframes: int, free_disparity: bool, device: torch.device
) -> dict[str, Tensor]:
    source, target = np.frombuffer(sources, np.int64), np.frombuffer(targets, np.int64)
    free = np.frombuffer(unknown, bool).reshape(-1, 6)
    movable, size, bounds = np.asarray(free.any(1)), len(free), np.arange(keyframes + 1)
    owner, node, slots, left, right = couplings(source, target, keyframes, movable & free_disparity)

    # An edge offers nine blocks, and a pair its product and the transpose. Those of the lower triangle are taken.
    ends = np.stack([source, target, np.full_like(source, size - 1)], 1)
    sides = np.stack([node[left], node[right]], 1)
    row = np.concatenate([ends.repeat(3, 1).ravel(), sides.ravel()])
    column = np.concatenate([ends[:, None].repeat(3, 1).ravel(), sides[:, ::-1].ravel()])
    wanted = movable[row] & movable[column] & (row >= column)
    wanted[9 * len(source) + 1 :: 2] &= left != right
    terms = np.flatnonzero(wanted)
    places = row[terms] * size + column[terms]
    by_place, by_source = np.argsort(places, kind="stable"), np.argsort(source, kind="stable")
    blocks = np.union1d(places, np.arange(size) * (size + 1))
    lists = {
        "source": source,
        "target": target,
        "order": by_source,
        "starts": np.searchsorted(source[by_source], bounds),
        "free": free,
        "slots": slots,
        "nodes": node[slots],
        "slot_starts": np.searchsorted(owner[slots], bounds),
        "left": left,
        "right": right,
        "owner": owner[left],
        "rows": blocks // size,
        "columns": blocks % size,
        "terms": terms[by_place],
        "term_starts": np.searchsorted(places[by_place], np.append(blocks, size * size)),
    }
    return {name: indices(values, device) for name, values in lists.items()}


def forget() -> None:
    """Drop the layouts that are remembered."""
    _layout.cache_clear()
