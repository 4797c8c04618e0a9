"""Check and time everything on CUDA, each against its target for an H100. Fails if any is missed.

python benchmarks/gpu.py DATA [--device cpu] [--tiny]

DATA is a real 640x480 sequence in the TUM layout, such as fr1/xyz. The default preset needs its weights.
`--tiny` tries this script on small sizes, where the figures mean nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

import bundle_adjustment
import numpy as np
import torch
from harness import print_table

import quorum
from quorum.evaluation import score_trajectory
from quorum.geometry.camera import pixel_grid
from quorum.matching import DroidMatcher, DroidNetwork
from quorum.matching.correlation import Correlation
from quorum.native import indices, library
from quorum.sources import read_trajectory

ROOT = Path(__file__).parents[1]
KERNEL_TESTS = [
    "tests/native/test_operator.py",
    "tests/ba/test_kernels.py",
    "tests/ba/test_descent.py",
    "tests/matching",
]
SANITIZERS = ("memcheck", "racecheck", "synccheck")
BA_MILLISECONDS, DROID_MILLISECONDS = (0.27, 1.5, 11.0), 2.8
FRAMES_PER_SECOND, GIGABYTES, ATE_CHANGE = 100, 8, 0.1
TINY_FRAMES = 20
# The whole command in a process of its own, which then says how much memory it took from the GPU.
COMMAND = """
import atexit, runpy, torch
atexit.register(lambda: print(torch.cuda.max_memory_reserved()))
runpy.run_module("quorum", run_name="__main__")
"""

Row = tuple[str, str, str, bool | None]  # what, figure, target, and whether it is met; None if it needs a GPU


def _passes(options: argparse.Namespace, files: list[str], *prefix: str, **environment: str) -> bool:
    """Run the tests whose parameter is the device."""
    command = [
        *prefix,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-k",
        options.device,
        *files[: 1 if options.tiny else None],
    ]
    return not subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, stdout=sys.stderr, check=False
    ).returncode


def tests(options: argparse.Namespace) -> Iterator[Row]:
    passed = _passes(options, KERNEL_TESTS if options.tiny else ["tests"])
    yield "Tests on the device", "pass" if passed else "fail", "pass", passed


def sanitizers(options: argparse.Namespace) -> Iterator[Row]:
    for tool in SANITIZERS:
        if options.device != "cuda":
            yield f"compute-sanitizer {tool}", "-", "clean", None
            continue
        prefix = "compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=one_warp_per_item"
        # Torch's pool would hide a read beyond the end of one tensor inside another.
        clean = _passes(options, KERNEL_TESTS, *prefix, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        yield f"compute-sanitizer {tool}", "clean" if clean else "errors", "clean", clean


def default_preset(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run, end = Path(folder) / "run", ["--end", str(TINY_FRAMES)] * options.tiny
        command = [sys.executable, "-c", COMMAND, "run", options.data, "-o", run, "--device", options.device, *end]
        start = time.perf_counter()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        seconds = time.perf_counter() - start
        rate = json.loads((run / "report.json").read_text())["frames"] / seconds
    yield "Default preset, whole command, frames/s", f"{rate:.1f}", f"≥ {FRAMES_PER_SECOND}", rate >= FRAMES_PER_SECOND
    memory = int(output.split()[-1]) / 1e9
    met = memory <= GIGABYTES if options.device == "cuda" else None
    yield "Default preset, GB that torch took from the GPU", f"{memory:.1f}", f"≤ {GIGABYTES}", met


def solver(options: argparse.Namespace) -> Iterator[Row]:
    for graph, target in zip(bundle_adjustment.GRAPHS, BA_MILLISECONDS, strict=True):
        problem, start = bundle_adjustment.make(*graph, options.device, (6, 8) if options.tiny else (48, 64))
        taken = bundle_adjustment.milliseconds(problem, start)
        yield f"One BA iteration, {graph[0]} keyframes, ms", f"{taken:.2f}", f"≤ {target}", taken <= target


@torch.no_grad()
def droid(options: argparse.Namespace) -> Iterator[Row]:
    """Time one round of the learned matcher. Weights are random, which changes no cost."""
    (edges, frames, grid, repeats), device = (
        (2, 2, (8, 8), 2) if options.tiny else (48, 12, (48, 64), 20),
        options.device,
    )
    torch.manual_seed(0)
    matcher = DroidMatcher(DroidNetwork(), device)
    source, target = (indices((np.arange(edges) + shift) % frames, matcher.device) for shift in (0, 1))
    lookup = Correlation(torch.randn(frames, 128, *grid, device=device), source, target)
    like = {"device": device, "dtype": torch.float16 if matcher.half else torch.float32}
    hidden, context = (torch.randn(edges, *grid, 128, **like).movedim(-1, 1) for _ in range(2))
    position = pixel_grid(*grid, matcher.device).movedim(-1, 0) + torch.randn(edges, 2, *grid, device=device)
    for _ in range(2):  # the first pass warms up
        start = time.perf_counter()
        for _ in range(repeats):
            correlations = lookup(position)
            with matcher.precision():
                revision = matcher.network.update(hidden, context, correlations, position, position)
        finite = bool(revision.delta.isfinite().all())  # waits for a GPU
        taken = 1000 * (time.perf_counter() - start) / repeats
    met = finite and taken <= DROID_MILLISECONDS
    yield f"DROID lookup and update, {edges} edges, ms", f"{taken:.2f}", f"≤ {DROID_MILLISECONDS}", met


def accuracy(options: argparse.Namespace) -> Iterator[Row]:
    """Compare without the field, so that the kernels are all that differs."""
    truth, errors = read_trajectory(options.data / "groundtruth.txt"), []
    for device in ("cpu", options.device):
        run = quorum.run(options.data, config="geometry", device=device, end=TINY_FRAMES if options.tiny else None)
        errors.append(score_trajectory((run.timestamps, run.poses), truth, run.timestamps).ate_cm)
    met = abs(errors[1] - errors[0]) <= ATE_CHANGE * errors[0]
    yield "ATE in cm", f"{errors[1]:.2f}", f"the CPU's {errors[0]:.2f} ± {ATE_CHANGE:.0%}", met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():  # the tests would all skip, and so pass
        raise SystemExit("torch finds no GPU; `--device cpu --tiny` tries this script without one")
    library(options.device)

    rows: list[Row] = []
    for check in (tests, sanitizers, default_preset, solver, droid, accuracy):
        try:
            rows += check(options)
        except Exception as error:  # a GPU is dear, so one failure must not cost the other figures
            traceback.print_exc()
            rows.append((check.__name__, type(error).__name__, "-", False))
    print(f"{torch.cuda.get_device_name() if options.device == 'cuda' else 'CPU'}, torch {torch.__version__}\n")
    verdicts = {True: "met", False: "missed", None: "needs a GPU"}
    print_table(["Check", "Measured", "Target", "Verdict"], [[*row[:3], verdicts[row[3]]] for row in rows])
    if any(row[3] is False for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
