"""What the field takes a surface for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quorum.field.pca import AffineMap
from quorum.field.vocabulary import CATEGORIES
from quorum.mapping.odds import CodeOdds

FLOORS = ("floor", "ground", "road", "pavement", "lawn", "rug", "doormat")
TOPS = ("table", "desk", "kitchen counter", "computer keyboard", "sheet of paper", "mouse pad")
WALLS = ("wall", "door", "window", "building", "framed picture", "poster", "wardrobe", "computer monitor")


def membership(kinds: Sequence[Sequence[str]]) -> Tensor:
    """Return which categories (c, len(kinds)) answer to one of each kind's names, as their own or a broader one."""
    return torch.tensor([[not {c.name, *c.also}.isdisjoint(names) for names in kinds] for c in CATEGORIES]).float()


def floors_and_lying(codes: Tensor, decoder: AffineMap, model: str) -> tuple[Tensor, Tensor]:
    """Return how likely codes (n, k) are to show a floor (n,), and how much likelier to be level than upright (n,)."""
    floors, tops, walls = (CodeOdds(decoder, model)(codes) @ membership([FLOORS, TOPS, WALLS])).T
    return floors, floors + tops - walls
