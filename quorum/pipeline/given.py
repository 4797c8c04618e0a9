"""Putting what tracking found into the frame of poses that the user gave."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from quorum.errors import QuorumError
from quorum.geometry.pose import from_parts
from quorum.geometry.registration import nearest_rotation
from quorum.geometry.similarity import Similarity
from quorum.mapping.frame import Scale
from quorum.pipeline.assembly import Solved

CONVENTION = "poses must be camera to world, with x right, y down and z forward, on the frames' clock"
DISAGREEING = 0.05  # radians, plus distance as a share of the depth
MIN_TRAVEL = 1e-6
GIVEN_SCALE, NO_TRAVEL = Scale("given poses", 0.0), Scale("none: the given poses cover no travel")


def fit_segment(own: Tensor, given: Tensor, *, scaled: bool) -> tuple[Similarity, bool]:
    """Return the change that takes T_world_camera (n, 4, 4) nearest to the given ones, and whether it has a scale.

    The rotation comes from the cameras' orientations, so a straight path or a single pose is enough.
    """
    rotation = nearest_rotation((given[:, :3, :3] @ own[:, :3, :3].mT).sum(0))
    source, target = own[:, :3, 3] @ rotation.T, given[:, :3, 3]
    spreads = [float((points - points.mean(0)).norm()) for points in (source, target)]
    scaled = scaled and min(spreads) > MIN_TRAVEL
    scale = spreads[1] / spreads[0] if scaled else 1.0
    return Similarity(from_parts(rotation, (target - scale * source).mean(0)), scale), scaled


def adopt(solved: Solved, given: Mapping[int, Tensor]) -> tuple[Solved, list[str]]:
    """Return the segments that have given poses as one, in their frame, and any warnings.

    Dense depth and motion need poses that are right to a pixel, which other sensors' seldom are. So each segment keeps
    tracking's own, aligned to the given ones as a whole.
    """
    footage, views, worst = solved.footage, [], 0.0
    poses: dict[int, Tensor] = {}
    scale = solved.scale
    for segment in sorted(set(footage.segments.values())):
        members = [n for n, number in footage.segments.items() if number == segment]
        seen = [view for view in solved.views if view.segment == segment]
        if not (shared := [n for n in members if n in given]) or not seen:
            continue
        own, theirs = (torch.stack([source[n] for n in shared]) for source in (footage.poses, given))
        change, scaled = fit_segment(own, theirs, scaled=not footage.depths)
        scale = GIVEN_SCALE if scaled else scale
        moved = [view.transformed(change) for view in seen]
        level = float(torch.stack([view.disparity.median() for view in moved]).median())
        difference = change.poses(own) - theirs
        errors = difference[:, :3, :3].norm(dim=(1, 2)) / 2**0.5 + level * difference[:, :3, 3].norm(dim=1)
        worst = max(worst, float(errors.median()))
        poses |= {n: change.poses(footage.poses[n]) for n in members}
        views += [replace(view, segment=0) for view in moved]
    footage = replace(footage, poses=dict(sorted(poses.items())), segments=dict.fromkeys(poses, 0))
    if not views:
        raise QuorumError("none of the frames with a given pose could be tracked")
    warnings = []
    if dropped := len(solved.footage.poses) - len(poses):
        warnings.append(f"{dropped} frames are left out, as their segments have no given pose")
    if worst > DISAGREEING:
        warnings.append(f"the given poses differ from the images by about {worst:.0%} of the depth; {CONVENTION}")
    views.sort(key=lambda view: view.frame)
    return replace(solved, views=views, footage=footage, scale=scale or NO_TRAVEL), warnings
