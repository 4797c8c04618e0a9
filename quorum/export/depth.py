"""Each keyframe's depth and confidence as images of the source's size."""

import json
import math
import re
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from quorum.errors import QuorumError
from quorum.export.files import replacing, spare_input, write_picture
from quorum.geometry.view import EARLIER_VISIT, DepthView
from quorum.geometry.zoom import magnified
from quorum.mapping.surface import TRUSTED, enlarge, resample
from quorum.passes import releasing
from quorum.pipeline.result import Run

INDEX = "depth.json"
KINDS = ("depth", "confidence")
NUMBERED = r"(?:depth|confidence)_\d{6,}\.png"
MAX_VALUE = 2**16 - 1
STEPS_PER_METRE = 5000.0  # as in the TUM data sets
STEPS_PER_MEDIAN = 10_000  # at most, in arbitrary units
MAPPED = 128  # the least confidence in the file that is good enough for the static map


def export_depth(run: Run, folder: str | Path, overwrite: bool = False) -> Path:
    """Write `depth_NNNNNN.png` and `confidence_NNNNNN.png` per keyframe, and return the path of their index.

    A 16-bit depth value over its entry's `steps_per_unit` is z in the trajectory's units, and 0 is unobserved.
    """
    folder, views, camera = Path(folder), run.map.views, run.camera
    chosen = (views.frames != EARLIER_VISIT).nonzero()[:, 0].tolist()
    numbers = run.numbering[views.frames[chosen].numpy()].tolist()
    names = [{kind: f"{kind}_{number:06d}.png" for kind in KINDS} for number in numbers]
    files = [name for pair in names for name in pair.values()] + [INDEX]
    spare_input(folder, files, run.origin)
    medians = torch.tensor([_depth(views[index]).nanmedian() for index in releasing(chosen)])
    if medians.isnan().all():
        raise QuorumError("the map has no depth: depth needs a camera that moves, not one that only turns")
    metric = run.map.scale.metric
    usual = STEPS_PER_METRE if metric else _round_down(STEPS_PER_MEDIAN / float(medians.nanmedian()))

    entries = []
    with replacing(folder, files, NUMBERED, overwrite, _listed(folder)) as scratch:
        for index, number, pair in releasing(zip(chosen, numbers, names, strict=True)):
            view = views[index]
            depth, confidence = depth_images(view, (camera.height, camera.width))
            steps = min(usual, _round_down(MAX_VALUE / float(depth.max()))) if depth.any() else usual
            values = (depth * steps).round().clamp(1, MAX_VALUE) * (depth > 0)
            for kind, picture in zip(KINDS, (values.numpy().astype(np.uint16), confidence.numpy()), strict=True):
                write_picture(scratch / pair[kind], magnified(picture, run.zooms.of(view.frame), cv2.INTER_NEAREST))
            when = {"frame": number, "timestamp": view.timestamp, "segment": view.segment}
            entries.append(when | pair | {"steps_per_unit": steps})
        units = {"units": "metres" if metric else "arbitrary", "scale_source": run.map.scale.source}
        listing = units | {"width": camera.width, "height": camera.height, "keyframes": entries}
        (scratch / INDEX).write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")
    return folder / INDEX


def depth_images(view: DepthView, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return a view's z, 0 where it is unobserved, and its uint8 confidence, both at `size`."""
    depth = (1 / enlarge(1 / _depth(view), size)).nan_to_num()
    confidence = (255 * resample(view.confidence[..., None], size, "nearest-exact")[..., 0]).round().clamp(min=1)
    moving = resample(view.stability[..., None], size)[..., 0] < TRUSTED
    return depth, (confidence.where(~moving, confidence.clamp(max=MAPPED - 1)) * (depth > 0)).byte()


def _listed(folder: Path) -> set[str]:
    """Return the pictures that an earlier index names. Release 0.2 did not mark them."""
    index = folder / INDEX
    return set(re.findall(NUMBERED, index.read_text("utf-8", "replace"))) if index.is_file() else set()


def _depth(view: DepthView) -> Tensor:
    """Return z, and NaN where it is unobserved."""
    depth = 1 / view.disparity
    return depth.where((view.confidence > 0) & (depth > 0) & depth.isfinite(), torch.nan)


def _round_down(value: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that is no more than the value."""
    power = math.floor(math.log10(value))
    return max(step for digit in (1, 2, 5) if (step := float(f"{digit}e{power}")) <= value or digit == 1)
