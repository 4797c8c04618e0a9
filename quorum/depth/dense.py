"""From tracking's cells to a depth and a confidence at every pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch

from quorum.depth.agreement import TOLERANCE, Sheet
from quorum.depth.borders import sharpen
from quorum.depth.cells import Cells, tracked
from quorum.depth.confidence import Draft, bridges, confidence, hanging
from quorum.depth.movers import place_movers
from quorum.depth.photo import UNEXPLAINED, PhotoCost, with_alpha
from quorum.depth.planes import MEASURED
from quorum.depth.sensor import overlay, sensed
from quorum.depth.warp import Grid, resized
from quorum.field.store import Field
from quorum.geometry.view import DepthView, Footage

PHOTO_VIEWS = 4
SENSED_MOVER = 0.45  # right, but not for the static map


def densify(views: Sequence[DepthView], footage: Footage, field: Field | None) -> list[DepthView]:
    """Return the views with `disparity` and `confidence` at the size of their images. They may come at any size."""
    segments: dict[int, list[DepthView]] = {}  # which share no frame of reference
    for view in views:
        segments.setdefault(view.segment, []).append(view)
    dense = {number: _densify_segment(members, footage, field) for number, members in segments.items()}
    return [next(dense[view.segment]) for view in views]


def _densify_segment(views: Sequence[DepthView], footage: Footage, field: Field | None) -> Iterator[DepthView]:
    sensors = [
        sensed(footage.depths[view.frame].numpy(), view.image.shape) if view.frame in footage.depths else None
        for view in views
    ]
    cells = Cells(views, footage, sensors)
    drafts = [_draft(cells, index, sensor, field) for index, sensor in enumerate(sensors)]
    for index, (view, draft, sensor) in enumerate(zip(views, drafts, sensors, strict=True)):
        belief = confidence(cells, index, drafts)
        if sensor:
            belief = np.where(sensor.trust > 0, np.where(belief > 0.5, 1, SENSED_MOVER), belief).astype(np.float32)
        yield replace(view, disparity=torch.from_numpy(draft.sheet.disparity), confidence=torch.from_numpy(belief))


def _draft(cells: Cells, index: int, sensor: Sheet | None, field: Field | None) -> Draft:
    """Return a view's disparity at every pixel."""
    view, others, moving = cells.views[index], cells.others[index][:PHOTO_VIEWS], cells.moving[index]
    size = view.image.shape[:2]

    def pixels(mask: Grid) -> Grid:
        return resized(mask.view(np.uint8), size, cv2.INTER_NEAREST) > 0

    if sensor and sensor.trust.all():
        return Draft(sensor, ~pixels(moving))
    surface, planes = cells.filled(index, field)
    start, trust = (resized(grid, size) for grid in surface)
    eligible = ~pixels(moving | bridges(surface))
    if sensor:
        eligible = np.where(sensor.trust > 0, ~pixels(moving), eligible & ~hanging(start))
        return Draft(overlay(sensor, Sheet(start, trust)), eligible)
    if view.disparity.shape == size:  # a learned matcher's upsampling is a better start, where its cell was kept
        kept = np.abs(surface.disparity / cells.measured[index].disparity - 1) < TOLERANCE
        start = np.where(pixels(kept & (surface.trust > MEASURED)), tracked(view).disparity, start)
    if not others or not trust.any():
        return Draft(Sheet(start, trust), eligible & ~hanging(start))

    image, *pictures = (with_alpha(cells.views[i].image.numpy()) for i in (index, *others))
    photo = PhotoCost(image, pictures, cells.warp([index] * len(others), others, size), start, surface.trust)
    static = sharpen(image, start, surface, planes, photo)
    mismatch = photo.mismatch(static)
    # What was filled in must at least look the same from elsewhere. A mover that tracking missed does not.
    eligible &= (pixels(cells.measured[index].trust > MEASURED) | (mismatch < UNEXPLAINED)) & ~hanging(static)
    disparity = place_movers(image, static, mismatch, moving, cells.repeated(index)) if moving.any() else static
    return Draft(Sheet(disparity, trust), eligible)
