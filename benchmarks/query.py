"""Time queries on a run's map, repeated side by side until it has a million voxels.

python benchmarks/query.py RUN

Cold is the whole command. The other rows are the slowest of several texts, each new to the process.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from harness import print_table

import quorum
from quorum.mapping import Map
from quorum.mapping.voxels import Voxels

VOXELS = 1_000_000
QUESTIONS = "chair", "furniture", "a blue book", "a leather couch", "something to drink from", "what could move"
HEATS = "wall", "seats", "a black keyboard", "a grey couch", "somewhere to sit"


def enlarged(world: Map, count: int) -> Map:
    """Return the map with `count` voxels. Each copy of its voxels has its own objects."""
    copies, kept = torch.arange(count) // len(world.members), torch.arange(count) % len(world.members)
    last = max((thing.id for thing in world.objects), default=0)
    objects = [replace(thing, id=thing.id + n * last) for n in range(int(copies[-1]) + 1) for thing in world.objects]
    voxels = Voxels(**{name: values[kept] for name, values in vars(world.voxels).items()})
    members = (world.members[kept] + copies * last) * (world.members[kept] > 0)
    return replace(world, voxels=voxels, members=members, objects=tuple(objects))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cold(folder: Path) -> float:
    command = [sys.executable, "-m", "quorum", "query", str(folder), "a blue book", "--json"]
    return seconds(partial(subprocess.run, command, check=True, capture_output=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    folder = parser.parse_args().run
    run = quorum.load(folder)
    large = enlarged(run.map, VOXELS)
    with tempfile.TemporaryDirectory() as scratch:
        replace(run, map=large).save(scratch)
        rows = {f"Cold, {len(run.map.members):,} voxels": cold(folder), "Cold, a million": cold(Path(scratch))}
    large.query("table")
    rows["Warm, a million"] = max(seconds(partial(large.query, text)) for text in QUESTIONS)
    rows["First relevance, which indexes them"] = seconds(partial(large.relevance, "table"))
    rows["Later relevance"] = max(seconds(partial(large.relevance, text)) for text in HEATS)
    print_table(["Query", "Seconds"], [[name, f"{value:.2f}"] for name, value in rows.items()])


if __name__ == "__main__":
    main()
