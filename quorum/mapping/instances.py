"""Patches into instances: neighbours join, the surest first, for as long as they are likelier one thing than two."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping.naming import SURFACES, category_odds
from quorum.mapping.regions import Regions

if TYPE_CHECKING:
    from quorum.mapping.map import Map

# Log-odds that two neighbours are one thing, per unit of each cue.
WEIGHTS = {
    "prior": 0.32,
    "unlike codes": -1.01,
    "unlike language": -0.39,
    "same category": 1.34,
    "unlike colours": -0.49,
    "contrast": -0.19,
    "hollow": -2.11,
    "stands on": -1.2,
    "off plane": -0.24,
    "apart": 0.23,
    "surface": 4.71,
    "surface contrast": -2.23,
    "surface off plane": -1.06,
    "surface size": 0.45,
}
LEVELS = (4.0, 3.0, 2.0, 1.5, 1.0, 0.5, 0.0)  # falling log-odds that a join needs
ROUNDS = 6  # at most, at each level


def instances(regions: Regions, world: "Map") -> Regions:
    """Join patches into things and surfaces."""
    gains = log_odds(regions, world)
    for level in LEVELS:
        for _ in range(ROUNDS):
            if not (gains > level).any():
                break
            regions = regions.grown(gains - level)
            gains = log_odds(regions, world)
    return regions


def language(regions: Regions, world: "Map") -> Tensor:
    """Return the unit language embedding (r, d) of each region's mean code."""
    return F.normalize(world.decoder(regions.mean("code")), dim=1)


def log_odds(regions: Regions, world: "Map") -> Tensor:
    """Return the evidence (e,) that the two sides of each border are one thing."""
    return torch.stack([WEIGHTS[name] * cue for name, cue in cues(regions, world).items()]).sum(0)


def cues(regions: Regions, world: "Map") -> dict[str, Tensor]:
    """Return what is known (e,) about each border."""
    sizes = regions.sizes[regions.pairs]
    small, large = regions.pairs.where(sizes[:, :1] <= sizes[:, 1:], regions.pairs.flip(1)).T

    def agreement(values: Tensor) -> Tensor:
        return (values[small] * values[large]).sum(1)

    words = language(regions, world)
    odds = category_odds(words, str(world.encoder))
    surface = (odds @ SURFACES.float())[regions.pairs].amax(1)
    centres, colours = regions.mean("point"), regions.mean("colour")
    spread = (regions.mean("square").view(-1, 3, 3) - centres[:, :, None] * centres[:, None]).float() + torch.eye(
        3
    ) / 12
    shift, plane = (centres[small] - centres[large]).float(), torch.linalg.eigh(spread)[1][large, :, 0]
    off_plane = 0.5 * ((shift * plane).sum(1).square() + _form(spread[small], plane)).log()
    height = spread[:, 2, 2].sqrt()
    above = (0.5 * (shift[:, 2] - 1.7 * height[small] - height[large])).sigmoid()
    contrast = (regions.border_mean("contrast") + 2).log()
    return {
        "prior": torch.ones(len(small)),
        "unlike codes": 1 - agreement(F.normalize(regions.mean("code"), dim=1)),
        "unlike language": (1.002 - agreement(words)).log(),
        "same category": agreement(odds.sqrt()),
        "unlike colours": ((colours[small] - colours[large]).norm(dim=1) + 3).log(),
        "contrast": contrast,
        "hollow": regions.border_mean("hollow"),
        "stands on": regions.border_mean("level") * above * contrast,
        "off plane": off_plane,
        "apart": _form((spread[small] + spread[large]).inverse(), shift).sqrt().clamp(max=5),
        "surface": surface,
        "surface contrast": surface * contrast,
        "surface off plane": surface * off_plane.clamp(max=1.5),
        "surface size": surface * regions.sizes[small].log(),
    }


def _form(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors[:, :, None] * matrices * vectors[:, None]).sum((1, 2))
