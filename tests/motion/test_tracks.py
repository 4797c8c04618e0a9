import numpy as np

from quorum.motion.probes import CHANNELS
from quorum.motion.tracks import Track, colour_bins, histogram, reunite

RED, BLUE = (60, 170, 150), (50, 140, 90)


def track(probes, left, colour):
    spans = {index: np.array([10.0, left, 5, left + 4, 15]) for index in probes}
    votes = 10.0 * len(spans)
    colours = histogram(colour_bins(np.float32([colour])), np.array([votes]))
    return Track({index: np.array([left]) for index in probes}, spans, colours, np.zeros(CHANNELS), np.r_[votes, 0, 0])


def test_a_mover_that_returns_elsewhere_is_known_by_its_looks():
    tracks = reunite([track(range(20), 2, RED), track(range(30, 45), 12, BLUE), track(range(80, 90), 25, RED)])
    assert [sorted(found.nodes) for found in tracks] == [[*range(20), *range(80, 90)], [*range(30, 45)]]


def test_twins_seen_apart_stay_two():
    assert len(reunite([track(range(20), 2, RED), track(range(10, 30), 20, RED)])) == 2
