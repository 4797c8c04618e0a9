"""The argument structs of csrc/network.h, which says what each field means."""

import torch

from quorum.native.loader import backend_name
from quorum.native.operator import Array, Kernel

TILE, HEAD, HEAD_WORDS = 32, 64, 52

_F32, _I32 = torch.float32, torch.int32

dense = Kernel(
    "dense",
    f"inputs % {HEAD} == 0 and inputs <= 3072 and outputs % 128 == 0",
    input=Array(_F32, f"tiles, inputs, {TILE}"),
    gain=Array(_F32, "inputs * normalise"),
    weights=Array(_I32, "outputs, inputs // 4"),
    rows=Array(_F32, "outputs, 3"),
    words=Array(_I32, f"tiles, inputs // 4, {TILE}"),
    steps=Array(_F32, f"tiles, {TILE}"),
    out=Array(_F32, f"tiles, outputs, {TILE}"),
    tiles=int,
    inputs=int,
    outputs=int,
    normalise=bool,
    gelu=bool,
    add=bool,
    fuse=bool,
    epsilon=float,
)

attention = Kernel(
    "attention",
    "length > 0",
    input=Array(_F32, f"tiles, 3 * heads * {HEAD}, {TILE}"),
    bias=Array(_F32, f"tiles * biased, tiles * {TILE}, {TILE}"),
    bytes=Array(_I32, f"heads, tiles, {HEAD_WORDS}, {TILE}"),
    out=Array(_F32, f"tiles, heads * {HEAD}, {TILE}"),
    tiles=int,
    heads=int,
    length=int,
    biased=bool,
    fuse=bool,
)


def available(device: torch.device) -> bool:
    """Return whether the library for a device has these kernels."""
    return backend_name(device.type) in ("cpu_avx2", "cpu_avx512")
