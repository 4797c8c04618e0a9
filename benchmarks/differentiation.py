"""Time and memory of differentiating bundle adjustment, beside Theseus on the same problem.

python benchmarks/differentiation.py [--grid 48x64] [--keyframes 12 50] [--no-peer] [--processor-time]

The problem is that of bundle_adjustment.py, with a weak prior on depth. It runs on Linux only.

Theseus (theseus-ai 0.2.3, with scikit-sparse below 0.5) is used if it can be imported. It needs one Python object per
residual, and its backward pass grows with their square, so both are compared on a grid of --peer-residuals in all.
PyPose is no peer here: its optimisers run without autograd, and its sparse mode needs CUDA.
"""

import argparse
import ctypes
import importlib.util
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import torch
from bundle_adjustment import make
from torch import Tensor

from quorum import ba
from quorum.geometry.camera import pixel_grid, unproject

ITERATIONS = 5
DAMPING = 1e-5
RADIUS = 2  # each keyframe is linked both ways to those this near
PRIOR = 0.01
M_MMAP_THRESHOLD = -3  # of glibc's mallopt
Solver = Callable[[Tensor, Tensor], Tensor]  # from matches and weights to the poses' translations


class Result(NamedTuple):
    setup: float  # seconds, paid once for each shape of graph
    forward: float
    backward: float
    megabytes: float  # above what the imports and the problem take
    translations: list[float]
    gradient: list[float]  # in the matches of the last edge


def ours(problem: ba.Problem, start: ba.State, mode: str, iterations: int) -> Solver:
    layer = ba.BundleAdjustment(mode, iterations, tolerance=0, damping=DAMPING)
    return lambda matches, weight: layer(replace(problem, matches=matches, weight=weight), start).state.poses[:, :3, 3]


def theseus(problem: ba.Problem, start: ba.State, mode: str, iterations: int) -> Solver:
    """With analytic Jacobians, vectorised costs, and sparse Cholesky by CHOLMOD."""
    import theseus as th

    intrinsics = start.intrinsics.float()

    class Flow(th.CostFunction):
        """One cell of one edge. `data` is its ray, its match and the root of its weight."""

        def __init__(self, *variables: th.Variable, name: str | None = None) -> None:
            super().__init__(unit, name=name)
            self.data, self.disparity, self.source, self.target = variables
            self.register_aux_vars(["data"])
            # Theseus has no held variables: such a pose is data.
            for key in ("disparity", "source", "target"):
                held = getattr(self, key).name.startswith("held")
                (self.register_aux_var if held else self.register_optim_var)(key)

        def _seen(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            source, target, data = self.source.tensor, self.target.tensor, self.data.tensor
            ray, d = data[:, :3, None], self.disparity.tensor[..., None]
            R = target[..., :3] @ source[..., :3].mT
            t = target[..., 3:] - R @ source[..., 3:]
            point = (R @ ray + t * d)[..., 0]
            pixel = intrinsics[:2] * point[:, :2] / point[:, 2:] + intrinsics[2:4]
            return data[:, 5:] * (pixel - data[:, 3:5]), point, t, d

        def error(self) -> Tensor:
            return self._seen()[0]

        def jacobians(self) -> tuple[list[Tensor], Tensor]:
            error, point, t, d = self._seen()
            source, target = self.source.tensor, self.target.tensor
            gain = (self.data.tensor[:, 5:] * intrinsics[:2] / point[:, 2:])[..., None]
            by_point = gain * torch.cat(
                [torch.eye(2).expand(len(point), 2, 2), -(point[:, :2] / point[:, 2:])[..., None]], 2
            )
            world = source[..., :3].mT @ (self.data.tensor[:, :3, None] - source[..., 3:] * d)
            by_world = by_point @ target[..., :3]
            by_target = torch.cat([by_world * d, torch.linalg.cross(world.mT, by_world)], 2)  # twists on the right
            columns = {"disparity": by_point @ t, "source": -by_target, "target": by_target}
            return [columns[key] for key in self._optim_vars_attr_names], error

        def dim(self) -> int:
            return 2

        def _copy_impl(self, new_name: str | None = None) -> "Flow":
            variables = self.data, self.disparity, self.source, self.target
            return type(self)(*(v.copy(new_name=f"{v.name}_copy") for v in variables), name=new_name)

    unit, prior = th.ScaleCostWeight(1.0), th.ScaleCostWeight(PRIOR**0.5)
    one, objective = th.Vector(tensor=torch.ones(1, 1), name="one"), th.Objective()
    free, (height, width) = problem.free_poses.tolist(), start.disparity.shape[1:]
    poses = [
        th.SE3(tensor=pose[None, :3].float(), name=f"{'pose' if free[n] else 'held'}{n}")
        for n, pose in enumerate(start.poses)
    ]
    cells = [[th.Vector(1, name=f"d{n}_{c}") for c in range(height * width)] for n in range(len(poses))]
    kinds = {(a, b): type(f"Flow{a}{b}", (Flow,), {}) for a in (False, True) for b in (False, True)}
    names = []
    for i, j in zip(problem.source.tolist(), problem.target.tolist(), strict=True):
        for cell in cells[i]:
            names.append(f"data{len(names)}")
            objective.add(kinds[free[i], free[j]](th.Variable(torch.ones(1, 6), names[-1]), cell, poses[i], poses[j]))
    for cell in (cell for row in cells for cell in row):
        objective.add(th.Difference(cell, one, prior))
    optimiser = th.LevenbergMarquardt(
        objective,
        linear_solver_cls=th.CholmodSparseSolver,
        max_iterations=iterations,
        abs_err_tolerance=0,
        rel_err_tolerance=0,
    )
    layer = th.TheseusLayer(optimiser, vectorize=True)
    first = {name: variable.tensor.clone() for name, variable in objective.optim_vars.items()}
    first |= {cell.name: torch.ones(1, 1) for row in cells for cell in row}
    rays = unproject(pixel_grid(height, width), intrinsics).expand(len(problem.source), -1, -1, -1)

    def solve(matches: Tensor, weight: Tensor) -> Tensor:
        data = torch.cat([rays, matches.movedim(1, -1), weight.sqrt()[..., None]], -1).view(-1, 1, 6)
        options = {"backward_mode": "unroll" if mode == "unrolled" else mode, "damping": DAMPING}
        values, _ = layer(first | dict(zip(names, data.unbind(), strict=True)), optimizer_kwargs=options)
        return torch.cat([values.get(pose.name, pose.tensor)[..., 3] for pose in poses])

    return solve


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def forget_peak() -> None:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def compact(*job: object) -> Result:
    """Measure with large buffers kept off the heap. Theseus fragments it, to many times the memory that it needs."""
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 64 * 1024)
    return measure(*job)


def measure(
    clock: Callable[[], float],
    build: Callable[..., Solver],
    keyframes: int,
    grid: tuple[int, int],
    mode: str,
    iterations: int,
) -> Result:
    """Run in a process of its own, so that no row inherits another's heap."""
    warnings.simplefilter("ignore", ba.ConvergenceWarning)  # a tolerance of 0 is never met
    for size, cells, repeats in ((4, (2, 3), 1), (keyframes, grid, 3 if build is ours else 1)):  # the first warms up
        torch.manual_seed(0)
        problem, start = make(size, RADIUS, 0, "cpu", cells)
        problem = replace(problem, disparity_prior=ba.DisparityPrior(start.disparity, PRIOR))
        forget_peak()
        before, begin = peak_megabytes(), clock()
        solve = build(problem, start, mode, iterations)
        setup, times = clock() - begin, []
        for _ in range(repeats):
            matches, weight = problem.matches.clone().requires_grad_(), torch.ones_like(problem.matches[:, 0])
            begin = clock()
            translations = solve(matches, weight.requires_grad_())
            middle = clock()
            translations.sum().backward()
            times.append((middle - begin, clock() - middle))
    figures = *min(times, key=sum), peak_megabytes() - before
    return Result(setup, *figures, translations.flatten().tolist(), matches.grad[-1].flatten().tolist())


def difference(a: list[float], b: list[float]) -> str:
    return f"{float((torch.tensor(a) - torch.tensor(b)).norm() / torch.tensor(b).norm()):.0e}"


def grid_size(text: str) -> tuple[int, int]:
    rows, columns = text.split("x")
    return int(rows), int(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keyframes", type=int, nargs="+", default=[12, 50])
    parser.add_argument("--grid", type=grid_size, default=(48, 64))
    parser.add_argument("--peer-residuals", type=int, default=2500, help="at most, but on no less than 3x4 cells")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine, with one thread")
    options = parser.parse_args()
    clock = time.process_time if options.processor_time else time.perf_counter
    peer = not options.no_peer and importlib.util.find_spec("theseus") is not None
    if not peer and not options.no_peer:
        print("Theseus is not installed, so it is left out.\n")

    context = get_context("forkserver")
    context.set_forkserver_preload(["__main__", "quorum.ba", *["theseus"] * peer])
    print("| Solver | Keyframes | Grid | Mode | Step limit | Set-up s | Forward s | Backward s | Peak MB | Note |")
    print("|---" * 10 + "|")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:

        def row(build: Callable[..., Solver], *job: object, own: Result | None = None) -> Result:
            result, note = pool.submit(measure, clock, build, *job).result(), ""
            keyframes, (rows, columns), mode, iterations = job
            if own is not None:  # the quicker allocator for its time, and the leaner for its memory
                result = result._replace(megabytes=pool.submit(compact, clock, build, *job).result().megabytes)
                note = f"{(result.forward + result.backward) / (own.forward + own.backward):.0f} times as long; poses "
                note += f"differ by {difference(result.translations, own.translations)}, gradients by "
                note += difference(result.gradient, own.gradient)
            name, seconds = "QUORUM" if build is ours else "Theseus", " | ".join(f"{s:.3f}" for s in result[:3])
            cells = name, keyframes, f"{rows}x{columns}", mode, iterations, seconds, f"{result.megabytes:.0f}", note
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            return result

        for keyframes in options.keyframes:
            for mode, iterations in (("implicit", ITERATIONS), ("implicit", 10 * ITERATIONS), ("unrolled", ITERATIONS)):
                row(ours, keyframes, options.grid, mode, iterations)
        for keyframes in options.keyframes if peer else ():
            side = max(1, int((options.peer_residuals / (12 * 2 * RADIUS * keyframes)) ** 0.5))
            for mode in ("implicit", "unrolled"):
                job = keyframes, (3 * side, 4 * side), mode, ITERATIONS
                row(theseus, *job, own=row(ours, *job))


if __name__ == "__main__":
    main()
