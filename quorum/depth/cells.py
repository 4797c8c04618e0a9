"""The static scene on the grid of cells, over the views of one segment: measured, checked, and then filled."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch

from quorum.depth.agreement import TOLERANCE, Sheet, Votes, borrow, vote
from quorum.depth.filling import fill, joints
from quorum.depth.neighbours import neighbours
from quorum.depth.planes import Planes, find_planes, span_blanks
from quorum.depth.sensor import overlay, sensed, shrunk
from quorum.depth.warp import Grid, Station, Warp, resized, sweep
from quorum.geometry.pose import inverse
from quorum.geometry.view import DepthView, Footage
from quorum.passes import each, releasing

CELL = 4  # pixels of a view's image
STABLE = 0.5
WORTHLESS, SURE = 0.3, 0.8  # tracking's confidence in a cell
DEPTH_RANGE = 200.0  # the most times nearer or farther than the view's median
THICKNESS = 3.5  # of a plane, in typical disagreements between views
LEAST_THICKNESS = 0.005


class Cells:
    """Views in one frame of reference, by their index, each with the few others that it is compared with."""

    def __init__(self, views: Sequence[DepthView], footage: Footage) -> None:
        self.views, self.footage = views, footage
        height, width = views[0].image.shape[:2]
        self.shape = max(height // CELL, 2), max(width // CELL, 2)
        self.rays = footage.camera.resized(self.shape[1], self.shape[0]).rays().numpy()
        self.moving, self._raw, self.stations = [], [], []
        for index, view in enumerate(releasing(views)):
            unstable = resized(view.stability.float().numpy(), self.shape) < STABLE
            # A patch reaches one cell past its own, and so does a mover's pull on it.
            self.moving.append(cv2.dilate(unstable.view(np.uint8), np.ones((3, 3), np.uint8)) > 0)
            cells, sensor = Sheet(*(resized(g, self.shape, cv2.INTER_AREA) for g in tracked(view))), self.sensor(index)
            disparity, trust = overlay(shrunk(sensor.disparity, self.shape), cells) if sensor else cells
            self._raw.append(Sheet(disparity, trust * ~self.moving[-1]))
            self.stations.append(Station(view.T_world_camera, sweep(view.frame, footage), _typical(self._raw[-1])))
        self.others = neighbours(self.stations)
        self.outward = list(each(lambda n: self._warp([n] * len(self.others[n]), self.others[n]), range(len(views))))
        self.measured, self.thickness = [], []
        for index, (view, own, others) in enumerate(zip(views, self._raw, self.others, strict=True)):
            votes = self.votes(index, own, np.array([self._raw[other] for other in others]))
            self.measured.append(own if view.frame in footage.depths or not others else _checked(own, votes))
            self.thickness.append(_thickness(own, votes))

    def sensor(self, index: int) -> Sheet | None:
        """Return what a depth sensor read in a view, at the size of its image."""
        view, depths = self.views[index], self.footage.depths
        return sensed(depths[view.frame].numpy(), view.image.shape) if view.frame in depths else None

    def planes(self) -> Iterator[Planes]:
        """Yield the planes through what each view and its others measured: a wall shows each only some of its edges."""
        found: list[Grid] = []
        for index, station in enumerate(self.stations):
            group, level = [index, *self.others[index]], station.level
            poses = torch.stack([self.stations[i].T_world_camera for i in group])
            points, known = [], [np.empty((0, 3), np.float32)]
            for other, T_own_other in zip(group, (inverse(poses[0]) @ poses).float().numpy(), strict=True):
                R, t = T_own_other[:3, :3], level * T_own_other[:3, 3]
                depth = cv2.merge([level / self.measured[other].disparity] * 3)
                points.append(cv2.transform(self.rays * depth, np.column_stack([R, t])))
                if other < index:
                    turned = found[other] @ R.T / level
                    known.append(turned / np.maximum(1 + turned @ t, 0.01)[:, None])
            trusts, thickness = [self.measured[i].trust for i in group], self.thickness[index]
            found.append(level * find_planes(points, trusts, np.concatenate(known), thickness))
            yield Planes(found[index], self.rays, thickness)

    def filled(self, index: int, planes: Planes, codes: Grid | None) -> Sheet:
        """Return the static surface at every cell of a view, given the large planes around it and its field."""
        view, others, level = self.views[index], self.others[index], self.stations[index].level
        borrowed = witnesses = np.zeros(self.shape, np.float32)
        if others:
            inward = self._warp(others, [index] * len(others))
            borrowed, witnesses = borrow(inward, [self.measured[other] for other in others])
        joined = joints(view.image.numpy(), None if codes is None else resized(codes, self.shape), self.moving[index])
        own = span_blanks(self.measured[index], planes, joined, self.moving[index])
        surface = fill(Sheet(own.disparity / level, own.trust), borrowed / level, witnesses, joined)
        return Sheet(surface.disparity * level, surface.trust)

    def repeated(self, index: int) -> Grid:
        """Return tracking's disparity where another view has the same, trusted or not, and 0 elsewhere."""
        anywhere = np.ones(self.shape, np.float32)
        own, *others = (Sheet(self._raw[i].disparity, anywhere) for i in (index, *self.others[index]))
        confirmed = self.votes(index, own, np.array(others)).agreeing > 0
        return np.where(cv2.medianBlur(confirmed.view(np.uint8), 5), cv2.medianBlur(own.disparity, 3), 0)

    def votes(self, index: int, own: Sheet, sheets: Grid) -> Votes:
        """Return what the `sheets` (n, 2, h, w) of the views that one is compared with say about its `own`."""
        if not (others := self.others[index]):
            return Votes(*np.zeros((3, *own.trust.shape), np.float32))
        return vote(own, self.outward[index], sheets, np.array(others) > index)

    def _warp(self, sources: Sequence[int], targets: Sequence[int]) -> Warp:
        return Warp.between(self.footage.camera, *([self.stations[i] for i in side] for side in (sources, targets)))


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
