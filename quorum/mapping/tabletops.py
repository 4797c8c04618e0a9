"""Small things on tables. They have little depth of their own, and the field names them after what they stand on."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.mapping.blobs import Blob, salient
from quorum.mapping.crops import embed_crops
from quorum.mapping.instances import voxels_language
from quorum.mapping.looks import SMALL_WEIGHT, VIEWS, Looks
from quorum.mapping.naming import SURFACES, best_categories, centred_embeddings, kinship
from quorum.mapping.regions import elements
from quorum.mapping.wholes import FRAMES

if TYPE_CHECKING:
    from quorum.mapping.map import Map

TABLES = frozenset().union(*(KINDS[name] for name in ("table", "desk", "cabinet", "kitchen counter", "nightstand")))
SUPPORTS = torch.tensor([category.name in TABLES for category in CATEGORIES])
UPPER, SUNK = 0.7, 0.7  # a top begins this many voxel edges under this quantile of its table's heights
REACH = 4.0  # voxel edges from the top
CROPS, KEYFRAMES_PER_CROP = 90, 3
SPILL = 0.7  # how much of the table is taken out of a thing's feature
FIT, FIT_PER_VIEW = 0.085, 0.007  # the cosine with its category that a thing needs, less for each crop
TAKEN = 0.25  # share of its voxels that may be another small thing's
RIM, ENCLOSED = 2.0, 0.75  # voxel edges around a blob, and the share of that in one object which makes it a part
MOST = 0.4  # share of an object from which a blob is that object


def with_small_things(looks: Looks, world: "Map", features: Tensor, up: Tensor) -> tuple["Map", Tensor]:
    """Return the map and the features (k, d) of its `members`, with what stands out on tables as further members."""
    model, budget = str(world.encoder), CROPS + len(world.views) // KEYFRAMES_PER_CROP
    label, sizes = best_categories(features, model)[1], world.members.bincount()
    table = _table_under(world, SUPPORTS[label] & features.any(1), up)
    members, found, tree = world.members.clone(), [features], KDTree(world.centres.numpy())
    for sightings in salient(world, looks.footage, (table >= 0) & ~FRAMES[label][world.members]):
        voxels = torch.cat([blob.voxels for blob in sightings[:VIEWS]])
        host = world.members[voxels].mode().values
        part = not SUPPORTS[label[host]] and bool(features[host].any())  # it may be a piece of something known
        if (part and _of_host(world, tree, voxels.unique(), host, sizes[host])) or (
            members[voxels] >= len(features)
        ).float().mean() > TAKEN:
            continue
        if budget <= 0:
            break
        under = host if SUPPORTS[label[host]] else table[voxels][table[voxels] >= 0].mode().values
        dense, spill = voxels_language(world, voxels), centred_embeddings(model)[label[under]]
        known = kinship(model)[label[host]] & part & ~SURFACES
        crops = _cropped(looks, sightings[:1])
        if not known[best_categories(_feature(dense, crops, spill), model)[1]]:
            crops = torch.cat([crops, _cropped(looks, sightings[1:VIEWS])])
        budget -= len(crops)
        fit, name = best_categories(feature := _feature(dense, crops, spill), model)
        if fit > FIT - FIT_PER_VIEW * len(crops) and not (known | SURFACES | SUPPORTS)[name]:
            members[voxels] = len(features) + len(found) - 1
            found.append(feature)
    return replace(world, members=members), torch.cat(found)


def _table_under(world: "Map", tables: Tensor, up: Tensor) -> Tensor:
    """Return for each voxel (n,) the member, of those that a mask (k,) marks, whose top it is on or over; or -1."""
    points, found = world.centres / world.voxel_size, torch.full_like(world.members, -1)
    heights, levels, groups = points @ up, torch.full((len(tables),), torch.inf), elements(world.members, len(tables))
    for number in tables.nonzero()[:, 0]:
        levels[number] = heights[groups[number]].quantile(UPPER) - SUNK
    tops = (heights >= levels[world.members]).nonzero()[:, 0]
    nearest = torch.from_numpy(KDTree(points[tops].numpy()).query(points.numpy(), distance_upper_bound=REACH)[1])
    near = nearest < len(tops)
    found[near] = world.members[tops[nearest[near]]]
    return found.where(heights >= levels[found], -1)


def _of_host(world: "Map", tree: KDTree, voxels: Tensor, host: Tensor, size: Tensor) -> bool:
    """Return whether some voxels are most of an object of some size, or lie within it as a picture does on a cover."""
    near = tree.query_ball_point(world.centres[voxels].numpy(), RIM * world.voxel_size)
    rim = torch.tensor(sorted(set().union(*near) - set(voxels.tolist()))).long()
    return bool(len(voxels) > MOST * size or (world.members[rim] == host).sum() > ENCLOSED * len(rim))


def _cropped(looks: Looks, blobs: list[Blob]) -> Tensor:
    camera, frames = looks.footage.camera, looks.world.views.frames
    shots = ((looks.footage.images[int(frames[blob.view])], blob.mask(camera.height, camera.width)) for blob in blobs)
    return embed_crops(looks.encoder, shots)


def _feature(dense: Tensor, crops: Tensor, table: Tensor) -> Tensor:
    """Return the blend (1, d) of a thing's voxels (1, d) and crops (n, d), with less of a table's direction (d,)."""
    blend = F.normalize(dense + SMALL_WEIGHT * F.normalize(crops.sum(0), dim=0), dim=1)
    return F.normalize(blend - SPILL * (blend @ table).clamp(min=0) * table, dim=1)
