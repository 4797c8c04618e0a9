"""Patches into instances: neighbours join, the surest first, for as long as they are likelier one thing than two."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.field.movability import SHARPNESS
from quorum.field.pca import AffineMap
from quorum.mapping.naming import SURFACES, category_embeddings
from quorum.mapping.regions import Regions

if TYPE_CHECKING:
    from quorum.mapping.map import Map

# The log-odds that two neighbours are one, per unit of each cue: where the larger is a thing, and where it is a surface.
WEIGHTS = {
    "prior": (-0.72, 2.89),
    "unlike codes log": (-0.58, 0.0),
    "unlike codes": (4.58, 0.0),
    "unlike codes and large": (-1.09, -1.54),
    "drift": (-0.43, 1.47),
    "unlike colours": (-0.61, 0.0),
    "contrast": (0.0, -2.29),
    "crease": (0.0, -1.18),
    "hollow": (-1.4, 0.0),
    "stands on": (-0.66, 0.0),
    "off plane": (-0.28, -2.0),
    "apart": (0.29, 0.83),
    "side by side": (-0.45, 0.0),
    "size of smaller": (0.0, 0.9),
    "size of larger": (0.0, 0.31),
    "smaller is surface": (2.09, 0.0),
    "smaller is thing": (0.52, 0.0),
}
LEADING_CODES = 64
SURE, LIKELY = (4.0, 3.0, 2.5, 2.0, 1.5, 1.0), (0.5, 0.0)  # falling log-odds that a join needs
ROUNDS = 6  # at most, at each level


def instances(regions: Regions, world: "Map", levels: Sequence[float]) -> Regions:
    """Join patches into things and surfaces, for as long as the log-odds exceed each of `levels` in turn."""
    known = category_embeddings(str(world.encoder)).T
    naming = AffineMap(world.decoder.matrix @ known, world.decoder.offset @ known)  # decoded codes are nearly unit
    gains = log_odds(regions, naming)
    for level in levels:
        for _ in range(ROUNDS):
            if not (gains > level).any():
                break
            regions = regions.grown(gains - level)
            gains = log_odds(regions, naming)
    return regions


def language(regions: Regions, world: "Map") -> Tensor:
    """Return the unit language embedding (r, d) of each region's mean code."""
    return F.normalize(world.decoder(regions.mean("code")), dim=1)


def log_odds(regions: Regions, naming: AffineMap) -> Tensor:
    """Return the evidence (e,) that the two sides of each border are one."""
    surface, known = cues(regions, naming)
    both = torch.stack([known[name] for name in WEIGHTS], 1) @ torch.tensor(list(WEIGHTS.values()))
    return both[:, 0].lerp(both[:, 1], surface)


def cues(regions: Regions, naming: AffineMap) -> tuple[Tensor, dict[str, Tensor]]:
    """Return how likely the larger side of each border is to be a surface (e,), and the border's cues (e,)."""
    small, large = regions.by_size().T

    def difference(values: Tensor) -> Tensor:
        return 1 - (values[small] * values[large]).sum(1)

    code = regions.mean("code")
    fits = naming(code)
    surface = (SHARPNESS * fits).softmax(1) @ SURFACES.float()
    thing = 30 * ((fits - SURFACES.float()).amax(1) - fits[:, SURFACES].amax(1))
    unlike = difference(F.normalize(code[:, :LEADING_CODES], dim=1))
    centres, colours, size = regions.mean("point"), regions.mean("colour"), regions.sizes.log()
    spread = (regions.mean("square").view(-1, 3, 3) - centres[:, :, None] * centres[:, None]).float()
    spread += torch.eye(3) / 12  # that of one voxel
    shift, plane = (centres[small] - centres[large]).float(), torch.linalg.eigh(spread)[1][large, :, 0]
    joint, height = spread[small] + spread[large], spread[:, 2, 2].sqrt()
    above = (0.5 * (shift[:, 2] - 1.7 * height[small] - height[large])).sigmoid()
    contrast = regions.border_mean("contrast")
    return surface[large], {
        "prior": torch.ones(len(small)),
        "unlike codes log": (unlike + 0.02).log(),
        "unlike codes": unlike,
        "unlike codes and large": unlike * size[small],
        "drift": regions.border_mean("drift").log(),
        "unlike colours": (colours[small] - colours[large]).norm(dim=1).clamp(max=30) / 10,
        "contrast": contrast.clamp(max=15) / 5,
        "crease": regions.border_mean("crease"),
        "hollow": regions.border_mean("hollow"),
        "gap": regions.border_mean("gap"),
        "contact": regions.lengths.log() - size[small] / 2,
        "turn": difference(F.normalize(regions.mean("normal"), dim=1)),
        "flat": regions.mean("normal").norm(dim=1)[small],
        "stands on": regions.border_mean("level") * above * (contrast + 2).log(),
        "off plane": (0.5 * ((shift * plane).sum(1).square() + _form(spread[small], plane)).log()).clamp(max=1),
        "apart": _form(joint.inverse(), shift).sqrt().clamp(max=5),
        "side by side": _form(joint[:, :2, :2].inverse(), shift[:, :2]).sqrt().clamp(max=4),
        "size of smaller": size[small],
        "size of larger": size[large],
        "smaller is surface": surface[small],
        "smaller is thing": thing[small].clamp(-1, 2),
        "smaller is thing and large": thing[small].clamp(-1, 2) * size[small],
    }


def _form(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors[:, :, None] * matrices * vectors[:, None]).sum((1, 2))
