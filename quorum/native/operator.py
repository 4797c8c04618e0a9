"""The one gate to native code: it checks every tensor, then passes pointers and sizes."""

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from quorum.native.loader import library


@dataclass(frozen=True)
class Array:
    """A tensor argument. `shape` and `below` are expressions in the kernel's integer arguments.

    A bare name in `shape` that has no value yet takes it from the tensor.
    """

    dtype: torch.dtype | str
    shape: str
    below: str = ""  # for indices: the exclusive upper limit


class Scattered:
    """Stands for the stack of some tensors, which stay where they are: the kernel gets a table of their addresses."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors, first = [tensor.contiguous() for tensor in tensors], tensors[0]
        if len({(tensor.dtype, tensor.shape, tensor.device) for tensor in tensors}) > 1:
            raise ValueError("the tensors of one argument must have the same dtype, shape and device")
        self.dtype, self.shape, self.device = self.kind(first.dtype), (len(tensors), *first.shape), first.device
        table = torch.from_numpy(np.array([tensor.data_ptr() for tensor in self.tensors], np.int64)).to(self.device)
        self.data_ptr, self.is_contiguous = table.data_ptr, table.is_contiguous

    @staticmethod
    def kind(dtype: torch.dtype) -> str:
        """Return the dtype of an `Array` that takes such tensors, and no stacked ones."""
        return f"a list of {dtype}"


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
    return eval(_compiled(expression), dict(values))


class _Plan(NamedTuple):
    fields: list[Any]  # the struct, with null pointers
    limits: dict[str, int]  # of the index tensors


class Kernel:
    """The argument struct of a native function.

    `fields` mirrors it in order. An `int` field that a shape names is filled in from the tensors; all others are
    keyword arguments. `requires` must hold for memory safety. Scalars that are `variable` have no bearing on that.
    """

    def __init__(self, name: str, requires: str, variable: tuple[str, ...] = (), /, **fields: Array | type) -> None:
        self.name, self.requires, self.variable, self.fields = name, requires, variable, fields
        self.arrays = {key: field for key, field in fields.items() if isinstance(field, Array)}
        self.axes = {key: [axis.strip() for axis in array.shape.split(",")] for key, array in self.arrays.items()}
        inferred = {axis for axes in self.axes.values() for axis in axes}
        self.scalars = [key for key in fields if key not in {*self.arrays, *inferred, *variable}]
        self.places = {key: place for place, key in enumerate(fields)}
        self.layout = struct.Struct("".join("d" if field is float else "Q" for field in fields.values()))
        self.plan = lru_cache(256)(self._plan)

    def __call__(self, **arguments: Any) -> None:
        """Run on the tensors' device, writing into the output tensors."""
        Call(self, arguments).run()

    def _plan(self, layouts: tuple[tuple[torch.dtype, torch.Size], ...], scalars: tuple[float, ...]) -> _Plan:
        """Check dtypes, shapes and scalars. The verdict depends on nothing else, so it is cached."""
        values: dict[str, Any] = dict(zip(self.scalars, scalars, strict=True))
        for (key, array), (dtype, shape) in zip(self.arrays.items(), layouts, strict=True):
            if len(shape) != len(self.axes[key]):
                raise ValueError(f"{self.name}: {key} must have shape ({array.shape}), not {tuple(shape)}")
            if dtype != array.dtype:
                raise ValueError(f"{self.name}: {key} must be {array.dtype}, not {dtype}")
            for axis, size in zip(self.axes[key], shape, strict=True):
                values.setdefault(axis, size)
        for (key, array), (_, shape) in zip(self.arrays.items(), layouts, strict=True):
            if shape != _evaluate(array.shape + ",", values):
                raise ValueError(f"{self.name}: {key} must have shape ({array.shape}), not {tuple(shape)}")
        if not _evaluate(self.requires, values):
            raise ValueError(f"{self.name}: requires {self.requires}")
        limits = {key: _evaluate(array.below, values) for key, array in self.arrays.items() if array.below}
        return _Plan([0 if key in (*self.arrays, *self.variable) else values[key] for key in self.fields], limits)


class Call:
    """A kernel's arguments, checked once for any number of runs. Its tensors must keep their size and indices."""

    def __init__(self, kernel: Kernel, arguments: dict[str, Any]) -> None:
        self.kernel, self.tensors = kernel, {key: arguments[key] for key in kernel.arrays}
        layouts = tuple([(tensor.dtype, tensor.shape) for tensor in self.tensors.values()])
        fields, self.limits = kernel.plan(layouts, tuple([arguments[key] for key in kernel.scalars]))
        self.fields, self.device = fields.copy(), next(iter(self.tensors.values())).device
        self.device_type = self.device.type
        self._point(self.tensors)
        for key in kernel.variable:
            self.fields[kernel.places[key]] = arguments[key]

    def _point(self, tensors: dict[str, Tensor]) -> None:
        name, places = self.kernel.name, self.kernel.places
        for key, tensor in tensors.items():
            if not tensor.is_contiguous() or tensor.device != self.device:
                raise ValueError(f"{name}: {key} must be contiguous and on {self.device}")
            if key in self.limits:
                low, high = _range(tensor)
                if low < 0 or high >= self.limits[key]:
                    raise IndexError(f"{name}: {key} must lie in [0, {self.limits[key]})")
            self.fields[places[key]] = tensor.data_ptr()

    def run(self, function: str = "", **changes: Any) -> None:
        """Run the kernel, or another `function` of the same struct, with some tensors or variables replaced."""
        kernel = self.kernel
        for key, value in changes.items():
            if key in kernel.variable:
                self.fields[kernel.places[key]] = value
            elif value is not (old := self.tensors[key]):
                if value.dtype != old.dtype or value.shape != old.shape:
                    raise ValueError(f"{kernel.name}: {key} must stay {old.dtype} of shape {tuple(old.shape)}")
                self._point({key: value})
                self.tensors[key] = value
        native = getattr(library(self.device_type), f"quorum_{function or kernel.name}")
        native.restype, packed = ctypes.c_char_p, kernel.layout.pack(*self.fields)
        if self.device_type == "cuda":
            index = self.device.index
            with torch.cuda.device(index):
                error = native(struct.pack("QQ", 1, torch.cuda.current_stream(index).cuda_stream), packed)
        else:
            error = native(struct.pack("QQ", torch.get_num_threads(), 0), packed)
        if error:
            raise RuntimeError(f"{kernel.name}: {error.decode()}")
