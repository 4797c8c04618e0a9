"""The keyframes' depth on movers, which dense matching can only guess."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch

from quorum.geometry.view import Footage
from quorum.mapping import Map
from quorum.motion.backdrop import TRUSTED
from quorum.motion.movers import Mover
from quorum.motion.probes import Probes
from quorum.motion.superpixels import resized
from quorum.passes import releasing, stacked

OVERHANG = 0.12  # of the picture's width, by which a guess may have spread beyond a mover's outline


def with_movers(world: Map, movers: Sequence[Mover], probes: Probes, footage: Footage) -> Map:
    """Return the map with each mover at its tracked distance in the keyframes. Measured depth is left as it is."""
    views, (height, width) = world.views, world.views.disparity.shape[1:]
    slots = {frame: slot for slot, frame in enumerate(views.frames.tolist()) if frame not in footage.depths}
    sheets: dict[int, list[tuple[tuple[int, ...], np.ndarray]]] = {}
    for mover in movers:
        for glimpse, distance in zip(mover.course.glimpses, mover.course.distances, strict=True):
            if probes.frames[glimpse.probe] in slots:
                sheets.setdefault(glimpse.probe, []).append((mover.numbers, glimpse.axes[0] / distance))
    if not sheets:
        return world
    disparity = stacked(views.disparity, views.disparity.shape, torch.float32)
    rays = world.camera.resized(width, height).rays()
    reach = np.ones((int(2 * OVERHANG * width) | 1,) * 2, np.uint8)
    for index, shown in releasing(sheets.items()):
        probe, slot = probes[index], slots[probes.frames[index]]
        track = probe["track"][resized(probe["labels"], (height, width), cv2.INTER_NEAREST_EXACT)]
        masks = [np.isin(track, numbers) for numbers, _ in shown]
        guessed = views.confidence[slot] < TRUSTED
        around = guessed & torch.from_numpy(cv2.dilate(np.any(masks, 0).astype(np.uint8), reach) > 0)
        behind = torch.from_numpy(resized(probe["backdrop"], (height, width))).minimum(disparity[slot])
        disparity[slot] = behind.where(around, disparity[slot])
        for mask, (_, normal) in zip(masks, shown, strict=True):
            sheet = rays @ (torch.from_numpy(normal) @ views.T_world_camera[slot, :3, :3]).float()
            disparity[slot] = sheet.where(torch.from_numpy(mask) & guessed & (sheet > 0), disparity[slot])
    return replace(world, views=replace(views, disparity=disparity))
