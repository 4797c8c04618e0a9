"""From candidates to movers: each is placed and named, and those that are one thing are joined."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch

from quorum.field.store import Field
from quorum.field.vocabulary import KINDS
from quorum.geometry.view import Footage
from quorum.mapping import Map
from quorum.mapping.naming import category_odds, kinship
from quorum.mapping.objects import MapObject
from quorum.mapping.people import BODY
from quorum.models import Encoder
from quorum.motion.backdrop import Backdrop
from quorum.motion.candidates import HOPELESS, Candidate
from quorum.motion.observation import Looks, activity, evidence, observation
from quorum.motion.placement import Course, Glimpse, Numbers, glimpse_all, plot_course
from quorum.motion.portraits import portray
from quorum.motion.probes import Probes
from quorum.motion.superpixels import Array
from quorum.motion.tracks import likeness

KIN = 0.3  # the probability that two things answer to related names, from which they may be one
GAP = 0.06  # of the picture, between two things that are apart
PART = 0.4  # of a mover's area in the picture
SAME_COLOURS, SIMILAR_COLOURS = 0.8, 0.45
BRIEF = 15  # probes; what only brushes the border of the picture for fewer shows too little to be told apart
WITHIN, BESIDE = 0.08, 0.3  # of its longest side, by which a part's centre may lie outside it
IN_LINE, MOSTLY = 0.6, 0.75  # of the width of the narrower of two parts, and of their time together
COMPANY = 8  # probes; two that are seen together for longer need more than a shared place to be one
COMPLETE = 0.95  # the share of a mover that its largest part in each probe must be, to stand for it
SAME_PLACE = 0.5  # of a mover's longest side
PERSONAL = KINDS["people"] | BODY


@dataclass(frozen=True)
class Mover:
    """An object, still without an id, and the tracks that it is made of."""

    thing: MapObject
    prior: float  # that its kind of thing moves
    numbers: Numbers
    looks: Looks
    colours: Array
    course: Course

    @property
    def evidence(self) -> float:
        """The log odds, before calibration, that it moved."""
        return evidence(self.looks, self.prior)


def find_movers(
    world: Map,
    candidates: Mapping[int, Candidate],
    probes: Probes,
    backdrop: Backdrop,
    field: Field | None,
    encoder: Encoder | None,
) -> list[Mover]:
    """Return the things that moved, surest first."""
    footage, model = backdrop.footage, str(world.encoder)

    def study(tracks: Mapping[Numbers, Candidate]) -> list[Mover]:
        levels = {numbers: activity(candidate.looks) for numbers, candidate in tracks.items()}
        found = []
        for numbers, glimpses in glimpse_all(probes, footage, world.ground, levels).items():
            course = plot_course(glimpses, probes, footage)
            if portrait := portray(world, numbers, course, probes, backdrop, field, encoder):
                found.append(Mover(*portrait, numbers, *tracks[numbers], course))
        return found

    named = study({(number,): candidate for number, candidate in candidates.items()})
    segments: dict[int, dict[int, list[Mover]]] = defaultdict(lambda: defaultdict(list))
    for mover in named:
        segment, chapter = probes.chapter(int(np.median(mover.looks.probe)))
        segments[segment][chapter].append(mover)
    kept: list[Mover] = []
    for chapters in segments.values():
        # Only what has proved to be a mover meets the other chapters, two at a time, so the cost is n log n.
        groups = [_united(chapters[number], probes, footage, model) for number in sorted(chapters)]
        while len(groups) > 1:
            pairs = (groups[n : n + 2] for n in range(0, len(groups), 2))
            groups = [_united(chain(*pair), probes, footage, model) for pair in pairs]
        kept += groups[0]

    # Parts were measured and named apart, and each took the next for what it stands on.
    areas = {mover.numbers[0]: mover.course.area for mover in named}
    parted = {
        mover.numbers: Candidate(mover.looks, mover.colours)
        for mover in kept
        if mover.course.area < COMPLETE * sum(areas[number] for number in mover.numbers)
    }
    wholes = {mover.numbers: mover for mover in study(parted)}
    movers = []
    for mover in kept:
        whole = wholes.get(mover.numbers, mover)
        thing = replace(
            whole.thing, observed=observation(mover.looks, mover.prior), track=whole.course.waypoints(probes)
        )
        movers.append(replace(whole, thing=thing))
    return sorted(movers, key=lambda mover: -mover.thing.observed.probability)


def _united(movers: Iterable[Mover], probes: Probes, footage: Footage, model: str) -> list[Mover]:
    """Return those of some tracks that moved, once the ones that are one thing are joined."""
    kept: list[Mover] = []
    for mover in sorted(movers, key=lambda mover: -mover.evidence):
        if mover.evidence < HOPELESS:
            break
        # What it is seen with has the first claim: being a part is plainer to see than having come back.
        company = [-np.isin(other.course.probes, mover.course.probes).sum() for other in kept]
        slots = sorted(range(len(kept)), key=company.__getitem__)
        slot = next((n for n in slots if _same(kept[n], mover, model)), None)
        if slot is None:
            kept.append(mover)
        else:
            kept[slot] = _joined(kept[slot], mover, probes, footage)
    return [mover for mover in kept if observation(mover.looks, mover.prior).moving]


def akin(first: Sequence[MapObject], second: Sequence[MapObject], model: str) -> Array:
    """Return which objects (n, m) of two lists are of one kind, such as a person, a man and his shoes."""
    a, b = (category_odds(torch.stack([thing.feature for thing in side]), model) for side in (first, second))
    ours, theirs = (
        np.array(["person" if thing.label in PERSONAL else thing.label for thing in side]) for side in (first, second)
    )
    return (ours[:, None] == theirs) | (a @ kinship(model).float() @ b.T > KIN).numpy()


def _same(sure: Mover, other: Mover, model: str) -> bool:
    """Return whether a less certain mover is a part of another, or the same thing at another time."""
    glimpses = other.course.glimpses
    pairs, ours, theirs = np.intersect1d(sure.course.probes, other.course.probes, True, True)
    a, b = (
        np.array([(*course.glimpses[n].region, course.glimpses[n].area) for n in slots]).reshape(-1, 5)
        for course, slots in ((sure.course, ours), (other.course, theirs))
    )
    apart = (np.maximum(a, b)[:, :2] - np.minimum(a, b)[:, 2:4]).max(1) > GAP
    if apart.sum() > 2 + 0.25 * len(pairs):
        return False
    related, alike = bool(akin([sure.thing], [other.thing], model).item()), likeness(sure.colours, other.colours)
    moved = observation(sure.looks, sure.prior).moving  # else only a shared place joins them, or false alarms add up
    glimpsed = len(glimpses) < BRIEF and sum(glimpse.whole for glimpse in glimpses) < 0.2 * len(glimpses)
    if len(pairs) > 0.3 * len(glimpses):
        needed = MOSTLY if related else 0.5 if glimpsed and alike > SIMILAR_COLOURS else 1.0
        if _stacked(a, b) > needed and moved and len(pairs) > MOSTLY * len(glimpses):
            return True
        sizes = sure.course.sizes[ours]
        outside = np.median(sure.course.gaps(other.course.centres[theirs], sizes, ours) / sizes.max(1))
        small = bool(b[:, 4].sum() < PART * a[:, 4].sum())
        return bool(outside < (BESIDE if related and (small or alike > SAME_COLOURS) else WITHIN)) and (
            small or (related and alike > SIMILAR_COLOURS)
        )
    here, there = (np.median(mover.course.centres, 0) for mover in (sure, other))
    # A mover's direction is known far better than its distance, which is enough for two that are much alike.
    twins = related and alike > SAME_COLOURS
    offset = min(sure.course.miss(there), other.course.miss(here)) if twins else np.linalg.norm(here - there)
    near = offset < SAME_PLACE * max(sure.thing.box.size)
    if len(pairs) <= COMPANY and ((glimpsed and moved) or near):
        return alike > (SIMILAR_COLOURS if related else SAME_COLOURS)
    return moved and twins


def _stacked(a: Array, b: Array) -> float:
    """Return how much of the time one of two things is on, under or within the other, given their regions (n, 4).

    Two things of a kind walk side by side or cross, but only parts of one keep the same columns of the picture.
    """
    shared = np.minimum(a, b)[:, 2:4] - np.maximum(a, b)[:, :2]
    narrower = np.minimum(a[:, 2] - a[:, 0], b[:, 2] - b[:, 0])
    return float(np.mean((shared[:, 0] > IN_LINE * narrower) & (shared[:, 1] > -GAP / 2)))


def _joined(sure: Mover, other: Mover, probes: Probes, footage: Footage) -> Mover:
    glimpses: dict[int, Glimpse] = {}
    for glimpse in sorted([*sure.course.glimpses, *other.course.glimpses], key=lambda g: (g.probe, g.area)):
        regions = glimpses.get(glimpse.probe, glimpse).region, glimpse.region
        left, top, right, bottom = zip(*regions, strict=True)
        glimpses[glimpse.probe] = glimpse._replace(region=(min(left), min(top), max(right), max(bottom)))
    course = plot_course(list(glimpses.values()), probes, footage)
    looks, colours = sure.looks.joined(other.looks), sure.colours + other.colours
    return Mover(sure.thing, sure.prior, sure.numbers + other.numbers, looks, colours, course)
