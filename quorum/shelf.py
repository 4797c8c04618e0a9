"""Temporary files, and tensors that live in one, so that memory does not follow the video's length."""

import ctypes
import mmap
import platform
import tempfile
import threading
import weakref
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import torch
from torch import Tensor

BLOCK = 1 << 28  # bytes in each of a shelf's files
ALIGNMENT = 64

Item = TypeVar("Item")

_folders: list[Path] = []
_blocks: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


@contextmanager
def scratch_in(folder: Path) -> Iterator[None]:
    """Make temporary files in `folder` meanwhile. The system's own folder for them is often memory."""
    _folders.append(folder)
    try:
        yield
    finally:
        _folders.remove(folder)


def scratch_file(owner: object) -> IO[bytes]:
    """Return an unnamed file that is closed, and so deleted, when `owner` is collected."""
    file = _unnamed()
    weakref.finalize(owner, file.close)
    return file


class Shelf:
    """Moves tensors to disk, where they stay ordinary tensors: reading one brings it into memory until `release`."""

    def __init__(self) -> None:
        self._block: tuple[IO[bytes], mmap.mmap] | None = None
        self._used = 0

    def put(self, tensor: Tensor) -> Tensor:
        """Return an equal CPU tensor on disk. A file's space is freed once none of its tensors is in use."""
        if not tensor.nbytes:
            return tensor.cpu()
        if self._block is None or self._used + tensor.nbytes > len(self._block[1]):
            self._block, self._used = _new_block(max(BLOCK, tensor.nbytes)), 0
        (file, memory), start = self._block, self._used
        # Written through the file, because a full disk would kill a process that wrote through the memory.
        file.seek(start)
        file.write(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        file.flush()
        self._used += -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
        return torch.frombuffer(memory, dtype=tensor.dtype, count=tensor.numel(), offset=start).view(tensor.shape)


def _new_block(size: int) -> tuple[IO[bytes], mmap.mmap]:
    file = _unnamed()
    file.truncate(size)
    memory = mmap.mmap(file.fileno(), size)
    weakref.finalize(memory, file.close)
    with _lock:
        _blocks.add(memory)
    return file, memory


def _memories() -> list[mmap.mmap]:
    with _lock:
        return list(_blocks)


def _unnamed() -> IO[bytes]:
    return tempfile.TemporaryFile(dir=_folders[-1] if _folders else None)


def holds(tensors: Sequence[Tensor]) -> list[bool]:
    """Return which of the tensors live on a shelf."""
    spans = [(np.frombuffer(memory, np.uint8).ctypes.data, len(memory)) for memory in _memories()]
    bounds = sorted(address for start, size in spans for address in (start, start + size))
    return [bisect(bounds, tensor.data_ptr()) % 2 == 1 for tensor in tensors]


def release() -> None:
    """Drop from memory whatever has been read from any shelf. Call it now and then in a pass over many tensors."""
    for memory in _memories():
        memory.madvise(mmap.MADV_DONTNEED)


def trim() -> None:
    """Hand freed memory back to the system. glibc keeps it, and what one stage leaves seldom fits the next."""
    release()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    """Yield `items` a few at a time, and `release` between one batch and the next."""
    for start in range(0, len(items), size):
        if start:
            release()
        yield items[start : start + size]
