"""Embedding one thing at a time. A crop spends all the encoder's tokens on what had a few in the whole image."""

from collections.abc import Iterable
from itertools import islice, starmap

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from quorum.models.encoder import Describer

SIDE = 96  # pixels; 64 names far fewer things, and 176 costs four times as much for no more
MARGIN, PADDING = 1.1, 10  # a factor and pixels, around the outline
CONTEXT, SMALL = 20, 64  # more pixels around a speck, and none from this size: a blur is named by what is around it
MAX_STRETCH = 2.0  # of a long thing, towards a square
AT_ONCE = 64  # crops in memory
FADE = 0.6  # how far the surroundings are blended into their mean colour


def embed_crops(encoder: Describer, sightings: Iterable[tuple[NDArray[np.uint8], Tensor]]) -> Tensor:
    """Return the unit embeddings (n, d) of one or more things, each given as an RGB image and a mask of its size."""
    crops, embeddings = starmap(crop, sightings), []
    while batch := list(islice(crops, AT_ONCE)):
        embeddings.append(encoder.describe(*map(torch.stack, zip(*batch, strict=True))))
    return torch.cat(embeddings)


def crop(image: NDArray[np.uint8], mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return a square picture of what a mask (h, w) covers, with its surroundings faded, and the mask within it."""
    covered = mask.numpy().astype(np.uint8)
    left, top, *sides = cv2.boundingRect(covered)
    padding = PADDING + CONTEXT * max(0, 1 - max(sides) / SMALL)
    width, height = (round(MARGIN * max(side, max(sides) / MAX_STRETCH) + padding) for side in sides)
    centre = left + (sides[0] - 1) / 2, top + (sides[1] - 1) / 2
    method = cv2.INTER_AREA if width * height > SIDE**2 else cv2.INTER_CUBIC
    picture = cv2.resize(cv2.getRectSubPix(image, (width, height), centre), (SIDE, SIDE), interpolation=method)
    focus = cv2.resize(cv2.getRectSubPix(covered.astype(np.float32), (width, height), centre), (SIDE, SIDE))
    near = cv2.GaussianBlur(cv2.dilate(focus, np.ones((SIDE // 12 | 1,) * 2)), (0, 0), SIDE / 40)[..., None]
    surroundings = np.average(picture.reshape(-1, 3), 0, 1.001 - focus.ravel())
    faded = picture + FADE * (1 - near) * (surroundings - picture)
    return torch.from_numpy(faded.round().clip(0, 255).astype(np.uint8)), torch.from_numpy(focus)
