"""Watching the objects of the static map."""

from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree

from quorum import ba
from quorum.geometry.grid import inside
from quorum.geometry.pose import transform
from quorum.mapping import Map
from quorum.motion.backdrop import TRUSTED, Backdrop, roughness
from quorum.motion.monocular import THRESHOLD
from quorum.motion.observation import Watch
from quorum.motion.probes import Probes
from quorum.motion.superpixels import Array

REACH = 1.5  # voxels between a cell's point and the voxel that it shows
MAP_SIGMA = 0.02  # of the log of the map's depth
HIDING = 0.6  # what is nearer by this much, as a log, is something else in front


def watch_statics(world: Map, probes: Probes, backdrop: Backdrop, movers: Array) -> tuple[Watch, dict[int, Array]]:
    """Return the looks at the map's objects, and for each probe the object that each superpixel shows.

    The map gives these cells a depth, so disparity is not free: the test has one degree of freedom more, and sees
    motion along the epipolar line. `movers` says which tracks hide what is behind them.
    """
    watch, shown = Watch(), {}
    for index, owner, disparity in _rendered(world, probes, backdrop):
        probe = probes[index]
        hidden = cv2.dilate(np.uint8(probes.on_cells(probe, movers[probe["track"]])), np.ones((3, 3), np.uint8)) > 0
        ratio = np.log(probe["fitted"].clip(1e-9) / disparity.clip(1e-9))
        rough = roughness(torch.from_numpy(probe["backdrop"][None].copy()))[0].numpy() / probe["backdrop"].clip(1e-9)
        odds = np.abs(ratio) / np.sqrt(MAP_SIGMA**2 + 1 / (probe["sharpness"] + 1e-6) + (2 * rough) ** 2)
        owner = owner * (~hidden & (ratio < HIDING))
        measured = (owner > 0) & (probe["distance"] > 0)
        if measured.any():  # where the map or the poses are poor, they are so for most cells
            odds /= max(float(np.quantile(odds[measured], 0.75)), 1)
        distance = np.hypot(probe["distance"], odds * measured)
        watch.add(
            index,
            owner,
            distance,
            probe["say"],
            probe["direction"],
            np.dstack(
                [probe["distance"] > THRESHOLD, odds * measured > THRESHOLD, probes.on_cells(probe, probe["votes"][0])]
            ),
        )
        x, y = (probe["centre"] * (np.array(owner.shape[::-1]) / probes.shape[::-1])).astype(np.intp).T
        shown[index] = owner[y.clip(0, owner.shape[0] - 1), x.clip(0, owner.shape[1] - 1)].astype(np.int32)
    return watch, shown


def _rendered(world: Map, probes: Probes, backdrop: Backdrop) -> Iterator[tuple[int, Array, Array]]:
    """Yield each probe's index, and the object and disparity of its cells by way of the keyframe nearest in time."""
    if not world.members.any():
        return
    tree, rays = KDTree(world.centres.numpy(), balanced_tree=False), backdrop.camera.rays().flatten(0, 1)
    members, nearest = np.append(world.members.numpy(), 0), defaultdict(list)
    for index, frame in enumerate(probes.frames):
        if around := backdrop.around(frame):
            nearest[min(around, key=lambda n: abs(backdrop.views[n].frame - frame))].append(index)
    for number, indices in nearest.items():
        view, (disparity, confidence, _) = backdrop.views[number], backdrop.cells(number)
        points = transform(view.T_world_camera.float(), rays / disparity.clamp(min=1e-9).view(-1, 1)).nan_to_num(
            0, 0, 0
        )
        voxel = tree.query(points.numpy(), distance_upper_bound=REACH * world.voxel_size)[1]
        owner = members[voxel] * (confidence > TRUSTED).flatten().numpy()
        state = backdrop.state([view.frame, *(probes.frames[index] for index in indices)], disparity[None])
        order = disparity.flatten().argsort(stable=True)  # near cells are written last, and hide far ones
        for slot, index in enumerate(indices, 1):
            seen = ba.reproject(state, [0], [slot]).flatten(2)[..., order]
            visible = inside(seen, *backdrop.shape)[0].numpy()
            x, y = seen[0, :2].round().long().numpy()[:, visible]
            objects, disparities = np.zeros(backdrop.shape, np.int64), np.zeros(backdrop.shape, np.float32)
            objects[y, x], disparities[y, x] = owner[order.numpy()][visible], seen[0, 2].numpy()[visible]
            yield index, objects, disparities
