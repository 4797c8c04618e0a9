"""Keeping language tokens to the regions that they lie in."""

from functools import lru_cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

GUIDANCE = 8.0  # attention logits, for each unit of cosine between structure tokens
SINK_LENGTH = 2.0  # in median lengths: ordinary tokens stay under 1.6, and the shortest sink is at 2.5
STRUCTURE_SHARPNESS = 4.0
COLOUR_SHARPNESS = 7.5  # for the mean distance between two colours of the image, so that exposure does not matter
LIGHTNESS = 0.25  # against hue: shading changes the lightness within one surface
CONTEXT = 0.5  # the share of the image's mean token that is taken out of each


def likeness(structure: Tensor) -> Tensor:
    """Return the cosines (n, n) between tokens (n, c), apart from what they all share."""
    directions = F.normalize(structure - structure.mean(0), dim=-1)
    return directions @ directions.T


def attention_bias(tokens: Tensor, alike: Tensor) -> Tensor:
    """Return logits (n, n) that keep the attention of tokens (n, c) on those whose structure is `alike` (n, n).

    A few very long tokens take the attention that a head has no use for, and stay within reach of all.
    """
    lengths = tokens.float().norm(dim=-1)
    return (GUIDANCE * (alike - 1)).where(lengths < SINK_LENGTH * lengths.median(), 0).to(tokens.dtype)


def pool(language: Tensor, structure: Tensor, image: NDArray[np.uint8]) -> Tensor:
    """Return unit means (h, w, d) of `language` (i, j, d) over the cells alike in `structure` (h, w, c) and colour.

    Structure tokens bleed a cell or two past an outline, and colour does not.
    """
    rows, columns = structure.shape[:2]
    small = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2Lab) * np.array([LIGHTNESS, 1, 1], np.float32)
    colours = torch.from_numpy(lab).flatten(0, 1).to(structure.device, non_blocking=True)
    apart = torch.cdist(colours, colours)
    logits = apart.mul_(-COLOUR_SHARPNESS / (apart.mean() + 1))
    logits.add_(likeness(structure.flatten(0, 1)), alpha=STRUCTURE_SHARPNESS)
    # Resampling the weights to the coarser grid costs a third as much as resampling the tokens to the finer one.
    down, across = (_interpolation(language.shape[axis], structure.shape[axis], logits.device) for axis in (0, 1))
    weights = (down.T @ (logits.softmax(-1).unflatten(1, (rows, columns)) @ across)).flatten(1)
    # Every token tells of the whole scene too, and on a blank wall that drowns what it says of itself.
    pooled = (weights - CONTEXT / weights.shape[1]) @ language.flatten(0, 1)
    return F.normalize(pooled, dim=-1).unflatten(0, (rows, columns))


@lru_cache(4)
def _interpolation(source: int, target: int, device: torch.device) -> Tensor:
    """Return the matrix (target, source) that resamples a row of cells linearly."""
    return F.interpolate(torch.eye(source, device=device)[None], target, mode="linear")[0].T
