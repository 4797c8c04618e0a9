"""Lengths in an upright map, each with what the field takes the measured thing for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping import Map
from quorum.mapping.naming import category_odds
from quorum.mapping.objects import MapObject
from quorum.mapping.regions import components
from quorum.mapping.search import voxel_language
from quorum.mapping.views import main_views
from quorum.metric.sizes import Measure, usual_sizes

MAX_VOXELS = 100_000  # that are tested for being level
NEIGHBOURS = 12
FLAT = 0.3  # scatter across a neighbourhood over that along its shorter side
LINK, LINK_HEIGHT = 2.5, 0.5  # in voxels: how far apart the neighbours on one surface are, along it and in height
MIN_SURFACE = 15  # voxels
MAX_SURFACES = 60
LABEL_SAMPLES = 32
FLOOR_DRIFT = 0.15  # of the cameras' height: how far the floor may be from its level, in a map that bends
FLOOR_SAMPLES = 100
SURFACE_NOISE = 0.4  # in voxels
LEDGE_ERROR = 0.3  # of a height, over the width in voxels: a narrow strip may be a ledge or a crease, and not the top
FLOOR_ERROR = 0.02  # of a height: the floor is often seen far from what stands on it
OF_THINGS: tuple[Measure, ...] = ("top", "middle", "length", "tall")
MIN_THING = 4  # voxels across; less is a fragment, or too coarse to measure
MIN_BELIEF = 0.15  # that a thing is in the table at all
MAX_THINGS = 100
BODY_SAMPLES = 128
FRINGE = 0.1  # share of a thing at each end, which is extrapolated rather than measured
OUTLINE_NOISE = 1.0  # in voxels
OUTLINE_ERROR = 0.06  # of a thing's size, which grouping adds or leaves out
IMAGE_BORDER = 0.01  # share of the image


@dataclass(frozen=True)
class Measurement:
    """One length, in the map's units."""

    measure: Measure
    length: float
    noise: float  # one deviation, as a share of the length
    odds: Tensor  # (c,) of what was measured being each category
    thing: int | None = None  # the id of the object, whose measurements share their errors
    cut: bool = False  # whether the thing leaves the image in its best view


class Survey:
    """The level surfaces of a map's largest segment, of which the floor is one."""

    def __init__(self, world: Map) -> None:
        self.world, self.views = world, main_views(world.views.segments)
        self.eyes = world.views.T_world_camera[self.views, :3, 3].float()
        voxels = self.views[world.voxels.anchors].nonzero()[:, 0]
        self.step = max(1, math.ceil(len(voxels) / MAX_VOXELS))
        voxels = voxels[:: self.step]
        self.level = voxels[_level(world.centres[voxels])]
        self.floor = world.ground.floor if world.ground else None
        self._floor_points = torch.empty(0, 3)
        if self.floor is not None:
            self.drift = FLOOR_DRIFT * (float(self.eyes[:, 2].median()) - self.floor)
            points = world.centres[self.level]
            self._floor_points = points[(points[:, 2] - self.floor).abs() < self.drift]
        self._floor_tree = KDTree(self._floor_points[:, :2].numpy())

    def heights(self, points: Tensor) -> Tensor:
        """Return how far points (n, 3) are above the floor near them. The map must have a floor."""
        if len(self._floor_points) < FLOOR_SAMPLES:
            return points[:, 2] - (self.floor or 0.0)
        nearest = self._floor_tree.query(points[:, :2].numpy(), FLOOR_SAMPLES)[1]
        return points[:, 2] - self._floor_points[torch.from_numpy(nearest), 2].median(1).values

    def camera_height(self) -> float | None:
        """Return the cameras' median height above the floor, if that was seen."""
        return None if self.floor is None else float(self.heights(self.eyes).median())

    def surfaces(self) -> Iterator[Measurement]:
        """Yield the heights of the widest level surfaces. They do not depend on how voxels were grouped."""
        if self.floor is None:
            return
        world = self.world
        raised = self.level[world.centres[self.level, 2] > self.floor + self.drift]
        reach = world.voxel_size * torch.tensor([LINK * self.step**0.5, LINK * self.step**0.5, LINK_HEIGHT])
        for part in _connected(world.centres[raised] / reach)[:MAX_SURFACES]:
            voxels = raised[part[:: math.ceil(len(part) / LABEL_SAMPLES)]]
            points, eyes = world.centres[voxels], world.views.T_world_camera[world.voxels.anchors[voxels], 2, 3]
            height = float(self.heights(points).median())
            if len(part) >= MIN_SURFACE and height > 0:
                odds = category_odds(voxel_language(world, voxels), str(world.encoder)).mean(0)
                measure: Measure = "surface" if (eyes - points[:, 2]).median() > 0 else "underside"
                width = (12 * torch.linalg.eigvalsh(world.centres[raised[part], :2].T.cov())[0]).clamp(min=0).sqrt()
                ledge = LEDGE_ERROR / max(1.0, float(width) / world.voxel_size)
                noise = math.hypot(SURFACE_NOISE * world.voxel_size / height, FLOOR_ERROR, ledge)
                yield Measurement(measure, height, noise, odds)

    def things(self) -> Iterator[Measurement]:
        """Yield the sizes and heights of the objects that are likeliest to be of a usual size."""
        world, least = self.world, MIN_THING * self.world.voxel_size
        things = [t for t in world.objects if self.views[t.best_view.view] and t.present and max(t.box.size) >= least]
        if things:
            odds = category_odds(torch.stack([thing.feature for thing in things]), str(world.encoder))
            sized = torch.cat([usual_sizes(measure).categories for measure in OF_THINGS]).unique()
            beliefs, order = odds[:, sized].sum(1).sort(descending=True, stable=True)
            for index in order[beliefs >= MIN_BELIEF][:MAX_THINGS].tolist():
                yield from self._measure(things[index], odds[index])

    def _measure(self, thing: MapObject, odds: Tensor) -> Iterator[Measurement]:
        longest, tall = self._body(thing, odds)
        left, top, right, bottom = (min(edge, 1 - edge) < IMAGE_BORDER for edge in thing.best_view.region)
        # Each with the side whose error it has, and whether the image's border may have cut it short.
        lengths: dict[Measure, tuple[float, float, bool]] = {
            "length": (longest, longest, left or right),
            "tall": (tall, tall, top or bottom),
        }
        if self.floor is not None:
            middle, half = float(self.heights(torch.tensor([thing.box.centre]))), thing.box.size[2] / 2
            lengths |= {"top": (middle + half, half, top), "middle": (middle, half, top)}
        for measure, (length, side, cut) in lengths.items():
            if length > 0:
                noise = math.hypot(OUTLINE_NOISE * self.world.voxel_size, OUTLINE_ERROR * side) / length
                yield Measurement(measure, length, noise, odds, thing.id, cut)

    def _body(self, thing: MapObject, odds: Tensor) -> tuple[float, float]:
        """Return a thing's longest level side and its height, without the fringe that its box takes in.

        Voxels count by how often they were seen and by how well their own codes agree with the thing's label.
        """
        world = self.world
        voxels = (world.members == thing.id).nonzero()[:, 0]
        if len(voxels) < MIN_THING:  # a mover has none
            return max(thing.box.size[:2]), thing.box.size[2]
        voxels = voxels[:: math.ceil(len(voxels) / BODY_SAMPLES)]
        language = F.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=1)
        agreement = (category_odds(language, str(world.encoder)) @ odds).clamp(min=1e-9)
        weights = F.normalize(world.voxels.sightings[voxels] * agreement, p=1, dim=0)
        offsets = world.centres[voxels] - weights @ world.centres[voxels]
        axes = torch.linalg.eigh((offsets[:, :2].T * weights) @ offsets[:, :2]).eigenvectors
        places, order = torch.cat([axes.T @ offsets[:, :2].T, offsets[None, :, 2]]).sort(dim=1)
        ends = torch.searchsorted(weights[order].cumsum(1), torch.tensor([[FRINGE, 1 - FRINGE]] * 3))
        *sides, tall = (places.gather(1, ends).diff()[:, 0] / (1 - 2 * FRINGE)).tolist()
        return max(sides), tall


def _level(points: Tensor) -> Tensor:
    """Return which points (n, 3) have neighbours that lie in a level plane."""
    if len(points) < NEIGHBOURS:
        return torch.zeros(len(points), dtype=torch.bool)
    around = points[torch.from_numpy(KDTree(points.numpy()).query(points.numpy(), NEIGHBOURS)[1])]
    offsets = around - around.mean(1, keepdim=True)
    scatter = offsets.mT @ offsets
    xx, yy, xy = scatter[:, 0, 0], scatter[:, 1, 1], scatter[:, 0, 1]
    shorter = (xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)
    return scatter[:, 2, 2] < FLAT**2 * shorter


def _connected(points: Tensor) -> list[Tensor]:
    """Return the indices of each set of points (n, 3) that steps of at most 1 join, the largest first."""
    if not len(points):
        return []
    pairs = KDTree(points.numpy()).query_pairs(1.0, output_type="ndarray")
    labels = components(torch.from_numpy(pairs), len(points))
    return sorted(labels.argsort(stable=True).split(labels.bincount().tolist()), key=len, reverse=True)
