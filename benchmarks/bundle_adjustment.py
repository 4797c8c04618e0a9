"""Time one Gauss-Newton iteration on synthetic graphs with a 48x64 grid and the flow term alone.

python benchmarks/bundle_adjustment.py [cpu|cuda]
"""

import sys
import time
from dataclasses import replace

import numpy as np
import torch

from quorum import ba
from quorum.geometry import Camera
from quorum.geometry.pose import from_twist

GRAPHS = [(12, 2, 0), (100, 3, 200), (500, 3, 1000)]  # keyframes, radius of neighbours, loop pairs
ITERATIONS = 4


def make(
    count: int, radius: int, loops: int, device: str, grid: tuple[int, int] = (48, 64)
) -> tuple[ba.Problem, ba.State]:
    rng = np.random.default_rng(0)
    pairs = [(i, j) for i in range(count) for j in range(i + 1, min(i + radius + 1, count))]
    pairs += [(i, (i + count // 2 + rng.integers(-4, 5)) % count) for i in rng.integers(count, size=loops)]
    source, target = torch.tensor(pairs + [(j, i) for i, j in pairs]).T.contiguous()
    poses = from_twist(torch.from_numpy(rng.normal(0, 0.03, (count, 6)))).to(device)
    disparity = torch.from_numpy(rng.uniform(0.5, 1.5, (count, *grid))).float().to(device)
    truth = ba.State(poses, disparity, Camera.centred(64, 48, 55.0).resized(*grid[::-1]).intrinsics(device))
    matches = ba.reproject(truth, source, target)[:, :2]
    information = torch.tensor([1.0, 0, 1], device=device)[:, None, None].repeat(len(source), 1, *grid)
    problem = ba.Problem(
        source, target, matches + 0.05 * grid[0] / 48 * torch.randn_like(matches), information, torch.arange(count) > 1
    )
    return problem, replace(truth, disparity=torch.ones_like(disparity))


def main(device: str = "cpu") -> None:
    print("| Keyframes | Edges | ms per iteration, set-up included |\n|---|---|---|")
    for graph in GRAPHS:
        problem, start = make(*graph, device)
        times = []
        for _ in range(4):
            begin = time.perf_counter()
            solution = ba.solve(problem, start, ITERATIONS, tolerance=0)  # reads the cost back, so it waits for a GPU
            times.append(time.perf_counter() - begin)
        assert solution.costs[-1] < 0.1 * solution.costs[0]
        print(f"| {graph[0]} | {len(problem.source)} | {1000 * np.median(times[1:]) / ITERATIONS:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
