"""Time one Gauss-Newton iteration on synthetic graphs with the flow term alone, and its growth with the graph.

python benchmarks/bundle_adjustment.py [--device cuda] [--grid 48 64] [--largest 2000]

At 48x64 cells, 2,000 keyframes take about 3.5 GB.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import torch
from harness import print_table

from quorum import ba
from quorum.ba import sparsity
from quorum.geometry import Camera
from quorum.geometry.pose import from_twist

GRAPHS = [(12, 2, 0), (100, 3, 200), (500, 3, 1000)]  # keyframes, radius of neighbours, loop pairs
# Loop pairs per keyframe, and whether they lead anywhere rather than half way round.
KINDS = {"two laps": (2.0, False), "random loops": (2.0, True), "few loops": (0.01, True)}
ITERATIONS, REPEATS, EDGES_AT_ONCE = 4, 3, 256


def make(
    count: int, radius: int, loops: int, device: str, grid: tuple[int, int] = (48, 64), *, anywhere: bool = False
) -> tuple[ba.Problem, ba.State]:
    """Return a problem with noisy matches, and a start with the true poses and flat depth."""
    rng, generator = np.random.default_rng(0), torch.Generator(device).manual_seed(0)
    pairs = [(i, j) for i in range(count) for j in range(i + 1, min(i + radius + 1, count))]
    starts = rng.integers(count, size=loops)
    jumps = rng.integers(1, count, loops) if anywhere else count // 2 + rng.integers(-4, 5, loops)
    pairs += zip(starts.tolist(), ((starts + jumps) % count).tolist(), strict=True)
    source, target = torch.tensor(pairs + [(j, i) for i, j in pairs]).T.contiguous()
    poses = from_twist(torch.from_numpy(rng.normal(0, 0.03, (count, 6)))).to(device)
    disparity = torch.from_numpy(rng.uniform(0.5, 1.5, (count, *grid))).float().to(device)
    truth = ba.State(poses, disparity, Camera.centred(64, 48, 55.0).resized(*grid[::-1]).intrinsics(device))
    matches = disparity.new_empty(len(source), 2, *grid).normal_(0, 0.05 * grid[0] / 48, generator=generator)
    for part, *ends in zip(*(x.split(EDGES_AT_ONCE) for x in (matches, source, target)), strict=True):
        part += ba.reproject(truth, *ends)[:, :2]
    information = torch.tensor([1.0, 0, 1], device=device)[:, None, None].repeat(len(source), 1, *grid)
    problem = ba.Problem(source, target, matches, information, torch.arange(count) > 1)
    return problem, replace(truth, disparity=torch.ones_like(disparity))


def milliseconds(problem: ba.Problem, start: ba.State) -> float:
    """Return the median time of an iteration, with its share of the set-up, after one solve to warm up."""
    times = []
    for _ in range(1 + REPEATS):
        sparsity.forget()
        begin = time.perf_counter()
        costs = ba.solve(problem, start, ITERATIONS, tolerance=0).costs  # reads the cost back, so it waits for a GPU
        times.append(time.perf_counter() - begin)
    if not costs[-1] < 0.1 * costs[0]:
        raise SystemExit(f"the solver did not converge: {costs}")
    return 1000 * float(np.median(times[1:])) / ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--grid", type=int, nargs=2, default=(48, 64))
    parser.add_argument("--largest", type=int, default=2000)
    options = parser.parse_args()

    def measure(count: int, radius: int, loops: int, *, anywhere: bool = False) -> tuple[int, float]:
        problem, start = make(count, radius, loops, options.device, tuple(options.grid), anywhere=anywhere)
        return len(problem.source), milliseconds(problem, start)

    rows = [(graph[0], *measure(*graph)) for graph in GRAPHS]
    print_table(
        ["Keyframes", "Edges", "ms per iteration"], [[str(n), str(edges), f"{ms:.2f}"] for n, edges, ms in rows]
    )
    growth = []
    for kind, (share, anywhere) in KINDS.items():
        runs = (measure(count, 3, round(share * count), anywhere=anywhere) for count in (100, options.largest))
        small, large = (1000 * ms / edges for edges, ms in runs)
        growth.append([kind, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"])
    print_table(["Graph", "µs per edge, 100 keyframes", f"{options.largest:,} keyframes", "Growth"], growth)


if __name__ == "__main__":
    main()
