"""Everything that may have moved: what the votes single out, and what could move and shows more than chance."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from quorum.motion.observation import Looks, evidence, watch
from quorum.motion.probes import Probe, Probes
from quorum.motion.spreading import spread
from quorum.motion.superpixels import Array
from quorum.motion.tracks import describe, reunite
from quorum.motion.tubes import Tube, by_kind, by_motion, find_tubes

LEAST_VOTES, PLAIN_VOTES = 12.0, 150.0  # for a track to be followed, and to be beyond doubt
LEAST_NODES = 40
UNNAMED = 0.75  # the movability of a thing that has not been named yet
HOPELESS = -4.0  # evidence


class Candidate(NamedTuple):
    """One track. Its number is in the probes' `track`."""

    looks: Looks
    colours: Array  # a histogram


def find_candidates(probes: Probes, semantic: bool) -> dict[int, Candidate]:
    """Number the tracks in the probes, and return those worth naming. `semantic` says whether there is a field."""
    tracks = reunite(describe(find_tubes(probes, by_motion), probes))
    tracks = [track for track in tracks if track.votes[0] > LEAST_VOTES]
    spread(probes, tracks)
    if semantic:
        plain = np.array([False, *(track.votes[0] > PLAIN_VOTES for track in tracks)])
        tubes = find_tubes(probes, lambda probe, shape: by_kind(probe, shape, plain[probe["track"]]))
        for track in describe(_suspicious([t for t in tubes if t.size >= LEAST_NODES], probes), probes, 0):
            tracks.append(track)
            for index, nodes in track.nodes.items():
                probe = probes[index]
                probe["track"][nodes] = len(tracks)
                probes[index] = probe
    numbered = ((index, probes[index]) for index in range(len(probes) if tracks else 0))
    looks = watch(probes, ((n, p, p["track"][probes.on_cells(p)]) for n, p in numbered if p["track"].any()))
    return {
        number: Candidate(seen, tracks[number - 1].colours)
        for number, seen in sorted(looks.items())
        if evidence(seen, UNNAMED) > HOPELESS
    }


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
    return [tubes[number - 1] for number, seen in sorted(looks.items()) if evidence(seen, UNNAMED) > HOPELESS]
