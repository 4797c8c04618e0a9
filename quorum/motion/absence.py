"""Where a depth sensor sees past a surface a second earlier or later.

Flow needs texture and speed. A blank door that swings slowly has neither, but after a second it is somewhere else.
"""

from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.geometry.pose import inverse, transform
from quorum.motion.backdrop import Backdrop, dilated, roughness
from quorum.motion.probes import Probes
from quorum.motion.rgbd import sensor_noise

STEPS = (-14, -7, 7, 14)  # probes
SLACK, DEVIATIONS = 0.02, 2.0  # a view must reach this share of the depth, plus this much noise, beyond a point
EDGE = 0.02  # of its disparity, by which a cell may depart from a plane; across an edge a mean depth is in mid-air


def find_absence(probes: Probes, backdrop: Backdrop) -> None:
    """Set the share of each superpixel that is `absent` at another time."""
    rays, poses = backdrop.camera.rays(), backdrop.footage.poses

    @lru_cache(4 * max(STEPS))
    def sensed(index: int) -> tuple[Tensor, Tensor]:
        """Return the depth of a probe's smooth cells, and the least in and around every cell; 0 where unknown."""
        probe = probes[index]
        measured = (
            cv2.erode((probe["sensed"] > 0.9).astype(np.uint8)[probes.on_cells(probe)], np.ones((3, 3), np.uint8)) > 0
        )
        disparity, known = torch.from_numpy(probe["backdrop"].clip(1e-9))[None], torch.from_numpy(measured)
        smooth = roughness(disparity) < EDGE * disparity
        return ((known & smooth) / disparity)[0], (known / dilated(disparity))[0]

    for run in probes.runs if backdrop.footage.depths else ():
        for index in run:
            z, others = sensed(index)[0], [min(max(index + step, run[0]), run[-1]) for step in STEPS]
            changes = inverse(torch.stack([poses[probes.frames[n]] for n in others])) @ poses[probes.frames[index]]
            points = transform(changes.float(), (rays * z[..., None]).view(1, -1, 3))
            pixels, shown = backdrop.camera.sees(points)
            x, y = (pixels * shown[..., None]).round().long().unbind(-1)
            reach = torch.stack([sensed(n)[1] for n in others])[torch.arange(len(others))[:, None], y, x]
            past = reach > (1 + SLACK) * points[..., 2] + DEVIATIONS * sensor_noise(points[..., 2])
            probe, absent = probes[index], (shown & past).any(0) & (z > 0).flatten()
            node, count = probes.on_cells(probe).ravel(), len(probe["absent"])
            probe["absent"] = np.bincount(node, absent.numpy(), count) / np.bincount(node, minlength=count).clip(1)
