"""The points that the viewer draws, each tied to a voxel."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from quorum.mapping import Map
from quorum.pipeline.drawing import Floats
from quorum.pipeline.overview import Room
from quorum.pipeline.palette import Pixels

SLABS = 20
REACH = 2.0  # in voxels: a point further from all of them is dropped
FILLED = 6  # points that replace their voxel; with fewer, it would have holes
FINE_SIDE = 0.5  # of a voxel
SHADING, DIM = 0.35, 0.42  # shares of a colour
PICK_ANGLE = 0.006  # radians: a few pixels


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points in level slabs from the floor up, so that cutting the top away sends nothing.

    Each slab has two parts: whole voxels, then the finer points that stand for the other voxels.
    """

    points: Floats  # (n, 3) float32
    colours: Pixels  # (n, 3)
    voxels: NDArray[np.int64]  # (n,) the voxel that each belongs to
    ends: NDArray[np.int64]  # (2 · SLABS + 1,) where each part starts, and where the last ends
    side: float  # of a voxel

    @classmethod
    def of(cls, world: Map, room: Room, limit: int = 0) -> "Cloud":
        """Return the voxels, replaced where possible by some of `limit` pixels of the keyframes."""
        points, colours = world.centres.numpy(), world.colours.numpy()
        voxels, whole, side = np.arange(len(points)), len(points), world.voxel_size
        if 0 < len(points) < limit / 2:
            xyz, rgb = (values.numpy() for values in world.points(limit))
            tree = KDTree(points, balanced_tree=False)
            nearest = tree.query(xyz, eps=0.5, distance_upper_bound=REACH * side, workers=-1)[1]
            filled = np.bincount(nearest, minlength=len(points))[: len(points)] >= FILLED
            fine, whole = np.append(filled, False)[nearest], int((~filled).sum())
            points, colours = (
                np.concatenate([points[~filled], xyz[fine]]),
                np.concatenate([colours[~filled], rgb[fine]]),
            )
            voxels = np.concatenate([voxels[~filled], nearest[fine]])
        parts = 2 * slab_of(points @ room.axes[2], room).clip(0, SLABS - 1).astype(np.uint8)
        parts[whole:] += 1
        order, ends = parts.argsort(kind="stable"), np.append(0, np.bincount(parts, minlength=2 * SLABS).cumsum())
        return cls(points.take(order, axis=0), colours.take(order, axis=0), voxels[order], ends, side)

    def tinted(self, tints: Pixels, opacity: Floats | None = None) -> Pixels:
        """Return the points in their voxels' colours (v, 3), shaded by their own.

        Where `opacity` (v,) is under 1, their own show through, dimmed.
        """
        if not len(self.points):
            return self.colours
        own = self.colours[None]
        grey = cv2.cvtColor(cv2.cvtColor(own, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        light = cv2.convertScaleAbs(grey, alpha=SHADING, beta=255 * (1 - SHADING))
        colours = cv2.multiply(tints.take(self.voxels, axis=0)[None], light, scale=1 / 255)
        if opacity is not None:
            share = opacity.astype(np.float32).take(self.voxels)[None]
            colours = cv2.blendLinear(colours, cv2.addWeighted(own, DIM, grey, DIM / 3, 0), share, 1 - share)
        return np.asarray(colours[0], np.uint8)

    def pick(self, origin: Floats, direction: Floats, slabs: int) -> tuple[float, int] | None:
        """Return the distance and voxel of the first point on a unit ray, among the lowest slabs."""
        offsets = self.points[: self.ends[2 * slabs]] - origin.astype(np.float32)
        along = offsets @ direction.astype(np.float32)
        aside = np.einsum("ij,ij->i", offsets, offsets) - along**2
        for reach in (
            FINE_SIDE * self.side,
            self.side + PICK_ANGLE * along,
        ):  # what is under the pointer, or else near it
            if len(met := np.flatnonzero((along > 0) & (aside < reach**2))):
                first = met[along[met].argmin()]
                return float(along[first]), int(self.voxels[first])
        return None


def slab_of(heights: Floats, room: Room) -> Floats:
    """Return heights in slabs above the bottom of the room."""
    return SLABS * (heights - room.low[2]) / (room.high[2] - room.low[2])
