"""From the cells of a thing in many probes to one `Observation`."""

import json
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from quorum.mapping.objects import Observation
from quorum.motion.monocular import THRESHOLD
from quorum.motion.probes import INSTABILITY, TRUST, UNMAPPED, Probe, Probes
from quorum.motion.superpixels import Array

CALIBRATION = Path(__file__).with_name("calibration.json")
WINDOW = 5  # probes; over longer, a thing that turns or swings has no one direction
FEW = 6.0  # cells' worth of standing still that every window starts with
CALM = 0.005  # the unrest from which footage raises false alarms of its own
CHANCE = 0.3  # the φ that a still thing can reach through blur, gloss or repeated texture
DRIFTED = 4.0  # above τ, as gloss and the errors of poses also add up over time
ACTIVE = 0.5  # the share of a mover's cells from which it is moving at that time
SHARPNESS = 14.0  # log odds of that, per unit
# Log odds of having moved, per unit of each of `cues`.
WEIGHTS = {
    "bias": -20.3,
    "extent": 1.25,
    "duration": 0.9,
    "score": 0.8,
    "confidence": 1.5,
    "drift": 5.0,
    "instability": 2.5,
    "unmapped": 4.0,
    "unrest": -1.5,
    "absent": 12.0,
    "prior": 9.0,
}

Activity = Callable[[float], Any]


class Looks(NamedTuple):
    """The probes in which a thing was measured, and what each showed."""

    probe: Array
    seconds: Array
    cells: Array  # how many had a say
    share: Array  # φ: of those, beyond the threshold
    displaced: Array  # the share that is beyond it, or has drifted
    coherence: Array  # γ: the length of their mean direction
    distance: Array  # the 75th percentile
    confirmed: Array  # the share of its superpixels' votes that are for moving
    instability: Array  # by the keyframes' consensus
    unmapped: Array  # the share for which they found no depth
    absent: Array  # the share that a sensor saw past at another time
    unrest: Array  # the mean vote for moving in the rest of the picture

    def windowed(self, values: Array) -> Array:
        """Return the mean of one value for each look over a short window around it."""
        return _window_sums(self.cells * values) / (_window_sums(self.cells) + FEW)

    @classmethod
    def of(cls, rows: Array) -> "Looks":
        """Return the looks of some rows in the order of time, keeping for each probe the one that moved most."""
        table = rows[np.lexsort((-rows[:, 2] * rows[:, 4], rows[:, 0]))]
        indices, first = np.unique(table[:, 0].astype(np.intp), return_index=True)
        return cls(indices, *table[first, 1:].T)

    def joined(self, other: "Looks") -> "Looks":
        """Return the looks at two things that are one."""
        return Looks.of(np.concatenate([self, other], 1).T)


def _window_sums(values: Array) -> Array:
    return np.convolve(values, np.ones(WINDOW))[WINDOW // 2 : WINDOW // 2 + len(values)]


def watch(probes: Probes, owners: Iterable[tuple[int, Probe, Array]]) -> dict[int, Looks]:
    """Return the looks at each thing, given probes with their index and the thing, from 1, of each of their cells."""
    tables, things = [], []
    for index, probe, owner in owners:
        chosen = np.nonzero((owner > 0) & (probe["distance"] > 0))
        distance, direction, say = (probe[name][chosen].astype(np.float32) for name in ("distance", "direction", "say"))
        numbers, slot, counts = np.unique(owner[chosen], return_inverse=True, return_counts=True)
        beyond, node = distance > THRESHOLD, probes.on_cells(probe)[chosen]
        weight = np.maximum(say, beyond) + 1e-3
        trust, unstable, unmapped = probe["carried"][node[:, None], [TRUST, INSTABILITY, UNMAPPED]].T
        displaced = beyond | (probe["drift"][chosen] > DRIFTED)
        parts = 1, beyond, displaced, unstable, 0.5 + unmapped - trust / 2, *direction.T
        cells, *sums = (np.bincount(slot, weight * part) for part in parts)
        moved, displaced, unstable, unmapped, *heading = sums / cells
        ayes, noes = (np.bincount(slot, votes[node]) for votes in probe["votes"])
        quartile = distance[np.lexsort((distance, slot))][np.cumsum(counts) - 1 - counts // 4]
        columns = (
            cells,
            moved,
            displaced,
            np.linalg.norm(heading, axis=0),
            quartile,
            ayes / (ayes + noes + 1e-6),
            unstable,
            unmapped,
            np.bincount(slot, probe["absent"][node]) / (counts + FEW),
        )
        rest = cv2.dilate((probe["track"] > 0).astype(np.uint8).reshape(probes.shape), np.ones((5, 5))).ravel() == 0
        unrest = probe["votes"][0, rest].sum() / max(rest.sum(), 1)
        tables.append(np.stack(np.broadcast_arrays(index, probes.durations[index], *columns, unrest), 1))
        things.append(numbers)
    if not tables:
        return {}
    rows, thing = np.concatenate(tables), np.concatenate(things)
    order = np.argsort(thing, kind="stable")
    numbers, starts = np.unique(thing[order], return_index=True)
    return {
        number: Looks.of(rows[own]) for number, own in zip(numbers.tolist(), np.split(order, starts)[1:], strict=True)
    }


def cues(looks: Looks, movability: float) -> dict[str, float]:
    """Return what speaks for a thing having moved: how much of it did for how long, how clearly, and what it is."""
    excess = looks.cells * (looks.windowed(looks.displaced) - CHANCE).clip(0) + 1e-3
    return {
        "bias": 1.0,
        "extent": float(np.log1p(excess.sum())),
        "duration": float(np.log1p(np.count_nonzero(excess > 1))),
        "score": float(np.log(np.clip(looks.windowed(looks.distance).max(), 1, 30))),
        "confidence": float(looks.windowed(looks.share * looks.coherence).max()),
        "drift": float(excess @ (looks.displaced - looks.share) / (excess.sum() + FEW)),
        "instability": float(np.average(looks.instability, weights=excess)),
        "unmapped": float(np.average(looks.unmapped, weights=excess)),
        "unrest": float(np.log1p(np.average(looks.unrest, weights=excess) / CALM)),
        "absent": float(_window_sums(looks.absent).max()) / WINDOW,
        "prior": movability,
    }


def evidence(looks: Looks, movability: float) -> float:
    """Return the log odds, before calibration, that a thing moved."""
    return sum(WEIGHTS[name] * value for name, value in cues(looks, movability).items())


@cache
def calibration() -> tuple[list[float], list[float]]:
    """Return the knots of the isotonic regression from evidence to probability."""
    table = json.loads(CALIBRATION.read_text(encoding="utf-8"))
    return table["evidence"], table["probability"]


def probability(odds: float) -> float:
    """Return the calibrated probability that a thing with this evidence moved."""
    return float(np.interp(odds, *calibration()))


def observation(looks: Looks, movability: float) -> Observation:
    """Return o and κ of the window in which κ is highest, and the probability that the thing moved."""
    confidence, moved = looks.windowed(looks.share * looks.coherence), probability(evidence(looks, movability))
    best = int(confidence.argmax())
    score = float(looks.windowed(looks.distance)[best])
    return Observation(moved >= 0.5, score, float(confidence[best].clip(0, 1)), moved, float(looks.seconds.sum()))


def activity(looks: Looks) -> Activity:
    """Return the probability that a mover is moving, as a function of the probe's index, which may be fractional.

    A blank or slow one never shows much, so each is held to a share of what it shows at its clearest.
    """
    level = (looks.share + looks.confirmed) / 2
    clearest = max(float(looks.windowed(level).max()), CHANCE)
    return partial(np.interp, xp=looks.probe.astype(float), fp=expit(SHARPNESS * (level / clearest - ACTIVE)))
