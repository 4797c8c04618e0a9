"""The sections of results.py that time whole commands. They need an idle machine."""

import json
import secrets
from statistics import median

from bench import Bench
from commands import cost_of
from harness import table

import quorum
from quorum.evaluation import score_trajectory
from quorum.pipeline.result import CAMERA
from quorum.sources import read_camera, read_trajectory

CONFIGS = ("default", "geometry")
REPEATS = 5


def speed(bench: Bench) -> str:
    rows = []
    for source in bench.needed("timed"):
        for config in CONFIGS:
            job = bench.timing(source, config)
            cost, report = bench.timed(job), job.report()
            camera = read_camera(job.run / CAMERA)
            names = f"`{source.name}`", f"{camera.width}x{camera.height}", f"`{config}`"
            figures = report["frames"], report["keyframes"], report["frames"] / cost.seconds, cost.gigabytes
            rows.append([*names, *map(format, figures, ("d", "d", ".1f", ".1f"))])
    return table(["Input", "Size", "Preset", "Frames", "Keyframes", "Frames/s", "Peak GB"], rows)


def peer(bench: Bench) -> str:
    source = bench.data / "timed" / bench.peer
    theirs = json.loads(bench.script("colmap_peer", source))
    frames, name = f"{theirs['registered']} of {theirs['images']}", f"pycolmap {theirs['version']}"
    rows = [[name, f"every {theirs['step']}th: {frames}", f"{theirs['seconds']:.0f}", "1", f"{theirs['ate_cm']:.2f}"]]
    for config in CONFIGS:
        job = bench.timing(source, config)
        seconds, run = bench.timed(job).seconds, quorum.load(job.run)
        path = run.timestamps, run.poses
        ate = score_trajectory(path, read_trajectory(source / "groundtruth.txt"), run.timestamps).ate_cm
        figures = map(format, (seconds, theirs["seconds"] / seconds, ate), (".0f", ".1f", ".2f"))
        rows.append([f"`{config}`", f"all: {run.report.tracked} of {run.report.frames}", *figures])
    return table([f"On `{bench.peer}`", "Frames with a pose", "Seconds", "Times as fast", "ATE"], rows)


def delays(bench: Bench) -> str:
    job = bench.sample()
    texts = [f"keyboard number {secrets.randbelow(10**6)}" for _ in range(REPEATS)]  # which no cache can know
    commands = {
        "`quorum --help`": [["--help"]] * REPEATS,
        "`quorum query`, in a new process": [["query", job.run, text] for text in texts],
    }
    rows = [[name, f"{median(cost_of(*each).seconds for each in calls):.2f}"] for name, calls in commands.items()]
    return table(["Command", f"Seconds, median of {REPEATS}"], rows)
