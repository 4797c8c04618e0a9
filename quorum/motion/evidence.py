"""What was seen to move, and how that enters the map."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quorum.field.stability import alpha
from quorum.field.store import Field
from quorum.geometry.grid import resize
from quorum.geometry.view import DepthView, Footage
from quorum.mapping import Map
from quorum.mapping.naming import MOVABILITY, category_odds
from quorum.mapping.objects import MOVABLE, MapObject
from quorum.mapping.pictures import Pictures
from quorum.matching import Matcher
from quorum.models import Encoder
from quorum.motion import verdict
from quorum.motion.backdrop import Backdrop
from quorum.motion.ghosts import is_ghost
from quorum.motion.masks import draw_masks
from quorum.motion.observation import Looks, Watch, observation
from quorum.motion.placement import Course, place
from quorum.motion.portraits import portray
from quorum.motion.probes import Probes, examine
from quorum.motion.regions import find_moving
from quorum.motion.schedule import schedule
from quorum.motion.spreading import spread
from quorum.motion.statics import watch_statics
from quorum.motion.superpixels import resized
from quorum.motion.tracks import Track, describe, reunite
from quorum.motion.tubes import find_tubes

INTERVAL, QUICK_INTERVAL = 0.1, 0.17  # seconds between probes, with the field and without
LEAST_VOTES = 12.0
UNSETTLED = 0.55  # the stability whose α a thing gets that could move


def observe(views: Sequence[DepthView], footage: Footage, field: Field | None, matcher: Matcher) -> "Evidence":
    """Measure motion throughout the footage, and follow whatever moves."""
    backdrop = Backdrop(views, footage)
    runs = schedule(footage, [view.frame for view in views], QUICK_INTERVAL if field is None else INTERVAL)
    return gather(examine(runs, backdrop, matcher), backdrop, field)


def gather(probes: Probes, backdrop: Backdrop, field: Field | None) -> "Evidence":
    """Follow whatever moves through measured probes."""
    find_moving(probes, {view.frame: view for view in backdrop.views}, field)
    tracks = [track for track in reunite(describe(find_tubes(probes), probes)) if track.votes[0] > LEAST_VOTES]
    spread(probes, tracks)
    watch = Watch()
    for index in range(len(probes) if tracks else 0):
        probe = probes[index]
        if probe["track"].any():
            owner = probes.on_cells(probe, probe["track"])
            extra = np.dstack([probes.on_cells(probe, part) for part in probe["votes"]])
            watch.add(index, owner, probe["distance"], probe["say"], probe["direction"], extra)
    looks = {n: seen for n in range(1, len(tracks) + 1) if (seen := watch.looks(n)) is not None}
    suspects = np.zeros(len(tracks) + 1, bool)
    for number, seen in looks.items():
        suspects[number] = verdict.of_track(tracks[number - 1], seen, None) > verdict.SUSPECT
    slots = {frame: index for index, frame in enumerate(probes.frames)}
    views = [_refined(view, probes, slots.get(view.frame), suspects, field) for view in backdrop.views]
    return Evidence(views, backdrop, field, probes, tracks, looks, suspects)


def _refined(
    view: DepthView, probes: Probes, index: int | None, suspects: np.ndarray, field: Field | None
) -> DepthView:
    """Return a view with no stability on movers, paused or not, and an α that follows each cell's motion class."""
    size = 4 * probes.shape[0], 4 * probes.shape[1]
    stability = resize(view.stability[None, None].float(), size)
    if index is not None:
        probe = probes[index]
        mask = cv2.dilate(np.take(np.float32(suspects[probe["track"]]), probe["labels"]), np.ones((3, 3), np.uint8))
        stability = stability * (1 - torch.from_numpy(resized(mask, size, cv2.INTER_AREA)))
    settled = functional.adaptive_avg_pool2d(stability, view.alpha.shape)
    if field is not None and view.frame in field:
        codes = field.codes(view.frame)[::2, ::2]
        odds = category_odds(functional.normalize(field.decoder()(codes), dim=-1), field.language_model).cpu()
        movable = resize((odds @ MOVABILITY)[None, None], view.alpha.shape) >= MOVABLE
        settled = settled.clamp(max=UNSETTLED).where(movable, settled)
    shape = torch.minimum(view.alpha, alpha(settled[0, 0], float(view.alpha.max())))
    return replace(view, stability=stability[0, 0], alpha=shape)


@dataclass
class Evidence:
    """The motion in one video. `views` are the keyframes to fuse, from which the movers are taken out."""

    views: list[DepthView]
    backdrop: Backdrop
    field: Field | None
    probes: Probes
    tracks: list[Track]
    looks: dict[int, Looks]  # by track, from 1
    suspects: np.ndarray  # which tracks were kept out of the map

    def attach(self, world: Map, encoder: Encoder | None) -> Map:
        """Return the map with its masks, its movers, and what was observed of every other object."""
        probes, footage = self.probes, self.backdrop.footage
        activity = {number: verdict.activity(seen, len(probes)) for number, seen in self.looks.items()}
        if not world.searchable:
            odds = {
                n: verdict.probability(verdict.of_track(self.tracks[n - 1], seen, None))
                for n, seen in self.looks.items()
            }
            levels = {number: verdict.shown(odds[number]) * activity[number] for number in odds}
            return replace(world, masks=Pictures.pack(draw_masks(probes, levels, len(footage.timestamps))))

        courses = place(probes, footage, world.ground, activity, ())
        movers: dict[int, MapObject] = {}
        self.debug = []
        for number, course in courses.items():
            thing = portray(world, number, course, probes, footage, self.field, encoder)
            if thing is not None:
                evidence = verdict.of_track(self.tracks[number - 1], self.looks[number], thing)
                movers[number] = replace(thing, observed=observation(self.looks[number], probes.durations, evidence))
                self.debug.append(("t", number, movers[number], self.looks[number], self.tracks[number - 1], evidence))
        movers = {number: thing for number, thing in movers.items() if thing.observed.moving}

        watch, shown = watch_statics(world, probes, self.backdrop, self.suspects)
        statics = {}
        for thing in world.objects:
            seen = watch.looks(thing.id)
            evidence = verdict.of_static(seen, thing) if seen else -12.0
            statics[thing.id] = replace(thing, observed=observation(seen, probes.durations, evidence))
            self.debug.append(("s", thing.id, statics[thing.id], seen, None, evidence))
        self.shown = shown
        ghosts = []
        for thing in sorted(statics.values(), key=lambda thing: -thing.observed.probability):
            seen = watch.looks(thing.id)
            visible = set() if seen is None else set(seen.index[seen.cells > 0.2 * seen.cells.max()].tolist())
            if any(is_ghost(world, thing, visible, mover, courses[number]) for number, mover in movers.items()):
                ghosts.append(thing.id)
            elif thing.observed.moving and seen is not None:
                number = len(self.tracks) + thing.id
                for index in visible:
                    probe = probes[index]
                    probe["track"][(shown[index] == thing.id) & ~np.isin(probe["track"], list(movers))] = number
                    probes[index] = probe
                activity[number] = verdict.activity(seen, len(probes))
                if course := place(probes, footage, world.ground, {number: activity[number]}, (number,)).get(number):
                    courses[number], movers[number] = course, replace(thing, track=course.waypoints(probes))
                    ghosts.append(thing.id)

        first = max(statics, default=0) + 1
        ranked = sorted(movers.values(), key=lambda thing: -thing.observed.probability)
        objects = [thing for thing in statics.values() if thing.id not in ghosts]
        objects += [replace(thing, id=number) for number, thing in enumerate(ranked, first)]
        levels = {n: verdict.shown(thing.observed.probability) * activity[n] for n, thing in movers.items()}
        masks = Pictures.pack(draw_masks(probes, levels, len(footage.timestamps)))
        self.ghosts, self.movers = ghosts, movers
        return replace(
            world.keeping(~torch.isin(world.members, torch.tensor(ghosts, dtype=torch.int64))),
            objects=tuple(objects),
            masks=masks,
        )
