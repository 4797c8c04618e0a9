"""Consumer 1: start matching where the field says that a cell has gone."""

import torch
from torch import Tensor

from quorum.geometry.camera import pixel_grid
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
    cell = guess.new_tensor([width / columns, height / rows])
    tokens = (pixel_grid(rows, columns, guess.device) + 0.5) * cell - 0.5
    x, y = resize(guess, (rows, columns)).flatten(2).unbind(1)
    far_x, far_y = (x[..., None] - tokens[0, :, 0]).abs() > RADIUS, (y[..., None] - tokens[:, 0, 1]).abs() > RADIUS
    a, b = (torch.nn.functional.normalize(side[..., :CHANNELS], dim=-1).flatten(1, 2) for side in (source, target))
    cosine = (a @ b.mT).unflatten(2, (rows, columns)).sub_(2.0 * far_x[:, :, None]).sub_(2.0 * far_y[..., None])
    best, where = cosine.flatten(2).max(-1)
    found = tokens.flatten(0, 1)[where]
    planes = torch.stack([found[..., 0] - x, found[..., 1] - y, best.clamp(0, 1)], 1) * (best > 0)[:, None]
    offset, similarity = torch.nn.functional.interpolate(planes.unflatten(2, (rows, columns)), (height, width)).split(
        2, 1
    )
    return offset * similarity / (confidence[:, None] + similarity + 1e-6)
