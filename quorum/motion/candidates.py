"""Everything that may have moved: what the votes single out, and what could move and shows more than chance."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np

from quorum.motion.absence import find_absence
from quorum.motion.backdrop import Backdrop
from quorum.motion.observation import Looks, evidence, watch
from quorum.motion.probes import Probe, Probes
from quorum.motion.spreading import spread
from quorum.motion.superpixels import Array
from quorum.motion.tracks import describe, reunite
from quorum.motion.tubes import Tube, by_kind, by_motion, find_tubes

LEAST_VOTES, PLAIN_VOTES = 12.0, 150.0  # for a track to be followed, and to be beyond doubt
LEAST_NODES = 40
WAKE = 7  # cells across: shadows, and what a mover covers or uncovers, seem to move with it
UNNAMED, LIKELY = 0.55, 0.8  # the movability of a thing without a name, and the most that naming is apt to give it
HOPELESS = -3.0  # evidence


class Candidate(NamedTuple):
    """One track. Its number is in the probes' `track`."""

    looks: Looks
    colours: Array  # a histogram


def find_candidates(probes: Probes, backdrop: Backdrop, semantic: bool) -> dict[int, Candidate]:
    """Number the tracks in the probes, and return those worth naming. `semantic` says whether there is a field."""
    chapters = groupby(describe(find_tubes(probes, by_motion), probes), lambda track: probes.chapter(min(track.nodes)))
    tracks = [track for _, pieces in chapters for track in reunite(pieces) if track.votes[0] > LEAST_VOTES]
    spread(probes, tracks)
    plain = np.array([False, *(track.votes[0] > PLAIN_VOTES for track in tracks)])  # by number
    if semantic:
        find_absence(probes, backdrop)
        tubes = find_tubes(probes, lambda probe, shape: by_kind(probe, shape, plain[probe["track"]]))
        for track in describe(_suspicious([t for t in tubes if t.size >= LEAST_NODES], probes), probes, 0):
            tracks.append(track)
            for index, nodes in track.nodes.items():
                probes[index]["track"][nodes] = len(tracks)
    plain = np.pad(plain, (0, len(tracks) + 1 - len(plain)))
    numbered = ((index, probes[index]) for index in range(len(probes) if tracks else 0))
    looks = watch(probes, ((n, p, _clear(probes, p, plain)) for n, p in numbered if p["track"].any()))
    return {
        number: Candidate(seen, tracks[number - 1].colours)
        for number, seen in sorted(looks.items())
        if evidence(seen, LIKELY) > HOPELESS
    }


def _clear(probes: Probes, probe: Probe, plain: Array) -> Array:
    """Return the track of each cell, leaving out the lesser tracks where a plain mover's wake may explain them."""
    node = probes.on_cells(probe)
    large = plain[probe["track"]][node]
    wake = cv2.dilate(large.astype(np.uint8), np.ones((WAKE, WAKE), np.uint8)) > 0
    return probe["track"][node] * (large | ~wake)


def _suspicious(tubes: list[Tube], probes: Probes) -> Iterable[Tube]:
    """Return the tubes whose cells, taken together, disagree with standing still.

    A blank door shows its motion only at its edges, and barely, so no superpixel of it is outvoted on its own.
    """
    parts: dict[int, list[tuple[int, Array]]] = {}
    for number, tube in enumerate(tubes, 1):
        for index, nodes in tube.nodes.items():
            parts.setdefault(index, []).append((number, nodes))

    def owners() -> Iterator[tuple[int, Probe, Array]]:
        for index, found in parts.items():
            probe = probes[index]
            owner = np.zeros_like(probe["track"])
            for number, nodes in found:
                owner[nodes] = number
            yield index, probe, owner[probes.on_cells(probe)]

    looks = watch(probes, owners())
    return [tubes[number - 1] for number, seen in sorted(looks.items()) if evidence(seen, LIKELY) > HOPELESS]
