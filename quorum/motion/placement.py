"""Where a mover is. Depth triangulated on it is wrong while it moves, so other cues are joined along its track."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from quorum.geometry import Camera
from quorum.geometry.view import Footage
from quorum.mapping.frame import Ground
from quorum.mapping.objects import Box, Waypoint
from quorum.motion.observation import Activity
from quorum.motion.probes import Probe, Probes
from quorum.motion.superpixels import TILE, Array
from quorum.native.grids import solve_banded

# Deviations of the log of its distance, by cue.
SENSED, ON_FLOOR, PAUSED, RESTING, AFLOAT = 0.02, 0.06, 0.05, 0.25, 0.7
STEP, GAP = 0.015, 0.3  # between neighbouring probes, given the change of size, and across a time out of sight
SQUAT = 0.01  # a thing whose heights spread less than this shows little of its growth
NEARER = 0.7  # than what is below it, in the log, for a mover whose foot is out of sight
TURNING = 0.2  # the deviation that its width gives, which changes as it turns
STILL = 0.1  # the activity under which it can be triangulated
STRAYS = 0.25  # pieces of an outline with less than this share of the largest are ignored
THICKNESS = 0.7  # of the lesser of its width and height: its far side is never seen
UNSURE = 0.5  # of its distance
STEEP = 0.85  # the sine of the camera's pitch from which a mover is no longer taken for an upright sheet

Numbers = tuple[int, ...]  # the tracks that make up one mover


class Glimpse(NamedTuple):
    """One mover in one probe. Its distance is measured along the first of `axes`."""

    probe: int
    region: tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture
    area: float  # likewise
    whole: bool  # whether no border of the picture cuts it
    axes: Array  # (3, 3): away from the camera, across, and up
    bounds: Array  # (2, 3): along those from the camera, at unit distance
    cues: list[tuple[float, float]]  # log distance and deviation
    growth: float = 0.0  # of the log distance, until the next probe


class Course(NamedTuple):
    """A mover's boxes through time."""

    glimpses: list[Glimpse]
    distances: Array  # of its near side
    misfits: Array  # the log of the factor by which its outline departs from its usual size
    centres: Array  # (n, 3)
    sizes: Array  # (n, 3)
    axes: Array  # (n, 3, 3)

    @property
    def area(self) -> float:
        """The sum of its shares of the picture."""
        return sum(glimpse.area for glimpse in self.glimpses)

    @property
    def probes(self) -> Array:
        """The indices of the probes that show it, ascending."""
        return np.array([glimpse.probe for glimpse in self.glimpses])

    def box(self, slot: int) -> Box:
        """Return the box of one glimpse."""
        centre, size, x, y, z = map(tuple, np.vstack([self.centres[slot], self.sizes[slot], self.axes[slot]]).tolist())
        return Box(centre, size, (x, y, z))

    def gaps(self, points: ArrayLike, sizes: ArrayLike, slots: Array | slice = slice(None)) -> Array:
        """Return how far points (n, 3), or one, are outside the boxes of n glimpses, if those had these sizes."""
        local = np.einsum("nij,nj->ni", self.axes[slots], np.asarray(points) - self.centres[slots])
        return np.linalg.norm((np.abs(local) - np.asarray(sizes) / 2).clip(0), axis=1)

    def miss(self, point: Array) -> float:
        """Return how far a point usually is from the mover's centre, if its distance may be off by `UNSURE`."""
        sights = np.einsum("ni,nij->nj", [glimpse.bounds.mean(0) for glimpse in self.glimpses], self.axes)
        sights, offsets = sights * self.distances[:, None], point - self.centres
        along = ((offsets * sights).sum(1) / (sights**2).sum(1)).clip(-UNSURE, UNSURE)
        return float(np.median(np.linalg.norm(offsets - along[:, None] * sights, axis=1)))

    def waypoints(self, probes: Probes) -> tuple[Waypoint, ...]:
        """Return the centre in each probe that shows it."""
        return tuple(
            Waypoint(probes.frames[glimpse.probe], float(probes.times[glimpse.probe]), (x, y, z))
            for glimpse, (x, y, z) in zip(self.glimpses, self.centres.tolist(), strict=True)
        )


def outline(probe: Probe, numbers: Numbers) -> Array:
    """Return the pixels of some tracks, without stray pieces."""
    mask = np.take(np.isin(probe["track"], numbers).view(np.uint8), probe["labels"])
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    count, pieces = cv2.connectedComponents(closed)
    if count <= 2:
        return closed.view(bool)
    areas = np.bincount(pieces[closed.view(bool)])
    return np.take(areas > STRAYS * areas.max(), pieces.astype(np.intp))


def glimpse_all(
    probes: Probes, footage: Footage, ground: Ground | None, activity: Mapping[Numbers, Activity]
) -> dict[Numbers, list[Glimpse]]:
    """Return the glimpses of each mover that has an `activity`."""
    rows, columns = probes.shape
    camera = footage.camera.resized(TILE * columns, TILE * rows)
    rays = camera.rays().numpy()
    glimpses, owners = defaultdict(list), {number: numbers for numbers in activity for number in numbers}
    for index, frame in enumerate(probes.frames if activity else ()):
        probe, pose = probes[index], footage.poses[frame].numpy()
        for numbers in dict.fromkeys(owners[n] for n in np.unique(probe["track"]).tolist() if n in owners):
            if (mask := outline(probe, numbers)).any():
                still = activity[numbers](index) < STILL
                glimpse = _glimpse(index, probe, numbers, mask, rays, pose, ground, still)
                after = footage.poses[probes.frames[min(index + 1, len(probes) - 1)]].numpy()
                growth = _growth(probe, numbers, camera, np.stack([pose, after])[:, :3, :3], glimpse.axes)
                glimpses[numbers].append(glimpse._replace(growth=growth))
    return glimpses


def _glimpse(
    index: int,
    probe: Probe,
    numbers: Numbers,
    mask: Array,
    rays: Array,
    pose: Array,
    ground: Ground | None,
    still: bool,
) -> Glimpse:
    R, (height, width) = pose[:3, :3], mask.shape
    up = np.array(ground.up) if ground and abs(R[:, 2] @ ground.up) < STEEP else -R[:, 1]
    y, x = np.divmod(np.flatnonzero(mask), width)
    middle = R @ rays[int(y.mean()), int(x.mean())]
    away = middle - (middle @ up) * up
    away /= np.linalg.norm(away) + 1e-12
    axes = np.stack([away, np.cross(up, away), up])
    local = rays[y[:: len(y) // 400 + 1], x[:: len(y) // 400 + 1]] @ (axes @ R).T
    ordered = np.sort(local / local[:, :1].clip(0.1), axis=0)
    bounds = ordered[[len(ordered) // 100, -1 - len(ordered) // 100]]

    # It stands on what is just below its lowest point, unless that is out of the picture or another mover.
    bottom = y.max()
    foot = min(bottom + 2, height - 1), int(np.median(x[y >= bottom - 1]))
    ray, cells = R @ rays[foot], probe["backdrop"].shape
    depth = 1 / max(float(probe["backdrop"][foot[0] * cells[0] // height, foot[1] * cells[1] // width]), 1e-9)
    contact = float(np.log(depth * max(ray @ away, 0.1)))
    if bottom + 2 >= height or probe["track"][probe["labels"][foot]] not in (0, *numbers):
        cues = [(contact - NEARER, AFLOAT)]
    else:
        drop = None if ground is None or ground.floor is None else pose[:3, 3] @ ground.up - ground.floor
        grounded = drop is not None and abs(drop + depth * (ray @ up)) < 0.15 * abs(drop)
        cues = [(contact, ON_FLOOR if grounded else RESTING)]

    nodes = np.flatnonzero(np.isin(probe["track"], numbers))
    sensed, sharp = nodes[probe["sensed"][nodes] > 0.9], nodes[probe["precision"][nodes] > 1 / PAUSED**2]
    for chosen, deviation in ((sensed, SENSED), (sharp if still else sharp[:0], PAUSED)):
        if len(chosen) > 0.3 * len(nodes):
            across, down = (TILE * probe["centre"][chosen]).astype(np.intp).T
            reach = rays[down.clip(0, height - 1), across.clip(0, width - 1)] @ (away @ R)
            cues = [
                *cues,
                (float(np.median(np.log(reach.clip(0.1) / probe["disparity"][chosen].clip(1e-9)))), deviation),
            ]
            break

    region = x.min() / width, y.min() / height, (x.max() + 1) / width, (bottom + 1) / height
    whole = min(x.min(), y.min(), width - 1 - x.max(), height - 1 - bottom) > 1
    return Glimpse(index, region, len(y) / mask.size, whole, axes, bounds, cues)


def _growth(probe: Probe, numbers: Numbers, camera: Camera, rotations: Array, axes: Array) -> float:
    """Return the change in the log of a mover's distance, given the camera's rotations now and in the next probe.

    Its height changes with distance alone, while its width changes when it turns. Heights are taken in the world's
    directions, since in the picture they also change as the camera turns.
    """
    nodes = np.isin(probe["track"], numbers)
    weight, centres = probe["matched"][nodes] * probe["area"][nodes] + 1e-6, probe["centre"][nodes]
    places = TILE * np.stack([centres, centres + (probe["static"] + probe["own"])[nodes, 2:]]) - 0.5
    slopes = (places - [camera.cx, camera.cy]) / [camera.fx, camera.fy]  # the lens bends both ends of a step alike
    rays = np.dstack([slopes, np.ones(slopes.shape[:2])]) @ (axes @ rotations).transpose(0, 2, 1)
    ahead = weight @ rays[..., :2]
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True) + 1e-12
    heights = rays[..., 2] / np.einsum("knc,kc->kn", rays[..., :2], ahead).clip(0.1)
    now, then = heights - (heights @ weight / weight.sum())[:, None]
    stretch = weight @ (now * (then - now)) / (weight @ now**2 + SQUAT)
    return -float(np.log1p(np.clip(stretch, -0.3, 0.3)))


def distances(glimpses: list[Glimpse]) -> Array:
    """Return the distance in each glimpse that best fits all cues and changes of size, with a robust loss."""
    slot, value, deviation = np.array([(n, *cue) for n, glimpse in enumerate(glimpses) for cue in glimpse.cues]).T
    slot, joined = slot.astype(np.intp), np.diff([glimpse.probe for glimpse in glimpses]) == 1
    growth = joined * np.array([glimpse.growth for glimpse in glimpses[:-1]])
    step = np.where(joined, STEP, GAP)
    stiffness, weight = 1 / step**2, 1 / deviation**2
    for _ in range(8):
        diagonal = np.bincount(slot, weight) + np.r_[stiffness, 0] + np.r_[0, stiffness]
        pull = np.bincount(slot, weight * value) - np.diff(np.r_[0, stiffness * growth, 0])
        logs = solve_banded([0, 1], np.stack([diagonal, np.r_[-stiffness, 0]]), pull)
        weight = 1 / (deviation**2 + (logs[slot] - value) ** 2 / 4)
        stiffness = 1 / (step**2 + (np.diff(logs) - growth) ** 2 / 2)  # an outline may jump to another thing
    return np.exp(logs)


def _with_widths(glimpses: list[Glimpse], away: Array) -> list[Glimpse]:
    """Return the glimpses, with a cue for those that show no foot: the width that the mover has in the rest."""
    widths = np.array([glimpse.bounds[1, 1] - glimpse.bounds[0, 1] for glimpse in glimpses]).clip(1e-6)
    placed = np.array([min(deviation for _, deviation in glimpse.cues) < AFLOAT for glimpse in glimpses])
    clear = np.array([glimpse.region[0] > 0.02 and glimpse.region[2] < 0.98 for glimpse in glimpses])
    if (placed & clear).sum() < 3:
        return glimpses
    logs = np.log(np.median((widths * away)[placed & clear]) / widths)
    # Cut off at a side, it can only be nearer than its width says.
    usable = ~placed & (clear | (logs < np.log(away)))
    return [
        glimpse._replace(cues=[*glimpse.cues, (float(log), TURNING)]) if use else glimpse
        for glimpse, log, use in zip(glimpses, logs, usable, strict=True)
    ]


def plot_course(glimpses: list[Glimpse], probes: Probes, footage: Footage) -> Course:
    """Return the boxes of a mover's glimpses, which are in the order of time."""
    origins = np.stack([footage.poses[probes.frames[glimpse.probe]][:3, 3].numpy() for glimpse in glimpses])
    axes = np.stack([glimpse.axes for glimpse in glimpses])
    away = distances(_with_widths(glimpses, distances(glimpses)))
    low, high = away[:, None] * np.stack([glimpse.bounds for glimpse in glimpses], 1)
    # Its usual size is that of the whole views, or if there are few, of those that show most.
    whole, seen = np.array([glimpse.whole for glimpse in glimpses]), (high - low)[:, 1:].clip(1e-9)
    tall = np.quantile(seen[whole, 1], 0.6) if whole.mean() > 0.3 else np.quantile(seen[:, 1], 0.9)
    misfit = np.hypot(np.log(seen[:, 1] / tall), np.log(seen[:, 0] / np.quantile(seen[:, 0], 0.6)) / 2)
    top, bottom = np.array([(glimpse.region[1] < 0.02, glimpse.region[3] > 0.98) for glimpse in glimpses], float).T
    missing = (tall - seen[:, 1]).clip(0) / (top + bottom).clip(1)  # what the picture's border cuts off is put back
    high[:, 2] += missing * top
    low[:, 2] -= missing * bottom
    size = high - low
    size[:, 0] = THICKNESS * size[:, 1:].min(1)
    centres = origins + np.einsum("ni,nij->nj", (low + high) / 2 + size * [0.35, 0, 0], axes)
    return Course(glimpses, away, misfit, centres, size, axes)
