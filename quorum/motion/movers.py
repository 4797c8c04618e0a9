"""From candidates to movers: each is placed and named, and those that are one thing are joined."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from quorum.field.store import Field
from quorum.geometry.view import Footage
from quorum.mapping import Map
from quorum.mapping.naming import category_odds, kinship
from quorum.mapping.objects import Box, MapObject, Vector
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
BRIEF = 15  # probes; what only brushes the border of the picture for fewer shows too little to be told apart
WITHIN, BESIDE = 0.08, 0.3  # of its longest side, by which a part's centre may lie outside it
SAME_PLACE = 0.5  # of a mover's longest side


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
    slots, glimpses = {glimpse.probe: slot for slot, glimpse in enumerate(sure.course.glimpses)}, other.course.glimpses
    pairs = [(slots[glimpse.probe], slot) for slot, glimpse in enumerate(glimpses) if glimpse.probe in slots]
    a, b = (
        np.array([(*course.glimpses[pair[side]].region, course.glimpses[pair[side]].area) for pair in pairs]).reshape(
            -1, 5
        )
        for side, course in enumerate((sure.course, other.course))
    )
    apart = (np.maximum(a, b)[:, :2] - np.minimum(a, b)[:, 2:4]).max(1) > GAP
    if apart.sum() > 2 + 0.25 * len(pairs):
        return False
    related, alike = akin(sure.thing, other.thing, model), likeness(sure.colours, other.colours)
    if len(pairs) > 0.3 * len(glimpses):
        boxes = [(sure.course.boxes[here], other.course.boxes[there]) for here, there in pairs]
        outside = np.median([gap(whole, part.centre) / max(whole.size) for whole, part in boxes])
        small = bool(b[:, 4].sum() < PART * a[:, 4].sum())
        return bool(outside < (BESIDE if related and (small or alike > SAME_COLOURS) else WITHIN)) and (
            small or (related and alike > SIMILAR_COLOURS)
        )
    here, there = (np.median([box.centre for box in mover.course.boxes], 0) for mover in (sure, other))
    near = np.linalg.norm(here - there) < SAME_PLACE * max(sure.thing.box.size)
    glimpsed = len(glimpses) < BRIEF and not any(glimpse.whole for glimpse in glimpses)
    if glimpsed or near:
        return alike > (SIMILAR_COLOURS if related else SAME_COLOURS)
    return related and alike > SAME_COLOURS


def gap(box: Box, point: Vector) -> float:
    """Return how far a point is outside a box."""
    local = np.array(box.axes) @ np.subtract(point, box.centre)
    return float(np.linalg.norm((np.abs(local) - np.array(box.size) / 2).clip(0)))


def _joined(sure: Mover, other: Mover, probes: Probes, footage: Footage) -> Mover:
    ordered = sorted([*sure.course.glimpses, *other.course.glimpses], key=lambda glimpse: (glimpse.probe, glimpse.area))
    course = plot_course(list({glimpse.probe: glimpse for glimpse in ordered}.values()), probes, footage)
    return Mover(
        sure.thing, sure.numbers + other.numbers, sure.looks.joined(other.looks), sure.colours + other.colours, course
    )
