"""The one gate to native code: it checks every tensor, then passes pointers and sizes."""

import ctypes
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from quorum.native.loader import library

_OPERATORS = torch.library.Library("quorum", "DEF")  # type: ignore[no-untyped-call]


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
    host = torch.as_tensor(values, dtype=torch.int64).contiguous()
    tensor = host.to(device, copy=True)
    tensor.__dict__["known_range"] = (tensor._version, _range(host))
    return tensor


def _range(tensor: Tensor) -> tuple[int, int]:
    version, known = tensor.__dict__.get("known_range", (None, (0, -1)))
    if not tensor.numel() or (version is not None and version == tensor._version):
        return known  # type: ignore[no-any-return]
    return int(tensor.min()), int(tensor.max())


@cache
def _compiled(expression: str) -> Any:
    return compile(expression, "<kernel signature>", "eval")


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
        _OPERATORS.define(f"{name}({', '.join(schema)}) -> ()")  # type: ignore[no-untyped-call]
        for dispatch_key in ("CPU", "CUDA"):
            _OPERATORS.impl(name, self._run, dispatch_key)  # type: ignore[no-untyped-call]
        self.operator = getattr(torch.ops.quorum, name).default

    def __call__(self, **arguments: Tensor | float) -> None:
        """Run on the tensors' device, writing into the output tensors."""
        self.operator(**arguments)

    def _check(self, tensors: dict[str, Tensor], values: dict[str, Any], device: torch.device) -> None:
        for key, tensor in tensors.items():
            if tensor.dtype != self.arrays[key].dtype or tensor.device != device or not tensor.is_contiguous():
                raise ValueError(f"{self.name}: {key} must be contiguous {self.arrays[key].dtype} on {device}")
            for axis, size in zip(self.axes[key], tensor.shape, strict=False):
                if axis.isidentifier():
                    values.setdefault(axis, size)
        for key, tensor in tensors.items():
            array = self.arrays[key]
            if tensor.dim() != len(self.axes[key]) or tensor.shape != eval(_compiled(array.shape + ","), values):
                raise ValueError(f"{self.name}: {key} must have shape ({array.shape}), not {tuple(tensor.shape)}")
            if array.below:
                low, high = _range(tensor)
                if low < 0 or high >= eval(_compiled(array.below), values):
                    raise IndexError(f"{self.name}: {key} must lie in [0, {array.below})")
        if not eval(_compiled(self.requires), values):
            raise ValueError(f"{self.name}: requires {self.requires}")

    def _run(self, *arguments: Any) -> None:
        tensors = dict(zip(self.arrays, arguments, strict=False))
        values = dict(zip(self.scalars, arguments[len(tensors) :], strict=True))
        device = arguments[0].device
        self._check(tensors, values, device)
        packed = self.layout.pack(*(tensors[key].data_ptr() if key in tensors else values[key] for key in self.fields))
        function = getattr(library(device.type), f"quorum_{self.name}")
        function.restype = ctypes.c_char_p
        if device.type == "cuda":
            with torch.cuda.device(device):
                error = function(struct.pack("QQ", 1, torch.cuda.current_stream().cuda_stream), packed)
        else:
            error = function(struct.pack("QQ", torch.get_num_threads(), 0), packed)
        if error:
            raise RuntimeError(f"{self.name}: {error.decode()}")
