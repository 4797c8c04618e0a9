"""Consumer 1: start matching where the field says that a cell has gone."""

import torch
from torch import Tensor

from quorum.geometry.grid import resize

RADIUS = 8.0  # cells
CHANNELS = 64  # the leading components are enough to find the best token


def semantic_offset(source: Tensor, target: Tensor, guess: Tensor, confidence: Tensor) -> Tensor:
    """Return the offset (edges, 2, h, w) from `guess` towards the most similar token nearby.

    `source` and `target` are (edges, rows, columns, channels). Where `confidence` (edges, h, w) in the
    guess is high the offset shrinks to nothing, and where it is nil the field decides alone.
    """
    rows, columns = source.shape[1:3]
    height, width = guess.shape[2:]
    x, y = resize(guess, (rows, columns)).flatten(2).unbind(1)
    (across, to_x), (down, to_y) = _within_reach(x, columns, width), _within_reach(y, rows, height)
    a, b = (torch.nn.functional.normalize(side[..., :CHANNELS], dim=-1).flatten(1, 2) for side in (source, target))
    cosine = (a @ b.mT).gather(2, (down[..., None] * columns + across[:, :, None]).flatten(2))
    far = (to_y.abs() > RADIUS)[..., None] | (to_x.abs() > RADIUS)[:, :, None]
    best, where = cosine.masked_fill_(far.flatten(2), 0).max(-1, keepdim=True)
    found = to_x.gather(2, where % to_x.shape[2]), to_y.gather(2, where // to_x.shape[2])
    planes = (torch.cat([*found, best.clamp(0, 1)], 2) * (best > 0)).mT.unflatten(2, (rows, columns))
    offset, similarity = torch.nn.functional.interpolate(planes, (height, width)).split(2, 1)
    return offset * similarity / (confidence[:, None] + similarity + 1e-6)


def _within_reach(guess: Tensor, tokens: int, cells: int) -> tuple[Tensor, Tensor]:
    """Return, along one axis, the tokens (..., k) around positions (...), and how many cells further each lies."""
    size = cells / tokens
    first = ((guess.nan_to_num() + 0.5 - RADIUS) / size - 0.5).ceil()
    near = (first[..., None] + torch.arange(int(2 * RADIUS / size) + 1, device=guess.device)).clamp(0, tokens - 1)
    return near.long(), (near + 0.5) * size - 0.5 - guess[..., None]
