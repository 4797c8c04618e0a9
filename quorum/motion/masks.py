"""The probability that each pixel of each input frame is moving."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.motion.probes import Probes
from quorum.motion.superpixels import TILE, Array, pixels, resized

SPECK = 3  # pixels across


def draw_masks(probes: Probes, activity: Mapping[int, Array], frames: int) -> Iterator[Tensor]:
    """Yield a uint8 picture for each frame, blank if the frame is lost.

    `activity` is, for each mover's track, the probability per probe that it is moving. A frame between two probes
    takes the outline of the nearer one, shifted by its flow, and an activity between theirs.
    """
    size = TILE * probes.shape[0], TILE * probes.shape[1]
    blank, read = torch.zeros(size, dtype=torch.uint8), lru_cache(2)(probes.__getitem__)
    steps = {
        frame: (index, min(index + 1, run[-1]))
        for run in (probes.runs if activity else ())
        for index in run
        for frame in range(
            probes.frames[index], probes.frames[index + 1] if index + 1 in run else probes.frames[index] + 1
        )
    }
    for frame in range(frames):
        if frame not in steps:
            yield blank
            continue
        a, b = steps[frame]
        share = (frame - probes.frames[a]) / max(probes.frames[b] - probes.frames[a], 1)
        probe, side, part = (read(a), 1, share) if share <= 0.5 else (read(b), 0, 1 - share)
        numbers, slot = np.unique(probe["track"], return_inverse=True)
        levels = [np.interp(share, (0, 1), activity[n][[a, b]]) if n in activity else 0.0 for n in numbers.tolist()]
        if max(levels) < 0.5 / 255:
            yield blank
            continue
        nodes = np.array(levels, np.float32)[slot]
        mask = cv2.medianBlur(np.take(np.uint8(255 * nodes + 0.5), probe["labels"]), SPECK)
        if part:
            flow = (probe["static"] + probe["own"])[:, 2 * side : 2 * side + 2]
            # Pixels are fetched from where they were, so the movers' flow has to reach beyond their outlines.
            sums = cv2.GaussianBlur(
                (np.c_[flow, np.ones_like(nodes)] * (nodes[:, None] + 1e-6)).reshape(*probes.shape, 3), (0, 0), 1.2
            )
            mask = cv2.remap(
                mask,
                pixels(size) - resized(sums[..., :2] / sums[..., 2:] * np.float32(TILE * part), size),
                None,
                cv2.INTER_NEAREST,
                None,
                cv2.BORDER_REPLICATE,
            )
        yield torch.from_numpy(mask)
