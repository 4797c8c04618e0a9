"""Live pose latency: play sequences at 30 frames a second into a session, which always takes the newest frame.

    python benchmarks/latency.py FOLDER... [--config geometry default] [--frames 900]

A frame's latency runs from its arrival to its pose, so it includes waiting for the frame before it. Frames are decoded
beforehand and handed over at their full size, as by a camera.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from harness import print_table

import quorum
from quorum.sources import open_source

RATE = 30.0
HEADER = ("Sequence", "Preset", "Median, ms", "90%", "99%", "Longest", "Median in `step`", "Dropped", "Lost")


def measure(images: list[np.ndarray], config: str, device: str | None) -> list[str]:
    session = quorum.Session(quorum.load_config(config), device)
    latencies, calls, lost, frame = [], [], 0, 0
    start = time.perf_counter()
    while frame < len(images):
        arrival = start + frame / RATE
        time.sleep(max(0.0, arrival - time.perf_counter()))
        called = time.perf_counter()
        lost += session.step(images[frame], frame / RATE).pose is None
        now = time.perf_counter()
        latencies.append(now - arrival)
        calls.append(now - called)
        frame = max(frame + 1, int((now - start) * RATE))
    seconds = [*np.percentile(latencies, [50, 90, 99, 100]), np.median(calls)]
    return [
        *(f"{1000 * value:.0f}" for value in seconds),
        f"{1 - len(calls) / len(images):.0%}",
        f"{lost / len(calls):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--config", nargs="+", default=["geometry", "default"])
    parser.add_argument("--frames", type=int, default=900, help="at most, as they are held in memory")
    parser.add_argument("--device")
    options, rows = parser.parse_args(), []
    for folder in options.folders:
        images = [frame.image for frame in open_source(folder, end=options.frames)]
        rows += [[folder.name, config, *measure(images, config, options.device)] for config in options.config]
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
