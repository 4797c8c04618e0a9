"""From tracking's cells to a depth and a confidence at every pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch

from quorum.depth.agreement import TOLERANCE, Sheet
from quorum.depth.borders import sharpen
from quorum.depth.cells import Cells, tracked
from quorum.depth.confidence import Drafts, bridges, confidence, hanging, say
from quorum.depth.movers import place_movers
from quorum.depth.photo import UNEXPLAINED, PhotoCost, with_alpha
from quorum.depth.planes import MEASURED, Planes
from quorum.depth.sensor import overlay
from quorum.depth.warp import Grid, resized
from quorum.field.store import Field
from quorum.geometry.view import DepthView, Footage
from quorum.passes import each, zeros

PHOTO_VIEWS = 4
CODE_CHANNELS = 32  # the leading ones tell regions apart
SENSED_MOVER = 0.45  # right, but not for the static map


def densify(views: Sequence[DepthView], footage: Footage, field: Field | None) -> list[DepthView]:
    """Return the views with `disparity` and `confidence` at the size of their images. They may come at any size."""
    segments: dict[int, list[DepthView]] = {}  # which share no frame of reference
    for view in views:
        segments.setdefault(view.segment, []).append(view)
    dense = {number: _densify_segment(members, footage, field) for number, members in segments.items()}
    return [next(dense[view.segment]) for view in views]


def _densify_segment(views: Sequence[DepthView], footage: Footage, field: Field | None) -> Iterator[DepthView]:
    cells, shape = Cells(views, footage), (len(views), *views[0].image.shape[:2])
    disparity, beliefs = zeros(shape, torch.float32), zeros(shape, torch.float32)
    drafts, observed = Drafts(disparity.numpy(), zeros(shape, torch.uint8).numpy()), []

    def inputs() -> Iterator[tuple[int, Planes, Sheet | None, Grid | None]]:
        for index, (view, planes) in enumerate(zip(views, cells.planes(), strict=True)):
            codes = None
            if field is not None and view.frame in field:
                codes = field.codes(view.frame, CODE_CHANNELS).cpu().contiguous().numpy()
            yield index, planes, cells.sensor(index), codes

    for index, (sheet, eligible) in enumerate(each(lambda given: _draft(cells, *given), inputs())):
        drafts.disparity[index], drafts.say[index] = sheet.disparity, say(sheet.trust, eligible)
        observed += [index] * bool(sheet.trust.any())
    for index, belief in zip(observed, each(lambda index: confidence(cells, index, drafts), observed), strict=True):
        if sensor := cells.sensor(index):
            np.copyto(belief, np.where(belief > 0.5, 1, SENSED_MOVER), where=sensor.trust > 0)
        beliefs[index], frame = torch.from_numpy(belief), views[index].frame
        if footage.zooms.of(frame) > 1:  # other views lend depth to the padding too
            beliefs[index] *= footage.zooms.shown(frame, *belief.shape)
    return (replace(view, disparity=disparity[n], confidence=beliefs[n]) for n, view in enumerate(views))


def _draft(cells: Cells, index: int, planes: Planes, sensor: Sheet | None, codes: Grid | None) -> tuple[Sheet, Grid]:
    """Return a view's disparity at every pixel, and the pixels that may be static surface."""
    view, others, moving = cells.views[index], cells.others[index][:PHOTO_VIEWS], cells.moving[index]
    size = view.image.shape[:2]

    def pixels(mask: Grid) -> Grid:
        return resized(mask.view(np.uint8), size, cv2.INTER_NEAREST) > 0

    if sensor and sensor.trust.all():
        return sensor, ~pixels(moving)
    surface = cells.filled(index, planes, codes)
    start, trust = (resized(grid, size) for grid in surface)
    eligible = ~pixels(moving | bridges(surface))
    if sensor:
        eligible = np.where(sensor.trust > 0, ~pixels(moving), eligible & ~hanging(start))
        return overlay(sensor, Sheet(start, trust)), eligible
    if view.disparity.shape == size:  # a learned matcher's upsampling is a better start, where its cell was kept
        kept = np.abs(surface.disparity / cells.measured[index].disparity - 1) < TOLERANCE
        start = np.where(pixels(kept & (surface.trust > MEASURED)), tracked(view).disparity, start)
    if not others or not trust.any():
        return Sheet(start, trust), eligible & ~hanging(start)

    image, *pictures = (with_alpha(cells.views[i].image.numpy()) for i in (index, *others))
    photo = PhotoCost(image, pictures, cells.outward[index][:PHOTO_VIEWS], surface)
    static = sharpen(image, start, surface, planes, photo)
    mismatch = photo.mismatch(static)
    # What was filled in must at least look the same from elsewhere. A mover that tracking missed does not.
    eligible &= (pixels(cells.measured[index].trust > MEASURED) | (mismatch < UNEXPLAINED)) & ~hanging(static)
    disparity = place_movers(image, static, mismatch, moving, cells.repeated(index)) if moving.any() else static
    return Sheet(disparity, trust), eligible
