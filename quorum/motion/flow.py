"""Matches between neighbouring frames, checked backwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum import ba
from quorum.geometry.camera import pixel_grid
from quorum.geometry.grid import inside, sample
from quorum.matching import CELL, Matcher, Reach
from quorum.motion.backdrop import Backdrop, Expected

FRAMES_AT_ONCE = 8
GATE = 2 / CELL  # cells between a match's return and its start
BEHIND = 0.85  # a point may seem to have this share of the disparity of the map behind it
NEAREST = 8.0  # in median disparities


class Flows(NamedTuple):
    """Some frames, each against the one before and the one after. Lengths are in cells."""

    frames: Sequence[int]
    others: Sequence[tuple[int, int]]  # a frame is its own neighbour at the end of a run
    images: Mapping[int, NDArray[np.uint8]]
    expected: Expected
    visible: Tensor  # (frames, 2, h, w): whether the cell stays in the picture if it belongs to the map
    static: Tensor  # (frames, 2, 2, h, w): where it is then
    disparity: Tensor  # (frames, 2, h, w): and its disparity there
    slope: Tensor  # how `static` changes with the cell's own disparity
    position: Tensor  # (frames, 2, 2, h, w): where it was found
    information: Tensor  # (frames, 2, 3, h, w): 0 where it was not found or did not lead back


def weighted(information: Tensor, vector: Tensor) -> Tensor:
    """Return symmetric matrices (..., 3, h, w), as xx, xy and yy, times vectors (..., 2, h, w)."""
    xx, xy, yy = information.unbind(-3)
    x, y = vector.unbind(-3)
    return torch.stack([xx * x + xy * y, xy * x + yy * y], -3)


def squared_error(information: Tensor, residual: Tensor) -> Tensor:
    """Return rᵀ·information·r, (..., h, w)."""
    return (weighted(information, residual) * residual).sum(-3).clamp(min=0)


def trace(information: Tensor) -> Tensor:
    """Return the trace (..., h, w): 0 for no match, 1 for a clear straight edge, 2 for a corner."""
    return information[..., 0, :, :] + information[..., 2, :, :]


def fit_disparity(residual: Tensor, slope: Tensor, information: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """Return the change of disparity (frames, h, w), within bounds, that best explains the residuals of n views.

    `residual` and its `slope` in disparity are (frames, n, 2, h, w), and `information` is (frames, n, 3, h, w).
    """
    pull = weighted(information, slope)
    return ((pull * residual).sum((1, 2)) / ((pull * slope).sum((1, 2)) + 1e-9)).clamp(least, most)


def bounds(expected: Expected) -> tuple[Tensor, Tensor]:
    """Return how far the expected disparity may fall and rise.

    Motion along the epipolar line looks like depth. It shows when that depth is negative, behind the map or absurdly
    near. Depth in front of the map proves nothing, as a mover may have paused there.
    """
    disparity = expected.disparity
    level = disparity.flatten(1).median(1).values[:, None, None]
    return (BEHIND * expected.farthest - disparity).clamp(max=0), (NEAREST * level - disparity).clamp(min=0)


def follow(run: Sequence[int], backdrop: Backdrop, matcher: Matcher) -> Iterator[Flows]:
    """Yield the flows of a run of frames, a few at a time."""
    held: dict[int, tuple[NDArray[np.uint8], Tensor]] = {}
    pending: Flows | None = None
    returning: Tensor | None = None
    for start in range(0, len(run), FRAMES_AT_ONCE):
        frames = run[start : start + FRAMES_AT_ONCE]
        others = [(run[max(k - 1, 0)], run[min(k + 1, len(run) - 1)]) for k in range(start, start + len(frames))]
        needed = dict.fromkeys([*frames, others[0][0], others[-1][1]])
        images = {n: backdrop.footage.images[n] for n in needed if n not in held}
        held = {n: held[n] if n in held else (images[n], matcher.describe(images[n])) for n in needed}
        flows = _match(frames, others, held, backdrop, matcher)
        if pending is not None:
            yield _gated(pending, returning, _ends(flows)[:1, 0])
            returning = _ends(pending)[-1:, 1]
        pending = flows
    if pending is not None:
        yield _gated(pending, returning, None)


def _match(
    frames: Sequence[int],
    others: Sequence[tuple[int, int]],
    held: dict[int, tuple[NDArray[np.uint8], Tensor]],
    backdrop: Backdrop,
    matcher: Matcher,
) -> Flows:
    expected, order = backdrop.expect(frames), list(held)
    source = [slot for slot in range(len(frames)) for _ in range(2)]
    target = [order.index(other) for pair in others for other in pair]
    state = backdrop.state(order, expected.disparity)
    static = ba.reproject(state, source, target)

    def secant(change: Tensor) -> tuple[Tensor, Tensor]:
        moved = ba.reproject(replace(state, disparity=state.disparity + change), source, target)
        return (moved - static)[:, :2].clamp(-1e3, 1e3) / change[source, None], moved

    sources, targets = ([held[order[slot]][1] for slot in side] for side in (source, target))
    matches = matcher.match(sources, targets, static[:, :2].to(sources[0].device), Reach.FAR)
    slope, far = secant(-state.disparity.clamp(min=1e-9))
    real = torch.tensor([a != b for a, b in zip(source, target, strict=True)])[:, None, None]
    pairs = [(order[a], order[b]) for a, b in zip(source, target, strict=True)]
    visible = real & backdrop.footage.zooms.visible(pairs, static, *backdrop.shape) & inside(far, *backdrop.shape)
    position, information = matches.position.cpu(), matches.information.cpu() * visible[:, None]
    # Flow is not linear in disparity, which matters for a mover that pauses far in front of the map.
    residual, slope, weight = (part.unflatten(0, (-1, 2)) for part in (position - static[:, :2], slope, information))
    change = fit_disparity(residual, slope, weight, *bounds(expected))
    slope, _ = secant(change.where(change > 0.1 * state.disparity, -state.disparity.clamp(min=1e-9)))
    planes = (visible, static[:, :2], static[:, 2], slope * visible[:, None], position, information)
    images = {frame: image for frame, (image, _) in held.items()}
    return Flows(frames, others, images, expected, *(part.unflatten(0, (-1, 2)) for part in planes))


def _ends(flows: Flows) -> Tensor:
    """Return x, y and the trace of the information of each match, (frames, 2, 3, h, w)."""
    return torch.cat([flows.position, trace(flows.information)[:, :, None]], 2)


def _gated(flows: Flows, before: Tensor | None, after: Tensor | None) -> Flows:
    """Drop the matches that do not lead back. `before` and `after` end in the first and in the last frame."""
    ends = _ends(flows)
    first, last = (0 * ends[:1, 0] if edge is None else edge for edge in (before, after))
    back = torch.stack([torch.cat([first, ends[:-1, 1]]), torch.cat([ends[1:, 0], last])], 1)
    returned = sample(back.flatten(0, 1), flows.position.flatten(0, 1)).view_as(back)
    miss = returned[:, :, :2] - pixel_grid(*ends.shape[3:]).movedim(-1, 0)
    # A straight edge may slide along itself, so the miss is measured in the directions that the match has fixed.
    squared = 2 * squared_error(flows.information, miss) / (ends[:, :, 2] + 1e-9)
    passed = (squared < GATE**2) & (returned[:, :, 2] > 0)
    return flows._replace(information=flows.information * passed[:, :, None])
