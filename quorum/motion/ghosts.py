"""Which objects of the static map are a mover, fused while it stood still."""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from quorum.geometry.grid import inside
from quorum.mapping import Map
from quorum.mapping.naming import category_odds
from quorum.mapping.objects import MapObject
from quorum.motion.placement import Course
from quorum.motion.superpixels import Array

KIND = 0.35  # the overlap of two things' odds over categories from which they may be one
FRAGMENT = 0.15  # what is this much smaller than a mover's box, by area of its largest side, needs no likeness
NEAR = 0.3  # of a mover's longest side, beyond its box
SAMPLES = 64
SEEN_THROUGH = 0.9  # the ratio of depths from which a view sees past a voxel


def is_ghost(world: Map, thing: MapObject, shown: Collection[int], mover: MapObject, course: Course) -> bool:
    """Return whether a static object, seen in the probes `shown`, is the mover.

    It must be of the mover's kind, never be seen while the mover is somewhere else, and either lie on the mover's
    path or be missing from its place in other views.
    """
    odds = category_odds(torch.stack([thing.feature, mover.feature]), str(world.encoder))
    if float(odds.prod(0).sqrt().sum()) < KIND:
        return False
    reach = max(mover.box.size)
    if max(thing.box.size) > 2 * reach:
        return False
    offsets = np.array(thing.box.centre) - np.array([box.centre for box in course.boxes])
    local = np.einsum("nij,nj->ni", np.array([box.axes for box in course.boxes]), offsets)
    gaps = np.linalg.norm((np.abs(local) - np.array(mover.box.size) / 2).clip(0), axis=1) / reach
    together = np.array([glimpse.index in shown for glimpse in course.glimpses])
    apart = together & (gaps > 2 * NEAR)
    if apart.sum() > 2 + 0.3 * together.sum():
        return bool(gaps.min() < NEAR) and vacated(world, thing) > 0.5
    return bool(gaps.min() < NEAR) or vacated(world, thing) > 0.5


def vacated(world: Map, thing: MapObject) -> float:
    """Return the share of an object's voxels that two views or more see past."""
    voxels = (world.members == thing.id).nonzero()[:, 0]
    if len(world.views) < 2 or not len(voxels):
        return 0.0
    points = world.centres[voxels[torch.linspace(0, len(voxels) - 1, SAMPLES).long()]]
    poses, (height, width) = world.views.T_world_camera.float(), world.views.disparity.shape[1:]
    local = (points - poses[:, None, :3, 3]) @ poses[:, :3, :3]
    pixels = world.camera.resized(width, height).project(local).nan_to_num(-1, -1, -1).mT
    seen = inside(pixels, height, width) & (local[..., 2] > 0)
    at = torch.arange(len(poses))[:, None], *pixels.where(seen[:, None], 0).round().long().unbind(1)[::-1]
    past = seen & (world.views.confidence[at] > 0.5) & (world.views.disparity[at] * local[..., 2] < SEEN_THROUGH)
    return float(past.float().mean(1).topk(2).values[1])
