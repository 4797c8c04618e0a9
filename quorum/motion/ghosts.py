"""Which objects of the static map are a mover, fused while it stood still."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.geometry.grid import inside
from quorum.mapping import Map
from quorum.mapping.naming import is_surface
from quorum.mapping.objects import MapObject
from quorum.motion.movers import Mover, akin, gap
from quorum.motion.observation import Looks
from quorum.motion.superpixels import SHADES
from quorum.motion.tracks import colour_bins, histogram, likeness

NEAR = 0.3  # of a mover's longest side, beyond its box
SCRAP = 0.15  # of the area of a mover's largest side; less is a smear of its outline, and may have any colour
SOON = 10  # probes
ALIKE = 0.65  # colours
SAMPLES = 64
SEEN_THROUGH = 0.9  # the ratio of depths from which a view sees past a voxel


def find_ghosts(world: Map, looks: Mapping[int, Looks], movers: Sequence[Mover]) -> list[int]:
    """Return the ids of the static objects that are one of the movers."""
    things = [thing for thing in world.objects if not is_surface(thing.label)]
    return [t.id for t in things if any(_is_ghost(world, t, looks.get(t.id), mover) for mover in movers)]


def _is_ghost(world: Map, thing: MapObject, looks: Looks | None, mover: Mover) -> bool:
    """A ghost resembles the mover, and lies on its path or is missing from its place in other views.

    A twin that stands beside the path is told by being seen while the mover is somewhere else.
    """
    size = np.array(mover.thing.box.size)
    if max(thing.box.size) > 2 * size.max() or not akin(thing, mover.thing, str(world.encoder)):
        return False
    boxes, voxels = mover.course.boxes, (world.members == thing.id).nonzero()[:, 0]
    if not len(voxels):
        return False
    gaps = np.array([gap(replace(box, size=mover.thing.box.size), thing.box.centre) for box in boxes]) / size.max()
    shown = np.empty(0, np.intp) if looks is None else looks.probe[looks.cells > 0.2 * looks.cells.max()]
    times = [[glimpse.probe] for glimpse in mover.course.glimpses]
    delays = KDTree(shown[:, None]).query(times)[0] if len(shown) else np.full(len(times), SOON)
    twin, near = ((delays == 0) & (gaps > 2 * NEAR)).sum() > 2 + 0.3 * (delays == 0).sum(), gaps.min() < NEAR
    if len(voxels) * world.voxel_size**2 < SCRAP * np.sort(size)[1:].prod() and near and not twin:
        return True
    lab = cv2.cvtColor(world.colours[voxels].numpy()[None], cv2.COLOR_RGB2Lab)[0] * SHADES
    if likeness(histogram(colour_bins(lab), np.ones(len(lab))), mover.colours) < ALIKE:
        return False
    # The track begins or ends in it, or covers it whenever it is in view.
    both = 0 if looks is None else (delays == 0).sum() / len(shown)  # a ghost is covered while the mover is there
    if not twin and both < 0.5 and (((delays < SOON) | (looks is None)) & (gaps < NEAR / 2)).any():
        return True
    return bool(near or not twin) and _vacated(world, voxels) > 0.5


def _vacated(world: Map, voxels: Tensor) -> float:
    """Return the share of some voxels that two views or more see past."""
    if len(world.views) < 2:
        return 0.0
    points = world.centres[voxels[torch.linspace(0, len(voxels) - 1, SAMPLES).long()]]
    poses, (height, width) = world.views.T_world_camera.float(), world.views.disparity.shape[1:]
    local = (points - poses[:, None, :3, 3]) @ poses[:, :3, :3]
    pixels = world.camera.resized(width, height).project(local).nan_to_num(-1, -1, -1).mT
    seen = inside(pixels, height, width) & (local[..., 2] > 0)
    x, y = pixels.where(seen[:, None], 0).round().long().unbind(1)
    at = torch.arange(len(poses))[:, None], y, x
    past = seen & (world.views.confidence[at] > 0.5) & (world.views.disparity[at] * local[..., 2] < SEEN_THROUGH)
    return float(past.float().mean(1).topk(2).values[1])
