"""Fit quorum/motion/calibration.json: the probability that a thing moved, as a rising function of its evidence.

    python benchmarks/calibrate_motion.py SCENE...

Each scene is run from RGB. It is a rendered room, or a TUM-layout sequence in which nothing moves: real footage has
false alarms that rendered rooms lack. Give it other scenes than those that will be scored.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

import quorum
from quorum.evaluation.motion_truth import Truth
from quorum.motion import observation
from quorum.motion.candidates import HOPELESS

LIMIT = 20.0  # of the evidence
KNOTS = np.arange(-LIMIT, LIMIT + 0.25, 0.5)
# A few rooms have few movers near the boundary, so each knot also counts as this much of an object that follows the
# uncalibrated odds. That keeps one room's luck from making a step.
PRIOR = 0.5
SLOPE = 0.01  # the share of a plain ramp that is mixed in, so that objects on one step keep their order
TRANSPARENT = [-LIMIT, HOPELESS, LIMIT], [0.0, 0.5, 1.0]


@contextmanager
def uncalibrated() -> Iterator[None]:
    """Make every candidate a mover, with a probability from which its evidence can be read back."""
    with patch.object(observation, "calibration", lambda: TRANSPARENT):
        yield


def samples(run: quorum.Run, truth: Truth) -> list[tuple[float, bool]]:
    """Return the evidence of each object of an uncalibrated run, and whether it moved."""
    named = [(thing, truth.identity(run, thing) if truth.objects else 0) for thing in run.map.objects]
    movers, unseen = (truth.movers, truth.unseen_movers) if truth.objects else ((), ())
    return [
        (float(np.interp(thing.observed.probability, *TRANSPARENT[::-1])), number in movers)
        for thing, number in named
        if number not in unseen
    ]


def fit(examples: list[tuple[float, bool]]) -> dict[str, object]:
    """Return the table of an isotonic regression."""
    evidence, moved = np.array(examples).T
    knot = np.abs(evidence[:, None] - KNOTS).argmin(1)
    weight = np.bincount(knot, minlength=len(KNOTS)) + PRIOR
    steps = isotonic_regression(
        (np.bincount(knot, moved, len(KNOTS)) + PRIOR * expit(KNOTS)) / weight, weights=weight
    ).x
    probability = (1 - SLOPE) * steps + SLOPE * np.linspace(0, 1, len(KNOTS))
    counts = {"objects": len(moved), "movers": int(moved.sum())}
    return {"fitted_on": counts, "evidence": KNOTS.tolist(), "probability": probability.round(5).tolist()}


if __name__ == "__main__":
    with uncalibrated():
        found = [sample for room in sys.argv[1:] for sample in samples(quorum.run(room), Truth(Path(room)))]
    observation.CALIBRATION.write_text(json.dumps(fit(found)) + "\n", encoding="utf-8")
