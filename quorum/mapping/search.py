"""Free-text search, among objects and among voxels."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.mapping.meaning import meaning
from quorum.mapping.naming import INDEX, is_surface, surface_directions
from quorum.mapping.objects import MapObject

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MATCH = 0.5
POOLING = 0.6  # the share of a voxel's embedding that comes from its object
SURFACE_PULL = 0.4  # towards the name of a surface: beside a thing, the field speaks only of the thing
SUPPORT_POWER = 0.1  # lets a well-seen object outrank a scrap that matches a little better
CHUNK = 16384


def voxel_language(world: "Map", voxels: Tensor | slice) -> Tensor:
    """Return the map's best unit language embeddings (m, d) of some voxels: their own, blended with their object's."""
    own = F.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=-1)
    pulls = own.new_zeros(1 + max((thing.id for thing in world.objects), default=0), own.shape[1])
    for thing in world.objects:
        pulls[thing.id] = POOLING / (1 - POOLING) * thing.feature
        if is_surface(thing.label):
            pulls[thing.id] += SURFACE_PULL * surface_directions(str(world.encoder))[INDEX[thing.label]]
    return F.normalize(own + pulls[world.members[voxels]], dim=-1)


def voxel_relevance(world: "Map", text: str) -> Tensor:
    """Return how well each voxel matches the text, (n,) in (0, 1). Over 0.5 is a match."""
    query, chunks = meaning(text, str(world.encoder)), torch.arange(len(world.members)).split(CHUNK)
    return torch.cat([query.scores(voxel_language(world, chunk)) for chunk in chunks])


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
