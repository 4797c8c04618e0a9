"""The kernels of csrc/grids.h, which work on NumPy arrays. The header says what each argument means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from quorum.native.operator import Array, Kernel

PANEL, PADDING, MAX_VIEWS = 4, 40, 8

_U8, _F32, _F64, _I64 = torch.uint8, torch.float32, torch.float64, torch.int64
_WARP: dict[str, Array | type] = {
    "lines": Array(_F32, "views, 6, knots, width"),
    "views": int,
    "knots": int,
    "height": int,
    "width": int,
    "min_depth_ratio": float,
}
_WARPABLE = f"min(knots, height, width) >= 2 and height * width < 2**24 and views <= {MAX_VIEWS}"

choose = Kernel(
    "choose",
    f"{_WARPABLE} and count >= 1",
    **_WARP,
    others=Array(_U8, "views, height, width, 4"),
    references=Array(_U8, "views, height, width, 4"),
    image=Array(_U8, "height, width, 4"),
    candidates=Array(_F32, "count, height, width"),
    colours=Array(_U8, "count, height, width, 4"),
    priors=Array(_F32, "count, height, width"),
    out=Array(_F32, "2, height, width"),
    count=int,
    worst=float,
    best_share=float,
    same=float,
    farthest=float,
    nearness_cost=float,
    max_nearness=float,
    colour_cost=float,
    max_colour=float,
)

vote = Kernel(
    "vote",
    _WARPABLE,
    **_WARP,
    disparity=Array(_F32, "height, width"),
    others=Array(_F32, "views, 2, height, width"),
    later=Array(_I64, "views", below="2"),
    out=Array(_F32, "4, height, width"),
    tolerance=float,
    clearance=float,
)

_solve_banded = Kernel(
    "solve_banded",
    f"reach >= 0 and stride == reach + {PADDING}",
    diagonals=Array(_F64, "count, size"),
    offsets=Array(_I64, "count", below="reach + 1"),
    factor=Array(_F64, f"size + {PANEL}, stride"),
    values=Array(_F64, "systems, size"),
    count=int,
    size=int,
    systems=int,
    reach=int,
    stride=int,
)


def call(kernel: Kernel, **arguments: NDArray[Any] | float) -> None:
    """Run a kernel on contiguous arrays."""
    kernel(**{name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()})


def solve_banded(offsets: Sequence[int], diagonals: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float64]:
    """Return the x (n, ...) for which a positive definite matrix times x is `values`.

    The matrix is the sum of `diagonals` (k, n), whose entry j is at row j + its offset and column j, and their mirrors.
    """
    solution, reach = np.array(values.reshape(len(values), -1).T, np.float64, order="C"), max(offsets)
    call(
        _solve_banded,
        diagonals=np.ascontiguousarray(diagonals, np.float64),
        offsets=np.array(offsets, np.int64),
        factor=np.empty((len(values) + PANEL, reach + PADDING)),
        values=solution,
        reach=reach,
    )
    return solution.T.reshape(values.shape)
