"""Free-text search, among objects and among voxels."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.field.vocabulary import CATEGORIES
from quorum.mapping.naming import category_embeddings, sentence
from quorum.mapping.objects import MapObject
from quorum.models import text_encoder
from quorum.models.text import canonical

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MAX_CHARACTERS = 200
ARTICLES = ("a", "an", "the")
SYNONYM = 0.95  # cosine between two prompts above which they are not rivals
EVIDENCE_NEEDED = 0.07  # in cosines: the evidence that scores MATCH
EVIDENCE_SCALE = 0.04
MATCH = 0.5
POOLING = 0.6
CHUNK = 16384


@dataclass(frozen=True)
class Meaning:
    """A query in the language space."""

    wanted: Tensor  # (w, d): to match any one is enough
    rivals: Tensor  # (r, d): the everyday things that it does not mean

    def scores(self, features: Tensor) -> Tensor:
        """Return how well unit features (n, d) match, in (0, 1); over `MATCH` is a match."""
        fit = (features @ self.wanted.T).amax(1)
        lead = fit - (features @ self.rivals.T).amax(1)
        return ((fit + 2 * lead - EVIDENCE_NEEDED) / EVIDENCE_SCALE).sigmoid()


def phrase(text: str) -> str:
    """Return a query without its case, punctuation and leading article."""
    if len(text) > MAX_CHARACTERS:
        raise QuorumError(f"The query is too long: {len(text)} characters, and the limit is {MAX_CHARACTERS}.")
    words = canonical(text).split()
    if not words:
        raise QuorumError('The query is empty: name something to look for, such as "chair".')
    return " ".join(words[1:] if len(words) > 1 and words[0] in ARTICLES else words)


def meaning(text: str, model: str) -> Meaning:
    words, known = phrase(text), category_embeddings(model)
    query = text_encoder(model).encode([sentence(words)])
    names = [(c.name, *c.also) for c in CATEGORIES]
    exact = torch.tensor([any(re.fullmatch(f"{name}(e?s)?", words) for name in row) for row in names])
    named = torch.tensor([any(f" {name} " in f" {words} " for name in row) for row in names])
    return Meaning(
        torch.cat([query, known[exact]]), known[~exact & ~(named & ~exact.any()) & (known @ query[0] < SYNONYM)]
    )


def voxel_language(world: "Map", voxels: Tensor | slice) -> Tensor:
    """Return the map's best unit language embeddings (m, d) of some voxels."""
    own = F.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=-1)
    features = own.new_zeros(1 + max((thing.id for thing in world.objects), default=0), own.shape[1])
    for thing in world.objects:
        features[thing.id] = thing.feature
    return F.normalize(own.lerp(features[world.members[voxels]], POOLING), dim=-1)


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
    return sorted(matches, key=lambda match: -match[1])
