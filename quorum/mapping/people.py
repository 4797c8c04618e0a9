"""People who stand still. Their clothes differ more from each other than most things do, and are named one by one."""

import torch
from scipy.spatial import KDTree
from torch import Tensor

from quorum.field.vocabulary import CATEGORIES, KINDS
from quorum.mapping.naming import best_categories, turned
from quorum.mapping.regions import Regions, components

LEGS = KINDS["trousers"] | KINDS["footwear"]
BODY = KINDS["person"] | KINDS["clothes"] | LEGS | {"mannequin", "hat", "helmet", "gloves"}
OF_BODY = torch.tensor([category.name in BODY for category in CATEGORIES])
PEOPLE = torch.tensor([category.name in KINDS["people"] for category in CATEGORIES])
REACH = 3.0  # voxel edges between the parts of one person
ASIDE = 1.0  # how far their centres may be from one upright line, in the sum of their radii
SCRAP = 0.25  # share of the voxels
UPRIGHT = 1.5  # height over width


def people(regions: Regions, features: Tensor, points: Tensor, model: str) -> tuple[Regions, Tensor]:
    """Return the partition in which garments and parts of a body that stand on each other are one, and its features.

    A pile is a person if it has a part so named, or if it is upright and has legs and something else.
    `points` (n, 3) are the upright voxels, in edges.
    """
    label, elements = best_categories(features, model)[1], regions.elements()
    parts = (OF_BODY[label] & features.any(1)).nonzero()[:, 0].tolist()
    if len(parts) < 2:
        return regions, features
    clouds = [points[elements[part]] for part in parts]
    plans = torch.stack([cloud[:, :2].mean(0) for cloud in clouds])
    radii = torch.stack([cloud[:, :2].std(0, correction=0).norm() for cloud in clouds]).clamp(min=1)
    links = [
        (a, b)
        for a, b in KDTree(plans.numpy()).query_pairs(2 * ASIDE * float(radii.max()))
        if (plans[a] - plans[b]).norm() < ASIDE * (radii[a] + radii[b]) and _stacked(clouds[a], clouds[b])
    ]
    piles = components(torch.tensor(links).long().view(-1, 2), len(parts))
    groups, persons = torch.arange(len(regions)), []
    for pile in (piles.bincount() > 1).nonzero()[:, 0]:
        own = torch.tensor(parts)[piles == pile]
        names = {CATEGORIES[index].name for index in label[own]}
        spread = torch.cat([points[elements[part]] for part in own]).std(0)
        dressed = names & KINDS["trousers"] and names - LEGS and spread[2] > UPRIGHT * spread[:2].max()
        if dressed or names & KINDS["person"]:
            groups[own] = own[0]
            persons.append(elements[own[0]][0])
    joined = regions.joined(groups)
    features = regions.pooled(features * regions.sizes[:, None], joined)
    for voxel in persons:
        features[joined.of[voxel]] = turned(features[joined.of[voxel]], PEOPLE, model)
    return joined, features


def _stacked(first: Tensor, second: Tensor) -> bool:
    """Return whether two sets of voxels nearly touch, and one is higher or a scrap, as a second person is not."""
    heights = first[:, 2], second[:, 2]
    higher = (heights[0].mean() - heights[1].mean()).abs() > min(z.std(correction=0) for z in heights)
    scrap = min(len(first), len(second)) < SCRAP * max(len(first), len(second))
    return bool(
        (higher or scrap) and KDTree(first.numpy()).query(second.numpy(), distance_upper_bound=REACH)[0].min() < REACH
    )
