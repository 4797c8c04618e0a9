"""Processor time of DROID's correlation lookup and update for one edge at 512x384. It needs no weights."""

import time
from collections.abc import Callable

import torch

from quorum.matching import DroidNetwork
from quorum.matching.correlation import Correlation, correlate

REPEATS = 5


def milliseconds(work: Callable[[], object]) -> float:
    """Return the mean processor time of a call, after one to warm up."""
    work()
    start = time.process_time()
    for _ in range(REPEATS):
        work()
    return 1000 * (time.process_time() - start) / REPEATS


@torch.no_grad()
def main() -> None:
    """Print the three times."""
    torch.manual_seed(0)
    features, position = torch.randn(2, 128, 48, 64), 48 * torch.rand(1, 2, 48, 64)
    (source, target), update = features.chunk(2), DroidNetwork().update
    lookup = Correlation(features, torch.tensor([0]), torch.tensor([1]))
    correlations = lookup(position)
    for name, work in {
        "native lookup": lambda: lookup(position),
        "building the full volume and looking up": lambda: correlate(source, target, position),
        "update": lambda: update(source, target, correlations, position, position),
    }.items():
        print(f"{name}: {milliseconds(work):.1f} ms")


if __name__ == "__main__":
    main()
