"""Free-text search: evidence per voxel, then clusters."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from quorum.errors import QuorumError
from quorum.field.movability import MOVABILITY, PROMPTS
from quorum.field.pca import AffineMap
from quorum.mapping.objects import MapObject
from quorum.models import text_encoder
from quorum.models.text import canonical

if TYPE_CHECKING:
    from quorum.mapping.map import Map

MAX_CHARACTERS = 200
ARTICLES = ("a", "an", "the")
SYNONYM = 0.9  # cosine between two prompts above which they are not rivals
EVIDENCE_NEEDED = 0.06  # in cosines: the evidence that scores MATCH
EVIDENCE_SCALE = 0.04
MATCH = 0.5
CORE = 0.4  # how far from MATCH towards its cluster's best score a voxel must be to stay in the cluster
LINK = 3.0  # in voxel edges; far surfaces are sampled more sparsely than the voxels
MIN_VOXELS = 3
MIN_SHARE = 0.05  # of the support of the strongest cluster; less is a fragment or an echo of it
SUPPORT_POWER = 0.15  # lets a well-seen object outrank a small patch that matches a little better
CHUNK = 16384


@dataclass(frozen=True)
class Hit:
    """A connected cluster of matching voxels, in the trajectory's frame and units."""

    id: int  # index of its best voxel in `Map.centres`
    label: str  # the text that was asked for
    score: float  # in (0.5, 1); an ordering, not a calibrated probability
    centre: tuple[float, float, float]
    extent: tuple[float, float, float]  # full size along the world's axes

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON values."""
        return asdict(self) | {"centre": list(self.centre), "extent": list(self.extent)}


def prompt(text: str) -> str:
    """Return the sentence that a query is embedded as."""
    if len(text) > MAX_CHARACTERS:
        raise QuorumError(f"The query is too long: {len(text)} characters, and the limit is {MAX_CHARACTERS}.")
    words = canonical(text).split()
    if not words:
        raise QuorumError('The query is empty: name something to look for, such as "chair".')
    if len(words) > 1 and words[0] in ARTICLES:
        del words[0]
    return "a photo of a " + " ".join(words)


def voxel_language(world: "Map", voxels: Tensor | slice) -> Tensor:
    """Return the map's best unit language embeddings (m, d) of some voxels."""
    return torch.nn.functional.normalize(world.decoder(world.voxels.codes[voxels].float()), dim=-1)


def voxel_relevance(world: "Map", text: str) -> Tensor:
    """Return how well each voxel matches the text, (n,) in (0, 1). Over 0.5 is a match."""
    return relevance(world.voxels.codes, world.decoder, *embed(text, str(world.encoder)))


def find_objects(world: "Map", text: str) -> list[tuple[MapObject, float]]:
    """TO BE WRITTEN. Return the objects that match a description, best first, with scores in (0.5, 1]."""
    return []


def embed(text: str, model: str) -> tuple[Tensor, Tensor]:
    """Return the embeddings of a query (d,) and of the everyday things (m, d) that it competes with."""
    query = text_encoder(model).encode([prompt(text)])[0]
    vocabulary = text_encoder(model).encode_cached(PROMPTS)
    named = torch.tensor([f" {name} " in f" {canonical(text)} " for name in MOVABILITY])  # "book" in "a blue book"
    return query, vocabulary[~named & (vocabulary @ query < SYNONYM)]


def relevance(codes: Tensor, decoder: AffineMap, query: Tensor, rivals: Tensor) -> Tensor:
    """Return how well each code (n, k) matches the query, in (0, 1); over `MATCH` is a match.

    The evidence is the cosine with the query plus its lead over the best rival. Cosine alone lets a keyboard pass for
    a piano, and the lead alone lets a blank wall pass for anything.
    """
    texts = torch.cat([query[None], rivals])
    evidence = []
    for chunk in codes.split(CHUNK):
        language = decoder(chunk.float())
        cosines = language @ texts.T / language.norm(dim=1, keepdim=True)
        evidence.append(2 * cosines[:, 0] - cosines[:, 1:].amax(1))
    return ((torch.cat(evidence) - EVIDENCE_NEEDED) / EVIDENCE_SCALE).sigmoid()


def find_hits(label: str, scores: Tensor, centres: Tensor, sightings: Tensor, voxel_size: float) -> list[Hit]:
    """Return the clusters of matching voxels, best first."""
    clusters = []
    for region in _connected((scores > MATCH).nonzero()[:, 0], centres, LINK * voxel_size):
        # Language tokens bleed past an object's outline and would join it to its neighbours.
        core = region[scores[region] >= MATCH + CORE * (scores[region].max() - MATCH)]
        clusters += _connected(core, centres, LINK * voxel_size)
    weights = (scores - MATCH) * sightings.sqrt()
    supports = [float(weights[cluster].sum()) for cluster in clusters]
    strongest = max(supports, default=0.0)
    hits = []
    for cluster, support in zip(clusters, supports, strict=True):
        if support < MIN_SHARE * strongest:
            continue
        points, shares = centres[cluster], weights[cluster] / support
        score = MATCH + float(shares @ scores[cluster] - MATCH) * (support / strongest) ** SUPPORT_POWER
        x, y, z = (shares @ points).tolist()
        dx, dy, dz = (points.amax(0) - points.amin(0) + voxel_size).tolist()
        best = int(cluster[scores[cluster].argmax()])
        hits.append(Hit(best, label, score, (x, y, z), (dx, dy, dz)))
    return sorted(hits, key=lambda hit: -hit.score)


def _connected(voxels: Tensor, centres: Tensor, radius: float) -> list[Tensor]:
    """Split voxel indices into connected groups, dropping those under `MIN_VOXELS`."""
    if len(voxels) < MIN_VOXELS:
        return []
    pairs = KDTree(centres[voxels].numpy()).query_pairs(radius, output_type="ndarray")
    graph = coo_array((torch.ones(len(pairs)).numpy(), (pairs[:, 0], pairs[:, 1])), shape=(len(voxels),) * 2)
    labels = torch.from_numpy(connected_components(graph, directed=False)[1])
    groups = voxels[labels.argsort(stable=True)].split(labels.bincount().tolist())
    return [group for group in groups if len(group) >= MIN_VOXELS]
