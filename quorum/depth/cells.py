"""The static scene on the grid of cells, over the views of one segment: measured, checked, and then filled."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from quorum.depth.agreement import TOLERANCE, Sheet, Votes, borrow, vote
from quorum.depth.filling import fill, joints
from quorum.depth.neighbours import neighbours
from quorum.depth.planes import Planes, find_planes, span_blanks
from quorum.depth.sensor import overlay, shrunk
from quorum.depth.warp import Grid, Station, Warp, resized, sweep
from quorum.field.store import Field
from quorum.geometry.pose import inverse
from quorum.geometry.view import DepthView, Footage

CELL = 4  # pixels of a view's image
STABLE = 0.5
WORTHLESS, SURE = 0.3, 0.8  # tracking's confidence in a cell
DEPTH_RANGE = 200.0  # the most times nearer or farther than the view's median
CODE_CHANNELS = 32  # the leading ones tell regions apart
THICKNESS = 3.5  # of a plane, in typical disagreements between views
LEAST_THICKNESS = 0.005


class Cells:
    """Views in one frame of reference, by their index, each with the few others that it is compared with."""

    def __init__(self, views: Sequence[DepthView], footage: Footage, sensors: Sequence[Sheet | None]) -> None:
        self.views, self.camera = views, footage.camera
        height, width = views[0].image.shape[:2]
        self.shape = max(height // CELL, 2), max(width // CELL, 2)
        self.rays = self.camera.resized(self.shape[1], self.shape[0]).rays().numpy()
        unstable = [resized(view.stability.float().numpy(), self.shape) < STABLE for view in views]
        # A patch reaches one cell past its own, and so does a mover's pull on it.
        self.moving = [cv2.dilate(cells.view(np.uint8), np.ones((3, 3), np.uint8)) > 0 for cells in unstable]

        raw = []
        for view, sensor, moving in zip(views, sensors, self.moving, strict=True):
            cells = Sheet(*(resized(grid, self.shape, cv2.INTER_AREA) for grid in tracked(view)))
            disparity, trust = overlay(shrunk(sensor.disparity, self.shape), cells) if sensor else cells
            raw.append(Sheet(disparity, trust * ~moving))
        self.stations = [
            Station(view.T_world_camera, sweep(view.frame, footage), _typical(cells))
            for view, cells in zip(views, raw, strict=True)
        ]
        self.others = neighbours(self.stations)
        self.measured, self.thickness = [], []
        for index, (own, sensor) in enumerate(zip(raw, sensors, strict=True)):
            votes = self.votes(index, own, [raw[other] for other in self.others[index]])
            self.measured.append(own if sensor or not self.others[index] else _checked(own, votes))
            self.thickness.append(_thickness(own, votes))
        self._raw = raw
        self._planes: dict[int, Grid] = {}

    def filled(self, index: int, field: Field | None) -> tuple[Sheet, Planes]:
        """Return the static surface at every cell of a view, and the large planes around it."""
        view, others, level = self.views[index], self.others[index], self.stations[index].level
        borrowed = witnesses = np.zeros(self.shape, np.float32)
        if others:
            inward = self.warp(others, [index] * len(others), self.shape)
            borrowed, witnesses = borrow(inward, [self.measured[other] for other in others])
        codes = None
        if field is not None and view.frame in field:
            codes = resized(field.codes(view.frame)[..., :CODE_CHANNELS].cpu().contiguous().numpy(), self.shape)
        joined, planes = joints(view.image.numpy(), codes, self.moving[index]), self._find_planes(index)
        own = span_blanks(self.measured[index], planes, joined, self.moving[index])
        surface = fill(Sheet(own.disparity / level, own.trust), borrowed / level, witnesses, joined)
        return Sheet(surface.disparity * level, surface.trust), planes

    def repeated(self, index: int) -> Grid:
        """Return tracking's disparity where another view has the same, trusted or not, and 0 elsewhere."""
        anywhere = np.ones(self.shape, np.float32)
        own, *others = (Sheet(self._raw[i].disparity, anywhere) for i in (index, *self.others[index]))
        confirmed = self.votes(index, own, others).agreeing > 0
        return np.where(cv2.medianBlur(confirmed.view(np.uint8), 5), cv2.medianBlur(own.disparity, 3), 0)

    def votes(self, index: int, own: Sheet, sheets: Sequence[Sheet]) -> Votes:
        """Return what the `sheets` of the views that one is compared with say about its `own`, at any size."""
        if not (others := self.others[index]):
            return Votes(*np.zeros((3, *own.trust.shape), np.float32))
        warp = self.warp([index] * len(others), others, own.trust.shape)
        return vote(own, warp, sheets, [other > index for other in others])

    def warp(self, sources: Sequence[int], targets: Sequence[int], shape: tuple[int, ...]) -> Warp:
        """Return the warp between pairs of views."""
        return Warp(self.camera, [self.stations[i] for i in sources], [self.stations[i] for i in targets], shape)

    def _find_planes(self, index: int) -> Planes:
        """Return the planes through what a view and its others measured: a wall shows each only some of its edges."""
        group, level = [index, *self.others[index]], self.stations[index].level
        poses = torch.stack([self.stations[i].T_world_camera for i in group])
        points, known = [], [np.empty((0, 3), np.float32)]
        for other, T_own_other in zip(group, (inverse(poses[0]) @ poses).float().numpy(), strict=True):
            R, t = T_own_other[:3, :3], level * T_own_other[:3, 3]
            points.append(self.rays * (level / self.measured[other].disparity[..., None]) @ R.T + t)
            if other in self._planes:
                turned = self._planes[other] @ R.T / level
                known.append(turned / np.maximum(1 + turned @ t, 0.01)[:, None])
        trusts, thickness = [self.measured[i].trust for i in group], self.thickness[index]
        self._planes[index] = level * find_planes(points, trusts, np.concatenate(known), thickness)
        return Planes(self._planes[index], self.rays, thickness)


def tracked(view: DepthView) -> Sheet:
    """Return what tracking measured in a view, finite and positive everywhere."""
    disparity, confidence = view.disparity.float().numpy(), np.nan_to_num(view.confidence.float().numpy())
    valid = np.isfinite(disparity) & (disparity > 0)
    typical = np.median(disparity[valid]) if valid.any() else np.float32(1)
    disparity = np.where(valid, disparity, typical).clip(typical / DEPTH_RANGE, typical * DEPTH_RANGE)
    return Sheet(disparity, valid * ((confidence - WORTHLESS) / (SURE - WORTHLESS)).clip(0, 1))


def _checked(own: Sheet, votes: Votes) -> Sheet:
    """Return cells averaged with the views that agree, doubted if none does, and dropped if more see through them."""
    agreeing, shift, against = votes
    standing = (agreeing + 0.05) / (agreeing + against + 0.3) * (agreeing + 0.3 > against)
    return Sheet(own.disparity * (1 + shift / (agreeing + 2 * own.trust + 0.1)), own.trust * standing)


def _thickness(own: Sheet, votes: Votes) -> float:
    """Return how far, in relative disparity, a view's measurements scatter about a plane."""
    shared = (votes.agreeing > 0.5) & (own.trust > 0.5)
    scatter = float(np.median(np.abs(votes.shift[shared] / votes.agreeing[shared]))) if shared.any() else 1.0
    return min(max(THICKNESS * scatter, LEAST_THICKNESS), TOLERANCE)


def _typical(cells: Sheet) -> float:
    """Return the median disparity, of the measured cells if there are any."""
    return float(np.median(cells.disparity[cells.trust > 0] if cells.trust.any() else cells.disparity))
