"""The few camera poses from which a set of objects can be checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from quorum.geometry.pose import inverse, to_vectors, transform
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping import Map
from quorum.mapping.objects import MapObject

SAMPLES = 27  # points an object
DEPTH_SLACK = 0.04  # how far behind a view's surface a point may lie, as a share of depth, besides one voxel
ENOUGH = 0.6  # of what the best view shows of an object, and of its size there
LARGE = 0.05  # of the image's longer side: a size that is enough even if another view is much nearer
CHUNK = 2**19  # projections


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """A pose that the camera has had, and so is known to be free."""

    view: int  # index in `Map.views`
    frame: int | None  # index among the latest run's frames; None for a view of an earlier visit
    T_world_camera: Tensor  # (4, 4) float64
    objects: tuple[int, ...]  # the ids that it sees, most urgent first

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON values, the pose as in `trajectory.txt`."""
        pose = to_vectors(self.T_world_camera[None].numpy())[0].tolist()
        fields = {"view": self.view, "frame": self.frame, "position": pose[:3], "quaternion": pose[3:]}
        return fields | {"direction": self.T_world_camera[:3, 2].tolist(), "objects": list(self.objects)}


def find_viewpoints(world: Map, things: Sequence[MapObject]) -> list[Viewpoint]:
    """Return few keyframes that between them see all the things, in the order of the first thing that each sees."""
    if not things:
        return []
    quality = view_quality(world, things)
    found = []
    for view in sorted(cover(quality), key=lambda view: int(quality[view].nonzero()[0])):
        ids = tuple(thing.id for thing, seen in zip(things, quality[view] > 0, strict=True) if seen)
        frame, pose = int(world.views.frames[view]), world.views.T_world_camera[view]
        found.append(Viewpoint(view, None if frame == EARLIER_VISIT else frame, pose, ids))
    return found


def cover(quality: Tensor) -> list[int]:
    """Return few rows of `quality` (views, things) such that every column is positive in one. It must be in some."""
    sees = quality > 0
    worth = sees + quality / (quality.shape[1] + 1)  # quality only decides between views that see equally many
    chosen, missing = [], torch.ones_like(sees[0])
    while missing.any():
        chosen.append(int((worth @ missing.to(worth)).argmax()))
        missing &= ~sees[chosen[-1]]
    for view in chosen.copy():  # later choices can make an early one needless
        if (sees[chosen].sum(0)[sees[view]] > 1).all():
            chosen.remove(view)
    return chosen


def view_quality(world: Map, things: Sequence[MapObject]) -> Tensor:
    """Return how well each view sees each thing, (views, things) in [0, 1], and 0 where it is not good for a check."""
    points = torch.stack([_surface(world, thing) for thing in things])
    chunks = torch.arange(len(world.views)).split(max(1, CHUNK // (SAMPLES * len(things))))
    share = torch.cat([_visible(world, views, points.flatten(0, 1)) for views in chunks])
    share = share.unflatten(1, (len(things), SAMPLES)).float().mean(2)
    best = torch.tensor([thing.best_view.view for thing in things])
    share *= world.views.segments[:, None] == world.views.segments[best]  # segments need not share a frame
    unseen = share.amax(0) == 0  # such as a mover whose depth is a guess; it was filmed all the same
    share[best[unseen], unseen] = 1

    camera = world.camera
    distance = torch.cdist(world.views.T_world_camera[:, :3, 3], points.mean(1).double()).float()
    length = torch.tensor([max(*thing.box.size, world.voxel_size) for thing in things])
    size = (length / distance * camera.fx / max(camera.width, camera.height)).clamp(max=1)
    size *= share >= ENOUGH * share.amax(0)
    return share * size * (size >= (ENOUGH * size.amax(0)).clamp(max=LARGE))


def _surface(world: Map, thing: MapObject) -> Tensor:
    """Return points (SAMPLES, 3) of a thing: its voxels, or a lattice in the box of a mover, which has none."""
    voxels = (world.members == thing.id).nonzero()[:, 0]
    if len(voxels):
        return world.centres[voxels[torch.linspace(0, len(voxels) - 1, SAMPLES).round().long()]]
    lattice = torch.cartesian_prod(*[torch.linspace(-0.5, 0.5, 3)] * 3)
    return torch.tensor(thing.box.centre) + (lattice * torch.tensor(thing.box.size)) @ torch.tensor(thing.box.axes)


def _visible(world: Map, views: Tensor, points: Tensor) -> Tensor:
    """Return whether each view (v,) has each point (n, 3) in its image with no surface before it, (v, n)."""
    height, width = world.views.disparity.shape[1:]
    camera = world.camera.resized(width, height)
    local = transform(inverse(world.views.T_world_camera[views]), points.double()).float()
    (pixels, shown), depth = camera.sees(local), local[..., 2]
    x, y = (pixels[..., axis].round().clamp(0, side - 1).long() for axis, side in enumerate((width, height)))
    hidden = ((1 - DEPTH_SLACK) * depth - world.voxel_size) * world.views.disparity[views[:, None], y, x] > 1
    return shown & ~hidden
