"""A graph of this package's objects as JSON and a list of tensors, and back. Nothing in the JSON can name other code.

Identity and cycles are kept. Caches of a method's results and shelves come back empty. What is `outside`, such as a
network, is only named. As with `copy`, a class that holds anything else defines `__getstate__` and `__setstate__`.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache, lru_cache
from importlib import import_module
from itertools import count
from types import MethodType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quorum.shelf import Shelf

ALLOWED = (
    *(f"quorum.{package}." for package in ("slam", "field", "ba", "matching", "geometry")),
    *(f"quorum.pipeline.{module}." for module in ("routes", "intake")),
    "quorum.models.encoder.",
)
PLAIN = frozenset({NoneType, bool, int, float, str})
FIXED = {kind.__name__: kind for kind in (tuple, frozenset, torch.Size)}
GROWING = {kind.__name__: kind for kind in (list, set, deque, dict, OrderedDict, defaultdict, int, float)}
CACHE = type(cache(id))


class Unsupported(TypeError):
    """The graph holds something that cannot be written."""


def take_apart(root: object, outside: Mapping[str, object]) -> tuple[Any, list[Tensor]]:
    """Return a description in JSON's types, and the tensors that it refers to by position."""
    writer = _Writer(outside)
    top = writer.value(root)
    nodes = [writer.node(item) for item in writer.objects]  # the list grows meanwhile, so long chains need no recursion
    return [top, nodes], writer.tensors


def put_together(description: Any, tensors: Sequence[Tensor], outside: Mapping[str, object]) -> Any:
    """Return the graph that `take_apart` described."""
    top, nodes = description
    reader = _Reader(tensors, outside)
    reader.objects = [reader.shell(*node[:3]) for node in nodes]
    # Keys may need their attributes to be hashed, and `__setstate__` needs everything that it is given.
    order = {"object": 0, "custom": 2}
    for index in sorted(range(len(nodes)), key=lambda index: (order.get(nodes[index][0], 1), -index)):
        reader.fill(reader.objects[index], nodes[index][0], nodes[index][3])
    return reader.value(top)


class _Writer:
    def __init__(self, outside: Mapping[str, object]) -> None:
        self.objects: list[Any] = []
        self.tensors: list[Tensor] = []
        self._seen: dict[int, list[Any]] = {id(item): ["outside", name] for name, item in outside.items()}

    def value(self, item: Any) -> Any:
        kind = type(item)
        if kind in PLAIN:
            return item
        if (known := self._seen.get(id(item))) is not None:
            return known
        if kind is not Tensor and (constant := self._constant(item)) is not None:
            return constant
        table: list[Any] = self.tensors if kind is Tensor else self.objects
        reference = self._seen[id(item)] = ["tensor" if kind is Tensor else "node", len(table)]
        table.append(item)
        return reference

    def _constant(self, item: Any) -> list[Any] | None:
        """Describe a thing that cannot change, and so needs no identity."""
        kind = type(item)
        if isinstance(item, tuple | frozenset):
            parts = list(map(self.value, item))
            return ["fixed", kind.__name__, parts] if kind in FIXED.values() else ["named", _name(kind), parts]
        if isinstance(item, Enum):
            return ["named", _name(kind), [self.value(item.value)]]
        if isinstance(item, np.generic):
            return ["scalar", item.dtype.str, item.item()]
        if kind in (torch.device, torch.dtype):
            return [kind.__name__, str(item).removeprefix("torch.")]
        if kind is MethodType:
            _name(type(item.__self__))
            return ["method", self.value(item.__self__), item.__name__]
        if kind is CACHE:
            return ["cache", item.cache_parameters()["maxsize"], self.value(item.__wrapped__)]
        return None

    def node(self, item: Any) -> list[Any]:
        """Return the sort of thing, its type, what its empty shell needs, and its contents."""
        kind = type(item)
        if kind in (list, set, deque):
            return ["items", kind.__name__, getattr(item, "maxlen", None), list(map(self.value, item))]
        if kind in (dict, OrderedDict, defaultdict):
            default = getattr(item, "default_factory", None)
            if default is None or default in GROWING.values():
                contents = [list(map(self.value, part)) for part in (item, item.values())]
                return ["pairs", kind.__name__, default and default.__name__, contents]
        if kind is np.ndarray:
            data = torch.from_numpy(item.flatten().view(np.uint8))
            return ["array", item.dtype.str, [item.shape, self.value(data)], None]
        if kind is count:
            return ["count", None, [int(part) for part in repr(item)[6:-1].split(",")], None]
        if kind is Shelf:
            return ["shelf", None, None, None]
        name, state = _name(kind), item.__getstate__()
        if hasattr(kind, "__setstate__"):
            return ["custom", name, None, self.value(state)]
        tables = state if isinstance(state, tuple) else (state,)  # a second one has the slots
        return [
            "object",
            name,
            None,
            {key: self.value(part) for table in tables for key, part in (table or {}).items()},
        ]


class _Reader:
    def __init__(self, tensors: Sequence[Tensor], outside: Mapping[str, object]) -> None:
        self.objects: list[Any] = []
        self._makers: dict[str, Callable[..., Any]] = {
            "node": lambda index: self.objects[index],
            "tensor": tensors.__getitem__,
            "outside": outside.__getitem__,
            "fixed": lambda name, parts: FIXED[name](map(self.value, parts)),
            "named": lambda name, parts: _class(name, tuple | Enum)(*map(self.value, parts)),
            "scalar": lambda dtype, value: np.dtype(dtype).type(value),
            "device": torch.device,
            "dtype": dtype_named,
            "method": lambda owner, name: _method(self.value(owner), name),
            "cache": lambda size, function: lru_cache(size)(self.value(function)),
        }

    def value(self, item: Any) -> Any:
        return self._makers[item[0]](*item[1:]) if isinstance(item, list) else item

    def shell(self, sort: str, name: str, detail: Any) -> Any:
        if sort == "items":
            return deque(maxlen=detail) if name == "deque" else GROWING[name]()
        if sort == "pairs":
            return defaultdict(GROWING[detail]) if detail else GROWING[name]()
        if sort == "array":
            return self.value(detail[1]).numpy().view(name).reshape(detail[0])
        if sort == "count":
            return count(*detail)
        return Shelf() if sort == "shelf" else object.__new__(_class(name, object))

    def fill(self, shell: Any, sort: str, contents: Any) -> None:
        if sort == "items":
            (shell.update if isinstance(shell, set) else shell.extend)(map(self.value, contents))
        elif sort == "pairs":
            shell.update(zip(*(map(self.value, part) for part in contents), strict=True))
        elif sort == "custom":
            shell.__setstate__(self.value(contents))
        elif sort == "object":
            for key, part in contents.items():
                object.__setattr__(shell, key, self.value(part))


def dtype_named(name: str) -> torch.dtype:
    """Return the type that torch prints as `torch.NAME`."""
    if not isinstance(dtype := getattr(torch, name), torch.dtype):
        raise ValueError(f"{name} is no type of tensor")
    return dtype


def _name(kind: type) -> str:
    name = f"{kind.__module__}.{kind.__qualname__}"
    if not name.startswith(ALLOWED) or "." in kind.__qualname__:
        raise Unsupported(f"a {name} cannot be written")
    return name


@cache
def _class(name: str, base: Any) -> Any:
    module, _, last = name.rpartition(".")
    kind = getattr(import_module(module), last) if name.startswith(ALLOWED) else None
    if not (isinstance(kind, type) and issubclass(kind, base) and _name(kind) == name):
        raise ValueError(f"{name} is not a class of tracking's")
    return kind


def _method(owner: object, name: str) -> MethodType:
    _name(type(owner))
    if name.startswith("__"):
        raise ValueError(f"{name} is not a method of tracking's")
    return MethodType(getattr(type(owner), name), owner)
