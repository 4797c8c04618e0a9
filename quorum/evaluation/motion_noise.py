"""What uncertainty is worth: one measurement on noisy depth, thresholded with its covariance and without."""

from collections.abc import Mapping
from contextlib import closing

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from quorum.evaluation.motion_scores import Figures, average_precision
from quorum.evaluation.motion_truth import Truth
from quorum.geometry.view import Footage
from quorum.matching import PatchMatcher
from quorum.motion.backdrop import Backdrop
from quorum.motion.measure import measure
from quorum.motion.monocular import THRESHOLD
from quorum.motion.rgbd import sensor_noise
from quorum.pipeline.result import Run
from quorum.sources import open_source
from quorum.sources.depth import DEPTH_LIST, DepthImages

SAMPLES, STEP = 24, 3  # frames tested, and frames from each to the two that it is compared with
GRAIN = 8  # working pixels over which a structured-light sensor's errors are alike
TILE = 6  # cells; what stands in for an object where the truth has only masks
LEAST_CELLS = 8


def uncertainty_ablation(run: Run, truth: Truth) -> dict[str, Figures]:
    """Return how well the 75th percentile tells moving regions from still ones, with uncertainty and without.

    The run is one with the scene's depth; its poses are reused. A rendered room's depth is given a sensor's noise.
    """
    segments = dict(zip(run.frames.tolist(), run.segments.tolist(), strict=True))
    usable = [
        n for n in truth.masks if n in segments and segments.get(n - STEP) == segments[n] == segments.get(n + STEP)
    ]
    tested = usable[:: max(len(usable) // SAMPLES, 1)]
    views = [view for view in run.map.views if view.frame >= 0]
    if not tested or not views:
        return {}
    size = 2 * views[0].image.shape[1], 2 * views[0].image.shape[0]
    images, depths = _read(truth, {n + step for n in tested for step in (-STEP, 0, STEP)}, size)
    poses = dict(zip(segments, torch.from_numpy(run.poses), strict=True))
    times = [time for time, _ in truth.frames]
    backdrop, regions = Backdrop(views, Footage(run.camera.resized(*size), times, poses, segments, images, depths)), []
    for frame in (n for n in tested if n in depths):
        _, residuals = next(measure([frame - STEP, frame, frame + STEP], backdrop, PatchMatcher()))
        scores = torch.stack([residuals.distance[1], residuals.plain[1]], -1).numpy()
        moving, region = _regions(truth, frame, backdrop.shape)
        parts = ((region == number) & (scores[..., 0] > 0) for number in np.unique(region))
        large = (cells for cells in parts if cells.sum() >= LEAST_CELLS)
        regions += [(moving[cells].mean() > 0.5, *np.quantile(scores[cells], 0.75, axis=0)) for cells in large]
    if not regions:
        return {}
    moved, *rankings = np.array(regions).T
    still = moved == 0
    return {
        name: {
            "region_ap": average_precision(np.argsort(-score, kind="stable").tolist(), set(np.flatnonzero(moved))),
            "false_flags": float((score[still] > THRESHOLD).mean()) if still.any() else None,
        }
        for name, score in zip(("with uncertainty", "no uncertainty"), rankings, strict=True)
    }


def _read(
    truth: Truth, frames: set[int], size: tuple[int, int]
) -> tuple[Mapping[int, NDArray[np.uint8]], dict[int, torch.Tensor]]:
    source, random = open_source(truth.scene), np.random.default_rng(0)
    sensor, images, depths = DepthImages(truth.scene / DEPTH_LIST, (source.width, source.height)), {}, {}
    with closing(source.frames()) as stream:
        for index, frame in enumerate(stream):
            if index not in frames:
                continue
            images[index] = np.asarray(cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA), np.uint8)
            if (metres := sensor.of(frame)) is not None:
                z = torch.from_numpy(cv2.resize(metres, size, interpolation=cv2.INTER_NEAREST_EXACT))
                grains = random.standard_normal((size[1] // GRAIN, size[0] // GRAIN), np.float32)
                noise = torch.from_numpy(cv2.resize(grains, size, interpolation=cv2.INTER_NEAREST))
                depths[index] = z + (z > 0) * sensor_noise(z) * noise if truth.objects else z
    return images, depths


def _regions(truth: Truth, frame: int, shape: tuple[int, int]) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Return which cells move, and their true objects, or else tiles split along the mask."""
    moving = cv2.resize(truth.mask(frame).astype(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
    if truth.objects:
        ids = cv2.resize(truth.instances(frame), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return moving, ids.astype(np.int64)
    rows, columns = np.indices(shape) // TILE
    return moving, 2 * (rows * shape[1] + columns) + moving
