"""Bare wall that is named after the thing before it. Language spills around a thing, and colour does not."""

from typing import TYPE_CHECKING

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.mapping.naming import kinship
from quorum.mapping.regions import elements

if TYPE_CHECKING:
    from quorum.mapping.map import Map

BLENDING = 0.3  # the share of an echo that has the surface's colour; its source has under half as much
REACH = 3.0  # voxel edges from an echo to its source
SOURCE = 0.25  # the least size of a source, in that of its echo
ALIKE = 9.0  # difference in colour
OWN = 0.2  # the share of an echo that may be neither the surface nor the edge of its source
SAMPLES = 256


def echoes(world: "Map", label: Tensor, blending: Tensor, colours: Tensor, contrast: Tensor) -> Tensor:
    """Return for each number in `members` (k,) the thing whose name it only repeats, or -1.

    `label` (k,) is its category or -1, and `blending` (k,) the share of it that has the colour of a surface.
    `contrast` (n,) is how far each voxel's colour (n, 3) is from that of a surface beside it; infinite if none is.
    """
    sources, kin = torch.full_like(label, -1), kinship(str(world.encoder))
    groups, sizes = elements(world.members, len(label)), world.members.bincount(minlength=len(label))
    tree = KDTree(world.centres.numpy())
    for number in ((blending > BLENDING) & (label >= 0)).nonzero()[:, 0]:
        voxels = _some(groups[number])
        near = tree.query_ball_point(world.centres[voxels].numpy(), REACH * world.voxel_size)
        others = world.members[sorted(set().union(*near))]
        like = (label[others] >= 0) & kin[label[number], label[others]]
        others = others[like & (2 * blending[others] < blending[number]) & (sizes[others] > SOURCE * sizes[number])]
        if len(others):
            source = others.mode().values
            unlike = torch.cdist(colours[voxels], colours[_some(groups[source])]).amin(1) > ALIKE
            far = torch.cdist(world.centres[voxels], world.centres[groups[source]]).amin(1) > REACH * world.voxel_size
            if ((unlike | far) & (contrast[voxels] > ALIKE)).float().mean() < OWN:
                sources[number] = source
    return sources.where(sources[sources] < 0, -1)  # an echo is no source


def _some(voxels: Tensor) -> Tensor:
    return voxels[:: 1 + len(voxels) // SAMPLES]
