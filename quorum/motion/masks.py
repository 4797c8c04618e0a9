"""The probability that each pixel of each input frame is moving."""

import math
from collections.abc import Iterator, Mapping

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.motion.observation import Activity
from quorum.motion.probes import Probe, Probes
from quorum.motion.superpixels import TILE, Array, pixels, resized

SPECK = 3  # pixels across


def draw_masks(probes: Probes, movers: Mapping[int, tuple[float, Activity]], frames: int) -> Iterator[Tensor]:
    """Yield a uint8 picture for each frame, blank if the frame is lost.

    `movers` has, for each mover's track, the probability that it is one and its activity. A frame between two probes
    takes the outline of the nearer one, shifted by its flow, and an activity between theirs.
    """
    blank = torch.zeros(TILE * probes.shape[0], TILE * probes.shape[1], dtype=torch.uint8)
    places = np.full(frames, np.nan)  # of the frames among the probes
    for run in probes.runs if movers else ():
        shown = np.arange(probes.frames[run[0]], probes.frames[run[-1]] + 1)
        places[shown] = np.interp(shown, probes.frames[run.start : run.stop], run)
    for place in places.tolist():
        if math.isnan(place):
            yield blank
            continue
        index = math.ceil(place - 0.5)
        probe = probes[index]
        numbers, slot = np.unique(probe["track"], return_inverse=True)
        levels = [movers[n][0] * movers[n][1](place) if n in movers else 0.0 for n in numbers.tolist()]
        nodes = np.array(levels, np.float32)[slot]
        yield blank if max(levels) < 0.5 / 255 else _drawn(probes.shape, probe, nodes, place - index)


def _drawn(shape: tuple[int, int], probe: Probe, levels: Array, ahead: float) -> Tensor:
    """Return a picture of the superpixels' levels, a share of the way `ahead` to the next probe or back."""
    mask = cv2.medianBlur(np.take(np.uint8(255 * levels + 0.5), probe["labels"]), SPECK)
    if ahead:
        flow = np.hsplit(probe["static"] + probe["own"], 2)[ahead > 0]
        # Pixels are fetched from where they were, so the movers' flow has to reach beyond their outlines.
        weighted = np.column_stack([flow, np.ones_like(levels)]) * (levels[:, None] + 1e-6)
        sums = cv2.GaussianBlur(weighted.reshape(*shape, 3), (0, 0), 1.2)
        shift = resized(sums[..., :2] / sums[..., 2:] * np.float32(TILE * abs(ahead)), mask.shape)
        mask = cv2.remap(mask, pixels(mask.shape) - shift, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    return torch.from_numpy(mask)
