"""Walls and floors, right up to the things before them.

Estimated depth makes things fat. The margin that a thing takes from the surface behind it leaves a hole there, and the
field names what remains around the hole after the thing.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.mapping.echoes import echoes
from quorum.mapping.naming import MOVABILITY
from quorum.mapping.patches import cielab
from quorum.mapping.regions import elements, totals
from quorum.mapping.sightings import located, sampled
from quorum.mapping.surface import TRUSTED
from quorum.mapping.voxels import Voxels
from quorum.passes import releasing

if TYPE_CHECKING:
    from quorum.mapping.map import Map

# Lengths are in voxel edges.
MIN_VOXELS, PLANAR = 100, 0.6  # of a surface, and the share of them that must be on its plane
THICKNESS = 0.7
REACH = 8  # how far a surface is followed past its last voxel

NEIGHBOURS = 8  # voxels of surface that a thing's voxel is compared with
ON = 0.5
FLAT, FLAT_SHARE = 1.5, 0.6  # a thing with this share so near a plane lies in it, as a rug or a door does
SHADED, SAME = 12.0, 3.5  # differences in colour: within one surface, and too small to see
BLENDS_IN = 0.4  # the share of a thing that has the surface's colour, from which colour cannot tell them apart
CARRIED = 0.85  # movability; more than that of a door, which may well be flush with its wall and of its colour
SELDOM = 0.7  # sightings, in those of the thing's average voxel

GAP, THING_GAP = 0.75, 1.0  # from a new voxel to the nearest of a surface, and of a thing
FRINGE = 4  # pixels of a view by which an estimated outline may be too fat
VIEWS = 32  # that are asked about each surface
TOLERANCE = 0.01  # share of the depth
DISSENT = 0.25  # views that may see through a place, for each that shows it


@dataclass(frozen=True)
class Plane:
    """The flat part of a surface, in voxel edges."""

    voxels: Tensor  # (m,) int64: those on it
    origin: Tensor  # (3,)
    axes: Tensor  # (3, 3) in columns, the normal first


def restored(world: "Map", surface: Tensor, label: Tensor) -> "Map":
    """Return the map with its flat surfaces made whole.

    A mask (k,) marks the numbers in `members` that are surfaces. `label` (k,) is the category of each thing, or -1.
    """
    points = world.centres / world.voxel_size
    groups = elements(world.members, len(surface))
    planes = [plane for number in surface.nonzero()[:, 0] if (plane := _plane(points, groups[number]))]
    if not planes:
        return world
    members, kept = _reclaimed(world, planes, surface, label)
    trees = [KDTree(points[kept & (surface[members] == kind)].numpy()) for kind in (True, False)]
    found = [_holes(world, plane, trees) for plane in releasing(planes)]
    places, sources = map(torch.cat, zip(*found, strict=True))
    # Two pieces of one wall find the hole between them twice.
    twins = KDTree(places.numpy()).query_pairs(GAP * world.voxel_size, output_type="ndarray")
    single = torch.ones(len(places), dtype=torch.bool).index_fill_(0, torch.from_numpy(twins[:, 1]), False)
    places, sources = places[single], sources[single]
    added = {name: values[sources] for name, values in vars(world.voxels).items()}
    poses = world.views.T_world_camera[added["anchors"]].float()
    added["positions"] = ((places - poses[:, :3, 3])[:, None] @ poses[:, :3, :3])[:, 0]
    added["sightings"] = torch.ones_like(added["sightings"])
    voxels = Voxels(**{name: torch.cat([values[kept], added[name]]) for name, values in vars(world.voxels).items()})
    return replace(world, voxels=voxels, members=torch.cat([members[kept], members[sources]]))


def _plane(points: Tensor, voxels: Tensor) -> Plane | None:
    """Return the plane that most of some voxels lie on, if there is one."""
    if len(voxels) < MIN_VOXELS:
        return None
    points, weights = points[voxels], torch.ones(len(voxels))
    for slack in (4, 2, 1, 1):
        origin = weights @ points / weights.sum()
        offsets = points - origin
        axes = torch.linalg.eigh((offsets.T * weights) @ offsets)[1]
        heights = offsets @ axes[:, 0] / THICKNESS
        weights = 1 / (1 + (heights / slack).square()).square()
    on = heights.abs() < 1
    return Plane(voxels[on], origin, axes) if on.float().mean() > PLANAR else None


def _reclaimed(world: "Map", planes: list[Plane], surface: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """Return `members` once surfaces have their voxels back from things, and which voxels (n,) are no false fringe."""
    points, colours = world.centres / world.voxel_size, cielab(world.colours)
    flat = torch.cat([plane.voxels for plane in planes])
    equations = torch.stack([torch.cat([p.axes[:, 0], -p.origin[None] @ p.axes[:, 0]]) for p in planes])
    equations = equations.repeat_interleave(torch.tensor([len(plane.voxels) for plane in planes]), 0)
    voxels = (~surface[world.members]).nonzero()[:, 0]
    distances, near = map(torch.from_numpy, KDTree(points[flat].numpy()).query(points[voxels].numpy(), NEIGHBOURS))
    height, nearest = ((equations[near, :3] * points[voxels, None]).sum(-1) + equations[near, 3]).abs().min(1)
    difference = (colours[voxels, None] - colours[flat[near]]).norm(dim=-1).amin(1)

    things, seen = world.members[voxels], world.voxels.sightings[voxels].float()
    cues = torch.stack([torch.ones(len(voxels)), seen, seen * (height < FLAT), seen * (difference < SAME)], 1)
    sums = totals(cues, things, len(surface))
    count, total, lying, blending = sums[things].T
    close = distances[:, 0] < REACH
    borrowed = close & (difference < SAME) & (blending < BLENDS_IN * total)
    shaded = close & (difference < SHADED) & (lying < FLAT_SHARE * total)
    # A bottle that is flush with the wall and has its colour is the wall behind a bottle.
    carried = (label >= 0) & (MOVABILITY[label] >= CARRIED)
    phantom = carried[things] & (lying > FLAT_SHARE * total) & (blending > FLAT_SHARE * total)
    contrast = torch.zeros(len(colours)).index_put_((voxels,), difference.where(close, torch.inf))
    sources = echoes(world, label, sums[:, 3] / sums[:, 1].clamp(min=1), colours, contrast)[things]
    back = (height < ON) & (borrowed | shaded) | phantom | (sources >= 0) & (difference < SHADED)
    owners = world.members[flat[near.gather(1, nearest[:, None])[:, 0]]]
    kept = torch.ones_like(world.members).bool()
    kept[voxels[borrowed & ~back & (seen * count < SELDOM * total)]] = False
    return world.members.index_put((voxels,), owners.where(back, sources.where(sources >= 0, things))), kept


def _holes(world: "Map", plane: Plane, trees: list[KDTree]) -> tuple[Tensor, Tensor]:
    """Return the empty places (m, 3) on a plane that some view shows, and the nearest voxel (m,) of it to each."""
    across = (world.centres[plane.voxels] / world.voxel_size - plane.origin) @ plane.axes[:, 1:]
    steps = torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)
    # Coarse blocks first, so that the cost follows the surface's area and not that of its bounds.
    blocks = ((across / REACH).floor().long().unique(dim=0)[:, None] + steps).flatten(0, 1).unique(dim=0)
    cells = (REACH * blocks[:, None] + torch.cartesian_prod(*[torch.arange(REACH)] * 2)).flatten(0, 1).float()
    distance, nearest = KDTree(across.numpy()).query(cells.numpy(), distance_upper_bound=REACH)
    empty = (distance > GAP) & (distance <= REACH)
    places, sources = plane.origin + cells[empty] @ plane.axes[:, 1:].T, plane.voxels[nearest[empty]]
    for tree, gap in zip(trees, (GAP, THING_GAP), strict=True):
        free = np.isinf(tree.query(places.numpy(), distance_upper_bound=gap)[0])
        places, sources = places[free], sources[free]
    places = places * world.voxel_size
    shown = _shown(world, places, world.voxels.anchors[plane.voxels])
    return places[shown], sources[shown]


def _shown(world: "Map", points: Tensor, anchors: Tensor) -> Tensor:
    """Return which points (m, 3) are in sight or just behind an outline, and are in no opening such as a doorway."""
    # Those that first saw it, and a spread of later ones.
    finders = anchors.sort().values[torch.linspace(0, len(anchors) - 1, VIEWS // 2).long()]
    views = torch.cat([finders, torch.linspace(int(finders[0]), len(world.views) - 1, VIEWS // 2).long()]).unique()
    places, depth, inside = located(world, points, views)
    measured, belief = 1 / sampled(world.views.disparity, views, places), sampled(world.views.confidence, views, places)
    window = np.ones((2 * FRINGE + 1,) * 2, np.uint8)
    behind = torch.from_numpy(np.stack([cv2.erode(world.views.disparity[view].numpy(), window) for view in views]))
    # A sensor's outlines are not fat.
    farthest = measured.where(belief == 1, 1 / sampled(behind, torch.arange(len(views)), places))
    slack = TOLERANCE * depth + THICKNESS * world.voxel_size
    showing = (inside & (farthest > depth - slack)).sum(0)
    return (inside & (belief >= TRUSTED) & (measured > depth + 2 * slack)).sum(0) < DISSENT * showing
