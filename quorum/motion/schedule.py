"""Which frames are examined, and which of them are compared."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from quorum.geometry.view import Footage

MAX_STRIDE = 12  # frames; timestamps may be meaningless, as for a folder of pictures


def schedule(footage: Footage, keyframes: Sequence[int], interval: float) -> list[list[int]]:
    """Return runs of frames about `interval` seconds apart, keyframes included, that have no gap or cut inside."""
    steps = np.diff(footage.timestamps)
    period = float(np.median(steps)) if len(steps) else 0.0
    stride = min(max(round(interval / period), 1), MAX_STRIDE) if period > 0 else 1
    keys, runs = set(keyframes), []
    for segment, group in groupby(range(len(footage.timestamps)), footage.segments.get):
        frames = list(group)
        if segment is not None and len(frames) > 1:
            fixed = [n for n in frames if n in keys or n in (frames[0], frames[-1])]
            runs.append([n for a, b in pairwise(fixed) for n in _spread(a, b, stride)] + fixed[-1:])
    return runs


def _spread(start: int, stop: int, stride: int) -> list[int]:
    count = max(math.floor((stop - start) / stride + 0.5), 1)
    return [start + (stop - start) * k // count for k in range(count)]
