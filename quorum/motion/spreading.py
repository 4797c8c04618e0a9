"""Give every mover its whole outline in every probe, also while it stands still."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from quorum.motion.lattice import cut
from quorum.motion.probes import INSTABILITY, TOKEN, Probe, Probes
from quorum.motion.superpixels import Array
from quorum.motion.tracks import Track, colour_bins, histogram

SEED = 0.3  # the weight of belonging to a tube, besides the superpixel's own votes
CARRIED = 0.5  # of having belonged to the mover in the last probe
UNSTABLE = 1.0  # the share by which both grow where the keyframes found instability
PRIOR = 0.05  # the weight of belonging to no mover that every superpixel starts with
BENEFIT = 0.5  # log odds of looking like the mover that claims it
COLOUR, KIND = 0.7, 5.0  # log odds per unit of the colour's log odds, and per unit of cosine above AKIN
AKIN = 0.45
REMNANT = 0.3  # of its area when last seen to move; what is less has stayed behind on something else


def spread(probes: Probes, tracks: Sequence[Track]) -> None:
    """Set the track of every superpixel, carrying each forwards and then backwards from where it moved."""
    seeds: dict[int, dict[int, Array]] = defaultdict(dict)
    for number, track in enumerate(tracks, 1):
        for index, nodes in track.nodes.items():
            seeds[index][number] = nodes
    for run in probes.runs:
        for side, order in enumerate((run, run[::-1])):
            last = np.zeros(probes.shape[0] * probes.shape[1], np.int32)
            areas: dict[int, float] = {}
            for index in order:
                if index not in seeds and not last.any():
                    last = probes[index]["track"] if side else last
                    continue
                probe = probes[index]
                labels = _label(probes.shape, probe, last[probe["link"][side]], side, seeds.get(index, {}), tracks)
                for number in np.unique(labels[labels > 0]).tolist():
                    area = probe["area"][labels == number].sum()
                    if number in seeds.get(index, {}) or number in probe["track"]:
                        areas[number] = max(area, 0.8 * areas.get(number, 0))
                    elif area < REMNANT * areas.get(number, 0):
                        labels[labels == number] = 0
                probe["track"] = last = labels


def _label(
    shape: tuple[int, int], probe: Probe, linked: Array, side: int, seeds: dict[int, Array], tracks: Sequence[Track]
) -> Array:
    """Return a probe's tracks, given those `linked` in the last one. Looks can refute a claim but never make one."""
    numbers = np.union1d(np.r_[linked.ravel(), probe["track"], 0], list(seeds)).astype(np.int32)
    if len(numbers) == 1:
        return probe["track"]
    carried = np.einsum("nl,nlk->nk", probe["strength"][side], linked[..., None] == numbers)
    carried[:, 1:] = np.maximum(carried[:, 1:], probe["track"][:, None] == numbers[1:])
    ayes, noes = probe["votes"]
    seeded = np.zeros_like(carried)
    for number, nodes in seeds.items():
        seeded[nodes, np.searchsorted(numbers, number)] = 1
    support = np.maximum(carried, seeded)[:, 1:]
    free = (1 - support.sum(1)).clip(0)

    bins = colour_bins(probe["colour"])
    surroundings = histogram(bins, free * probe["area"])
    surroundings = surroundings[bins] / (surroundings.sum() + 1e-6)
    tokens = probe["carried"][:, TOKEN]
    length = np.linalg.norm(tokens, axis=1)
    look = np.zeros_like(support)
    for slot, number in enumerate(numbers[1:]):
        track = tracks[number - 1]
        odds = COLOUR * np.log((track.colours[bins] / track.colours.sum() + 1e-3) / (surroundings + 1e-3))
        odds += KIND * track.known * (tokens @ track.token / (np.linalg.norm(track.token) + 1e-9) - AKIN * length)
        look[:, slot] = expit(odds + BENEFIT)

    # Standing still speaks against belonging to a mover only while that mover moves.
    active = (ayes @ support) / ((ayes + noes) @ support + 1e-6)
    alibi = noes * (support @ (3 * active - 0.5).clip(0, 1))
    unstable = probe["carried"][:, [INSTABILITY]]
    claims = seeded[:, 1:] * SEED + CARRIED * carried[:, 1:]
    totals = seeded[:, 1:] * ayes[:, None] + claims * look * (1 + UNSTABLE * unstable)
    against = CARRIED * free * carried[:, 0] * (1 - 0.9 * unstable[:, 0]) + (claims * (1 - look)).sum(1) + alibi + PRIOR
    size = probe["area"].clip(0.05, 1)
    shares = cut(shape, probe["weights"], size * (totals.sum(1) + against), size[:, None] * totals)
    return np.where(shares.sum(1) > 0.5, numbers[1:][shares.argmax(1)], 0).astype(np.int32)
