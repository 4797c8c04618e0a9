"""What a depth network would add, simulated: true depth is degraded to a network's quality. No real network runs.

python benchmarks/depth_prior.py ROOM... [--config geometry]

ROOM is in the TUM layout, with true depth for every frame. Each image's depth gets its own scale error (8%), a smooth
warp (6%) and a blur of 1% of its width.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import depth as depth_benchmark
import numpy as np
import torch
from harness import print_table
from numpy.typing import NDArray

import quorum
from quorum.evaluation import score_trajectory
from quorum.pipeline.stack import load_stack
from quorum.sources import open_source, read_trajectory
from quorum.sources.depth import DepthImages

JITTER, WARP, BLUR = 0.08, 0.06, 0.01
THUMBNAIL = (32, 24)


class DegradedTruth:
    """Stands in for a network. It finds the frame by its looks, as it is handed nothing but the image."""

    def __init__(self, room: Path) -> None:
        source = open_source(room)
        self.truth = DepthImages(room, (source.width, source.height))
        self.frames = [replace(frame, image=thumbnail(frame.image)) for frame in source]

    def __call__(self, image: NDArray[np.uint8]) -> torch.Tensor:
        small, size = thumbnail(image), image.shape[1::-1]
        frame = min(self.frames, key=lambda frame: cv2.norm(frame.image, small))
        random = np.random.default_rng(frame.index)
        depth = cv2.resize(self.truth.of(frame), size, interpolation=cv2.INTER_NEAREST_EXACT)
        depth = cv2.GaussianBlur(np.where(depth > 0, depth, depth.max()), (0, 0), BLUR * size[0])
        warp = cv2.resize(random.normal(0, WARP, (3, 4)), size, interpolation=cv2.INTER_CUBIC)
        return torch.from_numpy(depth * np.exp(random.normal(0, JITTER) + warp)).float()


def thumbnail(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return cv2.resize(image, THUMBNAIL, interpolation=cv2.INTER_AREA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rooms", type=Path, nargs="+")
    parser.add_argument("--config", default="geometry")
    options = parser.parse_args()
    config, rows = quorum.load_config(options.config), []
    stack = load_stack(config, torch.device("cpu"))
    for room in options.rooms:
        for name, network in (("none", None), ("degraded truth", DegradedTruth(room))):
            run = quorum.run(room, config=config, stack=replace(stack, depth=network), device="cpu")
            truth = read_trajectory(room / "groundtruth.txt")
            path = score_trajectory((run.timestamps, run.poses), truth, run.timestamps)
            scale = f"{1 / path.scale - 1:+.1%}" if run.map.scale.metric else "no metres"
            rows.append([room.name, name, f"{path.ate_cm:.2f}", scale, *depth_benchmark.score(room, run)[1:]])
    print_table(["Room", "Prior", "ATE, cm", "Scale error", *depth_benchmark.HEADER[1:]], rows)


if __name__ == "__main__":
    main()
