"""Surfaces into faces: each wall is one object, and so are the floor and the ceiling."""

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping.naming import INDEX, category_embeddings
from quorum.mapping.regions import Regions, components, totals

MIN_FACE, MIN_CEILING = 0.015, 0.003  # shares of its surface under which a face is a bump; ceilings are glimpsed
LEVEL = 0.8  # the vertical part of a normal that faces up or down
NUDGE = 0.25  # towards the name that a face's slope suggests: about 0.04 in cosine
ROUNDS = 8


def faces(pieces: Regions, regions: Regions, surface: Tensor) -> Regions:
    """Split the regions that a mask (r,) marks where they turn a corner. `pieces` is a finer partition."""
    hosts, normals = pieces.within(regions), pieces.mean("normal")
    heading = torch.complex(normals[:, 0], normals[:, 1])
    square = torch.view_as_complex(totals(torch.view_as_real(pieces.sizes * heading**4), hosts, len(regions)))
    quarter = ((heading.angle() - square.angle()[hosts] / 4) / (torch.pi / 2)).round().long() % 4
    side = torch.where(normals[:, 2].abs() > heading.abs(), 4 + (normals[:, 2] > 0), quarter) * surface[hosts]
    first, second = pieces.pairs.T
    alike = (hosts[first] == hosts[second]) & (side[first] == side[second])
    split = pieces.joined(
        torch.where(surface[hosts], len(regions) + components(pieces.pairs[alike], len(pieces)), hosts)
    )
    for _ in range(ROUNDS):
        small, large = split.within(regions)[split.by_size()].T
        least = torch.where(F.normalize(split.mean("normal"), dim=1)[:, 2] < -LEVEL, MIN_CEILING, MIN_FACE)
        slight = (split.sizes / least)[split.by_size()[:, 0]] < regions.sizes[small]
        split = split.grown(split.lengths * (slight & (small == large)))
    return split


def oriented(features: Tensor, normals: Tensor, model: str) -> Tensor:
    """Return surfaces' unit features (n, d), leaning to wall, floor or ceiling by their mean normals (n, 3).

    Plain plaster looks the same on a wall as on a ceiling.
    """
    kinds = category_embeddings(model)[[INDEX[name] for name in ("wall", "floor", "ceiling")]]
    up = F.normalize(normals, dim=1)[:, 2]
    slopes = torch.stack([up.abs() < 1 - LEVEL, up > LEVEL, up < -LEVEL], 1).float()
    return F.normalize(features + NUDGE * slopes @ (kinds - kinds.mean(0)), dim=1)
