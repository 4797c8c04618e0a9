"""From the cells of a thing in many probes to one `Observation`."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from quorum.mapping.objects import Observation
from quorum.motion.monocular import THRESHOLD
from quorum.motion.superpixels import Array

CALIBRATION = Path(__file__).with_name("calibration.json")
WINDOW = 5  # probes; over longer, a thing that turns or swings has no one direction
FEW = 6.0  # cells' worth of standing still that every window starts with


class Looks(NamedTuple):
    """The probes in which a thing was measured, and what each showed."""

    index: Array
    cells: Array  # how many had a say
    share: Array  # φ: of those, beyond the threshold
    coherence: Array  # γ: the length of their mean direction
    distance: Array  # the 75th percentile
    extra: Array

    def windowed(self, values: Array) -> Array:
        """Return the mean of one value for each look over a short window around it."""
        sums = uniform_filter1d(np.stack([self.cells * values, self.cells]), WINDOW, mode="constant")
        return sums[0] / (sums[1] + FEW / WINDOW)


class Watch:
    """Collects the looks at many things."""

    def __init__(self) -> None:
        self._rows: dict[int, list[Array]] = defaultdict(list)

    def add(self, index: int, owner: Array, distance: Array, say: Array, direction: Array, extra: Array) -> None:
        """Take in cells of one probe. `owner` numbers the thing of each from 1."""
        chosen = np.nonzero((owner > 0) & (distance > 0))
        distance, direction = distance[chosen].astype(np.float32), direction[chosen].astype(np.float32)
        numbers, slot, counts = np.unique(owner[chosen], return_inverse=True, return_counts=True)
        beyond = distance > THRESHOLD
        weight = np.maximum(say[chosen].astype(np.float32), beyond) + 1e-3
        cells, moved, *heading = (np.bincount(slot, weight * part) for part in (1, beyond, *direction.T))
        quartile = distance[np.lexsort((distance, slot))][np.cumsum(counts) - 1 - counts // 4]
        rows = np.stack(
            [
                0 * cells + index,
                cells,
                moved / cells,
                np.linalg.norm(heading, axis=0) / cells,
                quartile,
                *(np.bincount(slot, part) for part in extra[chosen].T),
            ],
            1,
        )
        for number, row in zip(numbers.tolist(), rows, strict=True):
            self._rows[number].append(row)

    def looks(self, number: int) -> Looks | None:
        """Return the looks at one thing in the order of time, or None if it was never measured."""
        if number not in self._rows:
            return None
        rows = np.array(sorted(self._rows[number], key=lambda row: row[0]))
        return Looks(rows[:, 0].astype(np.intp), *rows.T[1:5], rows[:, 5:])


@cache
def _calibration() -> tuple[list[float], list[float]]:
    table = json.loads(CALIBRATION.read_text(encoding="utf-8"))
    return table["evidence"], table["probability"]


def probability(evidence: float) -> float:
    """Return the calibrated probability that a thing moved."""
    return float(np.interp(evidence, *_calibration()))


def observation(looks: Looks | None, durations: Array, evidence: float) -> Observation:
    """Return o and κ of the window in which κ is highest, with the calibrated probability of some evidence."""
    if looks is None:
        return Observation()
    confidence = looks.windowed(looks.share * looks.coherence)
    best = int(confidence.argmax())
    moved = probability(evidence)
    score = float(looks.windowed(looks.distance)[best])
    return Observation(
        moved >= 0.5, score, float(confidence[best].clip(0, 1)), moved, float(durations[looks.index].sum())
    )
