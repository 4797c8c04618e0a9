"""Bundle adjustment's per-cell work on the native kernels: float32, and without gradients."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from quorum.ba.problem import Embedding, Linearisation, Problem, State
from quorum.native import indices, kernels

# A GPU wants many short runs of cells; a CPU wants few reductions.
CHUNK_CELLS = {"cpu": 1536, "cuda": 256}


def _scene(state: State) -> dict[str, Tensor]:
    disparity = state.disparity.contiguous()
    velocities = disparity.new_zeros(len(state.poses), 6) if state.velocities is None else state.velocities
    return {
        "poses": state.poses.to(disparity.device).contiguous(),
        "velocities": velocities.to(disparity).contiguous(),
        "intrinsics": state.intrinsics.to(disparity.device),
        "disparity": disparity,
        "rays": disparity.new_empty(kernels.RAY_PLANES, *disparity.shape[1:]),
    }


def reproject(state: State, source: ArrayLike, target: ArrayLike) -> Tensor:
    """Return x, y and disparity (edges, 3, h, w) of each source cell in its target.

    Cells behind the target camera land far outside the grid.
    """
    sources, targets = (indices(frames, state.disparity.device) for frames in (source, target))
    out = state.disparity.new_empty(len(sources), 3, *state.disparity.shape[1:])
    kernels.reproject(**_scene(state), source=sources, target=targets, out=out)
    return out


def embedding_corners(field: Tensor, source: ArrayLike, target: ArrayLike, positions: Tensor) -> Tensor:
    """The kernel behind `quorum.ba.embedding_corners`."""
    sources, targets = (indices(frames, field.device) for frames in (source, target))
    out = positions.new_empty(len(sources), kernels.CORNER_PLANES, *positions.shape[2:])
    kernels.corners(field=field.contiguous(), source=sources, target=targets, positions=positions.contiguous(), out=out)
    return out


class Kernels:
    """The fast backend."""

    def __init__(self, problem: Problem, state: State) -> None:
        like, source, embedding = state.disparity, problem.source.numpy(), problem.embedding
        (keyframes, height, width), edges = like.shape, len(source)
        cells, chunk = height * width, CHUNK_CELLS[like.device.type]
        order = np.argsort(source, kind="stable")
        diagonal = like.new_empty(2, keyframes, cells)
        self.out = Linearisation(
            like.new_empty(edges, kernels.LIFTED, kernels.LIFTED, dtype=torch.float64),
            like.new_empty((edges + 2 * keyframes) * problem.free_disparity, 6, cells),
            *diagonal,
        )
        self.arguments: dict[str, Tensor | float] = {
            "source": indices(source, like.device),
            "target": indices(problem.target, like.device),
            "order": indices(order, like.device),
            "starts": indices(np.searchsorted(source[order], np.arange(keyframes + 1)), like.device),
            "matches": problem.matches.contiguous(),
            "information": problem.information.contiguous(),
            "weight": problem.per_cell(problem.weight).contiguous(),
            "alpha": problem.per_cell(problem.alpha).contiguous(),
            "partial": like.new_empty(edges, -(-cells // chunk), kernels.LOCAL_SUMS),
            "blocks": self.out.blocks,
            "coupling": self.out.coupling,
            "diagonal": diagonal,
            "chunk_cells": chunk,
            "free_camera": any(problem.free_camera),
            "free_disparity": problem.free_disparity,
            "precision": problem.sigma**-2,
        }
        if embedding is None or embedding.weight == 0:
            embedding = Embedding(like.new_empty(0, kernels.CORNER_PLANES, height, width), (0, 0), 1.0, 0.0)
        self.arguments |= {
            "corners": embedding.corners.contiguous(),
            "embedding_precision": embedding.sigma**-2,
            "embedding_weight": embedding.weight,
            "tokens_per_cell_x": embedding.tokens[1] / width,
            "tokens_per_cell_y": embedding.tokens[0] / height,
        }

    def linearise(self, state: State) -> Linearisation:
        """Return the normal equations at `state`, in buffers that the next call overwrites."""
        kernels.linearise(**_scene(state), **self.arguments)
        return self.out

    def eliminate(self, coupling: Tensor, variance: Tensor, slope: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
        """Return the Schur complement's block for each pair of couplings."""
        left, right, keyframe = pairs
        out = coupling.new_empty(len(left), 6, 7, dtype=torch.float64)
        kernels.eliminate(
            coupling=coupling, variance=variance, slope=slope, left=left, right=right, keyframe=keyframe, out=out
        )
        return out
