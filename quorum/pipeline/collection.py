"""What a finished tracker hands on: views and poses in the first camera's frame, in metres if depth was measured."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.pose import inverse
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView, Footage
from quorum.mapping.frame import Scale
from quorum.matching import CELL
from quorum.pipeline.assembly import Solved
from quorum.slam import Keyframe, Slam, advice
from quorum.slam.measured import common_gain
from quorum.slam.zoom import MAX_FACTOR

SENSOR_UNCERTAINTY, NETWORK_UNCERTAINTY = 0.02, 0.1  # a bias that no number of images averages out
MEASURED_CONFIDENCE = 0.55
GLANCE_RECENT, GLANCE_OLD = 50, 350

Item = TypeVar("Item")


def collect(slam: Slam, size: tuple[int, int], field: Field | None) -> Solved:
    """Gather the result of tracking frames of this source size."""
    graph, anchors = slam.graph, slam.trajectory.anchors
    frames, keyframes = sorted(anchors), sorted(graph.keyframes, key=lambda k: k.frame)
    number = {old: new for new, old in enumerate(dict.fromkeys(anchors[n].keyframe.segment for n in frames))}
    segments = {n: number[anchors[n].keyframe.segment] for n in frames}
    measured = [k.measured for k in keyframes if k.measured is not None]
    gains = [common_gain([k.measured for k in graph.segment(old) if k.measured is not None]) for old in number]
    overall = common_gain(measured)
    changes = [Similarity(scale=(gain or overall or (1.0, 0.0))[0]) for gain in gains]

    T_first_world = anchors[frames[0]].pose
    own = dict(zip(frames, T_first_world @ inverse(torch.stack([anchors[n].pose for n in frames])), strict=True))
    views = [_view(slam, k, number[k.segment], own[k.frame]).transformed(changes[number[k.segment]]) for k in keyframes]
    poses = {n: changes[segments[n]].poses(pose) for n, pose in own.items()}

    scale, sensed = None, overall is not None and any(item.sensor for item in measured)
    if sensed:
        scale = Scale("sensor depth", SENSOR_UNCERTAINTY)
    elif overall is not None:
        count = len(measured)
        uncertainty = (NETWORK_UNCERTAINTY**2 + overall[1] ** 2 / count) ** 0.5
        scale = Scale(f"metric depth network, on {count} keyframes", uncertainty)
    depths, times = slam.depths if sensed else {}, slam.trajectory.timestamps
    footage = Footage(in_pixels(graph.camera), times, poses, segments, slam.zoom, depths, graph.zooms)
    return Solved(graph.camera.resized(*size), views, footage, field, scale)


def glance(slam: Slam, size: tuple[int, int], field: Field | None) -> Callable[[], Solved]:
    """Note where tracking stands, and return the work of gathering that, which may be done while tracking goes on.

    The frame, the units and the segments' numbers are those of the live poses.
    """
    keyframes, camera = {keyframe: copy(keyframe) for keyframe in slam.graph.keyframes}, slam.graph.camera
    anchors, timestamps = dict(slam.trajectory.anchors), list(slam.trajectory.timestamps)
    zooms = deepcopy(slam.graph.zooms)

    def gather() -> Solved:
        held = {n: replace(anchor, keyframe=keyframes[anchor.keyframe]) for n, anchor in anchors.items()}
        found = inverse(torch.stack([anchor.pose for anchor in held.values()])) if held else torch.empty(0)
        poses, segments = dict(zip(held, found, strict=True)), {n: held[n].keyframe.segment for n in held}
        views = [_view(slam, k, k.segment, inverse(k.pose)) for k in thinned(list(keyframes.values()))]
        footage = Footage(in_pixels(camera), timestamps, poses, segments, slam.zoom, {}, zooms)
        return Solved(camera.resized(*size), views, footage, field)

    return gather


def thinned(keyframes: list[Item]) -> list[Item]:
    """Return few enough keyframes for a glance: the newest, and the others evenly spread."""
    old, recent = keyframes[:-GLANCE_RECENT], keyframes[-GLANCE_RECENT:]
    return old[:: 1 + len(old) // GLANCE_OLD] + recent


def in_pixels(cells: Camera) -> Camera:
    """Return the camera at the working size."""
    return cells.resized(CELL * cells.width, CELL * cells.height)


def _view(slam: Slam, keyframe: Keyframe, segment: int, pose: Tensor) -> DepthView:
    confidence = torch.minimum(keyframe.certainty, keyframe.support / (keyframe.support + 1))
    if keyframe.measured is not None:  # it needs no second view
        confidence = torch.maximum(confidence, MEASURED_CONFIDENCE * (keyframe.measured.precision > 0))
    grids = torch.stack([keyframe.disparity, confidence, keyframe.stability, slam.adjuster.alpha(keyframe.stability)])
    disparity, confidence, stability, alpha = grids.cpu()
    timestamp = slam.trajectory.timestamps[keyframe.frame]
    view = DepthView(keyframe.frame, timestamp, segment, pose, disparity, confidence, stability, alpha, keyframe.image)
    return advice.upsampled(view, keyframe)


def path_warnings(slam: Slam) -> list[str]:
    """Return what a user should know about the path."""
    warnings, segments = [], len({anchor.keyframe.segment for anchor in slam.trajectory.anchors.values()})
    if lost := len(slam.trajectory.timestamps) - len(slam.trajectory.anchors):
        warnings.append(f"{lost} frames could not be tracked and have no pose")
    if segments > 1:
        warnings.append(
            f"the path is in {segments} segments, whose places and scales relative to each other are unknown"
        )
    if slam.zoom.dead_end is not None:
        warnings.append(f"the lens zooms more than {MAX_FACTOR} times; beyond that, its focal length is unknown")
    return warnings


def depth_warnings(slam: Slam, solved: Solved) -> list[str]:
    """Return what a user should know about depth."""
    warnings, segments = [], len({keyframe.segment for keyframe in slam.graph.keyframes})
    if slam.depths and not solved.footage.depths:
        warnings.append(
            "the given depth has next to no valid readings and was not used; is its value for one metre right?"
        )
    if flat := segments - len(slam.graph.solid):
        where = "" if segments == 1 else f" in {flat} of the segments"
        depth = "the network's alone" if slam.depth_network else "unobserved"
        warnings.append(f"no parallax{where}: the camera stood still or only turned, so depth is {depth}")
    return warnings
