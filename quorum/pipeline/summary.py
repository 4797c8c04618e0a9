"""The picture of a run: the map from above, and a few keyframes."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image, ImageDraw

from quorum.geometry.view import EARLIER_VISIT, DepthView
from quorum.pipeline.drawing import fitted, font, resized, stroke, tag
from quorum.pipeline.overview import Overview, Room, paths
from quorum.pipeline.palette import (
    FAINT,
    INK,
    MOTION,
    MOTION_WORDS,
    PAGE,
    PATHS,
    TRUST,
    Pixels,
    depth_colours,
    ramp,
)
from quorum.pipeline.things import notable

if TYPE_CHECKING:
    from quorum.pipeline.result import Run

SIZE, PAD, GAP, TOP = (1500, 750), 20, 6, 56
KEYFRAMES_SHOWN, LABELS_SHOWN = 4, 40
MAX_TILE_WIDTH = 260
TITLES = ("keyframe", "depth (bright is near)", "trust (red is low)")
LABEL_HEIGHT = 17
LABEL_SHIFTS = (0, -1, 1, -2, 2)  # in rows, tried in turn until a label covers no other


def draw_summary(run: "Run", path: Path) -> Pixels:
    """Save the summary as a PNG, and return it."""
    picture = summary_picture(run)
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes())
    return picture


def summary_picture(run: "Run") -> Pixels:
    """Return the summary (h, w, 3)."""
    sheet, report = Image.new("RGB", SIZE, PAGE), run.report
    pen, height = ImageDraw.Draw(sheet), SIZE[1] - TOP - PAD
    own = np.flatnonzero(run.map.views.frames != EARLIER_VISIT)
    chosen = own[np.linspace(0, len(own) - 1, min(len(own), KEYFRAMES_SHOWN)).round().astype(int)]
    tile = fitted((run.camera.width, run.camera.height), (MAX_TILE_WIDTH, (height + GAP) // KEYFRAMES_SHOWN - GAP))
    column = max(tile[0], int(pen.textlength(TITLES[1], font(13)))) + GAP
    left = SIZE[0] - PAD + GAP - len(TITLES) * column
    for index, title in enumerate(TITLES):
        pen.text((left + index * column, TOP - 8), title, FAINT, font(13), "ls")
    for row, index in enumerate(chosen):
        view, top = run.map.views[int(index)], TOP + row * (tile[1] + GAP)
        for place, picture in enumerate(_tiles(view)):
            sheet.paste(Image.fromarray(resized(picture, tile)), (left + place * column, top))
        tag(pen, left + 4, top + 4, f"frame {run.numbering[view.frame]}", INK)
    sheet.paste(_plan(run, (left - 2 * PAD, height)), (PAD, TOP))
    counts = f"{report.tracked} of {report.frames} frames tracked, {report.keyframes} keyframes"
    pen.text((PAD, TOP - 18), f"{counts}, focal length {run.camera.fx:.0f} px", INK, font(20), "ls")
    return np.asarray(sheet)


def _tiles(view: DepthView) -> tuple[Pixels, Pixels, Pixels]:
    disparity = np.nan_to_num(view.disparity.numpy(), posinf=0)
    depth = depth_colours(disparity, *np.percentile(disparity[::2, ::2], [2, 98]))
    depth[view.confidence.numpy() <= 0] //= 2
    return view.image.numpy(), depth, ramp((view.alpha.numpy() + 2) / 4, TRUST)


def _plan(run: "Run", size: tuple[int, int]) -> Image.Image:
    room = Room.of(run)
    x, y, up = room.axes
    long, wide = room.high[:2] - room.low[:2]
    overview = Overview(
        run, room, np.stack([x, -y, -up] if (long > wide) == (size[0] > size[1]) else [y, x, -up]), size
    )
    picture, things = overview.render(), notable(run.map)[:LABELS_SHOWN]
    for thing in things:
        if thing.track:
            stroke(picture, overview.project(np.array([point.centre for point in thing.track])), MOTION["moving"], 1)
    for segment, places in paths(run).items():
        line, colour = overview.project(run.poses[places, :3, 3]), PATHS[segment % len(PATHS)]
        stroke(picture, line, PAGE, 4)
        stroke(picture, line, colour)
        stroke(picture, line[[0, 0]], colour, 9)
    plan = Image.fromarray(picture)
    pen = ImageDraw.Draw(plan, "RGBA")
    taken: list[tuple[float, float, float]] = []
    for thing in things:
        (middle, row), width = overview.project(np.array(thing.box.centre)), pen.textlength(thing.label, font(12)) + 8
        if not (0 <= middle < size[0] and 0 <= row < size[1]):
            continue
        start = min(max(middle - width / 2, 0), size[0] - width)
        for top in (row + (shift - 0.5) * LABEL_HEIGHT for shift in LABEL_SHIFTS):
            if not any(
                start < end and begin < start + width and abs(top - at) < LABEL_HEIGHT for begin, end, at in taken
            ):
                taken.append((start, start + width, top))
                pen.line((middle, row, middle, top + LABEL_HEIGHT / 2), MOTION[thing.motion])
                tag(pen, start, top, thing.label, MOTION[thing.motion])
                break
    _legend(pen, size, overview.scale if run.map.scale.metric else None, {thing.motion for thing in things})
    return plan


def _legend(pen: ImageDraw.ImageDraw, size: tuple[int, int], metre: float | None, motions: set[str]) -> None:
    top = size[1] - LABEL_HEIGHT - 8
    left = tag(pen, 8, top, "camera", PATHS[0])
    for motion in filter(motions.__contains__, MOTION):
        left = tag(pen, left + 4, top, MOTION_WORDS[motion], MOTION[motion])
    if metre:
        length = 10.0 ** math.floor(math.log10(size[0] / 3 / metre))
        right, row = size[0] - 14, size[1] - 12
        pen.line((right - length * metre, row, right, row), INK, 2)
        pen.text((right, row - 6), f"{length:g} m", INK, font(12), "rs")
