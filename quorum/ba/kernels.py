"""Bundle adjustment's per-cell work on the native kernels: float32, and without gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from quorum.ba import sparsity
from quorum.ba.problem import Embedding, Linearisation, Problem, State
from quorum.native import Call, Scattered, kernels

# A GPU wants many short runs of cells; a CPU wants few reductions.
CHUNK_CELLS = {"cpu": 1024, "cuda": 256}


def _scene(state: State) -> dict[str, Any]:
    disparity = state.disparity.contiguous()
    velocities = disparity.new_zeros(len(state.poses), 6) if state.velocities is None else state.velocities
    return {
        "poses": state.poses.to(disparity.device).contiguous(),
        "velocities": velocities.to(disparity).contiguous(),
        "intrinsics": state.intrinsics.to(disparity.device),
        "disparity": disparity,
        "rays": disparity.new_empty(kernels.RAY_PLANES, *disparity.shape[1:]),
        "stride": state.stride,
    }


def reproject(state: State, source: ArrayLike, target: ArrayLike) -> Tensor:
    """Return x, y and disparity (edges, 3, h, w) of each source cell in its target.

    Cells behind the target camera land far outside the grid.
    """
    sources, targets = (sparsity.numbers(frames, state.disparity.device) for frames in (source, target))
    out = state.disparity.new_empty(len(sources), 3, *state.disparity.shape[1:])
    kernels.reproject(**_scene(state), source=sources, target=targets, out=out)
    return out


def embedding_corners(
    field: Tensor | Sequence[Tensor], source: ArrayLike, target: ArrayLike, positions: Tensor
) -> Tensor:
    """The kernel behind `quorum.ba.embedding_corners`."""
    frames = Scattered(list(field))
    sources, targets = (sparsity.numbers(side, frames.device) for side in (source, target))
    gram = positions.new_empty(*frames.shape[:3], kernels.NEIGHBOURS)
    out = positions.new_empty(len(sources), kernels.CORNER_PLANES, *positions.shape[2:])
    kernels.corners(field=frames, source=sources, target=targets, positions=positions.contiguous(), gram=gram, out=out)
    return out


def _grids(value: Tensor | float, problem: Problem) -> Tensor:
    """Return a value per cell as one grid for each edge, or as one for all if it is a number."""
    if isinstance(value, Tensor):
        edges, _, height, width = problem.matches.shape
        return value.to(problem.matches).expand(edges, height, width).contiguous()
    return problem.matches.new_full((1, *problem.matches.shape[2:]), value)


def linearise_arguments(problem: Problem, state: State) -> tuple[dict[str, Any], Linearisation]:
    """Return all that the kernel `linearise` takes but the edges' indices, and the buffers that it fills."""
    like, embedding, edges = state.disparity, problem.embedding, problem.source.shape[0]
    keyframes, height, width = like.shape
    cells, chunk = height * width, CHUNK_CELLS[like.device.type]
    diagonal = like.new_empty(2, keyframes, cells)
    out = Linearisation(
        like.new_empty(edges, kernels.LIFTED, kernels.LIFTED, dtype=torch.float64),
        like.new_empty((edges + 2 * keyframes) * problem.free_disparity, 6, cells),
        *diagonal.unbind(),
    )
    if embedding is not None and state.stride != 1:
        raise ValueError("the embedding term needs every cell, so the stride must be 1")
    if embedding is None or embedding.weight <= 0:
        embedding = Embedding(like.new_empty(0, kernels.CORNER_PLANES, height, width), (0, 0), 1.0, 0.0)
    return {
        **_scene(state),
        "matches": problem.matches.contiguous(),
        "information": problem.information.contiguous(),
        "weight": _grids(problem.weight, problem),
        "alpha": _grids(problem.alpha, problem),
        "corners": embedding.corners.contiguous(),
        "partial": like.new_empty(edges, -(-cells // chunk), kernels.LOCAL_SUMS),
        "blocks": out.blocks,
        "coupling": out.coupling,
        "diagonal": diagonal,
        "jacobian": 12 if any(problem.free_camera[1:]) else 7 if problem.free_camera[0] else 6,
        "has_rays": False,
        "chunk_cells": chunk,
        "free_disparity": bool(problem.free_disparity),
        "embedded": bool(embedding.weight > 0),
        "precision": problem.sigma**-2,
        "embedding_precision": embedding.sigma**-2,
        "embedding_weight": embedding.weight,
        "tokens_per_cell_x": embedding.tokens[1] / width,
        "tokens_per_cell_y": embedding.tokens[0] / height,
    }, out


class Kernels:
    """The fast backend of a system that PyTorch assembles."""

    def __init__(self, problem: Problem, state: State) -> None:
        arguments, self.out = linearise_arguments(problem, state)
        self.call = Call(kernels.linearise, arguments | sparsity.layout(problem, state))

    def linearise(self, state: State) -> Linearisation:
        """Return the normal equations at `state`, in buffers that the next call overwrites."""
        scene = _scene(state)
        self.call.run(**{name: scene[name] for name in ("poses", "velocities", "intrinsics", "disparity")})
        return self.out

    def eliminate(self, coupling: Tensor, variance: Tensor, slope: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
        """Return the Schur complement's block for each pair of couplings."""
        left, right, keyframe = pairs
        out = coupling.new_empty(len(left), 6, 7, dtype=torch.float64)
        kernels.eliminate(
            coupling=coupling, variance=variance, slope=slope, left=left, right=right, keyframe=keyframe, out=out
        )
        return out
