"""Second thoughts, once instances have names: pieces of one thing join, and things lost in a surface come out."""

from typing import TYPE_CHECKING

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.mapping.instances import language
from quorum.mapping.naming import SURFACES, category_embeddings, category_odds, topics
from quorum.mapping.regions import Regions, components

if TYPE_CHECKING:
    from quorum.mapping.map import Map

KIN, SPILT = 0.7, 0.6  # cosines between topics
SURPRISE = 0.025  # by which a patch must fit its own category better than that of its instance
CLEAR = 0.085  # cosine with a category that is more than a guess
SEEN, DISTINCT = 0.075, 0.012
SOLID = 15
NEARBY = 8
SLACK = 1.0  # in voxel edges, around a region's bounds
INSIDE = 0.6  # share of a piece that must lie over, under or within its whole
CRUMB = 0.15  # share of a neighbour's size under which a piece of the same kind is no second thing


def overlooked(pieces: Regions, parts: Regions, found: Regions, world: "Map") -> tuple[Regions, Tensor]:
    """Return a partition finer than `found`, and those of its regions that may be things of their own, likeliest first.

    These are the `parts` that joined on weak evidence, and patches that answer to another name than their instance,
    as those of a white clock on a white wall do.
    """
    model, hosts = str(world.encoder), pieces.within(found)
    words, named = language(pieces, world), language(found, world)
    fit, surprise = _surprise(words, named[hosts], model)
    odd = (surprise > SURPRISE) & (fit > CLEAR) & ~_spilt(pieces, words, found, named, model)
    first, second = pieces.pairs.T
    kinds, part = topics(words, model), pieces.within(parts)
    alike = odd[first] & odd[second] & (hosts[first] == hosts[second]) & ((kinds[first] * kinds[second]).sum(1) > KIN)
    finer = pieces.joined(torch.where(odd, len(parts) + components(pieces.pairs[alike], len(pieces)), part))
    hosts = finer.within(found)
    largest = finer.sizes.new_zeros(len(found)).scatter_reduce_(0, hosts, finer.sizes, "amax")
    surprise = _surprise(language(finer, world), named[hosts], model)[1]
    promise = (surprise + SURPRISE) * finer.sizes.clamp(max=100).sqrt() * (finer.sizes < largest[hosts])
    return finer, promise.argsort(descending=True, stable=True)[: int((promise > 0).sum())]


def apart(finer: Regions, features: Tensor, found: Regions, world: "Map") -> Tensor:
    """Return which regions (r,) of a finer partition are, by their features, clearly not what their instance is."""
    model, named = str(world.encoder), language(found, world)
    fit, surprise = _surprise(features, named[finer.within(found)], model)
    return (fit > SEEN) & (surprise > DISTINCT) & ~_spilt(finer, features, found, named, model)


def _surprise(features: Tensor, hosts: Tensor, model: str) -> tuple[Tensor, Tensor]:
    """Return how well features (n, d) fit any thing, and by how much that beats all surfaces and their hosts' label."""
    known = category_embeddings(model)
    cosines = features @ known.T
    fit, theirs = cosines[:, ~SURFACES].amax(1), cosines.gather(1, (hosts @ known.T).argmax(1, keepdim=True))[:, 0]
    return fit, fit - theirs.maximum(cosines[:, SURFACES].amax(1))


def _spilt(regions: Regions, features: Tensor, found: Regions, named: Tensor, model: str) -> Tensor:
    """Return which regions (r,) only repeat a nearby instance: language spills around a thing, onto what is behind."""
    centres = found.mean("point").numpy()
    near = KDTree(centres).query(regions.mean("point").numpy(), range(1, min(2 * NEARBY, len(found)) + 1))[1]
    theirs = topics(named, model) * (found.sizes[:, None] >= SOLID)
    kinds = topics(features, model)
    return torch.stack([(theirs[column] * kinds).sum(1) > SPILT for column in near.T]).any(0)


def wholes(regions: Regions, features: Tensor, points: Tensor, model: str) -> Tensor:
    """Return a number (r,) for each region, shared by the pieces of one thing. `points` are upright, in voxel edges.

    Pieces of one kind are one thing if one is above or within the other, as a lamp's shade and its foot. Side by side
    they stay two, unless one is a crumb.
    """
    count, centres = len(regions), regions.mean("point").numpy()
    near = torch.from_numpy(KDTree(centres).query(centres, range(1, min(NEARBY, count) + 1))[1])
    loose = torch.stack([torch.arange(count)[:, None].expand_as(near), near], -1).flatten(0, 1)
    pairs = torch.cat([regions.by_size(), loose[regions.sizes[loose[:, 0]] < regions.sizes[loose[:, 1]]]])
    kinds = topics(features, model)
    surface, elements = category_odds(features, model) @ SURFACES.float() > 0.5, regions.elements()
    kinship = kinds[pairs].prod(1).sum(1)
    chosen: dict[int, int] = {}  # one whole for each piece, or a crumb could tie two chairs together
    for index in kinship.argsort(descending=True, stable=True)[: int((kinship > KIN).sum())].tolist():
        (small, large), touching = pairs[index].tolist(), index < len(regions.pairs)
        crumb = regions.sizes[small] < CRUMB * regions.sizes[large]
        if surface[large]:
            belongs = touching  # `faces` parts them again at corners
        else:
            axes = 2 if touching else 3
            inside = _inside(points[elements[small], :axes], points[elements[large], :axes])
            belongs = (touching and crumb) or inside > INSIDE
        if belongs:
            chosen.setdefault(small, large)
    return components(torch.tensor(list(chosen.items()), dtype=torch.int64).view(-1, 2), count)


def _inside(points: Tensor, others: Tensor) -> float:
    """Return the share of points that are within the bounds of others, taken along their principal axes."""
    centred = others - others.mean(0)
    axes = torch.eye(points.shape[1])
    axes[:2, :2] = torch.linalg.eigh(centred[:, :2].T @ centred[:, :2])[1]
    ours, theirs = points @ axes, others @ axes
    return float(((ours > theirs.amin(0) - SLACK) & (ours < theirs.amax(0) + SLACK)).all(1).float().mean())
