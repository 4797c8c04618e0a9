"""Second thoughts, once instances have names: things lost in others come out, and the pieces of one thing join."""

from typing import TYPE_CHECKING

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.mapping.boxes import TRIM
from quorum.mapping.instances import language
from quorum.mapping.naming import SURFACES, best_categories, category_embeddings, kinship
from quorum.mapping.regions import Regions, components

if TYPE_CHECKING:
    from quorum.mapping.map import Map

# Cosines between a feature and a category.
CLEAR, SURPRISE = 0.09, 0.02  # that a patch needs with its own, and by which that must beat its instance's
SEEN, DISTINCT = 0.07, 0.008  # the same, once there is a crop
SOLID = 15  # voxels of an instance whose name can spill
NEARBY = 8  # instances
SLACK = 1.5  # in voxel edges, around a region's bounds
INSIDE = 0.6  # share of a piece that must lie over, under or within its whole
CRUMB = 0.4  # share of a like neighbour's width, or of their joint height, under which a piece is no second thing
SPECK = 0.2  # share of its radius, for a piece that only lies near
FLAT = 0.3  # thickness over width
# The sky in a window and the dog in a painting are not in the room.
FRAMES = torch.tensor([c.name in KINDS["picture"] | KINDS["display"] | {"window", "mirror"} for c in CATEGORIES])


def overlooked(pieces: Regions, parts: Regions, found: Regions, world: "Map") -> tuple[Regions, Tensor]:
    """Return a partition finer than `found`, and those of its regions that may be objects, the likeliest first.

    These are the `parts` that joined on weak evidence, and patches that answer to another name than their instance,
    as those of a white clock on a white wall do.
    """
    words, hosts = language(pieces, world), pieces.within(found)
    fit, label = best_categories(words, str(world.encoder))
    odd = (fit > CLEAR) & (_surprise(pieces, words, found, world) > SURPRISE) & ~_spilt(pieces, label, found, world)
    first, second = pieces.pairs.T
    kin = kinship(str(world.encoder))[label[first], label[second]]
    alike = pieces.pairs[odd[first] & odd[second] & (hosts[first] == hosts[second]) & kin]
    finer = pieces.joined(torch.where(odd, len(parts) + components(alike, len(pieces)), pieces.within(parts)))

    hosts = finer.within(found)
    largest = finer.sizes.new_zeros(len(found)).scatter_reduce_(0, hosts, finer.sizes, "amax")
    surprise = _surprise(finer, language(finer, world), found, world)
    promise = (surprise / SURPRISE).clamp(max=1).exp() * finer.sizes.clamp(max=4 * SOLID)
    promise *= finer.sizes < largest[hosts]
    return finer, promise.argsort(descending=True, stable=True)[: int((promise > 0).sum())]


def apart(finer: Regions, features: Tensor, found: Regions, world: "Map") -> Tensor:
    """Return which regions (r,) of a finer partition are, by their features, clearly not what their instance is."""
    fit, label = best_categories(features, str(world.encoder))
    return (fit > SEEN) & (_surprise(finer, features, found, world) > DISTINCT) & ~_spilt(finer, label, found, world)


def wholes(regions: Regions, features: Tensor, points: Tensor, model: str) -> tuple[Regions, Tensor]:
    """Return the partition in which the pieces of one object are one, and its features.

    Pieces of one kind are one thing if one is above or within the other, as a lamp's shade and its foot. Side by side
    they stay two, unless one is far narrower or lower. `points` (n, 3) are the upright voxels, in edges.
    """
    near = _nearest(regions, regions, NEARBY)
    loose = torch.stack([torch.arange(len(regions))[:, None].expand_as(near), near], -1).flatten(0, 1)
    pairs = torch.cat([regions.by_size(), loose[regions.sizes[loose[:, 0]] < regions.sizes[loose[:, 1]]]])
    label, elements = best_categories(features, model)[1], regions.elements()
    kin = kinship(model)[label[pairs[:, 0]], label[pairs[:, 1]]].nonzero()[:, 0]
    likeness = features[pairs[kin]].prod(1).sum(1)
    chosen: dict[int, int] = {}  # one whole for each piece, or a crumb could tie two chairs together
    for index in kin[likeness.argsort(descending=True, stable=True)].tolist():
        (small, large), touching = pairs[index].tolist(), index < len(regions.pairs)
        if small in chosen:
            continue
        if SURFACES[label[large]]:
            belongs = touching  # they are parted again at corners
        else:
            belongs = _piece_of(points[elements[small]], points[elements[large]], touching)
        if belongs:
            chosen[small] = large
    weights, both_ways = regions.sizes.clone(), torch.cat([regions.pairs, regions.pairs.flip(1)])
    for shown, frame in both_ways[FRAMES[label[both_ways[:, 1]]] & ~FRAMES[label[both_ways[:, 0]]]].tolist():
        outline = points[elements[frame]]
        thickness, width = torch.linalg.eigvalsh(outline[:, :2].T.cov(correction=0))
        if thickness < FLAT**2 * width and _inside(points[elements[shown]], outline):
            chosen[shown], weights[shown] = frame, weights[shown].minimum(weights[frame] / 4)
    joined = regions.joined(components(torch.tensor(list(chosen.items())).long().view(-1, 2), len(regions)))
    return joined, regions.pooled(features * weights[:, None], joined)


def _surprise(regions: Regions, features: Tensor, found: Regions, world: "Map") -> Tensor:
    """Return by how much (r,) regions fit some other category better than their instance's and its kin."""
    model = str(world.encoder)
    theirs = kinship(model)[best_categories(language(found, world), model)[1][regions.within(found)]]
    cosines = features @ category_embeddings(model).T
    return cosines.masked_fill(theirs, -1).amax(1) - cosines.masked_fill(~theirs, -1).amax(1)


def _spilt(regions: Regions, label: Tensor, found: Regions, world: "Map") -> Tensor:
    """Return which regions (r,) only repeat a nearby thing: language spills around a thing, onto the surface behind."""
    model, near = str(world.encoder), _nearest(regions, found, 2 * NEARBY)
    theirs = best_categories(language(found, world), model)[1]
    spilling = (found.sizes >= SOLID) & ~SURFACES[theirs]
    behind = SURFACES[theirs[regions.within(found)]]
    return behind & (kinship(model)[label[:, None], theirs[near]] & spilling[near]).any(1)


def _nearest(regions: Regions, others: Regions, count: int) -> Tensor:
    """Return the others (r, count or fewer) whose centres are nearest to each region's."""
    tree = KDTree(others.mean("point").numpy())
    return torch.from_numpy(tree.query(regions.mean("point").numpy(), range(1, min(count, len(others)) + 1))[1])


def _piece_of(piece: Tensor, whole: Tensor, touching: bool) -> bool:
    """Return whether voxels (m, 3) belong to more voxels of their kind (n, 3), rather than being a second thing."""
    if touching:
        narrow = piece[:, :2].std(0, correction=0).norm() < CRUMB * whole[:, :2].std(0, correction=0).norm()
        (foot, top), (base, summit) = (
            points[:, 2].quantile(torch.tensor([TRIM, 1 - TRIM])) for points in (piece, whole)
        )
        level = (top.minimum(summit) - foot.maximum(base) + SLACK) / (top.maximum(summit) - foot.minimum(base) + SLACK)
        return bool(narrow or level < CRUMB) or _inside(piece[:, :2], whole[:, :2])
    own, reach = (float(points.std(0, correction=0).norm()) for points in (piece, whole))
    # Errors of depth throw specks off a thing, and cut thin legs from it.
    return _inside(piece, whole, SLACK + reach * (own < reach * torch.tensor([SPECK, SPECK, CRUMB])))


def _inside(points: Tensor, others: Tensor, slack: Tensor | float = SLACK) -> bool:
    """Return whether most points are within the bounds of others, taken along their level principal axes."""
    centred = others - others.mean(0)
    axes = torch.eye(points.shape[1])
    axes[:2, :2] = torch.linalg.eigh(centred[:, :2].T @ centred[:, :2])[1]
    low, high = (others @ axes).quantile(torch.tensor([TRIM, 1 - TRIM]), 0)
    return bool(((points @ axes > low - slack) & (points @ axes < high + slack)).all(1).float().mean() > INSIDE)
