"""Voxels into patches: connected pieces of one colour, slope and kind, which seldom straddle two objects."""

from typing import TYPE_CHECKING

import cv2
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping.regions import Regions, distinct

if TYPE_CHECKING:
    from quorum.mapping.map import Map

NEIGHBOURS, REACH = 10, 2.5  # of a voxel, within this many edges
LIGHTNESS = 0.6  # counts for less than hue, as shading changes it within an object
COLOUR_UNIT, NORMAL_UNIT, CODE_UNIT = 8.0, 0.5, 0.5  # differences that weigh alike: CIELAB, unit vectors, deviations
LEADING_CODES = 24
PATCH_COSTS = (0.5, 2.0, 6.0)  # rising limits on the squared error that one join may add
ROUNDS = 4  # at each limit
CHUNK = 4096  # rows that stay in the cache


def patches(world: "Map", upright: Tensor) -> Regions:
    """Return the patches of a map that has voxels, in voxel edges along the rows of `upright` (3, 3)."""
    origin, change = world.centres.mean(0), upright.T / world.voxel_size
    points = (world.centres - origin) @ change
    links, normals = _links_and_normals(points)
    cameras = (world.views.T_world_camera[world.voxels.anchors, :3, 3].float() - origin) @ change
    normals *= torch.where(((cameras - points) * normals).sum(1, keepdim=True) < 0, -1, 1)
    colours = cielab(world.colours)
    codes = world.voxels.codes.float()
    variance = torch.stack([chunk.square().sum() for chunk in codes.split(CHUNK)]).sum() / len(codes)
    leading = codes[:, :LEADING_CODES] / (variance - codes.mean(0).square().sum()).clamp(min=1e-12).sqrt()

    look = torch.cat([colours / COLOUR_UNIT, normals / NORMAL_UNIT, leading / CODE_UNIT], 1)
    regions = Regions.of_elements(len(points), {"look": look}, links, {})
    for limit in PATCH_COSTS:
        for _ in range(ROUNDS):
            means, (first, second) = regions.mean("look"), regions.pairs.T
            weight = 1 / (1 / regions.sizes[first] + 1 / regions.sizes[second])  # Ward's criterion
            regions = regions.grown(limit - weight * _squared_distances(means, regions.pairs))

    first, second = links[regions.of[links[:, 0]] != regions.of[links[:, 1]]].T
    step, turn = F.normalize(points[second] - points[first], dim=1), normals[second] - normals[first]
    across = {
        "contrast": (colours[first] - colours[second]).norm(dim=1),
        "hollow": (-(step * turn).sum(1)).clamp(min=0),  # normals lean together across a concave border
        "level": normals[first, 2].maximum(normals[second, 2]).clamp(min=0),
    }
    wide = points.double()
    values = {
        "point": wide,
        "square": (wide[:, :, None] * wide[:, None]).flatten(1),
        "normal": normals,
        "colour": colours,
        "code": codes,
    }
    return Regions.of_elements(len(points), values, torch.stack([first, second], 1), across).joined(regions.of)


def cielab(colours: Tensor) -> Tensor:
    """Return uint8 RGB colours (n, 3) in the space where they are compared."""
    lab = cv2.cvtColor((colours[None] / 255).numpy(), cv2.COLOR_RGB2Lab)[0]
    return torch.from_numpy(lab) * torch.tensor([LIGHTNESS, 1, 1])


def _squared_distances(values: Tensor, pairs: Tensor) -> Tensor:
    """Return those (e,) between the rows of `values` (r, k) that are paired (e, 2)."""
    steps = (values.index_select(0, chunk[:, 0]) - values.index_select(0, chunk[:, 1]) for chunk in pairs.split(CHUNK))
    return torch.cat([step.square_().sum(1) for step in steps])


def _links_and_normals(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pairs (e, 2) of neighbouring points, and the unit normal (n, 3) of the plane around each point."""
    count, own = len(points), torch.arange(len(points))[:, None]
    tree = KDTree(points.numpy())
    found = tree.query(points.numpy(), NEIGHBOURS + 1, distance_upper_bound=REACH, workers=torch.get_num_threads())[1]
    near = torch.from_numpy(found).long()
    near = near.where(near < count, own)
    offsets = points[near]
    offsets -= offsets.mean(1, keepdim=True)
    normals = torch.linalg.eigh(offsets.mT @ offsets)[1][..., 0]
    keys = distinct((near.minimum(own) * count + near.maximum(own))[near != own])[0]
    return torch.stack([keys // count, keys % count], 1), normals
