"""What was seen to move, and how that enters the map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch.nn import functional

from quorum.field.stability import alpha
from quorum.field.store import Field
from quorum.geometry.grid import resize
from quorum.geometry.view import DepthView, Footage
from quorum.mapping import Map
from quorum.mapping.objects import MOVABLE, Observation
from quorum.mapping.pictures import Pictures
from quorum.matching import Matcher
from quorum.models import Encoder
from quorum.motion.backdrop import Backdrop
from quorum.motion.candidates import UNNAMED, Candidate, find_candidates
from quorum.motion.depths import with_movers
from quorum.motion.drift import find_drift
from quorum.motion.ghosts import find_ghosts
from quorum.motion.masks import draw_masks
from quorum.motion.movers import find_movers
from quorum.motion.observation import activity, observation
from quorum.motion.probes import MOVABILITY, Probe, Probes
from quorum.motion.regions import find_moving
from quorum.motion.schedule import schedule
from quorum.motion.statics import watch_statics
from quorum.motion.superpixels import TILE, resized
from quorum.motion.votes import examine
from quorum.passes import zeros

INTERVAL, QUICK_INTERVAL = 0.1, 0.17  # seconds between probes, with the field and without
MARGIN = 7  # pixels of a mask across; a mover's depth and tokens smear this far into its surroundings
UNSETTLED = 0.55  # the stability whose α a thing gets that could move
UNTRACKED = 0.49  # the most probability for an object that no mover's track accounts for


@dataclass(frozen=True)
class Evidence:
    """The motion in one video. `views` are the keyframes to fuse, from which the movers are taken out."""

    views: list[DepthView]
    backdrop: Backdrop
    field: Field | None
    probes: Probes
    candidates: dict[int, Candidate]

    def attach(self, world: Map, encoder: Encoder | None) -> Map:
        """Return the map with its masks, its movers, and what was observed of every other object."""
        probes, footage = self.probes, self.backdrop.footage
        if world.searchable:
            movers = find_movers(world, self.candidates, probes, self.backdrop, self.field, encoder)
            moved = {number: mover.thing.observed.probability for mover in movers for number in mover.numbers}
            looks = watch_statics(world, probes, self.backdrop, list(moved))
            ghosts = find_ghosts(world, looks, movers, probes)
            objects = [
                replace(thing, observed=_at_rest(observation(looks[thing.id], thing.movability)))
                if thing.id in looks
                else thing
                for thing in world.objects
                if thing.id not in ghosts
            ]
            first = max((thing.id for thing in world.objects), default=0) + 1
            objects += [replace(mover.thing, id=number) for number, mover in enumerate(movers, first)]
            world = world.keeping(~torch.isin(world.members, torch.tensor(ghosts, dtype=torch.int64)))
            world = with_movers(replace(world, objects=tuple(objects)), movers, probes, footage)
        else:
            moved = _unnamed(self.candidates)
        levels = {number: (moved[number], activity(self.candidates[number].looks)) for number in moved}
        return replace(world, masks=Pictures.pack(draw_masks(probes, levels, len(footage.timestamps))))


def observe(
    views: Sequence[DepthView], footage: Footage, field: Field | None, matcher: Matcher, encoder: Encoder | None = None
) -> Evidence:
    """Measure motion throughout the footage, and follow whatever moves."""
    backdrop = Backdrop(views, footage)
    runs = schedule(footage, [view.frame for view in views], QUICK_INTERVAL if field is None else INTERVAL)
    probes = examine(runs, backdrop, matcher)
    if field is not None:
        find_drift(probes, backdrop, matcher)
    return gather(probes, backdrop, field, encoder)


def gather(probes: Probes, backdrop: Backdrop, field: Field | None, encoder: Encoder | None) -> Evidence:
    """Follow whatever moves through measured probes."""
    find_moving(probes, backdrop, field, encoder)
    candidates = find_candidates(probes, backdrop, semantic=field is not None)
    suspects, slots = list(_unnamed(candidates)), {frame: index for index, frame in enumerate(probes.frames)}
    size = TILE // 2 * probes.shape[0], TILE // 2 * probes.shape[1]
    views, stability = [], zeros((len(backdrop.views), *size), torch.float32)
    for view, grid in zip(backdrop.views, stability, strict=True):
        refined = _refined(view, size, probes[slots[view.frame]] if view.frame in slots else None, suspects)
        views.append(replace(refined, stability=grid.copy_(refined.stability)))
    return Evidence(views, backdrop, field, probes, candidates)


def _unnamed(candidates: dict[int, Candidate]) -> dict[int, float]:
    """Return the probability of each track that is a mover by its motion alone."""
    observed = {number: observation(candidate.looks, UNNAMED) for number, candidate in candidates.items()}
    return {number: seen.probability for number, seen in observed.items() if seen.moving}


def _at_rest(observed: Observation) -> Observation:
    return replace(observed, moving=False, probability=min(observed.probability, UNTRACKED))


def _refined(view: DepthView, size: tuple[int, int], probe: Probe | None, suspects: list[int]) -> DepthView:
    """Return a view with no stability on movers, paused or not, and an α that follows each cell's motion class."""
    stability = settled = resize(view.stability[None, None].float(), size)[0]
    if probe is not None:
        moving, movable = (
            np.take(nodes.astype(np.float32), probe["labels"])
            for nodes in (np.isin(probe["track"], suspects), probe["carried"][:, MOVABILITY] >= MOVABLE)
        )
        moving = cv2.dilate(moving, np.ones((MARGIN, MARGIN), np.uint8))
        stability = stability * torch.from_numpy(1 - resized(moving, size, cv2.INTER_AREA)).clamp(0, 1)
        settled = stability.minimum(torch.from_numpy(1 - (1 - UNSETTLED) * resized(movable, size, cv2.INTER_AREA)))
    settled = functional.adaptive_avg_pool2d(settled, (view.alpha.shape[0], view.alpha.shape[1]))[0]
    return replace(view, stability=stability[0], alpha=view.alpha.minimum(alpha(settled, float(view.alpha.max()))))
