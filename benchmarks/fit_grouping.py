"""Fit the `WEIGHTS` of quorum/mapping/instances.py to the true instances of rendered rooms.

python benchmarks/fit_grouping.py RUN ROOM [RUN ROOM]...

ROOM is a still room with objects.json and an instance image for each frame. Give runs both with and without true depth.
The examples are the borders that grouping meets with its present weights, so paste the result in and run it again until
it settles. A weight of 0 stays 0.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import quorum
from quorum.mapping import Map
from quorum.mapping.frame import level_axes
from quorum.mapping.instances import LIKELY, SURE, WEIGHTS, code_naming, cues, instances, surface_odds
from quorum.mapping.patches import patches
from quorum.mapping.regions import totals
from quorum.mapping.sightings import located, sampled

SURFACES = ("wall", "floor", "ceiling")
ON_SURFACE = 0.015  # relative difference in depth at which a view's vote counts half
LARGEST, SURFACE_SIZE = 600, 300  # voxels: a border counts by the share of its thing that is at stake
CORNER_SIZE = 100  # voxels of a wall from which a turn is a corner; all walls have one id
RIDGE, STEPS = 2e-4, 10


def true_ids(world: Map, room: Path) -> Tensor:
    """Return the id (n,) that most views show at each voxel."""
    files = sorted((room / "instance").iterdir(), key=lambda path: float(path.stem))
    count = 1 + max(truth["id"] for truth in json.loads((room / "objects.json").read_text()))
    votes = torch.zeros(len(world.members), count)
    for view in torch.arange(len(world.views))[:, None]:
        ids = cv2.imread(str(files[int(world.views.frames[view])]), cv2.IMREAD_UNCHANGED).astype(np.int64)
        places, depth, inside = located(world, world.centres, view)
        error = sampled(world.views.disparity, view, places) * depth - 1
        shown = sampled(torch.from_numpy(ids)[None], 0 * view, places)
        votes.scatter_add_(1, shown.T, (inside / (1 + (error / ON_SURFACE) ** 4)).nan_to_num().T)
    return votes.argmax(1)


def examples(world: Map, room: Path) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield, for each stage of grouping, the borders' cues (e, 2k), whether they are within one thing, and weights."""
    ids, truths = true_ids(world, room), json.loads((room / "objects.json").read_text())
    sizes = ids.bincount().clamp(max=LARGEST)
    flat = torch.isin(torch.arange(len(sizes)), torch.tensor([t["id"] for t in truths if t["class"] in SURFACES]))
    regions = patches(world, level_axes(world.ground, world.views.T_world_camera))
    for level in (*SURE, *LIKELY):
        surface, known = cues(regions, surface_odds(regions, code_naming(world)))
        pairs = regions.by_size()
        small, large = totals(F.one_hot(ids).float(), regions.of, len(regions)).argmax(1)[pairs].T
        at_stake = regions.sizes[pairs[:, 0]]
        corner = (small == large) & flat[small] & (known["turn"] > 0.5) & (at_stake > CORNER_SIZE)
        weights = (at_stake / sizes[small].where(~flat[small], SURFACE_SIZE)).clamp(max=3) ** 0.75
        values = torch.stack([known[name] for name in WEIGHTS], 1)
        both = values[:, :, None] * torch.stack([1 - surface, surface], 1)[:, None]
        yield both.flatten(1), small == large, weights * ~corner * (small > 0) * (large > 0)
        regions = instances(regions, world, [level])


def fit(values: Tensor, same: Tensor, weights: Tensor) -> Tensor:
    """Return the coefficients of a weighted logistic regression, by Newton's method."""
    values, weights = values.double(), weights.double() / weights.sum()
    ridge, result = RIDGE * values.std(0).clamp(min=0.1).square(), values.new_zeros(values.shape[1])
    for _ in range(STEPS):
        odds = (values @ result).sigmoid()
        curvature = (values.T * (weights * odds * (1 - odds))) @ values + ridge.diag()
        result -= torch.linalg.solve(curvature, values.T @ (weights * (odds - same.double())) + ridge * result)
    return result


def main(arguments: list[str]) -> None:
    if not arguments or len(arguments) % 2:
        sys.exit(__doc__)
    pairs = zip(arguments[::2], arguments[1::2], strict=True)
    found = [batch for run, room in pairs for batch in examples(quorum.load(run).map, Path(room))]
    values, same, weights = map(torch.cat, zip(*found, strict=True))
    table = torch.tensor(list(WEIGHTS.values())).double()
    table[table != 0] = fit(values[:, table.flatten() != 0], same, weights)
    for name, (thing, surface) in zip(WEIGHTS, table.tolist(), strict=True):
        print(f'    "{name}": ({thing:.2f}, {surface:.2f}),')


if __name__ == "__main__":
    main(sys.argv[1:])
