"""The map as a coloured point cloud."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from quorum.errors import QuorumError
from quorum.geometry.pose import transform
from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping import Map, MapObject
from quorum.mapping.surface import resample
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.result import Run

FILE_NAME = "map.ply"
MOTIONS = ("unknown", "static", "movable_static", "moving")
TYPES = {"f4": "float", "u1": "uchar", "i4": "int"}


def export_ply(run: Run, folder: str | Path, overwrite: bool = False, *, movers: bool = False) -> Path:
    """Write `map.ply`, in the trajectory's frame, and return its path. `movers` adds each where it was seen best."""
    folder, world = Path(folder), run.map
    check_writable(folder, [FILE_NAME], overwrite)
    xyz, rgb = world.points()
    if not len(xyz):
        raise QuorumError("the map has no points: depth needs a camera that moves, not one that only turns")
    ids = torch.zeros(len(xyz), dtype=torch.long)
    if world.objects:
        ids = world.members[KDTree(world.centres.numpy()).query(xyz.numpy(), workers=-1)[1]]
    figures = [_figure(world, thing) for thing in world.objects if movers and thing.track]
    xyz, rgb, ids = map(torch.cat, zip((xyz, rgb, ids), *figures, strict=True))
    motions = np.zeros(1 + max([int(ids.max()), *(thing.id for thing in world.objects)]), np.uint8)
    for thing in world.objects:
        motions[thing.id] = MOTIONS.index(thing.motion)
    with staged(folder, [FILE_NAME]) as scratch:
        labels = {"object_id": ids.int().numpy(), "motion": motions[ids.numpy()]}
        write_ply(scratch / FILE_NAME, xyz.numpy(), rgb.numpy(), **labels)
    return folder / FILE_NAME


def write_ply(path: Path, xyz: NDArray[np.floating], rgb: NDArray[np.uint8], **more: NDArray[Any]) -> None:
    """Write points (n, 3) with their colours, and further properties (n,) of the TYPES."""
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*xyz.T.astype("f4"), *rgb.T), strict=True)) | more
    types = {name: column.dtype.str[1:] for name, column in columns.items()}
    vertices = np.rec.fromarrays(list(columns.values()), [(name, f"<{kind}") for name, kind in types.items()])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(xyz)}"]
    header += [f"property {TYPES[kind]} {name}" for name, kind in types.items()]
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + vertices.tobytes())


def _figure(world: Map, thing: MapObject) -> tuple[Tensor, Tensor, Tensor]:
    """Return the points, colours and ids of the pixels of a mover's best view that lie in its box."""
    view = world.views[thing.best_view.view]
    size = view.disparity.shape
    rays = world.camera.resized(size[1], size[0]).rays()
    points = transform(view.T_world_camera.float(), rays / view.disparity[..., None])
    centre, axes, sides = (torch.tensor(part) for part in (thing.box.centre, thing.box.axes, thing.box.size))
    own = (((points - centre) @ axes.T).abs() < sides / 2 + world.voxel_size).all(-1)
    if view.frame != EARLIER_VISIT:
        moving = own & (resample(world.masks[view.frame][..., None], size)[..., 0] > 127)
        own = moving if moving.any() else own  # while it pauses it has no mask
    return points[own], resample(view.image, size, "area")[own].round().byte(), torch.full((int(own.sum()),), thing.id)
