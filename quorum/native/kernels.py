"""The argument structs of csrc/, field by field. The headers say what each means."""

import torch

from quorum.native.operator import Array, Kernel, Scattered

RAY_PLANES, CORNER_PLANES, MATCH_PLANES, LOCAL_SUMS, LIFTED, NEIGHBOURS = 13, 13, 6, 91, 19, 5
CELL, BORDER, LEVELS, WINDOW = 8, 12, 4, 7

_F32, _F64, _I64 = torch.float32, torch.float64, torch.int64
_SCENE: dict[str, Array | type] = {
    "poses": Array(_F64, "frames, 4, 4"),
    "velocities": Array(_F32, "frames, 6"),
    "intrinsics": Array(_F64, "7"),
    "disparity": Array(_F32, "keyframes, height, width"),
    "source": Array(_I64, "edges", below="keyframes"),
    "target": Array(_I64, "edges", below="frames"),
    "rays": Array(_F32, f"{RAY_PLANES}, height, width"),
    "height": int,
    "width": int,
    "edges": int,
    "stride": int,
}

reproject = Kernel(
    "reproject",
    "keyframes <= frames",
    **_SCENE,
    out=Array(_F32, "edges, 3, height, width"),
)

_LINEARISE: dict[str, Array | type] = {
    **_SCENE,
    "order": Array(_I64, "edges", below="edges"),
    "starts": Array(_I64, "keyframes + 1", below="edges + 1"),
    "matches": Array(_F32, "edges, 2, height, width"),
    "information": Array(_F32, "edges, 3, height, width"),
    "weight": Array(_F32, "weights, height, width"),
    "alpha": Array(_F32, "alphas, height, width"),
    "corners": Array(_F32, f"edges * embedded, {CORNER_PLANES}, height, width"),
    "partial": Array(_F32, f"edges, chunks, {LOCAL_SUMS}"),
    "blocks": Array(_F64, f"edges, {LIFTED}, {LIFTED}"),
    "coupling": Array(_F32, "(edges + 2 * keyframes) * free_disparity, 6, height * width"),
    "diagonal": Array(_F32, "2, keyframes, height * width"),
    "jacobian": int,
    "has_rays": bool,
    "keyframes": int,
    "weights": int,
    "alphas": int,
    "chunks": int,
    "chunk_cells": int,
    "free_disparity": bool,
    "embedded": bool,
    "precision": float,
    "embedding_precision": float,
    "embedding_weight": float,
    "tokens_per_cell_x": float,
    "tokens_per_cell_y": float,
}
_LINEARISE_REQUIRES = (
    "keyframes <= frames and weights in (1, edges) and alphas in (1, edges) and jacobian in (6, 7, 12)"
    " and free_disparity in (0, 1) and chunk_cells % 32 == 0 and chunks * chunk_cells >= height * width"
)
_LINEARISE_VARIABLE = ("has_rays", "precision", "embedding_precision", "embedding_weight")

linearise = Kernel("linearise", _LINEARISE_REQUIRES, _LINEARISE_VARIABLE, **_LINEARISE)

# The struct of three functions: evaluate, reduce and advance.
descent = Kernel(
    "descent",
    f"{_LINEARISE_REQUIRES} and priors in (0, keyframes) and brakes in (0, keyframes) and cameras <= 1",
    (*_LINEARISE_VARIABLE, "damping"),
    **_LINEARISE,
    prior_mean=Array(_F32, "priors, height, width"),
    prior_weight=Array(_F32, "priors, height, width"),
    brake=Array(_F32, "brakes, height, width"),
    camera_mean=Array(_F64, "cameras, 7"),
    camera_weight=Array(_F64, "cameras, 6"),
    free=Array(_I64, "frames + 1, 6"),
    slots=Array(_I64, "moving", below="(edges + 2 * keyframes) * free_disparity"),
    nodes=Array(_I64, "moving", below="frames + 1"),
    slot_starts=Array(_I64, "keyframes + 1", below="moving + 1"),
    left=Array(_I64, "pairs", below="(edges + 2 * keyframes) * free_disparity"),
    right=Array(_I64, "pairs", below="(edges + 2 * keyframes) * free_disparity"),
    owner=Array(_I64, "pairs", below="keyframes"),
    rows=Array(_I64, "count", below="frames + 1"),
    columns=Array(_I64, "count", below="frames + 1"),
    terms=Array(_I64, "summands", below="9 * edges + 2 * pairs"),
    term_starts=Array(_I64, "count + 1", below="summands + 1"),
    variance=Array(_F32, "keyframes, height, width"),
    slope=Array(_F32, "keyframes, height, width"),
    products=Array(_F64, "pairs, 6, 7"),
    costs=Array(_F64, "keyframes"),
    system=Array(_F64, "count, 6, 7"),
    step=Array(_F64, "frames + 1, 6"),
    next_poses=Array(_F64, "frames, 4, 4"),
    next_intrinsics=Array(_F64, "7"),
    next_disparity=Array(_F32, "keyframes, height, width"),
    frames=int,
    priors=int,
    brakes=int,
    cameras=int,
    pairs=int,
    count=int,
    damping=float,
    ridge=float,
    min_disparity=float,
)

# On the CPU only.
solve_blocks = Kernel(
    "solve_blocks",
    "max(nodes, count, max_blocks) < 2**30",
    system=Array(_F64, "count, 6, 7"),
    rows=Array(_I64, "count", below="nodes"),
    columns=Array(_I64, "count", below="nodes"),
    step=Array(_F64, "nodes, 6"),
    count=int,
    nodes=int,
    max_degree=int,
    max_blocks=int,
    max_iterations=int,
    tolerance=float,
)

eliminate = Kernel(
    "eliminate",
    "True",
    coupling=Array(_F32, "slots, 6, cells"),
    variance=Array(_F32, "keyframes, cells"),
    slope=Array(_F32, "keyframes, cells"),
    left=Array(_I64, "pairs", below="slots"),
    right=Array(_I64, "pairs", below="slots"),
    keyframe=Array(_I64, "pairs", below="keyframes"),
    out=Array(_F64, "pairs, 6, 7"),
    pairs=int,
    cells=int,
)

corners = Kernel(
    "corners",
    "rows >= 2 and columns >= 2",
    field=Array(Scattered.kind(_F32), "frames, rows, columns, channels"),
    source=Array(_I64, "edges", below="frames"),
    target=Array(_I64, "edges", below="frames"),
    positions=Array(_F32, "edges, 2, height, width"),
    gram=Array(_F32, f"frames, rows, columns, {NEIGHBOURS}"),
    out=Array(_F32, f"edges, {CORNER_PLANES}, height, width"),
    height=int,
    width=int,
    edges=int,
    frames=int,
    rows=int,
    columns=int,
    channels=int,
)

align = Kernel(
    "align",
    f"min(height, width, image_height // {CELL}, image_width // {CELL}) >= 2 and stride in (1, 2)"
    f" and 0 <= top < {LEVELS} and max(image_height, image_width) < 2**14"
    f" and lines * pitch >= sum([((image_height >> level) + {2 * BORDER})"
    f" * ((image_width >> level) + {2 * BORDER}) for level in range({LEVELS})])",
    sources=Array(Scattered.kind(torch.uint8), "edges, lines, pitch"),
    targets=Array(Scattered.kind(torch.uint8), "edges, lines, pitch"),
    guess=Array(_F32, "edges, 2, height, width"),
    hint=Array(_F32, "edges * has_hint, 2, height, width"),
    coarse=Array(_F32, f"2, edges, {MATCH_PLANES}, (height + 1) // 2, (width + 1) // 2"),
    position=Array(_F32, "edges, 2, height, width"),
    information=Array(_F32, "edges, 3, height, width"),
    edges=int,
    height=int,
    width=int,
    stride=int,
    image_height=int,
    image_width=int,
    top=int,
    search=int,
    has_hint=bool,
    floor=float,
    min_correlation=float,
    inherited=float,
)

correlate = Kernel(
    "correlate",
    "0 <= level < levels <= 8",
    features=Array(_F32, "frames, height, width, channels"),
    pooled=Array(_F32, "frames, rows, columns, channels"),
    source=Array(_I64, "edges", below="frames"),
    target=Array(_I64, "edges", below="frames"),
    positions=Array(_F32, "edges, 2, height, width"),
    out=Array(_F32, f"edges, height, width, levels, {WINDOW**2}"),
    height=int,
    width=int,
    edges=int,
    rows=int,
    columns=int,
    channels=int,
    levels=int,
    level=int,
    scale=float,
)
