"""A folder that always holds one whole copy of an object graph, which is brought up to date now and then.

The copy is a JSON index and safetensors pieces. Renaming the index commits it. A shelved tensor never changes, so it
is written once, and by another thread, which also does the waiting for the disk.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from quorum import shelf
from quorum.errors import QuorumError
from quorum.pipeline.state import dtype_named, put_together, take_apart

INDEX = "checkpoint.json"
PIECE, BUFFER = 1 << 24, 1 << 18  # bytes; about one piece is in memory at a time
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ImportError, RuntimeError, SafetensorError)


class Place(NamedTuple):
    """Where a tensor is, and its form. Strides are kept, as the order of a sum follows them."""

    piece: int
    start: int
    size: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: str | None  # None for a shelf


class Checkpoint:
    """One process at a time may use a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept: dict[int, tuple[Tensor, Place]] = {}  # by id, which holding the tensor keeps from being reused
        self._sizes: dict[int, int] = {}
        self._next = 1 + max(self._pieces(), default=0)
        self._writing: Future[None] | None = None

    @property
    def exists(self) -> bool:
        """Whether there is a copy."""
        return (self.folder / INDEX).exists()

    def about(self) -> dict[str, Any]:
        """Return the note that was saved with the copy."""
        try:
            with (self.folder / INDEX).open("rb") as file:
                return dict(json.loads(file.readline()))
        except DAMAGE as error:
            raise self._damaged() from error

    def save(self, root: object, outside: Mapping[str, object], about: Mapping[str, Any]) -> None:
        """Begin a new copy. The graph may change as soon as this returns; `wait` tells when the copy is safe."""
        self.wait()
        description, tensors = take_apart(root, outside)
        first = self._next
        new = [tensor for tensor in tensors if id(tensor) not in self._kept]
        shelved = shelf.holds(new)
        places = self._write((t for t, still in zip(new, shelved, strict=True) if not still), shelved=False)

        def complete() -> None:
            places.update(self._write((t for t, still in zip(new, shelved, strict=True) if still), shelved=True))
            listed = [places.get(id(tensor)) or self._kept[id(tensor)][1] for tensor in tensors]
            self._commit(f"{json.dumps(about)}\n{json.dumps([description, listed])}\n", range(first, self._next))
            self._remember(tensors, listed)

        worker = ThreadPoolExecutor(1, thread_name_prefix="quorum-checkpoint")
        self._writing = worker.submit(complete)
        worker.shutdown(wait=False)

    def busy(self) -> bool:
        """Return whether a copy is still being written, and raise if it has failed."""
        if self._writing is not None and self._writing.done():
            self.wait()
        return self._writing is not None

    def wait(self) -> None:
        """Return once the latest copy is on the disk, or raise what kept it from getting there."""
        if self._writing is not None:
            self._writing.exception()
            writing, self._writing = self._writing, None
            writing.result()

    def load(self, outside: Mapping[str, object]) -> Any:
        """Return the graph, with the tensors that were shelved on a shelf again."""
        try:
            description, rows = json.loads((self.folder / INDEX).read_bytes().partition(b"\n")[2])
            places, store, members = [Place(*row) for row in rows], shelf.Shelf(), defaultdict(list)
            for index, place in enumerate(places):
                members[place.piece].append(index)
            tensors = [torch.empty(0)] * len(places)
            for piece, indices in members.items():
                data = load(self._path(piece).read_bytes())["bytes"]
                self._sizes[piece] = len(data)
                for index in indices:
                    _, start, size, dtype, shape, strides, device = places[index]
                    flat = data[start : start + size].clone().view(dtype_named(dtype))
                    tensors[index] = (store.put(flat) if device is None else flat.to(device)).as_strided(shape, strides)
            root = put_together(description, tensors, outside)
        except (*DAMAGE, FileNotFoundError) as error:
            raise self._damaged() from error
        self._remember(tensors, places)
        return root

    def discard(self) -> None:
        """Delete the copy."""
        (self.folder / INDEX).unlink(missing_ok=True)
        self._remember([], [])

    def _write(self, tensors: Iterable[Tensor], *, shelved: bool) -> dict[int, Place]:
        places, parts, size = {}, [], 0
        for tensor in tensors:
            shape, strides = tuple(tensor.shape), tensor.stride()
            span = tensor.numel() and 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            parts.append(tensor.as_strided((span,), (1,)).cpu().view(torch.uint8))
            dtype, device = str(tensor.dtype).removeprefix("torch."), None if shelved else str(tensor.device)
            places[id(tensor)] = Place(self._next, size, parts[-1].numel(), dtype, shape, strides, device)
            if (size := size + parts[-1].numel()) >= PIECE:
                self._write_piece(parts, shelved=shelved)
                parts, size = [], 0
        if parts:
            self._write_piece(parts, shelved=shelved)
        return places

    def _write_piece(self, parts: list[Tensor], *, shelved: bool) -> None:
        size = self._sizes[self._next] = sum(part.numel() for part in parts)
        # The library's own writer would copy every byte three more times.
        header = json.dumps({"bytes": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
        with self._path(self._next).open("wb", buffering=BUFFER) as file:
            file.writelines([len(header).to_bytes(8, "little"), header, *(part.numpy().data for part in parts)])
        self._next += 1
        if shelved:
            shelf.release()

    def _commit(self, index: str, pieces: Iterable[int]) -> None:
        draft = self.folder / f"next-{INDEX}"
        draft.write_text(index, encoding="utf-8")
        for path in (*map(self._path, pieces), draft):  # a power cut must not cost both copies
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(self.folder / INDEX)

    def _remember(self, tensors: list[Tensor], places: list[Place]) -> None:
        """Delete the pieces that are out of use. What is left in a half-empty one moves at the next save."""
        used = Counter[int]()
        for place in places:
            used[place.piece] += place.size
        self._kept = {
            id(tensor): (tensor, place)
            for tensor, place in zip(tensors, places, strict=True)
            if place.device is None and 2 * used[place.piece] > self._sizes[place.piece]
        }
        for piece in self._pieces() - used.keys():
            self._path(piece).unlink()
            self._sizes.pop(piece, None)

    def _pieces(self) -> set[int]:
        return {int(path.stem) for path in self.folder.glob("*.safetensors") if path.stem.isdecimal()}

    def _path(self, piece: int) -> Path:
        return self.folder / f"{piece:d}.safetensors"

    def _damaged(self) -> QuorumError:
        return QuorumError(f"the checkpoint in {self.folder} is damaged; start again with --overwrite, not --resume")
