"""How much the evidence says that a thing moved, and when."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit

from quorum.mapping.objects import MapObject
from quorum.motion.observation import Looks
from quorum.motion.superpixels import Array
from quorum.motion.tracks import Track

SUSPECT = -1.0
ACTIVE, SHARPNESS = 0.3, 14.0


def of_track(track: Track, looks: Looks, thing: MapObject | None) -> float:
    """Return the log odds, before calibration, that a track is a mover."""
    votes, instability = track.votes[0], track.votes[2] / track.votes[0]
    score, confidence = (looks.windowed(values).max() for values in (looks.distance, looks.share * looks.coherence))
    prior = 0.6 if thing is None else thing.movability
    return float(
        1.2 * np.log(votes / 100)
        + 3 * (instability - 0.4)
        + np.log(min(score, 30) / 10)
        + 4 * (confidence - 0.65)
        + 4 * (prior - 0.55)
    )


def of_static(looks: Looks, thing: MapObject) -> float:
    """Return the same for an object of the static map."""
    return float(12 * (looks.windowed(looks.share).max() - 0.62) + 4 * (thing.movability - 0.55))


def activity(looks: Looks, count: int) -> Array:
    """Return the probability that a mover is moving in each of `count` probes."""
    return np.interp(np.arange(count), looks.index, expit(SHARPNESS * (looks.share - ACTIVE)))


def shown(probability: float) -> float:
    return probability


from quorum.motion.observation import probability
