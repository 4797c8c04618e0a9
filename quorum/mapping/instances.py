"""Patches into instances: neighbours join, the surest first, for as long as they are likelier one thing than two."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.movability import SHARPNESS
from quorum.field.pca import AffineMap
from quorum.mapping.naming import SURFACES, category_embeddings
from quorum.mapping.regions import Regions, totals

if TYPE_CHECKING:
    from quorum.mapping.map import Map

# Log-odds that two neighbours are one, per unit of each cue: if the larger is a thing, and if it is a surface.
# Fitted on four rendered rooms, with true depth and with estimated depth. benchmarks/fit_grouping.py fits them anew.
WEIGHTS = {
    "prior": (0.75, 3.43),
    "unlike codes": (-0.68, 0.0),
    "unlike codes over many voxels": (-0.17, -0.74),
    "unlike colours": (-0.54, -0.52),  # of the two regions
    "contrast": (0.0, -1.32),  # of the voxels on both sides of the border
    "hollow": (-1.61, 0.0),  # the border is concave
    "contact": (-0.08, 0.21),  # the border is long for the smaller's size
    "turn": (0.24, -0.87),  # they face different ways
    "stands on": (-0.75, 0.0),  # the smaller is above a level part of the larger, and of another colour
    "off plane": (-0.31, -2.01),  # the smaller stands out from the larger's plane
    "apart": (0.25, 0.66),  # with the next: parts of one thing are one above the other, and two things side by side
    "side by side": (-0.47, 0.0),
    "smaller is surface": (0.81, 0.0),
}
SURE, LIKELY = (4.0, 3.0, 2.5, 2.0, 1.5, 1.0), (0.5, 0.0)  # falling log-odds that a join needs
ROUNDS = 6  # at most, at each level
LEADING_CODES = 64
VAST = 200  # voxels, from which size itself suggests a surface


def instances(regions: Regions, world: "Map", levels: Sequence[float]) -> Regions:
    """Join patches into things and surfaces, for as long as the log-odds exceed each of `levels` in turn."""
    naming = code_naming(world)
    surface = surface_odds(regions, naming)
    gains = _log_odds(regions, surface)
    for level in levels:
        for _ in range(ROUNDS):
            if not (gains > level).any():
                break
            earlier, regions = regions, regions.grown(gains - level)
            # Naming is most of the work, and most regions are as they were.
            hosts = earlier.within(regions)
            surface, grew = totals(surface, hosts, len(regions)), hosts.bincount() > 1
            surface[grew] = surface_odds(regions, naming, grew)
            gains = _log_odds(regions, surface)
    return regions


def absorbed(regions: Regions, real: Tensor, world: "Map") -> Regions:
    """Give each region that a mask (r,) leaves out to the likeliest of its neighbours that it selects, if any."""
    sides = real[regions.pairs]
    mixed = (sides[:, 0] != sides[:, 1]).nonzero()[:, 0]
    order = mixed[_log_odds(regions, surface_odds(regions, code_naming(world)))[mixed].argsort(stable=True)]
    groups = torch.arange(len(regions))
    for speck, whole in regions.pairs.where(sides[:, 1:], regions.pairs.flip(1))[order].tolist():
        groups[speck] = whole
    return regions.joined(groups)


def language(regions: Regions, world: "Map") -> Tensor:
    """Return the unit language embedding (r, d) of each region's mean code."""
    return F.normalize(world.decoder(regions.mean("code")), dim=1)


def voxels_language(world: "Map", voxels: Tensor) -> Tensor:
    """Return the unit language embedding (1, d) of some voxels' mean code."""
    return F.normalize(world.decoder(world.voxels.codes[voxels].float().mean(0, keepdim=True)), dim=1)


def surface_odds(regions: Regions, naming: AffineMap, chosen: Tensor | slice = slice(None)) -> Tensor:
    """Return how likely each of the `chosen` regions is to be a surface."""
    sizes = regions.sizes[chosen][:, None]
    vast = (sizes / VAST).log().clamp(0, 4)  # blank walls say little, but few things are as large
    return (SHARPNESS * naming(regions.sums["code"][chosen] / sizes) + vast * SURFACES).softmax(1) @ SURFACES.float()


def _log_odds(regions: Regions, surface: Tensor) -> Tensor:
    """Return the evidence (e,) that the two sides of each border are one."""
    larger, known = cues(regions, surface)
    both = torch.stack([known[name] for name in WEIGHTS], 1) @ torch.tensor(list(WEIGHTS.values()))
    return both[:, 0].lerp(both[:, 1], larger)


def cues(regions: Regions, surface: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the `surface_odds` (r,) of the larger side of each border (e,), and the border's cues (e,)."""
    small, large = regions.by_size().T

    def difference(values: Tensor) -> Tensor:
        return 1 - (values.index_select(0, small) * values.index_select(0, large)).sum(1)

    unlike = difference(F.normalize(regions.sums["code"][:, :LEADING_CODES], dim=1))
    centres, colours, size = regions.mean("point"), regions.mean("colour"), regions.sizes.log()
    spread = (regions.mean("square").view(-1, 3, 3) - centres[:, :, None] * centres[:, None]).float()
    spread += torch.eye(3) / 12  # that of one voxel
    shift, plane = (centres[small] - centres[large]).float(), torch.linalg.eigh(spread)[1][large, :, 0]
    joint, height = spread[small] + spread[large], spread[:, 2, 2].sqrt()
    above = (0.5 * (shift[:, 2] - 1.7 * height[small] - height[large])).sigmoid()
    contrast = regions.border_mean("contrast")
    return surface[large], {
        "prior": torch.ones(len(small)),
        "unlike codes": (unlike + 0.02).log(),
        "unlike codes over many voxels": unlike * size[small],
        "unlike colours": (colours[small] - colours[large]).norm(dim=1).clamp(max=30) / 10,
        "contrast": contrast.clamp(max=15) / 5,
        "hollow": regions.border_mean("hollow"),
        "contact": regions.lengths.log() - size[small] * 2 / 3,
        "turn": difference(F.normalize(regions.mean("normal"), dim=1)),
        "stands on": regions.border_mean("level") * above * (contrast + 2).log(),
        "off plane": (0.5 * ((shift * plane).sum(1).square() + _form(spread[small], plane)).log()).clamp(max=1),
        "apart": _form(joint.inverse(), shift).sqrt().clamp(max=5),
        "side by side": _form(joint[:, :2, :2].inverse(), shift[:, :2]).sqrt().clamp(max=4),
        "smaller is surface": surface[small],
    }


def _form(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors[:, :, None] * matrices * vectors[:, None]).sum((1, 2))


def code_naming(world: "Map") -> AffineMap:
    """Return the map from codes to their cosines with the categories, given that codes decode to nearly unit length."""
    known = category_embeddings(str(world.encoder)).T
    return AffineMap(world.decoder.matrix @ known, world.decoder.offset @ known)
