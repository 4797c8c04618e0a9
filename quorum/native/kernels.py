"""The argument structs of csrc/, field by field. The headers say what each means."""

import torch

from quorum.native.operator import Array, Kernel

RAY_PLANES, CORNER_PLANES, MATCH_PLANES, LOCAL_SUMS, LIFTED = 13, 13, 6, 91, 19
CELL, BORDER, WINDOW = 8, 12, 7

_F32, _F64, _I64 = torch.float32, torch.float64, torch.int64
_SCENE: dict[str, Array | type] = {
    "poses": Array(_F64, "frames, 4, 4"),
    "velocities": Array(_F32, "frames, 6"),
    "intrinsics": Array(_F64, "7"),
    "disparity": Array(_F32, "keyframes, height, width"),
    "source": Array(_I64, "edges", below="keyframes"),
    "target": Array(_I64, "edges", below="frames"),
    "rays": Array(_F32, f"{RAY_PLANES}, height, width", written=True),
    "height": int,
    "width": int,
    "edges": int,
}

reproject = Kernel(
    "reproject",
    "keyframes <= frames",
    **_SCENE,
    out=Array(_F32, "edges, 3, height, width", written=True),
)

linearise = Kernel(
    "linearise",
    "keyframes <= frames and chunk_cells % 32 == 0 and chunks * chunk_cells >= height * width",
    **_SCENE,
    order=Array(_I64, "edges", below="edges"),
    starts=Array(_I64, "keyframes + 1", below="edges + 1"),
    matches=Array(_F32, "edges, 2, height, width"),
    information=Array(_F32, "edges, 3, height, width"),
    weight=Array(_F32, "edges, height, width"),
    alpha=Array(_F32, "edges, height, width"),
    corners=Array(_F32, f"edges * (embedding_weight > 0), {CORNER_PLANES}, height, width"),
    partial=Array(_F32, f"edges, chunks, {LOCAL_SUMS}", written=True),
    blocks=Array(_F64, f"edges, {LIFTED}, {LIFTED}", written=True),
    coupling=Array(_F32, "(edges + 2 * keyframes) * free_disparity, 6, height * width", written=True),
    diagonal=Array(_F32, "2, keyframes, height * width", written=True),
    keyframes=int,
    chunks=int,
    chunk_cells=int,
    free_camera=bool,
    free_disparity=bool,
    precision=float,
    embedding_precision=float,
    embedding_weight=float,
    tokens_per_cell_x=float,
    tokens_per_cell_y=float,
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
    out=Array(_F64, "pairs, 6, 7", written=True),
    pairs=int,
    cells=int,
)

corners = Kernel(
    "corners",
    "rows >= 2 and columns >= 2",
    field=Array(_F32, "frames, rows, columns, channels"),
    source=Array(_I64, "edges", below="frames"),
    target=Array(_I64, "edges", below="frames"),
    positions=Array(_F32, "edges, 2, height, width"),
    out=Array(_F32, f"edges, {CORNER_PLANES}, height, width", written=True),
    height=int,
    width=int,
    edges=int,
    rows=int,
    columns=int,
    channels=int,
)

align = Kernel(
    "align",
    f"min(height, width, level_height, level_width) >= 2 and 0 <= level < 8 and level_start >= 0"
    f" and level_start + (level_height + {2 * BORDER}) * (level_width + {2 * BORDER}) <= bytes",
    images=Array(torch.uint8, "frames, bytes"),
    source=Array(_I64, "edges", below="frames"),
    target=Array(_I64, "edges", below="frames"),
    guess=Array(_F32, "edges, 2, height, width"),
    hint=Array(_F32, "edges * has_hint, 2, height, width"),
    parent=Array(_F32, f"edges, {MATCH_PLANES}, parent_rows, parent_columns"),
    out=Array(_F32, f"edges, {MATCH_PLANES}, rows, columns", written=True),
    bytes=int,
    edges=int,
    height=int,
    width=int,
    parent_rows=int,
    parent_columns=int,
    rows=int,
    columns=int,
    level=int,
    level_start=int,
    level_height=int,
    level_width=int,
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
    out=Array(_F32, f"edges, height, width, levels, {WINDOW**2}", written=True),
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
