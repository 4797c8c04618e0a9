"""Spread a loop's error in position, heading and scale over the keyframes."""

import torch
from torch import Tensor

from quorum.ba.linear import SymmetricSystem, block_places
from quorum.geometry.pose import generators, inverse

ITERATIONS = 8


def relax(start: Tensor, pairs: Tensor, measured: Tensor, weight: Tensor) -> Tensor:
    """Return the similarities S_camera_world (n, 4, 4) that best fit measured S_second_first (pairs, 4, 4).

    `pairs` is (pairs, 2). Each camera's frame should be in units of its own scene's depth, so that a
    shift and a turn of equal size move the image equally. The first similarity stays fixed.
    """
    basis = torch.cat([generators(), torch.diag(start.new_tensor([1, 1, 1, 0]))[None]])
    unknowns = 7 * (len(start) - 1)
    place = torch.cat([torch.full((7,), unknowns + 1), torch.arange(unknowns)]).view(-1, 7)
    places = torch.cat([place[pairs].flatten(1), torch.full((len(pairs), 1), unknowns)], 1)
    system = SymmetricSystem(*block_places(places, places), unknowns)
    state, undone = start, inverse(measured)[:, None]
    for _ in range(ITERATIONS):
        relative = (state[pairs[:, 1]] @ inverse(state[pairs[:, 0]]))[:, None]
        error = relative @ undone
        rows = torch.cat([-relative @ basis @ undone, basis @ error, error - torch.eye(4)], 1).flatten(2)
        step = system.solve((0.5 * weight[:, None, None] * rows @ rows.mT).flatten())
        if not step.isfinite().all():
            break
        step = torch.nn.functional.pad(step / step.abs().max().clamp(min=1), (0, 2))[place]
        state = torch.linalg.matrix_exp(torch.tensordot(step, basis, 1)) @ state
    return state
