"""The static map as any frame would see it, on the matcher's grid of cells."""

import threading
from bisect import bisect
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quorum import ba
from quorum.geometry.grid import fill, inside
from quorum.geometry.pose import inverse, to_twist
from quorum.geometry.view import DepthView, Footage
from quorum.matching import CELL
from quorum.motion.superpixels import resized
from quorum.passes import releasing

KEYFRAMES = 4  # that a frame is compared with
RECENT = 10.0  # seconds; by then, what a keyframe saw may have been moved
NEAR = 0.2  # between two views that see much the same, in radians plus shares of the depth
TRUSTED = 0.5
CACHED = 32
HOLE = 4  # cells


class Expected(NamedTuple):
    """What the keyframes around some frames say about their cells, each (frames, h, w)."""

    disparity: Tensor  # of the static scene, filled in where no keyframe saw it
    farthest: Tensor  # the least disparity that a recent one saw near the cell, or 0
    stability: Tensor  # where nothing is known, 0.5


def roughness(disparity: Tensor) -> Tensor:
    """Return how far disparities (n, h, w) depart from the plane through their neighbours."""
    mean = functional.avg_pool2d(functional.pad(disparity, (1, 1, 1, 1), mode="replicate"), 3, 1)
    return (mean - disparity).abs()


def dilated(grids: Tensor) -> Tensor:
    """Return the largest of each 3x3 cells. This is several times faster than pooling."""
    padded = functional.pad(grids, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


class Backdrop:
    """Carries the keyframes' depth and stability into the frames between them."""

    def __init__(self, views: Sequence[DepthView], footage: Footage) -> None:
        self.footage, self.views = footage, views
        self.shape = footage.camera.height // CELL, footage.camera.width // CELL
        self.camera = footage.camera.resized(*self.shape[::-1])
        self._frames, self._segments = [view.frame for view in views], np.array([view.segment for view in views])
        self._poses = np.array([view.T_world_camera.numpy() for view in views]).reshape(-1, 4, 4)
        self._levels = np.array([float(view.disparity[::8, ::8].median()) for view in releasing(views)])
        self.slots = {frame: index for index, frame in enumerate(self._frames)}
        self._lock = threading.Lock()
        self.sensed, self.cells = lru_cache(CACHED)(self._sensed), lru_cache(CACHED)(self._cells)

    def state(self, frames: Sequence[int], disparity: Tensor) -> ba.State:
        """Return the solver's description of some frames, the first of which have `disparity` (n, h, w)."""
        poses = inverse(torch.stack([self.footage.poses[frame] for frame in frames]))
        velocities = self._velocities(frames) if self.camera.readout else None
        return ba.State(poses, disparity.contiguous(), self.camera.intrinsics(), velocities)

    def _velocities(self, frames: Sequence[int]) -> Tensor:
        footage, segments = self.footage, self.footage.segments
        before, after = ([n + step if segments.get(n + step) == segments[n] else n for n in frames] for step in (-1, 1))
        start, end = (torch.stack([footage.poses[n] for n in side]) for side in (before, after))
        seconds = start.new_tensor(
            [[footage.timestamps[b] - footage.timestamps[a]] for a, b in zip(before, after, strict=True)]
        )
        return (to_twist(inverse(end) @ start) / seconds).where(seconds > 0, 0)

    def around(self, frame: int) -> list[int]:
        """Return the indices of the views to compare a frame with, the most alike first.

        Those next in time are best, as things move. But on a way that was walked before, tracking adds no keyframes.
        """
        pose, at = self.footage.poses[frame].numpy(), bisect(self._frames, frame)
        shift, turn = self._levels[:, None] * (self._poses[:, :3, 3] - pose[:3, 3]), self._poses[:, :3, 2] - pose[:3, 2]
        apart = np.linalg.norm(shift, axis=1) + np.linalg.norm(shift + turn, axis=1)  # cameras, and what they look at
        own = self._segments == self.footage.segments[frame]
        adjacent = range(max(at - KEYFRAMES // 2, 0), min(at + KEYFRAMES // 2, len(apart)))
        chosen = [index for index in adjacent if own[index] and self._recent(index, frame)]
        if not (apart[chosen] < NEAR).any():
            chosen = np.flatnonzero(own)[np.argsort(apart[own], kind="stable")[:KEYFRAMES]].tolist()
        return sorted(chosen, key=apart.__getitem__)

    def _recent(self, index: int, frame: int) -> bool:
        return abs(self.views[index].timestamp - self.footage.timestamps[frame]) < RECENT

    def expect(self, frames: Sequence[int]) -> Expected:
        """Return what the map says about some tracked frames. A sensor's depth replaces the map's."""
        expected = self._rendered(frames)
        z = torch.stack([self.sensed(frame)[0] for frame in frames])
        return expected._replace(disparity=(1 / z).where(z > 0, expected.disparity))

    def _rendered(self, frames: Sequence[int]) -> Expected:
        height, width = self.shape
        pairs = [(index, slot) for slot, frame in enumerate(frames) for index in self.around(frame)]
        if not pairs:
            blank = torch.zeros(len(frames), height, width)
            return Expected(blank + 1, blank, blank + 0.5)
        used = sorted({index for index, _ in pairs})
        grids = torch.stack([self.cells(index) for index in used])
        source = torch.tensor([used.index(index) for index, _ in pairs])
        slot = torch.tensor([slot for _, slot in pairs])
        poses = torch.stack([self.views[n].T_world_camera for n in used] + [self.footage.poses[n] for n in frames])
        state = ba.State(inverse(poses), grids[:, 0].contiguous(), self.camera.intrinsics())
        seen = ba.reproject(state, source, slot + len(used))
        visible = inside(seen, height, width)
        x, y = seen[:, :2].round().long().unbind(1)
        cell = ((slot[:, None, None] * height + y) * width + x).where(visible, 0).flatten()
        disparity, (confidence, stability) = seen[:, 2].where(visible, 0), grids[source, 1:].unbind(1)
        weight = visible * (confidence * stability.square() + 1e-3)
        planes = torch.stack([weight * disparity, weight, visible * stability, visible]).flatten(1)
        count = len(frames) * height * width
        total, mass, stable, hits = torch.zeros(4, count).index_add_(1, cell, planes).view(4, -1, height, width)

        recent = torch.tensor([self._recent(index, frames[slot]) for index, slot in pairs])[:, None, None]
        trusted = visible & recent & (confidence > TRUSTED) & (stability > TRUSTED)
        least = torch.full((count,), torch.inf)
        least.scatter_reduce_(0, cell, disparity.where(trusted, torch.inf).flatten(), "amin")
        least = -dilated(dilated(-least.view(-1, height, width)))
        for _ in range(HOLE):  # a gap in the map is no deeper than its rim, or the keyframes would have measured it
            least = least.where(least.isfinite(), -dilated(-least))
        least = least.nan_to_num(posinf=0)
        mean = (total / mass).nan_to_num(float(grids[:, 0].median()))
        return Expected(fill(mean, 2 * mass.clamp(max=0.5)), least, (stable + 0.05) / (hits + 0.1))

    def _sensed(self, frame: int) -> tuple[Tensor, Tensor]:
        """Return the sensor's z at each cell (h, w), or 0, and how far it departs from a plane."""
        if frame not in self.footage.depths:
            return torch.zeros(self.shape), torch.zeros(self.shape)
        with self._lock:  # they may all be read from one file
            z = self.footage.depths[frame].float().cpu().nan_to_num(0, 0, 0)[1::2, 1::2]
        valid = (z > 0).float()
        sums = functional.avg_pool2d(torch.stack([valid / z.clamp(min=1e-3), valid]), CELL // 2)
        disparity = (sums[0] / sums[1].clamp(min=1e-6)).where(sums[1] > 0.5, 0)[None]
        z = (1 / disparity).nan_to_num(posinf=0)
        return z[0], (z * (z * roughness(disparity)).clamp(max=1))[0]

    def _cells(self, index: int) -> Tensor:
        """Return a view's disparity, confidence and stability (3, h, w)."""
        view = self.views[index]
        grids = (view.disparity, view.confidence, view.stability)
        return torch.from_numpy(np.stack([resized(grid.float().numpy(), self.shape, cv2.INTER_AREA) for grid in grids]))
