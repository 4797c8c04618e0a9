"""Places for the segments that tracking never joined, which would otherwise be fused into each other."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from quorum.geometry.pose import from_parts, transform
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView
from quorum.mapping.surface import TRUSTED, resample
from quorum.mapping.views import main_views
from quorum.metric import find_upright
from quorum.pipeline.assembly import Solved

SAMPLES = 12  # cells along each side of a view that stand for it
STRAYS = 0.01  # the share of them at each end that the gap has to hold
GAP = 1.5  # between two segments, in the median depth of the main one


class _Site(NamedTuple):
    """A segment stood upright, in its own units."""

    upright: Similarity
    left: float  # the least x of what it saw and of its cameras
    right: float
    eye: float  # the cameras' median z
    floored: bool  # whether z is 0 on its floor
    depth: float  # the median


def laid_out(solved: Solved) -> Solved:
    """Return the segments upright and in a row beside the main one, which stays where it is.

    Unless an input has fixed their units, each is scaled to have its camera as high above the floor as the main one's,
    or failing that the same median depth. One that measured no depth overlaps nothing, and follows the one before it.
    """
    members: dict[int, list[DepthView]] = {}
    for view in solved.views:
        members.setdefault(view.segment, []).append(view)
    if len(members) < 2:
        return solved
    numbers = torch.tensor([view.segment for view in solved.views])
    main = int(numbers[main_views(numbers)][0])
    home = _survey(members[main], solved)
    changes, change, edge = {}, Similarity(), home.right
    for number in sorted({*members, *solved.footage.segments.values()}):
        if number == main:
            change = Similarity()
        elif any(view.confidence.max() >= TRUSTED for view in members.get(number, ())):
            site = _survey(members[number], solved)
            floored = home.floored and site.floored
            scale = 1.0 if solved.scale else home.eye / site.eye if floored else home.depth / site.depth
            x, z = edge + GAP * home.depth - scale * site.left, 0.0 if floored else home.eye - scale * site.eye
            place = from_parts(torch.eye(3, dtype=torch.float64), torch.tensor([x, 0, z], dtype=torch.float64))
            change = home.upright.inverse().after(Similarity(place, scale).after(site.upright))
            edge = x + scale * site.right
        changes[number] = change
    footage = solved.footage
    poses = {frame: changes[footage.segments[frame]].poses(pose) for frame, pose in footage.poses.items()}
    views = [view.transformed(changes[view.segment]) for view in solved.views]
    return replace(solved, views=views, footage=replace(footage, poses=poses))


def _survey(views: list[DepthView], solved: Solved) -> _Site:
    upright, ground = find_upright(views, solved.camera, solved.field, solved.up_hints or {})
    poses = upright.poses(torch.stack([view.T_world_camera for view in views])).float()

    def sampled(grids: list[Tensor]) -> Tensor:
        return torch.stack([resample(grid[..., None], (SAMPLES, SAMPLES), "nearest-exact").flatten() for grid in grids])

    depth = 1 / sampled([view.disparity for view in views])
    trusted = (sampled([view.confidence for view in views]) >= TRUSTED) & (depth > 0) & depth.isfinite()
    along = transform(poses, solved.camera.resized(SAMPLES, SAMPLES).rays().flatten(0, 1) * depth[..., None])[..., 0]
    ends, typical = poses[:, 0, 3], 1.0
    if trusted.any():
        ends = torch.cat([ends, along[trusted].quantile(torch.tensor([STRAYS, 1 - STRAYS]))])
        typical = float(depth[trusted].median())
    eye = float(poses[:, 2, 3].median())
    return _Site(upright, float(ends.min()), float(ends.max()), eye, ground.floor is not None and eye > 0, typical)
