"""The steps from tracking's cells to dense depth, over the views of one segment."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch

from quorum.depth.agreement import TOLERANCE, Sheet, Votes, borrow, vote
from quorum.depth.borders import sharpen
from quorum.depth.filling import fill, joints
from quorum.depth.movers import place_movers
from quorum.depth.neighbours import neighbours
from quorum.depth.photo import PhotoCost, with_alpha
from quorum.depth.planes import find_planes
from quorum.depth.sensor import overlay, sensed
from quorum.depth.warp import Grid, Station, Warp, resized, sweep
from quorum.field.store import Field
from quorum.geometry.view import DepthView, Footage

CELL = 4  # pixels of a view's image
STABLE = 0.5
MEASURED = 0.3, 0.8  # tracking's confidence in a cell that is worth nothing, and everything
DISPARITY_RANGE = 5e-3, 1e2  # in typical disparities of the view
PHOTO_VIEWS = 4
CODE_CHANNELS = 32  # the leading ones tell regions apart
LEAST_NOISE = 0.001
RAMP, ON_PLANE = 6.0, 4.0  # in noise levels: the roughness that halves trust, and the thickness of a plane
FILLED_SAY = 0.4  # of a view that filled a point in, against one that measured it
OWN_SAY = 2.0
ENOUGH = 1.0  # the net say for a confidence of one half
GUESSED = 0.05  # the confidence of a depth that nothing supports
SENSED_MOVER = 0.45  # right, but not for the static map


def densify(views: Sequence[DepthView], footage: Footage, field: Field | None) -> list[DepthView]:
    """Return the views with `disparity` and `confidence` at the size of their images. They may come at any size."""
    result = list(views)
    for number in {view.segment for view in views}:  # segments share no frame of reference
        members = [index for index, view in enumerate(views) if view.segment == number]
        segment = Segment([views[index] for index in members], footage, field)
        for index, view in zip(members, segment.dense(), strict=True):
            result[index] = view
    return result


class Segment:
    """Views in one frame of reference, by their index, each with the few others that it is compared with."""

    def __init__(self, views: Sequence[DepthView], footage: Footage, field: Field | None) -> None:
        self.views, self.footage, self.field = views, footage, field
        height, width = self.size = views[0].image.shape[:2]
        self.grid = max(height // CELL, 2), max(width // CELL, 2)
        self.rays = footage.camera.resized(self.grid[1], self.grid[0]).rays().numpy()
        unstable = [resized(view.stability.float().numpy(), self.grid) < STABLE for view in views]
        self.moving = [cv2.dilate(cells.view(np.uint8), np.ones((3, 3), np.uint8)) > 0 for cells in unstable]
        self.sensors = {
            i: sensed(footage.depths[view.frame].numpy(), self.size)
            for i, view in enumerate(views)
            if view.frame in footage.depths
        }
        measured = [self._measured(index) for index in range(len(views))]
        self.stations = [
            Station(view.T_world_camera, sweep(view.frame, footage), _typical(cells))
            for view, cells in zip(views, measured, strict=True)
        ]
        self.others = neighbours(self.stations)
        self.cells = [self._checked(index, measured) for index in range(len(views))]

    def dense(self) -> list[DepthView]:
        """Return the finished views."""
        sheets = [self._pixels(index) for index in range(len(self.views))]
        return [
            replace(
                view,
                disparity=torch.from_numpy(sheets[index].disparity),
                confidence=torch.from_numpy(self._confidence(index, sheets)),
            )
            for index, view in enumerate(self.views)
        ]

    def _measured(self, index: int) -> Sheet:
        """Return what tracking or a sensor measured of the static scene in a view's cells."""
        view = self.views[index]
        disparity, confidence = (grid.float().numpy() for grid in (view.disparity, view.confidence))
        valid = np.isfinite(disparity) & (disparity > 0)
        typical = np.median(disparity[valid]) if valid.any() else np.float32(1)
        disparity = np.where(valid, disparity, typical).clip(*(typical * bound for bound in DISPARITY_RANGE))
        trust = valid * ((np.nan_to_num(confidence) - MEASURED[0]) / (MEASURED[1] - MEASURED[0])).clip(0, 1)
        cells = Sheet(*(resized(grid, self.grid, cv2.INTER_AREA) for grid in (disparity, trust)))
        if index in self.sensors:
            cells = overlay(sensed(self.footage.depths[view.frame].numpy(), self.grid), cells)
        return Sheet(cells.disparity, cells.trust * ~self.moving[index])

    def _checked(self, index: int, measured: Sequence[Sheet]) -> Sheet:
        """Return a view's cells averaged with the views that agree, and without those that others see through."""
        own = measured[index]
        if index in self.sensors or not self.others[index]:
            return own
        agreeing, shift, against = self._votes(index, own, [measured[other] for other in self.others[index]])
        standing = (agreeing + 0.1) / (agreeing + against + 0.6) * (agreeing + 0.3 > against)
        return Sheet(own.disparity * (1 + shift / (agreeing + 2 * own.trust + 0.1)), own.trust * standing)

    def _filled(self, index: int) -> Sheet:
        """Return the static surface at every cell of a view."""
        view, own, others, level = self.views[index], self.cells[index], self.others[index], self.stations[index].level
        if own.trust.min() == 1:
            return own
        borrowed = witnesses = np.zeros_like(own.trust)
        if others:
            inward = self._warp(others, [index] * len(others), self.grid)
            borrowed, witnesses = borrow(inward, [self.cells[other] for other in others])
        codes = None
        if self.field is not None and view.frame in self.field:
            codes = resized(self.field.codes(view.frame)[..., :CODE_CHANNELS].cpu().contiguous().numpy(), self.grid)
        joined = joints(view.image.numpy(), codes, self.moving[index])
        surface = fill(Sheet(own.disparity / level, own.trust), borrowed / level, witnesses, joined)
        return Sheet(surface.disparity * level, surface.trust)

    def _pixels(self, index: int) -> Sheet:
        """Return a view's disparity at every pixel."""
        view, others, level = self.views[index], self.others[index][:PHOTO_VIEWS], self.stations[index].level
        cells = self._filled(index)
        roughness = cv2.blur(np.abs(cells.disparity / cv2.blur(cells.disparity, (3, 3)) - 1), (3, 3))
        noise = max(float(np.percentile(roughness[cells.trust >= cells.trust.mean()], 30)), LEAST_NOISE)
        smooth = Sheet(cells.disparity, cells.trust / (1 + np.square(roughness / (RAMP * noise))))
        start = Sheet(resized(cells.disparity, self.size), resized(cells.trust, self.size))
        if index in self.sensors:
            return overlay(self.sensors[index], Sheet(start.disparity, resized(smooth.trust, self.size)))
        if not others or not cells.trust.any():
            return start
        image = with_alpha(view.image.numpy())
        pictures = [with_alpha(self.views[other].image.numpy(), self.moving[other]) for other in others]
        warp = self._warp([index] * len(others), others, self.size)
        photo = PhotoCost(image, pictures, warp, start.disparity, cells.trust)
        thickness = min(ON_PLANE * noise, TOLERANCE)
        planes, on_plane = find_planes(cells.disparity / level, cells.trust, self.rays, thickness, np.empty((0, 3)))
        planes = level * np.moveaxis(self.rays @ planes.T, -1, 0)
        disparity, mismatch = sharpen(image, start.disparity, smooth, planes, on_plane, photo)
        return Sheet(place_movers(disparity, mismatch, self.moving[index]), start.trust)

    def _confidence(self, index: int, sheets: Sequence[Sheet]) -> Grid:
        """Return a view's confidence at every pixel, from its own measurements and the other views' depth."""
        own = sheets[index]
        if not own.trust.any() and index not in self.sensors:
            return np.zeros_like(own.trust)
        support = OWN_SAY * own.trust
        if others := self.others[index]:
            says = [(FILLED_SAY + (1 - FILLED_SAY) * sheets[i].trust) * self._static(i) for i in others]
            votes = self._votes(
                index, own, [Sheet(sheets[i].disparity, say) for i, say in zip(others, says, strict=True)]
            )
            support = np.maximum(support + votes.agreeing - votes.against, 0)
        confidence = np.maximum(self._static(index) * support / (support + ENOUGH), GUESSED)
        if index in self.sensors:
            confidence = np.where(
                self.sensors[index].trust > 0, np.where(confidence > 0.5, 1, SENSED_MOVER), confidence
            )
        return confidence.astype(np.float32)

    def _static(self, index: int) -> Grid:
        """Return the pixels of a view that are clear of movers and their fringes."""
        return resized(self.moving[index].view(np.uint8), self.size, cv2.INTER_NEAREST) == 0

    def _votes(self, index: int, own: Sheet, sheets: Sequence[Sheet]) -> Votes:
        others = self.others[index]
        warp = self._warp([index] * len(others), others, own.trust.shape)
        return vote(own, warp, sheets, [other > index for other in others])

    def _warp(self, sources: Sequence[int], targets: Sequence[int], shape: tuple[int, ...]) -> Warp:
        return Warp(
            self.footage.camera, [self.stations[i] for i in sources], [self.stations[i] for i in targets], shape
        )


def _typical(cells: Sheet) -> float:
    """Return the median disparity, of the measured cells if there are any."""
    return float(np.median(cells.disparity[cells.trust > 0] if cells.trust.any() else cells.disparity))
