"""Tubes into tracks: one for each mover, also when it pauses, is hidden, or leaves the view and returns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from quorum.motion.probes import CHANNELS, INSTABILITY, TOKEN, Probes
from quorum.motion.superpixels import Array
from quorum.motion.tubes import Tube

BINS = 8, 14, 14  # of lightness, a and b
BIN_WIDTH = np.array([16, 7, 7])
LEAK = 1 / 6  # of a bin, to each of its neighbours
LEAST_VOTES = 4.0  # in tiles that surely move, summed over a tube's probes
BLANK = 0.02  # the vote of a superpixel that shows nothing, so that its colour counts a little
ALIKE = 0.74
DOUBT = 0.45  # the most by which the likeness of tokens may fall short of that of colours
RIVALS = 8
APART = 2.0  # tiles
CONFLICT = 0.15  # the share of its votes that a track may have cast apart from another, and still be the same
PART = 0.15  # a track with less than this share of its neighbour's votes may be a part of it
COMPANY = 2.0  # probes' worth of votes that two tracks may cast side by side as one takes over from the other
HIDDEN = 20  # probes for which a mover may pause or hide and be taken to go on from the same place
BESIDE, CONTINUED = 0.25, 0.12  # what being a part, and going on from the same place, add to the likeness


def colour_bins(colours: Array) -> Array:
    """Return the histogram's bin of each superpixel's colour (n, 3)."""
    index = np.floor((colours - [64, 128, 128]) / BIN_WIDTH + np.array(BINS) / 2).astype(np.intp)
    return np.ravel_multi_index(tuple(index.T), BINS, mode="clip")


def histogram(bins: Array, weights: Array) -> Array:
    """Return the smoothed, flat histogram of colours."""
    counts = np.bincount(bins, weights, int(np.prod(BINS))).reshape(BINS)
    lightness, a, b = map(_blur, BINS)
    return (lightness @ (a @ counts @ b).reshape(len(counts), -1)).ravel()


@cache
def _blur(length: int) -> Array:
    """Return the symmetric matrix that gives each neighbour a share of a bin."""
    steps = np.diff(np.eye(length), axis=0)
    return np.eye(length) - LEAK * steps.T @ steps


def likeness(a: Array, b: Array) -> float:
    """Return the Bhattacharyya coefficient of two histograms, in [0, 1]."""
    return float(_unit(np.sqrt(a)) @ _unit(np.sqrt(b)))


@dataclass
class Track:
    """What is known of one mover in the picture."""

    nodes: dict[int, Array]  # its superpixels, by probe index
    spans: dict[int, Array]  # their votes for moving, and their left, top, right and bottom in tiles
    colours: Array  # a histogram, weighted by those votes
    token: Array  # the sum of their tokens, likewise
    votes: Array  # the sums of those for moving, those against, and instability

    @property
    def known(self) -> float:
        """How far its token can be trusted, in [0, 1]: not at all without a field, or far from any keyframe."""
        return min(2 * float(np.linalg.norm(self.token) / self.votes[0]), 1.0)

    def joined(self, other: "Track") -> "Track":
        """Return both as one."""
        nodes, spans = self.nodes | other.nodes, self.spans | other.spans
        for index in self.nodes.keys() & other.nodes.keys():
            a, b = self.spans[index], other.spans[index]
            nodes[index] = np.r_[self.nodes[index], other.nodes[index]]
            spans[index] = np.r_[a[0] + b[0], np.minimum(a, b)[1:3], np.maximum(a, b)[3:]]
        return Track(nodes, spans, self.colours + other.colours, self.token + other.token, self.votes + other.votes)


def describe(tubes: Iterable[Tube], probes: Probes, least: float = LEAST_VOTES) -> Iterator[Track]:
    """Yield a track for each tube that has at `least` some votes."""
    for tube in tubes:
        if tube.size < least:
            continue
        spans, rows = {}, []
        for index, nodes in tube.nodes.items():
            probe = probes[index]
            votes, centres = (probe["votes"][:, nodes] + BLANK) * probe["area"][nodes], probe["centre"][nodes]
            spans[index] = np.r_[votes[0].sum(), centres.min(0) - 0.5, centres.max(0) + 0.5]
            rows.append((*votes, colour_bins(probe["colour"][nodes]), probe["carried"][nodes]))
        ayes, noes, bins, carried = map(np.concatenate, zip(*rows, strict=True))
        if ayes.sum() >= least:
            total = ayes @ carried
            votes = np.r_[ayes.sum(), noes.sum(), total[INSTABILITY]]
            yield Track(tube.nodes, spans, histogram(bins, ayes), total[TOKEN], votes)


def reunite(tracks: Iterable[Track]) -> list[Track]:
    """Join the tracks that are one mover: they look alike, and are never seen apart at the same time."""
    kept: list[Track] = []
    pending = list(tracks)
    for parts in (False, True):  # first those that look alike, so that none is taken for a part of its neighbour
        pending, kept = sorted(kept or pending, key=lambda track: -track.votes[0]), []
        colours, tokens = (np.zeros((len(pending), size)) for size in (int(np.prod(BINS)), CHANNELS))
        trust = np.zeros(len(pending))
        for track in pending:
            colour = colours[: len(kept)] @ _unit(np.sqrt(track.colours))
            token = tokens[: len(kept)] @ _unit(track.token)
            # Tokens carried far from a keyframe are too faint to speak against a likeness of colour.
            known = track.known * trust[: len(kept)]
            alike = colour + known * (np.maximum(token, colour - DOUBT) - colour) / 2
            scores = {slot: alike[slot] + _nearness(kept[slot], track, parts) for slot in np.argsort(-alike)[:RIVALS]}
            slot = max(scores, key=scores.__getitem__, default=0)
            if scores and scores[slot] > ALIKE:
                kept[slot] = kept[slot].joined(track)
            else:
                slot = len(kept)
                kept.append(track)
            colours[slot], tokens[slot] = _unit(np.sqrt(kept[slot].colours)), _unit(kept[slot].token)
            trust[slot] = kept[slot].known
    return kept


def _unit(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) + 1e-9)


def _nearness(large: Track, small: Track, parts: bool) -> float:
    """Return what their places add to the likeness of two tracks."""
    together = [(large.spans[index], span) for index, span in small.spans.items() if index in large.spans]
    if together:
        a, b = np.array(together).transpose(1, 0, 2)
        weight = np.minimum(a[:, 0], b[:, 0])
        if weight[_gap(a, b) > APART].sum() > CONFLICT * min(small.votes[0], 50):
            return -np.inf
        if weight.sum() > 0.3 * small.votes[0] and small.votes[0] < PART * a[:, 0].sum():
            return BESIDE * parts
        if weight.sum() > COMPANY * small.votes[0] / len(small.spans):  # yet their tubes stayed apart
            return -CONTINUED
    for index, steps in ((min(small.spans), range(0, -HIDDEN, -1)), (max(small.spans), range(HIDDEN))):
        other = next((large.spans[index + step] for step in steps if index + step in large.spans), None)
        if other is not None and _gap(other, small.spans[index]) < APART:
            return CONTINUED
    return 0.0


def _gap(a: Array, b: Array) -> Array:
    """Return the distance in tiles between spans (..., 5), which is negative if they overlap."""
    return (np.maximum(a, b)[..., 1:3] - np.minimum(a, b)[..., 3:]).max(-1)
