"""What tracking hands to mapping: posed depth images, and the frames between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.geometry.camera import Camera
from quorum.geometry.similarity import Similarity
from quorum.geometry.zoom import Zooms

EARLIER_VISIT = -1  # the frame of a view that a map has kept from another video


@dataclass(frozen=True)
class DepthView:
    """One solved keyframe, on the CPU. Every grid covers the whole image, and `confidence` matches `disparity`.

    Tracking gives them one cell per 8x8 working pixels; later stages may make them finer.
    """

    frame: int  # index in the input, from 0
    timestamp: float
    segment: int
    T_world_camera: Tensor  # (4, 4) float64
    disparity: Tensor  # 1 / z, filled in where it was not measured
    confidence: Tensor  # in [0, 1]: 0 where depth is unobserved, over 0.5 where it is good enough to map
    stability: Tensor  # in [0, 1]: under 0.5 where the cell belongs to something moving
    alpha: Tensor  # the Barron shape that the cell had in bundle adjustment, in [-2, 2]
    image: Tensor  # uint8 RGB at half the working size

    def transformed(self, change: Similarity) -> "DepthView":
        """Return the same view in another world frame."""
        disparity = self.disparity if change.scale == 1 else self.disparity / change.scale
        return replace(self, T_world_camera=change.poses(self.T_world_camera), disparity=disparity)


class Images(Protocol):
    """Working-size RGB frames by index, decoded on demand."""

    def __getitem__(self, frame: int, /) -> NDArray[np.uint8]: ...


@dataclass(frozen=True)
class Footage:
    """Every frame of a solved video, at the working size."""

    camera: Camera
    timestamps: Sequence[float]  # of all frames, tracked or not
    poses: Mapping[int, Tensor]  # T_world_camera (4, 4) float64 of the tracked frames
    segments: Mapping[int, int]  # likewise
    images: Images
    # A sensor's z in metres (height, width), 0 where it has none, for the frames that have one. The world is then in
    # metres too.
    depths: Mapping[int, Tensor]
    zooms: Zooms = field(default_factory=Zooms)  # which the images have been rescaled to undo

    def transformed(self, change: Similarity) -> "Footage":
        """Return the same footage in another world frame."""
        poses = change.poses(torch.stack(list(self.poses.values()))).unbind() if self.poses else ()
        return replace(self, poses=dict(zip(self.poses, poses, strict=True)))
