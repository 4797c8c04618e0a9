"""From solved keyframes to the finished map."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from torch import Tensor

from quorum import shelf
from quorum.depth import densify
from quorum.field.store import Field
from quorum.geometry import Camera
from quorum.geometry.similarity import Similarity
from quorum.geometry.view import DepthView, Footage
from quorum.mapping import Map, build_map
from quorum.mapping.frame import Scale
from quorum.mapping.grouping import group
from quorum.metric import estimate_scale, find_upright, without_misfits
from quorum.motion import observe
from quorum.pipeline.stack import Stack
from quorum.slam.stopwatch import Stopwatch


@dataclass(frozen=True)
class Solved:
    """What tracking found."""

    camera: Camera  # at the size of the source
    views: Sequence[DepthView]
    footage: Footage
    field: Field | None
    scale: Scale | None = None  # if an input has fixed the units
    up_hints: Mapping[int, Tensor] | None = None  # in the camera's frame, by frame index


def assemble(solved: Solved, stack: Stack, stopwatch: Stopwatch) -> tuple[Map, Similarity]:
    """Return the map, upright and in metres as far as those are known, and the change from tracking's frame."""
    embeddings = solved.field

    def stage(name: str) -> AbstractContextManager[None]:
        shelf.trim()
        return stopwatch(name)

    with stage("dense depth"):
        views = densify(solved.views, solved.footage, embeddings)
    with stage("gravity and scale"):
        upright, ground = find_upright(views, solved.camera, embeddings, solved.up_hints or {})
        views, footage = [view.transformed(upright) for view in views], solved.footage.transformed(upright)
    with stage("motion"):
        evidence = observe(views, footage, embeddings, stack.matcher, stack.encoder)
    with stage("voxels"):
        world = replace(build_map(evidence.views, solved.camera, embeddings), ground=ground)
    with stage("objects"):
        world = group(world, footage, stack.encoder)
    with stage("motion"):
        world = evidence.attach(world, stack.encoder)
    with stage("gravity and scale"):
        factor, scale = (1.0, solved.scale) if solved.scale else estimate_scale(world)
    metres = Similarity(scale=factor)
    return without_misfits(replace(world.transformed(metres), scale=scale)), metres.after(upright)


def sketch(solved: Solved) -> Map:
    """Return a coarse map quickly, in tracking's frame: from its cells alone, with no motion and no network."""
    upright, ground = find_upright(solved.views, solved.camera, solved.field, solved.up_hints or {})
    world = replace(build_map(solved.views, solved.camera, solved.field), ground=ground.transformed(upright.inverse()))
    return group(replace(world, scale=solved.scale or world.scale))
