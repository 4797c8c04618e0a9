"""Parting things that stand in a row. Their colours and names are the same, so only their outline tells them apart."""

import torch
from torch import Tensor

from quorum.mapping.regions import Regions

HEADINGS = 18  # in half a turn
WAIST = 0.5  # a cross-section under this share of the usual one, on either side, lies between two things
MIN_VOXELS = 40  # of each thing
MIN_WIDTH = 4  # likewise, in voxel edges
MIN_SHARE = 0.2  # of the row
ALIKE = 0.25  # share of the height by which the tops and the feet of two things may differ


def parted(pieces: Regions, regions: Regions, things: Tensor, points: Tensor, weights: Tensor) -> Regions:
    """Cut the regions that a mask (r,) marks at their waists, along the borders of the finer partition `pieces`.

    `points` (n, 3) are the upright voxels in edges, and `weights` (n,) how far each is trusted.
    """
    groups, count = pieces.within(regions), len(regions)
    pending = [voxels for voxels, thing in zip(regions.elements(), things, strict=True) if thing]
    while pending:
        voxels = pending.pop()
        beyond = _beyond_waist(points[voxels], weights[voxels]) if len(voxels) >= 2 * MIN_VOXELS else None
        if beyond is None:
            continue
        own, places = pieces.of[voxels].unique(return_inverse=True)
        leaving = places.bincount(beyond.float()) > places.bincount() / 2
        if leaving.any() and not leaving.all():
            groups[own[leaving]], count = count, count + 1
            pending += [voxels[leaving[places]], voxels[~leaving[places]]]
    return pieces.joined(groups)


def _beyond_waist(points: Tensor, weights: Tensor) -> Tensor | None:
    """Return which points (n,) lie past the narrowest upright cut that leaves two like halves, if there is one."""
    yaws = torch.arange(HEADINGS) * (torch.pi / HEADINGS)
    along = torch.stack([yaws.cos(), yaws.sin()], 1) @ points[:, :2].T
    along -= along.amin(1, keepdim=True)
    # Each voxel is shared between two slices, or the slices would beat against the grid.
    lower, length = along.long(), int(along.max()) + 2
    profiles = torch.zeros(HEADINGS, length).scatter_add_(1, lower, weights * (1 - along.frac()))
    profiles.scatter_add_(1, lower + 1, weights * along.frac())
    shares = profiles.cumsum(1) / weights.sum()
    least = max(MIN_SHARE, MIN_VOXELS / len(points))
    middle = profiles.where((shares > least) & (shares < 1 - least), torch.inf)
    best, beyond = WAIST, None
    for heading, (waist, cut) in enumerate(zip(*middle.min(1), strict=True)):
        body = (shares[heading] > 0.03) & (shares[heading] < 0.97)
        before, after = profiles[heading, :cut][body[:cut]], profiles[heading, cut + 1 :][body[cut + 1 :]]
        if min(len(before), len(after)) < MIN_WIDTH:
            continue
        narrowing, side = float(waist / before.median().minimum(after.median())), along[heading] > cut
        if narrowing < best and _alike(points[side, 2], points[~side, 2]):
            best, beyond = narrowing, side
    return beyond


def _alike(first: Tensor, second: Tensor) -> bool:
    """Return whether two sets of heights, in voxel edges, have about the same foot and the same top."""
    ours, theirs = (heights.quantile(torch.tensor([0.05, 0.95])) for heights in (first, second))
    return bool((ours - theirs).abs().max() <= ALIKE * ours.diff().maximum(theirs.diff()) + 1)
