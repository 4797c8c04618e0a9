"""Open-vocabulary segmentation of a map, scored by the protocol of RayFronts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from quorum.errors import QuorumError
from quorum.evaluation.semantic_prompts import class_embeddings
from quorum.geometry.similarity import Similarity
from quorum.mapping import Map, search

VOXEL = 0.05  # metres
SHARPNESS = 100.0
CLASS_NEEDS, VOXEL_NEEDS = 0.5, 0.1  # probabilities
BATCH = 10_000  # voxels, in the order of x, among which a class must reach CLASS_NEEDS
NEIGHBOURS = 5
NO_LABEL = -1
SETTINGS = {"without_background": ("wall", "floor", "ceiling", "door", "window"), "with_background": ()}  # left out
FIGURES = ("miou", "fmiou", "acc")


@dataclass(frozen=True, eq=False)
class LabelledCloud:
    """A scene's truth."""

    points: Tensor  # (n, 3) in metres
    labels: Tensor  # (n,) int64: an index in `names`, or NO_LABEL
    names: tuple[str, ...]  # every class of the data set, absent ones too


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The true and the predicted class of each voxel that is scored. Figures are in per cent."""

    cells: Tensor  # (n, 3) int64: positions in units of VOXEL
    truth: Tensor  # (n,) int64: an index in `names`
    predicted: Tensor  # likewise, or NO_LABEL
    names: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """Return `miou`, `fmiou` and `acc`, and under `classes` the figures of each class in the truth."""
        true, predicted, right = (
            labels[labels != NO_LABEL].bincount(minlength=len(self.names)).double()
            for labels in (self.truth, self.predicted, self.truth[self.truth == self.predicted])
        )
        present = true.nonzero()[:, 0]
        iou, recall = 100 * right / (true + predicted - right), 100 * right / true
        return {
            "miou": float(iou[present].mean()),
            "fmiou": float((iou * true)[present].sum() / true.sum()),
            "acc": float(100 * right.sum() / true.sum()),
            "classes": {
                self.names[i]: {"iou": float(iou[i]), "acc": float(recall[i]), "voxels": int(true[i])}
                for i in present.tolist()
            },
        }


def segment_map(world: Map, to_truth: Similarity, truth: LabelledCloud) -> dict[str, Segmentation]:
    """Label a map that `to_truth` places in the scene, in each of the `SETTINGS`."""
    if world.encoder is None:
        raise QuorumError("the map has no embeddings to label: run without `--config geometry`")
    texts = class_embeddings(truth.names, world.encoder)
    points = to_truth.points(world.centres)
    return segment(points, lambda voxels: search.voxel_language(world, voxels), texts, truth)


def segment(
    points: Tensor, language: Callable[[Tensor], Tensor], texts: Tensor, truth: LabelledCloud
) -> dict[str, Segmentation]:
    """Label points (n, 3) in each of the `SETTINGS`, given unit `texts` (classes, d).

    `language` takes indices of points to their embeddings, which need not all fit in memory.
    """
    if not len(points):
        raise QuorumError("the map is empty: no depth was measured")
    cells, members = voxelise(points)
    cosines = []
    for start in range(0, len(cells), BATCH):
        inside = ((members >= start) & (members < start + BATCH)).nonzero()[:, 0]
        sums = torch.zeros(min(BATCH, len(cells) - start), texts.shape[1])
        for chunk in inside.split(BATCH):
            sums.index_add_(0, members[chunk] - start, language(chunk))
        cosines.append(F.normalize(sums, dim=-1) @ texts.T)

    true_cells, true_members = voxelise(truth.points)
    found = KDTree(cells.numpy()).query(true_cells.numpy(), range(1, min(NEIGHBOURS, len(cells)) + 1))[1]
    results = {}
    for setting, left_out in SETTINGS.items():
        asked = torch.tensor([name not in left_out for name in truth.names])
        true = majority(true_members, truth.labels.where(asked[truth.labels], NO_LABEL))
        scored = true != NO_LABEL
        if not scored.any():
            raise QuorumError(f"the truth has no labelled voxel to score {setting.replace('_', ' ')}")
        labels = torch.cat([classify(batch.where(asked, -torch.inf)) for batch in cosines])
        predicted = mode(labels[torch.from_numpy(found)[scored]])
        results[setting] = Segmentation(true_cells[scored], true[scored], predicted, truth.names)
    return results


def voxelise(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the occupied cells (m, 3) of the protocol's grid, in the order of x, and the cell (n,) of each point."""
    indices = (points / VOXEL).round().long().numpy()
    order = np.lexsort(indices.T[::-1])
    ordered = indices[order]
    first = np.r_[True, np.diff(ordered, axis=0).any(1)]
    members = np.empty_like(order)
    members[order] = first.cumsum() - 1
    return torch.from_numpy(ordered[first]), torch.from_numpy(members)


def majority(members: Tensor, labels: Tensor) -> Tensor:
    """Return the commonest label (m,) among each cell's points. NO_LABEL has a vote, and the lowest wins a tie."""
    votes = torch.zeros(int(members.max()) + 1, int(labels.max()) + 2, dtype=torch.int32)
    return votes.index_put_((members, labels + 1), votes.new_ones(()), accumulate=True).argmax(1) - 1


def mode(labels: Tensor) -> Tensor:
    """Return the commonest label (n,) in each row of (n, k), by the rules of `majority`."""
    return majority(torch.arange(len(labels)).repeat_interleave(labels.shape[1]), labels.flatten())


def classify(cosines: Tensor) -> Tensor:
    """Return the class (n,) of each voxel from its cosines (n, classes), among those that some voxel is sure of."""
    probabilities = (SHARPNESS * cosines).softmax(1)
    best, labels = probabilities.where(probabilities.amax(0) >= CLASS_NEEDS, 0).max(1)
    return labels.where(best >= VOXEL_NEEDS, NO_LABEL)
