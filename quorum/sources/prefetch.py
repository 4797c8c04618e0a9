"""Run a generator ahead of its consumer."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """Yield items, none of them None, computing up to `depth` ahead on one thread. Errors arrive in order."""

    def advance() -> Item | None:
        return next(items, None)

    worker = ThreadPoolExecutor(1, thread_name_prefix="quorum-decode")
    try:
        pending = deque(worker.submit(advance) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(worker.submit(advance))
            yield item
    finally:
        worker.shutdown(cancel_futures=True)
        items.close()
