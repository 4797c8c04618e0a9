"""Passes over all keyframes or frames, on several threads and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.shelf import Shelf, release

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 4  # more only queue for Python's lock
RELEASE_EVERY = 64  # items
IN_MEMORY = 1 << 26  # bytes of the largest stack that does not go to disk

_alone = ContextVar("alone", default=False)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Make `each` a plain map in this thread. Its settings are the whole process's, and tracking may be running."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@contextmanager
def serially() -> Iterator[None]:
    """Keep torch and the kernels on one thread, for work so small that the others would only spin beside it."""
    own = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(own)


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on as many threads as torch has. The items are drawn in the caller's thread, only a few ahead.

    One picture is too small for torch's and OpenCV's own threads, which would only fight these, so they rest meanwhile.
    """
    threads, opencv = min(torch.get_num_threads(), MAX_THREADS), cv2.getNumThreads()
    if threads == 1 or _alone.get():
        yield from map(function, releasing(items))
        return
    pending: deque[Future[Result]] = deque()
    cv2.setNumThreads(1)
    try:
        with serially(), ThreadPoolExecutor(threads) as pool:
            for item in releasing(items):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        cv2.setNumThreads(opencv)


def releasing(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, and now and then drop from memory what has been read from disk for the earlier ones."""
    for count, item in enumerate(items, 1):
        yield item
        if count % RELEASE_EVERY == 0:
            release()


def zeros(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return a tensor to fill in, on disk if it is large."""
    blank = torch.from_numpy(np.zeros(shape, torch.empty(0, dtype=dtype).numpy().dtype))  # no memory until written
    return blank if blank.nbytes <= IN_MEMORY else Shelf().put(blank)


def stacked(grids: Iterable[Tensor], shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return grids as one tensor of a known shape, on disk if it is large."""
    stack = zeros(shape, dtype)
    for index, grid in enumerate(releasing(grids)):
        stack[index] = grid
    return stack
