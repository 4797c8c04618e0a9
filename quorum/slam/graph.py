"""The factor graph: keyframes, the matches between them, and the camera that they share."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from quorum import ba
from quorum.field.stability import Affinity
from quorum.geometry import Camera
from quorum.geometry.grid import thin
from quorum.geometry.zoom import Zooms
from quorum.matching import DepthAdvice, Matches
from quorum.shelf import Shelf
from quorum.slam.measured import Measured, common_gain

# A disparity known to a tenth of its value has a certainty of one half.
HALF_CERTAIN = 100.0
START_SIGMA = 0.04
THUMBNAIL = (9, 12)
RESIDENT_KEYFRAMES = 100  # the images and matches of later ones go to disk


@dataclass(eq=False)
class Shot:
    """A frame that can be matched against."""

    frame: int
    features: Tensor
    pose: Tensor  # (4, 4) float64 T_camera_world, on the CPU
    velocity: Tensor = field(default_factory=lambda: torch.zeros(6, dtype=torch.float64))  # twist per second


@dataclass(eq=False, kw_only=True)
class Keyframe(Shot):
    """A frame with depth and a verdict on what moves in it. Grids are (h, w)."""

    segment: int
    image: Tensor  # (4h, 4w, 3) uint8, on the CPU
    disparity: Tensor
    level: float  # the median disparity, which is the local scale
    precision: Tensor  # of the disparity, relative to its value
    texture: Tensor  # the confidence that each cell has when matched with itself
    regions: Affinity
    prior: Tensor  # log odds of being static before any vote, per token
    movability: Tensor  # per token, in [0, 1]: of its kind of thing
    doubt: Tensor  # per token, in [0, 1]: how likely it is to start moving, even if it is still now
    stability: Tensor  # the probability of being static
    weight: Tensor  # in the energy
    heard: Tensor  # how much evidence the verdict rests on, in [0, 1], per token
    support: Tensor  # how many views agree with the cell's depth
    worth: float = 0.0  # the share of cells that are stable and confirmed by other views
    advice: DepthAdvice | None = None  # from a learned matcher
    measured: Measured | None = None
    edges: dict["Keyframe", Matches] = field(default_factory=dict, repr=False)  # by target; one edge each

    @property
    def certainty(self) -> Tensor:
        """How well each disparity is known, in [0, 1]."""
        return self.precision / (self.precision + HALF_CERTAIN)

    @cached_property
    def thumbnail(self) -> Tensor:
        """A tiny copy of the image as a centred unit vector, to recognise places by when there is no field."""
        small = functional.adaptive_avg_pool2d(self.image.movedim(-1, 0).float(), THUMBNAIL).flatten()
        return functional.normalize(small - small.mean(), dim=0)

    def adopt(self, measured: Measured) -> None:
        """Take a measurement as this keyframe's depth, in metres, where there has been no parallax."""
        measured.gain, self.disparity, self.precision = 1.0, measured.inverse_depth, measured.precision
        self.level = float(self.disparity.median())

    def rescale(self, factor: float) -> None:
        """Make the scene in front of this keyframe `factor` times as large."""
        self.disparity, self.level = self.disparity / factor, self.level / factor
        self.velocity = torch.cat([factor * self.velocity[:3], self.velocity[3:]])
        if self.measured is not None and self.measured.gain is not None:
            self.measured.gain /= factor


Edge = tuple[Keyframe, Keyframe]


def concatenate(matches: Iterable[Matches], stride: int = 1) -> Matches:
    """Return the edges of several batches as one, on every `stride`-th cell."""
    return Matches(*(torch.cat([thin(part, stride) for part in parts]) for parts in zip(*matches, strict=True)))


def stacked(grids: Iterable[Tensor], stride: int = 1) -> Tensor:
    """Return grids (h, w) as one tensor, on every `stride`-th cell."""
    return torch.stack([thin(grid, stride) for grid in grids])


class Batch(NamedTuple):
    """Some pairs of frames, numbered for the solver."""

    shots: list[Shot]  # the keyframes first
    keyframes: list[Keyframe]  # those that are a source
    source: Tensor
    target: Tensor
    state: ba.State

    @classmethod
    def of(cls, pairs: Sequence[tuple[Keyframe, Shot]], camera: Camera, stride: int = 1) -> "Batch":
        """Gather the present state of the frames in `pairs`, on every `stride`-th cell."""
        keyframes = list(dict.fromkeys(source for source, _ in pairs))
        number = {shot: n for n, shot in enumerate(dict.fromkeys([*keyframes, *(target for _, target in pairs)]))}
        source, target = torch.tensor([[number[pair[side]] for pair in pairs] for side in (0, 1)])
        poses, velocities = torch.stack([s.pose for s in number]), torch.stack([s.velocity for s in number])
        disparity = stacked((k.disparity for k in keyframes), stride)
        state = ba.State(poses, disparity, camera.intrinsics(), velocities, stride)
        return cls(list(number), keyframes, source, target, state)

    def reproject(self, state: ba.State | None = None) -> Tensor:
        """Return x, y and disparity (pairs, 3, h, w) of the source cells in the targets."""
        return ba.reproject(state or self.state, self.source, self.target)


@dataclass(eq=False)
class Graph:
    """Keyframes in the order of their arrival. Edges never cross from one segment to another."""

    camera: Camera  # in cells
    keyframes: list[Keyframe] = field(default_factory=list)
    solid: set[int] = field(default_factory=set)  # the segments that have seen parallax; the others only turn
    sigma: float = START_SIGMA  # the deviation of a match with unit information
    shelf: Shelf = field(default_factory=Shelf)
    zooms: Zooms = field(default_factory=Zooms)

    def stored(self, tensor: Tensor) -> Tensor:
        """Return a copy to keep for the rest of the run, which is on disk once the graph is large."""
        return tensor.clone() if tensor.is_cuda or len(self.keyframes) < RESIDENT_KEYFRAMES else self.shelf.put(tensor)

    def visible(self, pairs: Sequence[tuple[Shot, Shot]], position: Tensor) -> Tensor:
        """Return which source cells are in both pictures, if they land at `position` (pairs, 2 or more, h, w)."""
        frames = [(source.frame, target.frame) for source, target in pairs]
        return self.zooms.visible(frames, position, self.camera.height, self.camera.width)

    def framed(self, pairs: Sequence[tuple[Shot, Shot]], matches: Matches) -> Matches:
        """Return the matches of `pairs` without those in the padding of a zoomed frame."""
        if not self.zooms.factors:
            return matches
        return Matches(matches.position, matches.information * self.visible(pairs, matches.position)[:, None])

    def segment(self, segment: int) -> list[Keyframe]:
        """Return the keyframes of one segment."""
        return [keyframe for keyframe in self.keyframes if keyframe.segment == segment]

    def sensor_gain(self, segment: int) -> float | None:
        """Return the metres in a segment's unit, if a depth sensor has shown that."""
        gain = common_gain([k.measured for k in self.segment(segment) if k.measured and k.measured.sensor])
        return None if gain is None else gain[0]

    def remove(self, keyframes: Collection[Keyframe]) -> None:
        """Take out keyframes, with their edges."""
        self.keyframes = [keyframe for keyframe in self.keyframes if keyframe not in keyframes]
        for keyframe in keyframes:
            for target in list(keyframe.edges):
                del target.edges[keyframe], keyframe.edges[target]
        self.solid &= {keyframe.segment for keyframe in self.keyframes}

    def edges(self) -> list[Edge]:
        """Return all edges, grouped by source."""
        return [(source, target) for source in self.keyframes for target in source.edges]
