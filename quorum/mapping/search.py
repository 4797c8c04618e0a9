"""Free-text search, among objects and among voxels."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping.heat import index_of, object_pulls
from quorum.mapping.meaning import meaning
from quorum.mapping.objects import MapObject

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MATCH = 0.5
SUPPORT_POWER = 0.1  # lets a well-seen object outrank a scrap that matches a little better


def voxel_language(world: "Map", voxels: Tensor | slice) -> Tensor:
    """Return the map's best unit language embeddings (m, d) of some voxels: their own, blended with their object's."""
    own = F.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=-1)
    return F.normalize(own + object_pulls(world)[world.members[voxels]], dim=-1)


def voxel_relevance(world: "Map", text: str) -> Tensor:
    """Return how well each voxel matches the text, (n,) in (0, 1). Over 0.5 is a match."""
    query, index = meaning(text, str(world.encoder)), index_of(world)
    # A category that is not among a voxel's leaders fits no better than the last of them, and seldom decides.
    rival = index.best(~query.meant).maximum(index.fits[-1])
    plain = 0 if query.plain is None else index.cosines(world, query.plain)
    return query.weighed(index.cosines(world, query.words), index.best(query.meant), rival, plain)


def find_objects(world: "Map", text: str) -> list[tuple[MapObject, float]]:
    """Return the objects that match a description, best first, with scores in (0.5, 1]."""
    query = meaning(text, str(world.encoder))
    if not world.objects:
        return []
    scores = query.scores(torch.stack([thing.feature for thing in world.objects])).tolist()
    matches = [(thing, score) for thing, score in zip(world.objects, scores, strict=True) if score > MATCH]
    sightings = world.members.bincount(world.voxels.sightings.float(), 1 + max(thing.id for thing in world.objects))
    most = max((float(sightings[thing.id]) for thing, _ in matches), default=0.0)

    def tempered(thing: MapObject, score: float) -> float:
        seen = float(sightings[thing.id])
        return MATCH + (score - MATCH) * (seen / most) ** SUPPORT_POWER if seen else score  # movers have no voxels

    return sorted(((thing, tempered(thing, score)) for thing, score in matches), key=lambda match: -match[1])
