"""Hand what a learned matcher says about depth to the solver and to the finished views."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from quorum.geometry.grid import resize
from quorum.geometry.view import DepthView
from quorum.slam.graph import Keyframe, stacked


def damping(keyframes: Sequence[Keyframe], stride: int) -> Tensor | None:
    """Return `Problem.disparity_damping` at each keyframe's own scale, or None if the matcher gives no advice."""
    if all(k.advice is None for k in keyframes):
        return None
    grids = (torch.zeros_like(k.disparity) if k.advice is None else k.advice.damping / k.level**2 for k in keyframes)
    return stacked(grids, stride)


def upsampled(view: DepthView, keyframe: Keyframe) -> DepthView:
    """Return a keyframe's view with depth at the size of its image, if the matcher has learnt how to upsample it."""
    if keyframe.advice is None:
        return view
    grids = keyframe.advice.upsample(view.disparity), view.confidence
    disparity, confidence = (resize(grid[None, None], view.image.shape[:2])[0, 0] for grid in grids)
    return replace(view, disparity=disparity, confidence=confidence)
