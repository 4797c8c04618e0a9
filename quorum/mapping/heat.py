"""How well every voxel matches a text, without decoding any of them again."""

from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from quorum.mapping.instances import code_naming
from quorum.mapping.naming import INDEX, category_embeddings, is_surface, surface_directions

if TYPE_CHECKING:
    from quorum.mapping.map import Map

POOLING = 0.6  # the share of a voxel's embedding that comes from its object
SURFACE_PULL = 0.4  # towards the name of a surface: beside a thing, the field speaks only of the thing
LEADERS = 8  # categories that are remembered for each voxel
CHUNK = 2048


@dataclass(frozen=True)
class Index:
    """What no text changes. A voxel's unit embedding is `own` times its decoded code, plus `shared` times a pull."""

    pulls: Tensor  # (1 + the largest id, d)
    own: Tensor  # (n,)
    shared: Tensor  # (n,)
    leaders: Tensor  # (LEADERS, n) int32: the categories that fit best, in order
    fits: Tensor  # (LEADERS, n): their cosines

    def cosines(self, world: "Map", direction: Tensor) -> Tensor:
        """Return the product (n,) of each voxel's embedding with a vector (d,)."""
        decoded = (world.voxels.codes @ (world.decoder.matrix @ direction).half()).float()
        pulled = (self.pulls @ direction).index_select(0, world.members)
        return decoded.add_(world.decoder.offset @ direction).mul_(self.own).addcmul_(pulled, self.shared)

    def best(self, among: Tensor) -> Tensor:
        """Return each voxel's best cosine (n,) with the categories of a mask (c,), or -1 if none of them leads."""
        best, ceilings = torch.full_like(self.own, -1), torch.where(among, 1.0, -1.0)
        for leaders, fits in zip(self.leaders, self.fits, strict=True):
            best.clamp_(min=ceilings.index_select(0, leaders).clamp_(max=fits))
        return best


_indices: WeakKeyDictionary["Map", Index] = WeakKeyDictionary()


def index_of(world: "Map") -> Index:
    """Return a map's index, which is made on first use and lives as long as the map."""
    if world not in _indices:
        _indices[world] = _build(world)
    return _indices[world]


def object_pulls(world: "Map") -> Tensor:
    """Return, by object id, what is added (1 + the largest id, d) to the unit embedding of each of its voxels."""
    pulls = torch.zeros(1 + max((thing.id for thing in world.objects), default=0), len(world.decoder.offset))
    for thing in world.objects:
        pulls[thing.id] = POOLING / (1 - POOLING) * thing.feature
        if is_surface(thing.label):
            pulls[thing.id] += SURFACE_PULL * surface_directions(str(world.encoder))[INDEX[thing.label]]
    return pulls


def _build(world: "Map") -> Index:
    """Take every length and product in the space of the codes, which is a third as large as that of language."""
    matrix, offset, pulls, naming = world.decoder.matrix, world.decoder.offset, object_pulls(world), code_naming(world)
    gram, cross = matrix @ matrix.T, 2 * matrix @ offset
    pull_codes, pull_offsets, pull_squares = pulls @ matrix.T, pulls @ offset, pulls.square().sum(1)
    pull_fits, count = pulls @ category_embeddings(str(world.encoder)).T, len(world.members)
    own, shared = torch.empty(2, count)
    leaders, fits = torch.empty(LEADERS, count, dtype=torch.int32), torch.empty(LEADERS, count)
    for start in range(0, count, CHUNK):
        chunk = slice(start, start + CHUNK)
        codes, members = world.voxels.codes[chunk].float(), world.members[chunk]
        unit = (torch.linalg.vecdot(cross.addmm(codes, gram), codes) + offset @ offset).clamp(min=1e-12).rsqrt()
        along = unit * (torch.linalg.vecdot(pull_codes[members], codes) + pull_offsets[members])
        shared[chunk] = (1 + 2 * along + pull_squares[members]).clamp(min=1e-12).rsqrt()
        own[chunk] = unit * shared[chunk]
        best, categories = pull_fits[members].addcmul_(naming(codes), unit[:, None]).topk(LEADERS)
        leaders[:, chunk], fits[:, chunk] = categories.T, best.T * shared[chunk]
    return Index(pulls, own, shared, leaders, fits)
