"""From candidates to movers: each is placed and named, and those that are one thing are joined."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.mapping import Map
from quorum.mapping.naming import category_odds, kinship
from quorum.mapping.objects import MapObject
from quorum.models import Encoder
from quorum.motion.candidates import HOPELESS, Candidate
from quorum.motion.observation import Looks, activity, evidence, observation
from quorum.motion.placement import Course, glimpse_all, plot_course
from quorum.motion.portraits import portray
from quorum.motion.probes import Probes
from quorum.motion.superpixels import Array
from quorum.motion.tracks import likeness

KIN = 0.3  # the probability that two things answer to related names, from which they may be one
GAP = 0.06  # of the picture, between two things that are apart
PART = 0.4  # of a mover's area in the picture
SAME_COLOURS, SIMILAR_COLOURS = 0.8, 0.45
SAME_PLACE = 0.5  # of a mover's longest side
DEBUG = []


@dataclass(frozen=True)
class Mover:
    """An object, still without an id, and the tracks that it is made of."""

    thing: MapObject
    numbers: tuple[int, ...]
    looks: Looks
    colours: Array
    course: Course


def find_movers(
    world: Map,
    candidates: Mapping[int, Candidate],
    probes: Probes,
    footage: Footage,
    field: Field | None,
    encoder: Encoder | None,
) -> list[Mover]:
    """Return the things that moved, surest first."""
    levels = {number: activity(candidate.looks, len(probes)) for number, candidate in candidates.items()}
    named = []
    for number, glimpses in glimpse_all(probes, footage, world.ground, levels).items():
        course, (looks, colours) = plot_course(glimpses, probes, footage), candidates[number]
        if portrait := portray(world, number, course, probes, footage, field, encoder):
            thing, prior = portrait
            named.append((evidence(looks, prior), prior, Mover(thing, (number,), looks, colours, course)))

    kept: list[Mover] = []
    priors: list[float] = []
    DEBUG[:] = named
    for odds, prior, mover in sorted(named, key=lambda entry: -entry[0]):
        if odds < HOPELESS:
            break
        slot = next((n for n, other in enumerate(kept) if _same(other, mover, str(world.encoder))), None)
        if slot is None:
            kept.append(mover)
            priors.append(prior)
        else:
            kept[slot] = _joined(kept[slot], mover, probes, footage)
    movers = [
        replace(mover, thing=replace(mover.thing, observed=observed, track=mover.course.waypoints(probes)))
        for mover, prior in zip(kept, priors, strict=True)
        if (observed := observation(mover.looks, prior)).moving
    ]
    return sorted(movers, key=lambda mover: -mover.thing.observed.probability)


def akin(a: MapObject, b: MapObject, model: str) -> bool:
    """Return whether two objects are of one kind, such as a man and a person."""
    return float(category_odds(a.feature, model) @ kinship(model).float() @ category_odds(b.feature, model)) > KIN


def _same(sure: Mover, other: Mover, model: str) -> bool:
    """Return whether a less certain mover is a part of another, or the same thing at another time."""
    seen = {glimpse.index: glimpse for glimpse in sure.course.glimpses}
    pairs = [(seen[glimpse.index], glimpse) for glimpse in other.course.glimpses if glimpse.index in seen]
    a, b = (
        np.array([[(*glimpse.region, glimpse.area) for glimpse in pair] for pair in pairs])
        .reshape(-1, 2, 5)
        .swapaxes(0, 1)
    )
    apart = (np.maximum(a, b)[:, :2] - np.minimum(a, b)[:, 2:4]).max(1, initial=0) > GAP
    if apart.sum() > 2 + 0.2 * len(other.course.glimpses) or not akin(sure.thing, other.thing, model):
        return False
    alike = likeness(sure.colours, other.colours)
    if len(pairs) > 0.5 * len(other.course.glimpses):
        return bool(b[:, 4].sum() < PART * a[:, 4].sum()) or alike > SAME_COLOURS
    here, there = (np.median([box.centre for box in mover.course.boxes], 0) for mover in (sure, other))
    near = np.linalg.norm(here - there) < SAME_PLACE * max(sure.thing.box.size)
    return alike > (SIMILAR_COLOURS if near else SAME_COLOURS)


def _joined(sure: Mover, other: Mover, probes: Probes, footage: Footage) -> Mover:
    ordered = sorted([*sure.course.glimpses, *other.course.glimpses], key=lambda glimpse: (glimpse.index, glimpse.area))
    course = plot_course(list({glimpse.index: glimpse for glimpse in ordered}.values()), probes, footage)
    return Mover(
        sure.thing, sure.numbers + other.numbers, sure.looks.joined(other.looks), sure.colours + other.colours, course
    )
