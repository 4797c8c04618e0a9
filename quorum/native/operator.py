"""The one gate to native code: it checks every tensor, then passes pointers and sizes."""

import ctypes
import struct
from dataclasses import dataclass
from functools import cache, lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from quorum.native.loader import library

_OPERATORS = torch.library.Library("quorum", "DEF")


@dataclass(frozen=True)
class Array:
    """A tensor argument. `shape` and `below` are expressions in the kernel's integer arguments.

    A bare name in `shape` that has no value yet takes it from the tensor.
    """

    dtype: torch.dtype
    shape: str
    below: str = ""  # for indices: the exclusive upper limit
    written: bool = False


def indices(values: ArrayLike, device: torch.device) -> Tensor:
    """Return int64 indices on `device`, with their range noted so that checking it never waits for a GPU."""
    host = np.asarray(values, np.int64)
    with torch.inference_mode(False):  # only ordinary tensors count their changes
        tensor = torch.tensor(host, device=device)
    tensor.__dict__["known_range"] = tensor._version, (int(host.min(initial=0)), int(host.max(initial=-1)))
    return tensor


def _range(tensor: Tensor) -> tuple[int, int]:
    version, known = tensor.__dict__.get("known_range", (None, (0, -1)))
    if not tensor.numel() or (version is not None and version == tensor._version):
        return known
    return int(tensor.min()), int(tensor.max())


@cache
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<kernel signature>", "eval")


def _evaluate(expression: str, values: dict[str, Any]) -> Any:
    """Evaluate one of the fixed expressions in kernels.py."""
    return eval(_compiled(expression), {}, values)


class _Plan(NamedTuple):
    values: dict[str, Any]  # every scalar field
    limits: dict[str, int]  # of the index tensors


class Kernel:
    """A native function registered as `torch.ops.quorum.<name>`.

    `fields` mirrors its C argument struct in order. An `int` field that a shape names is filled in
    from the tensors; all others are keyword arguments. `requires` must hold for memory safety.
    """

    def __init__(self, name: str, requires: str, **fields: Array | type) -> None:
        self.name, self.requires, self.fields = name, requires, fields
        self.arrays = {key: field for key, field in fields.items() if isinstance(field, Array)}
        self.axes = {key: [axis.strip() for axis in array.shape.split(",")] for key, array in self.arrays.items()}
        inferred = {axis for axes in self.axes.values() for axis in axes}
        self.scalars = {key: kind for key, kind in fields.items() if isinstance(kind, type) and key not in inferred}
        self.layout = struct.Struct("".join("d" if field is float else "Q" for field in fields.values()))
        schema = [f"Tensor({key}!) {key}" if array.written else f"Tensor {key}" for key, array in self.arrays.items()]
        schema += [f"{kind.__name__} {key}" for key, kind in self.scalars.items()]
        _OPERATORS.define(f"{name}({', '.join(schema)}) -> ()")
        for dispatch_key in ("CPU", "CUDA"):
            _OPERATORS.impl(name, self._run, dispatch_key)
        self.operator = getattr(torch.ops.quorum, name).default
        self.plan = lru_cache(256)(self._plan)

    def __call__(self, **arguments: Tensor | float) -> None:
        """Run on the tensors' device, writing into the output tensors."""
        self.operator(**arguments)

    def _plan(self, layouts: tuple[tuple[torch.dtype, torch.Size], ...], scalars: tuple[float, ...]) -> _Plan:
        """Check dtypes, shapes and scalars. The verdict depends on nothing else, so it is cached."""
        values: dict[str, Any] = dict(zip(self.scalars, scalars, strict=True))
        for axes, (_, shape) in zip(self.axes.values(), layouts, strict=True):
            values = {axis: size for axis, size in zip(axes, shape, strict=False) if axis.isidentifier()} | values
        for (key, array), (dtype, shape) in zip(self.arrays.items(), layouts, strict=True):
            if len(shape) != len(self.axes[key]):
                raise ValueError(f"{self.name}: {key} must have shape ({array.shape}), not {tuple(shape)}")
            if dtype != array.dtype:
                raise ValueError(f"{self.name}: {key} must be {array.dtype}, not {dtype}")
        for (key, array), (_, shape) in zip(self.arrays.items(), layouts, strict=True):
            if shape != _evaluate(array.shape + ",", values):
                raise ValueError(f"{self.name}: {key} must have shape ({array.shape}), not {tuple(shape)}")
        if not _evaluate(self.requires, values):
            raise ValueError(f"{self.name}: requires {self.requires}")
        return _Plan(values, {key: _evaluate(array.below, values) for key, array in self.arrays.items() if array.below})

    def _run(self, *arguments: Any) -> None:
        tensors, device = dict(zip(self.arrays, arguments, strict=False)), arguments[0].device
        values, limits = self.plan(tuple((t.dtype, t.shape) for t in tensors.values()), arguments[len(tensors) :])
        for key, tensor in tensors.items():
            if not tensor.is_contiguous() or tensor.device != device:
                raise ValueError(f"{self.name}: {key} must be contiguous and on {device}")
        for key, limit in limits.items():
            low, high = _range(tensors[key])
            if low < 0 or high >= limit:
                raise IndexError(f"{self.name}: {key} must lie in [0, {limit})")

        packed = self.layout.pack(*(tensors[key].data_ptr() if key in tensors else values[key] for key in self.fields))
        function = getattr(library(device.type), f"quorum_{self.name}")
        function.restype = ctypes.c_char_p
        if device.type == "cuda":
            with torch.cuda.device(device.index):
                error = function(struct.pack("QQ", 1, torch.cuda.current_stream(device.index).cuda_stream), packed)
        else:
            error = function(struct.pack("QQ", torch.get_num_threads(), 0), packed)
        if error:
            raise RuntimeError(f"{self.name}: {error.decode()}")
