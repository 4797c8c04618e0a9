"""Watching the objects of the static map."""

from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np
from scipy.spatial import KDTree

from quorum import ba
from quorum.geometry.grid import inside
from quorum.geometry.pose import transform
from quorum.mapping import Map
from quorum.motion.backdrop import TRUSTED, Backdrop
from quorum.motion.observation import Looks, watch
from quorum.motion.probes import Probe, Probes
from quorum.motion.superpixels import Array

REACH = 1.5  # voxels between a cell's point and the voxel that it shows


def watch_statics(world: Map, probes: Probes, backdrop: Backdrop, movers: list[int]) -> dict[int, Looks]:
    """Return the looks at the map's objects, by id. The tracks `movers` hide what is behind and beside them."""

    def owners() -> Iterator[tuple[int, Probe, Array]]:
        for index, owner in _rendered(world, probes, backdrop):
            probe = probes[index]
            hidden = np.isin(probe["track"], movers).astype(np.uint8)[probes.on_cells(probe)]
            yield index, probe, owner * (cv2.dilate(hidden, np.ones((3, 3), np.uint8)) == 0)

    return watch(probes, owners()) if world.members.any() else {}


def _rendered(world: Map, probes: Probes, backdrop: Backdrop) -> Iterator[tuple[int, Array]]:
    """Yield each probe's index and the object of each of its cells, by way of the keyframe most like it."""
    tree, rays = KDTree(world.centres.numpy(), balanced_tree=False), backdrop.camera.rays().flatten(0, 1)
    members, nearest = np.append(world.members.numpy(), 0), defaultdict(list)
    for index, frame in enumerate(probes.frames):
        for number in backdrop.around(frame)[:1]:
            nearest[number].append(index)
    for number, indices in nearest.items():
        view, (disparity, confidence, _) = backdrop.views[number], backdrop.cells(number)
        points = transform(view.T_world_camera.float(), rays / disparity.clamp(min=1e-9).view(-1, 1))
        voxel = tree.query(points.nan_to_num(0, 0, 0).numpy(), distance_upper_bound=REACH * world.voxel_size)[1]
        order = disparity.flatten().argsort(stable=True)  # near cells are written last, and hide far ones
        owner = (members[voxel] * (confidence > TRUSTED).flatten().numpy())[order.numpy()]
        for index in indices:
            state = backdrop.state([view.frame, probes.frames[index]], disparity[None])
            seen = ba.reproject(state, [0], [1]).flatten(2)[..., order]
            visible = inside(seen, *backdrop.shape)[0].numpy()
            x, y = seen[0, :2].round().long().numpy()[:, visible]
            objects = np.zeros(backdrop.shape, np.int64)
            objects[y, x] = owner[visible]
            yield index, objects
